"""Objectives for a metric's many parameters: the criterion on a batch of the rows."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from fbeta.errors import SolverError
from fbeta.kernels.tuning import TUNING
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Method, Stop
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import Span
from fbeta.selection.search import FLAT, checked
from fbeta.svm.batch import BatchFit
from fbeta.svm.problem import BinaryProblem


def batch_limit(method: Method) -> int:
    return getattr(method.optimizer, "batch_rows", TUNING.batch_rows)


def largest_batch(rows: int, limit: int) -> int:
    return min(limit, math.ceil(TUNING.batch_share * rows))


class Batches:
    """An `Objective` on a new batch of the ``rows`` of a problem at each of about so many steps."""

    def __init__(
        self,
        problem: BinaryProblem,
        method: Method,
        coordinates: Coordinates,
        rows: Array,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.coordinates, self.rng = problem, coordinates, rng
        self.rare, self.common = rows[problem.rare[rows]], rows[~problem.rare[rows]]
        self.criterion, self.warm = method.criterion, method.workspace().reuse
        self.drawn_from = problem
        if isinstance(self.criterion, Span) and problem.threshold is None:
            self.drawn_from = replace(problem, positive_cost=1.0)  # A batch balances the classes.
        self.limit = batch_limit(method) * len(rows) // len(problem)
        self.steps, self.blocks = steps, coordinates.blocks
        #: Each row's last decision value and left-out slack, and its cost once it has those.
        self.values, self.slack, self.seen = np.zeros((3, len(problem)))
        #: Each step's coordinates, and its loss as it is reported.
        self.path: list[Array] = []
        self.losses: list[float] = []
        self.failure: SolverError | None = None

    def _draw(self, limit: int) -> tuple[Array, BinaryProblem]:
        """A batch's rows, and their problem."""
        problem, rare, common = self.problem, self.rare, self.common
        size = largest_batch(len(rare) + len(common), limit)
        share = max(TUNING.rare_share, len(rare) / (len(rare) + len(common)))
        few = min(round(TUNING.batch_share * len(rare)), max(1, int(size * share)))
        if not few * (many := min(size - few, len(common))):
            raise SolverError("a batch needs rows of both classes")
        margin = np.maximum(problem.y[common] * self.values[common], 0)
        wait = self.rng.exponential(size=len(common))
        wait /= expit(-TUNING.hardness * margin) + TUNING.chance_floor
        hard = common[np.sort(wait.argpartition(many - 1)[:many])]
        rows = np.concatenate([self.rng.choice(rare, few, replace=False), hard])
        batch = self.drawn_from.take(rows)
        # Weighting by all of the undersampling would drown the rare class again.
        batch.weight[few:] *= math.sqrt(len(common) / many / (len(rare) / few))
        return rows, batch

    def _next(self) -> tuple[Array, BinaryProblem]:
        first, done = min(TUNING.first_rows, self.limit), min(1, len(self.path) / self.steps)
        return self._draw(int(first * (self.limit / first) ** done))

    def best_scale(self) -> Array:
        """The start, or a narrower kernel if the span is flat at the start and much lower there.

        Fine structure leaves no trace in the gradient at a wide kernel.
        """
        batch, coordinates = self._draw(self.limit)[1], self.coordinates
        step, found, to_beat = np.zeros(len(coordinates.start)), coordinates.start, math.inf
        for one in coordinates.free:
            if one.name in batch.metric.widths:
                step[coordinates.at[one.name]] = math.log(TUNING.narrowing) / one.pace
        for times in range(1 + TUNING.narrowings if step.any() else 0):
            theta = coordinates.theta(u := coordinates.start + times * step)
            loss = BatchFit(batch.at(theta), theta, np.zeros(len(batch))).span_loss()[0]
            if not times and loss < FLAT * batch.blind_loss:
                break
            if loss < to_beat:
                found, to_beat = u, loss if times else loss * batch.luck**2
        return found

    def __call__(self, u: Array) -> tuple[float, Array]:
        self.path.append(u := u.copy())
        theta = self.coordinates.theta(u)
        try:
            rows, batch = self._next()
            fit = BatchFit(batch.at(theta), theta, self.values[rows] if self.warm else None)
            loss = self.coordinates.pulled(theta, checked(self.criterion(fit)))
        except SolverError as error:
            self.failure = error
            self.losses.append(math.inf)
            return math.inf, np.zeros(len(u))
        self.values[rows] = fit.values
        self.losses.append(self._reported(rows, fit, loss.value))
        progress.pulse(f"loss={self.losses[-1]:.5g}", evaluations=1)
        return loss.value, self.coordinates.slope(theta, loss.gradient)

    def _reported(self, rows: Array, fit: BatchFit, loss: float) -> float:
        """Batches differ, but the span has a mean over all rows that were seen."""
        if not isinstance(self.criterion, Span):
            return loss
        self.slack[rows] = fit.slack
        self.seen[rows] = self.problem.cost[rows]
        return float(self.seen @ self.slack**2 / self.seen.sum())

    def result(self, stop: Stop) -> tuple[Array, Stop]:
        """The mean of the last steps, in which the batches' noise cancels.

        The steps are few on purpose, since more of them would learn noise.
        """
        last = slice(int((1 - TUNING.averaged) * len(self.path)), None)
        if np.isinf(self.losses[last]).mean() > 1 / 2:
            return np.mean(self.path[last], axis=0), Stop(f"batches failed: {self.failure}", False)
        return np.mean(self.path[last], axis=0), Stop(stop.reason, True)


class OneBatch(Batches):
    """The same rows at every step, solved exactly, for an optimiser that cannot bear noise."""

    _batch: tuple[Array, BinaryProblem] | None = None

    def _next(self) -> tuple[Array, BinaryProblem]:
        self.warm, self._batch = False, self._batch or self._draw(self.limit)
        return self._batch

    def _reported(self, rows: Array, fit: BatchFit, loss: float) -> float:
        return loss

    def result(self, stop: Stop) -> tuple[Array, Stop]:
        return self.path[int(np.argmin(self.losses))], stop
