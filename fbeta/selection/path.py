"""Selecting C for a sparse linear machine, by folds on all rows.

The best C of a subsample is far from that of all rows, and each fit is cheap from the one before.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from fbeta.data.units import Split
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import FOLDS, at_full_size, split_values
from fbeta.kernels.base import Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Point, Selection
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: C moves by this factor, at most so often, while the loss falls by this share.
_FACTOR, _MOST_STEPS, _PROGRESS = 3.0, 12, 0.005
#: So many left-out cases of the rarer class are enough to compare two values of C.
_ENOUGH = 10_000
#: Of so many values, a mean square beyond this many times the lower quartile is a few columns'.
_SAMPLED, _FAR_LARGER = 100_000, 30


def search_path(problem: BinaryProblem, start: Theta) -> Choice:
    """The loss is the log loss of the left-out values under their sigmoid."""
    starts = dict[Hashable, Any]()
    splits = problem.units.splits(problem.y, problem.seed, FOLDS)
    if problem.units.periods:  # The last splits are the most like the machine on all rows.
        splits.reverse()
    # Each C is judged on so many folds. The rest are trained at the best C alone.
    judges = math.ceil(len(splits) * min(1, _ENOUGH / problem.rare_cases))
    tried: dict[Point, Array] = {}

    def at(C: float) -> Point:
        fit = SparseFit(problem, {"C": C}, starts)
        values = split_values(fit, splits[:judges])
        point = Point({"C": C}, _log_loss(problem, values), None, fit.iterations)
        tried[point] = values
        progress.pulse(f"C={C:.3g}, loss={point.value:.5g}", evaluations=1)
        return point

    progress.stage(f"searching on {len(problem):,} rows")
    best = first = at(start.get("C", 1 / float(_length(problem) * problem.weight.mean())))
    for factor in (_FACTOR, 1 / _FACTOR):
        for _ in range(_MOST_STEPS if best is first else 0):
            if (point := at(best.C * factor)).value > (1 - _PROGRESS) * best.value:
                break
            best = point
    best = min(tried, key=lambda point: point.value)
    points = tuple(tried)
    fit = SparseFit(problem, best.parameters, starts)
    values = tried[best]
    if judges < len(splits):
        _finish(fit, dict(list(enumerate(splits))[judges:]), values)
    values = at_full_size(SparseFit(problem, fit.theta, dict(starts)), splits, values)
    ended = len(points) <= _MOST_STEPS or best is not points[-1]
    stop = f"a further step gained under {_PROGRESS:.1%}" if ended else "C was still moving", ended
    counts = len(problem), len(points), sum(point.iterations for point in points)
    selection = Selection(points, best, "cv", "path", *stop, *counts)
    return Choice(problem, fit.theta, selection, fit, LeftOut.of(problem, values))


def _length(problem: BinaryProblem) -> float:
    """A row's squared length, but not that of a few large columns.

    At the C that suits those, the others count for nothing, and the loss is flat.
    """
    squares = problem.rows.X.data[:: 1 + problem.rows.X.nnz // _SAMPLED] ** 2
    if not (squares := squares[squares > 0]).size:
        return 1.0
    typical = min(squares.mean(), _FAR_LARGER * np.quantile(squares, 0.25))
    return float(typical * problem.rows.X.nnz / len(problem))


def _log_loss(problem: BinaryProblem, values: Array) -> float:
    left_out = LeftOut.of(problem, values, held := ~np.isnan(values))
    a, b = left_out.sigmoid
    losses = np.logaddexp(0, -problem.y[held] * (a * left_out.values + b))
    return float(np.average(losses, weights=left_out.weight))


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
