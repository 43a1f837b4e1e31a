"""A machine whose rows hold their kernel values with all training rows."""

import numpy as np

from fbeta.model.machines.base import SVM, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix, as_dense, as_float, blocks
from fbeta.runtime.linalg import matvec
from fbeta.runtime.records import expect


class Precomputed(SVM, kind="precomputed"):
    """It has no columns, so it is neither explained nor exported."""

    def values(self, X: Matrix, new: bool = True) -> Array:
        K, parts = as_dense(X), blocks(X.shape[0], self.size)
        sums = [matvec(as_float(K[part, self.basis.rows]), self.dual_coef) for part in parts]
        return np.concatenate(sums) + self.intercept

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Precomputed":
        expect(((record["support"] >= 0) & (record["support"] < shelf.features)).all(), "support")
        return cls(*cls.shared_fields(record, shelf))
