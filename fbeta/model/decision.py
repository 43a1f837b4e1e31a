"""The caller's rule for the threshold, the threshold that it gives, and whether it was kept."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, logit, ndtr

from fbeta.errors import InputError
from fbeta.metrics import LEVEL, MacroScores, Scores
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import DISCOUNT, Outlook

#: A rule has at most one of these. With none, it asks for the best F-beta.
GOALS = ("threshold", "probability", "recall", "precision", "share", "costs")


@dataclass(frozen=True, repr=False)
class Rule:
    """What a threshold is chosen for. ``str`` puts it in words.

    Attributes
    ----------
    beta, threshold, recall, precision, confidence, share, costs, prevalence, probability
        As `fbeta.FBetaSVC.with_threshold` takes them, and None where they were not given.
    """

    beta: float
    threshold: float | None = None
    recall: float | None = None
    precision: float | None = None
    confidence: float | None = None
    share: float | None = None
    costs: tuple[float, float] | None = None
    prevalence: float | None = None
    probability: float | None = None

    @property
    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        return f"Rule({', '.join(f'{name}={value!r}' for name, value in self.given.items())})"

    def __str__(self) -> str:
        if self.threshold is not None:
            goal = f"a threshold of {self.threshold:.4g}"
        elif self.probability:
            goal = f"a probability above {self.probability:g}"
        elif self.share:
            goal = f"at most {100 * self.share:g}% of the rows"
        elif self.costs:
            goal = "the least cost, at {:g} a miss and {:g} a false alarm".format(*self.costs)
        elif least := self.recall or self.precision:
            goal = f"a {'recall' if self.recall else 'precision'} of {least:g}"
            goal += f", promised with confidence {self.confidence:g}" if self.confidence else ""
        else:
            goal = f"the best F{self.beta:g}"
        if self.prevalence:
            goal += f", at a prevalence of {100 * self.prevalence:.3g}%"
        return goal


@dataclass(frozen=True)
class Decision:
    """A threshold with its ``rule``, which a refit or fresh rows can apply again."""

    rule: Rule
    #: None until it is needed, since a fit that selects nothing leaves no rows out.
    calibration: Calibration | None
    threshold: float

    def outlook(self, left_out: LeftOut) -> Outlook:
        return Outlook(left_out, self.rule.beta, self.rule.prevalence, self.calibration)


def decide(left_out: LeftOut, rule: Rule, calibration: Calibration | None = None) -> Decision:
    """Apply a rule. The calibration is fitted to the left-out values, unless it is given."""
    outlook = Outlook(left_out, rule.beta, rule.prevalence, calibration)
    if rule.threshold is not None:
        threshold = rule.threshold
    elif rule.probability and outlook.calibration.slope:
        slope, offset = outlook.sigmoid
        threshold = float((logit(rule.probability) - offset) / slope)
    elif rule.share:
        threshold = _threshold_for_share(outlook, rule.share)
    elif rule.recall:
        threshold = _threshold_for_minimum(outlook, "recall", rule.recall, rule.confidence)
    elif rule.precision:
        threshold = _threshold_for_minimum(outlook, "precision", rule.precision, rule.confidence)
    elif rule.costs and outlook.calibration.slope:
        threshold = outlook.cheapest_threshold(*rule.costs)
    else:
        threshold = outlook.best_threshold()
    return Decision(rule, outlook.calibration, threshold)


def _lower_bound(hits: Array, misses: Array, confidence: float) -> Array:
    """Return the Clopper-Pearson lower bound on the share of hits."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, 1 - confidence), 0)


def _precision_bound(outlook: Outlook, tp: Array, fp: Array, confidence: float) -> Array:
    """Bound precision on the effective counts of each class, and convert back to all rows."""
    *classes, prevalence = outlook.left_out.evidence
    scale = np.array([1, outlook.negative_weight])
    evidence = DISCOUNT * np.array(classes) / scale
    sizes = np.array([tp[-1], fp[-1]])
    if prevalence and sizes.all():  # The share of positives is uncertain too.
        design_effect = (1 / (evidence * sizes)).sum() / (scale / sizes).sum()
        evidence *= min(1, design_effect * DISCOUNT * prevalence)
    assured = _lower_bound(evidence[0] * tp, evidence[1] * fp, confidence)
    return assured / (assured + evidence[0] / evidence[1] * (1 - assured))


def _threshold_for_minimum(
    outlook: Outlook, measure: str, least: float, confidence: float | None
) -> float:
    """Find the best recall at a precision of at least ``least``, or the reverse."""
    curve, (_, tp, fp) = outlook.tradeoff(), outlook.counts
    assured = getattr(curve, measure)
    other = curve.precision if measure == "recall" else curve.recall
    if confidence:
        if measure == "recall":
            evidence = DISCOUNT * outlook.left_out.evidence.positive
            assured = _lower_bound(evidence * tp, evidence * (tp[-1] - tp), confidence)
        else:
            assured = _precision_bound(outlook, tp, fp, confidence)
    if assured.max() < least:
        remedy = f"ask for at most {np.floor(assured.max() * 1000) / 1000:g}"
        if not confidence:
            raise InputError(f"no threshold has an estimated {measure} of {least:g}: {remedy}")
        raise InputError(
            f"these data cannot promise a {measure} of {least:g} with confidence {confidence}: "
            f"{remedy}, lower the confidence, or collect more positives (or groups, or periods)"
        )
    return float(curve.threshold[np.where(assured >= least, other, -1).argmax()])


def _threshold_for_share(outlook: Outlook, share: float) -> float:
    """Find the lowest threshold that accepts at most this share of the rows."""
    left_out, weight = outlook.left_out, outlook.weight
    values = left_out.values.copy()
    if ties := left_out.ties:  # No threshold can separate duplicates.
        np.copyto(values[: len(ties.scores)], ties.scores, where=~np.isnan(ties.scores))
        weight = weight if ties.multiples is None else weight * ties.multiples
    cuts, tp, fp = Outlook(replace(left_out, values=values, weight=weight), outlook.beta).counts
    if not (fitting := tp + fp <= share * (tp + fp)[-1] * (1 + 1e-12)).any():
        least = (tp + fp)[0] / (tp + fp)[-1]
        raise InputError(f"no threshold accepts so few rows: ask for a share of {1.01 * least:.3g}")
    return float(cuts[fitting][-1])


def testable(scores: Scores | MacroScores, measure: str) -> Scores | MacroScores | None:
    """Return the scores of the classes for which a measure is defined, or None if there are none.

    Precision needs flagged rows, and recall and F-beta need positives.
    """

    def is_defined(own: Scores) -> bool:
        return measure == "share" or own.tp + (own.fp if measure == "precision" else own.fn) > 0

    if isinstance(scores, Scores):
        return scores if is_defined(scores) else None
    return MacroScores(parts) if (parts := tuple(filter(is_defined, scores.per_class))) else None


class Promise(NamedTuple):
    """A rule's ``measure``, the limit that was ``set``, and the value ``seen``."""

    measure: str
    set: float
    seen: float | None
    #: "kept", "missed", "missed, within chance", or "not tested" if the measure is undefined.
    verdict: str

    @classmethod
    def of(cls, rule: Rule, scores: Scores | MacroScores) -> "Promise | None":
        """Return None if the rule sets no limit. With several classes, their mean is tested."""
        pooled = scores if isinstance(scores, Scores) else scores.micro
        if rule.share:
            rows = pooled.tp + pooled.fp + pooled.fn + pooled.tn
            excess = (pooled.share - rule.share) / (rule.share / rows) ** 0.5
            verdict = _verdict(excess <= 0, ndtr(excess) < (1 + LEVEL) / 2)
            return cls("share", rule.share, pooled.share, verdict)
        if not (least := rule.recall or rule.precision):
            return None
        measure = "recall" if rule.recall else "precision"
        if not (tested := testable(scores, measure)):
            return cls(measure, least, None, "not tested")
        seen, high = getattr(tested, measure), tested.interval(measure=measure)[1]
        return cls(measure, least, seen, _verdict(seen >= least, high >= least))

    def __str__(self) -> str:
        limit = "at most" if self.measure == "share" else "at least"
        seen = "" if self.seen is None else f", at {self.seen:.3f}"
        return f"a {self.measure} of {limit} {self.set:g}: {self.verdict}{seen}"


def _verdict(kept: bool, possible: bool) -> str:
    return "kept" if kept else "missed, within chance" if possible else "missed"
