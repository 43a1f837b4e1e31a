"""The learned kernel's search, and the optimism that it gives the left-out values.

Hundreds of hyperparameters can fit the noise of a few positives, and leaving a row out of the
machine does not take it out of the kernel. So the kernel is then learned once without each fold.
The mean of these is the kernel, and each of them corrects the values of the rows it never saw.
"""

from dataclasses import replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.kernels.base import Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy
from fbeta.selection import plans
from fbeta.selection.adam import PROGRESS, Adam
from fbeta.selection.base import Point, Selection, Stop
from fbeta.selection.batches import Batches, largest_batch
from fbeta.selection.coordinates import Coordinates, by_size
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem

_FOLDS = 4
#: With so many cases of the rarer class, and so many for each column, the kernel learns next to
#: nothing of any one.
_PLENTY, _PLENTY_A_COLUMN = 500, 15
#: Batches are drawn from at most so many rows.
_POOL = 40_000
#: The rows on which the folds' kernels are compared, and a pilot is trained.
_PROBE = 1200


class LearnedSearch:
    """Run when it is made. ``problem`` then has the learned metric, and ``theta`` the rest.

    ``fixed`` and ``start`` may hold C.
    """

    residual = worst = 0.0

    def __init__(
        self, problem: BinaryProblem, adam: Adam, fixed: Theta, start: Theta, warm: bool
    ) -> None:
        few, weight = plans.thinned(problem)
        pool = replace(problem.take(few), weight=weight)
        drawn = plans.subsample(pool, _POOL)[1]
        self.fixed, self.pooled, pool = fixed, few[drawn], pool.take(drawn)
        rare = pool.rare_cases
        self.folds = [np.zeros(len(pool), dtype=bool)]
        if 1 < rare < max(_PLENTY, _PLENTY_A_COLUMN * pool.rows.features):
            self.folds = pool.units.folds(pool.y, pool.seed, _FOLDS)
        rows = len(pool) - len(pool) // len(self.folds) * (len(self.folds) > 1)
        adam = _settled(adam, len(pool), len(self.folds))
        self.unit = _unit_of_C(pool, len(few), largest_batch(rows, adam.batch_rows))
        C = {"C": self.unit, **start, **fixed}["C"] / self.unit
        basis = pool.rows.scaler.basis
        self.coordinates = own = Coordinates(
            basis, len(pool), rare * rows / len(pool), C, bool(fixed)
        )
        placed = basis.place(pool.rows.source[pool.rows.index])

        every, rng = np.arange(len(pool)), np.random.default_rng(pool.seed)
        first = Batches(pool, placed, own, every, 1, adam.batch_rows, warm, rng).best_scale()

        # The more rows, the smaller a gain that is real.
        least_gain = PROGRESS * min(1, 5000 / len(pool)) ** 2

        def learn(fold: int) -> tuple[Batches, Stop]:
            kept, rng = np.flatnonzero(~self.folds[fold]), np.random.default_rng([pool.seed, fold])
            batches = Batches(pool, placed, own, kept, adam.steps or 1, adam.batch_rows, warm, rng)
            return batches, adam.minimize(batches, first, own.low, own.high, own.blocks, least_gain)

        progress.stage(f"learning the kernel on {len(pool):,} rows")
        self.runs, stops = zip(*threads.each(learn, range(len(self.folds))), strict=True)
        self.u = np.mean([run.result() for run in self.runs], axis=0)
        self.pool, (self.problem, self.theta) = pool, self._at(problem, self.u)
        self.selection = self._record(stops)

    def _theta(self, u: Array) -> dict[str, float]:
        _, C, alpha = self.coordinates.unpacked(u)
        return {"C": C * self.unit, "alpha": alpha, **self.fixed}

    def _at(self, problem: BinaryProblem, u: Array) -> tuple[BinaryProblem, dict[str, float]]:
        rows = Rows(problem.rows.source, problem.rows.index, self.coordinates.unpacked(u)[0])
        return replace(problem, rows=rows), self._theta(u)

    def _record(self, stops: tuple[Stop, ...]) -> Selection:
        """A point for each step, as the mean over the folds, and one for the result."""
        longest = max(range(len(stops)), key=lambda fold: len(self.runs[fold].path))
        points = []
        for step in range(len(self.runs[longest].path)):
            ends = [(run, min(step, len(run.path) - 1)) for run in self.runs]
            u = np.mean([run.path[end] for run, end in ends], axis=0)
            loss = float(np.mean([run.losses[end] for run, end in ends]))
            points.append(Point(self._theta(u), loss, None, len(ends)))
        points.append(Point(self.theta, points[-1].value, None, 0))
        steps, reason = sum(len(run.path) for run in self.runs), stops[longest].reason
        # The steps are few on purpose: more of them would learn noise.
        return Selection(
            tuple(points), points[-1], "span", "adam", reason, True, len(self.pool), steps, steps
        )

    @lazy
    def _probe(self) -> Array:
        """The rows that place the boundary: the rare class, and the hardest of the other."""
        pool, margin = self.pool, np.mean([run.values for run in self.runs], axis=0) * self.pool.y
        rare = np.flatnonzero(pool.rare)
        rare = rare[:: 1 + len(rare) // (_PROBE // 2)]
        common = np.flatnonzero(~pool.rare)
        return np.sort(
            np.r_[rare, common[margin[common].argsort(kind="stable")[: _PROBE - len(rare)]]]
        )

    @lazy
    def fit(self) -> DualFit:
        """A pilot machine."""
        return DualFit(plans.subsample(self.problem, _PROBE)[0], self.theta)

    def _left_out(self, u: Array, rows: Array) -> Array:
        """The values of the problem's rows under the probe's machine, each without its unit."""
        fit = DualFit(*self._at(self.pool.take(self._probe), u))
        probe = self.pooled[self._probe]
        rest = np.setdiff1d(rows, probe)
        values = np.empty(len(self.problem))
        both = self._at(self.problem.take(np.r_[probe, rest]), u)[0]
        values[np.r_[probe, rest]] = fit.left_out_with(both)
        return values[rows]

    def optimism(self) -> Array:
        """For each row, what its left-out value owes to the kernel's having seen its unit."""
        units, out = self.problem.units.numbers(len(self.problem)), np.zeros(len(self.problem))
        if len(self.folds) > 1:
            held = [np.flatnonzero(np.isin(units, units[self.pooled[f]])) for f in self.folds]
            kernels = [self.u, *(run.result() for run in self.runs)]
            jobs = list(zip(kernels, [np.concatenate(held), *held], strict=True))
            seen, *unseen = threads.each(lambda job: self._left_out(*job), jobs)
            out[np.concatenate(held)] = seen - np.concatenate(unseen)
        return out


def _unit_of_C(pool: BinaryProblem, rows: int, batch: int) -> float:
    """The C of a machine on all ``rows``, for a C of 1 on a ``batch``."""
    # More rows bear a larger C, but a search on few rows overstates it.
    growth = min(2.0, (rows / batch) ** 0.35)
    growth *= np.interp(rows, (8000, 16_000), (1, 0.6))  # Two machines then share the work.
    growth *= by_size(len(pool), 0.8, 1.0) / (pool.positive_cost or 1.0) ** 0.5
    return growth / float(pool.weight.mean())


def _settled(adam: Adam, rows: int, folds: int) -> Adam:
    """Folds share the work, and their mean is as good as one longer run."""
    if folds == 1:
        return replace(adam, steps=adam.steps or round(130 * max(1, rows / 5000) ** 0.3))
    steps = adam.steps or round(by_size(rows, 32, 60))
    return replace(adam, steps=steps, batch_rows=largest_batch(adam.batch_rows, adam.batch_rows))
