"""Arrays that predict. Each kind is one file, which also explains, exports and stores it."""

from fbeta.predict.machines.base import SVM as SVM
from fbeta.predict.machines.base import Baseline as Baseline
from fbeta.predict.machines.base import Basis as Basis
from fbeta.predict.machines.base import Machine as Machine
from fbeta.predict.machines.curves import Curves as Curves
from fbeta.predict.machines.expansion import Expansion as Expansion
from fbeta.predict.machines.gates import Near as Near
from fbeta.predict.machines.gates import Within as Within
from fbeta.predict.machines.levels import Levels as Levels
from fbeta.predict.machines.linear import Linear as Linear
from fbeta.predict.machines.precomputed import Precomputed as Precomputed
from fbeta.predict.machines.remembered import Remembered as Remembered
from fbeta.predict.machines.routed import Routed as Routed
from fbeta.predict.machines.sums import Sum as Sum
