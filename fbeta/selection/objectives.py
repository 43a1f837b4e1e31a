"""What an optimiser minimises: a loss on all rows, on folds, or in batches.py on batches."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Theta
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Criterion, Optimizer, Point, Stop
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.left_out import Calibration
from fbeta.selection.methods import OPTIMIZERS
from fbeta.selection.task import ExactFit, Task
from fbeta.selection.units import Split
from fbeta.selection.validation import split_values
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.sparse import SparseFit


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


class OnFolds(Objective):
    """The log loss of a sparse linear machine's left-out values, under their sigmoid."""

    def __init__(self, problem: Task, splits: Sequence[Split]) -> None:
        super().__init__()
        self.problem, self.splits = problem, splits
        #: Each fold's last solution, and each point's left-out values.
        self.starts: dict[Hashable, Any] = {}
        self.values: dict[Point, Array] = {}

    def _judge(self, theta: Theta) -> Judged:
        fit = SparseFit(self.problem, theta, self.starts)
        values = split_values(fit, self.splits)
        left_out = self.problem.left_out(values, held := ~np.isnan(values))
        logits = Calibration.of(left_out).logits(left_out.values)
        loss = np.average(np.logaddexp(0, -self.problem.y[held] * logits), weights=left_out.weight)
        self.values[point := Point(dict(theta), float(loss), None, fit.iterations)] = values
        return Judged(point, point.value, np.zeros(1))
