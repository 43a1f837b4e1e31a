"""Replaces left-out values by a histogram, in which each bin describes five subjects or more.

The counts on each side of the threshold do not change, and so neither does the estimate.
"""

from dataclasses import replace

import numpy as np

from fbeta.data.subjects import Subjects
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import Histogram, LeftOut, Ties

#: More bins would only make the model's file larger.
_MAX_BINS = 4000


def _numbered(*keys: Array) -> Array:
    """Number each row's combination of keys, in lexicographic order."""
    order = np.lexsort(keys[::-1])
    steps = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    return np.cumsum(np.r_[0, steps])[order.argsort()]


def _runs(strata: Array, keys: Array, subjects: Subjects) -> Array:
    """Cut each stratum, sorted by key, into runs of enough subjects. A small stratum is one run."""
    order, runs = np.lexsort((keys, strata)), np.empty(len(keys), int)
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        coarse = np.arange(len(rows)) // (1 + min(len(keys), 10 * len(rows)) // _MAX_BINS)
        tied = np.maximum.accumulate(coarse * np.r_[True, np.diff(keys[rows]) > 0])
        runs[rows] = subjects.take(rows).runs(tied)
    return _numbered(strata, runs)


def _means(runs: Array, values: Array) -> Array:
    return (np.bincount(runs, values) / np.bincount(runs))[runs]


def _binned(old: LeftOut, runs: Array, keys: list[Array], ends: tuple[Array, Array]) -> LeftOut:
    """Make a bin of the rows that share a run and all ``keys``. Its values span its ``ends``."""
    periods, ties = old.periods, old.ties
    keys = [*([periods.numbers] if periods else []), runs, *keys]
    _, first, counts = np.unique(_numbered(*keys), return_index=True, return_counts=True)
    if ties:
        multiples = None if ties.multiples is None else _means(runs, ties.multiples)[first]
        ties = Ties(_tied_scores(old)[first], multiples)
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


def _tied_scores(left_out: LeftOut) -> Array:
    """Return the common score of each row that has many duplicates, and NaN for the others."""
    scores = left_out.ties.scores if left_out.ties else np.empty(0)
    return np.r_[scores, np.full(len(left_out.values) - len(scores), np.nan)]


def _of_one_class(binary: BinaryModel, subjects: Subjects) -> LeftOut:
    """Replace each run by evenly spaced values with the same mean and variance."""
    old, cut = binary.left_out(), binary.threshold
    ties = np.nan_to_num(_tied_scores(old), nan=np.inf)
    periods = old.periods.numbers if old.periods else np.zeros(len(old.values), int)
    runs = _runs(_numbered(periods, old.positive), old.values, subjects)
    mean, size = _means(runs, old.values), np.bincount(runs)[runs]
    half_width = np.sqrt(3 * _means(runs, (old.values - mean) ** 2) * (size - 1) / (size + 1))
    if not subjects.share(runs).all():  # Too few subjects: keep only the side of the threshold.
        few = ~subjects.share(runs)[runs]
        mean, half_width = np.where(few, cut, mean), np.where(few, old.values.std(), half_width)
    above = old.values > cut
    gap = 1e-3 * half_width + 4 * np.spacing(abs(cut) + np.abs(mean))
    ends = np.array([mean - half_width, mean + half_width])
    low, high = np.where(above, np.maximum(ends, cut + gap), np.minimum(ends, cut - gap))
    return _binned(old, runs, [above, ties], (low, high))


def _of_competing_classes(model: Model, subjects: Subjects) -> list[LeftOut]:
    """Replace each run of rows with one predicted class by its mean, which predicts the same."""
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
    """Bin the left-out values, if their ``subjects`` must not be revealed."""
    if not subjects.private:
        return model
    if model.labels.kind == "multiclass":
        found = _of_competing_classes(model, subjects)
    else:
        found = [_of_one_class(binary, subjects) for binary in model.binaries]
    binaries = (
        replace(
            binary.with_left_out(left_out),
            decision=replace(binary.decision, calibration=binary.outlook.calibration),
            by_row=binary.by_row if binary.original else binary.left_out(),
        )
        for binary, left_out in zip(model.binaries, found, strict=True)
    )
    return replace(model, binaries=tuple(binaries))
