"""The SVM on one batch of a search, whose span criterion is found in float32 where it can be.

The support set is then taken from the rows' last decision values, and not iterated on, so a batch
costs one inverse. A row whose alpha comes out negative has no slack, and adds nothing to the loss.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.learned import Fused, fused
from fbeta.runtime import lazy, linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import Problem
from fbeta.svm.span import single_projection, span_loss

#: A constant in the kernel changes nothing, since the coefficients sum to 0. It keeps a narrow
#: kernel's inverse from denormal numbers, which are 30 times slower.
_LIFT = 2.0**-12


@jit
def _with_ridge(A: Array, K: Array, ridge: Array) -> None:
    for i in range(len(ridge)):
        row, source = A[i], K[i]
        for j in range(i):
            row[j] = source[j] + np.float32(_LIFT)
        row[i] = source[i] + _LIFT + ridge[i]


def projection(K: Array, ridge: Array) -> tuple[Array, Array]:
    """The span rule's P, padded, and its v, from the lower triangle of a float32 kernel matrix."""
    A = linalg.padded(len(ridge))
    _with_ridge(A, K, ridge)
    return A, single_projection(A, len(ridge))


class BatchFit(DualFit[Problem]):
    """``guess`` holds the rows' last decision values. Without it, the SVM is solved exactly."""

    def __init__(self, problem: Problem, theta: Theta, guess: Array | None) -> None:
        super().__init__(problem, theta)
        self.guess = guess
        #: The effective degrees of freedom per support vector, once the span is computed.
        self.dof_per_vector = 1.0

    @lazy
    def slack(self) -> Array:
        """Each row's slack when it is left out."""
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
        n, problem, y, cost = len(support), self.problem, self.y[support], self.cost[support]
        groups = None if problem.groups is None else problem.groups[support]
        if groups is not None and not np.ptp(groups):
            raise np.linalg.LinAlgError
        offset = np.zeros(len(self.y)) if problem.offset is None else problem.offset
        ridge, target = 1 / (self.C * cost), y - offset[support]
        inverse, v = projection(block.K, ridge)
        b, c = v @ target / v.sum(), (inverse[:n, :n] @ target.astype(np.float32)).astype(float)
        self.dof_per_vector = float((1 - ridge * inverse.diagonal()[:n]).mean())
        G = linalg.padded(n)
        loss, e = span_loss(inverse, c, y, cost, groups, G[:n, :n] if slopes else None)
        if not 0 < loss < np.finfo(np.float32).max:
            raise np.linalg.LinAlgError
        if not slopes:
            return loss, {}
        by_C = -float((G.diagonal()[:n] * ridge).sum()) / 2 / self.C
        self.values = np.empty(len(self.y))
        self.slack = np.zeros(len(self.y))
        self.values[support] = y - ridge * c
        self.values[rest] = block.K[n:] @ c.astype(np.float32) + b + offset[rest]
        self.slack[support] = y * e
        return loss, {k: loss * slope for k, slope in {"C": by_C, **block.derivatives(G)}.items()}
