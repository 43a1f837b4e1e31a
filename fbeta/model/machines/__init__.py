"""Arrays that predict. Each kind is one file, which also explains, exports and stores it."""

from fbeta.model.machines.base import SVM as SVM
from fbeta.model.machines.base import Baseline as Baseline
from fbeta.model.machines.base import Basis as Basis
from fbeta.model.machines.base import Machine as Machine
from fbeta.model.machines.curves import Curves as Curves
from fbeta.model.machines.expansion import Expansion as Expansion
from fbeta.model.machines.gates import Near as Near
from fbeta.model.machines.gates import Within as Within
from fbeta.model.machines.levels import Levels as Levels
from fbeta.model.machines.linear import Linear as Linear
from fbeta.model.machines.precomputed import Precomputed as Precomputed
from fbeta.model.machines.remembered import Remembered as Remembered
from fbeta.model.machines.routed import Routed as Routed
from fbeta.model.machines.sums import Sum as Sum
