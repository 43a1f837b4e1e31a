"""Machines that are made of other machines, and gates that choose between two fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from fbeta.data.known_rows import KnownRows
from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import everything, kernel_values
from fbeta.model.fields import (
    Record,
    array,
    as_dict,
    by_feature,
    encoded,
    expect,
    finite,
    of_rows,
    of_type,
    plain,
    shaped,
)
from fbeta.model.machines.base import SVM, Baseline, Machine, Measures, SharedMetrics
from fbeta.model.machines.svms import Expansion, exported_sum
from fbeta.runtime.arrays import Array, Matrix, as_dense, blocks
from fbeta.runtime.checks import positive, whole
from fbeta.runtime.tolerance import tolerance
from fbeta.svm.partition import Partition, widened


@dataclass(frozen=True, eq=False)
class Sum(Machine, kind="sum"):
    """The sum of some machines' values."""

    parts: tuple[Machine, ...]

    @property
    def svms(self) -> list[SVM]:
        return [svm for part in self.parts for svm in part.svms]

    @property
    def summands(self) -> list[Machine]:
        return [own for part in self.parts for own in part.summands]

    def with_svms(self, change: Callable[[SVM], SVM]) -> "Sum":
        return Sum(tuple(part.with_svms(change) for part in self.parts))

    def values(self, X: Matrix, new: bool = True) -> Array:
        first, *rest = (part.values(X, new) for part in self.parts)
        return sum(rest, first)

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        found, bases = zip(*(part.explained(X, baseline, used) for part in self.parts), strict=True)
        return np.sum(found, axis=0), float(sum(bases))

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        first, *rest = (part.exported(row, measures) for part in self.parts)
        return sum(rest, first)

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        return {"parts": [part.record(shared) for part in self.parts]}

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Sum":
        expect(record["parts"], "sum")
        return cls(tuple(Machine.read(part, shared) for part in record["parts"]))


def _check_tree(partition: Partition) -> None:
    """Each child must be a later node or a cell, so that every descent ends."""
    children, nodes = partition.children, len(partition.cuts)
    is_node = (children > np.arange(nodes)[:, None]) & (children < nodes)
    is_cell = (children < 0) & (children >= -nodes - 1)
    expect((is_node | is_cell).all(), "cells")


_PARTITION = as_dict(
    Partition,
    _check_tree,
    components=shaped("f", "pivots", "components"),
    normals=shaped("f", "nodes", "components"),
    cuts=shaped("f", "nodes"),
    children=shaped("i", "nodes", 2),
    shrink=plain(lambda shrink: positive("shrink", shrink)),
)


@dataclass(frozen=True, eq=False)
class Routed(Machine, kind="routed"):
    """An SVM for each cell of the kernel's feature space. All have one kernel and metric.

    A row's kernel values with the centres of ``pivots`` decide which of the ``cells`` answers it.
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
        """Yield each cell that has any of these embedded rows, with the numbers of those rows."""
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
        """Each cell's SVM is compared with the whole baseline, which may lie in other cells."""
        found = np.empty((X.shape[0], len(used)))
        for cell, rows in self._routes(self.pivots.embedded(X)):
            found[rows] = cell.explained(X[rows], baseline, used)[0]
        return found, float(self.values(baseline.rows, new=False).mean())

    def _exported_cell(self, row: Tensor, measures: Measures) -> Tensor:
        """Take every cut at once, and find the cell whose path agrees with all of them."""
        tree, pivots, paths = self.partition, self.pivots, self.partition.paths()
        if not len(tree.cuts):
            return row.graph.constant([0], np.int64)
        D = measures(pivots.metric)(as_dense(pivots.vectors), everything) * tree.shrink
        K = kernel_values(pivots.kernel, D, pivots.theta).to(float)
        above = (K @ (tree.components @ tree.normals.T)).test("Greater", tree.cuts).to(float)
        return ((2 * above - 1) @ paths - np.abs(paths).sum(axis=0)).argmax().by("Reshape", [1])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        place = self._exported_cell(row, measures)
        ends = np.cumsum([0, *(cell.size for cell in self.cells)])
        low, high = place.like(ends)[place], place.like(ends[1:])[place]
        own = exported_sum(self.cells, measures, lambda whole: whole.by("Slice", low, high, [-1]))
        return own + row.like([cell.intercept for cell in self.cells])[place]

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        cells = [cell.fields(shared) for cell in self.cells]
        return {
            "pivots": self.pivots.fields(shared),
            **_PARTITION.write(self.partition),
            "cells": cells,
        }

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Routed":
        pivots = Expansion.from_fields(record["pivots"], shared)
        cells = tuple(Expansion.from_fields(cell, shared) for cell in record["cells"])
        expect(pivots.size and all(cell.metric == pivots.metric for cell in cells), "cells")
        partition = _PARTITION.read(record, {"pivots": pivots.size, "nodes": len(cells) - 1})
        return cls(pivots, partition, cells)


@dataclass(frozen=True, eq=False)
class Remembered(Machine, kind="remembered"):
    """A new row that equals ``known`` row i gets ``answers[i]``. The ``machine`` does the rest."""

    machine: Machine
    known: KnownRows
    answers: Array

    @property
    def svms(self) -> list[SVM]:
        return self.machine.svms

    def with_svms(self, change: Callable[[SVM], SVM]) -> "Remembered":
        return replace(self, machine=self.machine.with_svms(change))

    @property
    def size(self) -> int:
        return self.machine.size + 2 * len(self.answers)

    def values(self, X: Matrix, new: bool = True) -> Array:
        values = self.machine.values(X, new)
        if not new:
            return values
        places = self.known.find(X)
        return np.where(places < 0, values, self.answers[places])

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        return self.machine.explained(X, baseline, used)

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        value = self.machine.exported(row, measures)
        # NaN never equals itself, so a huge number stands in for it.
        known = np.nan_to_num(as_dense(self.known.rows), nan=1e300)
        x = row.replaced(row.test("IsNaN"), 1e300)
        allowed = tolerance(known, self.known.resolution)
        gaps = ((x.column() - known.T).op("Abs") - allowed.T).op("Max", 0).sum()
        nearest = (0 - gaps).argmax().by("Reshape", [1])
        return value.replaced(gaps[nearest].test("Equal", 0), value.like(self.answers)[nearest])

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        known = {"rows": of_rows(self.known.rows), "resolution": self.known.resolution}
        return {"machine": self.machine.record(shared), **known, "values": self.answers}

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Remembered":
        answers = array(record["values"], "f", whole("rows", len(record["values"])))
        rows = encoded(record["rows"], len(answers), shared.features)
        known = KnownRows(rows, by_feature(record["resolution"], shared.features))
        return cls(Machine.read(record["machine"], shared), known, answers)


@dataclass(frozen=True, eq=False)
class Within(Machine, kind="within"):
    """A gate that is positive if a feature is present, and lies in one of some sorted intervals."""

    feature: int
    lows: Array
    highs: Array

    stored: ClassVar = {
        "feature": of_type(int),
        "lows": shaped("f", "n"),
        "highs": shaped("f", "n"),
    }

    def is_valid(self, features: int) -> bool:
        return 0 <= self.feature < features and len(self.lows) > 0

    def values(self, X: Matrix, new: bool = True) -> Array:
        x = as_dense(X[:, [self.feature]])[:, 0]
        place = self.lows.searchsorted(x, "right") - 1
        return np.where((place >= 0) & (x <= self.highs[place]), 1.0, -1.0)

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        x = row[[self.feature]]
        above, below = x.test("GreaterOrEqual", self.lows), x.test("LessOrEqual", self.highs)
        return (above.to(float) * below.to(float)).sum(keep=True) - 0.5


@dataclass(frozen=True, eq=False)
class Near(Machine, kind="near"):
    """A gate that is positive within ``radius`` of any of a machine's centres, by its metric."""

    machine: Expansion
    radius: float

    def values(self, X: Matrix, new: bool = True) -> Array:
        Z, targets = self.machine.embedded(X, new), self.machine.columns.targets
        parts = blocks(X.shape[0], self.machine.size)
        return self.radius - np.concatenate([targets.against(Z[k]).min(axis=1) for k in parts])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        D = measures(self.machine.metric)(as_dense(self.machine.vectors), everything)
        return self.radius - D.to(float).by("ReduceMin", [0])

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        return {"machine": self.machine.fields(shared), "radius": self.radius}

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Near":
        machine = Expansion.from_fields(record["machine"], shared)
        expect(machine.size, "gate")
        return cls(machine, finite(record["radius"]))
