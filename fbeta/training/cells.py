"""A low-rank machine, and on top of its left-out values an exact machine in each cell."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import RBF
from fbeta.model.machines.composite import Routed
from fbeta.model.machines.svms import Expansion, constant_machine, machine_of
from fbeta.runtime import lazy, linalg, progress, threads
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, Array
from fbeta.runtime.jit import jit_sum
from fbeta.selection.learning import learn_locally
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, ExactFit, Task, split_values
from fbeta.svm import partition
from fbeta.svm.batch import projection
from fbeta.svm.function import DecisionFunction
from fbeta.svm.primal import Features, PrimalFit
from fbeta.training.centres import RowCentres
from fbeta.training.offsets import offsets
from fbeta.training.problems import ClassProblems

#: Cells with about so many rows in all show whether the rest are worth training.
_TRIED_ROWS = 8000


class _Cell(NamedTuple):
    machine: Any
    residual: float = 0.0
    worst_residual: float = 0.0


@jit_sum
def _weighted_sums(P: Array, products: Array, growth: Array) -> Array:
    """For each i, the sum over j != i of P[i, j] products[i, j] growth[j]. Both are triangles."""
    out = np.zeros(len(growth))
    for i in range(len(out)):
        total = 0.0
        for j in range(i):
            both = P[i, j] * products[i, j]
            total = total + both * growth[j]
            out[j] = out[j] + both * growth[i]
        out[i] += total
    return out


def _projection(fit: ExactFit | PrimalFit) -> tuple[Array, Array, Array]:
    """The rows within the margin, and on those the span rule's P and c."""
    problem = fit.problem
    if isinstance(fit, PrimalFit):
        rows = np.flatnonzero(fit.counted)
        cost, z = problem.cost[rows], fit.influence(rows)[0]
        P = linalg.add_products(
            np.diag(cost).astype(z.dtype), z * cost[:, None].astype(z.dtype), -1.0
        )
        return rows, P, cost * (problem.y - fit.values)[rows]
    if problem.rows.X.dtype == np.float32:
        with suppress(np.linalg.LinAlgError):
            rows = fit.solution.support
            K = fit.kernel_block(rows).astype(np.float32)
            return rows, projection(K, fit.ridge[rows])[0], fit.coef[rows]
    return fit.spans().rows, fit.spans().projection(), fit.coef[fit.spans().rows]


def _left_out_of_both(fit: ExactFit | PrimalFit, z: Array, growth: Array, slack: Array) -> Array:
    """The span rule, with the row also taken out of its neighbours' offsets.

    Otherwise they would seem to need less of its class than they do, and the estimate be too low.
    """
    rows, P, c = _projection(fit)
    products = linalg.add_products(np.zeros((len(rows),) * 2, z.dtype), z[rows], 1.0)
    moved = c + slack[rows] * _weighted_sums(P, products, growth[rows])
    values = fit.values.copy()
    values[rows] = fit.problem.y[rows] - moved / np.maximum(P.diagonal()[: len(rows)], 1e-100)
    return values


class CellFit:
    """On the ``local`` problem, whose offset is left out of ``base``. Call `trained` before use."""

    def __init__(
        self, base: PrimalFit[Task], local: Task, theta: Theta, size: int, selector: RowCentres
    ) -> None:
        assert local.offset is not None
        self.base, self.problem, self.theta, self.size = base, base.problem, base.theta, size
        self.local, self.local_theta, self.offset = local, theta, local.offset
        self.selector = selector
        hardest = np.sort(np.argsort(local.y * local.offset, kind="stable")[: len(local) // 2])
        vectors, rows = selector.at(local, hardest[partition.pivots(len(hardest))])
        pivots = machine_of(
            DecisionFunction(local, theta, rows, np.zeros(vectors.shape[0]), 0.0, vectors)
        )
        self.pivots = cast(Expansion, replace(pivots, basis=pivots.basis._replace(rows=None)))
        self.partition, self.members = partition.cut(local, theta, size, self.pivots.vectors)
        self.values, self._left_out = base.values.copy(), self.offset.copy()
        self.cells: dict[int, _Cell] = {}
        self.iterations = base.iterations
        self.residual, self.worst_residual = base.residual, base.worst_residual

    def trained(self, some: Sequence[int] | None = None) -> Self:
        """With ``some`` more of its cells trained, or all."""
        new = [
            k for k in (range(len(self.members)) if some is None else some) if k not in self.cells
        ]
        progress.stage("training cells", len(new))
        self.cells |= zip(
            new, threads.each(self._train, [self.members[k] for k in new]), strict=True
        )
        for cell in self.cells.values():
            self.residual = max(self.residual, cell.residual)
            self.worst_residual = max(self.worst_residual, cell.worst_residual)
        return self

    @lazy
    def gain(self) -> float:
        """The share of the left-out loss that cells remove, judged on a few of them."""
        before = np.array([self.problem.take(k).loss_of(self.offset[k]) for k in self.members])
        mass = np.cumsum(before)
        count = max(2, _TRIED_ROWS // self.size)
        tried = np.unique(mass.searchsorted((np.arange(count) + 0.5) / count * mass[-1])).tolist()
        values = self.trained(tried)._left_out
        cells = [self.members[k] for k in tried]
        after = [self.problem.take(rows).loss_of(values[rows]) for rows in cells]
        return 1 - float(np.mean(after / before[tried])) if mass[-1] else 0.0

    def _solved(self, rows: Array, offset: Array) -> ExactFit | PrimalFit | None:
        """None where there is nothing to add: the margins are met, or the rows are all equal.

        Only equal rows can make a cell of twice the size.
        """
        y, base_values = self.problem.y[rows], offset[rows]
        lowest = base_values.min(where=y > 0, initial=np.inf)
        highest = base_values.max(where=y < 0, initial=-np.inf)
        if lowest - highest > 1.99 or len(rows) > 2 * self.size:
            return None
        cell = replace(self.local.take(rows), offset=base_values)
        return self.selector.fit_cell(cell, self.local_theta)

    def _train(self, rows: Array) -> _Cell:
        progress.pulse(evaluations=1)
        base, y = self.base, self.problem.y[rows]
        with threads.limit(1):  # So that the result is the same on any number of threads.
            fit = self._solved(rows, self.offset)
            if fit is None:
                return _Cell(constant_machine(self.local, self.local_theta))
            self.values[rows] += fit.values - self.offset[rows]
            if self.problem.units.codes is None:
                slack = (y - self.offset[rows]) * self.problem.cost[rows] * base.counted[rows]
                z, growth = base.influence(rows)
                self._left_out[rows] = _left_out_of_both(fit, z, growth, slack)
            else:
                alone = fit.leave_out()
                self._left_out[rows] = self.offset[rows] if alone is None else alone
        return _Cell(machine_of(fit.function()), fit.residual, fit.worst_residual)

    def leave_out(self, exact: bool = False) -> Array:
        return self._left_out

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        values = self.base.refit(keep)
        offset = self.offset + values - self.base.values
        for rows in self.members:
            if keep[rows].any() and (fit := self._solved(rows[keep[rows]], offset)):
                values[rows] += fit.function().values_on(self.problem.rows.take(rows))
        return values

    def machine(self) -> Routed:
        """What the cells add to the base fit."""
        cells = tuple(self.cells[k].machine for k in sorted(self.cells))
        return Routed(self.pivots, self.partition, cells)


#: Cells that remove less of the left-out loss add as much noise.
_LEAST_GAIN = 0.004
#: The most rows whose residuals are predicted.
_ASKED = 3000
#: The standard errors by which the correlation with the neighbours' residuals must exceed 0.
_CLEAR = 2.5
#: The factor that narrows the metric of equal weights, so that only close neighbours count.
_NARROW = 30.0


def _neighbours_agree(
    problem: Task, theta: Theta, values: Array, spanned: Features | None = None
) -> bool:
    """Whether other units' residuals predict a row's, by the kernel less what is ``spanned``."""
    residuals = problem.cost * problem.y * np.maximum(1 - problem.y * values, 0)
    inside = np.flatnonzero(residuals)
    places = problem.units.take(inside).positions(problem.y[inside], problem.seed)
    is_asked = places < np.clip(
        0.05, _ASKED / 10 / max(len(inside), 1), _ASKED / max(len(inside), 1)
    )
    asked, others = inside[is_asked], inside[~is_asked]
    if len(others) < _ASKED / 3 or len(asked) < 2:  # The centres span these few rows.
        return False
    others = others[:: 1 + len(others) // LARGE_SAMPLE_ROWS]
    read, weights = problem.rows.read, residuals[others] - residuals[others].mean()
    foretold = problem.expansion(theta, read(others)).times(read(asked), weights)
    if spanned:
        foretold -= linalg.matvec(spanned.of(asked), spanned.summed(others, weights))
    if not np.ptp(foretold):
        return False
    return bool(np.corrcoef(foretold, residuals[asked])[0, 1] * len(asked) ** 0.5 > _CLEAR)


def _promising(base: PrimalFit[Task], theta: Theta) -> tuple[bool, bool]:
    """Whether cells are likely to gain under the first metric, and under a second."""
    problem, metric = base.problem, base.problem.metric
    even = {param.name: param.unit for param in metric.parameters()}
    narrow = problem.at({**even, **metric.distance_factors(_NARROW)})
    return (
        _neighbours_agree(problem, theta, base.values, base.features),
        _neighbours_agree(replace(narrow, kernel=RBF()), {"sigma2": 0.5}, base.values),
    )


def cells_on(base: PrimalFit[Task], theta: Theta, problems: ClassProblems) -> CellFit | None:
    """Under the metric that gains more. "auto" does without them if neither gains."""
    problem, settings = base.problem, problems.settings
    forced = settings.plan.name == "cells"
    first, second = (True, True) if forced else _promising(base, theta)
    second &= settings.recipe.learns_locally
    if not (first or second):
        return None
    if (offset := base.leave_out()) is None:
        folds = problem.units.folds(problem.y, problem.seed + 1, FOLDS)
        offset = split_values(base, [Split(~held, held) for held in folds])
    # What a level's rows share is for its offset, which does it better. So cells are tried on top.
    levels, mended = offsets(problem.left_out(offset), problems.offset_candidates(problem))
    beneath = mended.values if levels else offset
    if first and levels and not forced:
        first = _neighbours_agree(problem, theta, base.values + beneath - offset, base.features)
    local = replace(problem, offset=offset), theta
    kernels = [local] if first else []
    if second:
        kernels.append(learn_locally(*local, settings.strategy))
    layout = settings.plan.cell_rows, problems.selector
    fits = [CellFit(base, replace(own, offset=beneath), at, *layout) for own, at in kernels]
    best = max(fits, key=lambda fit: fit.gain, default=None)
    if not best or not (forced or best.gain > _LEAST_GAIN):
        return None
    if levels:  # In the model itself the offsets come last, since Dask sums them over every row.
        best = CellFit(base, replace(best.local, offset=offset), best.local_theta, *layout)
    return best.trained()
