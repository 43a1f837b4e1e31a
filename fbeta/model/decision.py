"""How scores become answers: the caller's rule, and the threshold that it gives."""

from dataclasses import dataclass

from scipy.special import logit

from fbeta.model import thresholds
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import Outlook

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
        threshold = thresholds.for_share(outlook, rule.share)
    elif rule.recall:
        threshold = thresholds.for_least(outlook, "recall", rule.recall, rule.confidence)
    elif rule.precision:
        threshold = thresholds.for_least(outlook, "precision", rule.precision, rule.confidence)
    elif rule.costs and outlook.calibration.slope:
        threshold = outlook.cheapest_threshold(*rule.costs)
    else:
        threshold = outlook.best_threshold()
    return Decision(rule, outlook.calibration, threshold)
