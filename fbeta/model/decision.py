"""How scores become answers: the caller's rule, and the threshold that it gives."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, logit

from fbeta.errors import InputError
from fbeta.metrics import MacroScores, Scores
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
        return goal + (
            f", at a prevalence of {100 * self.prevalence:.3g}%" if self.prevalence else ""
        )


@dataclass(frozen=True)
class Decision:
    """It keeps its ``rule``, so that a refit or fresh rows can have it applied again."""

    rule: Rule
    #: None as long as nothing has needed it, since a plain fit leaves no rows out.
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
        threshold = for_share(outlook, rule.share)
    elif rule.recall:
        threshold = for_least(outlook, "recall", rule.recall, rule.confidence)
    elif rule.precision:
        threshold = for_least(outlook, "precision", rule.precision, rule.confidence)
    elif rule.costs and outlook.calibration.slope:
        threshold = outlook.cheapest_threshold(*rule.costs)
    else:
        threshold = outlook.best_threshold()
    return Decision(rule, outlook.calibration, threshold)


def _least(hits: Array, misses: Array, confidence: float) -> Array:
    """Clopper and Pearson's lower bound on the share of hits."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, 1 - confidence), 0)


def _least_precision(outlook: Outlook, tp: Array, fp: Array, confidence: float) -> Array:
    """The bound on each class's effective counts, turned back into a precision on all rows."""
    *classes, prevalence = outlook.left_out.evidence
    scale = np.array([1, outlook.negative_weight])
    evidence = DISCOUNT * np.array(classes) / scale
    sizes = np.array([tp[-1], fp[-1]])
    if prevalence and sizes.all():  # Precision also goes with the share of positives.
        evidence *= min(
            1, (1 / (evidence * sizes)).sum() / (scale / sizes).sum() * DISCOUNT * prevalence
        )
    held = _least(evidence[0] * tp, evidence[1] * fp, confidence)
    return held / (held + evidence[0] / evidence[1] * (1 - held))


def for_least(outlook: Outlook, measure: str, least: float, confidence: float | None) -> float:
    """The threshold with the best recall at that precision, or the reverse."""
    curve, (_, tp, fp) = outlook.tradeoff(), outlook.counts
    held = getattr(curve, measure)
    other = curve.precision if measure == "recall" else curve.recall
    if confidence:
        if measure == "recall":
            evidence = DISCOUNT * outlook.left_out.evidence.positive
            held = _least(evidence * tp, evidence * (tp[-1] - tp), confidence)
        else:
            held = _least_precision(outlook, tp, fp, confidence)
    if held.max() < least:
        remedy = f"ask for at most {np.floor(held.max() * 1000) / 1000:g}"
        if not confidence:
            raise InputError(f"no threshold has an estimated {measure} of {least:g}: {remedy}")
        raise InputError(
            f"these data cannot promise a {measure} of {least:g} with confidence {confidence}: "
            f"{remedy}, lower the confidence, or collect more positives (or groups, or periods)"
        )
    return float(curve.threshold[np.where(held >= least, other, -1).argmax()])


def for_share(outlook: Outlook, share: float) -> float:
    """The lowest threshold that accepts at most this share of the rows."""
    left_out, weight = outlook.left_out, outlook.weight
    values = left_out.values.copy()
    if ties := left_out.ties:  # No threshold can part equal rows.
        np.copyto(values[: len(ties.scores)], ties.scores, where=~np.isnan(ties.scores))
        weight = weight if ties.multiples is None else weight * ties.multiples
    cuts, tp, fp = Outlook(replace(left_out, values=values, weight=weight), outlook.beta).counts
    if not (fitting := tp + fp <= share * (tp + fp)[-1] * (1 + 1e-12)).any():
        least = (tp + fp)[0] / (tp + fp)[-1]
        raise InputError(f"no threshold accepts so few rows: ask for a share of {1.01 * least:.3g}")
    return float(cuts[fitting][-1])


def testable(scores: Scores | MacroScores, measure: str) -> Scores | MacroScores | None:
    """The scores of the classes for which a measure is defined, or None if there are none.

    Precision needs flagged rows, and recall and F-beta need positives.
    """

    def is_defined(own: Scores) -> bool:
        return measure == "share" or own.tp + (own.fp if measure == "precision" else own.fn) > 0

    if isinstance(scores, Scores):
        return scores if is_defined(scores) else None
    return MacroScores(parts) if (parts := tuple(filter(is_defined, scores.per_class))) else None


class Promise(NamedTuple):
    """A rule's ``measure``, the limit that it was ``set`` to, and what was ``seen``."""

    measure: str
    set: float
    seen: float | None
    #: "kept", "missed", "missed, within chance", or "not tested" if no row bears on it.
    verdict: str

    @classmethod
    def of(cls, rule: Rule, scores: Scores | MacroScores) -> "Promise | None":
        """None if the rule sets no limit. Of several classes, the means count."""
        pooled = scores if isinstance(scores, Scores) else scores.micro
        if rule.share:
            rows = pooled.tp + pooled.fp + pooled.fn + pooled.tn
            excess = (pooled.share - rule.share) / (rule.share / rows) ** 0.5
            return cls("share", rule.share, pooled.share, _verdict(excess <= 0, excess < _CHANCE))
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


#: Standard errors to the end of a 90% interval.
_CHANCE = 1.645


def _verdict(kept: bool, possible: bool) -> str:
    return "kept" if kept else "missed, within chance" if possible else "missed"
