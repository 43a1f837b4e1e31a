"""Duplicates: rows that are equal or nearly so. Which are copies, and what each set then weighs.

A row whose copy stays in training is not really left out, so the search would learn to memorise.
Rows are also sorted by their content, so that folds and subsamples do not depend on the order in
which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, Rows, as_dense, blocks, stored_width
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import matvec
from fbeta.runtime.tolerance import RADIUS, resolution_of, same
from fbeta.selection.units import Units

DUPLICATES = ("auto", "keep", "merge")
#: Duplicates differ by less than `RADIUS` times the rows' spread, in each of so many projections.
_PROJECTIONS = 6
#: How many different rows before it a row is compared with, which keeps the time linear.
_WINDOW = 64
#: Duplicates are no accident if there are so many times as many as chance would make.
_BEYOND_CHANCE = 20
#: Copies keep their label. Duplicates whose labels agree less than this are separate cases.
_LEAST_AGREEMENT = 0.5
#: One or two cases are common ones if they have this many times the rows of any other.
_COMMON = 10
_FEW_COLUMNS, _SAMPLED_VALUES = 200, 100_000
#: A class that grew by less than this share of another's growth was not multiplied with it.
_ALONE = 0.1
#: A share of rows too small to move an estimate, and to be worth the slower span with units.
_FEW_CONFLICTS = 0.02


def _projections(rows: Rows) -> Array:
    width = rows.read(slice(1)).shape[1]
    directions = np.random.default_rng(0).normal(size=(_PROJECTIONS, width))
    # The first sets the rows' order, and with it every seeded split.
    directions[0] = np.random.default_rng(0).uniform(1, 2, width)
    if sparse.issparse(rows.source):
        found = rows.X @ directions.T
    else:
        blocks = (rows.read(part) for part in rows.blocks())
        found = np.vstack(
            [np.column_stack([matvec(X, direction) for direction in directions]) for X in blocks]
        )
    return found / np.where(np.ptp(found, axis=0) > 0, found.std(axis=0), 1.0)


@jit
def _sets(points: Array) -> Array:
    """Number the sets of duplicates among points that are sorted by their first coordinate."""
    sets = np.empty(len(points), np.int64)
    leaders = np.empty(len(points), np.int64)
    count = 0
    for i in range(len(points)):
        sets[i] = count
        for other in range(count - 1, max(count - 1 - _WINDOW, -1), -1):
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
    """How many of these different rows a new row would equal, were the columns independent."""
    X = rows.read(slice(None, None, 1 + len(rows) * rows.width // _SAMPLED_VALUES))
    if X.shape[1] <= _FEW_COLUMNS:
        # A column that the others determine, as among indicators, adds nothing.
        X = as_dense(X)
        R, order = qr(X - X.mean(axis=0), mode="r", pivoting=True)
        X = X[:, order[: (np.abs(R.diagonal()) > 1e-8 * abs(R[0, 0])).sum()]]
    X = sparse.coo_array(X)
    values, codes = np.unique(np.round(X.data / RADIUS), return_inverse=True)
    cells, counts = np.unique(X.col.astype(int) * len(values) + codes, return_counts=True)
    stored = np.bincount(X.col, minlength=X.shape[1])
    pairs = np.bincount(cells // max(len(values), 1), counts**2.0, X.shape[1])
    pairs = pairs + (X.shape[0] - stored) ** 2.0  # Those of zeros.
    return float(len(rows) * np.prod(pairs / X.shape[0] ** 2))


@dataclass(frozen=True, eq=False)
class Duplicates:
    """The caller's ``rows`` in the order of their content, and each one's set, class and weight."""

    rows: Array
    sets: Array
    classes: Array
    weight: Array
    #: The majority class, whose repeat rate is the baseline. None if repeats mean nothing.
    background: int | None = None
    #: A mask of the rows that are known to be real repeats, and so are sets of their own.
    real: Array | bool = False
    #: The sets that were taken apart because their labels differ, if they were.
    disputed: Array | None = None

    @classmethod
    def of(
        cls, rows: Rows, classes: Array, weight: Array, sort_keys: Sequence[Array] = ()
    ) -> "Duplicates":
        """Among standardised rows, whatever their classes. ``sort_keys`` order equal rows."""
        points = _projections(rows)
        order = np.lexsort((*sort_keys, -weight, classes, points[:, 0]))
        return cls(rows.index[order], _sets(points[order]), classes[order], weight[order])

    @lazy
    def sizes(self) -> Array:
        return np.bincount(self.sets)

    @lazy
    def firsts(self) -> Array:
        """The place of each set's first row."""
        return np.unique(self.sets, return_index=True)[1]

    @property
    def extra(self) -> int:
        """The rows that repeat another."""
        return len(self.sets) - len(self.sizes)

    @lazy
    def _parts(self) -> tuple[Array, Array]:
        """A part is one class of one set. Each part's first row, and each row's part."""
        set_and_class = self.sets * (self.classes.max() + 1) + self.classes
        return np.unique(set_and_class, return_index=True, return_inverse=True)[1:]

    @lazy
    def agreement(self) -> float:
        """1 if duplicates always share their label, and 0 if only as often as any two rows."""
        firsts, part = self._parts
        alike = np.bincount(self.sets[firsts], np.bincount(part) ** 2.0) / self.sizes
        anyway = 1 - ((np.bincount(self.classes) / len(self.sets)) ** 2).sum()
        return float(1 - (self.sizes - alike).sum() / max(self.extra * anyway, 1e-9))

    def apart(self, real: Array | bool = True) -> "Duplicates":
        """With a set of its own for each row of the ``real`` sets."""
        rows = (real & (self.sizes > 1))[self.sets]
        leaders = np.where(rows, np.arange(len(rows)), self.firsts[self.sets])
        return replace(self, sets=np.unique(leaders, return_inverse=True)[1], real=rows)

    def possible_copies(self, view: Rows, negative: int | None) -> "Duplicates":
        """Only the sets that may be copies. ``negative`` is that class, if there are just two.

        The others are real cases: they arise by chance in discrete data, their labels
        differ as copies' would not, or a case is far commoner than all others.
        """
        if not self.extra:
            return self
        rows = np.bincount(self.classes)
        sets = np.bincount(self.classes[self._parts[0]])
        # Oversampling stops at about equal classes, and adds no different rows.
        large = rows >= 0.9 * (rows.max() if negative is None else rows[negative])
        background = int(np.where(large, sets, -1).argmax())
        common = self.sizes >= _COMMON * np.sort(np.r_[1, 1, self.sizes])[-3]
        repeated = self.sizes[(self.sizes > 1) & ~common].sum() / len(self.sets)
        different = Rows(view.source, self.rows[self.firsts], view.embed)
        if repeated <= _BEYOND_CHANCE * chance(different):
            return replace(self.apart(), real=common[self.sets])  # That is likely, but not known.
        rest = replace(self.apart(common), background=background)
        if rest.agreement < _LEAST_AGREEMENT:
            return replace(self.apart(), disputed=rest.sets)
        return rest

    @lazy
    def merged(self) -> tuple[Array, Array]:
        """The first row of each part, and weights by which a set counts as its heaviest row."""
        firsts, part = self._parts
        largest = np.zeros(len(self.sizes))
        np.maximum.at(largest, self.sets, self.weight)
        its_set = self.sets[firsts]
        shares = np.bincount(part, self.weight) / np.bincount(self.sets, self.weight)[its_set]
        order = firsts.argsort()
        return firsts[order], (shares * largest[its_set])[order]

    def copies(self) -> Array:
        """Pairs of the caller's rows: one that was merged, and the one that stands for it."""
        firsts, part = self._parts
        pairs = np.c_[self.rows, self.rows[firsts[part]]]
        return pairs[pairs[:, 0] != pairs[:, 1]]

    @lazy
    def _growth(self) -> Array:
        """For each class, its weight over that once merged."""
        kept, weight = self.merged
        merged = np.bincount(self.classes[kept], weight)
        return np.bincount(self.classes, self.weight) / np.where(merged > 0, merged, 1)

    def counted(self) -> Array:
        """The places of the rows that show what new rows are like: all but the oversampled."""
        if self.background is None:
            return self.merged[0]
        real = _ALONE * (self._growth - 1) <= self._growth[self.background] - 1
        return np.union1d(self.merged[0], np.flatnonzero(real[self.classes]))

    def surplus(self) -> Array:
        """For each `merged` row, the weight to add so that the background keeps its share."""
        kept, weight = self.merged
        usual = self.classes == self.background
        is_usual = usual[kept]
        others = self.weight[~usual].sum() / weight[~is_usual].sum()
        wanted = self.weight[usual].sum() / others - weight[is_usual].sum()
        if wanted < _ALONE * weight[is_usual].sum():
            return np.zeros(len(kept))
        lost = np.bincount(self.sets, self.weight * usual)[self.sets[kept]] - weight
        lost = np.where(is_usual & (self.sizes[self.sets[kept]] > 1), np.maximum(lost, 0), 0)
        return lost * (wanted / lost.sum())

    def units_at(self, units: Units, places: Array) -> Units:
        """The units of the rows at these places, such that a set is never split.

        ``units`` are those of the caller's rows. Conflicting duplicates outlast merging, and
        each would mislead the other's left-out value.
        """
        sets = self.sets[places]
        if units.codes is not None:
            return units.take(self.rows[self.firsts[sets]])
        if len(sets) - len(self.sizes) > _FEW_CONFLICTS * len(sets):
            return Units(sets, "different row")
        return units


_SEARCH_PROJECTIONS = 4


@dataclass(frozen=True, eq=False)
class KnownRows:
    """Rows among which others can be found, if all their values are the `same`."""

    rows: Matrix
    resolution: Array

    @lazy
    def _directions(self) -> Matrix:
        rows, draw = self.rows, np.random.default_rng(0).normal
        used = np.unique(rows.indices) if sparse.issparse(rows) else np.arange(rows.shape[1])
        spread = resolution_of(rows)
        directions = (
            draw(size=(len(used), _SEARCH_PROJECTIONS)) / np.where(spread, spread, 1)[:, None]
        )
        if not sparse.issparse(rows):
            return directions
        places = (
            np.repeat(used, _SEARCH_PROJECTIONS),
            np.tile(np.arange(_SEARCH_PROJECTIONS), len(used)),
        )
        return sparse.csr_array((directions.ravel(), places), (rows.shape[1], _SEARCH_PROJECTIONS))

    def _projected(self, X: Matrix) -> Array:
        X = X if sparse.issparse(X) else np.nan_to_num(X, nan=-np.pi)
        return np.clip(as_dense(X @ self._directions), -1e150, 1e150)

    @lazy
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._projected(self.rows))

    def find(self, X: Matrix) -> Array:
        """The place of each row of X, or -1."""
        is_sparse = sparse.issparse(self.rows)
        X = sparse.csr_array(X) if is_sparse else np.asarray(as_dense(X), float)
        nearest = self._tree.query(self._projected(X))[1]
        if is_sparse:
            gaps = abs(X - self.rows[nearest]).max(axis=1).toarray().ravel()
            return np.where(same(gaps, 0.0, self.resolution), nearest, -1)
        return np.where(same(X, self.rows[nearest], self.resolution).all(axis=1), nearest, -1)


def occur_in(rows: Matrix, X: Matrix) -> Array:
    """A mask of the ``rows`` that X has too."""
    found, resolution = np.zeros(rows.shape[0], bool), resolution_of(X)
    for part in blocks(X.shape[0], stored_width(X)):
        found |= KnownRows(X[part], resolution).find(rows) >= 0
    return found


#: A model that may keep rows has so many sums for each, and so notices fewer of them.
_SUMS_A_ROW, _MOST_SUMS = 64, 2**15
#: Standard errors beyond chance.
_CLEAR = 3.3
#: A smaller share of training rows among fresh ones moves no estimate.
_HARMLESS = 0.02
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _value_hashes(values: Array, columns: Array, step: Array) -> Array:
    """Zero for a zero, so that sparse and dense rows agree."""
    with np.errstate(all="ignore"):
        # No decimal lies on the edge of a step, where rounding would decide its side.
        steps = np.floor(values.astype(np.float32) / step + 1 / np.pi)
    bits = np.where(np.isnan(steps), np.pi, steps).view(np.uint64)
    for factor in (_ODD * (2 * columns.astype(np.uint64) + 1), _ODD, _ODD):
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
    """Each different row, rounded to a ``step``, adds its own sign to one of the ``sums``.

    Other rows' signs cancel against those, and the same rows' add up. A private sketch has five
    rows for each sum.
    """

    step: Array
    sums: Array
    #: The training rows for each that was summed, and the chance that a fresh row equals one.
    stands_for: float
    chance: float

    @classmethod
    def of(cls, rows: Rows, private: bool, step: Array | None = None) -> "Sketch":
        """Rows that recur are left out, since they will recur among fresh ones too."""
        if step is None:
            resolution = resolution_of(rows.source[rows.index[:: 1 + len(rows) // 2000]])
            step = 2 ** np.round(np.log2(np.where(resolution > 0, resolution, 1.0)))
        hashes, counts = np.unique(_all_hashes(rows, step), return_counts=True)
        wanted = np.count_nonzero(counts == 1) * (1 / MIN_SUBJECTS if private else _SUMS_A_ROW)
        size = int(np.clip(wanted, 1, _MOST_SUMS))
        # Good and Turing: a new row meets a single one as often as a row has just one duplicate.
        meets = 2 * np.count_nonzero(counts == 2) / len(rows)
        return cls(step, _summed(hashes[counts == 1], size), 1.0, meets)

    def overlap(self, rows: Rows) -> float:
        """The share of these rows that were trained on, or 0 if chance could explain it."""
        hashes = np.unique(_all_hashes(rows, self.step))
        hits, expected = self.sums @ _summed(hashes, len(self.sums)), self.chance * len(rows)
        noise = np.sqrt(len(hashes) * np.mean(self.sums**2.0))
        share = (hits - expected) * self.stands_for / len(rows)
        clear = hits > 2 * expected + _CLEAR * noise + 3 and share > _HARMLESS
        return min(float(share), 1.0) if clear else 0.0

    def is_of(self, rows: Rows) -> bool:
        """For a private sketch."""
        return np.array_equal(Sketch.of(rows, True, self.step).sums, self.sums)
