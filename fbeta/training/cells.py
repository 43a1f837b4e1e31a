"""Local SVMs that correct the SVM on Nyström centres, which is called the base fit here.

The space is cut into cells. Each cell's SVM takes the base fit's left-out values as its offset.
"""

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
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, MEDIUM_SAMPLE_ROWS, Array
from fbeta.runtime.jit import jit_sum
from fbeta.selection.learning import learn_locally
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, ExactFit, Task, split_values
from fbeta.svm import partition
from fbeta.svm.function import DecisionFunction
from fbeta.svm.primal import Features, PrimalFit
from fbeta.svm.span import single_projection
from fbeta.training.centres import RowCentres
from fbeta.training.offsets import offsets
from fbeta.training.problems import ClassProblems

#: Cells that remove a smaller share of the left-out loss add as much noise as they remove.
_MIN_GAIN = 0.004
#: Cells are tried only if the residuals of this many rows correlate with those of their neighbours.
_TESTED_RESIDUALS, _MIN_Z_SCORE = 3000, 2.5
#: The factor that narrows the metric of equal weights, so that only close neighbours count.
_NARROWING = 30.0


class _Cell(NamedTuple):
    machine: Any
    residual: float = 0.0
    worst_residual: float = 0.0


@jit_sum
def _weighted_sums(P: Array, products: Array, growth: Array) -> Array:
    """For each i, sum P[i, j] products[i, j] growth[j] over j != i, from the lower triangles."""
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
    """Return the rows within the margin, and the span rule's P and c on those rows."""
    problem = fit.problem
    if isinstance(fit, PrimalFit):
        rows = np.flatnonzero(fit.counted)
        cost, z = problem.cost[rows], fit.influence(rows)[0]
        scaled = z * cost[:, None].astype(z.dtype)
        P = linalg.add_products(np.diag(cost).astype(z.dtype), scaled, -1.0)
        return rows, P, cost * (problem.y - fit.values)[rows]
    if problem.rows.X.dtype == np.float32:
        with suppress(np.linalg.LinAlgError):
            rows = fit.solution.support
            K = fit.kernel_block(rows).astype(np.float32)
            return rows, single_projection(K, fit.ridge[rows])[0], fit.coef[rows]
    return fit.spans().rows, fit.spans().projection(), fit.coef[fit.spans().rows]


def _left_out_of_both(fit: ExactFit | PrimalFit, z: Array, growth: Array, slack: Array) -> Array:
    """Apply the span rule in a cell, and also take each row out of its neighbours' offsets.

    Otherwise those offsets would still lean to the row's class. The cell's SVM would make up for
    that by leaning away from it, and the estimate would be too low.
    """
    rows, P, c = _projection(fit)
    products = linalg.add_products(np.zeros((len(rows),) * 2, z.dtype), z[rows], 1.0)
    moved = c + slack[rows] * _weighted_sums(P, products, growth[rows])
    values = fit.values.copy()
    values[rows] = fit.problem.y[rows] - moved / np.maximum(P.diagonal()[: len(rows)], 1e-100)
    return values


class CellFit:
    """The ``base`` fit and its cells, which solve the ``local`` problem once they are `trained`."""

    def __init__(
        self, base: PrimalFit[Task], local: Task, theta: Theta, size: int, selector: RowCentres
    ) -> None:
        assert local.offset is not None
        self.base, self.problem, self.theta, self.size = base, base.problem, base.theta, size
        self.local, self.local_theta, self.offset = local, theta, local.offset
        self.selector = selector
        hardest = np.sort(np.argsort(local.y * local.offset, kind="stable")[: len(local) // 2])
        # Rows are routed to their cell by their distances to these pivots.
        vectors, rows = selector.at(local, hardest[partition.pivots(len(hardest))])
        coef = np.zeros(vectors.shape[0])
        pivots = machine_of(DecisionFunction(local, theta, rows, coef, 0.0, vectors))
        self.pivots = cast(Expansion, replace(pivots, basis=pivots.basis._replace(rows=None)))
        self.partition, self.members = partition.cut(local, theta, size, self.pivots.vectors)
        self.values, self._left_out = base.values.copy(), self.offset.copy()
        self.cells: dict[int, _Cell] = {}
        self.iterations = base.iterations
        self.residual, self.worst_residual = base.residual, base.worst_residual

    def trained(self, some: Sequence[int] | None = None) -> Self:
        """Train ``some`` more of the cells, or all of them."""
        wanted = range(len(self.members)) if some is None else some
        new = [k for k in wanted if k not in self.cells]
        progress.stage("training cells", len(new))
        cells = threads.each(self._train, [self.members[k] for k in new])
        self.cells |= zip(new, cells, strict=True)
        for cell in self.cells.values():
            self.residual = max(self.residual, cell.residual)
            self.worst_residual = max(self.worst_residual, cell.worst_residual)
        return self

    @lazy
    def gain(self) -> float:
        """The share of the left-out loss that cells remove, judged on a few of them."""
        before = np.array([self.problem.take(k).loss_of(self.offset[k]) for k in self.members])
        mass = np.cumsum(before)
        count = max(2, MEDIUM_SAMPLE_ROWS // self.size)
        # A cell is tried with a chance in proportion to its loss.
        tried = np.unique(mass.searchsorted((np.arange(count) + 0.5) / count * mass[-1])).tolist()
        values = self.trained(tried)._left_out
        cells = [self.members[k] for k in tried]
        after = [self.problem.take(rows).loss_of(values[rows]) for rows in cells]
        return 1 - float(np.mean(after / before[tried])) if mass[-1] else 0.0

    def _solve(self, rows: Array, offset: Array) -> ExactFit | PrimalFit | None:
        """Train one cell's SVM. Return None if the margins are met, or the rows are all equal.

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
        with threads.limit(1):  # The result must not depend on the number of threads.
            fit = self._solve(rows, self.offset)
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
            if keep[rows].any() and (fit := self._solve(rows[keep[rows]], offset)):
                values[rows] += fit.function().values_on(self.problem.rows.take(rows))
        return values

    def machine(self) -> Routed:
        """Return the machine that the cells add to the base fit."""
        cells = tuple(self.cells[k].machine for k in sorted(self.cells))
        return Routed(self.pivots, self.partition, cells)


def _neighbours_agree(
    problem: Task, theta: Theta, values: Array, spanned: Features | None = None
) -> bool:
    """Whether the residuals of other units, weighted by the kernel, predict a row's residual.

    The part of the kernel that the centres have ``spanned`` does not count.
    """
    residuals = problem.cost * problem.y * np.maximum(1 - problem.y * values, 0)
    inside = np.flatnonzero(residuals)
    places = problem.units.take(inside).positions(problem.y[inside], problem.seed)
    max_share = _TESTED_RESIDUALS / max(len(inside), 1)
    is_tested = places < np.clip(0.05, max_share / 10, max_share)
    tested, others = inside[is_tested], inside[~is_tested]
    if len(others) < _TESTED_RESIDUALS / 3 or len(tested) < 2:  # The centres span these few rows.
        return False
    others = others[:: 1 + len(others) // LARGE_SAMPLE_ROWS]
    read, weights = problem.rows.read, residuals[others] - residuals[others].mean()
    predicted = problem.expansion(theta, read(others)).times(read(tested), weights)
    if spanned:
        predicted -= linalg.matvec(spanned.of(tested), spanned.summed(others, weights))
    if not np.ptp(predicted):
        return False
    return bool(np.corrcoef(predicted, residuals[tested])[0, 1] * len(tested) ** 0.5 > _MIN_Z_SCORE)


def _promising(base: PrimalFit[Task], theta: Theta) -> tuple[bool, bool]:
    """Whether cells are likely to gain under the base fit's metric, and under a local one."""
    problem, metric = base.problem, base.problem.metric
    even = {param.name: param.unit for param in metric.parameters()}
    narrow = problem.at({**even, **metric.distance_factors(_NARROWING)})
    return (
        _neighbours_agree(problem, theta, base.values, base.features),
        _neighbours_agree(replace(narrow, kernel=RBF()), {"sigma2": 0.5}, base.values),
    )


def cells_on(base: PrimalFit[Task], theta: Theta, problems: ClassProblems) -> CellFit | None:
    """Train cells under the metric that gains more. If neither gains, "auto" gets no cells."""
    problem, settings = base.problem, problems.settings
    forced = settings.plan.name == "cells"
    same_metric, local_metric = (True, True) if forced else _promising(base, theta)
    local_metric &= settings.recipe.learns_locally
    if not (same_metric or local_metric):
        return None
    if (offset := base.leave_out()) is None:
        folds = problem.units.folds(problem.y, problem.seed + 1, FOLDS)
        offset = split_values(base, [Split(~held, held) for held in folds])
    # An offset captures what a level's rows share better than cells do, so cells are tried on top.
    levels, with_levels = offsets(problem.left_out(offset), problems.offset_candidates(problem))
    beneath = with_levels.values if levels else offset
    if same_metric and levels and not forced:
        values = base.values + beneath - offset
        same_metric = _neighbours_agree(problem, theta, values, base.features)
    local = replace(problem, offset=offset), theta
    kernels = [local] if same_metric else []
    if local_metric:
        kernels.append(learn_locally(*local, settings.strategy))
    layout = settings.plan.cell_rows, problems.selector
    fits = [CellFit(base, replace(own, offset=beneath), at, *layout) for own, at in kernels]
    best = max(fits, key=lambda fit: fit.gain, default=None)
    if not best or not (forced or best.gain > _MIN_GAIN):
        return None
    if levels:  # In the model itself the offsets come last, since Dask sums them over every row.
        best = CellFit(base, replace(best.local, offset=offset), best.local_theta, *layout)
    return best.trained()
