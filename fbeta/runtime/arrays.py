"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Rows of features: a 2-D numpy array or a scipy CSR array, which has no type stubs.
Matrix: TypeAlias = Any
