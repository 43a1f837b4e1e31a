"""The precision, recall and F-beta to expect at each threshold, and the best threshold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fbeta.metrics import Scores, count, fbeta_of, ratio
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import Calibration, LeftOut, local_error

#: What a left-out row counts for in an interval or a promise. The same rows chose the kernel and
#: the threshold, and at 1 both fail too often in ``scripts/benchmark.py decisions``.
DISCOUNT = 0.6
#: A threshold from the sigmoid must score within this much of the best one on the left-out rows.
_TOLERANCE = 0.04
#: The number of fixed-point iterations that correct a threshold by the rows near it.
_CORRECTIONS = 3


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """The estimated scores at every threshold, from the highest threshold to the lowest.

    Attributes
    ----------
    threshold : ndarray
        On the SVM's raw output, as ``threshold_`` and ``with_threshold`` have it.
    score : ndarray
        The same cut on ``decision_function``. Rows above it are flagged, or rows below it if the
        positive class is ``classes_[0]``.
    probability : ndarray
        The same cut on the probability of the positive class.
    precision, recall, fbeta : ndarray
    """

    threshold: Array
    precision: Array
    recall: Array
    fbeta: Array
    score: Array
    probability: Array


@dataclass(frozen=True, eq=False)
class Outlook:
    """Left-out rows scored at a ``beta``, as if positives had this ``prevalence``."""

    left_out: LeftOut
    beta: float
    prevalence: float | None = None
    #: The calibration, if it is not to be fitted to these rows.
    known: Calibration | None = None

    @lazy
    def calibration(self) -> Calibration:
        """The sigmoid at the rows' own prevalence."""
        return self.known or Calibration.of(self.left_out)

    @lazy
    def negative_weight(self) -> float:
        """The factor on the negatives that gives the prevalence."""
        minus, plus = np.bincount(self.left_out.positive, self.left_out.weight, 2)
        if not (self.prevalence and plus * minus):
            return 1.0
        return float(plus / self.prevalence * (1 - self.prevalence) / minus)

    @lazy
    def weight(self) -> Array:
        return self.left_out.weight * np.where(self.left_out.positive, 1, self.negative_weight)

    @property
    def sigmoid(self) -> Calibration:
        """The sigmoid at the given prevalence, which only shifts the logits."""
        slope, offset = self.calibration
        return Calibration(slope, offset - float(np.log(self.negative_weight)))

    def probability(self, values: Array) -> Array:
        return expit(self.sigmoid.logits(values))

    def scores(self, threshold: float) -> Scores:
        return self.count(self.left_out.values > threshold)

    def count(self, accepted: Array, among: Any = slice(None)) -> Scores:
        counted = self.left_out.positive[among], accepted[among]
        found = count(*counted, self.beta, self.weight[among], self.left_out.evidence)
        return replace(found, negative_weight=self.negative_weight, discount=DISCOUNT)

    @lazy
    def counts(self) -> tuple[Array, Array, Array]:
        """Every threshold from the highest down, and the true and false positives at each."""
        levels, place = np.unique(-self.left_out.values, return_inverse=True)
        tp = np.cumsum(np.bincount(place, self.weight * self.left_out.positive))
        fp = np.cumsum(np.bincount(place, self.weight * ~self.left_out.positive))
        between = -(levels + np.r_[levels[1:], levels[-1] + 0.01]) / 2
        return np.minimum(between, np.nextafter(-levels, -np.inf)), tp, fp

    def tradeoff(self, threshold: float = 0.0, gain: float = 1.0) -> Tradeoff:
        """Score every threshold. The ``score`` of a value is ``gain * (value - threshold)``."""
        cuts, tp, fp = self.counts
        fbeta = fbeta_of(tp, fp, tp[-1] - tp, self.beta)
        scales = gain * (cuts - threshold), self.probability(cuts)
        return Tradeoff(cuts.copy(), ratio(tp, tp + fp), ratio(tp, tp[-1]), fbeta, *scales)

    def expected_fbeta(self) -> float:
        """F*: the best F-beta that the sigmoid expects, which is steadier than a counted one."""
        order = np.argsort(-self.left_out.values)
        hits = np.cumsum((self.weight * self.probability(self.left_out.values))[order])
        accepted = np.cumsum(self.weight[order])
        return float(fbeta_of(hits, accepted - hits, hits[-1] - hits, self.beta).max())

    def best_threshold(self) -> float:
        """Cut where the chance of a positive is F* / (1 + beta²).

        The best cut of the raw counts follows their noise, and scores less on new rows.
        """
        fbeta, values = self.tradeoff().fbeta, self.left_out.values
        if not self.calibration.slope:  # Without information, accepting everything scores best.
            everything = float(values.min() - 2 * np.ptp(values) - 2)
            noise = max(self.left_out.positive.sum(), 1) ** -0.5
            return self._nearest_good_cut(fbeta, everything, max(_TOLERANCE, noise))
        cut = self._value_at(self.expected_fbeta() / (1 + self.beta**2))
        return self._nearest_good_cut(fbeta, cut, _TOLERANCE)

    def cheapest_threshold(self, miss: float, false_alarm: float) -> float:
        _, tp, fp = self.counts
        saved = (miss * tp - false_alarm * fp) / (miss * tp[-1])
        return self._nearest_good_cut(
            saved, self._value_at(false_alarm / (miss + false_alarm)), _TOLERANCE
        )

    def _value_at(self, chance: float) -> float:
        """Return the value that has this probability, by the sigmoid and its local correction."""
        rows, (slope, offset) = self.left_out, self.calibration
        logits = self.calibration.logits(rows.values)
        cut = wanted = logit(np.clip(chance, 1e-12, 1 - 1e-12)) + np.log(self.negative_weight)
        for _ in range(_CORRECTIONS):
            cut = wanted - local_error(logits, rows.positive, rows.weight, cut)
        return float((cut - offset) / slope)

    def _nearest_good_cut(self, merits: Array, cut: float, slack: float) -> float:
        """Return the cut, or else the nearest whose merit is within ``slack`` of the best."""
        values = self.left_out.values
        # The counts are noisier if positives are few, or if each negative stands for many.
        slack = max(slack, 2 / max(self.left_out.positive.sum(), 1))
        least = max(merits.max(), 0) - slack * max(self.negative_weight, 1) ** 0.5
        accepted = len(np.unique(values[values > cut]))
        if (merits[accepted - 1] if accepted else 0) >= least or merits.max() < least:
            return cut
        good = self.counts[0][merits >= least]
        return float(good[np.abs(good - cut).argmin()])
