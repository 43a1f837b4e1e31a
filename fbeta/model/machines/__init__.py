"""Machines: stored functions that predict. Each kind can also explain, export and store itself."""

from fbeta.model.machines.additive import Curves as Curves
from fbeta.model.machines.additive import Levels as Levels
from fbeta.model.machines.base import SVM as SVM
from fbeta.model.machines.base import Baseline as Baseline
from fbeta.model.machines.base import Basis as Basis
from fbeta.model.machines.base import Machine as Machine
from fbeta.model.machines.composite import Near as Near
from fbeta.model.machines.composite import Remembered as Remembered
from fbeta.model.machines.composite import Routed as Routed
from fbeta.model.machines.composite import Sum as Sum
from fbeta.model.machines.composite import Within as Within
from fbeta.model.machines.svms import Expansion as Expansion
from fbeta.model.machines.svms import Linear as Linear
from fbeta.model.machines.svms import Precomputed as Precomputed
