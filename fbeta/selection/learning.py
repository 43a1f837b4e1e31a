"""The searches that learn a metric: one for all rows and classes, and a second for the cells."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.metrics import BaseMetric
from fbeta.kernels.scaling import Blur
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice, Point, Selection, Stop, Strategy
from fbeta.selection.batches import (
    Draws,
    Neighbourhoods,
    OnBatches,
    OnOneBatch,
    Pool,
    batch_limit,
    best_start,
    for_batches,
    largest_batch,
    left_out_by,
    residuals,
)
from fbeta.selection.constants import SEARCH
from fbeta.selection.coordinates import Coordinates, started
from fbeta.selection.criteria import Span
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.selection.samples import boundary_rows
from fbeta.selection.search import record
from fbeta.selection.validation import Task


def _objective(strategy: Strategy) -> type[OnBatches]:
    return OnBatches if OPTIMIZERS.declared(strategy.optimizer, "batch_rows") else OnOneBatch


def _coordinates(problem: Task, strategy: Strategy, unit: float, rare: float) -> Coordinates:
    C = Parameter("C", unit, 0.0, 1 - SEARCH.C_reach, 1 + SEARCH.C_reach)
    every = [*problem.metric.parameters(), C, *problem.kernel.parameters(problem.spread())]
    return Coordinates(started(every, strategy.fixed, strategy.start), strategy.fixed, rare)


def _rounded(value: float) -> float:
    """A batch gives few true digits, and the rest would only fill the model's file."""
    return float(f"{value:.6g}")


class _Search:
    """One run of the optimiser without each of the ``folds``, which are masks of all rows."""

    def __init__(
        self,
        pools: Sequence[Pool],
        folds: Sequence[Array],
        strategy: Strategy,
        share_of_steps: float = 1.0,
    ) -> None:
        self.pools, self.strategy, first = pools, strategy, pools[0].problem
        self.folds, self.share = folds, 1 - folds[0].mean()
        self.limit = batch_limit(strategy)
        batch = self.share * largest_batch(len(first), self.limit)
        self.unit = float(np.exp(np.mean([np.log(pool.unit_of_C(batch)) for pool in pools])))
        # Folds share the work, and their mean is as good as one longer run.
        steps = SEARCH.steps * len(first) ** SEARCH.steps_power / len(folds) ** 0.5
        steps *= share_of_steps * len(pools) ** SEARCH.classes_power
        self.steps = OPTIMIZERS.declared(strategy.optimizer, "steps") or round(steps)
        largest = self.share * self.limit
        sizes = np.geomspace(
            min(SEARCH.first_rows, largest), largest, round(self.steps / share_of_steps)
        )
        sizes = sizes[-self.steps :]
        problems = self._measure_by(first.metric)

        def classes(seed: int, held: Array) -> list[Draws]:
            rng, kept = np.random.default_rng([first.seed, seed]), ~held
            pairs = zip(problems, pools, strict=True)
            return [Draws(problem, np.flatnonzero(kept[pool.rows]), rng) for problem, pool in pairs]

        self.runs = [
            _objective(strategy)(classes(*fold), strategy, sizes, len(folds) == 1)
            for fold in enumerate(folds)
        ]
        self.everything = classes(len(folds), np.zeros(len(folds[0]), bool))
        self.ends = [self.coordinates.start] * len(folds)

    def start(self) -> None:
        """Start each fold from what the columns tell alone of its labels, at a suitable width."""
        usual, problem, starts = self.coordinates.start, self.everything[0].problem, []
        for run in self.runs:
            labelled = (
                (k.problem.rows.source[k.problem.rows.index[k.rows]], k.problem.y[k.rows] > 0)
                for k in run.classes
            )
            starts.append(
                [self.coordinates.scaled(usual, k) for k in problem.metric.informed(labelled)]
            )
        place = 0
        factors: Theta = {}
        with suppress(SolverError):
            draws = max(self.runs[0].classes, key=lambda draws: len(draws.rare))
            is_wide = self.pools[0].problem.is_wide
            place, factors = best_start(draws, self.limit, self.coordinates, starts[0], is_wide)
        self.ends = [
            self.coordinates.scaled(own[min(place, len(own) - 1)], factors) for own in starts
        ]

    def _measure_by(self, metric: BaseMetric) -> list[Task]:
        """Set the metric and its coordinates, and give each class's problem for batches."""
        problems = for_batches([pool.problem for pool in self.pools], metric, self.unit)
        rare = self.share * min(sum(problem.rare_cases for problem in problems), len(problems[0]))
        self.metric = metric
        self.coordinates = _coordinates(problems[0], self.strategy, self.unit, rare)
        if isinstance(self.strategy.criterion, Span) and problems[0].threshold is None:
            # A batch is balanced already.
            return [replace(problem, positive_cost=1.0) for problem in problems]
        return problems

    @property
    def theta(self) -> Theta:
        return self.coordinates.theta(np.mean(self.ends, axis=0))

    @property
    def thetas(self) -> list[Theta]:
        """The mean of the folds' parameters, and then each fold's."""
        return [self.theta, *map(self.coordinates.theta, self.ends)]

    def descend(self, steps: int) -> Stop:
        """Go on in each fold, and tell the worst reason for stopping."""
        jobs = list(zip(self.runs, self.ends, strict=True))
        found = threads.each(
            lambda job: job[0].run(self.coordinates, job[1], steps, SEARCH.least_first_gain), jobs
        )
        self.ends = [end for end, _ in found]
        stops = [stop for _, stop in found]
        longest_first = np.argsort([-len(run.points) for run in self.runs], kind="stable")
        return min((stops[k] for k in longest_first), key=lambda stop: stop.converged)

    def values(self, place: int) -> Array:
        """The last decision values of a class's pool."""
        values = np.array([run.classes[place].values for run in self.runs])
        return values.sum(axis=0) / np.maximum(np.count_nonzero(values, axis=0), 1)

    def grow(self, blur: Blur) -> None:
        """Give the metric parts for what it has missed so far."""
        for place, draws in enumerate(self.everything):
            draws.values = self.values(place)
        missed = residuals(
            self.pools,
            self.everything,
            self.runs[0].useful_batch_size(self.limit),
            self.theta,
            blur,
        )
        metric, thetas = self.metric.grown(self.thetas, missed)
        for place, problem in enumerate(self._measure_by(metric)):
            for run in self.runs:
                run.classes[place].problem = problem
        self.ends = [self.coordinates.of(theta) for theta in thetas]

    def bias(self, place: int) -> Callable[[], Array] | None:
        """A function for a class's `selection_bias`, if the search had folds."""
        if len(self.folds) == 1:
            return None
        pool, count = self.pools[place], self.runs[0].useful_batch_size(SEARCH.batch_rows)
        whole, pooled = (part.under(self.metric) for part in (pool.whole, pool.problem))
        probed = boundary_rows(pool.problem, self.values(place), count)
        return cache(
            partial(selection_bias, whole, pooled, pool.rows, probed, self.thetas, self.folds)
        )

    def selection(self, stop: Stop) -> Selection:
        """With a point for each step, as the mean over the folds, and one for the result."""
        runs, points, theta = self.runs, [], self.theta
        for step in range(max(len(run.points) for run in runs)):
            ends = [(run, min(step, len(run.points) - 1)) for run in runs]
            by_fold = {
                k: [run.points[end].parameters[k] for run, end in ends]
                for k in runs[0].points[0].parameters
            }
            there = {k: _rounded(geometric_mean(values)) for k, values in by_fold.items()}
            loss = _rounded(sum(run.points[end].value for run, end in ends) / len(runs))
            points.append(Point(there | dict(self.strategy.fixed), loss, None, len(runs)))
        points.append(Point({k: theta[k] for k in there}, loss, None, 0))
        taken = sum(len(run.points) for run in runs)
        rows = len(self.pools[0].rows)
        parts = self.strategy.criterion, self.strategy.optimizer
        return record(*parts, tuple(points), points[-1], stop, rows, taken, taken)


def _folds(pools: Sequence[Pool]) -> list[Array]:
    """Masks of the rows that each run of the search goes without.

    With so many rare rows that no noise is learned, there is one run, and it sees them all.
    """
    whole = pools[0].whole
    rare = sum(pool.problem.rare_cases for pool in pools)
    if not 1 < rare < max(SEARCH.plenty, SEARCH.plenty_a_column * whole.rows.features):
        return [np.zeros(len(whole), dtype=bool)]
    rarity = np.max([pool.whole.rare / pool.whole.rare.sum() for pool in pools], axis=0)
    return whole.units.folds(rarity, whole.seed, SEARCH.folds)


def learn(
    problems: Sequence[Task], strategy: Strategy, blur: Blur, earlier: Sequence[Choice] = ()
) -> list[Choice]:
    """Search the parameters of the metric, the kernel and the SVM, for all classes together.

    If the same rows have been learned ``earlier`` in other units, the search goes on from there.
    """
    followed = problems[0].metric.following(earlier[0].problem.metric) if earlier else None
    if followed:
        pools = [Pool.of(problem.under(followed[0])) for problem in problems]
        search = _Search(pools, [np.zeros(len(problems[0]), bool)], strategy, SEARCH.further_steps)
        search.ends = [search.coordinates.of(followed[1])]
    else:
        pools = [Pool.of(problem) for problem in problems]
        search = _Search(pools, _folds(pools), strategy)
        search.start()
    progress.stage(
        f"learning the kernel on {len(pools[0].rows):,} rows", search.steps * len(search.runs)
    )
    scouting = int(SEARCH.scouting * search.steps) if search.metric.grows else 0
    if scouting:
        search.descend(scouting)
        with suppress(SolverError):  # Then the batches fail too, and that is reported.
            search.grow(blur)
    selection = search.selection(search.descend(search.steps - scouting))
    rows = problems[0].under(search.metric).at(search.theta)

    def choice(place: int, pool: Pool) -> Choice:
        problem = replace(pool.whole, rows=rows.rows, metric=rows.metric)
        bias = _inherited_bias(earlier[place], problem) if followed else search.bias(place)
        dof = float(np.mean([run.classes[place].dof_per_vector for run in search.runs]))
        guess = np.bincount(pool.rows, search.values(place), len(problem))
        theta = selection.best.parameters
        return Choice(
            problem, theta, selection, selection_bias=bias, dof_per_vector=dof, guess=guess
        )

    return [choice(*pair) for pair in enumerate(pools)]


def _inherited_bias(earlier: Choice, problem: Task) -> Callable[[], Array] | None:
    """A kernel that goes on from another owes as much to each row as that one did."""
    if (bias := earlier.selection_bias) is None:
        return None
    rows = problem.rows
    return lambda: np.bincount(earlier.problem.rows.index, bias(), rows.source.shape[0])[rows.index]


def learn_locally(problem: Task, theta: Theta, strategy: Strategy) -> tuple[Task, Theta]:
    """A second metric and C, for what neighbours can add to the problem's ``offset``.

    A random batch cannot show what matters among close neighbours, so each batch is a cell. The
    start is the even metric, since the first has dropped what matters only there.
    """
    inside = problem.take(np.flatnonzero(problem.y * problem.offset < 1))
    unit = 1 / float(inside.weight.mean())
    (pool,) = for_batches([inside], problem.metric, unit)
    unit /= (problem.positive_cost or 1) ** 0.5
    coordinates = _coordinates(pool, replace(strategy, start={}), unit, pool.rare_cases)
    start = coordinates.scaled(
        coordinates.start, problem.metric.distance_factors(SEARCH.local_stretch)
    )
    draws = Neighbourhoods(pool, np.arange(len(pool)), np.random.default_rng(problem.seed))
    objective = _objective(strategy)([draws], strategy, np.array([SEARCH.local_rows]), True)
    progress.stage("learning a second metric", SEARCH.local_steps)
    found = coordinates.theta(objective.run(coordinates, start, SEARCH.local_steps, 0.0)[0])
    if "C" not in strategy.fixed:
        found["C"] *= SEARCH.most_growth  # The cells are larger than these batches.
    return problem.at(found), {name: found[name] for name in theta}


def selection_bias(
    problem: Task,
    pool: Task,
    pooled: Array,
    chosen: Array,
    thetas: Sequence[Theta],
    folds: Sequence[Array],
) -> Array:
    """Each fold's values under the first kernel, less those under the one that never saw it.

    The kernels were learned on the ``pool`` of the problem's ``pooled`` rows. They are compared
    by machines on the ``chosen`` rows of the pool.
    """
    held = [*map(np.flatnonzero, folds)]
    probe, out = pool.take(chosen), np.zeros(len(problem))
    jobs = list(zip([np.concatenate(held), *held], thetas, strict=True))
    seen, *unseen = threads.each(
        lambda job: left_out_by(probe, pooled[chosen], problem, *job), jobs
    )
    out[np.concatenate(held)] = seen - np.concatenate(unseen)
    return out
