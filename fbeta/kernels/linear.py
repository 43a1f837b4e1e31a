"""The kernels that are their measure: the dot product, and a matrix that the caller made."""

from dataclasses import dataclass

from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime.arrays import Array


class _Identity:
    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return ()

    def values(self, D: Array, theta: Theta) -> Array:
        return D

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        raise KeyError(f"this kernel has no parameter {name!r}")


@dataclass(frozen=True)
class Linear(_Identity):
    """x . z"""

    measure = "dot"
    definite = True


@dataclass(frozen=True)
class Precomputed(_Identity):
    """Each row of X holds its kernel values against all training rows.

    ``fit`` finds out whether the matrix is ``definite``.
    """

    definite: bool = True
    measure = "given"
