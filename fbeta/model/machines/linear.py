"""A weight for each feature."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import scaled
from fbeta.model.machines.base import SVM, Baseline, Measures, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.linalg import matvec
from fbeta.runtime.records import array, expect


@dataclass(frozen=True, eq=False)
class Linear(SVM, kind="linear"):
    weights: Array

    @property
    def size(self) -> int:
        return 1

    def _decide(self, Z: Matrix) -> Array:
        sums = Z @ self.weights if sparse.issparse(Z) else matvec(Z, self.weights)
        return sums + self.intercept

    def values(self, X: Matrix, new: bool = True) -> Array:
        return self._decide(self.embedded(X, new))

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        Z, centre = self.embedded(X), np.zeros(X.shape[1])
        if sparse.issparse(Z):
            Z = Z[:, used].toarray()
        elif len(baseline.mean):
            centre = baseline.mean
        return (Z - centre[used]) * self.weights[used], float(self._decide(centre[None])[0])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        return (scaled(row, self.metric) * self.weights).sum(keep=True) + self.intercept

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return super().fields(shelf) | {"weights": self.weights}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Linear":
        expect(shelf.get(record)[0].measure == "dot", "kernel")
        return cls(*cls.shared_fields(record, shelf), array(record["weights"], "f", shelf.features))
