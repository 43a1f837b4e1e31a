"""The search on all rows: what an optimiser minimises, and one run of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Criterion, Optimizer, Point, Selection, Stop, Strategy
from fbeta.selection.coordinates import Coordinates, parameters
from fbeta.selection.criteria import CRITERIA, Span
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import Workspace

#: A loss counts as flat if it is above this share of the loss of a constant.
FLAT = 0.9
#: The spacing, in log sigma², of the narrower widths that are tried when the loss is flat.
_WIDTH_STEP = 2.0


class Objective:
    """An optimiser's `LossFunction`, which records every point that is tried.

    ``judge`` evaluates some hyperparameters. It raises `SolverError` if no SVM can be trained
    there, and the loss is then infinite.
    """

    def __init__(self, judge: Callable[[dict[str, Any]], Point]) -> None:
        self.judge, self.coordinates = judge, Coordinates([], {})
        self.points: list[Point] = []
        #: The coordinates that the last descent tried.
        self.path: list[Array] = []
        self.failure = SolverError("the criterion was not finite at any point tried")

    def _recorded(self, theta: Theta, point: Point) -> Point:
        return point

    def at(self, theta: dict[str, Any]) -> Point:
        try:
            point = self.judge(theta)
        except SolverError as error:
            self.failure, point = error, Point(theta, math.inf, None, 0)
        self.points.append(self._recorded(theta, point))
        progress.pulse(f"C={theta['C']:.3g}, loss={self.points[-1].value:.5g}", evaluations=1)
        return point

    def __call__(self, u: Array) -> tuple[float, Array]:
        self.path.append(u.copy())
        point = self.at(self.coordinates.theta(u))
        return point.value, self.coordinates.slope(point.parameters, point.gradient)

    def descend(self, optimizer: Optimizer, coordinates: Coordinates, start: Array) -> Stop:
        """Run the optimiser: on the parameters' logarithms, unless it asks for their values."""
        self.coordinates, self.path = coordinates, []
        box = start, coordinates.low, coordinates.high
        if OPTIMIZERS.declared(optimizer, "logarithmic"):
            return optimizer.minimize(self, *box)

        def by_values(values: Array) -> tuple[float, Array]:
            loss, slope = self(np.log(values / coordinates.units) / coordinates.paces)
            return loss, slope / coordinates.paces / values

        return optimizer.minimize(by_values, *map(coordinates.values, box))

    @property
    def least(self) -> float:
        return min((point.value for point in self.points), default=math.inf)

    @property
    def best(self) -> Point:
        if self.least == math.inf:
            raise self.failure
        return min(self.points, key=lambda point: point.value)

    def selection(self, criterion: str, optimizer: str, stop: Stop, rows: int) -> Selection:
        points = tuple(self.points)
        work = len(points), sum(point.iterations for point in points)
        reason = stop.reason + self.coordinates.bounds_reached(self.best.parameters)
        return Selection(
            points, self.best, criterion, optimizer, reason, stop.converged, rows, *work
        )


def point_of(criterion: Criterion, fit: CriterionFit, coordinates: Coordinates) -> Point:
    """Evaluate a criterion on a fit, with the penalties of the coordinates."""
    loss = criterion(fit)
    if not all(np.isfinite(part).all() for part in (loss.value, *(loss.gradient or {}).values())):
        raise SolverError("the criterion is not finite here: scale the features, or lower C")
    loss = coordinates.penalised(fit.theta, loss)
    return Point(dict(fit.theta), float(loss.value), loss.gradient, fit.iterations)


class OnAllRows(Objective):
    """A criterion of the SVM on all rows. ``fit`` is the SVM at the best point."""

    fit: ExactFit

    def __init__(self, problem: Task, criterion: Criterion, work: Workspace) -> None:
        super().__init__(self._judge)
        self.problem, self.criterion, self.work = problem, criterion, work
        self.residual = self.worst_residual = 0.0

    def _judge(self, theta: Theta) -> Point:
        fit = CriterionFit(self.problem.at(theta), theta, self.work)
        try:
            point = point_of(self.criterion, fit, self.coordinates)
        finally:
            self.residual = max(self.residual, fit.residual)
            self.worst_residual = max(self.worst_residual, fit.worst_residual)
        if point.value < self.least:
            self.fit = fit
        return point


def search(problem: Task, strategy: Strategy, more: Sequence[Parameter] = ()) -> Choice:
    """Run the optimiser on all rows, over C, the kernel's parameters, and any ``more``."""
    objective = OnAllRows(problem, strategy.criterion, strategy.workspace())
    optimizer = strategy.optimizer
    free = [*parameters(problem, strategy.fixed, strategy.start), *more]
    # With nothing free, one point is still evaluated, so that kernels can be compared.
    free = free or [Parameter("C", strategy.fixed["C"], 0, 0, 0)]
    coordinates = Coordinates(free, strategy.fixed, problem.rare.sum())
    stop = objective.descend(optimizer, coordinates, coordinates.start)
    by_span = optimizer.needs_gradient and isinstance(strategy.criterion, Span) and not more
    if by_span and (narrower := _narrower_start(objective, coordinates)) is not None:
        stop = objective.descend(optimizer, coordinates, narrower)
    objective.work.last = None
    names = CRITERIA.name_of(strategy.criterion), OPTIMIZERS.name_of(optimizer)
    selection, fit = objective.selection(*names, stop, len(problem)), objective.fit
    choice = Choice(fit.problem, fit.theta, selection, fit)
    return replace(choice, residual=objective.residual, worst_residual=objective.worst_residual)


def _narrower_start(objective: OnAllRows, coordinates: Coordinates) -> Array | None:
    """Return a start at a narrower kernel, if the loss is flat and that lowers it.

    Fine structure leaves no trace in the gradient at a wide kernel.
    """
    is_flat = FLAT * objective.problem.null_loss < objective.least < math.inf
    if not (is_flat and "sigma2" in coordinates.at):
        return None
    place, found = coordinates.at["sigma2"].start, None
    to_beat = objective.problem.chance_ratio * objective.least
    for width in np.arange(-_WIDTH_STEP, coordinates.low[place], -_WIDTH_STEP):
        u = coordinates.start.copy()
        u[place] = width
        if (value := objective(u)[0]) < to_beat:
            found, to_beat = u, value
    return found
