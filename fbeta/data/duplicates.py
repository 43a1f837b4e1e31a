"""Recognising equal rows: within the training data, among stored rows, and by their hashes.

A row whose duplicate stays in training is not really left out, so the search would learn to
memorise. Rows are also sorted by their content, so that folds and subsamples do not depend on the
order in which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.runtime import lazy
from fbeta.runtime.arrays import SAMPLE_ROWS, Array, Matrix, Rows, as_dense, blocks, stored_width
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import matvec
from fbeta.runtime.tolerance import RADIUS, resolution_of, same
from fbeta.selection.units import Units

DUPLICATES = ("auto", "keep", "merge")
#: Near-duplicates differ by under `RADIUS` standard deviations in each random projection.
_PROJECTIONS = 6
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
#: A share of rows that is too small to move an estimate.
_NEGLIGIBLE_SHARE = 0.02


def _projections(rows: Rows) -> Array:
    width = rows.read(slice(1)).shape[1]
    directions = np.random.default_rng(0).normal(size=(_PROJECTIONS, width))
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
        if len(sets) - len(self.sizes) > _NEGLIGIBLE_SHARE * len(sets):
            return Units(sets, "different row")
        return units


_TREE_DIMENSIONS = 4


@dataclass(frozen=True, eq=False)
class KnownRows:
    """An index that finds the stored row that a new row equals up to rounding."""

    rows: Matrix
    resolution: Array

    @lazy
    def _directions(self) -> Matrix:
        rows = self.rows
        used = np.unique(rows.indices) if sparse.issparse(rows) else np.arange(rows.shape[1])
        spread = resolution_of(rows)
        directions = np.random.default_rng(0).normal(size=(len(used), _TREE_DIMENSIONS))
        directions /= np.where(spread, spread, 1)[:, None]
        if not sparse.issparse(rows):
            return directions
        i, j = np.indices(directions.shape).reshape(2, -1)
        shape = rows.shape[1], _TREE_DIMENSIONS
        return sparse.csr_array((directions.ravel(), (used[i], j)), shape)

    def _projected(self, X: Matrix) -> Array:
        X = X if sparse.issparse(X) else np.nan_to_num(X, nan=-np.pi)
        return np.clip(as_dense(X @ self._directions), -1e150, 1e150)

    @lazy
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._projected(self.rows))

    def find(self, X: Matrix) -> Array:
        """Return the index of the stored row that each row of X equals, or -1."""
        is_sparse = sparse.issparse(self.rows)
        X = sparse.csr_array(X) if is_sparse else np.asarray(as_dense(X), float)
        nearest = self._tree.query(self._projected(X))[1]
        if is_sparse:
            gaps = abs(X - self.rows[nearest]).max(axis=1).toarray().ravel()
            return np.where(same(gaps, 0.0, self.resolution), nearest, -1)
        return np.where(same(X, self.rows[nearest], self.resolution).all(axis=1), nearest, -1)


def occur_in(rows: Matrix, X: Matrix) -> Array:
    """Return a mask of the ``rows`` that also occur in X."""
    found, resolution = np.zeros(rows.shape[0], bool), resolution_of(X)
    for part in blocks(X.shape[0], stored_width(X)):
        found |= KnownRows(X[part], resolution).find(rows) >= 0
    return found


#: More sums detect a smaller overlap, but only a model that may keep rows can have this many.
_SUMS_PER_ROW, _MAX_SUMS = 64, 2**15
_MIN_OVERLAP_Z = 3.3
#: The odd multiplier of Fibonacci hashing.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def _value_hashes(values: Array, columns: Array, step: Array) -> Array:
    """Hash each value with its column. A zero gives 0, so that sparse and dense rows agree."""
    with np.errstate(all="ignore"):
        # The offset keeps round decimals off the edge of a step, where rounding would move them.
        steps = np.floor(values.astype(np.float32) / step + 1 / np.pi)
    bits = np.where(np.isnan(steps), np.pi, steps).view(np.uint64)
    for factor in (_MIXER * (2 * columns.astype(np.uint64) + 1), _MIXER, _MIXER):
        bits = (bits ^ (bits >> np.uint64(32))) * factor
    return bits


def _hashes(X: Matrix, step: Array) -> Array:
    if not sparse.issparse(X) or len(step) > 1:
        sums = _value_hashes(as_dense(X), np.arange(X.shape[1]), step).sum(axis=1)
    else:
        running = np.cumsum(_value_hashes(np.r_[0, X.data], np.r_[0, X.indices], step))
        sums = np.diff(running[X.indptr])
    return sums.view(np.int64) >> 32


def _all_hashes(rows: Rows, step: Array) -> Array:
    parts = blocks(len(rows), 8 * rows.width)  # Hashing takes several copies of a block.
    return np.concatenate([_hashes(rows.source[rows.index[part]], step) for part in parts])


def _summed(hashes: Array, size: int) -> Array:
    return np.bincount((hashes >> 1) % size, 2 * (hashes & 1) - 1, size).astype(int)


@dataclass(frozen=True, eq=False)
class Sketch:
    """A count sketch, by which a model can tell that it is given its training rows again.

    Each distinct row, rounded to ``step``, adds a hashed sign to one of the ``sums``. In the
    product of two sketches, shared rows add up and other rows cancel. A private sketch has five
    rows for each sum.
    """

    step: Array
    sums: Array
    #: The number of training rows for each that was summed.
    stands_for: float
    #: The probability that a new row equals a summed one.
    chance: float

    @classmethod
    def of(cls, rows: Rows, private: bool, step: Array | None = None) -> "Sketch":
        """Sketch the rows that occur once. The others are likely to recur in new data too."""
        if step is None:
            resolution = resolution_of(rows.source[rows.index[:: 1 + len(rows) // SAMPLE_ROWS]])
            step = 2 ** np.round(np.log2(np.where(resolution > 0, resolution, 1.0)))
        hashes, counts = np.unique(_all_hashes(rows, step), return_counts=True)
        wanted = np.count_nonzero(counts == 1) * (1 / MIN_SUBJECTS if private else _SUMS_PER_ROW)
        size = int(np.clip(wanted, 1, _MAX_SUMS))
        # This Good-Turing estimate is the chance that a new row equals a row that occurs once.
        probability = 2 * np.count_nonzero(counts == 2) / len(rows)
        return cls(step, _summed(hashes[counts == 1], size), 1.0, probability)

    def overlap(self, rows: Rows) -> float:
        """Estimate the share of these rows that were trained on. Return 0 if chance explains it."""
        hashes = np.unique(_all_hashes(rows, self.step))
        hits, expected = self.sums @ _summed(hashes, len(self.sums)), self.chance * len(rows)
        noise = np.sqrt(len(hashes) * np.mean(self.sums**2.0))
        share = (hits - expected) * self.stands_for / len(rows)
        significant = hits > 2 * expected + _MIN_OVERLAP_Z * noise + 3 and share > _NEGLIGIBLE_SHARE
        return min(float(share), 1.0) if significant else 0.0

    def is_of(self, rows: Rows) -> bool:
        """Tell whether this private sketch was made from exactly these rows."""
        return np.array_equal(Sketch.of(rows, True, self.step).sums, self.sums)
