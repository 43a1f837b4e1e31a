"""Rows as a linear machine on a few centres sees them.

With K[Z, Z] = LL' on the centres Z, each row becomes phi = L⁻¹ k(Z, x).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fbeta.kernels.base import Theta
from fbeta.kernels.linear import Linear
from fbeta.runtime import linalg, memory, threads
from fbeta.runtime.arrays import Array, Matrix, Rows, blocks
from fbeta.runtime.jit import jit
from fbeta.svm.problem import BinaryProblem

#: By the bytes of a kernel value: how little of a centre may be new before it is dropped.
_NEGLIGIBLE = {8: 1e-10, 4: 1e-4}
#: float32's rounding would outweigh the ridge of a larger C.
_MOST_SINGLE = 30


def _most_held() -> float:
    """The features of all rows are kept if they take no more bytes than this."""
    return max(2**28, memory.capacity() / 16)


def is_exact(problem: BinaryProblem, landmarks: int) -> bool:
    """Whether the features themselves can stand in for the landmarks, so that nothing is lost."""
    narrow = problem.rows.features <= landmarks and not sparse.issparse(problem.rows.source)
    return isinstance(problem.kernel, Linear) and narrow


@jit
def _flush(A: Array, least: float) -> None:
    for i in range(len(A)):
        row = A[i]
        for j in range(len(row)):
            row[j] *= abs(row[j]) > least


def flushed(A: Array) -> Array:
    """With zeros for entries whose products would be denormal, and so 30 times slower."""
    _flush(A, np.finfo(A.dtype).tiny ** A.dtype.type(0.4))
    return A


class Centres(NamedTuple):
    """Nyström centres, as the metric embeds them, and their numbers if they are training rows."""

    vectors: Matrix
    rows: Array | None = None


class Features:
    """For each of a problem's rows: phi, any ``monotone`` features, and 1. Classes can share them.

    ``monotone`` turns encoded rows into features whose weights must not be negative.
    """

    def __init__(
        self,
        problem: BinaryProblem,
        theta: Theta,
        centres: Centres,
        monotone: Callable[[Array], Array] | None = None,
    ) -> None:
        count = centres.vectors.shape[0]
        memory.require(6 * count**2, f"{count:,} landmarks", "use fewer")
        self.rows, self.exact, self.monotone = problem.rows, is_exact(problem, count), monotone
        Z = np.eye(problem.rows.features) if self.exact else centres.vectors
        K = problem.expansion(theta, Z).matrix(Z)
        self.dtype: Any = Z.dtype if theta["C"] <= _MOST_SINGLE else np.dtype(float)
        # Pivoting drops the centres that the others already span.
        L, order, rank, _ = lapack.dpstrf(
            K, tol=_NEGLIGIBLE[Z.dtype.itemsize] * K.diagonal().max(), lower=True
        )
        kept, self.rank = order[: max(1, rank)] - 1, max(1, rank)
        self.width = self.rank + (monotone(self.rows.source[:1]).shape[1] if monotone else 0) + 1
        self.centres = Centres(
            Z[kept], None if self.exact or centres.rows is None else centres.rows[kept]
        )
        self.expansion = problem.expansion(theta, self.centres.vectors)
        L = np.ascontiguousarray(np.tril(L[:rank, :rank])) if rank else np.ones((1, 1))
        self.whitening = flushed(linalg.invert(L).astype(self.dtype))
        self.held: Array | None = None
        if len(problem) * self.width * self.dtype.itemsize <= _most_held():
            self.held = self.of(np.arange(len(problem)))

    def of(self, rows: Array) -> Array:
        """A copy, for some of the rows."""
        if self.held is not None:
            return self.held[rows]
        out = np.empty((len(rows), self.width), self.dtype)
        out[:, -1] = 1

        def fill(part: slice) -> None:
            for run in blocks(part.stop - part.start, max(self.width, self.rows.features)):
                block = out[part][run, : self.rank]
                Z = self.rows.read(rows[part][run])
                if Z.dtype == block.dtype:
                    self.expansion.matrix(Z, block)
                else:
                    block[:] = self.expansion.matrix(Z)
                linalg.times_triangle(self.whitening, block)
                if self.monotone:
                    X = self.rows.source[self.rows.index[rows[part][run]]]
                    out[part][run, self.rank : -1] = self.monotone(X)
                flushed(out[part][run])

        threads.split(fill, len(rows), len(rows) * self.width**2 // 16)
        return out

    def coef(self, w: Array) -> Array:
        """Of the centres' kernel values."""
        return linalg.matvec(np.ascontiguousarray(self.whitening.T), w[: self.rank])

    def times(self, w: Array) -> Array:
        if (held := self.held) is not None:
            parts = threads.split(lambda k: linalg.matvec(held[k], w), len(held), 4 * held.size)
            return np.concatenate(parts)
        return self.evaluated(self.rows, w)

    def evaluated(self, rows: Rows, w: Array) -> Array:
        """The decision values of any rows, from their kernel values and not their features."""
        coef, values = self.coef(w), np.full(len(rows), w[-1])
        for part in rows.blocks():
            values[part] += self.expansion.times(rows.read(part), coef)
            if self.monotone:
                values[part] += self.monotone(rows.source[rows.index[part]]) @ w[self.rank : -1]
        return values

    def summed(self, rows: Array, weights: Array) -> Array:
        """The weighted sum of some rows."""
        parts = blocks(len(rows), 16 * self.width)
        return reduce(np.add, (linalg.vecmat(weights[k], self.of(rows[k])) for k in parts))

    def products(self, rows: Array, cost: Array, target: Array) -> Array:
        """The lower triangle of the sum of cost [phi, 1, target] [phi, 1, target]'."""

        def total(part: slice) -> Array:
            sums = np.zeros((self.width + 1,) * 2)
            for run in blocks(part.stop - part.start, max(64, self.width // 4)):
                index = rows[part][run]
                block, root = self.of(index), np.sqrt(cost[index])
                block *= root.astype(self.dtype)[:, None]
                square = np.zeros((self.width,) * 2, self.dtype)
                sums[:-1, :-1] += linalg.add_products(square, block, 1.0, of_columns=True)
                sums[-1, :-1] += linalg.vecmat(root * target[index], block)
                del block  # Or two would be held at once.
            return sums

        return reduce(np.add, threads.split(total, len(rows), len(rows) * self.width**2 // 64))
