"""The rows from which a metric is learned, and what is tried on them beside the descent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.base import BaseMetric, Residuals
from fbeta.kernels.scaling import Blur
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.selection import samples
from fbeta.selection.constants import SEARCH
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.draws import Draws
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.search import FLAT
from fbeta.selection.selection_bias import left_out_by
from fbeta.selection.task import Task
from fbeta.selection.units import Units
from fbeta.svm.batch import BatchFit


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
