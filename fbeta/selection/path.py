"""Selecting C for a sparse linear machine, by folds on all rows.

The best C of a subsample is far from that of all rows, and each fit is cheap from the one before.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import FOLDS, split_values
from fbeta.kernels.base import Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Point, Selection
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: C moves by this factor, at most so often, while the loss falls by this share.
_FACTOR, _MOST_STEPS, _PROGRESS = 3.0, 6, 0.005
#: So many left-out cases of the rarer class are enough to compare two values of C.
_ENOUGH = 10_000


class PathSearch:
    """Run when it is made. The loss is the log loss of the left-out values under their sigmoid."""

    residual = worst = 0.0

    def __init__(self, problem: BinaryProblem, start: Theta) -> None:
        self.problem, self.starts = problem, dict[Hashable, Any]()
        # In time, the last splits are the most like the machine on all rows.
        self.splits = problem.units.splits(problem.y, problem.seed, FOLDS)
        self.splits = self.splits[:: -1 if problem.units.periods else 1]
        #: How many folds each C is judged on. The rest are trained at the best C alone.
        self.judges = math.ceil(len(self.splits) * min(1, _ENOUGH / problem.rare_cases))
        #: Each point's left-out values.
        self.tried: dict[Point, Array] = {}
        length = SparseFit(problem, {"C": 1.0}).gram.diagonal.mean() or 1.0
        progress.stage(f"searching on {len(problem):,} rows")
        best = first = self._at(start.get("C", 1 / float(length * problem.weight.mean())))
        for factor in (_FACTOR, 1 / _FACTOR):
            for _ in range(_MOST_STEPS if best is first else 0):
                if (point := self._at(best.C * factor)).value > (1 - _PROGRESS) * best.value:
                    break
                best = point
        best, points = min(self.tried, key=lambda point: point.value), tuple(self.tried)
        self.theta, values = best.parameters, self.tried[best]
        self.fit = SparseFit(problem, self.theta, self.starts)
        if rest := range(self.judges, len(self.splits)):
            self._finish(rest, values)
        self.left_out = LeftOut.of(problem, values)
        reason = f"a further step gained under {_PROGRESS:.1%}"
        passes = sum(p.iterations for p in points)
        self.selection = Selection(
            points, best, "cv", "path", reason, True, len(problem), len(points), passes
        )

    def _finish(self, folds: range, values: Array) -> None:
        """Train the machine on all rows and these folds, side by side from the same start."""
        start = dict(self.starts)

        def train(fold: int | None) -> Array:
            if fold is None:
                return self.fit.values
            fit = SparseFit(self.problem, self.theta, dict(start))
            return fit.refit(self.splits[fold].train, fold)

        for fold, own in zip(folds, threads.each(train, [None, *folds])[1:], strict=True):
            values[self.splits[fold].held] = own[self.splits[fold].held]

    def _at(self, C: float) -> Point:
        fit = SparseFit(self.problem, {"C": C}, self.starts)
        values = split_values(fit, self.splits[: self.judges])
        held = ~np.isnan(values)
        left_out = LeftOut.of(self.problem, values, held)
        a, b = left_out.sigmoid
        losses = np.logaddexp(0, -self.problem.y[held] * (a * left_out.values + b))
        loss = float(np.average(losses, weights=left_out.weight))
        point = Point({"C": C}, loss, None, fit.iterations)
        self.tried[point] = values
        progress.pulse(f"C={C:.3g}, loss={loss:.5g}", evaluations=1)
        return point
