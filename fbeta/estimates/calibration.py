"""From decision values to the chance of a positive."""

import numpy as np
from scipy.special import expit

from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner

#: A curve bends at so many quantiles of the positives. Each change of slope costs this ridge.
_KNOTS, _STIFFNESS = 6, 20.0
#: It is fitted on so many bins, and goes on straight for this many logits past the rows.
_BINS, _REACH = 256, 100.0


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


def bent(logits: Array, positive: Array, weight: Array) -> tuple[Array, Array]:
    """Knots, and the heights of a rising broken line that corrects a sigmoid's logits.

    A squared hinge piles easy rows up at its margin, so one sigmoid is too flat or too steep where
    the threshold lies. Few rows leave the line straight.
    """
    ends = logits.min() - _REACH, logits.max() + _REACH
    if not (positive.any() and np.ptp(logits)):
        return np.array(ends), np.array(ends)
    inner_knots = np.unique(np.quantile(logits[positive], (np.arange(_KNOTS) + 0.5) / _KNOTS))
    bins = ((logits - logits.min()) / np.ptp(logits) * _BINS).astype(int)
    weight = weight / weight.mean()
    target = platt_targets(positive, weight)
    mass, hits, sums = (np.bincount(bins, weight * values) for values in (1, target, logits))
    x = sums / np.maximum(mass, 1e-300)

    def basis(x: Array) -> Array:
        return np.c_[np.ones(len(x)), x, np.maximum(x[:, None] - inner_knots, 0)]

    B = basis(x)
    ridge = np.r_[1.0, _STIFFNESS, np.full(len(inner_knots), _STIFFNESS)]
    change = np.zeros(len(ridge))
    for _ in range(8):  # Newton's steps, from a start that is nearly right.
        p = expit(x + B @ change)
        hessian = (B.T * (mass * p * (1 - p))) @ B + np.diag(ridge)
        step = np.linalg.solve(hessian, B.T @ (hits - mass * p) - ridge * change)
        change += step / max(1, np.abs(step).max())
    knots = np.r_[ends[0], inner_knots, ends[1]]
    return knots, np.maximum.accumulate(knots + basis(knots) @ change)
