"""Machines whose values add up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.machines.base import SVM, Baseline, Machine, Measures, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.records import expect


@dataclass(frozen=True, eq=False)
class Sum(Machine, kind="sum"):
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

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return {"parts": [part.record(shelf) for part in self.parts]}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Sum":
        expect(record["parts"], "sum")
        return cls(tuple(Machine.read(part, shelf) for part in record["parts"]))
