"""Left-out values, which rows get from SVMs that were not trained on them, and Platt scaling."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fbeta.metrics import Evidence
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner
from fbeta.selection.units import Periods, Units


class Ties(NamedTuple):
    """How to count duplicate rows when a threshold is to accept a given share of new rows."""

    #: The one value that a row and all its equals get as new rows, or NaN.
    scores: Array
    #: How many rows each stands for, if new rows will repeat as these did.
    multiples: Array | None = None


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Each row's left-out decision value, whether it is positive, and its weight."""

    values: Array
    positive: Array
    weight: Array
    evidence: Evidence = Evidence()
    #: Their numbers among the caller's rows, if those are known.
    rows: Array | None = None
    periods: Periods | None = None
    #: The name of the unit that was left out at a time.
    unit: str = "row"
    #: What has been subtracted from the values, since the search for the kernel saw their rows.
    selection_bias: Array | None = None
    ties: Ties | None = None
    #: The histogram from which the values were made, if they are not those of real rows.
    histogram: "Histogram | None" = None

    @classmethod
    def among(
        cls, units: Units, values: Array, positive: Array, weight: Array, rows: Array | None = None
    ) -> "LeftOut":
        evidence = units.evidence(positive, values, weight)
        return cls(values, positive, weight, evidence, rows, units.periods, units.noun)

    def mean_bias(self) -> Array | None:
        """The `selection_bias` of a negative row, and of a positive one."""
        if (bias := self.selection_bias) is None:
            return None
        side = self.positive[: len(bias)]
        means = np.bincount(side, bias, 2) / np.maximum(np.bincount(side, minlength=2), 1)
        return np.round(means * 1024) / 1024

    @classmethod
    def plain(cls, values: Array, positive: Array) -> "LeftOut":
        """For independent rows without weights, as another library's folds give them."""
        return cls(values, positive, np.ones(len(values)))


class Histogram(NamedTuple):
    """Each of the ``bins`` stands for ``counts`` rows, with values from its own up to ``high``."""

    bins: LeftOut
    high: Array
    counts: Array

    def spread_out(self) -> LeftOut:
        bins, high, counts = self
        its = np.repeat(np.arange(len(counts)), counts)
        rank, last = np.arange(len(its)) - (np.cumsum(counts) - counts)[its], counts[its] - 1
        along = np.where(last, rank / np.maximum(last, 1), 0.5)
        return replace(
            bins,
            values=bins.values[its] + along * (high - bins.values)[its],
            positive=bins.positive[its],
            weight=bins.weight[its],
            periods=bins.periods and bins.periods._replace(numbers=bins.periods.numbers[its]),
            selection_bias=None if bins.selection_bias is None else bins.selection_bias[its],
            ties=bins.ties and Ties._make(None if own is None else own[its] for own in bins.ties),
            histogram=self,
        )


#: The bandwidth, in logits, and the ridge of the local correction to a sigmoid.
_BANDWIDTH = 0.75
_RIDGE = 10.0


def logistic(g: Array, target: Array, weight: Array, prior: float) -> tuple[float, float]:
    """Fit sigmoid(a g + b) by maximum likelihood, and return a and b."""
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
    """Return how much too low a sigmoid's logits are, for the rows near the logit ``at``.

    A squared hinge piles easy rows up at its margin, so one sigmoid cannot fit everywhere.
    """
    weight = weight / weight.mean()
    near = weight * np.exp(-(((logits - at) / _BANDWIDTH) ** 2) / 2)
    p = expit(logits)
    return inner(near, platt_targets(positive, weight) - p) / (inner(near, p * (1 - p)) + _RIDGE)
