"""The search: a criterion and an optimiser, joined by coordinates and warm starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import SolverError
from fbeta.kernels.base import Kernel, Parameter
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Criterion, Loss, Method, Objective, Point
from fbeta.selection.coordinates import Coordinates, parameters
from fbeta.selection.criteria import Span
from fbeta.selection.methods import choose_criterion, positive_cost, record
from fbeta.solvers import SOLVERS, Solver
from fbeta.svm.builders import plain_problem
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.problem import BinaryProblem

#: A loss is flat if it is above this share of what no features at all would leave.
FLAT = 0.9
#: Other widths are tried so far apart in log sigma².
_SCALE_STEP = 2.0


def checked(loss: Loss) -> Loss:
    if not all(np.isfinite(part).all() for part in (loss.value, *(loss.gradient or {}).values())):
        raise SolverError("the criterion is not finite here: scale the features, or lower C")
    return loss


class Trials:
    """A criterion at point after point. ``fit`` is the machine at the best of them."""

    fit: DualFit

    def __init__(self, problem: BinaryProblem, criterion: Criterion, work: Workspace) -> None:
        self.problem, self.criterion, self.work = problem, criterion, work
        self.points: list[Point] = []
        self.residual = self.worst = 0.0
        self.failure = SolverError("the criterion was not finite at any point tried")

    @property
    def least(self) -> float:
        return min((point.value for point in self.points), default=math.inf)

    def at(self, theta: dict[str, Any], coordinates: Coordinates | None = None) -> Point:
        """The criterion at one point, which is recorded. It is infinite where a solver fails."""
        fit = DualFit(self.problem.at(theta), theta, self.work)
        try:
            loss = checked(self.criterion(fit))
            loss = coordinates.pulled(theta, loss) if coordinates else loss
        except SolverError as error:
            self.failure, loss = error, Loss(math.inf)
        if loss.value < self.least:
            self.fit = fit
        self.points.append(point := Point(theta, float(loss.value), loss.gradient, fit.iterations))
        self.residual = max(self.residual, fit.residual)
        self.worst = max(self.worst, fit.worst)
        progress.pulse(f"C={point.C:.3g}, loss={point.value:.5g}", evaluations=1)
        return point


def search(problem: BinaryProblem, method: Method, more: Sequence[Parameter] = ()) -> Choice:
    """One run of the optimiser on all rows, over C, the kernel's parameters, and any ``more``."""
    trials = Trials(problem, method.criterion, method.workspace())
    optimizer = method.optimizer
    free = [*parameters(problem, method.fixed, method.start), *more]
    # A search of one point still compares the candidates.
    free = free or [Parameter("C", method.fixed["C"], 0, 0, 0)]
    coordinates = Coordinates(free, method.fixed, problem.rare.sum())

    def objective(u: Array) -> tuple[float, Array]:
        point = trials.at(coordinates.theta(u), coordinates)
        return point.value, coordinates.slope(point.parameters, point.gradient)

    stop = optimizer.minimize(objective, coordinates.start, coordinates.low, coordinates.high)
    by_span = optimizer.needs_gradient and isinstance(method.criterion, Span) and not more
    if by_span and (narrower := _narrower(trials, coordinates, objective)) is not None:
        stop = optimizer.minimize(objective, narrower, coordinates.low, coordinates.high)
    trials.work.last = None
    if trials.least == math.inf:
        raise trials.failure
    points, fit = tuple(trials.points), trials.fit
    best = min(points, key=lambda point: point.value)
    spent = sum(p.iterations for p in points)
    selection = record(method, points, best, stop, len(problem), len(points), spent)
    return Choice(
        fit.problem, fit.theta, selection, fit, residual=trials.residual, worst=trials.worst
    )


def _narrower(trials: Trials, coordinates: Coordinates, objective: Objective) -> Array | None:
    """A start at a narrower kernel, if the loss is flat and that lowers it.

    Fine structure leaves no trace in the gradient at a wide kernel.
    """
    flat = FLAT * trials.problem.blind_loss < trials.least < math.inf
    if not (flat and "sigma2" in coordinates.at):
        return None
    place = coordinates.at["sigma2"].start
    found = None
    to_beat = trials.problem.luck * trials.least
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
    trials = Trials(problem, chosen, Workspace(SOLVERS.get(solver), reuse=False))
    point = trials.at(theta)
    if point.value == math.inf:
        raise trials.failure
    if trials.residual:
        raise SolverError(
            f"the solver stopped at a residual of {trials.residual:.1e}: scale the features, "
            "lower C, or try another solver"
        )
    return point
