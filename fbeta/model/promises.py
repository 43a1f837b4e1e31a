"""Whether a model did on new rows what its rule said."""

from typing import NamedTuple

from fbeta.metrics import MacroScores, Scores
from fbeta.model.decision import Rule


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
