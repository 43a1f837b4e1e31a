"""The search that learns a metric.

Hundreds of hyperparameters can fit the noise of a few positives, and leaving a row out of the
machine does not take it out of the kernel. So the kernel is then learned once without each fold.
The mean of these is the kernel, and each of them corrects the values of the rows it never saw.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fbeta.data.rows import Rows
from fbeta.data.units import Units
from fbeta.errors import SolverError
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.tuning import TUNING
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.selection.base import Choice, Method, Point, Stop
from fbeta.selection.batches import Batches, OneBatch, batch_limit, largest_batch
from fbeta.selection.coordinates import Coordinates, started
from fbeta.selection.methods import record
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem


def learn(problem: BinaryProblem, method: Method) -> Choice:
    """Search the parameters of the metric, the kernel and the SVM together, on batches."""
    thinned, weight = plans.thinned(problem)
    pool = replace(problem.take(thinned), weight=weight)
    drawn = plans.subsample(pool, TUNING.pool_rows)[1]
    pool, pooled = pool.take(drawn), thinned[drawn]
    folds = [np.zeros(len(pool), dtype=bool)]
    if 1 < pool.rare_cases < max(TUNING.plenty, TUNING.plenty_a_column * pool.rows.features):
        folds = pool.units.folds(pool.y, pool.seed, TUNING.folds)
    share = 1 - 1 / len(folds) if len(folds) > 1 else 1.0
    batch = share * largest_batch(len(pool), batch_limit(method))
    unit, reach = _unit_of_C(pool, len(thinned) / batch), TUNING.C_reach
    C = Parameter("C", unit, 0.0, 1 - reach, 1 + reach, TUNING.shared_pace)
    every = [*pool.metric.parameters(), C, *pool.kernel.parameters(pool.spread())]
    free = started(every, method.fixed, method.start)
    coordinates = Coordinates(free, method.fixed, share * pool.rare_cases)

    # Folds share the work, and their mean is as good as one longer run.
    steps = round(TUNING.steps * len(pool) ** TUNING.steps_power / len(folds) ** 0.5)
    steps = getattr(method.optimizer, "steps", None) or steps
    kind = Batches if hasattr(method.optimizer, "batch_rows") else OneBatch
    objective = partial(kind, _for_batches(pool, unit), method, coordinates)
    first = coordinates.start
    with suppress(SolverError):
        first = objective(np.arange(len(pool)), 1, np.random.default_rng(pool.seed)).best_scale()

    def run(fold: int) -> tuple[Batches, Array, Stop]:
        rng = np.random.default_rng([pool.seed, fold])
        batches = objective(np.flatnonzero(~folds[fold]), steps, rng)
        stop = method.optimizer.minimize(batches, first, coordinates.low, coordinates.high)
        return batches, *batches.result(stop)

    progress.stage(f"learning the kernel on {len(pool):,} rows")
    runs, ends, stops = zip(*threads.each(run, range(len(folds))), strict=True)
    theta = coordinates.theta(np.mean(ends, axis=0))
    points = _points(runs, theta)
    stop = min(zip(stops, runs, strict=True), key=lambda p: (p[0].converged, -len(p[1].path)))[0]
    taken = sum(len(one.path) for one in runs)
    selection = record(method, points, points[-1], stop, len(pool), taken, taken)
    optimism = None
    if len(folds) > 1:
        units = problem.units.numbers(len(problem))
        held = [np.flatnonzero(np.isin(units, units[pooled[fold]])) for fold in folds]
        probe = _probe(pool, np.mean([one.values for one in runs], axis=0))
        left_out = partial(_left_out, problem, pool.take(probe), pooled[probe])
        thetas = [theta, *map(coordinates.theta, ends)]
        optimism = partial(_optimism, len(problem), left_out, thetas, held)
    return Choice(problem.at(theta), points[-1].parameters, selection, optimism=optimism)


def _unit_of_C(pool: BinaryProblem, batches: float) -> float:
    """The C of a machine on the rows of so many batches, for a C of 1 on one."""
    # More rows bear a larger C, but a search on few rows overstates it.
    growth = min(TUNING.most_growth, batches**TUNING.growth_power)
    return growth / (pool.positive_cost or 1.0) ** 0.5 / float(pool.weight.mean())


def _for_batches(pool: BinaryProblem, unit: float) -> BinaryProblem:
    """Quick to take rows of, and weighted so that the C of all rows suits a batch."""
    metric, X = pool.metric.cached(pool.rows.source[pool.rows.index])
    rows, weight = Rows(X, np.arange(len(X)), metric.embed), pool.weight / pool.weight.mean() / unit
    return replace(pool, rows=rows, metric=metric, weight=weight, units=Units(pool.units.codes))


def _points(runs: Sequence[Batches], theta: Theta) -> tuple[Point, ...]:
    """One for each step, as the mean over the folds, and one for the result."""
    coordinates, points = runs[0].coordinates, []
    # The metric's own are too many to keep.
    of_metric = {one.name for one in runs[0].problem.metric.parameters()}
    names = [name for name in theta if name not in of_metric]
    for step in range(max(len(run.path) for run in runs)):
        ends = [(run, min(step, len(run.path) - 1)) for run in runs]
        there = coordinates.theta(np.mean([run.path[end] for run, end in ends], axis=0))
        loss = float(np.mean([run.losses[end] for run, end in ends]))
        points.append(Point({k: there[k] for k in names}, loss, None, len(ends)))
    return *points, Point({k: theta[k] for k in names}, points[-1].value, None, 0)


def _probe(pool: BinaryProblem, values: Array) -> Array:
    """The rows that place the boundary: the rare class, and the hardest of the other."""
    rare, common = np.flatnonzero(pool.rare), np.flatnonzero(~pool.rare)
    rare = rare[:: 1 + len(rare) // (TUNING.probe_rows // 2)]
    hardest = common[(values * pool.y)[common].argsort(kind="stable")]
    return np.sort(np.r_[rare, hardest[: TUNING.probe_rows - len(rare)]])


def _left_out(
    problem: BinaryProblem, probe: BinaryProblem, probed: Array, theta: Theta, rows: Array
) -> Array:
    """The values of the problem's rows under the probe's machine, each without its unit."""
    both, values = np.r_[probed, np.setdiff1d(rows, probed)], np.empty(len(problem))
    values[both] = DualFit(probe.at(theta), theta).left_out_with(problem.take(both).at(theta))
    return values[rows]


def _optimism(count: int, left_out: Any, thetas: Sequence[Theta], held: Sequence[Array]) -> Array:
    """Each fold's values under the final kernel, less those under the one that never saw it."""
    jobs, out = list(zip(thetas, [np.concatenate(held), *held], strict=True)), np.zeros(count)
    seen, *unseen = threads.each(lambda job: left_out(*job), jobs)
    out[np.concatenate(held)] = seen - np.concatenate(unseen)
    return out
