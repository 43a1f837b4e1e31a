"""Callut and Dupont's model selection on rows as they are given, and one step of it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import ConvergenceWarning, FBetaWarning, InputError, SolverError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.runtime import memory, threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import listing, positive
from fbeta.runtime.jit import interruptible
from fbeta.runtime.validation import feature_names
from fbeta.selection.base import Criterion, Optimizer, Point, Selection
from fbeta.selection.coordinates import Coordinates, hyperparameters, parameters
from fbeta.selection.criteria import CRITERIA, Span, choose_criterion, positive_cost
from fbeta.selection.degenerate import DEGENERATE, degeneracy
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.optimizers import BFGS, OPTIMIZERS, Grid, choose_optimizer
from fbeta.selection.search import Objective, OnAllRows, point_of
from fbeta.selection.validation import Task, leave_out
from fbeta.solvers import SOLVERS, ExactAuto, Solver
from fbeta.svm.dual import Workspace

#: The paper's precision parameter.
PAPERS_EPSILON = 1e-6
_REMEDY = 'try other bounds on C and sigma, or another criterion, such as "cv"'
SOLVER_WARNING = (
    "the solver did not converge (residual {residual:.1e}), so the model may be inexact: "
    "scale the features, lower C, or try another solver"
)
SEARCH_WARNING = (
    "the search did not converge ({reason}); the best point seen was kept: try another start, "
    "optimizer or criterion, or more evaluations"
)


class _WithDerivatives(CriterionFit):
    """A fit on a kernel matrix whose derivatives may be ``given``, by name."""

    given: Mapping[str, Array]

    def derivatives(self, rows: Array, G: Array) -> dict[str, Any]:
        own = {k: float((G * dK[np.ix_(rows, rows)]).sum()) for k, dK in self.given.items()}
        return super().derivatives(rows, G) | own


def _run(
    problem: Task,
    criterion: Criterion,
    optimizer: Optimizer,
    coordinates: Coordinates,
    work: Workspace,
    derivatives: Mapping[str, Array],
    names: tuple[str, ...],
) -> tuple[Selection, CriterionFit, float]:
    """The algorithm of the paper's section 4.2.

    Also returns the SVM at the best point, and the largest residual of a solve that failed.
    """
    # A point outlives the call, so it gets a copy of the rows, and none of their distances.
    kept = replace(problem, rows=Rows(problem.rows.source.copy(), problem.rows.index))
    best, residuals = list[CriterionFit](), [0.0]

    def step(theta: Theta) -> Point:
        # The workspace starts each solve from the solution of the step before.
        fit = _WithDerivatives(problem, theta, work)
        fit.given = derivatives
        # The loss and its gradient. The fit solves OP3 and OP4 when they are first used.
        point = point_of(criterion, fit, coordinates)
        # trainFbetaSVM: the solution of OP3.
        f = replace(fit.function(), problem=kept)
        point = replace(point, alpha=fit.alpha, intercept=f.intercept, function=f, names=names)
        # smallestSphereRadius: the solution of OP4. An indefinite kernel has no sphere.
        if problem.kernel.definite:
            point = replace(point, sphere=fit.sphere, radius2=fit.radius2)
        residuals.append(fit.residual)
        if point.value < objective.least:
            best[:] = [fit]
        return replace(point, iterations=fit.iterations)

    # updateHyperparameters, until the loss changes by less than epsilon: the optimiser's part.
    objective = Objective(step)
    stop = objective.descend(optimizer, coordinates, coordinates.start)
    names = CRITERIA.name_of(criterion), OPTIMIZERS.name_of(optimizer)
    found = objective.selection(*names, stop, len(problem))
    return replace(found, loss_at=partial(_loss_at, kept, criterion)), best[0], max(residuals)


def _loss_at(problem: Task, criterion: Criterion, theta: Theta) -> float:
    rows = problem.rows.take(slice(None))  # A new view, so that the distances are not kept.
    return OnAllRows(replace(problem, rows=rows), criterion, Workspace()).at(dict(theta)).value


def _checked_method(
    problem: Task, criterion: str | Criterion, solver: str | Solver, reuse: bool
) -> tuple[Task, Criterion, Workspace]:
    """Look up the criterion and the solver, and give the problem its costs and threshold."""
    criterion = choose_criterion(criterion, problem.loss, problem.kernel)
    work = Workspace(ExactAuto() if solver == "auto" else SOLVERS.get(solver), reuse=reuse)
    SOLVERS.declared(work.solver, "admit")(len(problem))
    return replace(problem, positive_cost=positive_cost(criterion), threshold=0.0), criterion, work


def _limited(param: Parameter, bounds: Any, started: bool) -> Parameter:
    """Apply the caller's bounds to a parameter. Those for sigma² are given on sigma."""
    name, power = ("sigma", 2) if param.name == "sigma2" else (param.name, 1)
    if name not in bounds:
        return param
    ends = list(bounds[name]) if np.iterable(bounds[name]) else []
    if len(ends) != 2 or positive(name, ends[0], " in bounds") > positive(name, ends[1]):
        raise InputError(f"the bounds of {name} must be (low, high), not {bounds[name]!r}")
    low, high = (math.log(end**power / param.unit) for end in ends)
    if started and not low - 1e-12 <= param.start <= high + 1e-12:
        raise InputError(f"start lies outside the bounds of {name}: move it, or widen those")
    return replace(param, start=min(max(param.start, low), high), low=low, high=high)


def _coordinates(problem: Task, start: Any, bounds: Any) -> Coordinates:
    names = [param.name.removesuffix("2") for param in parameters(problem, {}, {})]
    for argument, given in (("start", start), ("bounds", bounds)):
        if not (isinstance(given, Mapping) and set(given) <= set(names)):
            raise InputError(f"{argument} must be a dict with some of {listing(names)}: {given!r}")
    first = hyperparameters(start, " in start")
    free = parameters(problem, {}, {"C": 1.0, "sigma2": 1.0} | first)
    return Coordinates([_limited(param, bounds, param.name in first) for param in free], {})


def select(
    X: ArrayLike,
    y: ArrayLike,
    *,
    beta: float = 1.0,
    criterion: str | Criterion = "fbeta_bound",
    optimizer: str | Optimizer = "auto",
    solver: str | Solver = "auto",
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    reuse_solutions: bool = True,
    kernel: str | Kernel = "rbf",
    loss: str = "squared_hinge",
) -> Selection:
    """The paper's algorithm: solve OP3 and OP4, update C and sigma, and repeat.

    All rows are used as given, with no scaling, merging or subsample. y holds -1 and +1.
    A criterion that counts errors counts them at the threshold 0.

    Parameters
    ----------
    optimizer : str or Optimizer
        "auto" is the paper's ``BFGS(epsilon=1e-6)``. It is ``BFGS()`` for the span criterion, and
        a grid for one that has no gradient.
    start : dict, optional
        "C" and "sigma". Each is 1 by default, as in the paper.
    bounds : dict, optional
        (low, high) for "C" and "sigma". By default, the wide limits in docs/method.md.
    beta, criterion, solver, reuse_solutions, kernel, loss
        As in `fbeta.FBetaSVC`.

    Returns
    -------
    Selection
        Each of its ``points`` has ``alpha``, ``intercept``, ``sphere`` and ``radius2``, and a
        ``decision_function``.

    Warns
    -----
    FBetaWarning
        If the selected SVM is degenerate, as the paper's loss often makes it.
    """
    problem = Task.from_arrays(X, y, 1.0, 1.0, beta, kernel, loss)[0]
    problem, criterion, work = _checked_method(problem, criterion, solver, bool(reuse_solutions))
    if criterion.has_gradient:
        memory.require(4 * len(problem) ** 2, f"a search on {len(problem):,} rows", "give fewer")
        # The span criterion jumps a little at every step, so it would never meet the paper's rule.
        if optimizer == "auto" and not isinstance(criterion, Span):
            optimizer = BFGS(epsilon=PAPERS_EPSILON)
    optimizer = choose_optimizer(optimizer, criterion)
    coordinates = _coordinates(problem, start or {}, bounds or {})
    with threads.limit(threads.count(-1)), interruptible():
        found, fit, residual = _run(
            problem, criterion, optimizer, coordinates, work, {}, feature_names(X)
        )
        accepted = leave_out(fit).values > 0
        degenerate = degeneracy(problem, fit.theta, accepted)
    if degenerate:
        kind, figures = degenerate
        warnings.warn(DEGENERATE[kind].format(**figures, remedy=_REMEDY), FBetaWarning, 2)
    if residual:
        warnings.warn(SOLVER_WARNING.format(residual=residual), ConvergenceWarning, 2)
    if not found.converged:
        warnings.warn(SEARCH_WARNING.format(reason=found.reason), ConvergenceWarning, 2)
    return replace(found, converged=found.converged and not residual)


def _checked(derivatives: Mapping[str, ArrayLike], problem: Task) -> dict[str, Array]:
    if derivatives and problem.metric.has_columns:
        raise InputError('derivatives are those of a kernel matrix: give kernel="precomputed"')
    found = {name: np.asarray(dK, dtype=float) for name, dK in derivatives.items()}
    for name, dK in found.items():
        fits = name != "C" and dK.shape == (len(problem),) * 2
        if not (fits and np.allclose(dK, dK.T, 0, 1e-6 * np.abs(dK).max())):
            raise InputError(
                f"derivatives[{name!r}] must be a symmetric matrix like the kernel's, by a "
                "parameter other than C"
            )
    return found


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    criterion: str | Criterion = "auto",
    kernel: str | Kernel = "rbf",
    loss: str = "squared_hinge",
    solver: str | Solver = "auto",
    start: Point | None = None,
    derivatives: Mapping[str, ArrayLike] | None = None,
) -> Point:
    """One criterion at one point. X and y are as in `select`, and the rest as in `fbeta.FBetaSVC`.

    Parameters
    ----------
    start : Point, optional
        An earlier one on the same rows, from whose solutions the solver starts.
    derivatives : dict, optional
        If X is a kernel matrix, with ``kernel="precomputed"``: its derivative by each parameter.

    Returns
    -------
    Point
        With ``value``, ``alpha``, ``intercept``, ``sphere`` and ``radius2``. If the criterion has
        a ``gradient``, that is by "C", and by "sigma2" or the names in ``derivatives``.

    Raises
    ------
    SolverError
        If the solver does not converge.
    """
    problem, theta = Task.from_arrays(X, y, C, sigma, beta, kernel, loss)
    problem, criterion, work = _checked_method(problem, criterion, solver, False)
    given = _checked(derivatives or {}, problem)
    if start is not None:
        if not isinstance(start, Point) or start.alpha is None or len(start.alpha) != len(problem):
            raise InputError("start must be a point that evaluate or select gave for these rows")
        solutions = {"op3": start.alpha, "op4": start.sphere}
        work.starts = {key: (start.C, x) for key, x in solutions.items() if x is not None}
    # With every hyperparameter fixed, a grid has one point.
    with threads.limit(threads.count(-1)), interruptible():
        found, _, residual = _run(
            problem, criterion, Grid(), Coordinates([], theta), work, given, feature_names(X)
        )
    if residual:
        raise SolverError(
            f"the solver stopped at a residual of {residual:.1e}: scale the features, "
            "lower C, or try another solver"
        )
    return found.best
