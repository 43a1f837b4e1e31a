"""The squared-hinge machine on a few landmark rows, trained block by block.

With K[Z, Z] = LL' on the landmarks Z, each row becomes phi = L⁻¹ k(Z, x), and the machine is
linear in phi. On a fixed set of rows with slack that is ridge regression, so Newton's method
keeps the sums of phi phi' over those rows, and corrects them for the rows that change sides.
"""

from collections.abc import Hashable, Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, solve_triangular

from fbeta.data.rows import blocks
from fbeta.kernels.base import Theta
from fbeta.kernels.linear import Linear
from fbeta.predict.machines.base import SVM, Basis
from fbeta.runtime import linalg, memory, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.runtime.lazy import lazy
from fbeta.solvers.newton import step_size
from fbeta.solvers.solution import not_convex
from fbeta.svm.machines import as_rows, machine_of, support_of
from fbeta.svm.problem import BinaryProblem

_MOST_STEPS = 100
#: Converged when no row on the wrong side of the margin is further from it than this.
_TOLERANCE = 1e-3
#: By the bytes of a kernel value: how little of a landmark may be new before it is dropped.
_NEGLIGIBLE = {8: 1e-10, 4: 1e-4}


def is_exact(problem: BinaryProblem, landmarks: int) -> bool:
    """Whether the features themselves can stand in for the landmarks, so that nothing is lost."""
    narrow = problem.rows.features <= landmarks and not sparse.issparse(problem.rows.source)
    return isinstance(problem.kernel, Linear) and narrow


@jit
def _flushed(A: Array) -> Array:
    """With zeros for entries whose products would be denormal, and so 30 times slower."""
    least = np.finfo(A.dtype).tiny ** 0.4
    for row in A:
        for j in range(len(row)):
            row[j] *= abs(row[j]) > least
    return A


class PrimalFit:
    """Trained when it is made. ``guess`` holds rough decision values, which save steps."""

    def __init__(self, problem: BinaryProblem, theta: Theta, basis: Basis, guess: Array) -> None:
        centres = as_rows(problem, basis)
        memory.require(6 * len(centres) ** 2, f"{len(centres):,} landmarks", "use fewer")
        self.problem, self.theta, self.residual, self.worst = problem, theta, 0.0, 0.0
        self.exact, self.iterations = is_exact(problem, len(centres)), 0
        Z = np.eye(problem.rows.features) if self.exact else centres.read(slice(None))
        K, self.dtype = problem.expansion(theta, Z).matrix(Z), Z.dtype
        # Pivoting drops the landmarks that the others already span.
        L, order, rank, _ = lapack.dpstrf(
            K, tol=_NEGLIGIBLE[Z.dtype.itemsize] * K.diagonal().max(), lower=True
        )
        kept = order[: max(1, rank)] - 1
        self.basis = basis.take(kept)
        self.L = np.ascontiguousarray(np.tril(L[:rank, :rank])) if rank else np.ones((1, 1))
        self.expansion = problem.expansion(theta, Z[kept])
        self.whitening = _flushed(linalg.invert(self.L.copy()))
        #: The sums of products over the rows that are counted, which a refit goes on from.
        self.sums, self.counted = np.zeros((len(self.L) + 2,) * 2), np.zeros(len(problem), bool)
        self.w, self.values, self.hessian = self._train(
            problem.cost, guess, self.sums, self.counted
        )
        self.coef = self._coef(self.w)
        self.intercept = float(self.w[-1])

    def _kernel_rows(self, rows: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of rows, each with its [k(Z, x), 1, y]."""
        m = len(self.L)
        for part in blocks(len(rows), max(m // 4, self.problem.rows.features)):
            index = rows[part]
            block = np.ones((len(index), m + 2), self.dtype)
            block[:, -1] = self.problem.y[index]
            self.expansion.matrix(self.problem.rows.read(index), block[:, :m])
            yield part, block

    def _coef(self, w: Array) -> Array:
        return solve_triangular(self.L, w[:-1], trans="T", lower=True)

    def _decide(self, w: Array) -> Array:
        coef, rows = self._coef(w), self.problem.rows
        parts = [self.expansion.times(rows.read(part), coef) for part in rows.blocks()]
        return np.concatenate(parts) + w[-1]

    def _products(self, rows: Array) -> Array:
        """The sum of w [phi, 1, y] [phi, 1, y]' over the rows, in float64 under any kernel.

        float32's rounding would outweigh the ridge of a large C, or of many rows.
        """
        m = len(self.L)
        # Whitening the sum instead of each row halves the work, but squares the condition number.
        # Only a float32 kernel keeps its landmarks far enough apart for that.
        afterwards = self.dtype == np.float32 and len(rows) > 2 * m

        def total(part: slice) -> Array:
            sums = np.zeros((m + 2, m + 2))
            for run, block in self._kernel_rows(rows[part]):
                block = block * np.sqrt(self.problem.cost[rows[part][run]], dtype=float)[:, None]
                if not afterwards:
                    linalg.times_triangle(self.whitening, block[:, :m])
                linalg.add_products(sums, _flushed(block), 1.0, of_columns=True)
            return sums

        sums = np.add.reduce(threads.split(total, len(rows), len(rows) * m * m // 8))
        if afterwards:
            sums += np.tril(sums, -1).T
            linalg.times_triangle(self.whitening, sums[:, :m])
            sums = sums.T.copy()
            linalg.times_triangle(self.whitening, sums[:, :m])
        return sums

    def _train(
        self, cost: Array, guess: Array, sums: Array, counted: Array
    ) -> tuple[Array, Array, Array]:
        """The weights (the intercept last), the decision values, and the Hessian's factor."""
        y, C, m = self.problem.y, self.theta["C"], len(self.L)
        tolerance = 1e-8 if len(y) <= m and self.dtype == np.float64 else _TOLERANCE
        w, values = np.zeros(m + 1), guess
        for step in range(_MOST_STEPS):
            active = (y * values < 1) & (cost > 0)
            active = active if active.any() else cost > 0
            sums += self._products(np.flatnonzero(active & ~counted))
            sums -= self._products(np.flatnonzero(counted & ~active))
            counted[:], self.iterations = active, self.iterations + 1
            try:
                H = linalg.cholesky(sums[:-1, :-1] + np.diag(np.r_[np.full(m, 1 / C), 0.0]))
            except np.linalg.LinAlgError:
                raise not_convex("the low-rank SVM") from None
            new_w = linalg.solve(H, sums[-1, :-1])
            new_values = self._decide(new_w)
            slack = 1 - y * new_values
            residual = np.abs(slack).max(where=((slack > 0) != active) & (cost > 0), initial=0.0)
            progress.pulse(f"step {step + 1}, residual {residual:.1e}")
            if residual <= tolerance:
                self.worst = max(self.worst, float(residual))
                return new_w, new_values, H
            size, turn = 1.0, (new_w - w)[:-1]
            if step:
                ridge = linalg.inner(w[:-1], turn), linalg.inner(turn, turn)
                size = step_size(*ridge, 1 - y * values, y * (values - new_values), C * cost)
            w = w + size * (new_w - w)
            values = values + size * (new_values - values)
        self.residual = self.worst = max(self.residual, float(residual))
        return w, values, H

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        return self._train(
            self.problem.cost * keep, self.values, self.sums.copy(), self.counted.copy()
        )[1]

    @lazy
    def _to_leverage(self) -> Array:
        m = len(self.L)
        both = np.eye(m + 1)
        both[:m, :m] = self.L
        both = np.ascontiguousarray(blas.dtrmm(1.0, both, np.tril(self.hessian), lower=True))
        return _flushed(linalg.invert(both).astype(self.dtype))

    def influence(self, rows: Array) -> tuple[Array, Array]:
        """For each row a z, and 1 / (1 - its leverage).

        Leaving out row i moves the value of row j by -z[j].z[i] times i's cost and left-out slack.
        """
        z = np.empty((len(rows), len(self.L) + 1), self.dtype)
        for part, block in self._kernel_rows(rows):
            z[part] = linalg.times_triangle(self._to_leverage, block[:, :-1])
        leverage = self.problem.cost[rows] * self.counted[rows] * np.einsum("ij,ij->i", z, z)
        return _flushed(z), 1 / np.maximum(1 - leverage, 1e-12)

    def leave_out(self, exact: bool = False) -> Array | None:
        """From each row's leverage."""
        if self.problem.units.codes is not None:
            return None
        y = self.problem.y
        values = self.values.copy()
        active = np.flatnonzero(self.counted)

        def leave_out(rows: Array) -> None:
            values[rows] = y[rows] - (y[rows] - values[rows]) * self.influence(rows)[1]

        threads.each(leave_out, np.array_split(active, 1 + len(active) // 2000))
        return values

    def machine(self) -> SVM:
        problem, coef, intercept = self.problem, self.coef, self.intercept
        if not self.exact:
            return machine_of(problem, self.theta, self.basis, coef, intercept)
        rows = np.flatnonzero(problem.y * self.values < 1)
        dual = (self.theta["C"] * problem.cost * (problem.y - self.values))[rows]
        weights = self.expansion.times(np.eye(problem.rows.features), coef)
        return machine_of(problem, self.theta, support_of(problem, rows), dual, intercept, weights)
