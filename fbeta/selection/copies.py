"""Which rows to train on, and in what order.

A copied row keeps its twin in training when it is left out, so the search would learn to
memorise. Rows are also sorted by their content, so that folds and subsamples do not depend on
the order in which they came.
"""

import numpy as np
from scipy import sparse

from fbeta.arrays import Array
from fbeta.svm.points import Points

#: If this share of the repeated rows have a twin of another class, the repeats are real.
_CONFLICTS = 0.1
_MOST_LEVELS = 20


def _fingerprints(points: Points) -> Array:
    """A random projection: equal for equal rows, and in the same order when X is rescaled."""
    direction = np.random.default_rng(0).uniform(1, 2, points.features)
    if sparse.issparse(points.source):
        return points.X @ direction
    origin = points.read(slice(1))
    parts = [((points.read(part) - origin) * direction).sum(axis=1) for part in points.blocks()]
    return np.concatenate(parts)


def _fills_its_space(distinct: Points, n: int) -> bool:
    """Whether the columns allow fewer different rows than there are, so that repeats are due."""
    if len(distinct) > 10_000 or sparse.issparse(distinct.source):
        return False
    levels = 1 + np.count_nonzero(np.diff(np.sort(distinct.X, axis=0), axis=0), axis=0)
    return bool(levels.max() <= _MOST_LEVELS and np.log(levels).sum() <= np.log(n))


def without_copies(points: Points, classes: Array, weight: Array) -> Array:
    """The rows to keep, in an order of their own. ``classes`` numbers each row's labels."""
    prints = _fingerprints(points)
    order = np.lexsort((-weight, classes, prints))
    new_x = np.r_[True, np.diff(prints[order]) != 0]
    if new_x.all():
        return order
    new_pair = new_x | np.r_[True, np.diff(classes[order]) != 0]
    x = np.cumsum(new_x) - 1
    sizes, kinds = np.bincount(x), np.bincount(x, new_pair)
    conflicts = sizes[kinds > 1].sum() / sizes[sizes > 1].sum()
    if conflicts >= _CONFLICTS or _fills_its_space(points.take(order[new_x]), len(points)):
        return order
    return order[new_pair]
