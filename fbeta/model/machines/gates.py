"""Machines that are positive for a row of a known unit, and so choose the fit that answers it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.machines.base import Machine, Measures, Record, Shelf
from fbeta.model.machines.expansion import Expansion
from fbeta.runtime.arrays import Array, Matrix, as_dense, blocks
from fbeta.runtime.records import array, expect, finite


@dataclass(frozen=True, eq=False)
class Within(Machine, kind="within"):
    """Whether a feature lies in one of some intervals, which are in order. A gap does not."""

    feature: int
    lows: Array
    highs: Array

    def values(self, X: Matrix, new: bool = True) -> Array:
        x = as_dense(X[:, [self.feature]])[:, 0]
        place = self.lows.searchsorted(x, "right") - 1
        return np.where((place >= 0) & (x <= self.highs[place]), 1.0, -1.0)

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        x = row[[self.feature]]
        above, below = x.test("GreaterOrEqual", self.lows), x.test("LessOrEqual", self.highs)
        return (above.to(float) * below.to(float)).sum(keep=True) - 0.5

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Within":
        feature, count = record["feature"], len(record["lows"])
        expect(type(feature) is int and 0 <= feature < shelf.features and count, "gate")
        return cls(feature, array(record["lows"], "f", count), array(record["highs"], "f", count))


@dataclass(frozen=True, eq=False)
class Near(Machine, kind="near"):
    """Whether a row is within a ``radius`` of one of a machine's centres, by its metric."""

    machine: Expansion
    radius: float

    def values(self, X: Matrix, new: bool = True) -> Array:
        Z, targets = self.machine.embedded(X, new), self.machine.columns.targets
        parts = blocks(X.shape[0], self.machine.size)
        return self.radius - np.concatenate([targets.against(Z[k]).min(axis=1) for k in parts])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        D = measures(self.machine.metric)(as_dense(self.machine.vectors), lambda whole: whole)
        return self.radius - D.to(float).by("ReduceMin", [0])

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return {"machine": self.machine.fields(shelf), "radius": self.radius}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Near":
        machine = Expansion.from_fields(record["machine"], shelf)
        expect(machine.size, "gate")
        return cls(machine, finite(record["radius"]))
