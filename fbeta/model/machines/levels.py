"""An offset for each level of a category, or for each pair of levels of two."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.machines.base import Baseline, Machine, Measures, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.records import array, expect

#: No column has so many levels.
_BASE = 2**26


def keys_of(X: Array, features: Array | list[int]) -> Array:
    """One number for each row's codes. Those of unseen or missing levels are all 0."""
    codes = np.maximum(X[:, features], -1).astype(np.int64) + 1
    return codes @ _BASE ** np.arange(len(features))


@dataclass(frozen=True, eq=False)
class Levels(Machine, kind="levels"):
    """A row whose key is none of the ``keys``, which are in order, gets 0."""

    features: Array
    keys: Array
    offsets: Array

    def values(self, X: Matrix, new: bool = True) -> Array:
        keys = keys_of(X, self.features)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.offsets[places], 0.0)

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        found = np.zeros((X.shape[0], len(used)))
        found[:, self.features] = self.values(X)[:, None] / len(self.features)
        return found, 0.0

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        codes = row[self.features].op("Max", -1) + 1
        key = (codes * float(_BASE) ** np.arange(len(self.features))).sum(keep=True).to(np.int64)
        return row.like(np.r_[self.offsets, 0])[row.graph.places(key, self.keys.tolist())]

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Levels":
        features, count = (
            array(record["features"], "i", len(record["features"])),
            len(record["keys"]),
        )
        expect(count and len(features) in (1, 2), "levels")
        expect(np.isin(features, range(shelf.features)).all(), "levels")
        return cls(
            features, array(record["keys"], "i", count), array(record["offsets"], "f", count)
        )
