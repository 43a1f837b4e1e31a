"""Tests of whether the labels go with a column's values, or with groups of rows."""

import numpy as np
from scipy.special import chdtrc

from fbeta.runtime.arrays import Array
from fbeta.selection.units import spread_between

#: A statistic counts as significant if it lies this many standard errors above chance.
SIGNIFICANT = 3.0


def level_codes(values: Array) -> Array:
    """Number the distinct values: numbers by their size, and strings as they first appear."""
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)[1]
    places = {level: k for k, level in enumerate(dict.fromkeys(values.tolist()))}
    return np.fromiter(map(places.__getitem__, values.tolist()), int, len(values))


def tells_apart(codes: Array, classes: Array) -> bool:
    """Whether the classes depend on the codes, by Pearson's chi-squared test at the 0.1% level."""
    rows, columns = level_codes(codes), level_codes(classes)
    seen = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1))
    np.add.at(seen, (rows, columns), 1)
    if min(seen.shape) < 2:
        return False
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
    dof = (seen.shape[0] - 1) * (seen.shape[1] - 1)
    return bool(chdtrc(dof, ((seen - expected) ** 2 / expected).sum()) < 1e-3)


def excess(codes: Array, values: Array) -> float:
    """By how many standard errors the values agree within groups more than chance explains."""
    ratio, count = spread_between(codes, values, np.ones(len(codes)))
    return float((ratio - 1) * np.sqrt((count - 1) / 2 / max(1 - count / len(codes), 0.01)))


def deviations(codes: Array, positive: Array) -> Array:
    """Each level's positives less those expected, over the root of its number of rows."""
    return np.bincount(codes, positive - positive.mean()) / np.sqrt(np.bincount(codes))


def tells_by_size(codes: Array, positive: Array, least: float = SIGNIFICANT) -> bool:
    """Whether the share of positives has a trend or a smooth shape over the ordered levels.

    A measurement has one, whereas the levels of an id differ from each other at random. The
    evidence must reach ``least`` standard errors.
    """
    sizes, found = np.bincount(codes), deviations(codes, positive)
    if (total := found @ found) < 1e-9:
        return False
    trend = (np.cumsum(sizes) - sizes / 2 - len(codes) / 2) * np.sqrt(sizes)
    explained = (trend @ found) ** 2 / (trend @ trend)
    # A trend may go either way, so its test asks for one more standard error.
    has_trend = explained * (len(sizes) - 2) > (least + 1) ** 2 * (total - explained)
    return bool(has_trend or found[1:] @ found[:-1] * len(sizes) ** 0.5 > least * total)
