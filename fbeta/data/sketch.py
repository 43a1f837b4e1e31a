"""A count sketch of the training rows, by which a model notices if it is given them again."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.runtime.arrays import (
    NEGLIGIBLE_SHARE,
    SAMPLE_ROWS,
    Array,
    Matrix,
    Rows,
    as_dense,
    blocks,
)
from fbeta.runtime.tolerance import resolution_of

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
        """Estimate the share of these rows that were trained on. Return 0 if chance explains it.

        Rows that had copies in training are not counted, so the true share may be larger.
        """
        hashes = np.unique(_all_hashes(rows, self.step))
        hits, expected = self.sums @ _summed(hashes, len(self.sums)), self.chance * len(rows)
        noise = np.sqrt(len(hashes) * np.mean(self.sums**2.0))
        share = (hits - expected) * self.stands_for / len(rows)
        significant = hits > 1.5 * expected + _MIN_OVERLAP_Z * noise + 3
        return min(float(share), 1.0) if significant and share > NEGLIGIBLE_SHARE else 0.0

    def is_of(self, rows: Rows) -> bool:
        """Tell whether this private sketch was made from exactly these rows."""
        return np.array_equal(Sketch.of(rows, True, self.step).sums, self.sums)
