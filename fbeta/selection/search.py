"""The search: a criterion and an optimiser, joined by coordinates and warm starts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import SolverError
from fbeta.kernels.base import Kernel, Parameter
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Criterion, Point, Strategy
from fbeta.selection.coordinates import Coordinates, parameters
from fbeta.selection.criteria import Span
from fbeta.selection.methods import choose_criterion, positive_cost, record
from fbeta.selection.objectives import OnAllRows
from fbeta.solvers import SOLVERS, Solver
from fbeta.svm.builders import plain_problem
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import BinaryProblem

#: A loss is flat if it is above this share of what no features at all would leave.
FLAT = 0.9
#: Other widths are tried so far apart in log sigma².
_SCALE_STEP = 2.0


def search(problem: BinaryProblem, strategy: Strategy, more: Sequence[Parameter] = ()) -> Choice:
    """One run of the optimiser on all rows, over C, the kernel's parameters, and any ``more``."""
    objective = OnAllRows(problem, strategy.criterion, strategy.workspace())
    optimizer = strategy.optimizer
    free = [*parameters(problem, strategy.fixed, strategy.start), *more]
    # A search of one point still compares the candidates.
    free = free or [Parameter("C", strategy.fixed["C"], 0, 0, 0)]
    coordinates = Coordinates(free, strategy.fixed, problem.rare.sum())
    stop = objective.descend(optimizer, coordinates, coordinates.start)
    by_span = optimizer.needs_gradient and isinstance(strategy.criterion, Span) and not more
    if by_span and (narrower := _narrower(objective, coordinates)) is not None:
        stop = objective.descend(optimizer, coordinates, narrower)
    objective.work.last = None
    points, best, fit = tuple(objective.points), objective.best, objective.fit
    spent = sum(point.iterations for point in points)
    selection = record(strategy, points, best, stop, len(problem), len(points), spent)
    return Choice(
        fit.problem, fit.theta, selection, fit, residual=objective.residual, worst=objective.worst
    )


def _narrower(objective: OnAllRows, coordinates: Coordinates) -> Array | None:
    """A start at a narrower kernel, if the loss is flat and that lowers it.

    Fine structure leaves no trace in the gradient at a wide kernel.
    """
    flat = FLAT * objective.problem.blind_loss < objective.least < math.inf
    if not (flat and "sigma2" in coordinates.at):
        return None
    place = coordinates.at["sigma2"].start
    found = None
    to_beat = objective.problem.luck * objective.least
    for width in np.arange(-_SCALE_STEP, coordinates.low[place], -_SCALE_STEP):
        u = np.where(np.arange(len(coordinates.start)) == place, width, coordinates.start)
        if (value := objective(u)[0]) < to_beat:
            found, to_beat = u, value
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
) -> Point:
    """One criterion at one point.

    X is used as given, and y holds -1 and +1. The rest is as in `fbeta.FBetaSVC`.

    Returns
    -------
    Point
        With ``value``, and ``gradient["C"]`` and ``gradient["sigma2"]`` if the criterion has them.

    Raises
    ------
    SolverError
        If the solver does not converge.
    """
    problem, theta = plain_problem(X, y, C, sigma, beta, kernel, loss)
    chosen = choose_criterion(criterion, problem.has_span)
    problem = replace(problem, positive_cost=positive_cost(chosen))
    objective = OnAllRows(problem, chosen, Workspace(SOLVERS.get(solver), reuse=False))
    objective.at(theta)
    point = objective.best
    if objective.residual:
        raise SolverError(
            f"the solver stopped at a residual of {objective.residual:.1e}: scale the features, "
            "lower C, or try another solver"
        )
    return point
