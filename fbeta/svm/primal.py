"""The squared-hinge SVM on a few Nyström centres, which is linear in their features.

With K[Z, Z] = LL' on the centres Z, each row becomes phi = L⁻¹ k(Z, x). On a fixed set of rows with
slack the SVM is ridge regression. So Newton's method keeps the sums of phi phi' over those rows,
and corrects them for the rows that change sides.
"""

import copy
from collections.abc import Callable, Hashable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, Generic, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.optimize import nnls

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import Linear
from fbeta.runtime import lazy, linalg, memory, progress, threads
from fbeta.runtime.arrays import Array, Matrix, Rows, blocks
from fbeta.runtime.jit import jit
from fbeta.solvers import LOOSE
from fbeta.solvers.newton import MAX_NEWTON_STEPS, step_size
from fbeta.solvers.problem import not_convex
from fbeta.svm.function import DecisionFunction
from fbeta.svm.problem import BinaryProblem, Problem

#: The pivoted Cholesky factorisation's tolerance, by the bytes of a kernel value.
_NEGLIGIBLE = {8: 1e-10, 4: 1e-4}
#: At a larger C, float32's rounding would outweigh the ridge.
_MAX_C_IN_FLOAT32 = 30


def _most_held() -> float:
    """The features of all rows are kept if they take no more bytes than this."""
    return max(2**28, memory.capacity() / 16)


def is_exact(problem: BinaryProblem, landmarks: int) -> bool:
    """Whether a linear kernel has few enough features to use them all in place of centres."""
    narrow = problem.rows.features <= landmarks and not sparse.issparse(problem.rows.source)
    return isinstance(problem.kernel, Linear) and narrow


@jit
def _flush(A: Array, least: float) -> None:
    for i in range(len(A)):
        row = A[i]
        for j in range(len(row)):
            row[j] *= abs(row[j]) > least


def flushed(A: Array) -> Array:
    """Set to zero the entries whose products would be denormal, and so 30 times slower."""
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
        self.dtype: Any = Z.dtype if theta["C"] <= _MAX_C_IN_FLOAT32 else np.dtype(float)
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
        self.whitening = flushed(linalg.invert_triangle(L).astype(self.dtype))
        self.held: Array | None = None
        if len(problem) * self.width * self.dtype.itemsize <= _most_held():
            self.held = self.of(np.arange(len(problem)))

    def of(self, rows: Array) -> Array:
        """Return the features of some rows, in a new array."""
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

    def take(self, rows: Array) -> "Features":
        """Return the same features for a few of the rows."""
        fewer = copy.copy(self)
        fewer.rows, fewer.held = self.rows.take(rows), self.of(rows)
        return fewer

    def coef(self, w: Array) -> Array:
        """Turn weights on phi into coefficients on the centres' kernel values."""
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


#: The rounding error of a sum, in units of the last place.
_ROUNDING = 8
#: A larger group is left out by training again.
_MAX_GROUP_ROWS = 1000
#: Multiplying a weight's curvature by this holds the weight at 0.
_RIGID = 1e14


def _larger_groups(codes: Array) -> Iterator[Array]:
    """Yield the rows of each group that has more than one."""
    order = np.argsort(codes, kind="stable")
    ends = np.flatnonzero(np.r_[True, np.diff(codes[order]) > 0, True])
    return (order[low:high] for low, high in pairwise(ends) if high - low > 1)


class PrimalFit(Generic[Problem]):
    """The SVM on `Features`, trained at once.

    ``guess`` holds rough values, which save steps. If the weights ``w`` that give them are known,
    the first step has a line search too.
    """

    def __init__(
        self,
        problem: Problem,
        theta: Theta,
        features: Features,
        guess: Array,
        w: Array | None = None,
    ) -> None:
        self.problem, self.theta, self.features = problem, theta, features
        self.residual, self.worst_residual, self.iterations = 0.0, 0.0, 0
        self.offset = np.zeros(len(problem)) if problem.offset is None else problem.offset
        #: The sums of products over the rows that are counted, which a refit goes on from.
        self.sums, self.counted = np.zeros((features.width + 1,) * 2), np.zeros(len(problem), bool)
        self.w, self.values, self.hessian = self._train(
            problem.cost, guess, self.sums, self.counted, w
        )

    def _count(self, sums: Array, counted: Array, active: Array) -> None:
        """Update the sums from the ``counted`` rows to the ``active`` ones, or start them anew."""
        cost, target = self.problem.cost, self.problem.y - self.offset
        if (active != counted).sum() > active.sum():
            sums[:], counted[:] = 0, False
        if len(rows := np.flatnonzero(active & ~counted)):
            sums += self.features.products(rows, cost, target)
        if len(rows := np.flatnonzero(counted & ~active)):
            sums -= self.features.products(rows, cost, target)
        counted[:] = active

    def _at_zero(self, H: Array, right: Array) -> Array:
        """Return the monotone weights that are 0 at the best solution in which none is negative."""
        curved = np.arange(self.features.rank, len(H) - 1)
        order = np.r_[: self.features.rank, -1, curved]
        L = linalg.cholesky((np.tril(H) + np.tril(H, -1).T)[np.ix_(order, order)])
        last = slice(-len(curved), None)
        reduced = linalg.forward(L, right[None, order].copy())[0, last]
        return curved[nnls(np.tril(L[last, last]).T, reduced, maxiter=100 * len(curved))[0] == 0]

    def _factor(self, sums: Array) -> Array:
        """Return the Hessian's Cholesky factor. No ridge is below its sum's rounding."""
        H, ridge = sums[:-1, :-1].copy(), np.r_[np.full(len(sums) - 2, 1 / self.theta["C"]), 0.0]
        rounding = _ROUNDING * np.finfo(self.features.dtype).eps * self.sums.diagonal()[:-1]
        H[np.diag_indices(len(H))] += np.maximum(ridge, rounding)
        try:
            if self.features.monotone:
                H[(held := self._at_zero(H, sums[-1, :-1])), held] *= _RIGID
            return linalg.cholesky(H)
        except np.linalg.LinAlgError:
            raise not_convex("the low-rank SVM") from None

    def _train(
        self, cost: Array, guess: Array, sums: Array, counted: Array, w: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The weights (the intercept last), the decision values, and the Hessian's factor."""
        y, C, m = self.problem.y, self.theta["C"], self.features.width - 1
        tolerance = 1e-8 if len(y) <= m and self.features.dtype == np.float64 else LOOSE
        values = guess
        for step in range(MAX_NEWTON_STEPS):
            active = (y * values < 1) & (cost > 0)
            active = active if active.any() else cost > 0
            self._count(sums, counted, active)
            H, self.iterations = self._factor(sums), self.iterations + 1
            new_w = linalg.solve(H, sums[-1, :-1])
            new_values = self.features.times(new_w) + self.offset
            slack = 1 - y * new_values
            residual = np.abs(slack).max(where=((slack > 0) != active) & (cost > 0), initial=0.0)
            progress.pulse(f"step {step + 1}, residual {residual:.1e}")
            if residual <= tolerance:
                self.worst_residual = max(self.worst_residual, float(residual))
                return new_w, new_values, H
            if w is None:
                w, values = new_w, new_values
                continue
            turn = (new_w - w)[:-1]
            ridge = linalg.inner(w[:-1], turn), linalg.inner(turn, turn)
            size = step_size(*ridge, 1 - y * values, y * (values - new_values), C * cost)
            w = w + size * (new_w - w)
            values = values + size * (new_values - values)
        assert w is not None
        self.residual = self.worst_residual = max(self.residual, float(residual))
        return w, values, H

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        return self._train(
            self.problem.cost * keep, self.values, self.sums.copy(), self.counted.copy()
        )[1]

    @lazy
    def _to_leverage(self) -> Array:
        return flushed(linalg.invert_triangle(np.tril(self.hessian).astype(self.features.dtype)))

    def influence(self, rows: Array) -> tuple[Array, Array]:
        """Return a vector z for each row, and 1 / (1 - its leverage).

        Leaving out row i moves the value of row j by -z[j].z[i] times i's cost and left-out slack.
        """
        z = linalg.times_triangle(self._to_leverage, self.features.of(rows))
        leverage = self.problem.cost[rows] * self.counted[rows] * np.einsum("ij,ij->i", z, z)
        return flushed(z), 1 / np.maximum(1 - leverage, 1e-12)

    def leaving(self, rows: Array) -> Callable[[Array | None], Array]:
        """Return a function from these rows' groups to each row's value without its group."""
        z, growth = self.influence(rows)
        cost, slack = (self.problem.cost * self.counted)[rows], (self.problem.y - self.values)[rows]

        def without(codes: Array | None) -> Array:
            moved = slack * (growth - 1)
            for unit in () if codes is None else _larger_groups(codes):
                active = unit[cost[unit] > 0]
                H = (z[unit] @ z[active].T) * cost[active]
                own = (1 + 1e-6) * np.eye(len(active)) - H[cost[unit] > 0]
                moved[unit] = H @ np.linalg.solve(own, slack[active])
            return self.values[rows] - moved

        return without

    def leave_out(self, exact: bool = False) -> Array | None:
        """Return the left-out values, from the leverages of each group."""
        units = self.problem.group_numbers()
        if np.bincount(units).max() > _MAX_GROUP_ROWS:
            return None
        rows = np.flatnonzero(np.bincount(units, self.counted)[units])
        rows, values = rows[np.argsort(units[rows], kind="stable")], self.values.copy()
        parts = np.split(rows, np.unique(units[rows].searchsorted(units[rows[::2000]]))[1:])
        values[rows] = np.concatenate(
            threads.each(lambda k: self.leaving(k)(self.problem.take(k).groups), parts)
        )
        return values

    @property
    def monotone_weights(self) -> Array:
        weights = self.w[self.features.rank : -1]
        return np.where(weights > 1e-9, weights, 0)

    def function(self) -> DecisionFunction:
        """The part of the decision function that comes from the kernel."""
        problem, theta, features = self.problem, self.theta, self.features
        coef, intercept = features.coef(self.w), float(self.w[-1])
        if not features.exact:
            vectors, rows = features.centres
            return DecisionFunction(problem, theta, rows, coef, intercept, vectors)
        support = np.flatnonzero(problem.y * self.values < 1)
        dual = (theta["C"] * problem.cost * (problem.y - self.values))[support]
        weights = features.expansion.times(np.eye(problem.rows.features), coef)
        rows = problem.rows.index[support]
        return DecisionFunction(problem, theta, rows, dual, intercept, known_weights=weights)
