"""Finding the sets of equal rows in the training data, and telling copies from real repeats.

A row whose duplicate stays in training is not really left out, so the search would learn to
memorise. Rows are also sorted by their content, so that folds and subsamples do not depend on the
order in which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fbeta.runtime import lazy
from fbeta.runtime.arrays import (
    NEGLIGIBLE_SHARE,
    Array,
    Rows,
    as_dense,
)
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import matvec
from fbeta.runtime.tolerance import RADIUS
from fbeta.selection.units import Units

DUPLICATES = ("auto", "keep", "merge")
#: Near-duplicates differ by under `RADIUS` standard deviations in each random projection.
PROJECTIONS = 6
#: A row is compared only with the latest sets, which keeps the time linear.
_MAX_COMPARISONS = 64
_MIN_RATIO_TO_CHANCE = 20
#: Copies keep their label, so duplicates whose labels agree less are separate cases.
_MIN_LABEL_AGREEMENT = 0.5
#: One or two sets are real, common cases if they are this many times as large as any other.
_COMMON_CASE_RATIO = 10
_MAX_QR_COLUMNS, _SAMPLED_VALUES = 200, 100_000
#: A class that grew by less than this share of another's growth was not oversampled with it.
_MIN_RELATIVE_GROWTH = 0.1


def _projections(rows: Rows) -> Array:
    width = rows.read(slice(1)).shape[1]
    directions = np.random.default_rng(0).normal(size=(PROJECTIONS, width))
    # The first direction determines the order of the rows, and with it every seeded split.
    directions[0] = np.random.default_rng(0).uniform(1, 2, width)
    if sparse.issparse(rows.source):
        found = rows.X @ directions.T
    else:
        blocks = (rows.read(part) for part in rows.blocks())
        found = np.vstack([np.column_stack([matvec(X, d) for d in directions]) for X in blocks])
    return found / np.where(np.ptp(found, axis=0) > 0, found.std(axis=0), 1.0)


@jit
def _sets(points: Array) -> Array:
    """Number the sets of near-duplicates among points that are sorted by their first coordinate."""
    sets = np.empty(len(points), np.int64)
    leaders = np.empty(len(points), np.int64)
    count = 0
    for i in range(len(points)):
        sets[i] = count
        for other in range(count - 1, max(count - 1 - _MAX_COMPARISONS, -1), -1):
            gap = 0.0
            for k in range(points.shape[1]):
                gap = max(gap, abs(points[i, k] - points[leaders[other], k]))
            if gap <= RADIUS:
                sets[i] = other
            if gap <= RADIUS or points[i, 0] - points[leaders[other], 0] > RADIUS:
                break
        if sets[i] == count:
            leaders[count], count = i, count + 1
    return sets


def chance(rows: Rows) -> float:
    """Estimate how many of these distinct rows a new row would equal, given independent columns."""
    X = rows.read(slice(None, None, 1 + len(rows) * rows.width // _SAMPLED_VALUES))
    if X.shape[1] <= _MAX_QR_COLUMNS:
        # A column that the others determine, as among indicators, adds nothing.
        X = as_dense(X)
        R, order = qr(X - X.mean(axis=0), mode="r", pivoting=True)
        X = X[:, order[: (np.abs(R.diagonal()) > 1e-8 * abs(R[0, 0])).sum()]]
    X = sparse.coo_array(X)
    values, codes = np.unique(np.round(X.data / RADIUS), return_inverse=True)
    cells, counts = np.unique(X.col.astype(int) * len(values) + codes, return_counts=True)
    stored = np.bincount(X.col, minlength=X.shape[1])
    pairs = np.bincount(cells // max(len(values), 1), counts**2.0, X.shape[1])
    pairs = pairs + (X.shape[0] - stored) ** 2.0  # Add the pairs of zeros.
    return float(len(rows) * np.prod(pairs / X.shape[0] ** 2))


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Sets of equal or nearly equal rows.

    ``rows`` indexes the caller's rows in the order of their content. The other arrays follow that
    order, and so do the positions that methods take and return.
    """

    rows: Array
    sets: Array
    classes: Array
    weight: Array
    #: The majority class, whose rate of repeats is the baseline. None if that is not in use.
    background: int | None = None
    #: A mask of the rows that are known to be real repeats, each of which is a set of its own.
    real: Array | bool = False
    #: The sets as they were, if they were split because their labels disagree.
    disputed: Array | None = None

    @classmethod
    def of(
        cls, rows: Rows, classes: Array, weight: Array, sort_keys: Sequence[Array] = ()
    ) -> "Duplicates":
        """Find the sets among standardised rows of any class. ``sort_keys`` order equal rows."""
        points = _projections(rows)
        order = np.lexsort((*sort_keys, -weight, classes, points[:, 0]))
        return cls(rows.index[order], _sets(points[order]), classes[order], weight[order])

    @lazy
    def sizes(self) -> Array:
        return np.bincount(self.sets)

    @lazy
    def firsts(self) -> Array:
        """The position of each set's first row."""
        return np.unique(self.sets, return_index=True)[1]

    @property
    def extra(self) -> int:
        """The number of rows that repeat another."""
        return len(self.sets) - len(self.sizes)

    @lazy
    def _parts(self) -> tuple[Array, Array]:
        """The first row of each part, and each row's part. A part is one class within one set."""
        set_and_class = self.sets * (self.classes.max() + 1) + self.classes
        return np.unique(set_and_class, return_index=True, return_inverse=True)[1:]

    @lazy
    def agreement(self) -> float:
        """1 if duplicates always share their label, and 0 if only as often as any two rows."""
        firsts, part = self._parts
        # This is 1 less the Gini impurity within sets, relative to that of all rows.
        alike = np.bincount(self.sets[firsts], np.bincount(part) ** 2.0) / self.sizes
        by_chance = 1 - ((np.bincount(self.classes) / len(self.sets)) ** 2).sum()
        return float(1 - (self.sizes - alike).sum() / max(self.extra * by_chance, 1e-9))

    def apart(self, real: Array | bool = True) -> "Duplicates":
        """Split the ``real`` sets, by default all, into single rows."""
        rows = (real & (self.sizes > 1))[self.sets]
        leaders = np.where(rows, np.arange(len(rows)), self.firsts[self.sets])
        return replace(self, sets=np.unique(leaders, return_inverse=True)[1], real=rows)

    def possible_copies(self, view: Rows, negative: int | None) -> "Duplicates":
        """Keep the sets that may be copies, and split the others into single rows.

        Duplicates are separate cases if discrete data explain them by chance, if their labels
        disagree, or if one case is far commoner than all others. ``negative`` is the negative class
        if there are just two.
        """
        if not self.extra:
            return self
        class_rows = np.bincount(self.classes)
        class_sets = np.bincount(self.classes[self._parts[0]])
        # Oversampling stops when the classes are about equal, and adds no distinct rows.
        large = class_rows >= 0.9 * (class_rows.max() if negative is None else class_rows[negative])
        background = int(np.where(large, class_sets, -1).argmax())
        third_largest = np.sort(np.r_[1, 1, self.sizes])[-3]
        common = self.sizes >= _COMMON_CASE_RATIO * third_largest
        repeated = self.sizes[(self.sizes > 1) & ~common].sum() / len(self.sets)
        distinct_rows = Rows(view.source, self.rows[self.firsts], view.embed)
        if repeated <= _MIN_RATIO_TO_CHANCE * chance(distinct_rows):
            # Only the common cases are known to be real. The other repeats probably are.
            return replace(self.apart(), real=common[self.sets])
        rest = replace(self.apart(common), background=background)
        if rest.agreement < _MIN_LABEL_AGREEMENT:
            return replace(self.apart(), disputed=rest.sets)
        return rest

    @lazy
    def merged(self) -> tuple[Array, Array]:
        """The first row of each part, and weights that give each set its heaviest row's weight."""
        firsts, part = self._parts
        largest = np.zeros(len(self.sizes))
        np.maximum.at(largest, self.sets, self.weight)
        its_set = self.sets[firsts]
        shares = np.bincount(part, self.weight) / np.bincount(self.sets, self.weight)[its_set]
        order = firsts.argsort()
        return firsts[order], (shares * largest[its_set])[order]

    def copies(self) -> Array:
        """Return pairs of the caller's rows: one that was merged, and the one that replaces it."""
        firsts, part = self._parts
        pairs = np.c_[self.rows, self.rows[firsts[part]]]
        return pairs[pairs[:, 0] != pairs[:, 1]]

    @lazy
    def _growth(self) -> Array:
        """For each class, the ratio of its weight before merging to that after."""
        kept, weight = self.merged
        merged = np.bincount(self.classes[kept], weight)
        return np.bincount(self.classes, self.weight) / np.where(merged > 0, merged, 1)

    def counted(self) -> Array:
        """Return the positions of the rows that represent new data: all but oversampled copies."""
        if self.background is None:
            return self.merged[0]
        real = _MIN_RELATIVE_GROWTH * (self._growth - 1) <= self._growth[self.background] - 1
        return np.union1d(self.merged[0], np.flatnonzero(real[self.classes]))

    def surplus(self) -> Array:
        """Return the weight to add to each `merged` row to restore the background's share."""
        kept, weight = self.merged
        in_background = self.classes == self.background
        kept_background = in_background[kept]
        other_growth = self.weight[~in_background].sum() / weight[~kept_background].sum()
        wanted = self.weight[in_background].sum() / other_growth - weight[kept_background].sum()
        if wanted < _MIN_RELATIVE_GROWTH * weight[kept_background].sum():
            return np.zeros(len(kept))
        lost = np.bincount(self.sets, self.weight * in_background)[self.sets[kept]] - weight
        lost = np.where(kept_background & (self.sizes[self.sets[kept]] > 1), np.maximum(lost, 0), 0)
        return lost * (wanted / lost.sum())

    def units_at(self, units: Units, places: Array) -> Units:
        """Select these rows from the caller's ``units``, such that no set is split.

        Duplicates with different labels survive merging, and each would bias the other's left-out
        value. If they are few, that is not worth the slower span with units.
        """
        sets = self.sets[places]
        if units.codes is not None:
            return units.take(self.rows[self.firsts[sets]])
        if len(sets) - len(self.sizes) > NEGLIGIBLE_SHARE * len(sets):
            return Units(sets, "different row")
        return units
