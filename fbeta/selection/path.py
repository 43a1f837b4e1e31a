"""Selecting C for a sparse linear machine, by folds on all rows.

The best C of a subsample is far from that of all rows, and each fit is cheap from the one before.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, LossFunction, Point, Selection, Stop
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.left_out import Calibration
from fbeta.selection.search import Judged, Objective
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, Task, at_full_size, split_values
from fbeta.svm.sparse import SparseFit

#: log C moves by this much, at most so often, while the loss falls by this share.
_STRIDE, _MOST_STEPS, _PROGRESS = math.log(3), 12, 0.005
#: So many left-out cases of the rarer class are enough to compare two values of C.
_ENOUGH = 10_000
#: Of so many values, a mean square beyond this many times the lower quartile is a few columns'.
_SAMPLED, _FAR_LARGER = 100_000, 30


class _Strides:
    """An optimiser of one coordinate: even steps up, or else down, while they gain."""

    needs_gradient = False

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        best, least = start, objective(start)[0]
        for stride in (_STRIDE, -_STRIDE):
            while low <= (u := best + stride) <= high:
                if (loss := objective(u)[0]) > (1 - _PROGRESS) * least:
                    break
                best, least = u, loss
            else:
                return Stop("C was still moving", False)
            if best is not start:
                break
        return Stop(f"a further step gained under {_PROGRESS:.1%}", True)


def search_path(problem: Task, start: Theta) -> Choice:
    splits = problem.units.splits(problem.y, problem.seed, FOLDS)
    if problem.units.periods:  # The last splits are the most like the machine on all rows.
        splits.reverse()
    # Each C is judged on so many folds. The rest are trained at the best C alone.
    judges = math.ceil(len(splits) * min(1, _ENOUGH / problem.rare_cases))
    objective = OnFolds(problem, splits[:judges])
    first = start.get("C", 1 / float(_length(problem) * problem.weight.mean()))
    reach = (_MOST_STEPS + 0.5) * _STRIDE
    coordinates = Coordinates([Parameter("C", first, 0.0, -reach, reach)], {})
    progress.stage(f"searching on {len(problem):,} rows")
    stop = objective.descend(_Strides(), coordinates, coordinates.start)
    points, best = tuple(objective.points), objective.best
    fit, values = SparseFit(problem, best.parameters, objective.starts), objective.values[best]
    if judges < len(splits):
        _finish(fit, dict(list(enumerate(splits))[judges:]), values)
    values = at_full_size(SparseFit(problem, fit.theta, dict(fit.starts)), splits, values)
    counts = len(problem), len(points), sum(point.iterations for point in points)
    selection = Selection(points, best, "cv", "path", stop.reason, stop.converged, *counts)
    return Choice(problem, fit.theta, selection, fit, problem.left_out(values))


def _length(problem: Task) -> float:
    """A row's squared length, but not that of a few large columns.

    At the C that suits those, the others count for nothing, and the loss is flat.
    """
    squares = problem.rows.X.data[:: 1 + problem.rows.X.nnz // _SAMPLED] ** 2
    if not (squares := squares[squares > 0]).size:
        return 1.0
    typical = min(squares.mean(), _FAR_LARGER * np.quantile(squares, 0.25))
    return float(typical * problem.rows.X.nnz / len(problem))


def _finish(fit: SparseFit, splits: dict[int, Split], values: Array) -> None:
    """Train the machine on all rows and these folds, side by side from the same start."""
    start = dict(fit.starts)

    def train(fold: int | None) -> Array:
        if fold is None:
            return fit.values
        return SparseFit(fit.problem, fit.theta, dict(start)).refit(splits[fold].train, fold)

    for split, refitted in zip(
        splits.values(), threads.each(train, [None, *splits])[1:], strict=True
    ):
        values[split.held] = refitted[split.held]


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
