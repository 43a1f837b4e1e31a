"""Selecting C for a sparse linear machine, by folds on all rows.

The best C of a subsample is far from that of all rows, and each fit is cheap from the one before.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import by_folds
from fbeta.kernels.base import Theta
from fbeta.runtime import progress
from fbeta.selection.base import Point, Selection
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: C moves by this factor, at most so often, while the loss falls by this share.
_FACTOR, _MOST_STEPS, _PROGRESS = 3.0, 6, 0.005


class PathSearch:
    """Run when it is made. The loss is the log loss of the left-out values under their sigmoid."""

    residual = worst = 0.0

    def __init__(self, problem: BinaryProblem, start: Theta) -> None:
        self.problem, self.starts = problem, dict[Hashable, Any]()
        self.tried: dict[Point, LeftOut] = {}
        length = SparseFit(problem, {"C": 1.0}).gram.diagonal.mean() or 1.0
        progress.stage(f"searching on {len(problem):,} rows")
        best = first = self._at(start.get("C", 1 / float(length * problem.weight.mean())))
        for factor in (_FACTOR, 1 / _FACTOR):
            for _ in range(_MOST_STEPS if best is first else 0):
                if (point := self._at(best.C * factor)).value > (1 - _PROGRESS) * best.value:
                    break
                best = point
        best, points = min(self.tried, key=lambda point: point.value), tuple(self.tried)
        self.theta, self.left_out = best.parameters, self.tried[best]
        self.fit = SparseFit(problem, self.theta, self.starts)
        reason, passes = (
            f"a further step gained under {_PROGRESS:.1%}",
            sum(p.iterations for p in points),
        )
        self.selection = Selection(
            points, best, "cv", "path", reason, True, len(problem), len(points), passes
        )

    def _at(self, C: float) -> Point:
        fit = SparseFit(self.problem, {"C": C}, self.starts)
        left_out = by_folds(fit)
        a, b = left_out.sigmoid
        losses = np.logaddexp(0, -self.problem.y * (a * left_out.values + b))
        point = Point(
            {"C": C}, float(np.average(losses, weights=left_out.weight)), None, fit.iterations
        )
        self.tried[point] = left_out
        progress.pulse(f"C={C:.3g}, loss={point.value:.5g}", evaluations=1)
        return point
