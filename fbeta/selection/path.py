"""Selecting C for a sparse linear SVM, by cross-validation along a regularisation path.

The best C of a subsample is far from that of all rows, so all rows are used. Each fit is cheap,
since it starts from the one before.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, Array
from fbeta.selection.base import Choice, Point, Stop
from fbeta.selection.left_out import Calibration
from fbeta.selection.search import Objective
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, Fit, Task, split_values
from fbeta.svm.sparse import SparseFit

#: C is multiplied or divided by this factor, while that lowers the loss by ``_MIN_GAIN``.
_C_FACTOR = 3
_MIN_GAIN = 0.005
_MAX_STEPS = 12
#: This many left-out cases of the minority class are enough to compare two values of C.
_ENOUGH_CASES = 10_000
#: If the mean square exceeds its lower quartile by this factor, a few columns dominate it.
_DOMINANCE = 30


def search_path(problem: Task, start: Theta) -> Choice:
    splits = problem.units.splits(problem.y, problem.seed, FOLDS)
    if problem.units.periods:  # The last splits are the most like the SVM on all rows.
        splits.reverse()
    # Each C is judged on the first folds. The rest are trained at the best C alone.
    judges = math.ceil(len(splits) * min(1, _ENOUGH_CASES / problem.rare_cases))
    starts, tried = dict[Hashable, Any](), dict[Point, Array]()

    def log_loss(theta: Theta) -> Point:
        fit = SparseFit(problem, theta, starts)
        values = split_values(fit, splits[:judges])
        left_out = problem.left_out(values, held := ~np.isnan(values))
        logits = Calibration.of(left_out).logits(left_out.values)
        loss = np.average(np.logaddexp(0, -problem.y[held] * logits), weights=left_out.weight)
        tried[point := Point(dict(theta), float(loss), None, fit.iterations)] = values
        return point

    progress.stage(f"searching on {len(problem):,} rows")
    objective = Objective(log_loss)
    stop = _walk(objective, start.get("C", 1 / float(_length(problem) * problem.weight.mean())))
    selection = objective.selection("cv", "path", stop, len(problem))
    fit, values = SparseFit(problem, selection.best.parameters, starts), tried[selection.best]
    if judges < len(splits):
        _train_other_folds(fit, splits, judges, values)
    values = _at_full_size(SparseFit(problem, fit.theta, dict(starts)), splits, values)
    return Choice(problem, fit.theta, selection, fit, problem.left_out(values))


def _walk(objective: Objective, C: float) -> Stop:
    """Step up from C while that gains, or else down."""
    first = best = objective.at({"C": C})
    for factor in (_C_FACTOR, 1 / _C_FACTOR):
        for _ in range(_MAX_STEPS):
            if (point := objective.at({"C": best.C * factor})).value > (1 - _MIN_GAIN) * best.value:
                break
            best = point
        else:
            return Stop("C was still moving", False)
        if best is not first:
            break
    return Stop(f"a further step gained under {_MIN_GAIN:.1%}", True)


def _length(problem: Task) -> float:
    """Return a row's typical squared length, without the part of a few large columns.

    At the C that suits those columns, the others count for nothing, and the loss is flat.
    """
    X = problem.rows.X
    squares = X.data[:: 1 + X.nnz // LARGE_SAMPLE_ROWS] ** 2
    if not (squares := squares[squares > 0]).size:
        return 1.0
    typical = min(squares.mean(), _DOMINANCE * np.quantile(squares, 0.25))
    return float(typical * X.nnz / len(problem))


def _train_other_folds(fit: SparseFit, splits: list[Split], first: int, values: Array) -> None:
    """Train the folds from the ``first`` on, beside the SVM on all rows, and fill in ``values``."""
    start = dict(fit.starts)

    def train(fold: int) -> None:
        if fold == len(splits):
            fit.solution  # noqa: B018  It is computed now, and kept.
        else:
            train, held = splits[fold]
            values[held] = SparseFit(fit.problem, fit.theta, dict(start)).refit(train, fold)[held]

    threads.each(train, [len(splits), *range(first, len(splits))])


def _at_full_size(fit: Fit, splits: Sequence[Split], values: Array) -> Array:
    """Stretch the folds' values to the scale of the SVM on all rows.

    That SVM knows more words than a fold's does, and so scores further out. Training two folds on
    still fewer rows shows how the spread grows with the rows, and this extrapolates it.
    """
    following = [*splits[1:], splits[0]]
    fewer = [
        Split(own.train & ~other.held, own.held)
        for own, other in zip(splits, following[:2], strict=False)
    ]
    lower = split_values(fit, fewer, "fewer")
    known = ~np.isnan(lower)
    small, large = (np.mean([split.train.mean() for split in own]) for own in (fewer, splits))
    if not (0 < small < large and lower[known].std() and values[known].std()):
        return values
    onward = min(np.log(large) / np.log(small / large), 1)
    stretch = (values[known].std() / lower[known].std()) ** onward
    shift = (values[known].mean() - lower[known].mean()) * onward
    return values.mean() + shift + stretch * (values - values.mean())
