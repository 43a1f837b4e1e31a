"""A low-rank machine, and on top of its left-out values an exact machine in each cell."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fbeta.kernels.distances import stretched
from fbeta.kernels.gram import Expansion
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.svm import partition
from fbeta.svm.dual import DualFit
from fbeta.svm.machines import CellMachine, machine_of, pivots
from fbeta.svm.primal import PrimalFit


class _Cell(NamedTuple):
    support: Array
    coef: Array
    intercept: float
    residual: float


class CellFit:
    """Trained when it is made. ``offset`` holds the left-out values of ``base``."""

    def __init__(self, base: PrimalFit, offset: Array, size: int) -> None:
        self.base, self.problem, self.theta, self.size = base, base.problem, base.theta, size
        problem, theta = self.problem, self.theta

        def read(part: slice | Array) -> Array:
            return stretched(problem.kernel.measure, problem.rows.read(part), theta.get("features"))

        Z = pivots(read(base.landmarks))
        expansion = Expansion(problem.kernel, theta, Z)
        basis = partition.components(expansion.matrix(Z))
        parts = np.array_split(np.arange(len(problem)), 1 + len(problem) // 4096)
        points = np.vstack(threads.each(lambda part: expansion.matrix(read(part)) @ basis, parts))
        self.partition = partition.partition(basis, points, size)
        cell_of = self.partition.cells(points)
        self.members = np.split(
            cell_of.argsort(kind="stable"), np.cumsum(np.bincount(cell_of))[:-1]
        )
        self.offset, self.values, self._left_out = offset, base.values.copy(), offset.copy()
        self.cells = threads.each(self._train, self.members)
        self.residual = max(base.residual, *(cell.residual for cell in self.cells))

    def _solved(self, rows: Array, offset: Array) -> DualFit | None:
        """None where there is nothing to add: the rows are all equal, or their margins are met."""
        y, own = self.problem.y[rows], offset[rows]
        met = own.min(where=y > 0, initial=np.inf) - own.max(where=y < 0, initial=-np.inf) > 1.99
        if met or len(rows) > 2 * self.size:
            return None
        return DualFit(replace(self.problem.take(rows), offset=own), self.theta)

    def _train(self, rows: Array) -> _Cell:
        progress.pulse(f"{len(self.members):,} cells")
        with threads.limit(1):  # So that the result is the same on any number of threads.
            fit = self._solved(rows, self.offset)
            if fit is None or not len(support := fit.solution.support):
                return _Cell(rows[:0], np.empty(0), 0.0, 0.0)
            self.values[rows] += fit.values - self.offset[rows]
            self._left_out[rows] = fit.spans().left_out(fit.y, fit.values, fit.gram)
        return _Cell(rows[support], fit.coef[support], fit.solution.multiplier, fit.residual)

    def left_out(self, exact: bool = False) -> Array:
        return self._left_out

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        values = self.base.refit(keep)
        for rows in self.members:
            if keep[rows].any() and (fit := self._solved(rows[keep[rows]], self.offset)):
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
