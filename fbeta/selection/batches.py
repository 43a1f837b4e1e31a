"""Objectives for a metric's many parameters: the criterion on a batch of the rows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Point, Stop, Strategy
from fbeta.selection.constants import SEARCH
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import Span
from fbeta.selection.draws import Draws
from fbeta.selection.methods import OPTIMIZERS
from fbeta.selection.objectives import Judged, Objective
from fbeta.selection.task import Task
from fbeta.svm.batch import BatchFit


def batch_limit(strategy: Strategy) -> int:
    return OPTIMIZERS.declared(strategy.optimizer, "batch_rows") or SEARCH.batch_rows


class OnBatches(Objective):
    """A criterion on a new batch at each step, of one of the ``classes`` against the rest.

    The batches grow through the ``sizes``, one for each step. If they are ``paired``, two are
    judged at once and at one point, so that two threads can share a single run.
    """

    def __init__(
        self, classes: Sequence[Draws], strategy: Strategy, sizes: Array, paired: bool
    ) -> None:
        super().__init__()
        self.classes, self.strategy, self.sizes, self.paired = classes, strategy, sizes, paired
        self.warm = strategy.workspace().reuse
        # A class of few rows has little to teach, and would soon teach its noise.
        self.shares = np.sqrt([len(draws.rare) for draws in classes])
        self.turns = np.zeros(len(classes))
        self.last = np.full(len(classes), np.nan)
        #: Of the last batch: as in `BatchFit`, and the share of its rows within the margin.
        self.dof_per_vector = self.inside = 1.0
        #: The second of a pair of batches.
        self.ready: list[Judged] = []

    def useful_batch_size(self, most: float) -> int:
        """How many of the ``most`` rows are worth taking.

        A stiff machine needs fewer, as does a class of few rows, unless the table is large.
        """
        if most <= SEARCH.first_rows:
            return int(most)
        vectors = SEARCH.vectors_a_rare_row * max(len(draws.rare) for draws in self.classes)
        share = min(
            self.dof_per_vector / SEARCH.shrinking, vectors / self.inside / SEARCH.batch_rows
        )
        large = len(self.classes[0].problem) / SEARCH.large_rows
        return int(most * min(1, max(share, large, SEARCH.least_share)))

    def run(
        self, coordinates: Coordinates, start: Array, steps: int, least_gain: float
    ) -> tuple[Array, Stop]:
        """Where the optimiser ends, after about so many steps if it counts them."""
        optimizer, self.ready = self.strategy.optimizer, []
        if limited_to := OPTIMIZERS.declared(optimizer, "limited_to"):
            optimizer = limited_to(steps, least_gain)
        return self._result(self.descend(optimizer, coordinates, start))

    def _recorded(self, theta: dict[str, Any]) -> dict[str, Any]:
        """The metric's parameters are too many to keep."""
        of_metric = {param.name for param in self.classes[0].problem.metric.parameters()}
        return {name: value for name, value in theta.items() if name not in of_metric}

    def _drawn(self, theta: Theta) -> tuple[int, Array, BatchFit]:
        """The place of the class whose turn it is, and a batch's rows and machine."""
        place = int(((self.turns + 0.5) / np.maximum(self.shares, 1e-9)).argmin())
        self.turns[place] += 1
        draws = self.classes[place]
        size = self.sizes[min(len(self.points), len(self.sizes) - 1)]
        rows, batch = draws.draw(min(int(size), self.useful_batch_size(self.sizes[-1])), theta)
        guess = draws.values[rows] if self.warm else None
        return place, rows, BatchFit(batch.at(theta), theta, guess)

    def _judge(self, theta: dict[str, Any]) -> Judged:
        if not self.ready:
            drawn = [self._drawn(theta) for _ in range(2 if self.paired else 1)]
            judge = partial(self._by_criterion, self.strategy.criterion)
            found = threads.each(judge, [fit for *_, fit in drawn])
            for (place, rows, fit), judged in zip(drawn, found, strict=True):
                draws, self.dof_per_vector = self.classes[place], fit.dof_per_vector
                draws.values[rows], draws.dof_per_vector = fit.values, fit.dof_per_vector
                self.inside = max(float(np.mean(fit.y * fit.values < 1)), 1e-3)
                # Batches differ, but the span has a mean over all rows that were seen.
                by_span = isinstance(self.strategy.criterion, Span)
                self.last[place] = draws.mean_loss(rows, fit.slack) if by_span else judged.loss
                self.ready.append(judged)
        mean = float(self.last[~np.isnan(self.last)].mean())
        return self.ready.pop(0)._replace(point=Point(self._recorded(theta), mean, None, 1))

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        """The mean of the last steps, in which the batches' noise cancels."""
        last = min(len(self.path), math.ceil(SEARCH.averaged * len(self.points)))
        if np.isinf([point.value for point in self.points[-last:]]).mean() > 1 / 2:
            stop = Stop(f"batches failed: {self.failure}", False)
        elif not stop.converged:  # They are few on purpose, since more of them would learn noise.
            stop = Stop(f"took all of its {len(self.points)} steps", True)
        return np.mean(self.path[-last:], axis=0), stop


class OnOneBatch(OnBatches):
    """The same rows at every step, solved exactly, for an optimiser that cannot bear noise."""

    def run(
        self, coordinates: Coordinates, start: Array, steps: int, least_gain: float
    ) -> tuple[Array, Stop]:
        self.batches = list[tuple[Draws, Array, Task]]()
        return super().run(coordinates, start, steps, least_gain)

    def _judge(self, theta: dict[str, Any]) -> Judged:
        """The geometric mean over the classes."""
        self.batches = self.batches or [
            (draws, *draws.draw(int(self.sizes[-1]), theta)) for draws in self.classes
        ]
        fits = [BatchFit(batch.at(theta), theta, None) for *_, batch in self.batches]
        _, losses, slopes = zip(
            *(self._by_criterion(self.strategy.criterion, fit) for fit in fits), strict=True
        )
        for (draws, rows, _), fit in zip(self.batches, fits, strict=True):
            draws.values[rows] = fit.values
        loss = math.prod(part ** (1 / len(losses)) for part in losses)
        slope = (loss / np.maximum(losses, 1e-300)) @ np.array(slopes) / len(losses)
        return Judged(Point(self._recorded(theta), loss, None, 1), loss, slope)

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        losses = [point.value for point in self.points[-len(self.path) :]]
        return self.path[int(np.argmin(losses))], stop
