"""A low-rank machine, and on top of its left-out values an exact machine in each cell."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.predict.machines.expansion import Expansion
from fbeta.predict.machines.routed import Routed
from fbeta.predict.machines.sums import Sum
from fbeta.runtime import linalg, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit_sum
from fbeta.runtime.lazy import lazy
from fbeta.svm import partition
from fbeta.svm.batch import projection
from fbeta.svm.centres import centres_at
from fbeta.svm.dual import DualFit
from fbeta.svm.features import Features
from fbeta.svm.machines import constant_machine
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem

#: Cells with about so many rows in all show whether the rest are worth training.
_TRIED_ROWS = 8000
#: A cell that keeps no rows has centres about this share of them.
_SEEDED = 0.4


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


def _projection(fit: DualFit | PrimalFit) -> tuple[Array, Array, Array]:
    """The rows within the margin, and on those the span rule's P and c."""
    problem = fit.problem
    if isinstance(fit, PrimalFit):
        rows = np.flatnonzero(fit.counted)
        cost, z = problem.cost[rows], fit.influence(rows)[0]
        P = linalg.add_products(
            np.diag(cost).astype(z.dtype), z * cost[:, None].astype(z.dtype), -1.0
        )
        return rows, P, cost * (problem.y - fit.values)[rows]
    rows, single = fit.solution.support, problem.rows.X.dtype == np.float32
    if single and (quick := projection(fit.qp.block(rows))) is not None:
        return rows, quick, fit.coef[rows]
    return fit.spans().rows, fit.spans().projection(), fit.coef[fit.spans().rows]


def _left_out_of_both(fit: DualFit | PrimalFit, z: Array, growth: Array, slack: Array) -> Array:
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

    def __init__(self, base: PrimalFit, local: BinaryProblem, theta: Theta, size: int) -> None:
        assert local.offset is not None
        self.base, self.problem, self.theta, self.size = base, base.problem, base.theta, size
        self.local, self.local_theta, self.offset = local, theta, local.offset
        hardest = np.sort(np.argsort(local.y * local.offset, kind="stable")[: len(local) // 2])
        pivots = centres_at(local, hardest[partition.pivots(len(hardest))])
        unweighted = pivots.machine(local, theta, np.zeros(len(pivots)), 0.0)
        self.pivots = cast(
            Expansion, replace(unweighted, basis=unweighted.basis._replace(rows=None))
        )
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

    def _solved(self, rows: Array, offset: Array) -> DualFit | PrimalFit | None:
        """None where there is nothing to add: the margins are met, or the rows are all equal.

        Only equal rows can make a cell of twice the size.
        """
        y, base_values = self.problem.y[rows], offset[rows]
        lowest = base_values.min(where=y > 0, initial=np.inf)
        highest = base_values.max(where=y < 0, initial=-np.inf)
        if lowest - highest > 1.99 or len(rows) > 2 * self.size:
            return None
        cell = replace(self.local.take(rows), offset=base_values)
        if not cell.is_on_averages:
            fit = DualFit(cell, self.local_theta)
            return fit if len(fit.solution.support) else None
        if not cell.subjects.share(np.zeros(len(cell), int))[0]:
            return None
        seeds = np.argsort(y * base_values, kind="stable")[: int(_SEEDED * len(rows))]
        features = Features(cell, self.local_theta, centres_at(cell, np.sort(seeds)))
        return PrimalFit(cell, self.local_theta, features, base_values)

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
        return _Cell(fit.machine(), fit.residual, fit.worst_residual)

    def leave_out(self, exact: bool = False) -> Array:
        return self._left_out

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        values = self.base.refit(keep)
        offset = self.offset + values - self.base.values
        for rows in self.members:
            if keep[rows].any() and (fit := self._solved(rows[keep[rows]], offset)):
                values[rows] += fit.machine().values_on(self.problem.rows.take(rows))
        return values

    def machine(self) -> Sum:
        cells = tuple(self.cells[k].machine for k in sorted(self.cells))
        return Sum((self.base.machine(), Routed(self.pivots, self.partition, cells)))
