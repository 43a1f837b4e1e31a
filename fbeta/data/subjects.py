"""Keeping a model from revealing its subjects, who are the people or groups behind the rows.

Unless rows are kept, everything that a model stores describes at least five subjects.
"""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.kernels.scaling import Blur
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit
from fbeta.selection.units import Units

MIN_SUBJECTS = 5
#: A gross outlier lies this many times the other values' range beyond them.
_OUTLIER_RATIO = 10


@jit
def _runs(keys: Array, subjects: Array, least: int) -> Array:
    """Cut sorted rows into numbered runs of at least ``least`` subjects. Equal keys share a run."""
    runs, seen, count, run = np.empty(len(keys), np.int64), np.empty(least, np.int64), 0, 0
    for i in range(len(keys)):
        if count == least and keys[i] != keys[i - 1]:
            count, run = 0, run + 1
        runs[i], new = run, count < least
        for k in range(count):
            new &= seen[k] != subjects[i]
        if new:
            seen[count], count = subjects[i], count + 1
    if count < least and run:
        for i in range(len(keys)):
            runs[i] = min(runs[i], run - 1)
    return runs


@jit
def _nearest(D: Array, subjects: Array, least: int) -> Array:
    """For each row of D, find the nearest column of each of the nearest subjects. Pad with -1."""
    found, distances = np.full((len(D), least), -1), np.empty(least)
    for i in range(len(D)):
        distances[:], worst = np.inf, 0
        for j in range(D.shape[1]):
            if D[i, j] < distances[worst]:
                place = worst
                for k in range(least):
                    if found[i, k] >= 0 and subjects[found[i, k]] == subjects[j]:
                        place = k
                if D[i, j] < distances[place]:
                    found[i, place], distances[place] = j, D[i, j]
                for k in range(least):
                    if distances[k] > distances[worst]:
                        worst = k
    return found


@jit
def _shared(keys: Array, subjects: Array, count: int, least: int) -> Array:
    known, seen = np.zeros(count, np.int8), np.empty((count, least), np.int32)
    for i, key in enumerate(keys):
        new = known[key] < least
        for k in range(known[key] if new else 0):
            new &= seen[key, k] != subjects[i]
        if new:
            seen[key, known[key]] = subjects[i]
            known[key] += 1
    return known == least


def uneven(count: int) -> Array:
    """Return irregular weights near 1. The plain mean of evenly spaced values is one of them."""
    golden_fraction = (np.sqrt(5) - 1) / 2  # Its multiples never repeat modulo 1.
    return 0.85 + 0.3 * (np.arange(1, count + 1) * golden_fraction % 1)


@dataclass(frozen=True, eq=False)
class Subjects(Blur):
    """The subject of each row: its group, or the row itself if there are no ``codes``."""

    codes: Array | None = None
    #: The number of subjects that anything stored must describe.
    least: int = 1

    @classmethod
    def of(cls, units: Units, used: Array, private: bool) -> "Subjects":
        """If ``private``, require `MIN_SUBJECTS`, or all of those in the ``used`` rows if fewer."""
        codes = units.group_codes
        count = len(used) if codes is None else len(np.unique(codes[used]))
        return cls(codes, max(2, min(MIN_SUBJECTS, count))) if private else cls()

    @property
    def private(self) -> bool:
        return self.least > 1

    def take(self, rows: Array | slice) -> "Subjects":
        return self if self.codes is None else replace(self, codes=self.codes[rows])

    def numbers(self, rows: int) -> Array:
        return np.arange(rows) if self.codes is None else self.codes.astype(np.int64)

    def share(self, keys: Array, count: int = 0) -> Array:
        """Tell for each key from 0 to at least ``count - 1`` whether enough subjects have it."""
        if self.codes is None or not len(keys):
            return np.bincount(keys, minlength=count) >= self.least
        count = max(count, int(keys.max()) + 1)
        return _shared(keys.astype(np.int64), self.numbers(len(keys)), count, self.least)

    def runs(self, keys: Array) -> Array:
        """Cut rows that are sorted by their ``keys`` into numbered runs of enough subjects."""
        return _runs(np.ascontiguousarray(keys, float), self.numbers(len(keys)), self.least)

    def nearest(self, D: Array) -> Array:
        """For each row of distances D, index the nearest row of each of the nearest subjects."""
        found = _nearest(np.ascontiguousarray(D, np.float32), self.numbers(D.shape[1]), self.least)
        return np.sort(found[:, (found >= 0).all(axis=0)])

    def _limits(self, ordered: Array) -> tuple[float, float]:
        """Return the limits beyond which a sorted column's values are gross outliers.

        They depend on the fifth subject from each end, so under five lie beyond either limit.
        """
        first = last = min(self.least, len(ordered))
        if self.codes is not None:
            first = int(self.runs(ordered).searchsorted(1))
            last = int(self.take(np.s_[::-1]).runs(ordered[::-1]).searchsorted(1))
        low, high = ordered[first - 1], ordered[-last]
        inside = ordered.searchsorted(high, "right") - ordered.searchsorted(low)
        if 2 * inside < len(ordered):  # The column is too short to have tails.
            return -np.inf, np.inf
        return low - _OUTLIER_RATIO * (high - low), high + _OUTLIER_RATIO * (high - low)

    def _without_exceptions(self, values: Array) -> tuple[Array, Array]:
        """Return the column `without_exceptions`, and the rows that stay rare, sorted by value."""
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        out, own = np.array(values, float), self.take(order)
        ordered = out[order]
        level = np.cumsum(np.append(False, ordered[1:] != ordered[:-1]))[: len(order)]
        rare = ~own.share(level)[level]
        if not rare.any():
            return out, order[rare]
        low, high = own._limits(ordered)
        clipped = np.minimum(np.maximum(ordered, low), high)
        ordinary = rare & (clipped == ordered)
        if own.share(ordinary.astype(int), 2)[1]:
            out[order] = clipped
            return out, order[rare]
        common = np.zeros(1) if rare.all() else ordered[~rare]
        out[order[rare]] = common[((common[1:] + common[:-1]) / 2).searchsorted(ordered[rare])]
        return out, order[:0]

    def without_exceptions(self, values: Array) -> Array:
        """Replace the values that would show through any mean or scale of a column.

        A value is rare if under five subjects have it. Gross outliers are clipped. If the other
        rare values are of under five subjects in all, each rare value becomes the nearest common
        one, or 0 if there is none. Missing values stay missing.
        """
        return self._without_exceptions(values)[0] if self.private else values

    def may_have_exceptions(self, X: Matrix) -> Array:
        """Screen the columns of a CSC matrix, which are too many to take one by one.

        A column is flagged if under five subjects have its rare values, or its large ones.
        """
        width, sizes = X.shape[1], np.abs(X.data)
        column = np.repeat(np.arange(width), np.diff(X.indptr))
        own = replace(self, codes=self.numbers(X.shape[0])[X.indices])
        largest = np.maximum.reduceat(np.append(sizes, 0), X.indptr[:-1])
        large = sizes > largest[column] / _OUTLIER_RATIO
        flagged = ~own.take(large).share(column[large], width)
        # A value can only be common if it recurs, and in tf-idf few do.
        ordered = np.sort(X.data)
        later = ordered[self.least - 1 :]
        recurring = np.unique(later[later == ordered[: 1 - self.least]])
        rare = np.ones(len(column), bool)
        if len(recurring):
            place = np.minimum(recurring.searchsorted(X.data), len(recurring) - 1)
            some = np.flatnonzero(recurring[place] == X.data)
            level = np.unique(column[some] * len(recurring) + place[some], return_inverse=True)[1]
            rare[some] = ~own.take(some).share(level)[level]
        flagged |= ~own.take(rare).share(column[rare], width)
        return flagged & (np.bincount(column[rare], minlength=width) > 0)

    def blurred(self, values: Array) -> Array:
        """Return the column `without_exceptions`, with rare values as means of five subjects."""
        if not self.private:
            return values
        out, rows = self._without_exceptions(values)
        if not len(rows):
            return out
        x, own = out[rows], self.take(rows)
        runs = own.runs(x)
        weight = uneven(len(x)) * np.r_[True, x[1:] != x[:-1]]
        out[rows] = (np.bincount(runs, weight * x) / np.bincount(runs, weight))[runs]
        if len(rows) == np.count_nonzero(~np.isnan(out)) and not runs[-1]:
            # One mean would make the column constant. The spread describes all subjects too.
            out[rows] += x.std() * np.linspace(-1.4, 1.5, len(x))
        return out

    def blurred_columns(self, X: Array) -> Array:
        return np.transpose(list(map(self.blurred, X.T))).reshape(X.shape) if self.private else X

    def averages(
        self, X: Array, members: Array, coded: Array | slice, weights: Array | None = None
    ) -> Array:
        """Average the rows of X that each row of ``members`` indexes.

        A ``coded`` column gets its commonest code, or -1 if no code recurs. A mean is missing
        unless most of its values are present.
        """
        (count, size), rows = members.shape, X[members]
        weights = uneven(count * size).reshape(count, size) if weights is None else weights
        # Beside four zeros, a mean would be one value times a known weight. So where values are
        # tied or missing, the blurred ones are averaged.
        tied = ~np.asarray((np.diff(np.sort(rows, axis=1), axis=1) > 0).all(axis=1))
        tied[:, coded] = False
        some = tied.any(axis=0)
        blurred = self.blurred_columns(X[:, some])[members]
        rows[..., some] = np.where(tied[:, None, some], blurred, rows[..., some])
        present, first = ~np.isnan(rows), np.fmax.reduce(rows, axis=1)
        mass = np.einsum("ik,ikj->ij", weights, present)
        gaps = np.einsum("ik,ikj->ij", weights, np.where(present, rows - first[:, None], 0))
        means = first + gaps / np.maximum(mass, 1e-9)
        means[2 * present.sum(axis=1) <= size] = np.nan
        levels = np.sort(rows[..., coded], axis=1)
        votes = (levels[:, :, None] == levels[:, None]).sum(axis=2)
        winners = np.take_along_axis(levels, votes.argmax(axis=1)[:, None], 1)[:, 0]
        means[:, coded] = np.where(votes.max(axis=1) > 1, winners, -1)
        return means.astype(X.dtype)
