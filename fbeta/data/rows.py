"""Training rows as the kernel sees them, read from the caller's array only when needed."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from fbeta.kernels.base import Kernel
from fbeta.kernels.distances import Targets, from_origin
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy

#: Values in a block that is read at once.
_BLOCK = 1_000_000


def as_float(X: Matrix) -> Matrix:
    """X in the one form that jitted code takes."""
    return X if sparse.issparse(X) else np.require(X, np.float64, ["C", "W", "E"])


def blocks(n: int, width: int) -> Iterator[slice]:
    """Cut ``range(n)`` into slices whose rows fit in a few megabytes."""
    step = max(64, _BLOCK // max(1, width))
    return (slice(low, min(n, low + step)) for low in range(0, n, step))


def stored_width(X: Matrix) -> int:
    """Values stored for an average row."""
    return X.nnz // max(1, X.shape[0]) if sparse.issparse(X) else X.shape[1]


class Rows:
    """Some rows of ``source``, passed through ``transform``. Distances are computed once."""

    def __init__(
        self, source: Matrix, rows: Array, transform: Callable[[Matrix], Matrix] = as_float
    ) -> None:
        self.source, self.rows, self.transform = source, rows, transform
        self.features = source.shape[1]
        self._measures: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, index: slice | Array) -> Matrix:
        return self.transform(self.source[self.rows[index]])

    def blocks(self) -> Iterator[slice]:
        return blocks(len(self), stored_width(self.source))

    def take(self, index: Array) -> "Rows":
        return Rows(self.source, self.rows[index], self.transform)

    @lazy
    def X(self) -> Matrix:
        size = len(self) * stored_width(self.source)
        memory.require(3 * size, f"holding {len(self):,} rows", 'use plan="low_rank"')
        return self.read(slice(None))

    def measures(self, name: str) -> Array:
        """The measure between every two rows."""
        if name not in self._measures:
            memory.require(
                2 * len(self) ** 2, f"the matrix of {len(self):,} rows", "use fewer rows"
            )
            self._measures[name] = (
                as_float(self.source[np.ix_(self.rows, self.rows)])
                if name == "given"
                else Targets(name, self.X).against(self.X)
            )
        return self._measures[name]

    def detached(self, measure: str) -> "Rows":
        """The same points in a copy of their own, which the caller's array cannot change."""
        source = self.measures(measure) if measure == "given" else self.X
        return Rows(source, np.arange(len(self)))

    def spread(self, kernel: Kernel) -> float:
        """V: half a typical distance, which a few far rows cannot inflate."""
        sample = self.take(np.unique(np.linspace(0, len(self) - 1, 160).astype(int)))
        if kernel.measure == "given":
            K = sample.measures("given")
            D = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
        elif kernel.measure == "dot" and kernel.parameters(1.0):
            D = 2 * from_origin("dot", sample.X)  # Such a kernel depends on where the origin is.
        else:
            D = sample.measures("sqeuclidean" if kernel.measure == "dot" else kernel.measure)
        if not D.any():  # All rows are equal, and only a dot product still has a size.
            return float(kernel.measure == "dot" and from_origin("dot", sample.X).max()) or 1.0
        return float(min(D.mean(), 3 * np.median(D[D > 0])) / 2)
