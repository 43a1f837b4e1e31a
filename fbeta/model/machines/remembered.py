"""A machine that knows some rows by heart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data.duplicates import KnownRows
from fbeta.model.export.graph import Tensor
from fbeta.model.machines.base import SVM, Baseline, Machine, Measures, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.checks import whole
from fbeta.runtime.records import array, by_feature, encoded, of_rows
from fbeta.runtime.tolerance import tolerance


@dataclass(frozen=True, eq=False)
class Remembered(Machine, kind="remembered"):
    """A new row that is among the ``known`` gets its own one of the ``answers``."""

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
        known = np.nan_to_num(as_dense(self.known.rows), nan=1e300)
        x, allowed = row.replaced(row.test("IsNaN"), 1e300), tolerance(known, self.known.resolution)
        gaps = ((x.column() - known.T).op("Abs") - allowed.T).op("Max", 0).sum()
        nearest = (0 - gaps).argmax().by("Reshape", [1])
        return value.replaced(gaps[nearest].test("Equal", 0), value.like(self.answers)[nearest])

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        known = {"rows": of_rows(self.known.rows), "resolution": self.known.resolution}
        return {"machine": self.machine.record(shelf), **known, "values": self.answers}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Remembered":
        answers = array(record["values"], "f", whole("rows", len(record["values"])))
        rows = encoded(record["rows"], len(answers), shelf.features)
        known = KnownRows(rows, by_feature(record["resolution"], shelf.features))
        return cls(Machine.read(record["machine"], shelf), known, answers)
