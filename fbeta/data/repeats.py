"""Rows that a model knows by heart."""

from dataclasses import dataclass

import numpy as np

from fbeta.data.equality import KnownRows
from fbeta.runtime.arrays import Array, Matrix


@dataclass(frozen=True, eq=False)
class Repeats(KnownRows):
    """Encoded ``rows``, and the decision ``values`` that they get in place of the SVM's."""

    values: Array

    def recalled(self, X: Matrix, values: Array) -> Array:
        """The ``values`` of encoded rows, with those of known rows replaced."""
        places = self.find(X)
        return np.where(places < 0, values, self.values[places])
