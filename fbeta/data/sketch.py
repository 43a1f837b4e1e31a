"""A few hashes, by which a model can tell that it is given its training rows again."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.data.equality import resolution_of
from fbeta.data.rows import Rows, as_dense, blocks
from fbeta.runtime.arrays import Array, Matrix

#: A sixth of the rows are kept, within these limits.
_FEWEST_HASHES, _MOST_HASHES = 128, 2048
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


@dataclass(frozen=True, eq=False)
class Sketch:
    """The lowest ``hashes`` of the rows that occurred once, with values rounded to a ``step``.

    Rows that recurred in training will recur among fresh ones too, and so prove nothing.
    """

    step: Array
    hashes: Array
    #: The training rows for each hash, and the chance that a fresh row has one of the hashes.
    stands_for: float
    chance: float

    @classmethod
    def of(cls, rows: Rows) -> "Sketch":
        resolution = resolution_of(rows.source[rows.index[:: 1 + len(rows) // 2000]])
        step = np.where(resolution > 0, resolution, 1.0)
        hashes, counts = np.unique(_all_hashes(rows, step), return_counts=True)
        single = hashes[counts == 1]
        kept = int(np.clip(len(single) // 6, _FEWEST_HASHES, _MOST_HASHES))
        stands_for = max(1.0, len(single) / kept)
        # Good and Turing: a new row meets a single one as often as a row has just one twin.
        meets = 2 * (np.count_nonzero(counts == 2) + 1) / len(rows)
        return cls(step, single[:kept], stands_for, meets / stands_for)

    def overlap(self, rows: Rows) -> float:
        """The share of these rows that were trained on, or 0 if chance could explain it."""
        hits = np.count_nonzero(np.isin(self.hashes, _all_hashes(rows, self.step)))
        expected = self.chance * len(rows)
        share = (hits - expected) * self.stands_for / len(rows)
        return min(share, 1.0) if hits > 2 * expected + 3 and share > _HARMLESS else 0.0
