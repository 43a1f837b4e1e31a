"""Mini-batches for learning a metric: how they are drawn, and the criterion on them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Theta
from fbeta.kernels.learned import Fused, fused
from fbeta.kernels.metrics import BaseMetric
from fbeta.runtime import lazy, linalg, threads
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, Array, Rows
from fbeta.selection import samples
from fbeta.selection.base import Point, Stop, Strategy
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import Span
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.optimizers import OPTIMIZERS, Adam
from fbeta.selection.search import Objective, point_of
from fbeta.selection.units import Units
from fbeta.selection.validation import Task
from fbeta.svm import partition
from fbeta.svm.span import single_projection, span_loss

#: Batches grow from this size, since small ones are enough while the kernel is far off.
FIRST_BATCH_ROWS = 256
#: A batch has at most this share of the rows or of the minority class, lest it fit their noise.
_MAX_SHARE_OF_ROWS = 0.8
_MIN_MINORITY_SHARE = 0.25
#: A row of the majority class is drawn with a chance of expit(-_HARDNESS * margin).
_HARDNESS = 2.5
#: Batches shrink in proportion if the SVM has fewer degrees of freedom per support vector than
#: this, or if it would have more support vectors per minority row; but not below half.
_FULL_SIZE_DOF = 0.14
_VECTORS_PER_MINORITY_ROW = 4.0
#: Nor do they shrink below the pool's rows over this number.
_FULL_SIZE_POOL_ROWS = 50_000
#: The result is the mean of this last share of the steps, in which the batches' noise cancels.
_AVERAGED_SHARE = 0.3
#: C for all rows is a batch's C times (rows / batch) to this power, up to a limit.
_C_GROWTH_POWER = 0.3
MAX_C_GROWTH = 2.0
#: The number of steps by which the cells learn their own metric.
LOCAL_STEPS = 80


@dataclass(frozen=True, eq=False)
class Pool:
    """The sample of a ``whole`` problem from which batches are drawn, as a weighted ``problem``."""

    whole: Task
    problem: Task
    #: Its row numbers in the whole.
    rows: Array
    #: How many rows the whole has, without those that nearly repeat others of their unit.
    population: int

    @classmethod
    def of(cls, whole: Task) -> "Pool":
        thinned, weight = samples.thinned(whole)
        pool = replace(whole.take(thinned), weight=weight)
        drawn = samples.subsample(pool, LARGE_SAMPLE_ROWS)[1]
        return cls(whole, pool.take(drawn), thinned[drawn], len(thinned))

    def unit_of_C(self, batch: float) -> float:
        """The C of an SVM on all rows that corresponds to a C of 1 on a batch of this size."""
        growth = min(MAX_C_GROWTH, (self.population / batch) ** _C_GROWTH_POWER)
        return growth / (self.problem.positive_cost or 1) ** 0.5 / float(self.problem.weight.mean())


def for_batches(problems: Sequence[Task], metric: BaseMetric, unit: float) -> list[Task]:
    """Return the problems with cached rows, and weights by which a C of this ``unit`` acts as 1."""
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


def batch_limit(strategy: Strategy) -> int:
    return OPTIMIZERS.declared(strategy.optimizer, "batch_rows") or Adam.batch_rows


def largest_batch(rows: int, limit: int) -> int:
    return min(limit, math.ceil(_MAX_SHARE_OF_ROWS * rows))


class Sampler:
    """Draws batches from some ``rows`` of a problem. It favours minority rows and hard rows."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        self.problem, self.rows, self.rng = problem, rows, rng
        self.rare, self.common = rows[problem.rare[rows]], rows[~problem.rare[rows]]
        #: For each row: its last decision value and left-out slack, and its cost once it is seen.
        self.values, self.slack, self.seen = np.zeros((3, len(problem)))
        #: That of the last `BatchFit`.
        self.dof_per_vector = 1.0

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        """Return a batch's rows, and their problem."""
        problem, rare, common = self.problem, self.rare, self.common
        size = largest_batch(len(self.rows), limit)
        share = max(_MIN_MINORITY_SHARE, len(rare) / len(self.rows))
        few = min(round(_MAX_SHARE_OF_ROWS * len(rare)), max(1, int(size * share)))
        if not few * (many := min(size - few, len(common))):
            raise SolverError("a batch needs rows of both classes")
        # The rows with the shortest exponential waiting times are a weighted sample.
        margin = (problem.y[common] * self.values[common]).clip(0, 30)
        wait = self.rng.standard_exponential(len(common)) * (1 + np.exp(_HARDNESS * margin))
        hard = common[np.argpartition(wait, many - 1)[:many]]
        rows = np.sort(np.r_[self.rng.choice(rare, few, replace=False), hard])
        batch = problem.take(rows)
        # Correcting for all of the undersampling would drown the minority class again.
        batch.weight[~problem.rare[rows]] *= math.sqrt(len(common) / many / (len(rare) / few))
        return rows, batch

    def mean_loss(self, rows: Array, slack: Array) -> float:
        """Record a batch's left-out slack, and return the loss over all rows that were seen."""
        self.slack[rows], self.seen[rows] = slack, self.problem.cost[rows]
        return float(self.seen @ self.slack**2 / self.seen.sum())


class CellSampler(Sampler):
    """Draws cells of neighbouring rows. Half way through, it cuts them anew by the new metric."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        super().__init__(problem, rows, rng)
        self.waiting: list[Array] = []
        self.values[:] = problem.offset

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        if not self.waiting:
            problem = self.problem.take(self.rows).at(theta)
            pivots = problem.rows.read(partition.pivots(len(problem)))
            cells = partition.cut(problem, theta, limit, pivots)[1]
            order = np.resize(self.rng.permutation(len(cells)), LOCAL_STEPS // 2)
            self.waiting = [self.rows[cells[k][: 2 * limit]] for k in order]
        rows = self.waiting.pop()
        return rows, self.problem.take(rows)


class BatchFit(CriterionFit):
    """The SVM on one batch, whose span criterion is computed in float32 where it can be.

    The support set is then taken from ``guess``, the rows' last decision values, so a batch costs
    one inverse. Without a guess, the SVM is solved exactly.
    """

    def __init__(self, problem: Task, theta: Theta, guess: Array | None) -> None:
        super().__init__(problem, theta)
        self.guess = guess
        #: The effective degrees of freedom per support vector, once the span is computed.
        self.dof_per_vector = 1.0

    @lazy
    def slack(self) -> Array:
        """Each row's slack when it is left out."""
        return np.maximum(1 - self.y * self.left_out, 0)

    def span_loss(self, slopes: bool = True) -> tuple[float, dict[str, Any]]:
        if self.guess is not None:
            problem, inside = self.problem, self.y * self.guess < 1
            if len(np.unique(self.y[inside])) < 2:  # A support set needs both classes.
                inside[:] = True
            order = np.argsort(~inside, kind="stable")
            n = int(inside.sum())
            X = problem.rows.source[problem.rows.index[order]]
            if block := fused(problem.kernel, problem.metric, self.theta, X, n):
                with suppress(np.linalg.LinAlgError):
                    return self._in_float32(block, order[:n], order[n:], slopes)
        return super().span_loss()

    def _in_float32(
        self, block: Fused, support: Array, rest: Array, slopes: bool
    ) -> tuple[float, dict[str, Any]]:
        n, problem, y, cost = len(support), self.problem, self.y[support], self.cost[support]
        groups = None if problem.groups is None else problem.groups[support]
        if groups is not None and not np.ptp(groups):
            raise np.linalg.LinAlgError
        offset = np.zeros(len(self.y)) if problem.offset is None else problem.offset
        ridge, target = 1 / (self.C * cost), y - offset[support]
        inverse, v = single_projection(block.K, ridge)
        b, c = v @ target / v.sum(), (inverse[:n, :n] @ target.astype(np.float32)).astype(float)
        self.dof_per_vector = float((1 - ridge * inverse.diagonal()[:n]).mean())
        G = linalg.padded(n)
        loss, e = span_loss(inverse, c, y, cost, groups, G[:n, :n] if slopes else None)
        if not 0 < loss < np.finfo(np.float32).max:
            raise np.linalg.LinAlgError
        if not slopes:
            return loss, {}
        by_C = -float((G.diagonal()[:n] * ridge).sum()) / 2 / self.C
        self.values = np.empty(len(self.y))
        self.slack = np.zeros(len(self.y))
        self.values[support] = y - ridge * c
        self.values[rest] = block.K[n:] @ c.astype(np.float32) + b + offset[rest]
        self.slack[support] = y * e
        return loss, {k: loss * slope for k, slope in {"C": by_C, **block.derivatives(G)}.items()}


class OnBatches(Objective):
    """A criterion on a new batch at each step, for one of the ``classes`` against the rest.

    The batches grow through the ``sizes``, one for each step. If they are ``paired``, two are
    evaluated at once and at the same point, so that two threads can share a single run.
    """

    def __init__(
        self, classes: Sequence[Sampler], strategy: Strategy, sizes: Array, paired: bool
    ) -> None:
        super().__init__(self._judge)
        self.classes, self.strategy, self.sizes, self.paired = classes, strategy, sizes, paired
        self.warm = strategy.workspace().reuse
        # A small class gets fewer turns, since the search would soon fit its noise.
        self.shares = np.sqrt([len(sampler.rare) for sampler in classes])
        self.turns = np.zeros(len(classes))
        self.last_losses = np.full(len(classes), np.nan)
        #: Of the last batch: its degrees of freedom, and the share of its rows within the margin.
        self.dof_per_vector = self.inside = 1.0
        #: The second of a pair of batches.
        self.ready: list[Point] = []

    def useful_batch_size(self, limit: float) -> int:
        """A smooth SVM needs fewer rows, and so does a small class, unless the table is large."""
        if limit <= FIRST_BATCH_ROWS:
            return int(limit)
        vectors = _VECTORS_PER_MINORITY_ROW * max(len(sampler.rare) for sampler in self.classes)
        needed = min(self.dof_per_vector / _FULL_SIZE_DOF, vectors / self.inside / Adam.batch_rows)
        by_size = len(self.classes[0].problem) / _FULL_SIZE_POOL_ROWS
        return int(limit * np.clip(max(needed, by_size), 1 / 2, 1))

    def run(
        self, coordinates: Coordinates, start: Array, steps: int, stops_early: bool
    ) -> tuple[Array, Stop]:
        """Return where the optimiser ends, after about ``steps`` if it counts them, and why."""
        optimizer, self.ready = self.strategy.optimizer, []
        if limited_to := OPTIMIZERS.declared(optimizer, "limited_to"):
            optimizer = limited_to(steps, stops_early)
        return self._result(self.descend(optimizer, coordinates, start))

    def _recorded(self, theta: Theta, point: Point) -> Point:
        """With the classes' mean loss, and without the metric's parameters, which are too many."""
        of_metric = {param.name for param in self.classes[0].problem.metric.parameters()}
        kept = {name: value for name, value in theta.items() if name not in of_metric}
        if point.value == math.inf:
            return Point(kept, math.inf, None, 0)
        return Point(kept, float(np.nanmean(self.last_losses)), None, 1)

    def _next_batch(self, theta: Theta) -> tuple[int, Array, BatchFit]:
        """Return the place of the class whose turn it is, and its batch's rows and SVM."""
        place = int(((self.turns + 0.5) / np.maximum(self.shares, 1e-9)).argmin())
        self.turns[place] += 1
        sampler, size = self.classes[place], self.sizes[min(len(self.points), len(self.sizes) - 1)]
        rows, batch = sampler.draw(min(int(size), self.useful_batch_size(self.sizes[-1])), theta)
        guess = sampler.values[rows] if self.warm else None
        return place, rows, BatchFit(batch.at(theta), theta, guess)

    def _evaluated(self, fits: Sequence[BatchFit]) -> list[Point]:
        criterion = self.strategy.criterion
        return threads.each(lambda fit: point_of(criterion, fit, self.coordinates), fits)

    def _judge(self, theta: Theta) -> Point:
        if not self.ready:
            drawn = [self._next_batch(theta) for _ in range(2 if self.paired else 1)]
            self.ready = self._evaluated([fit for *_, fit in drawn])
            # Batches differ, but the span criterion has a mean over all rows that were seen.
            by_span = isinstance(self.strategy.criterion, Span)
            for (place, rows, fit), point in zip(drawn, self.ready, strict=True):
                sampler = self.classes[place]
                sampler.values[rows] = fit.values
                sampler.dof_per_vector = self.dof_per_vector = fit.dof_per_vector
                self.inside = max(float(np.mean(fit.y * fit.values < 1)), 1e-3)
                self.last_losses[place] = (
                    sampler.mean_loss(rows, fit.slack) if by_span else point.value
                )
        return self.ready.pop(0)

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        last = min(len(self.path), math.ceil(_AVERAGED_SHARE * len(self.points)))
        if np.isinf([point.value for point in self.points[-last:]]).mean() > 1 / 2:
            stop = Stop(f"batches failed: {self.failure}", False)
        elif not stop.converged:  # The steps are few on purpose, since more would fit noise.
            stop = Stop(f"took all of its {len(self.points)} steps", True)
        return np.mean(self.path[-last:], axis=0), stop


class OnOneBatch(OnBatches):
    """The same rows at every step, solved exactly, for an optimiser that cannot bear noise."""

    def run(
        self, coordinates: Coordinates, start: Array, steps: int, stops_early: bool
    ) -> tuple[Array, Stop]:
        self.batches = list[tuple[Array, Task]]()
        return super().run(coordinates, start, steps, stops_early)

    def _judge(self, theta: Theta) -> Point:
        """The loss is the geometric mean over the classes."""
        self.batches = self.batches or [
            own.draw(int(self.sizes[-1]), theta) for own in self.classes
        ]
        fits = [BatchFit(batch.at(theta), theta, None) for _, batch in self.batches]
        points: list[Any] = self._evaluated(fits)
        for sampler, (rows, _), fit in zip(self.classes, self.batches, fits, strict=True):
            sampler.values[rows] = fit.values
        self.last_losses[:] = loss = math.prod(point.value ** (1 / len(points)) for point in points)
        gradient = {
            name: loss * np.mean([k.gradient[name] / max(k.value, 1e-300) for k in points], axis=0)
            for name in points[0].gradient
        }
        return Point(dict(theta), loss, gradient, 1)

    def _result(self, stop: Stop) -> tuple[Array, Stop]:
        losses = [point.value for point in self.points[-len(self.path) :]]
        return self.path[int(np.argmin(losses))], stop
