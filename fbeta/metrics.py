"""Precision, recall and F-beta, always computed from counts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.runtime import validation
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, one_of
from fbeta.runtime.markup import html_table

__all__ = ["MacroScores", "Scores", "fbeta_score", "scores"]

MEASURES = ("precision", "recall", "specificity", "fbeta")
RANKING = ("auc", "average_precision")
COUNTS = ("tp", "fp", "fn", "tn")
_COLUMN_TITLES = {
    "interval": "90% interval",
    "accept_everything": "accept all",
    "average_precision": "average precision",
    **{name: name.upper() for name in (*COUNTS, "auc")},
}
_DRAWS = 4000


class Evidence(NamedTuple):
    """The effective sample size for each unit of weight: of each class, and of their proportion."""

    positive: float = 1.0
    negative: float = 1.0
    #: None if it was not measured, and follows from the classes' own sizes.
    prevalence: float | None = None

    @classmethod
    def of_weights(cls, positive: Array, weight: Array) -> "Evidence":
        """For independent rows, by Kish's formula."""

        def effective(factor: Array) -> float:
            total = (weight * factor).sum()
            return float(total / (weight**2 * factor).sum()) if total else 1.0

        squares = (positive - np.average(positive, weights=weight)) ** 2
        squares = squares if squares[weight > 0].any() else np.ones(len(weight))
        return cls(effective(positive), effective(~positive), effective(squares))


def is_weighted(weight: Array) -> bool:
    """Whether sample weights do more than leave rows out."""
    return not ((weight == 0) | (weight == 1)).all()


def ratio(part: Any, whole: Any) -> Any:
    """part / whole, or 0 where there is nothing to divide."""
    return part / (whole + (whole == 0))  # Unlike np.where, this keeps a scalar one.


def fbeta_of(tp: Any, fp: Any, fn: Any, beta: float) -> Any:
    """F-beta from counts or arrays of them, in a form that holds at beta = 0 and infinity."""
    on_precision = 1 / (1 + beta * beta)
    return ratio(tp, tp + on_precision * fp + (1 - on_precision) * fn)


def _drawn(found: "Scores", rng: np.random.Generator) -> "Scores":
    """Arrays of counts from Jeffreys' posterior, with each class shrunk to what it is worth."""
    scale = np.array([[1], [found.negative_weight]])
    counts = np.reshape([found.tp, found.fp, found.fn, found.tn], (2, 2, 1)) / scale
    evidence = np.array([[found.evidence], [found.negative_evidence or found.evidence]])
    draws = rng.gamma(counts * evidence * found.discount + 0.5, size=(2, 2, _DRAWS))
    if found.prevalence_evidence:
        sizes = counts.sum(axis=0) * found.prevalence_evidence * found.discount + 1
        draws *= rng.gamma(sizes, size=(2, _DRAWS)) / draws.sum(axis=0)
    (tp, fp), (fn, tn) = draws * scale
    return Scores(tp, fp, fn, tn, found.beta)


def _interval(parts: "tuple[Scores, ...]", level: float, measure: str) -> tuple[float, float]:
    """Quantiles of a measure's mean over the parts."""
    tail = (1 - fraction("level", level)) / 2
    one_of("measure", measure, MEASURES)
    rng = np.random.default_rng(0)
    draws = [getattr(_drawn(part, rng), measure) for part in parts]
    means = np.mean(draws, axis=0)
    point = float(np.mean([getattr(part, measure) for part in parts]))
    if len(parts) > 1:  # The classes' noise cancels, but the prior's pull on each does not.
        means = np.clip(means - np.median(means) + point, 0, 1)
    low, high = np.quantile(means, [tail, 1 - tail])
    low = max(0.0, min(low, point) - parts[0].falls.get(measure, 0.0))
    return float(low), max(float(high), point)


@dataclass(frozen=True, repr=False)
class Scores:
    """A contingency matrix and its measures. A measure of no rows is 0.

    Attributes
    ----------
    tp, fp, fn, tn : float
        Counts, or sums of sample weights.
    beta : float
    precision, recall, specificity, fbeta, error : float
    share : float
        Of the rows that are accepted.
    auc, average_precision : float or None
        How well the decision values rank the rows, if there are values and both classes.
    weighted : bool
        Whether the rows count by their sample weights.
    """

    tp: float
    fp: float
    fn: float
    tn: float
    beta: float
    #: Independent observations for each positive counted: below 1 if rows depend on each other.
    evidence: float = 1.0
    #: What the negatives' counts were multiplied by, to suit another prevalence.
    negative_weight: float = 1.0
    #: What an observation counts for in an interval: below 1 if it also helped to choose the model.
    discount: float = 1.0
    #: As ``evidence``, for each negative and for the share of positives, if they were measured.
    negative_evidence: float | None = field(default=None, compare=False)
    prevalence_evidence: float | None = field(default=None, compare=False)
    auc: float | None = field(default=None, compare=False)
    average_precision: float | None = field(default=None, compare=False)
    weighted: bool = field(default=False, compare=False)
    #: By measure, how much less new rows may score. An interval reaches down that much further.
    falls: Mapping[str, float] = field(default_factory=dict, compare=False)

    def ranked(self, actual: Array, values: Array, weight: Array) -> "Scores":
        """With the measures of these rows' decision values. Equal values are one step."""
        place = np.unique(-values, return_inverse=True)[1]
        hits, others = (np.bincount(place, weight * side) for side in (actual, ~actual))
        if not hits.sum() * others.sum():
            return self
        tp, fp = np.cumsum(hits), np.cumsum(others)
        auc, precision = (
            (others * (tp - hits / 2)).sum() / fp[-1],
            (hits * ratio(tp, tp + fp)).sum(),
        )
        return replace(self, auc=float(auc / tp[-1]), average_precision=float(precision / tp[-1]))

    @property
    def share(self) -> float:
        return ratio(self.tp + self.fp, self.tp + self.fp + self.fn + self.tn)

    @property
    def precision(self) -> float:
        return ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> float:
        return ratio(self.tp, self.tp + self.fn)

    @property
    def specificity(self) -> float:
        return ratio(self.tn, self.tn + self.fp)

    @property
    def fbeta(self) -> float:
        return fbeta_of(self.tp, self.fp, self.fn, self.beta)

    @property
    def error(self) -> float:
        return ratio(self.fp + self.fn, self.tp + self.fp + self.fn + self.tn)

    def accept_everything(self) -> "Scores":
        """What calling every row positive would score."""
        return Scores(self.tp + self.fn, self.fp + self.tn, 0.0, 0.0, self.beta)

    def interval(self, level: float = 0.9, measure: str = "fbeta") -> tuple[float, float]:
        """The range in which ``measure`` lies, given the noise of so few rows."""
        return _interval((self,), level, measure)

    def _repr_html_(self) -> str:
        return scores_table(self)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name):.3f}" for name in MEASURES)
        return f"Scores({shown}{', weighted=True' * self.weighted})"


@dataclass(frozen=True)
class MacroScores:
    """The unweighted means of each class's measures.

    Attributes
    ----------
    per_class : tuple of Scores
    micro : Scores
    precision, recall, specificity, fbeta, auc, average_precision : float
    """

    per_class: tuple[Scores, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in (*MEASURES, *RANKING, "share"):
            raise AttributeError(name)
        known = [own for part in self.per_class if (own := getattr(part, name)) is not None]
        return float(np.mean(known)) if known else None

    @property
    def micro(self) -> Scores:
        """The measures of all classes' counts together, in which common classes weigh more."""
        counts = np.sum(
            [(scores.tp, scores.fp, scores.fn, scores.tn) for scores in self.per_class], axis=0
        )
        return replace(
            replace(self.per_class[0], auc=None, average_precision=None),
            **dict(zip(("tp", "fp", "fn", "tn"), counts.tolist(), strict=True)),
        )

    def accept_everything(self) -> "MacroScores":
        """What giving every row every label would score."""
        return MacroScores(tuple(part.accept_everything() for part in self.per_class))

    def interval(self, level: float = 0.9, measure: str = "fbeta") -> tuple[float, float]:
        """As `Scores.interval`, taking the classes as independent."""
        return _interval(self.per_class, level, measure)

    def _repr_html_(self) -> str:
        return scores_table(self)


def score_rows(
    records: Iterable[tuple[Any, Mapping[str, Any]]],
    beta: float,
    columns: Sequence[str],
    with_intervals: bool = False,
    **titles: str,
) -> list[list[Any]]:
    """Return the header and the rows of a table of scores, for any kind of output.

    ``records`` holds the title and the `measures` of each row. ``columns`` names those to show.
    ``with_intervals`` puts each interval beside its value, and rounds to two decimals.
    ``titles`` replace the usual titles of columns.
    """

    def cell(record: Mapping[str, Any], column: str) -> Any:
        if (value := record.get(column)) is None:
            return ""
        if column == "interval":
            return "{:.2f} to {:.2f}".format(*value)
        if not with_intervals:
            return value
        interval = record.get("interval" if column == "fbeta" else f"{column}_interval")
        return f"{value:.2f}" + (" ({:.2f} to {:.2f})".format(*interval) if interval else "")

    titles = _COLUMN_TITLES | {"fbeta": f"F{beta:g}"} | titles
    header = ["", *(titles.get(column, column) for column in columns)]
    rows = [[title, *(cell(record, k) for k in columns)] for title, record in records]
    return [header, *rows]


def scores_table(found: Scores | MacroScores, titles: Sequence[Any] = (), caption: str = "") -> str:
    """Return an HTML table of the scores, with a row for each class."""
    parts = found.per_class if isinstance(found, MacroScores) else (found,)
    records = [("", measures(found))]
    if len(parts) > 1:
        by_class = zip(titles or range(len(parts)), map(measures, parts), strict=True)
        records = [*by_class, ("mean", measures(found))]
    header, *rows = score_rows(records, parts[0].beta, (*MEASURES, "interval"))
    header[0] = "weighted" if parts[0].weighted else ""
    return html_table(header, rows, caption)


def count(
    actual: Array,
    predicted: Array,
    beta: float,
    weight: Array | None = None,
    evidence: Evidence | None = None,
) -> Scores:
    """`Scores` from two boolean arrays. Without ``evidence`` the rows count as independent."""
    weight = np.ones(len(actual)) if weight is None else weight
    positive, negative, prevalence = evidence or Evidence.of_weights(actual, weight)
    tn, fp, fn, tp = map(float, np.bincount(2 * actual + predicted, weight, minlength=4))
    return Scores(tp, fp, fn, tn, beta, positive, 1.0, 1.0, negative, prevalence)


def paired(
    actual: Array, first: Array, second: Array, weight: Array, beta: float
) -> tuple[float, float, float]:
    """The first answers' mean F-beta less the second's, and its 90% interval by the bootstrap.

    Each has a column for each class. Rows that are alike in all three are drawn as one.
    """
    kinds, kind = np.unique(np.hstack([actual, first, second]), axis=0, return_inverse=True)
    mass, squares = (np.bincount(kind.ravel(), weight**power) for power in (1, 2))
    size = ratio(squares, mass)
    drawn = np.random.default_rng(0).poisson(ratio(mass, size), (_DRAWS, len(kinds))) * size
    counts, (truth, *answers) = np.vstack([mass, drawn]), np.split(kinds, 3, axis=1)
    ours, theirs = (
        fbeta_of(counts @ (truth & k), counts @ (~truth & k), counts @ (truth & ~k), beta).mean(1)
        for k in answers
    )
    low, high = np.quantile((ours - theirs)[1:], [0.05, 0.95])
    return float(ours[0] - theirs[0]), float(low), float(high)


def scores(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float = 1.0,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Scores:
    """Count the predictions of one class against the truth.

    Parameters
    ----------
    y_true, y_pred : array-like of labels
    beta : float
        0 makes F-beta the precision, and infinity the recall.
    pos_label : label, optional
        By default chosen as `FBetaSVC` chooses it.
    sample_weight : array-like, optional
    """
    if not isinstance(beta, Real) or math.isnan(beta) or beta < 0:
        raise InputError(f"beta must be 0, a positive number or infinity, not {beta!r}")
    truth = validation.as_labels(y_true, "y_true")
    guess = validation.as_labels(y_pred, "y_pred")
    if len(truth) != len(guess) or not len(truth):
        raise InputError(f"y_true has {len(truth)} labels and y_pred {len(guess)}: give one a row")
    classes, codes = validation.distinct(
        np.concatenate([truth.astype(object), guess.astype(object)])
    )
    if validation.is_continuous(classes):
        raise InputError("these are continuous values: pass labels, as predict gives them")
    if pos_label is None and len(classes) > 2:
        raise InputError(f"there are {len(classes)} classes: name one of them as pos_label")
    counts = np.bincount(codes[: len(truth)], minlength=len(classes))
    if len(classes) == 1 and (pos_label is not None or validation.is_negative(classes[0])):
        positive = codes == (0 if classes[0] == pos_label else -1)
    else:
        positive = codes == validation.positive_index(classes, counts, pos_label)
    weight = validation.as_weights(sample_weight, len(truth))
    found = count(positive[: len(truth)], positive[len(truth) :], float(beta), weight)
    return replace(found, weighted=is_weighted(weight))


def fbeta_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float = 1.0,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The ``fbeta`` of `scores`."""
    return scores(y_true, y_pred, beta=beta, pos_label=pos_label, sample_weight=sample_weight).fbeta


def measures(scores: Scores | MacroScores) -> dict[str, Any]:
    found = {name: getattr(scores, name) for name in (*MEASURES, *RANKING)}
    found["interval"] = scores.interval()
    found |= {f"{k}_interval": scores.interval(measure=k) for k in ("precision", "recall")}
    return found | {"accept_everything": scores.accept_everything().fbeta}
