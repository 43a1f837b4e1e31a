"""The kinds of array that the package passes around, and reading their rows in blocks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fbeta.runtime import lazy, memory

Array: TypeAlias = NDArray[Any]
#: Rows of features: a 2-D numpy array or a scipy CSR array, which has no type stubs.
Matrix: TypeAlias = Any

#: Fewer rows than this may show any pattern by chance.
FEW_ROWS = 20
#: A share of the rows that is too small to move an estimate.
NEGLIGIBLE_SHARE = 0.02
#: A sample of this size is enough for a rough share or ranking.
SMALL_SAMPLE_ROWS = 400
#: A sample of this size is enough for a mean or a median.
SAMPLE_ROWS = 2000
#: A sample of this size is enough to find a weak effect.
MEDIUM_SAMPLE_ROWS = 8000
#: A sample of this size is enough for the tails of a distribution.
LARGE_SAMPLE_ROWS = 40_000
#: The number of values in a block that is read at once.
BLOCK_VALUES = 1_000_000


def evenly_spaced(size: int, most: int) -> Array:
    """Up to ``most`` evenly spaced indices of ``range(size)``, including the first and last."""
    return np.unique(np.linspace(0, size - 1, most).astype(int))


def as_float(X: Matrix) -> Matrix:
    """A dense X as a writable, C-contiguous float64 array, which is what jitted code takes."""
    return X if sparse.issparse(X) else np.require(X, np.float64, ["C", "W", "E"])


def as_dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def blocks(n: int, width: int) -> Iterator[slice]:
    """Cut ``range(n)`` into slices whose rows fit in a few megabytes."""
    step = max(64, BLOCK_VALUES // max(1, width))
    return (slice(low, min(n, low + step)) for low in range(0, n, step))


def stacked(parts: Sequence[Matrix]) -> Matrix:
    if sparse.issparse(parts[0]):  # Mixed formats would go through COO, in thrice the memory.
        return sparse.vstack([sparse.csr_array(part) for part in parts])
    return np.vstack(parts)


def stored_width(X: Matrix) -> int:
    """The number of values that are stored for an average row."""
    return X.nnz // max(1, X.shape[0]) if sparse.issparse(X) else X.shape[1]


class Rows:
    """The rows ``embed(source[index]) - origin``, which are computed only when they are read."""

    def __init__(
        self,
        source: Matrix,
        index: Array,
        embed: Callable[[Matrix], Matrix] = as_float,
        origin: Array | None = None,
    ) -> None:
        self.source, self.index, self.embed, self.origin = source, index, embed, origin
        self.features, self.width = source.shape[1], stored_width(source)
        #: A cache for what all classes need of these rows, such as their distances.
        self.shared: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.index)

    def read(self, part: slice | Array) -> Matrix:
        X = self.embed(self.source[self.index[part]])
        return X if self.origin is None else X - self.origin

    def blocks(self) -> Iterator[slice]:
        return blocks(len(self), self.width)

    def take(self, part: Array | slice) -> "Rows":
        return Rows(self.source, self.index[part], self.embed, self.origin)

    @lazy
    def X(self) -> Matrix:
        size = len(self) * self.width
        memory.require(3 * size, f"holding {len(self):,} rows", 'use plan="low_rank"')
        return self.read(slice(None))
