"""From decision values to the chance of a positive."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fbeta.predict.left_out import LeftOut
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner

#: A sigmoid is corrected by the rows within about so many logits, and this ridge steadies that.
_NEAR, _RIDGE = 0.75, 10.0


def logistic(g: Array, target: Array, weight: Array, prior: float) -> tuple[float, float]:
    """Fit sigmoid(a g + b). It has one optimum."""
    from scipy.optimize import root

    def derivatives(point: Array) -> tuple[list[float], list[list[float]]]:
        p = expit(point[0] * g + point[1])
        miss, curve = weight * (p - target), weight * p * (1 - p)
        cross = inner(curve, g)
        return [inner(miss, g), miss.sum()], [[inner(curve, g * g), cross], [cross, curve.sum()]]

    # The first step is bounded by the start's own size, which therefore must not be near 0.
    a, b = root(derivatives, [1.0, prior], jac=True, method="lm", options={"factor": 1.0}).x
    return float(a), float(b)


def platt_targets(positive: Array, weight: Array) -> Array:
    """Labels drawn a little towards 1/2, which keeps a fit to separable classes finite."""
    plus = weight[positive].sum()
    minus = weight[~positive].sum()
    return np.where(positive, (plus + 1) / (plus + 2), 1 / (minus + 2))


class Calibration(NamedTuple):
    """p = sigmoid(slope * value + offset). The slope is 0 if the values tell nothing."""

    slope: float
    offset: float

    @classmethod
    def of(cls, left_out: LeftOut) -> "Calibration":
        values, weight = left_out.values, left_out.weight / left_out.weight.mean()
        target = platt_targets(left_out.positive, weight)
        prior = float(logit(np.average(target, weights=weight)))
        centre, spread = float(values.mean()), float(values.std())
        if not spread > 1e-12:
            return cls(0.0, prior)
        a, b = logistic((values - centre) / spread, target, weight, prior)
        return cls(a / spread, b - a * centre / spread) if a > 1e-9 else cls(0.0, prior)

    def logits(self, values: Array) -> Array:
        return self.slope * values + self.offset


def local_error(logits: Array, positive: Array, weight: Array, at: float) -> float:
    """By how much a sigmoid's logits are too low near one of them.

    A squared hinge piles easy rows up at its margin, so one sigmoid cannot fit everywhere.
    """
    weight = weight / weight.mean()
    near = weight * np.exp(-(((logits - at) / _NEAR) ** 2) / 2)
    p = expit(logits)
    return inner(near, platt_targets(positive, weight) - p) / (inner(near, p * (1 - p)) + _RIDGE)
