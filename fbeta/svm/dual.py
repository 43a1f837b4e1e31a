"""The exact SVM, by its dual. Each part is computed when first asked for."""

import copy
from collections.abc import Hashable
from typing import Any, Generic, Self

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import ridge_derivative
from fbeta.kernels.gram import DenseGram, LazyGram, SubGram
from fbeta.runtime import lazy, memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner
from fbeta.solvers import QP, SOLVERS, Solution, Solver
from fbeta.solvers.problem import Factor, check, not_convex
from fbeta.svm.function import DecisionFunction
from fbeta.svm.problem import CACHE_MB, BinaryProblem, Problem
from fbeta.svm.span import Spans

#: The span costs O(|S|³); past this many support vectors, five refits are cheaper.
MOST_SPANNED = 4000


class Workspace:
    """The backend, the last kernel matrix and, with ``reuse``, the solutions for warm starts."""

    def __init__(
        self, solver: Solver | None = None, cache_mb: float = CACHE_MB, reuse: bool = True
    ) -> None:
        self.solver = SOLVERS.get("auto") if solver is None else solver
        self.cache_mb, self.reuse = cache_mb, reuse
        #: The last solution of each QP, with the C at which it was found.
        self.starts: dict[Hashable, tuple[float, Array]] = {}
        self.last: tuple[Any, DenseGram | LazyGram] | None = None

    def gram(self, problem: BinaryProblem, theta: Theta) -> DenseGram | LazyGram:
        """The kernel matrix, which is kept while only C changes."""
        key = problem, [np.asarray(value).tobytes() for name, value in theta.items() if name != "C"]
        if self.last is None or self.last[0] != key:
            self.last = key, problem.gram(theta, self.cache_mb)
        return self.last[1]


class DualFit(Generic[Problem]):
    """The exact SVM at the hyperparameters ``theta``. This is what a criterion is given.

    Attributes
    ----------
    beta : float
    y, weight, cost : ndarray
        Each row's class as +1 or -1, its sample weight, and the cost w of its slack.
    alpha, coef : ndarray
        The solution of OP3, and c = y * alpha.
    values : ndarray
        The decision value of each training row.
    left_out : ndarray
        The decision value of each training row when it is left out.
    ridge : ndarray
        What K' adds to the diagonal of K.
    sphere : ndarray
        lambda, the solution of OP4.
    radius2 : float
        R², the squared radius of that sphere.
    """

    def __init__(self, problem: Problem, theta: Theta, work: Workspace | None = None) -> None:
        self.problem = problem
        self.theta = theta
        self.work = work or Workspace(reuse=False)
        self.beta = problem.beta
        self.y = problem.y
        self.weight = problem.weight
        self.cost = problem.cost
        self.C = float(theta["C"])
        self.iterations, self.residual, self.worst_residual = 0, 0.0, 0.0
        self._solution: Solution | None = None
        self._spans: Spans | None = None

    @lazy
    def gram(self) -> DenseGram | LazyGram:
        return self.work.gram(self.problem, self.theta)

    @lazy
    def qp(self) -> QP:
        return self.problem.op3(self.gram, self.C)

    @property
    def ridge(self) -> Array:
        return self.qp.ridge

    def kernel_block(self, rows: Array, columns: Array | None = None) -> Array:
        """K[rows, columns], without the ridge. The columns are the rows unless they are given."""
        every = np.arange(len(self.y))
        return self.gram.block(every[rows], every[rows if columns is None else columns])

    def _solve(
        self, key: Hashable, qp: QP, start: Array | None = None, factorise: bool = False
    ) -> Solution:
        solver, starts = self.work.solver, self.work.starts
        if key in starts:
            old_C, start = starts[key]
            if np.isfinite(qp.u).all():  # An alpha that was at its upper bound stays there.
                start = start * (self.C / old_C)
                start = np.where(start > qp.u * (1 - 1e-12), qp.u, start)
        minimize = SOLVERS.declared(solver, "minimize_with_factor") if factorise else None
        minimize = minimize or solver.minimize
        solution = check(qp, minimize(qp, None if start is None else qp.feasible(start)))
        if self.work.reuse and key is not None:
            starts[key] = self.C, solution.x
        self.iterations += solution.iterations
        self.worst_residual = max(self.worst_residual, solution.residual)
        if not solution.converged:
            self.residual = max(self.residual, solution.residual)
        return solution

    @property
    def solution(self) -> Solution:
        self._solution = self._solution or self._solve("op3", self.qp)
        return self._solution

    def spans(self) -> Spans:
        """Return the span rule. It reuses the solver's Cholesky factor, if there is one."""
        if self._spans is None:
            self._solution = self._solution or self._solve("op3", self.qp, factorise=True)
            try:
                factor = self._solution.factor or Factor.of(self.qp, self._solution.support)
            except np.linalg.LinAlgError:
                raise not_convex("the leave-one-out estimate") from None
            self._spans = Spans(factor, self.coef, self.problem.groups)
        return self._spans

    def solved_alike(self) -> "DualFit[Problem]":
        """Return a fit that shares this one's solution and kernel matrix, and nothing else."""
        other = DualFit(self.problem, self.theta, self.work)
        other._solution, other.residual, other.gram = self.solution, self.residual, self.gram
        return other

    def regrouped(self, problem: Problem) -> Self:
        """The same solved SVM, for a problem that differs only in its groups."""
        spans = self.spans().leaving(problem.groups) if self.problem.has_span else None
        other = copy.copy(self)
        vars(other).pop("left_out", None)
        other.gram, other._spans = self.gram, spans
        other.problem = problem
        other.work = Workspace(self.work.solver, self.work.cache_mb, reuse=False)
        return other

    @lazy
    def _op4(self) -> Solution:
        return self._solve("op4", self.problem.op4(self.gram, self.C))

    @property
    def radius2(self) -> float:
        return -self._op4.objective

    @property
    def sphere(self) -> Array:
        return self._op4.x

    def radius2_gradient(self) -> dict[str, Any]:
        """The gradient of R²: sum(lambda diag(dK')) - lambda' dK' lambda."""
        rows = self._op4.support
        lam = self.sphere[rows]
        return self.derivatives(rows, np.diag(lam) - np.outer(lam, lam))

    @property
    def alpha(self) -> Array:
        return self.solution.x

    def _checked_slopes(self, slopes: Array) -> Array:
        if not self.problem.has_span:
            raise InputError("a gradient needs the squared hinge loss and a definite kernel")
        if np.shape(slopes) != self.y.shape:
            raise InputError(f"slopes has shape {np.shape(slopes)}: give one for each row")
        return np.asarray(slopes, dtype=float)

    def alpha_gradient(self, slopes: Array) -> dict[str, Any]:
        """The gradient of a function of ``alpha``, given its slope by each alpha.

        The paper inverts H for each hyperparameter. Here dK' moves c by -P dK' c, so one solve
        for P (y * slopes) serves them all.
        """
        by_coef, spans = self.y * self._checked_slopes(slopes), self.spans()
        (u,) = spans.factor.solve(by_coef[spans.rows])
        u -= spans.v * u.sum() / spans.v.sum()
        return self.derivatives(spans.rows, np.outer(-u, spans.c))

    @lazy
    def coef(self) -> Array:
        return self.y * self.solution.x

    @lazy
    def values(self) -> Array:
        return self.y - self.solution.pull - self.qp.ridge * self.coef + self.solution.multiplier

    @lazy
    def left_out(self) -> Array:
        if self.problem.has_span:
            return self.spans().left_out(self.y, self.values, self.gram)
        return self.refit_each()

    def left_out_gradient(self, slopes: Array) -> dict[str, Any]:
        """The gradient of a function of ``left_out``, given its slope by each of those values."""
        slopes = self._checked_slopes(slopes)
        memory.require(6 * len(self.y) ** 2, "this gradient", "search on fewer rows")
        G = self.spans().left_out_slopes(slopes, self.gram)
        return self.derivatives(np.arange(len(G)), G)

    def span_loss(self) -> tuple[float, dict[str, Any]]:
        """sum(w e²) over the left-out slack e, and its `derivatives`."""
        value, G = self.spans().loss(self.y, self.cost)
        return value, self.derivatives(self.spans().rows, G)

    def leave_out(self, exact: bool = False) -> Array | None:
        if len(self.y) > MOST_SPANNED and len(self.solution.support) > MOST_SPANNED:
            return None
        if exact:
            return self.refit_each()
        return self.left_out if self.problem.has_span else None

    def left_out_with(self, more: BinaryProblem) -> Array:
        """Return left-out values for ``more``, which has the training rows and then others."""
        values, gram = self.values, self.gram
        if len(more) > len(self.y):
            rest = more.rows.take(np.arange(len(self.y), len(more)))
            values = np.r_[values, self.function().values_on(rest)]
            values[len(self.y) :] += 0.0 if more.offset is None else more.offset[len(self.y) :]
            gram = more.gram(self.theta, 1)
        return self.spans().leaving(more.groups).left_out(more.y, values, gram)

    def refit(self, keep: Array, key: Hashable = None, guess: Array | None = None) -> Array:
        """Every row's decision value under an SVM trained on the rows marked ``keep``.

        Refits with the same ``key`` start from one another across a search; the first from
        ``guess``, or else from this SVM if it has been trained.
        """
        rows = np.flatnonzero(keep)
        qp = self.problem.take(rows).op3(SubGram(self.gram, rows), self.C)
        if guess is None and self._solution:
            guess = self._solution.x
        solution = self._solve(key, qp, None if guess is None else guess[rows])
        coef = (qp.s * solution.x)[solution.support]
        return self.gram.dot(rows[solution.support], coef) + solution.multiplier

    def refit_each(self) -> Array:
        """Exact leave-one-out. Only a support vector changes the SVM when it goes."""
        units, every = self.problem.group_numbers(), np.arange(len(self.y))
        if self.problem.has_span and len(every) <= MOST_SPANNED:
            spans = self.spans()  # This solves the SVM to more digits, so it comes first.
            values = spans.exact_left_out(self.y, self.values, self.qp.block(every), units)
        else:
            values = np.where(np.isin(units, units[self.solution.support]), np.nan, self.values)
        for unit in np.unique(units[np.isnan(values)]):
            held = units == unit
            values[held] = self.refit(~held)[held]
        return values

    def derivatives(self, rows: Array, G: Array) -> dict[str, Any]:
        """For each hyperparameter, sum(G * dK'[rows, rows]): the chain rule's last step."""
        problem, theta = self.problem, self.theta
        found: dict[str, Any] = {
            "C": float((G.diagonal() * ridge_derivative(self.cost[rows], self.C)).sum())
        }
        if len(theta) == 1:
            return found
        D = problem.metric.among(problem.rows, rows)
        of_metric = {param.name for param in problem.metric.parameters()}.intersection(theta)
        for name in (name for name in theta if name not in {"C", *of_metric}):
            slope = problem.kernel.derivative(D, theta, name)
            found[name] = inner(G, slope) if slope.ndim == 2 else np.tensordot(slope, G)
        if of_metric:
            W = G * problem.kernel.derivative(D, theta, "measure")
            found |= problem.metric.pull_back(problem.rows.source[problem.rows.index[rows]], W)
        return found

    def function(self) -> DecisionFunction:
        support, intercept = self.solution.support, self.solution.multiplier
        rows = self.problem.rows.index[support]
        return DecisionFunction(self.problem, self.theta, rows, self.coef[support], intercept)
