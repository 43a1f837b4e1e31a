"""Left-out values as a histogram, in which each bin has the moments of five subjects or more.

The counts on each side of the threshold stay what they were, and so does the estimate.
"""

from dataclasses import replace

import numpy as np

from fbeta.data.subjects import Subjects
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import Histogram, LeftOut, Ties

#: More bins would only make the model's file larger.
_MOST_BINS = 4000


def _numbered(*keys: Array) -> Array:
    """Each row's combination of keys, numbered in their order."""
    order = np.lexsort(keys[::-1])
    steps = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    return np.cumsum(np.r_[0, steps])[order.argsort()]


def _runs(strata: Array, keys: Array, subjects: Subjects) -> Array:
    """Within each stratum, stretches of the keys that have enough subjects, if it has as many."""
    order, runs = np.lexsort((keys, strata)), np.empty(len(keys), int)
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        coarse = np.arange(len(rows)) // (1 + min(len(keys), 10 * len(rows)) // _MOST_BINS)
        tied = np.maximum.accumulate(coarse * np.r_[True, np.diff(keys[rows]) > 0])
        runs[rows] = subjects.take(rows).runs(tied)
    return _numbered(strata, runs)


def _means(runs: Array, values: Array) -> Array:
    return (np.bincount(runs, values) / np.bincount(runs))[runs]


def _binned(old: LeftOut, runs: Array, keys: list[Array], ends: tuple[Array, Array]) -> LeftOut:
    """Rows of one run with the same ``keys`` are a bin, whose values lie between its ``ends``."""
    periods, ties = old.periods, old.ties
    keys = [*([periods.numbers] if periods else []), runs, *keys]
    _, first, counts = np.unique(_numbered(*keys), return_index=True, return_counts=True)
    if ties:
        multiples = None if ties.multiples is None else _means(runs, ties.multiples)[first]
        ties = Ties(_tied(old)[first], multiples)
    bias = old.mean_bias()
    low, high = (end[first] for end in ends)
    bins = replace(
        old,
        values=low,
        positive=old.positive[first],
        weight=_means(runs, old.weight)[first],
        rows=None,
        periods=periods and periods._replace(numbers=periods.numbers[first]),
        selection_bias=None if bias is None else bias[old.positive[first].astype(int)],
        ties=ties,
    )
    return Histogram(bins, high, counts).spread_out()


def _tied(left_out: LeftOut) -> Array:
    """The one score of each row that many others equal, or NaN."""
    scores = left_out.ties.scores if left_out.ties else np.empty(0)
    return np.r_[scores, np.full(len(left_out.values) - len(scores), np.nan)]


def _periods(left_out: LeftOut) -> Array:
    return left_out.periods.numbers if left_out.periods else np.zeros(len(left_out.values), int)


def _alone(binary: BinaryModel, subjects: Subjects) -> LeftOut:
    """A run becomes evenly spaced values with its mean and variance."""
    old, cut = binary.left_out(), binary.threshold
    ties = np.nan_to_num(_tied(old), nan=np.inf)
    runs = _runs(_numbered(_periods(old), old.positive), old.values, subjects)
    mean, size = _means(runs, old.values), np.bincount(runs)[runs]
    reach = np.sqrt(3 * _means(runs, (old.values - mean) ** 2) * (size - 1) / (size + 1))
    if not subjects.share(runs).all():  # A class of so few shows only its side of the threshold.
        few = ~subjects.share(runs)[runs]
        mean, reach = np.where(few, cut, mean), np.where(few, old.values.std(), reach)
    above, gap = old.values > cut, 1e-3 * reach + 4 * np.spacing(abs(cut) + np.abs(mean))
    low = np.where(above, np.maximum(mean - reach, cut + gap), np.minimum(mean - reach, cut - gap))
    high = np.where(above, np.maximum(mean + reach, cut + gap), np.minimum(mean + reach, cut - gap))
    return _binned(old, runs, [above, ties], (low, high))


def _competing(model: Model, subjects: Subjects) -> list[LeftOut]:
    """A run of rows with one answer has their mean values, which give that answer too."""
    prediction, olds = model.left_out(), [binary.left_out() for binary in model.binaries]
    margins, actual = prediction.margins(), np.argmax([old.positive for old in olds], axis=0)
    answer = margins.argmax(axis=1)
    runs = _runs(answer, margins.max(axis=1) + actual * (1 + np.ptp(margins)), subjects)
    margins = np.transpose([_means(runs, column) for column in margins.T])
    few = np.flatnonzero(~subjects.share(runs)[runs])
    margins[few] = typical = np.median(prediction.margins(), axis=0)
    margins[few, answer[few]] = max(typical.max(), 0) + 1
    values = (model.thresholds + margins / np.where(model.gains, model.gains, 1)).T
    pairs = zip(olds, values, strict=True)
    return [_binned(replace(old, ties=None), runs, [actual], (own, own)) for old, own in pairs]


def with_histograms(model: Model, subjects: Subjects) -> Model:
    """``subjects`` are those of the left-out values."""
    if model.labels.kind == "multiclass":
        found = _competing(model, subjects)
    else:
        found = [_alone(binary, subjects) for binary in model.binaries]
    binaries = (
        replace(
            binary.with_left_out(left_out),
            decision=replace(binary.decision, calibration=binary.outlook.calibration),
            by_row=binary.by_row if binary.original else binary.left_out(),
        )
        for binary, left_out in zip(model.binaries, found, strict=True)
    )
    return replace(model, binaries=tuple(binaries))
