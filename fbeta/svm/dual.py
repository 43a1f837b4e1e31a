"""A machine at one choice of hyperparameters. Each part is computed when first asked for."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.distances import by_feature
from fbeta.kernels.gram import DenseGram, LazyGram, SubGram
from fbeta.kernels.ridge import ridge_derivative
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import inner
from fbeta.solvers import QP, Solution, solve
from fbeta.solvers.auto import Auto
from fbeta.solvers.factor import Factor
from fbeta.solvers.solution import not_convex
from fbeta.svm.machines import Machine
from fbeta.svm.problem import BinaryProblem

#: The last solution of each problem in a search, with the C at which it was found.
Starts = dict[Hashable, tuple[float, Array]]


class DualFit:
    """What a criterion is given.

    Attributes
    ----------
    y, cost : ndarray
        Each row's class as +1 or -1, and its weight w.
    coef : ndarray
        c = y * alpha.
    values : ndarray
        The decision value of each training row.
    radius2 : float
        R², from OP4.
    """

    def __init__(
        self,
        task: BinaryProblem,
        theta: Theta,
        starts: Starts | None = None,
        gram: DenseGram | LazyGram | None = None,
    ) -> None:
        self.task, self.theta, self.starts = task, theta, starts
        self.y, self.cost, self.C = task.y, task.cost, float(theta["C"])
        self.gram = gram or task.gram(theta)
        self.problem = task.op3(self.gram, self.C)
        self.iterations = 0
        #: The largest residual of a solve that did not converge.
        self.unconverged = 0.0
        #: Results that a criterion leaves for the estimate.
        self.kept: dict[str, Any] = {}

    def _solve(self, key: Hashable, problem: QP, start: Array | None = None) -> Solution:
        if self.starts is not None and key in self.starts:
            old_C, start = self.starts[key]
            if np.isfinite(problem.u).all():  # What was on the box stays on it.
                start = start * (self.C / old_C)
                start = np.where(start > problem.u * (1 - 1e-12), problem.u, start)
        solver = self.task.solver
        if key == "op3" and self.task.spanned and isinstance(solver, Auto):
            solver = Auto(factorise=True)
        solution = solve(problem, solver, start)
        if self.starts is not None and key is not None:
            self.starts[key] = self.C, solution.x
        self.iterations += solution.iterations
        if not solution.converged:
            self.unconverged = max(self.unconverged, solution.residual)
        return solution

    @lazy
    def solution(self) -> Solution:
        return self._solve("op3", self.problem)

    @lazy
    def sphere(self) -> Solution:
        return self._solve("op4", self.task.op4(self.gram, self.C))

    @property
    def radius2(self) -> float:
        return -self.sphere.objective

    @lazy
    def coef(self) -> Array:
        return self.y * self.solution.x

    @lazy
    def values(self) -> Array:
        margin_part = self.y - self.solution.pull - self.problem.ridge * self.coef
        return margin_part + self.solution.multiplier

    @lazy
    def factor(self) -> Factor:
        """The factor of K' on the support set: the solver's own, if it made one."""
        if self.solution.factor is not None:
            return self.solution.factor
        try:
            return Factor.of(self.problem, self.solution.support)
        except np.linalg.LinAlgError:
            raise not_convex("the leave-one-out estimate") from None

    def refit(self, keep: Array, key: Hashable = None, guess: Array | None = None) -> Array:
        """Every row's decision value under a machine trained on the rows marked ``keep``.

        Refits with the same ``key`` start from one another across a search; the first from
        ``guess``, or else from this machine if it has been trained.
        """
        rows = np.flatnonzero(keep)
        problem = self.task.take(rows).op3(SubGram(self.gram, rows), self.C)
        if guess is None and "solution" in vars(self):
            guess = self.solution.x
        solution = self._solve(key, problem, None if guess is None else guess[rows])
        coef = (problem.s * solution.x)[solution.support]
        return self.gram.dot(rows[solution.support], coef) + solution.multiplier

    def derivatives(self, rows: Array, G: Array) -> dict[str, Any]:
        """For each hyperparameter, sum(G * dK'[rows, rows]): the chain rule's last step."""
        kernel, theta = self.task.kernel, self.theta
        found: dict[str, Any] = {
            "C": float((G.diagonal() * ridge_derivative(self.cost[rows], self.C)).sum())
        }
        if len(theta) > 1:
            D = self.task.measures(theta, rows)
            for name in theta:
                if name == "features":
                    W = G * kernel.derivative(D, theta, "measure")
                    found[name] = by_feature(kernel.measure, self.task.points.X[rows], W)
                elif name != "C":
                    found[name] = inner(G, kernel.derivative(D, theta, name))
        return found

    def machine(self) -> Machine:
        support = self.solution.support
        return Machine.of(
            self.task, self.theta, support, self.coef[support], self.solution.multiplier
        )
