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
#: The usual level of an interval.
LEVEL = 0.9
_DRAWS = 4000


class Evidence(NamedTuple):
    """The effective sample size per unit of weight: of each class, and of their proportion."""

    positive: float = 1.0
    negative: float = 1.0
    #: If this is None, it follows from the effective sizes of the classes.
    prevalence: float | None = None

    @classmethod
    def of_weights(cls, positive: Array, weight: Array) -> "Evidence":
        """Compute it for independent rows, by Kish's formula."""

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
    return part / (whole + (whole == 0))  # Unlike np.where, this keeps scalars as scalars.


def fbeta_of(tp: Any, fp: Any, fn: Any, beta: float) -> Any:
    """F-beta from counts or arrays of them, in a form that holds at beta = 0 and infinity."""
    on_precision = 1 / (1 + beta * beta)
    return ratio(tp, tp + on_precision * fp + (1 - on_precision) * fn)


def _drawn(found: "Scores", rng: np.random.Generator) -> "Scores":
    """Draw arrays of counts from Jeffreys' posterior, given each class's effective sample size."""
    scale = np.array([[1], [found.negative_weight]])
    counts = np.reshape([found.tp, found.fp, found.fn, found.tn], (2, 2, 1)) / scale
    evidence = np.array([[found.evidence], [found.negative_evidence or found.evidence]])
    draws = rng.gamma(counts * evidence * found.discount + 0.5, size=(2, 2, _DRAWS))
    if found.prevalence_evidence:
        sizes = counts.sum(axis=0) * found.prevalence_evidence * found.discount + 1
        draws *= rng.gamma(sizes, size=(2, _DRAWS)) / draws.sum(axis=0)
    (tp, fp), (fn, tn) = draws * scale
    return Scores(tp, fp, fn, tn, found.beta)


def _intervals(
    parts: "tuple[Scores, ...]", level: float, names: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Return an interval for each named measure's mean over the classes."""
    tail = (1 - fraction("level", level)) / 2
    rng = np.random.default_rng(0)
    draws = [_drawn(part, rng) for part in parts]
    found = {}
    for name in names:
        one_of("measure", name, MEASURES)
        means = np.mean([getattr(draw, name) for draw in draws], axis=0)
        point = float(np.mean([getattr(part, name) for part in parts]))
        if len(parts) > 1:  # Averaging cancels the classes' noise, but not the prior's bias.
            means = np.clip(means - np.median(means) + point, 0, 1)
        low, high = np.quantile(means, [tail, 1 - tail])
        low = max(0.0, min(low, point) - parts[0].falls.get(name, 0.0))
        found[name] = float(low), max(float(high), point)
    return found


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
        The share of the rows that are accepted.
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
    #: The effective sample size per positive. It is below 1 if rows depend on each other.
    evidence: float = 1.0
    #: The factor by which the negatives' counts were multiplied, to suit another prevalence.
    negative_weight: float = 1.0
    #: The weight of a row in an interval. It is below 1 if the row also helped to select the model.
    discount: float = 1.0
    #: As ``evidence``, for each negative and for the share of positives, if they were measured.
    negative_evidence: float | None = field(default=None, compare=False)
    prevalence_evidence: float | None = field(default=None, compare=False)
    auc: float | None = field(default=None, compare=False)
    average_precision: float | None = field(default=None, compare=False)
    weighted: bool = field(default=False, compare=False)
    #: By measure, how much lower new rows may score. Its interval extends down by that much.
    falls: Mapping[str, float] = field(default_factory=dict, compare=False)

    def ranked(self, actual: Array, values: Array, weight: Array) -> "Scores":
        """Add the AUC and the average precision of these decision values. Ties form one step."""
        place = np.unique(-values, return_inverse=True)[1]
        hits, others = (np.bincount(place, weight * side) for side in (actual, ~actual))
        if not hits.sum() * others.sum():
            return self
        tp, fp = np.cumsum(hits), np.cumsum(others)
        auc = (others * (tp - hits / 2)).sum() / fp[-1] / tp[-1]
        average_precision = (hits * ratio(tp, tp + fp)).sum() / tp[-1]
        return replace(self, auc=float(auc), average_precision=float(average_precision))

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

    def interval(self, level: float = LEVEL, measure: str = "fbeta") -> tuple[float, float]:
        """The range in which ``measure`` lies, allowing for the sampling noise of these rows."""
        return _intervals((self,), level, [measure])[measure]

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
        totals: dict[str, Any] = {
            name: float(sum(getattr(part, name) for part in self.per_class)) for name in COUNTS
        }
        return replace(self.per_class[0], auc=None, average_precision=None, **totals)

    def accept_everything(self) -> "MacroScores":
        """What giving every row every label would score."""
        return MacroScores(tuple(part.accept_everything() for part in self.per_class))

    def interval(self, level: float = LEVEL, measure: str = "fbeta") -> tuple[float, float]:
        """As `Scores.interval`, taking the classes as independent."""
        return _intervals(self.per_class, level, [measure])[measure]

    def _repr_html_(self) -> str:
        return scores_table(self)


def measures(scores: Scores | MacroScores) -> dict[str, Any]:
    """Return the measures and their intervals as plain values, for reports."""
    parts = scores.per_class if isinstance(scores, MacroScores) else (scores,)
    intervals = _intervals(parts, LEVEL, ["fbeta", "precision", "recall"])
    return {
        **{name: getattr(scores, name) for name in (*MEASURES, *RANKING)},
        "interval": intervals.pop("fbeta"),
        **{f"{name}_interval": interval for name, interval in intervals.items()},
        "accept_everything": scores.accept_everything().fbeta,
    }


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
    records: list[tuple[Any, Any]] = [("", measures(found))]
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
    """Score two boolean arrays. Without ``evidence``, the rows count as independent."""
    weight = np.ones(len(actual)) if weight is None else weight
    positive, negative, prevalence = evidence or Evidence.of_weights(actual, weight)
    tn, fp, fn, tp = map(float, np.bincount(2 * actual + predicted, weight, minlength=4))
    return Scores(tp, fp, fn, tn, beta, positive, 1.0, 1.0, negative, prevalence)


def paired(
    actual: Array, first: Array, second: Array, weight: Array, beta: float
) -> tuple[float, float, float]:
    """Return the difference in mean F-beta of two predictions, with a 90% bootstrap interval.

    Each array has a column for each class. Rows that agree in all three are resampled together.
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
    both = np.concatenate([truth.astype(object), guess.astype(object)])
    classes, codes = validation.distinct(both)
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
