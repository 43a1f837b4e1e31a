"""Names for the kinds of array that the package passes around, and an even sample of one."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Rows of features: a 2-D numpy array or a scipy CSR array, which has no type stubs.
Matrix: TypeAlias = Any


def evenly_spaced(size: int, most: int) -> Array:
    """At most so many places in ``range(size)``, from the first to the last."""
    return np.unique(np.linspace(0, size - 1, most).astype(int))
