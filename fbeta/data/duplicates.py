"""Twins: rows that are equal or nearly so. Which are copies, and what each set then weighs.

A row whose copy stays in training is not really left out, so the search would learn to memorise.
Rows are also sorted by their content, so that folds and subsamples do not depend on the order in
which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fbeta.runtime.arrays import Array, Rows, as_dense
from fbeta.runtime.jit import jit
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import matvec
from fbeta.runtime.tolerance import RADIUS
from fbeta.selection.units import Units

DUPLICATES = ("auto", "keep", "merge")
#: Twins differ by less than `RADIUS` times the rows' spread, in each of so many projections.
_PROJECTIONS = 6
#: How many different rows before it a row is compared with, which keeps the time linear.
_WINDOW = 64
#: Twins are no accident if there are so many times as many as chance would make.
_BEYOND_CHANCE = 20
#: Copies keep their label. Twins whose labels agree less than this are separate cases.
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
    """Number the sets of twins among points that are sorted by their first coordinate."""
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
class Twins:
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
    ) -> "Twins":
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
        """Of twins' labels: 1 if they are always the same, and 0 if no more than any two rows'."""
        firsts, part = self._parts
        alike = np.bincount(self.sets[firsts], np.bincount(part) ** 2.0) / self.sizes
        anyway = 1 - ((np.bincount(self.classes) / len(self.sets)) ** 2).sum()
        return float(1 - (self.sizes - alike).sum() / max(self.extra * anyway, 1e-9))

    def apart(self, real: Array | bool = True) -> "Twins":
        """With a set of its own for each row of the ``real`` sets."""
        rows = (real & (self.sizes > 1))[self.sets]
        leaders = np.where(rows, np.arange(len(rows)), self.firsts[self.sets])
        return replace(self, sets=np.unique(leaders, return_inverse=True)[1], real=rows)

    def possible_copies(self, view: Rows, negative: int | None) -> "Twins":
        """Only the sets that may be copies. ``negative`` is that class, if there are just two.

        The others are real cases: the data are so discrete that twins arise by chance, their labels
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

        ``units`` are those of the caller's rows. Twins with different labels outlast merging, and
        each would mislead the other's left-out value.
        """
        sets = self.sets[places]
        if units.codes is not None:
            return units.take(self.rows[self.firsts[sets]])
        if len(sets) - len(self.sizes) > _FEW_CONFLICTS * len(sets):
            return Units(sets, "different row")
        return units
