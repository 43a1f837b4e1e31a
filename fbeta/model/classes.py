"""Classes that are too small to train or to estimate."""

from dataclasses import replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.estimates.left_out import LeftOut
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Prepared
from fbeta.svm.machines import machine_of
from fbeta.svm.problem import BinaryProblem

#: A class with no more rows than this may show nothing when they are left out.
TOO_FEW = 2
#: Log odds against such a class on a typical row, which no other class's bid falls below.
_DECISIVE = 100.0


def competing(model: Model, data: Prepared) -> Model:
    """The model with each margin on the scale of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries = list(model.binaries)
    gains = np.empty(len(model.binaries))
    for place, binary in enumerate(binaries):
        gains[place] = binary.left_out().sigmoid[0]
        positive = binary.left_out().positive
        if not gains[place] or positive.sum() <= TOO_FEW:
            values = binary.machine.values_on(Rows(data.X, data.used))
            threshold = (values.max() + values[~positive].max()) / 2
            binaries[place] = replace(binary, threshold=float(threshold))
            gains[place] = _DECISIVE / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)


def constant(problem: BinaryProblem) -> BinaryModel:
    """The model of a label that every row has, or none."""
    theta = {"C": 1.0} | {param.name: param.unit for param in problem.kernel.parameters(1.0)}
    machine = machine_of(problem, theta, np.zeros(1, int), np.zeros(1), float(problem.y[0]))
    left_out = LeftOut.of(problem, problem.y)
    return BinaryModel(machine, 0.0, "exact", None, lambda: left_out)
