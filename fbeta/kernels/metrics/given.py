"""The metric of a precomputed kernel, whose rows hold their values against all training rows."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.kernels.base import Kernel
from fbeta.kernels.gram import gather
from fbeta.kernels.linear import Precomputed
from fbeta.kernels.metrics.base import half_typical
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float, evenly_spaced
from fbeta.runtime.matrices import require_gram

_CHECKED_ROWS = 1500


@dataclass(frozen=True, eq=False)
class KernelValues(Scaled):
    measure: str = "given"
    has_columns = False

    def embed(self, X: Matrix) -> Matrix:
        return X

    def among(self, rows: Rows, some: Array | None = None) -> Array:
        K = super().among(rows)
        return K if some is None else gather(K, some, some)

    def _among(self, rows: Rows) -> Array:
        return as_float(rows.source[np.ix_(rows.index, rows.index)])

    def spread(self, rows: Rows, kernel: Kernel) -> float:
        K = self.among(rows)
        return half_typical(np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)) or 1.0


def checked_kernel(kernel: Kernel, rows: Rows) -> Kernel:
    """The kernel; for a precomputed one, with what its matrix shows of being definite."""
    if not isinstance(kernel, Precomputed):
        return kernel
    require_gram(rows.source)
    sample = evenly_spaced(len(rows), _CHECKED_ROWS)
    K = KernelValues().among(rows.take(sample))
    try:  # The allowance is for a matrix that was once float32.
        linalg.cholesky(K + (1e-5 * np.abs(K.diagonal()).mean() + 1e-300) * np.eye(len(K)))
    except np.linalg.LinAlgError:
        return replace(kernel, definite=False)
    return kernel
