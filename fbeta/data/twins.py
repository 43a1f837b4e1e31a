"""Which rows to train on, with what weight, and in what order.

A row whose twin stays in training is not really left out, so the search would learn to memorise.
Rows are also sorted by their content, so that folds and subsamples do not depend on the order in
which they came.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fbeta.data.rows import Rows
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import matvec

#: Twins differ by less than this share of the rows' spread, in each of so many projections.
_RADIUS, _PROJECTIONS = 1e-3, 6
#: How many different rows before it a row is compared with, which keeps the time linear.
_WINDOW = 64
#: Twins are no accident if there are so many times as many as chance would make.
_BEYOND_CHANCE = 20
#: One or two cases are common ones if they have this many times the rows of any other.
_COMMON = 10
_FEW_COLUMNS = 200


def _projections(rows: Rows) -> Array:
    directions = np.random.default_rng(0).normal(size=(_PROJECTIONS, rows.features))
    # The first sets the rows' order, and with it every seeded split.
    directions[0] = np.random.default_rng(0).uniform(1, 2, rows.features)
    if sparse.issparse(rows.source):
        found = rows.X @ directions.T
    else:
        blocks = (rows.read(part) for part in rows.blocks())
        found = np.vstack([np.column_stack([matvec(X, one) for one in directions]) for X in blocks])
    return found / np.where(np.ptp(found, axis=0) > 0, found.std(axis=0), 1.0)


@jit
def _sets(points: Array) -> Array:
    """Number the sets of twins among points that are sorted by their first coordinate."""
    sets, leaders, count = np.empty(len(points), np.int64), np.empty(len(points), np.int64), 0
    for i in range(len(points)):
        sets[i] = count
        for other in range(count - 1, max(count - 1 - _WINDOW, -1), -1):
            gap = 0.0
            for k in range(points.shape[1]):
                gap = max(gap, abs(points[i, k] - points[leaders[other], k]))
            if gap <= _RADIUS:
                sets[i] = other
            if gap <= _RADIUS or points[i, 0] - points[leaders[other], 0] > _RADIUS:
                break
        if sets[i] == count:
            leaders[count], count = i, count + 1
    return sets


def chance(rows: Rows) -> float:
    """How many of these different rows a new row would equal, were the columns independent."""
    X = rows.read(slice(None, None, 1 + len(rows) // (next(rows.blocks()).stop + 1)))
    if rows.features <= _FEW_COLUMNS:
        # A column that the others determine, as among indicators, adds nothing.
        X = X.toarray() if sparse.issparse(X) else X
        R, order = qr(X - X.mean(axis=0), mode="r", pivoting=True)
        X = X[:, order[: (np.abs(R.diagonal()) > 1e-8 * abs(R[0, 0])).sum()]]
    X = sparse.coo_array(X)
    values, counts = np.unique(X.col + 1j * np.round(X.data / _RADIUS), return_counts=True)
    stored = np.bincount(X.col, minlength=X.shape[1])
    pairs = np.bincount(values.real.astype(int), counts**2.0, X.shape[1])
    pairs = pairs + (X.shape[0] - stored) ** 2.0  # Those of zeros.
    return float(len(rows) * np.prod(pairs / X.shape[0] ** 2))


def find_twins(rows: Rows, classes: Array, weight: Array) -> tuple[Array, Array]:
    """An order of the standardised rows, and in that order the number of each one's set.

    Equal or nearly equal rows are one set whatever their ``classes``, unless they are real cases:
    the data are so discrete that they arise by chance, or a case is far commoner than all others.
    """
    points = _projections(rows)
    order = np.lexsort((-weight, classes, points[:, 0]))
    sets, alone = _sets(points[order]), np.arange(len(order))
    sizes = np.bincount(sets)
    if len(sizes) == len(order):
        return order, alone
    firsts, repeated = order[np.unique(sets, return_index=True)[1]], sizes[sizes > 1].sum()
    common = sizes >= _COMMON * np.sort(np.r_[1, 1, sizes])[-3]
    if repeated - sizes[common].sum() <= _BEYOND_CHANCE * chance(rows.take(firsts)) * len(order):
        return order, alone
    return order, np.where(common[sets], len(sizes) + alone, sets)


def merge_twins(sets: Array, classes: Array, weight: Array) -> tuple[Array, Array]:
    """The first row of each class in each set, and weights that make the set count as one row."""
    _, firsts, pairs = np.unique(sets * (classes.max() + 1) + classes, True, True)
    largest = np.zeros(sets.max() + 1)
    np.maximum.at(largest, sets, weight)
    shares = np.bincount(pairs, weight) / np.bincount(sets, weight)[sets[firsts]]
    order = firsts.argsort()
    return firsts[order], (shares * largest[sets[firsts]])[order]
