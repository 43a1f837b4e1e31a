"""Objectives for a metric's many parameters: the criterion on a batch of the rows."""

import math
from collections.abc import Sequence

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Method, Stop
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import Span
from fbeta.selection.draws import Draws
from fbeta.selection.search import checked
from fbeta.selection.tuning import SEARCH
from fbeta.svm.batch import BatchFit
from fbeta.svm.problem import BinaryProblem


def batch_limit(method: Method) -> int:
    return getattr(method.optimizer, "batch_rows", SEARCH.batch_rows)


class Batches:
    """An `Objective` on a new batch at each step, of one of the ``classes`` against the rest.

    The batches grow through the ``sizes``, one for each step. If they are ``paired``, two are
    judged at once and at one point, so that two threads can share a single run.
    """

    coordinates: Coordinates

    def __init__(
        self, classes: Sequence[Draws], method: Method, sizes: Array, paired: bool
    ) -> None:
        self.classes, self.method, self.sizes, self.paired = classes, method, sizes, paired
        self.warm = method.workspace().reuse
        # A class of few rows has little to teach, and would soon teach its noise.
        self.shares = np.sqrt([len(draws.rare) for draws in classes])
        self.turns = np.zeros(len(classes))
        #: Each step's parameters, less the metric's, which are too many to keep; and its loss.
        self.points: list[dict[str, float]] = []
        self.losses: list[float] = []
        self.last = np.full(len(classes), np.nan)
        #: Of the last batch: as in `BatchFit`, and the share of its rows within the margin.
        self.freedom = self.inside = 1.0
        self.failure: SolverError | None = None

    def worth(self, most: float) -> int:
        """How many of the ``most`` rows are worth taking.

        A stiff machine needs fewer, as does a class of few rows, unless the table is large.
        """
        if most <= SEARCH.first_rows:
            return int(most)
        vectors = SEARCH.vectors_a_rare_row * max(len(draws.rare) for draws in self.classes)
        share = min(self.freedom / SEARCH.shrinking, vectors / self.inside / SEARCH.batch_rows)
        large = len(self.classes[0].problem) / (SEARCH.pool_rows / 2)
        return int(most * min(1, max(share, large, SEARCH.least_share)))

    def descend(self, coordinates: Coordinates, start: Array, steps: int) -> tuple[Array, Stop]:
        """Run the optimiser, for about so many steps if it counts them."""
        self.coordinates, self.blocks, self.steps = coordinates, coordinates.blocks, steps
        self.of_metric = {param.name for param in self.classes[0].problem.metric.parameters()}
        self.path: list[Array] = []
        self.ready: list[tuple[float, float, Array]] = []
        stop = self.method.optimizer.minimize(self, start, coordinates.low, coordinates.high)
        return self._result(stop)

    def __call__(self, u: Array) -> tuple[float, Array]:
        self.path.append(u := u.copy())
        theta = self.coordinates.theta(u)
        self.points.append({k: value for k, value in theta.items() if k not in self.of_metric})
        try:
            loss, slope = self._loss(theta)
        except SolverError as error:
            self.failure = error
            self.losses.append(math.inf)
            return math.inf, np.zeros(len(u))
        progress.pulse(f"loss={self.losses[-1]:.5g}", evaluations=1)
        return loss, slope

    def _judged(self, fit: BatchFit) -> tuple[float, Array]:
        loss = self.coordinates.pulled(fit.theta, checked(self.method.criterion(fit)))
        return loss.value, self.coordinates.slope(fit.theta, loss.gradient)

    def _drawn(self, theta: Theta) -> tuple[int, Array, BatchFit]:
        """The place of the class whose turn it is, and a batch's rows and machine."""
        place = int(((self.turns + 0.5) / np.maximum(self.shares, 1e-9)).argmin())
        self.turns[place] += 1
        draws = self.classes[place]
        size = self.sizes[min(len(self.losses), len(self.sizes) - 1)]
        rows, batch = draws.draw(min(int(size), self.worth(self.sizes[-1])), theta)
        guess = draws.values[rows] if self.warm else None
        return place, rows, BatchFit(batch.at(theta), theta, guess)

    def _loss(self, theta: Theta) -> tuple[float, Array]:
        if not self.ready:
            drawn = [self._drawn(theta) for _ in range(2 if self.paired else 1)]
            judged = threads.each(self._judged, [fit for *_, fit in drawn])
            for (place, rows, fit), (loss, slope) in zip(drawn, judged, strict=True):
                draws, self.freedom = self.classes[place], fit.freedom
                draws.values[rows] = fit.values
                self.inside = max(float(np.mean(fit.y * fit.values < 1)), 1e-3)
                # Batches differ, but the span has a mean over all rows that were seen.
                by_span = isinstance(self.method.criterion, Span)
                self.last[place] = draws.mean_loss(rows, fit.slack) if by_span else loss
                self.ready.append((float(self.last[~np.isnan(self.last)].mean()), loss, slope))
        mean, loss, slope = self.ready.pop(0)
        self.losses.append(mean)
        return loss, slope

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        """The mean of the last steps, in which the batches' noise cancels."""
        last = min(len(self.path), math.ceil(SEARCH.averaged * len(self.losses)))
        if np.isinf(self.losses[-last:]).mean() > 1 / 2:
            stop = Stop(f"batches failed: {self.failure}", False)
        elif not stop.converged:  # They are few on purpose, since more of them would learn noise.
            stop = Stop(f"took all of its {len(self.losses)} steps", True)
        return np.mean(self.path[-last:], axis=0), stop


class OneBatch(Batches):
    """The same rows at every step, solved exactly, for an optimiser that cannot bear noise."""

    def descend(self, coordinates: Coordinates, start: Array, steps: int) -> tuple[Array, Stop]:
        self.batches = list[tuple[Draws, Array, BinaryProblem]]()
        return super().descend(coordinates, start, steps)

    def _loss(self, theta: Theta) -> tuple[float, Array]:
        """The geometric mean over the classes."""
        self.batches = self.batches or [
            (draws, *draws.draw(int(self.sizes[-1]), theta)) for draws in self.classes
        ]
        fits = [BatchFit(batch.at(theta), theta, None) for *_, batch in self.batches]
        losses, slopes = zip(*map(self._judged, fits), strict=True)
        for (draws, rows, _), fit in zip(self.batches, fits, strict=True):
            draws.values[rows] = fit.values
        self.losses.append(loss := math.prod(part ** (1 / len(losses)) for part in losses))
        return loss, (loss / np.maximum(losses, 1e-300)) @ np.array(slopes) / len(losses)

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        return self.path[int(np.argmin(self.losses[-len(self.path) :]))], stop
