"""The interface of a kernel, which is an elementwise function of a distance or dot product."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from fbeta.runtime.arrays import Array

#: Hyperparameters by name, such as "C" and "sigma2".
Theta: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """A hyperparameter to select, whose value is ``unit * exp(u)``.

    Attributes
    ----------
    name : str
    unit : float or ndarray
        Its natural size on these data. An array makes it a vector.
    start, low, high : float
        Where u starts, and its limits.
    pace : float
        How far u moves when an optimiser's coordinate moves by 1.
    pull : float
        The strength of a penalty: pull * u² / 2m is added to the log of the loss, where m counts
        the rows of the minority class.
    """

    name: str
    unit: Any
    start: float
    low: float
    high: float
    pace: float = 1.0
    pull: float = 0.0

    @property
    def first(self) -> float:
        """Its value at the start."""
        return self.unit * math.exp(self.start)


class Kernel(Protocol):
    """The interface of `register_kernel`."""

    @property
    def measure(self) -> Any:
        """What the kernel is a function of: "sqeuclidean", "cityblock" or "dot"."""

    @property
    def definite(self) -> bool:
        """Whether every Gram matrix is positive semi-definite."""

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        """The kernel's parameters, given half the typical distance between two rows."""

    def values(self, D: Array, theta: Theta) -> Array:
        """The kernel values for the distances or dot products D, which must not be changed."""

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        """The derivative of `values` by one parameter, or by D if ``name`` is "measure"."""
