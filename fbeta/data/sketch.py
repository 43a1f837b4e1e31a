"""Sums of hashes, by which a model can tell that it is given its training rows again."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.data.subjects import LEAST
from fbeta.runtime.arrays import Array, Matrix, Rows, as_dense, blocks
from fbeta.runtime.tolerance import resolution_of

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
        wanted = np.count_nonzero(counts == 1) * (1 / LEAST if private else _SUMS_A_ROW)
        size = int(np.clip(wanted, 1, _MOST_SUMS))
        # Good and Turing: a new row meets a single one as often as a row has just one twin.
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
