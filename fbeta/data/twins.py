"""Which rows to train on, and in what order.

A copied row keeps its twin in training when it is left out, so the search would learn to
memorise. Rows are also sorted by their content, so that folds and subsamples do not depend on
the order in which they came.
"""

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows
from fbeta.runtime.arrays import Array

#: If this share of the repeated rows have a twin of another class, the repeats are real.
_CONFLICTS = 0.1
#: A row that repeats this many times as often as is usual in its class is a real, common case.
_COMMON = 10


def _fingerprints(rows: Rows) -> Array:
    """A random projection: equal for equal rows, and in the same order when X is rescaled."""
    direction = np.random.default_rng(0).uniform(1, 2, rows.features)
    if sparse.issparse(rows.source):
        return rows.X @ direction
    origin = rows.read(slice(1))
    parts = [((rows.read(part) - origin) * direction).sum(axis=1) for part in rows.blocks()]
    return np.concatenate(parts)


def _are_discrete(sizes: Array) -> bool:
    """Whether rows occur as often as draws from a few possible ones would.

    ``sizes`` is for the class with the most different rows. Draws leave few rows single, and
    repeat them unevenly, where copying repeats them all alike.
    """
    even = np.bincount(sizes).max() >= 0.8 * len(sizes)
    return (sizes == 1).sum() < 0.1 * sizes.sum() and (
        not even or len(sizes) < _COMMON < sizes.min()
    )


def find_copies(rows: Rows, classes: Array, weight: Array) -> tuple[Array, Array]:
    """The rows in an order of their own, and for each whether it is a copy of the one before.

    ``classes`` numbers each row's labels.
    """
    prints = _fingerprints(rows)
    order = np.lexsort((-weight, classes, prints))
    new_x = np.r_[True, np.diff(prints[order]) != 0]
    if new_x.all():
        return order, ~new_x
    classes = classes[order].astype(int)
    new_pair = new_x | np.r_[True, np.diff(classes) != 0]
    x, pair = np.cumsum(new_x) - 1, np.cumsum(new_pair) - 1
    sizes, owners = np.bincount(pair), classes[new_pair]
    usual = np.zeros(classes.max() + 1)
    for owner in np.unique(owners):
        usual[owner] = np.median(sizes[owners == owner])
    common = np.bincount(x, (sizes >= _COMMON * usual[owners])[pair])[x] > 0
    repeated = (np.bincount(x)[x] > 1) & ~common
    conflicts = (repeated & (np.bincount(x, new_pair)[x] > 1)).sum()
    real = conflicts >= _CONFLICTS * repeated.sum()
    if real or _are_discrete(sizes[owners == np.bincount(owners).argmax()]):
        return order, np.zeros(len(order), dtype=bool)
    return order, ~new_pair & ~common
