"""The learned kernel's objective: the span criterion on a new batch of rows at every call."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from fbeta.kernels.basis import Placed
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.search import FLAT
from fbeta.svm.batch import judge
from fbeta.svm.problem import BinaryProblem

#: The first batch's size. Small batches are enough while the kernel is still far off.
_FIRST_ROWS = 320
#: Until this step the decision values are too rough to tell which rows are hard.
_EVEN_STEPS = 11
#: Solves of a batch that does not start from its rows' last values.
_COLD_SOLVES = 4
_NARROWER = (3.0, 10.0, 30.0)


def largest_batch(rows: int, limit: int) -> int:
    """A batch never holds all rows, whose noise it would then follow."""
    return min(limit, math.ceil(0.8 * rows))


class Batches:
    """An `Objective` on the ``rows`` of a problem, for ``steps`` batches of up to ``limit``."""

    def __init__(
        self,
        problem: BinaryProblem,
        placed: Placed,
        coordinates: Coordinates,
        rows: Array,
        steps: int,
        limit: int,
        warm: bool,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.placed, self.coordinates, self.rng = problem, placed, coordinates, rng
        self.rare, self.common = rows[problem.rare[rows]], rows[~problem.rare[rows]]
        self.limit, self.steps, self.warm = limit, steps, warm
        self.first = min(_FIRST_ROWS, limit)
        # A batch balances the classes itself, but a fixed threshold leaves beta to the costs.
        cost = problem.weight if problem.threshold is None else problem.cost
        self.cost = cost / problem.weight.mean()
        #: Each row's last decision value, and its last left-out slack.
        self.values, self.slack = np.zeros(len(problem)), np.full(len(problem), np.nan)
        #: Each step's coordinates, and the loss of all rows seen until then.
        self.path: list[Array] = []
        self.losses: list[float] = []

    def _draw(self, limit: int) -> tuple[Array, float]:
        """A batch, and what a row of the common class weighs in it."""
        rare, common = self.rare, self.common
        rows = len(rare) + len(common)
        size = largest_batch(rows, limit)
        few = min(round(0.9 * len(rare)), max(1, size // 4, size * len(rare) // rows))
        many = min(size - few, len(common))
        if not few * many:
            return rare[:0], 1.0
        wait = self.rng.exponential(size=len(common))
        if len(self.path) > _EVEN_STEPS:
            wait /= expit(-2.5 * np.maximum(self.problem.y[common] * self.values[common], 0)) + 0.03
        hard = common[np.sort(wait.argpartition(many - 1)[:many])]
        # Weighting by all of the undersampling would drown the rare class again.
        weight = math.sqrt(len(common) / many / (len(rare) / few))
        return np.concatenate([self.rng.choice(rare, few, replace=False), hard]), weight

    def best_scale(self) -> Array:
        """The start, or a narrower kernel if the loss is flat at the start and much lower there.

        Fine structure leaves no trace in the gradient at a wide kernel.
        """
        (rows, weight), start = self._draw(self.limit), self.coordinates.start
        if not len(rows):
            return start
        batch, found = self.problem.take(rows), start
        cost = self.cost[rows] * np.where(self.problem.rare[rows], 1.0, weight)
        blind = replace(batch, weight=cost, positive_cost=1.0).blind_loss
        to_beat = math.inf
        for u in (start, *map(self.coordinates.narrowed, _NARROWER)):
            metric, C, alpha = self.coordinates.unpacked(u)
            entries = metric.mapped(self.placed, rows)
            judged = judge(
                metric.basis.measure, entries, batch.y, cost, batch.units.codes, C, alpha
            )
            if judged and judged.loss < to_beat:
                found, to_beat = u, judged.loss * (batch.luck**2 if u is start else 1)
            if u is start and judged and judged.loss < FLAT * blind:
                break
        return found

    def __call__(self, u: Array) -> tuple[float, Array]:
        self.path.append(u)
        problem, done = self.problem, len(self.path) / self.steps
        rows, weight = self._draw(int(self.first * (self.limit / self.first) ** done))
        metric, C, alpha = self.coordinates.unpacked(u)
        judged = None
        for solve in range((1 if self.warm else _COLD_SOLVES) if len(rows) else 0):
            inside = (problem.y[rows] * self.values[rows] < 1) | (not self.warm and not solve)
            inside |= len(np.unique(problem.y[rows[inside]])) < 2
            support, rows = rows[inside], np.concatenate([rows[inside], rows[~inside]])
            groups = problem.units.take(support).codes
            cost = self.cost[support] * np.where(problem.rare[support], 1.0, weight)
            entries, y = metric.mapped(self.placed, rows), problem.y[support]
            if judged := judge(metric.basis.measure, entries, y, cost, groups, C, alpha):
                self.values[rows], self.slack[rows] = judged.values, 0.0
                self.slack[support] = judged.slack
        seen = ~np.isnan(self.slack)
        loss = np.average(self.slack[seen] ** 2, weights=problem.cost[seen]) if seen.any() else 1.0
        self.losses.append(float(loss))
        progress.pulse(f"loss={loss:.5g}", evaluations=1)
        if judged is None:
            return math.inf, np.zeros(len(u))
        by_metric = metric.gradient(self.placed, support, judged.by_entry)
        slope = self.coordinates.gradient(u, by_metric, judged.by_C, judged.by_alpha)
        return judged.loss, judged.loss * slope

    def result(self) -> Array:
        """The mean of the last steps, in which the batches' noise cancels."""
        return np.mean(self.path[int(0.7 * len(self.path)) :], axis=0)
