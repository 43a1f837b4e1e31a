"""A low-rank machine, and on top of its left-out values an exact machine in each cell."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fbeta.runtime import linalg, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit_sum
from fbeta.svm import partition
from fbeta.svm.batch import projection
from fbeta.svm.dual import DualFit
from fbeta.svm.machines import CellMachine, machine_of, pivots
from fbeta.svm.primal import PrimalFit


class _Cell(NamedTuple):
    support: Array
    coef: Array
    intercept: float
    residual: float
    worst: float


@jit_sum
def _weighted_sums(P: Array, products: Array, growth: Array) -> Array:
    """For each i, the sum over j != i of P[i, j] products[i, j] growth[j]. Both are triangles."""
    out = np.zeros(len(growth))
    for i in range(len(out)):
        total = 0.0
        for j in range(i):
            both = P[i, j] * products[i, j]
            total, out[j] = total + both * growth[j], out[j] + both * growth[i]
        out[i] += total
    return out


def _left_out_of_both(fit: DualFit, z: Array, growth: Array, slack: Array) -> Array:
    """The span rule, with the row also taken out of its neighbours' offsets.

    Otherwise they would seem to need less of its class than they do, and the estimate be too low.
    """
    if z.dtype == np.float32 and (P := projection(fit.qp.block(fit.solution.support))) is not None:
        rows = fit.solution.support
    else:
        rows, P = fit.spans().rows, fit.spans().projection()
    products = linalg.add_products(np.zeros((len(rows),) * 2, z.dtype), z[rows], 1.0)
    moved = fit.coef[rows] + slack[rows] * _weighted_sums(P, products, growth[rows])
    values = fit.values.copy()
    values[rows] = fit.y[rows] - moved / np.maximum(P.diagonal()[: len(rows)], 1e-100)
    return values


class CellFit:
    """Trained when it is made. With units, ``offset`` holds the left-out values of ``base``."""

    def __init__(self, base: PrimalFit, offset: Array | None, size: int) -> None:
        self.base, self.problem, self.theta, self.size = base, base.problem, base.theta, size
        problem, read, self.iterations = self.problem, self.problem.rows.read, base.iterations
        Z = pivots(read(base.landmarks))
        expansion = problem.expansion(self.theta, Z)
        basis = partition.components(expansion.matrix(Z))
        parts = np.array_split(np.arange(len(problem)), 1 + len(problem) // 4096)
        points = np.vstack(threads.each(lambda part: expansion.matrix(read(part)) @ basis, parts))
        self.partition = partition.partition(basis, points, size)
        cell_of = self.partition.cells(points)
        self.members = np.split(
            cell_of.argsort(kind="stable"), np.cumsum(np.bincount(cell_of))[:-1]
        )
        self.by_leverage = offset is None
        self.offset = base.values.copy() if offset is None else offset
        self.values, self._left_out = base.values.copy(), np.empty(len(problem))
        self.cells = threads.each(self._train, self.members)
        self.residual = max(base.residual, *(cell.residual for cell in self.cells))
        self.worst = max(base.worst, *(cell.worst for cell in self.cells))

    def _solved(self, rows: Array, offset: Array) -> DualFit | None:
        """None where there is nothing to add: the rows are all equal, or their margins are met."""
        y, own = self.problem.y[rows], offset[rows]
        met = own.min(where=y > 0, initial=np.inf) - own.max(where=y < 0, initial=-np.inf) > 1.99
        if met or len(rows) > 2 * self.size:
            return None
        return DualFit(replace(self.problem.take(rows), offset=own), self.theta)

    def _train(self, rows: Array) -> _Cell:
        progress.pulse(f"{len(self.members):,} cells")
        base, y = self.base, self.problem.y[rows]
        with threads.limit(1):  # So that the result is the same on any number of threads.
            if self.by_leverage and len(rows) <= 2 * self.size:
                z, growth = base.influence(rows)
                self.offset[rows] = y - (y - base.values[rows]) * growth
            self._left_out[rows], fit = self.offset[rows], self._solved(rows, self.offset)
            if fit is None or not len(support := fit.solution.support):
                return _Cell(rows[:0], np.empty(0), 0.0, 0.0, 0.0)
            self.values[rows] += fit.values - self.offset[rows]
            if self.by_leverage:
                slack = (y - self.offset[rows]) * self.problem.cost[rows] * base.counted[rows]
                self._left_out[rows] = _left_out_of_both(fit, z, growth, slack)
            else:
                self._left_out[rows] = fit.left_out
        return _Cell(
            rows[support], fit.coef[support], fit.solution.multiplier, fit.residual, fit.worst
        )

    def leave_out(self, exact: bool = False) -> Array:
        return self._left_out

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        values = self.base.refit(keep)
        offset = self.offset + values - self.base.values
        for rows in self.members:
            if keep[rows].any() and (fit := self._solved(rows[keep[rows]], offset)):
                values[rows] += fit.machine().values_on(self.problem.rows.take(rows))
        return values

    def machine(self) -> CellMachine:
        problem, base = self.problem, self.base
        support = np.concatenate([base.landmarks, *(one.support for one in self.cells)])
        coef = np.concatenate([base.coef, *(one.coef for one in self.cells)])
        whole = machine_of(problem, self.theta, support, coef, base.intercept, ordered=True)
        ends = np.cumsum([len(base.coef), *(len(one.coef) for one in self.cells)])
        intercepts = np.array([one.intercept for one in self.cells])
        return CellMachine(
            **vars(whole), partition=self.partition, ends=ends, intercepts=intercepts
        )
