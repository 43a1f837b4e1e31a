"""Whom the rows describe. Unless rows are kept, nothing in a model describes fewer than five."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

LEAST = 5
#: The golden ratio's fraction, whose multiples never repeat.
_UNEVEN = 0.6180339887498949


@jit
def _runs(keys: Array, subjects: Array, least: int) -> Array:
    """Number stretches of sorted rows that have enough subjects. Equal keys are never parted."""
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
    """For each row of D: the nearest of each of the nearest subjects, and -1 if there are fewer."""
    found, ways = np.full((len(D), least), -1), np.empty(least)
    for i in range(len(D)):
        ways[:], worst = np.inf, 0
        for j in range(D.shape[1]):
            if D[i, j] < ways[worst]:
                place = worst
                for k in range(least):
                    if found[i, k] >= 0 and subjects[found[i, k]] == subjects[j]:
                        place = k
                if D[i, j] < ways[place]:
                    found[i, place], ways[place] = j, D[i, j]
                for k in range(least):
                    if ways[k] > ways[worst]:
                        worst = k
    return found


def uneven(count: int) -> Array:
    """Weights near 1. The plain mean of evenly spaced values would be one of them."""
    return 0.85 + 0.3 * (np.arange(1, count + 1) * _UNEVEN % 1)


def averages(members: Array, coded: Array | slice, weights: Array | None = None) -> Array:
    """Along the second axis. A ``coded`` entry is one that several share, or else -1.

    A value is missing if most of them are.
    """
    count, size, _ = members.shape
    weights = uneven(count * size).reshape(count, size) if weights is None else weights
    present, first = ~np.isnan(members), np.fmax.reduce(members, axis=1)
    mass = np.einsum("ik,ikj->ij", weights, present)
    gaps = np.einsum("ik,ikj->ij", weights, np.where(present, members - first[:, None], 0))
    means = np.where(2 * present.sum(axis=1) > size, first + gaps / np.maximum(mass, 1e-9), np.nan)
    levels = np.sort(members[..., coded], axis=1)
    votes = (levels[:, :, None] == levels[:, None]).sum(axis=2)
    winners = np.take_along_axis(levels, votes.argmax(axis=1)[:, None], 1)[:, 0]
    means[:, coded] = np.where(votes.max(axis=1) > 1, winners, -1)
    return means.astype(members.dtype)


@dataclass(frozen=True, eq=False)
class Subjects:
    """Each row's subject: its group, or without ``codes`` the row itself."""

    codes: Array | None = None
    #: How many of them anything that is kept must describe.
    least: int = 1

    @classmethod
    def of(cls, codes: Array | None, used: Array, private: bool) -> "Subjects":
        """If the ``used`` rows have fewer than `LEAST`, everything must describe them all."""
        count = len(used) if codes is None else len(np.unique(codes[used]))
        return cls(codes, max(2, min(LEAST, count))) if private else cls()

    @property
    def private(self) -> bool:
        return self.least > 1

    def take(self, rows: Array | slice) -> "Subjects":
        return self if self.codes is None else replace(self, codes=self.codes[rows])

    def numbers(self, rows: int) -> Array:
        return np.arange(rows) if self.codes is None else self.codes.astype(np.int64)

    def share(self, keys: Array, count: int = 0) -> Array:
        """For each of at least ``count`` keys from 0, whether enough subjects have it."""
        if self.codes is not None and len(keys):
            keys = np.unique(keys * (size := int(self.codes.max()) + 1) + self.codes) // size
        return np.bincount(keys, minlength=count) >= self.least

    def runs(self, keys: Array) -> Array:
        """For rows in the order of their ``keys``, the numbers of stretches of enough subjects."""
        return _runs(np.ascontiguousarray(keys, float), self.numbers(len(keys)), self.least)

    def nearest(self, D: Array) -> Array:
        """For each row of distances to these rows, the places of the nearest of enough subjects."""
        found = _nearest(np.ascontiguousarray(D, np.float32), self.numbers(D.shape[1]), self.least)
        return np.sort(found[:, (found >= 0).all(axis=0)])

    def blurred(self, values: Array) -> Array:
        """A column in which each value that too few have is a mean of enough subjects' values."""
        if not self.private:
            return values
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        ordered, out = values[order], np.array(values, float)
        level = np.cumsum(np.r_[False, ordered[1:] != ordered[:-1]])[: len(order)]
        rare = ~self.take(order).share(level)[level]
        rows, x, own = order[rare], ordered[rare].astype(float), self.take(order[rare])
        if not len(rows):
            return out
        if not own.share(np.zeros(len(rows), int))[0]:
            common = ordered[~rare]
            out[rows] = (
                common[np.minimum(common.searchsorted(x), len(common) - 1)] if len(common) else 0
            )
            return out
        runs = own.runs(x)
        weight = uneven(len(x)) * np.r_[True, x[1:] != x[:-1]]
        out[rows] = (np.bincount(runs, weight * x) / np.bincount(runs, weight))[runs]
        if rare.all() and not runs[-1]:  # Their spread describes them all too.
            out[rows] += x.std() * np.linspace(-1.4, 1.5, len(x))
        return out

    def blurred_columns(self, X: Array) -> Array:
        return np.transpose(list(map(self.blurred, X.T))).reshape(X.shape) if self.private else X
