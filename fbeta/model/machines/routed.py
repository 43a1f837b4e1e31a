"""A machine for each cell of the kernel's feature space."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import kernel_values
from fbeta.model.machines.base import SVM, Baseline, Machine, Measures, Record, Shelf
from fbeta.model.machines.expansion import Expansion, exported_sum
from fbeta.runtime.arrays import Array, Matrix, as_dense, blocks
from fbeta.runtime.checks import positive
from fbeta.runtime.records import array, expect
from fbeta.svm.partition import Partition, widened


@dataclass(frozen=True, eq=False)
class Routed(Machine, kind="routed"):
    """A row goes to one of the ``cells`` by its kernel values with the centres of ``pivots``.

    They all have one kernel and metric.
    """

    pivots: Expansion
    partition: Partition
    cells: tuple[Expansion, ...]

    @property
    def svms(self) -> list[SVM]:
        return list(self.cells)

    def with_svms(self, change: Callable[[SVM], SVM]) -> "Routed":
        return replace(self, cells=tuple(cast(Expansion, change(cell)) for cell in self.cells))

    def _routes(self, Z: Matrix) -> Iterator[tuple[Expansion, Array]]:
        """Each cell that has any of these embedded rows, and which."""
        tree, parts = self.partition, blocks(Z.shape[0], self.pivots.size)
        points = [widened(self.pivots.columns, Z[k], tree.shrink) @ tree.components for k in parts]
        cells = tree.cells(np.vstack(points))
        return ((self.cells[cell], np.flatnonzero(cells == cell)) for cell in np.unique(cells))

    def values(self, X: Matrix, new: bool = True) -> Array:
        Z, values = self.pivots.embedded(X, new), np.empty(X.shape[0])
        for cell, rows in self._routes(Z):
            values[rows] = cell.decide(Z[rows])
        return values

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        """A cell's machine is compared with the whole baseline, which may lie in other cells."""
        found = np.empty((X.shape[0], len(used)))
        for cell, rows in self._routes(self.pivots.embedded(X)):
            found[rows] = cell.explained(X[rows], baseline, used)[0]
        return found, float(self.values(baseline.rows, new=False).mean())

    def _exported_cell(self, row: Tensor, measures: Measures) -> Tensor:
        tree, pivots, paths = self.partition, self.pivots, self.partition.paths()
        if not len(tree.cuts):
            return row.graph.constant([0], np.int64)
        D = measures(pivots.metric)(as_dense(pivots.vectors), lambda whole: whole) * tree.shrink
        K = kernel_values(pivots.kernel, D, pivots.theta).to(float)
        above = (K @ (tree.components @ tree.normals.T)).test("Greater", tree.cuts).to(float)
        return ((2 * above - 1) @ paths - np.abs(paths).sum(axis=0)).argmax().by("Reshape", [1])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        place = self._exported_cell(row, measures)
        ends = np.cumsum([0, *(cell.size for cell in self.cells)])
        low, high = place.like(ends)[place], place.like(ends[1:])[place]
        own = exported_sum(self.cells, measures, lambda whole: whole.by("Slice", low, high, [-1]))
        return own + row.like([cell.intercept for cell in self.cells])[place]

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        cells = [cell.fields(shelf) for cell in self.cells]
        return {"pivots": self.pivots.fields(shelf), **vars(self.partition), "cells": cells}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Routed":
        pivots, *cells = (
            Expansion.from_fields(part, shelf) for part in (record["pivots"], *record["cells"])
        )
        nodes, depth = record["normals"].shape
        children = array(record["children"], "i", nodes, 2)
        later = (children > np.arange(nodes)[:, None]) | (children < 0)
        expect((later & (-nodes - 1 <= children) & (children < nodes)).all(), "cells")
        expect(
            pivots.size and [cell.metric for cell in cells] == [pivots.metric] * (nodes + 1),
            "cells",
        )
        partition = Partition(
            array(record["components"], "f", pivots.size, depth),
            array(record["normals"], "f", nodes, depth),
            array(record["cuts"], "f", nodes),
            children,
            positive("shrink", record["shrink"]),
        )
        return cls(pivots, partition, tuple(cells))
