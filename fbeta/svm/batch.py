"""The SVM on one batch of a search, whose span criterion is found in float32 where it can be.

The support set is then taken from the rows' last decision values, and not iterated on, so a batch
costs one inverse. A row whose alpha comes out negative has no slack, and adds nothing to the loss.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fused import Fused, fused
from fbeta.runtime import linalg, symmetric
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.runtime.lazy import lazy
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.span import by_group

#: A constant in the kernel changes nothing, since the coefficients sum to 0. It keeps a narrow
#: kernel's inverse from denormal numbers, which are 30 times slower.
_LIFT = 2.0**-12


@jit
def _with_ridge(A: Array, K: Array, ridge: Array) -> None:
    for i in range(len(ridge)):
        row, source = A[i], K[i]
        for j in range(i):
            row[j] = source[j] + np.float32(_LIFT)
        row[i] = 1 + _LIFT + ridge[i]


@jit_sum
def _times(A: Array, x: Array) -> Array:
    """Ax, for the first len(x) columns."""
    out, short = np.empty(len(A)), x.astype(np.float32)
    for i in range(len(A)):
        row, total = A[i], np.float32(0)
        for j in range(len(short)):
            total += row[j] * short[j]
        out[i] = total
    return out


@jit
def _subtract_outer(A: Array, u: Array, v: Array, lower: bool) -> None:
    short = v.astype(np.float32)
    for i in range(len(u)):
        row, factor = A[i], np.float32(u[i])
        for j in range(i + 1 if lower else len(v)):
            row[j] -= factor * short[j]


@jit
def _scaled_rows(A: Array, factors: Array, used: Array) -> Array:
    out = np.empty((len(used), A.shape[1]), np.float32)
    for k, i in enumerate(used):
        row, source, factor = out[k], A[i], np.float32(factors[i])
        for j in range(len(row)):
            row[j] = factor * source[j]
    return out


@jit
def _sums_by_unit(A: Array, factors: Array, units: Array) -> Array:
    """For each unit, the sum of its rows of A, each times its factor."""
    out = np.zeros((units.max() + 1, A.shape[1]), np.float32)
    for i in range(len(units)):
        row, source, factor = out[units[i]], A[i], np.float32(factors[i])
        for j in range(len(row)):
            row[j] += factor * source[j]
    return out


def projection(A: Array) -> Array | None:
    """The span rule's P for K' on the support set, padded; None if that is singular in float32."""
    n, P = len(A), symmetric.padded(len(A))
    P[:n, :n] = A + _LIFT
    try:
        symmetric.invert(P, n)
    except np.linalg.LinAlgError:
        return None
    v = _times(P[:n], np.ones(n))
    _subtract_outer(P, v, v / v.sum(), True)
    return P


class BatchFit(DualFit):
    """``guess`` holds the rows' last decision values. Without it, all is exact."""

    def __init__(self, problem: BinaryProblem, theta: Theta, guess: Array | None) -> None:
        super().__init__(problem, theta)
        self.guess = guess
        #: The machine's degrees of freedom for each support vector, once the span has shown them.
        self.dof_per_vector = 1.0

    @lazy
    def slack(self) -> Array:
        """Of each row, when it is left out."""
        return np.maximum(1 - self.y * self.left_out, 0)

    def span_loss(self, slopes: bool = True) -> tuple[float, dict[str, Any]]:
        if self.guess is not None:
            problem, inside = self.problem, self.y * self.guess < 1
            if len(np.unique(self.y[inside])) < 2:  # A support set needs both classes.
                inside[:] = True
            order = np.argsort(~inside, kind="stable")
            n = int(inside.sum())
            X = problem.rows.source[problem.rows.index[order]]
            if block := fused(problem.kernel, problem.metric, self.theta, X, n):
                with suppress(np.linalg.LinAlgError):
                    return self._in_float32(block, order[:n], order[n:], slopes)
        return super().span_loss()

    def _in_float32(
        self, block: Fused, support: Array, rest: Array, slopes: bool
    ) -> tuple[float, dict[str, Any]]:
        n = len(support)
        y = self.y[support]
        groups = self.problem.units.take(support).codes
        offset = np.zeros(len(self.y)) if self.problem.offset is None else self.problem.offset
        cost, P = self.cost[support], symmetric.padded(n)
        ridge = 1 / (self.C * cost)
        _with_ridge(P, block.K, ridge)
        symmetric.invert(P, n)
        if groups is not None and groups.min() == groups.max():
            raise np.linalg.LinAlgError
        v = _times(P[:n], np.ones(n))
        free = _times(P[:n], y - offset[support])
        b = free.sum() / v.sum()
        c = free - b * v
        _subtract_outer(P, v, v / v.sum(), False)
        h = np.maximum(P.diagonal()[:n], 1e-12)
        self.dof_per_vector = float((1 - ridge * h).mean())
        moved = c / h if groups is None else by_group(P, groups, c)
        e = np.where(y * c > 0, moved, 0.0)
        loss, G = float((cost * e * e).sum()), symmetric.padded(n)
        if not 0 < loss < np.finfo(np.float32).max:
            raise np.linalg.LinAlgError
        if not slopes:
            return loss, {}
        # G is that of the log loss, whose size suits float32.
        if groups is None:
            z = 2 * cost * e / h / loss
            scaled = _scaled_rows(P, np.sqrt(2 * z * e), np.flatnonzero(e))
            linalg.add_products(G[:n, :n], scaled, 1.0, of_columns=True)
        else:
            z = by_group(P, groups, 2 * cost * e / loss)
            units = np.unique(groups, return_inverse=True)[1]
            left, right = (_sums_by_unit(P, part, units) for part in (z, moved))
            linalg.add_cross_products(G[:n, :n], left, right)
        u = _times(P[:n], z)
        _subtract_outer(G, u, c, True)
        _subtract_outer(G, c, u, True)
        by_C = -float((G.diagonal()[:n] * ridge).sum()) / 2 / self.C
        self.values = np.empty(len(self.y))
        self.slack = np.zeros(len(self.y))
        self.values[support] = y - ridge * c
        self.values[rest] = _times(block.K[n:], c) + b + offset[rest]
        self.slack[support] = y * e
        return loss, {k: loss * slope for k, slope in {"C": by_C, **block.derivatives(G)}.items()}
