"""What a kernel is: an elementwise function of one measure between two rows."""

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
        A natural size for it on these data. An array makes it a vector.
    start, low, high : float
        Where u starts, and its limits.
    pace : float
        How far u moves when an optimiser's coordinate moves by 1.
    pull : float
        Adds pull * u² / 2, over the rows of the rarer class, to the log loss.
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
        """Kernel values for the measures in D, which must stay unchanged."""

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        """Their derivative by one parameter; by D itself for the name "measure"."""
