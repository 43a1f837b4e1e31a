"""The linear SVM on sparse rows, in time and memory in proportion to their non-zeros."""

from collections.abc import Hashable
from typing import Generic

import numpy as np
from scipy import sparse

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import Linear
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array
from fbeta.solvers import LOOSE, linear
from fbeta.solvers.problem import Attempt, Solution, check
from fbeta.svm.function import DecisionFunction
from fbeta.svm.problem import BinaryProblem, Problem

#: Below this, the span on a dense matrix is quick, and steadier than folds.
_LEAST_ROWS = 500
#: Refits only rank rows that they have not seen, which LIBLINEAR's tolerance is enough for.
_ROUGH = 0.1


def suits(problem: BinaryProblem) -> bool:
    linear_kernel = isinstance(problem.kernel, Linear) and problem.has_span
    return linear_kernel and sparse.issparse(problem.rows.source) and len(problem) > _LEAST_ROWS


class SparseFit(Generic[Problem]):
    """The sparse linear SVM. ``starts`` holds each fold's last solution, for warm starts."""

    def __init__(
        self,
        problem: Problem,
        theta: Theta,
        starts: dict[Hashable, linear.Iterate] | None = None,
    ) -> None:
        self.problem = problem
        self.theta = theta
        self.starts = {} if starts is None else starts
        self.iterations, self.Cw = 0, theta["C"] * problem.cost
        if "rowwise" not in problem.rows.shared:
            problem.rows.shared["rowwise"] = linear.Rowwise(problem.rows.X)
        self.gram = problem.rows.shared["rowwise"]

    def _solve(self, Cw: Array, key: Hashable, tol: float) -> linear.Iterate:
        start = self.starts.get(key) or next(reversed(self.starts.values()), None)
        found = self.starts[key] = linear.minimize(self.gram, self.problem.y, Cw, start, tol)
        self.iterations += found.passes
        return found

    @lazy
    def solution(self) -> Solution:
        qp = self.problem.op3(self.gram, self.theta["C"])
        for tol in (LOOSE / 4, LOOSE / 100):  # The check counts violations in pairs.
            found = self._solve(self.Cw, None, tol)
            if (solution := check(qp, Attempt(found.x, found.passes, LOOSE))).converged:
                break
        return solution

    @property
    def residual(self) -> float:
        return 0.0 if self.solution.converged else self.solution.residual

    @property
    def worst_residual(self) -> float:
        return self.solution.residual

    @lazy
    def values(self) -> Array:
        solution, y = self.solution, self.problem.y
        return y - solution.pull - y * solution.x / self.Cw + solution.multiplier

    def leave_out(self, exact: bool = False) -> None:
        return None

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        """Train on the rows marked ``keep``, with the total cost of all rows.

        At the same C, fewer rows would be regularised more, and their values be on another scale.
        """
        return self._solve(np.where(keep, self.Cw / (keep.mean() or 1), 0), key, _ROUGH).values

    def function(self) -> DecisionFunction:
        support, rows = self.solution.support, self.problem.rows
        coef = self.problem.y * self.solution.x
        found = rows.index[support], coef[support], self.solution.multiplier
        return DecisionFunction(self.problem, self.theta, *found, known_weights=rows.X.T @ coef)
