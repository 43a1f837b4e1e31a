"""What an optimiser minimises: a loss on all rows, on folds, or in batches.py on batches."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Criterion, Optimizer, Point, Selection, Stop, Strategy
from fbeta.selection.coordinates import Coordinates, parameters
from fbeta.selection.criteria import CRITERIA, Span
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import DualFit, Workspace


class Judged(NamedTuple):
    """What is recorded of a point, and what the optimiser is told: a loss and its slope."""

    point: Point
    loss: float
    slope: Array


class Objective:
    """A `LossFunction` that keeps every point that is tried. A subclass has `_judge`."""

    def __init__(self) -> None:
        self.coordinates = Coordinates([], {})
        self.points: list[Point] = []
        #: The coordinates that the last descent tried.
        self.path: list[Array] = []
        self.failure = SolverError("the criterion was not finite at any point tried")

    def _judge(self, theta: dict[str, Any]) -> Judged:
        """It raises `SolverError` if no machine can be trained there."""
        raise NotImplementedError

    def _recorded(self, theta: dict[str, Any]) -> dict[str, Any]:
        return theta

    def at(self, theta: dict[str, Any]) -> Judged:
        """The loss is infinite where a solver fails."""
        try:
            judged = self._judge(theta)
        except SolverError as error:
            self.failure, failed = error, Point(self._recorded(theta), math.inf, None, 0)
            judged = Judged(failed, math.inf, self.coordinates.slope(theta, None))
        self.points.append(judged.point)
        progress.pulse(f"C={theta['C']:.3g}, loss={judged.point.value:.5g}", evaluations=1)
        return judged

    def __call__(self, u: Array) -> tuple[float, Array]:
        self.path.append(u.copy())
        return self.at(self.coordinates.theta(u))[1:]

    def descend(self, optimizer: Optimizer, coordinates: Coordinates, start: Array) -> Stop:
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

    def _by_criterion(self, criterion: Criterion, fit: ExactFit) -> Judged:
        loss = criterion(fit)
        if not all(
            np.isfinite(part).all() for part in (loss.value, *(loss.gradient or {}).values())
        ):
            raise SolverError("the criterion is not finite here: scale the features, or lower C")
        loss = self.coordinates.pulled(fit.theta, loss)
        point = Point(dict(fit.theta), float(loss.value), loss.gradient, fit.iterations)
        return Judged(point, point.value, self.coordinates.slope(fit.theta, loss.gradient))


class OnAllRows(Objective):
    """A criterion of the machine on all rows. ``fit`` is the machine at the best point."""

    fit: ExactFit

    def __init__(self, problem: Task, criterion: Criterion, work: Workspace) -> None:
        super().__init__()
        self.problem, self.criterion, self.work = problem, criterion, work
        self.residual = self.worst_residual = 0.0

    def _machine(self, theta: Theta) -> ExactFit:
        return DualFit(self.problem.at(theta), theta, self.work)

    def _judge(self, theta: dict[str, Any]) -> Judged:
        fit = self._machine(theta)
        try:
            judged = self._by_criterion(self.criterion, fit)
        finally:
            self.residual = max(self.residual, fit.residual)
            self.worst_residual = max(self.worst_residual, fit.worst_residual)
        if judged.loss < self.least:
            self.fit = fit
        return judged


#: A loss is flat if it is above this share of what no features at all would leave.
FLAT = 0.9
#: Other widths are tried so far apart in log sigma².
_SCALE_STEP = 2.0


def search(problem: Task, strategy: Strategy, more: Sequence[Parameter] = ()) -> Choice:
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
    counts = len(problem), len(points), sum(point.iterations for point in points)
    selection = record(strategy.criterion, optimizer, points, best, stop, *counts)
    choice = Choice(fit.problem, fit.theta, selection, fit)
    return replace(choice, residual=objective.residual, worst_residual=objective.worst_residual)


def _narrower(objective: OnAllRows, coordinates: Coordinates) -> Array | None:
    """A start at a narrower kernel, if the loss is flat and that lowers it.

    Fine structure leaves no trace in the gradient at a wide kernel.
    """
    flat = FLAT * objective.problem.null_loss < objective.least < math.inf
    if not (flat and "sigma2" in coordinates.at):
        return None
    place = coordinates.at["sigma2"].start
    found = None
    to_beat = objective.problem.chance_ratio * objective.least
    for width in np.arange(-_SCALE_STEP, coordinates.low[place], -_SCALE_STEP):
        u = np.where(np.arange(len(coordinates.start)) == place, width, coordinates.start)
        if (value := objective(u)[0]) < to_beat:
            found, to_beat = u, value
    return found


def record(
    criterion: Criterion,
    optimizer: Optimizer,
    points: tuple[Point, ...],
    best: Point,
    stop: Stop,
    *counts: int,
) -> Selection:
    """``counts`` are those of rows, evaluations and iterations."""
    names = CRITERIA.name_of(criterion), OPTIMIZERS.name_of(optimizer)
    return Selection(points, best, *names, stop.reason, stop.converged, *counts)
