"""Kernel matrices as a solver sees them: a diagonal, blocks, and weighted sums of rows."""

from collections.abc import Iterator

import numpy as np

from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.metrics import BaseMetric
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import gather, matvec

#: Kernel values are computed in tiles that are small enough to stay in the processor's cache.
_TILE_VALUES = 32_000
#: What one kernel value costs beyond its measure, in multiply-adds.
_VALUE_WORK = 25
#: Rows are wide if a distance takes this number of multiply-adds. Between narrow rows, computing a
#: kernel value is faster than fetching it from the cache of kernel rows.
_WIDE_DEPTH = 48


@jit
def _add_rows(K: Array, rows: Array, coef: Array, out: Array) -> None:
    """Add coef @ K[rows] to ``out``. Four rows at a time need fewer passes over it."""
    fours = len(rows) // 4 * 4
    for i in range(0, fours, 4):
        r0, r1, r2, r3 = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        c0, c1, c2, c3 = coef[i], coef[i + 1], coef[i + 2], coef[i + 3]
        for j in range(len(out)):
            out[j] += c0 * K[r0, j] + c1 * K[r1, j] + c2 * K[r2, j] + c3 * K[r3, j]
    for i in range(fours, len(rows)):
        r0, c0 = rows[i], coef[i]
        for j in range(len(out)):
            out[j] += c0 * K[r0, j]


class KernelColumns:
    """The kernel between any embedded rows and a fixed set of vectors, in bounded memory."""

    def __init__(self, kernel: Kernel, metric: BaseMetric, theta: Theta, vectors: Matrix) -> None:
        self.kernel, self.metric, self.theta = kernel, metric, theta
        self.targets, self.size = metric.targets(vectors), vectors.shape[0]
        #: The multiply-adds of one distance. For the caller's own metric, that is a guess.
        self.depth = getattr(self.targets, "depth", vectors.shape[1])
        self.row_work = self.size * (self.depth + _VALUE_WORK)

    def on(self, vectors: Matrix) -> "KernelColumns":
        """The same kernel against other vectors."""
        return KernelColumns(self.kernel, self.metric, self.theta, vectors)

    def tiles(self, A: Matrix, part: slice) -> Iterator[tuple[slice, Array]]:
        """The kernel values of a part of A, a few rows at a time."""
        # Wide targets do not stay in cache, so each pass over them has to serve more rows.
        least = 8 if self.depth < _WIDE_DEPTH else 32
        step = max(least, _TILE_VALUES // max(1, self.size) // 4 * 4)
        for low in range(part.start, part.stop, step):
            rows = slice(low, min(low + step, part.stop))
            progress.pulse()
            yield rows, self.kernel.values(self.targets.against(A[rows]), self.theta)

    def matrix(self, A: Matrix, into: Array | None = None) -> Array:
        """K(A, vectors)."""
        out = np.empty((A.shape[0], self.size)) if into is None else into

        def fill(part: slice) -> None:
            for rows, K in self.tiles(A, part):
                out[rows] = K

        threads.split(fill, len(out), len(out) * self.row_work)
        return out

    def times(self, A: Matrix, coef: Array) -> Array:
        """K(A, vectors) coef."""
        out = np.empty(A.shape[0])

        def fill(part: slice) -> None:
            for rows, K in self.tiles(A, part):
                out[rows] = matvec(K, coef)

        threads.split(fill, len(out), len(out) * self.row_work)
        return out


class DenseGram:
    """A kernel matrix that is held whole."""

    def __init__(self, K: Array) -> None:
        self.K = np.require(K, np.float64, ["C", "W"])
        self.diagonal = self.K.diagonal().copy()

    def block(self, rows: Array, columns: Array) -> Array:
        return gather(self.K, rows, columns)

    def dot(self, rows: Array, coef: Array) -> Array:
        def partial_sum(part: slice) -> Array:
            out = np.zeros(len(self.K))
            _add_rows(self.K, rows[part], coef[part], out)
            return out

        return np.add.reduce(threads.split(partial_sum, len(rows), 8 * len(rows) * len(self.K)))


class LazyGram:
    """A kernel matrix whose rows are computed on demand, and cached within a budget."""

    def __init__(self, expansion: KernelColumns, X: Matrix, cache_mb: float) -> None:
        self.expansion, self.X = expansion, X
        n, measures = X.shape[0], expansion.metric.diagonal(X)
        self.diagonal = expansion.kernel.values(measures[None], expansion.theta)[0]
        # Pages that are never written take no memory.
        slots = min(n, int(cache_mb * 2**20 / (self.diagonal.itemsize * n)))
        self.cache = np.empty((slots, n), self.diagonal.dtype)
        #: Each row's slot in the cache and each slot's row, or -1 if there is none.
        self.slot_of = np.full(n, -1)
        self.row_in = np.full(len(self.cache), -1)
        #: Time is measured by the number of rows that `dot` has served.
        self.last_use = np.full(len(self.cache), -np.inf)
        self.served = 0

    def block(self, rows: Array, columns: Array) -> Array:
        slots = self.slot_of[rows]
        fresh = (slots < 0) | (self.expansion.depth < _WIDE_DEPTH)
        if not fresh.any():
            return gather(self.cache, slots, columns)
        computed = self.expansion.on(self.X[columns]).matrix(self.X[rows[fresh]])
        if fresh.all():
            return computed
        out = np.empty((len(rows), len(columns)))
        out[fresh] = computed
        out[~fresh] = gather(self.cache, slots[~fresh], columns)
        return out

    def dot(self, rows: Array, coef: Array) -> Array:
        self.served += len(rows)
        known = self.slot_of[rows] >= 0
        known_slots, known_coef = self.slot_of[rows[known]], coef[known]
        self.last_use[known_slots] = self.served
        missing, missing_coef = rows[~known], coef[~known]
        slots = self._free_slots(len(missing))
        A, n = self.X[missing], len(self.diagonal)

        def partial_sum(part: slice) -> Array:
            """Each thread takes the same fraction of the cached rows and of the missing ones."""

            def share(size: int) -> slice:
                return slice(size * part.start // n, size * part.stop // n)

            out, old = np.zeros(n), share(len(known_slots))
            _add_rows(self.cache, known_slots[old], known_coef[old], out)
            for tile, K in self.expansion.tiles(A, share(len(missing))):
                _add_rows(K, np.arange(len(K)), missing_coef[tile], out)
                self.cache[slots[tile]] = K[: len(slots[tile])]
            return out

        work = len(missing) * self.expansion.row_work + 8 * n * len(known_slots)
        total = np.add.reduce(threads.split(partial_sum, n, work))
        self.row_in[slots] = missing[: len(slots)]
        self.slot_of[self.row_in[slots]] = slots
        self.last_use[slots] = self.served
        return total

    def _free_slots(self, wanted: int) -> Array:
        """Find empty slots, and then those whose rows were not used in the last two passes.

        The solver visits its rows in cycles. If the least recently used row were always dropped,
        a cache that is slightly too small would drop each row just before it is needed.
        """
        empty = np.flatnonzero(self.row_in < 0)[:wanted]
        idle = (self.row_in >= 0) & (self.last_use < self.served - 2 * len(self.diagonal))
        stale = np.flatnonzero(idle)[: wanted - len(empty)]
        self.slot_of[self.row_in[stale]] = -1
        self.row_in[stale] = -1
        return np.concatenate([empty, stale])


class SubGram:
    """A principal submatrix of another kernel matrix, whose cache it shares."""

    def __init__(self, whole: "DenseGram | LazyGram", rows: Array) -> None:
        self.whole, self.rows = whole, rows
        self.diagonal = whole.diagonal[rows]

    def block(self, rows: Array, columns: Array) -> Array:
        return self.whole.block(self.rows[rows], self.rows[columns])

    def dot(self, rows: Array, coef: Array) -> Array:
        return self.whole.dot(self.rows[rows], coef)[self.rows]
