"""From left-out decision values to probabilities, a threshold and the trade-off."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fbeta.data.units import Evidence, Periods
from fbeta.estimates.calibration import local_error, logistic, platt_targets
from fbeta.metrics import Scores, count, fbeta_of, ratio
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy
from fbeta.svm.problem import BinaryProblem

#: What a left-out row counts for in an interval or a promise. The same rows chose the kernel and
#: the threshold, and at 1 both fail too often in ``scripts/benchmark.py decisions``.
DISCOUNT = 0.6
#: Whatever the sigmoid says, a threshold scores within this much of the best on the rows.
_SLACK = 0.04
#: A threshold is corrected so many times, each by the rows near the last.
_CORRECTIONS = 3


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """The estimated scores at every threshold, from the highest threshold to the lowest.

    Attributes
    ----------
    threshold, precision, recall, fbeta : ndarray
    """

    threshold: Array
    precision: Array
    recall: Array
    fbeta: Array


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The decision value that each row gets from a machine that was not trained on it."""

    values: Array
    positive: Array
    weight: Array
    beta: float
    evidence: Evidence = Evidence()
    #: Their numbers among the caller's rows, if those are known.
    rows: Array | None = None
    #: The `sigmoid` of a stored model stays as it was fitted, whatever later releases would do.
    stored_sigmoid: tuple[float, float] | None = None
    #: As in `Scores`.
    dilution: float = 1.0
    periods: Periods | None = None
    #: What was left out at a time, and what the values have been lowered by for the search's sake.
    unit: str = "row"
    owed: Array | None = None
    #: For rows of which many are equal, the one value that they all get as new rows; else NaN.
    crowded: Array | None = None
    #: How many times each row counts in a share, if new rows will repeat as these did.
    multiples: Array | None = None

    @classmethod
    def of(cls, problem: BinaryProblem, values: Array, part: Any = slice(None)) -> "LeftOut":
        """The ``values`` of a problem's rows, or of a ``part`` of them."""
        values = values[part]
        positive = problem.y[part] > 0
        weight = problem.weight[part]
        units, rows = problem.units.take(part), problem.rows.index[part]
        evidence = units.evidence(positive, values, weight)
        found = cls(values, positive, weight, problem.beta, evidence, rows)
        return replace(found, periods=units.periods, unit=units.noun)

    def scores(self, threshold: float) -> Scores:
        return self.count(self.values > threshold)

    def count(self, accepted: Array, among: Any = slice(None)) -> Scores:
        counted = self.positive[among], accepted[among]
        found = count(*counted, self.beta, self.weight[among], self.evidence)
        return replace(found, dilution=self.dilution, discount=DISCOUNT)

    @lazy
    def sigmoid(self) -> tuple[float, float]:
        """The a and b of p = sigmoid(a g + b). a is 0 if g tells nothing of the class."""
        if self.stored_sigmoid:
            return self.stored_sigmoid
        weight = self.weight / self.weight.mean()
        target = platt_targets(self.positive, weight)
        prior = float(logit(np.average(target, weights=weight)))
        centre, spread = self.values.mean(), self.values.std()
        if not spread > 1e-12:
            return 0.0, prior
        a, b = logistic((self.values - centre) / spread, target, weight, prior)
        return (a / spread, b - a * centre / spread) if a > 1e-9 else (0.0, prior)

    def probability(self, values: Array) -> Array:
        a, b = self.sigmoid
        return expit(a * values + b)

    def expected_fbeta(self) -> float:
        """F*: the best F-beta that the sigmoid expects, which is steadier than a counted one."""
        order = np.argsort(-self.values)
        hits = np.cumsum((self.weight * self.probability(self.values))[order])
        accepted = np.cumsum(self.weight[order])
        return float(fbeta_of(hits, accepted - hits, hits[-1] - hits, self.beta).max())

    def best_threshold(self) -> float:
        """Cut where the chance of a positive is F* / (1 + beta²).

        The best cut of the raw counts follows their noise, and scores less on new rows.
        """
        curve, (a, _) = self.tradeoff(), self.sigmoid
        if a == 0:  # Without information, accepting everything scores best.
            everything = float(self.values.min() - 2 * np.ptp(self.values) - 2)
            noise = max(self.positive.sum(), 1) ** -0.5
            return self._held_to(curve.fbeta, everything, max(_SLACK, noise))
        cut = self._value_at(self.expected_fbeta() / (1 + self.beta**2))
        return self._held_to(curve.fbeta, cut, _SLACK)

    def threshold_at(self, chance: float) -> float:
        """The cheapest threshold, if a row is worth accepting from this chance on."""
        _, tp, fp = self.counts()
        saved = ((1 - chance) * tp - chance * fp) / ((1 - chance) * tp[-1])
        return self._held_to(saved, self._value_at(chance), _SLACK)

    def _value_at(self, chance: float) -> float:
        """Where a row has this chance of being positive, by the sigmoid and the rows near there."""
        # Another prevalence only shifts the logits, so the error is that of the rows as they came.
        (a, b), shift = self.sigmoid, np.log(self.dilution)
        weight = self.weight / np.where(self.positive, 1, self.dilution)
        cut = wanted = float(logit(np.clip(chance, 1e-12, 1 - 1e-12))) + shift
        for _ in range(_CORRECTIONS):
            cut = wanted - local_error(a * self.values + b + shift, self.positive, weight, cut)
        return float((cut - b - shift) / a)

    def _held_to(self, merits: Array, cut: float, slack: float) -> float:
        """The cut, or the nearest that is within ``slack`` of the best of the `counts`' merits."""
        cuts = self.counts()[0]
        # The counts are noisier if positives are few, or if each negative stands for many.
        slack = max(slack, 2 / max(self.positive.sum(), 1))
        least = max(merits.max(), 0) - slack * max(self.dilution, 1) ** 0.5
        accepted = len(np.unique(self.values[self.values > cut]))
        if (merits[accepted - 1] if accepted else 0) >= least or merits.max() < least:
            return cut
        good = cuts[merits >= least]
        return float(good[np.abs(good - cut).argmin()])

    def counts(self) -> tuple[Array, Array, Array]:
        """Every threshold from the highest down, and the true and false positives at each."""
        levels, place = np.unique(-self.values, return_inverse=True)
        tp = np.cumsum(np.bincount(place, self.weight * self.positive))
        fp = np.cumsum(np.bincount(place, self.weight * ~self.positive))
        between = -(levels + np.r_[levels[1:], levels[-1] + 0.01]) / 2
        return np.minimum(between, np.nextafter(-levels, -np.inf)), tp, fp

    def tradeoff(self) -> Tradeoff:
        cuts, tp, fp = self.counts()
        fbeta = fbeta_of(tp, fp, tp[-1] - tp, self.beta)
        return Tradeoff(cuts, ratio(tp, tp + fp), ratio(tp, tp[-1]), fbeta)

    def at_prevalence(self, prevalence: float) -> "LeftOut":
        """As if positives were this share of the rows, and each class otherwise as it is."""
        plus = self.weight[self.positive].sum()
        minus = self.weight[~self.positive].sum()
        if not plus * minus:
            return self
        (a, b) = self.sigmoid
        factor = float(plus / prevalence * (1 - prevalence) / minus)
        return replace(
            self,
            weight=np.where(self.positive, 1, factor) * self.weight,
            dilution=self.dilution * factor,
            stored_sigmoid=(a, b - float(np.log(factor))),
        )
