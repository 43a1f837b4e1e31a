"""Where a search's batches come from: rows near the boundary, or rows near each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Theta
from fbeta.kernels.metrics import BaseMetric, Residuals
from fbeta.kernels.scaling import Blur
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.selection import samples
from fbeta.selection.base import Point, Stop, Strategy
from fbeta.selection.constants import SEARCH
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import Span
from fbeta.selection.left_out import LeftOut
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.selection.outlook import Outlook
from fbeta.selection.search import FLAT, Judged, Objective
from fbeta.selection.units import Units
from fbeta.selection.validation import Task
from fbeta.svm import partition
from fbeta.svm.batch import BatchFit
from fbeta.svm.dual import DualFit


def largest_batch(rows: int, limit: int) -> int:
    return min(limit, math.ceil(SEARCH.batch_share * rows))


class Draws:
    """Batches of the ``rows`` of a problem, which favour the rarer class and the hard rows."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        self.problem, self.rows, self.rng = problem, rows, rng
        self.rare, self.common = rows[problem.rare[rows]], rows[~problem.rare[rows]]
        #: Each row's last decision value and left-out slack, and its cost once it has those.
        self.values, self.slack, self.seen = np.zeros((3, len(problem)))
        #: Of the last batch, as in `BatchFit`.
        self.dof_per_vector = 1.0

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        """A batch's rows, and their problem."""
        problem, rare, common = self.problem, self.rare, self.common
        size = largest_batch(len(self.rows), limit)
        share = max(SEARCH.rare_share, len(rare) / len(self.rows))
        few = min(round(SEARCH.batch_share * len(rare)), max(1, int(size * share)))
        if not few * (many := min(size - few, len(common))):
            raise SolverError("a batch needs rows of both classes")
        # Waiting times, of which the shortest are a sample by these chances.
        margin = (problem.y[common] * self.values[common]).clip(0, 30)
        wait = self.rng.standard_exponential(len(common)) * (1 + np.exp(SEARCH.hardness * margin))
        hard = common[np.argpartition(wait, many - 1)[:many]]
        rows = np.sort(np.r_[self.rng.choice(rare, few, replace=False), hard])
        batch = problem.take(rows)
        # Weighting by all of the undersampling would drown the rare class again.
        batch.weight[~problem.rare[rows]] *= math.sqrt(len(common) / many / (len(rare) / few))
        return rows, batch

    def mean_loss(self, rows: Array, slack: Array) -> float:
        """Over all rows that were seen, given a batch's left-out slack."""
        self.slack[rows], self.seen[rows] = slack, self.problem.cost[rows]
        return float(self.seen @ self.slack**2 / self.seen.sum())


class Neighbourhoods(Draws):
    """Each batch is a cell. Half way through the search they are cut anew, by the new metric."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        super().__init__(problem, rows, rng)
        self.waiting: list[Array] = []
        self.values[:] = problem.offset

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        if not self.waiting:
            problem = self.problem.take(self.rows).at(theta)
            pivots = problem.rows.read(partition.pivots(len(problem)))
            cells = partition.cut(problem, theta, limit, pivots)[1]
            order = np.resize(self.rng.permutation(len(cells)), SEARCH.local_steps // 2)
            self.waiting = [self.rows[cells[k][: 2 * limit]] for k in order]
        rows = self.waiting.pop()
        return rows, self.problem.take(rows)


@dataclass(frozen=True, eq=False)
class Pool:
    """Some ``rows`` of the ``whole``, which stand for so many, as a weighted ``problem``."""

    whole: Task
    problem: Task
    rows: Array
    stands_for: int

    @classmethod
    def of(cls, whole: Task) -> "Pool":
        thinned, weight = samples.thinned(whole)
        pool = replace(whole.take(thinned), weight=weight)
        drawn = samples.subsample(pool, SEARCH.pool_rows)[1]
        return cls(whole, pool.take(drawn), thinned[drawn], len(thinned))

    def unit_of_C(self, batch: float) -> float:
        """The C of a machine on all rows, for a C of 1 on a batch of this size."""
        # More rows bear a larger C, but a search on few rows overstates it.
        growth = min(SEARCH.most_growth, (self.stands_for / batch) ** SEARCH.growth_power)
        return growth / (self.problem.positive_cost or 1) ** 0.5 / float(self.problem.weight.mean())


def for_batches(problems: Sequence[Task], metric: BaseMetric, unit: float) -> list[Task]:
    """Quick to take rows of, and weighted so that a C of this ``unit`` is 1 in a batch."""
    index = np.unique(np.concatenate([problem.rows.index for problem in problems]))
    metric, X = metric.cached(problems[0].rows.source[index])
    return [
        replace(
            problem,
            rows=Rows(X, index.searchsorted(problem.rows.index), metric.embed),
            metric=metric,
            weight=problem.weight / problem.weight.mean() / unit,
            units=Units(problem.units.codes),
        )
        for problem in problems
    ]


def best_start(
    draws: Draws, size: int, coordinates: Coordinates, starts: Sequence[Array], is_wide: bool
) -> tuple[int, Theta]:
    """The place of the best start, and factors that narrow it if the loss is flat there.

    Neither fine structure nor a nearly linear boundary leaves much trace in the gradient. So wide
    data start with a wide kernel, since their rows are too few to tell more.
    """
    metric, widening, batch = draws.problem.metric, SEARCH.widening, draws.draw(size, {})[1]
    if not metric.distance_factors(1.0):  # It has no width to change.
        return 0, {}
    wider = {**metric.distance_factors(1 / widening, 1 / widening), "C": widening**2}

    def loss(trial: tuple[int, Theta]) -> float:
        theta = coordinates.theta(coordinates.scaled(starts[trial[0]], trial[1]))
        return BatchFit(batch.at(theta), theta, np.zeros(len(batch))).span_loss(slopes=False)[0]

    trials: list[tuple[int, Theta]] = [
        (place, wider if is_wide and not place else {}) for place in range(len(starts))
    ]
    losses = list(map(loss, trials))
    if min(losses) >= FLAT * batch.null_loss and not is_wide:
        factors = SEARCH.narrowing ** np.arange(1, 1 + SEARCH.narrowings)
        trials += (narrow := [(0, metric.distance_factors(factor)) for factor in factors])
        losses += threads.each(loss, narrow)
    losses[0] *= batch.chance_ratio**2
    return trials[int(np.argmin(losses))]


def residuals(
    pools: Sequence[Pool], classes: Sequence[Draws], size: int, theta: Theta, blur: Blur
) -> Residuals:
    """Under the machine of one more batch of each class."""
    whole = pools[0].whole
    rows = np.unique(np.concatenate([pool.rows for pool in pools]))
    rows = rows[:: math.ceil(len(rows) / SEARCH.paired_rows)]
    # The classes share one generator, so drawing on several threads would not be repeatable.
    batches = [draws.draw(size, theta) for draws in classes]

    def of_class(place: int) -> Array:
        pool, draws, (drawn, batch) = pools[place], classes[place], batches[place]
        places = np.flatnonzero(np.isin(pool.rows, rows))
        values = left_out_by(batch, drawn, draws.problem, places, theta)
        positive = draws.problem.y[places] > 0
        weight = draws.problem.weight[places]
        weight = np.minimum(weight / weight.mean(), 1)
        p = Outlook(LeftOut(values, positive, weight), 1.0).probability(values)
        share = weight / np.bincount(positive, weight, 2)[positive.astype(int)]
        found = np.zeros((3, len(rows)))
        found[:, rows.searchsorted(pool.rows[places])] = (
            share,
            weight * (positive - p),
            weight * p * (1 - p),
        )
        return found

    share, slope, curvature = np.stack(threads.each(of_class, range(len(pools))), axis=1)
    index = whole.rows.index[rows]
    return Residuals(
        whole.rows.source[index], share.sum(axis=0), slope, curvature, blur.take(index)
    )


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


def left_out_by(probe: Task, probed: Array, problem: Task, rows: Array, theta: Theta) -> Array:
    """The values of a problem's ``rows``, each without its unit, by a machine on the ``probed``."""
    both = np.r_[probed, np.setdiff1d(rows, probed)]
    values = np.empty(len(problem))
    # The caller's own C may be so large that the matrix is singular in float32.
    theta = {**theta, "C": min(theta["C"], np.exp(1 + SEARCH.C_reach) / probe.weight.mean())}
    values[both] = DualFit(probe.at(theta), theta).left_out_with(problem.take(both).at(theta))
    return values[rows]
