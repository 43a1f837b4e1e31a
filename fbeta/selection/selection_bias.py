"""How optimistic left-out values are because the kernel was learned on their rows.

Hundreds of hyperparameters can fit the noise of a few positives, and leaving a row out of the
machine does not take it out of the kernel. So the kernel is then learned once without each fold.
The mean of these is the kernel, and each of them corrects the values of the rows it never saw.
"""

from collections.abc import Sequence

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array
from fbeta.selection.constants import SEARCH
from fbeta.selection.task import Task
from fbeta.svm.dual import DualFit


def left_out_by(probe: Task, probed: Array, problem: Task, rows: Array, theta: Theta) -> Array:
    """The values of a problem's ``rows``, each without its unit, by a machine on the ``probed``."""
    both = np.r_[probed, np.setdiff1d(rows, probed)]
    values = np.empty(len(problem))
    # The caller's own C may be so large that the matrix is singular in float32.
    theta = {**theta, "C": min(theta["C"], np.exp(1 + SEARCH.C_reach) / probe.weight.mean())}
    values[both] = DualFit(probe.at(theta), theta).left_out_with(problem.take(both).at(theta))
    return values[rows]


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
