"""The search: a criterion and an optimiser, joined by coordinates and warm starts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fbeta.kernels.base import Parameter
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Strategy
from fbeta.selection.coordinates import Coordinates, parameters
from fbeta.selection.criteria import Span
from fbeta.selection.methods import record
from fbeta.selection.objectives import OnAllRows
from fbeta.selection.task import Task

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
