"""Classes that compete for each row, and those that are too small to train or to estimate."""

from dataclasses import replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.estimates.left_out import LeftOut
from fbeta.metrics import fbeta_of, ratio
from fbeta.model.model import BinaryModel, Model, Prediction
from fbeta.model.prepare import Prepared
from fbeta.svm.machines import machine_of
from fbeta.svm.problem import BinaryProblem

#: A class with no more rows than this may show nothing when they are left out.
TOO_FEW = 2
#: Log odds against such a class on a typical row, which no other class's bid falls below.
_DECISIVE = 100.0
#: The powers of its rarity by which a class's odds may be multiplied. Ties go to the first.
_LEANINGS = (0.0, 0.2, -0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.75, 2.0)


def is_estimated(left_out: LeftOut) -> bool:
    """Whether a competing class's left-out values can place its threshold."""
    return bool(left_out.sigmoid[0] and left_out.positive.sum() > TOO_FEW)


def competing(model: Model, data: Prepared) -> Model:
    """The model with each margin on the scale of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries = list(model.binaries)
    gains = np.empty(len(model.binaries))
    for place, binary in enumerate(binaries):
        left_out = binary.left_out()
        gains[place] = left_out.sigmoid[0]
        if not is_estimated(left_out):
            values = binary.machine.values_on(Rows(data.X, data.used))
            threshold = (values.max() + values[~left_out.positive].max()) / 2
            binaries[place] = replace(binary, threshold=float(threshold))
            gains[place] = _DECISIVE / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)


def leaning(model: Model) -> Model:
    """The model with the rarer classes favoured, as far as that raises the expected mean F-beta.

    Each threshold is the best for its class alone. But when classes compete, a row is worth more
    to a rare class's score than to a common one's, and the more so the larger beta is.
    """
    parts = [binary.left_out() for binary in model.binaries]
    left_out = Prediction(model, np.column_stack([part.values for part in parts]))
    margins, weight = left_out.margins(), parts[0].weight
    expected = weight[:, None] * left_out.chances()
    sizes = np.array([weight[part.positive].sum() for part in parts])
    movable = np.array([is_estimated(part) for part in parts])
    rarity = np.log(sizes.max() / np.where(movable, sizes, sizes.max()))

    def mean_fbeta(power: float) -> float:
        chosen = (margins + power * rarity).argmax(axis=1)
        tp = np.bincount(chosen, expected[np.arange(len(chosen)), chosen], len(parts))
        fp = np.bincount(chosen, weight, len(parts)) - tp
        return float(fbeta_of(tp, fp, expected.sum(axis=0) - tp, model.beta).mean())

    shifts = ratio(max(_LEANINGS, key=mean_fbeta) * rarity, model.gains)
    pairs = zip(model.binaries, shifts.tolist(), strict=True)
    binaries = [replace(binary, threshold=binary.threshold - shift) for binary, shift in pairs]
    return replace(model, binaries=tuple(binaries))


def constant(problem: BinaryProblem) -> BinaryModel:
    """The model of a label that every row has, or none."""
    theta = {"C": 1.0} | {param.name: param.unit for param in problem.kernel.parameters(1.0)}
    machine = machine_of(problem, theta, np.zeros(1, int), np.zeros(1), float(problem.y[0]))
    left_out = LeftOut.of(problem, problem.y)
    return BinaryModel(machine, 0.0, "exact", None, lambda: left_out)
