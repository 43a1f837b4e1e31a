"""From left-out decision values to probabilities, a threshold and the trade-off."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from fbeta.errors import InputError
from fbeta.metrics import Scores, count, fbeta_of, ratio
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy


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
    #: As in `Scores`.
    evidence: float = 1.0

    def scores(self, threshold: float) -> Scores:
        return count(self.positive, self.values > threshold, self.beta, self.weight, self.evidence)

    @lazy
    def sigmoid(self) -> tuple[float, float]:
        """The a and b of p = sigmoid(a g + b). a is 0 if g tells nothing of the class."""
        weight = self.weight / self.weight.mean()
        plus, minus = weight[self.positive].sum(), weight[~self.positive].sum()
        target = np.where(self.positive, (plus + 1) / (plus + 2), 1 / (minus + 2))  # Platt's.
        prior = float(logit(np.average(target, weights=weight)))
        centre, spread = self.values.mean(), self.values.std()
        if not spread > 1e-12:
            return 0.0, prior
        a, b = _logistic((self.values - centre) / spread, target, weight, prior)
        return (a / spread, b - a * centre / spread) if a > 1e-9 else (0.0, prior)

    def probability(self, values: Array) -> Array:
        a, b = self.sigmoid
        return expit(a * values + b)

    def best_threshold(self) -> float:
        """Cut at p = F* / (1 + beta²), where F* is the best F-beta that the sigmoid expects.

        The best cut of the raw counts follows their noise, and scores less on new rows.
        """
        a, b = self.sigmoid
        if a == 0:  # Without information, accepting everything scores best.
            return float(self.values.min() - 2 * np.ptp(self.values) - 2)
        order = np.argsort(-self.values)
        hits = np.cumsum((self.weight * self.probability(self.values))[order])
        best = fbeta_of(
            hits, np.cumsum(self.weight[order]) - hits, hits[-1] - hits, self.beta
        ).max()
        return float((logit(np.clip(best / (1 + self.beta**2), 1e-12, 1 - 1e-12)) - b) / a)

    def tradeoff(self) -> Tradeoff:
        levels, place = np.unique(-self.values, return_inverse=True)
        tp = np.cumsum(np.bincount(place, self.weight * self.positive))
        fp = np.cumsum(np.bincount(place, self.weight * ~self.positive))
        between = -(levels + np.r_[levels[1:], levels[-1] + 0.01]) / 2
        between = np.minimum(between, np.nextafter(-levels, -np.inf))
        fbeta = fbeta_of(tp, fp, tp[-1] - tp, self.beta)
        return Tradeoff(between, ratio(tp, tp + fp), ratio(tp, tp[-1]), fbeta)

    def threshold_for(self, measure: str, least: float) -> float:
        """The threshold with the best recall at that precision, or the reverse."""
        curve = self.tradeoff()
        held, other = curve.recall, curve.precision
        if measure == "precision":
            held, other = other, held
        if held.max() < least:
            raise InputError(
                f"no threshold has an estimated {measure} of {least:g}: "
                f"ask for at most {np.floor(held.max() * 1000) / 1000:g}"
            )
        return float(curve.threshold[np.where(held >= least, other, -1).argmax()])


def _logistic(g: Array, target: Array, weight: Array, prior: float) -> tuple[float, float]:
    """Fit sigmoid(a g + b) by Newton's method, halving steps that do not lower the loss."""

    def loss(a: float, b: float) -> float:
        z = a * g + b
        return (weight * (np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - target * z)).sum()

    a, b = 0.0, prior
    level = loss(a, b)
    for _ in range(100):
        p = expit(a * g + b)
        miss, curve = weight * (p - target), weight * p * (1 - p)
        ga, gb = (miss * g).sum(), miss.sum()
        haa, hab, hbb = (curve * g * g).sum() + 1e-9, (curve * g).sum(), curve.sum() + 1e-9
        da, db = np.array([hbb * ga - hab * gb, haa * gb - hab * ga]) / (haa * hbb - hab * hab)
        if da * ga + db * gb < 1e-12 * level:
            break
        while (new := loss(a - da, b - db)) > level and abs(da) + abs(db) > 1e-14:
            da, db = da / 2, db / 2
        a, b, level = a - da, b - db, new
    return float(a), float(b)


def evidence(weight: Array, groups: Array | None) -> float:
    """Kish's effective number of rows (or groups), for each unit of weight."""
    totals = weight if groups is None else np.bincount(groups, weight)
    return float(totals.sum() / (totals**2).sum())
