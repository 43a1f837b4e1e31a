"""Learning a metric: one for all rows and classes, and a second for the cells of a large table.

Hundreds of hyperparameters can fit the noise of a few positives, and leaving a row out of the SVM
does not take it out of the kernel. So the kernel is learned once without each fold. The mean of
these is the kernel, and each of them corrects the left-out values of the rows that it never saw.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.metrics import BaseMetric, Residuals
from fbeta.kernels.scaling import Blur
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import MEDIUM_SAMPLE_ROWS, Array
from fbeta.selection.base import Choice, Point, Selection, Stop, Strategy
from fbeta.selection.batches import (
    FIRST_BATCH_ROWS,
    LOCAL_STEPS,
    MAX_C_GROWTH,
    BatchFit,
    CellSampler,
    OnBatches,
    OnOneBatch,
    Pool,
    Sampler,
    batch_limit,
    for_batches,
    largest_batch,
)
from fbeta.selection.coordinates import Coordinates, started
from fbeta.selection.criteria import CRITERIA, Span
from fbeta.selection.left_out import LeftOut
from fbeta.selection.optimizers import OPTIMIZERS, Adam
from fbeta.selection.outlook import Outlook
from fbeta.selection.samples import boundary_rows
from fbeta.selection.search import FLAT
from fbeta.selection.units import FEW_FOLDS
from fbeta.selection.validation import Task
from fbeta.svm.dual import DualFit

#: The search takes _STEPS_FACTOR * rows ** _STEPS_POWER steps.
_STEPS_FACTOR = 6.5
_STEPS_POWER = 0.3
#: The shares of the steps that come before the metric grows, and that a second fit takes.
_SHARE_BEFORE_GROWING = 0.2
_SHARE_OF_SECOND_FIT = 0.35
#: There are no folds if the minority class has this many cases in all, and for each column.
_ENOUGH_CASES = 500
_ENOUGH_CASES_PER_COLUMN = 15
#: How far log C may move from its start.
_LOG_C_RANGE = 5.0
#: If the loss is flat at the start, distances are lengthened by up to three powers of this.
_NARROWING = 3.0
#: With far more columns than rows, the kernel starts this much wider and smoother.
_WIDENING = 10.0
#: The cells' metric starts this much narrower, and is learned on cells of this size.
_LOCAL_NARROWING = 8.0
_LOCAL_BATCH_ROWS = 600


def learn(
    problems: Sequence[Task], strategy: Strategy, blur: Blur, earlier: Sequence[Choice] = ()
) -> list[Choice]:
    """Search the parameters of the metric, the kernel and the SVM, for all classes together.

    If the same rows have been learned ``earlier`` in other units, the search goes on from there.
    """
    followed = problems[0].metric.following(earlier[0].problem.metric) if earlier else None
    if followed:
        pools = [Pool.of(problem.under(followed[0])) for problem in problems]
        search = _Search(pools, [np.zeros(len(problems[0]), bool)], strategy, _SHARE_OF_SECOND_FIT)
        search.ends = [search.coordinates.of(followed[1])]
    else:
        pools = [Pool.of(problem) for problem in problems]
        search = _Search(pools, _folds(pools), strategy)
        search.start()
    title = f"learning the kernel on {len(pools[0].rows):,} rows"
    progress.stage(title, search.steps * len(search.runs))
    first_steps = int(_SHARE_BEFORE_GROWING * search.steps) if search.metric.grows else 0
    if first_steps:
        search.descend(first_steps)
        with suppress(SolverError):  # Then the batches fail too, and that is reported.
            search.grow(blur)
    selection = search.selection(search.descend(search.steps - first_steps))
    learned, choices = problems[0].under(search.metric).at(search.theta), []
    for place, pool in enumerate(pools):
        problem = replace(pool.whole, rows=learned.rows, metric=learned.metric)
        bias = _inherited_bias(earlier[place], problem) if followed else search.bias(place)
        dof = float(np.mean([run.classes[place].dof_per_vector for run in search.runs]))
        guess = np.bincount(pool.rows, search.values(place), len(problem))
        choice = Choice(problem, selection.best.parameters, selection)
        choices.append(replace(choice, selection_bias=bias, dof_per_vector=dof, guess=guess))
    return choices


def learn_locally(problem: Task, theta: Theta, strategy: Strategy) -> tuple[Task, Theta]:
    """Learn a second metric and C, for what neighbours can add to the problem's ``offset``.

    A random batch cannot show what matters among close neighbours, so each batch is a cell. All
    terms start with equal weight, since the first metric has dropped those that matter only there.
    """
    inside = problem.take(np.flatnonzero(problem.y * problem.offset < 1))
    unit = 1 / float(inside.weight.mean())
    (pool,) = for_batches([inside], problem.metric, unit)
    unit /= (problem.positive_cost or 1) ** 0.5
    coordinates = _coordinates(pool, replace(strategy, start={}), unit, pool.rare_cases)
    start = coordinates.scaled(coordinates.start, problem.metric.distance_factors(_LOCAL_NARROWING))
    sampler = CellSampler(pool, np.arange(len(pool)), np.random.default_rng(problem.seed))
    objective = _objective(strategy)([sampler], strategy, np.array([_LOCAL_BATCH_ROWS]), True)
    progress.stage("learning a second metric", LOCAL_STEPS)
    # It starts on a plateau, so it must not stop early.
    found = coordinates.theta(objective.run(coordinates, start, LOCAL_STEPS, False)[0])
    if "C" not in strategy.fixed:
        found["C"] *= MAX_C_GROWTH  # The cells are larger than these batches.
    return problem.at(found), {name: found[name] for name in theta}


def _objective(strategy: Strategy) -> type[OnBatches]:
    return OnBatches if OPTIMIZERS.declared(strategy.optimizer, "batch_rows") else OnOneBatch


def _coordinates(problem: Task, strategy: Strategy, unit: float, rare: float) -> Coordinates:
    C = Parameter("C", unit, 0.0, 1 - _LOG_C_RANGE, 1 + _LOG_C_RANGE)
    every = [*problem.metric.parameters(), C, *problem.kernel.parameters(problem.spread())]
    return Coordinates(started(every, strategy.fixed, strategy.start), strategy.fixed, rare)


def _folds(pools: Sequence[Pool]) -> list[Array]:
    """Return masks of the rows that each run of the search goes without.

    With enough minority rows the kernel fits no noise. Then there is one run, on all rows.
    """
    whole, cases = pools[0].whole, sum(pool.problem.rare_cases for pool in pools)
    if not 1 < cases < max(_ENOUGH_CASES, _ENOUGH_CASES_PER_COLUMN * whole.rows.features):
        return [np.zeros(len(whole), dtype=bool)]
    rarity = np.max([pool.whole.rare / pool.whole.rare.sum() for pool in pools], axis=0)
    return whole.units.folds(rarity, whole.seed, FEW_FOLDS)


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
        self.pools, self.folds, self.strategy, first = pools, folds, strategy, pools[0].problem
        self.share_of_rows, self.limit = 1 - folds[0].mean(), batch_limit(strategy)
        batch = self.share_of_rows * largest_batch(len(first), self.limit)
        self.unit = float(np.exp(np.mean([np.log(pool.unit_of_C(batch)) for pool in pools])))
        # More classes need more steps. Folds need fewer: their mean is as good as one long run.
        steps = _STEPS_FACTOR * len(first) ** _STEPS_POWER * math.sqrt(len(pools) / len(folds))
        self.steps = OPTIMIZERS.declared(strategy.optimizer, "steps") or round(
            share_of_steps * steps
        )
        largest = self.share_of_rows * self.limit
        all_steps = round(self.steps / share_of_steps)
        sizes = np.geomspace(min(FIRST_BATCH_ROWS, largest), largest, all_steps)[-self.steps :]
        problems = self._use(first.metric)

        def samplers(seed: int, held: Array) -> list[Sampler]:
            rng, pairs = (
                np.random.default_rng([first.seed, seed]),
                zip(problems, pools, strict=True),
            )
            return [Sampler(own, np.flatnonzero(~held[pool.rows]), rng) for own, pool in pairs]

        self.runs = [
            _objective(strategy)(samplers(*fold), strategy, sizes, len(folds) == 1)
            for fold in enumerate(folds)
        ]
        self.on_all_rows = samplers(len(folds), np.zeros(len(folds[0]), bool))
        #: The coordinates that each run has reached.
        self.ends = [self.coordinates.start] * len(folds)

    def _use(self, metric: BaseMetric) -> list[Task]:
        """Set the metric and its coordinates, and return each class's problem for batches."""
        problems = for_batches([pool.problem for pool in self.pools], metric, self.unit)
        cases = min(sum(problem.rare_cases for problem in problems), len(problems[0]))
        self.metric = metric
        self.coordinates = _coordinates(
            problems[0], self.strategy, self.unit, self.share_of_rows * cases
        )
        if isinstance(self.strategy.criterion, Span) and problems[0].threshold is None:
            # A batch is balanced already.
            return [replace(problem, positive_cost=1.0) for problem in problems]
        return problems

    def start(self) -> None:
        """Start each fold from what the columns tell alone of its labels, at a suitable width."""
        coordinates, metric, starts = self.coordinates, self.on_all_rows[0].problem.metric, []
        for run in self.runs:
            own = (sampler.problem.take(sampler.rows) for sampler in run.classes)
            informed = metric.informed((k.rows.source[k.rows.index], k.y > 0) for k in own)
            starts.append([coordinates.scaled(coordinates.start, k) for k in informed])
        place, factors = 0, dict[str, Any]()
        with suppress(SolverError):
            place, factors = self._best_start(starts[0])
        self.ends = [coordinates.scaled(own[min(place, len(own) - 1)], factors) for own in starts]

    def _best_start(self, starts: Sequence[Array]) -> tuple[int, dict[str, Any]]:
        """Return the place of the best start, and factors that narrow it if its loss is flat.

        Neither fine structure nor a nearly linear boundary leaves much trace in the gradient. Wide
        data start with a wide kernel, since their rows are too few to tell more.
        """
        sampler = max(self.runs[0].classes, key=lambda sampler: len(sampler.rare))
        metric, batch = sampler.problem.metric, sampler.draw(self.limit, {})[1]
        if not metric.distance_factors(1.0):  # It has no width to change.
            return 0, {}

        def loss(trial: tuple[int, Theta]) -> float:
            theta = self.coordinates.theta(self.coordinates.scaled(starts[trial[0]], trial[1]))
            return BatchFit(batch.at(theta), theta, np.zeros(len(batch))).span_loss(slopes=False)[0]

        trials = [(place, dict[str, Any]()) for place in range(len(starts))]
        if is_wide := self.pools[0].problem.is_wide:
            trials[0][1].update(
                metric.distance_factors(1 / _WIDENING, 1 / _WIDENING), C=_WIDENING**2
            )
        losses = list(map(loss, trials))
        if min(losses) >= FLAT * batch.null_loss and not is_wide:
            narrow = [(0, {**metric.distance_factors(_NARROWING**k)}) for k in (1, 2, 3)]
            trials += narrow
            losses += threads.each(loss, narrow)
        losses[0] *= batch.chance_ratio**2  # The others must beat the usual start clearly.
        return trials[int(np.argmin(losses))]

    @property
    def theta(self) -> Theta:
        """The mean of the folds' parameters."""
        return self.coordinates.theta(np.mean(self.ends, axis=0))

    @property
    def thetas(self) -> list[Theta]:
        """The mean of the folds' parameters, and then each fold's."""
        return [self.theta, *map(self.coordinates.theta, self.ends)]

    def descend(self, steps: int) -> Stop:
        """Go on in each fold, and return the worst reason for stopping."""
        jobs = list(zip(self.runs, self.ends, strict=True))
        found = threads.each(lambda job: job[0].run(self.coordinates, job[1], steps, True), jobs)
        self.ends = [end for end, _ in found]
        longest_first = np.argsort([-len(run.points) for run in self.runs], kind="stable")
        return min((found[k][1] for k in longest_first), key=lambda stop: stop.converged)

    def values(self, place: int) -> Array:
        """The last decision values of a class's pool, as the mean over the folds that saw them."""
        values = np.array([run.classes[place].values for run in self.runs])
        return values.sum(axis=0) / np.maximum(np.count_nonzero(values, axis=0), 1)

    def grow(self, blur: Blur) -> None:
        """Give the metric terms for what it has missed so far."""
        metric, thetas = self.metric.grown(self.thetas, self._residuals(blur))
        for place, problem in enumerate(self._use(metric)):
            for run in self.runs:
                run.classes[place].problem = problem
        self.ends = [self.coordinates.of(theta) for theta in thetas]

    def _residuals(self, blur: Blur) -> Residuals:
        """Return what the SVM of one more batch of each class gets wrong on a sample of rows."""
        rows = np.unique(np.concatenate([pool.rows for pool in self.pools]))
        rows, theta = rows[:: math.ceil(len(rows) / MEDIUM_SAMPLE_ROWS)], self.theta
        # The classes share one generator, so drawing on several threads would not be repeatable.
        batches = []
        for place, sampler in enumerate(self.on_all_rows):
            sampler.values = self.values(place)
            batches.append(sampler.draw(self.runs[0].useful_batch_size(self.limit), theta))

        def of_class(place: int) -> Array:
            pool, problem = self.pools[place], self.on_all_rows[place].problem
            places = np.flatnonzero(np.isin(pool.rows, rows))
            values = _left_out_by(*batches[place], problem, places, theta)
            positive, weight = problem.y[places] > 0, problem.weight[places]
            weight = np.minimum(weight / weight.mean(), 1)
            p = Outlook(LeftOut(values, positive, weight), 1.0).probability(values)
            share = weight / np.bincount(positive, weight, 2)[positive.astype(int)]
            found, at = np.zeros((3, len(rows))), rows.searchsorted(pool.rows[places])
            found[:, at] = share, weight * (positive - p), weight * p * (1 - p)
            return found

        share, slope, curvature = np.stack(threads.each(of_class, range(len(batches))), axis=1)
        sample = self.pools[0].whole.rows.take(rows)
        X = sample.source[sample.index]
        return Residuals(X, share.sum(axis=0), slope, curvature, blur.take(sample.index))

    def bias(self, place: int) -> Callable[[], Array] | None:
        """Return a function that computes a class's selection bias, if the search had folds."""
        if len(self.folds) == 1:
            return None
        pool, count = self.pools[place], self.runs[0].useful_batch_size(Adam.batch_rows)
        chosen = boundary_rows(pool.problem, self.values(place), count)
        probe, whole = pool.problem.under(self.metric).take(chosen), pool.whole.under(self.metric)
        return cache(
            partial(_selection_bias, pool.rows[chosen], probe, whole, self.thetas, self.folds)
        )

    def selection(self, stop: Stop) -> Selection:
        """With a point for each step, as the mean over the folds, and one for the result."""
        runs, points = self.runs, []
        for step in range(max(len(run.points) for run in runs)):
            own = [run.points[min(step, len(run.points) - 1)] for run in runs]
            means = {
                name: _rounded(geometric_mean(point.parameters[name] for point in own))
                for name in own[0].parameters
            }
            loss = _rounded(fmean(point.value for point in own))
            points.append(Point(means | dict(self.strategy.fixed), loss, None, len(runs)))
        best = Point({name: self.theta[name] for name in means}, loss, None, 0)
        names = (
            CRITERIA.name_of(self.strategy.criterion),
            OPTIMIZERS.name_of(self.strategy.optimizer),
        )
        rows, steps = len(self.pools[0].rows), sum(len(run.points) for run in runs)
        reason = stop.reason + self.coordinates.bounds_reached(best.parameters)
        return Selection((*points, best), best, *names, reason, stop.converged, rows, steps, steps)


def _left_out_by(probed: Array, probe: Task, problem: Task, rows: Array, theta: Theta) -> Array:
    """Return the values of some ``rows``, each without its unit, from an SVM on the ``probe``.

    ``probed`` numbers the probe's rows in the problem.
    """
    both, values = np.r_[probed, np.setdiff1d(rows, probed)], np.empty(len(problem))
    # The caller's own C may be so large that the matrix is singular in float32.
    theta = {**theta, "C": min(theta["C"], np.exp(1 + _LOG_C_RANGE) / probe.weight.mean())}
    values[both] = DualFit(probe.at(theta), theta).left_out_with(problem.take(both).at(theta))
    return values[rows]


def _selection_bias(
    probed: Array, probe: Task, problem: Task, thetas: Sequence[Theta], folds: Sequence[Array]
) -> Array:
    """Return each row's value under the mean kernel, less that under the one that never saw it."""
    held = [np.flatnonzero(fold) for fold in folds]
    every, bias = np.concatenate(held), np.zeros(len(problem))
    jobs = list(zip([every, *held], thetas, strict=True))
    seen, *unseen = threads.each(lambda job: _left_out_by(probed, probe, problem, *job), jobs)
    bias[every] = seen - np.concatenate(unseen)
    return bias


def _inherited_bias(earlier: Choice, problem: Task) -> Callable[[], Array] | None:
    """A kernel that goes on from another has that one's selection bias on each row."""
    if (bias := earlier.selection_bias) is None:
        return None
    rows = problem.rows
    return lambda: np.bincount(earlier.problem.rows.index, bias(), rows.source.shape[0])[rows.index]
