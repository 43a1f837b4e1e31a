"""The polynomial kernel."""

from dataclasses import dataclass

import numpy as np

from fbeta.errors import LimitError
from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.runtime.jit import jit

_MOST_DEGREE = 10_000


@jit
def _power(D: Array, scale: float, offset: float, degree: int) -> Array:
    flat, out = D.ravel(), np.ones(D.size)
    for _ in range(degree):
        for i in range(D.size):
            out[i] *= scale * flat[i] + offset
    return out.reshape(D.shape)


@dataclass(frozen=True)
class Polynomial:
    """(x . z / sigma² + offset) ** degree. With sigma = 1 it is the textbook form.

    Parameters
    ----------
    degree : int
    offset : float or "auto"
        Zero or more. Selecting sigma already weighs the low powers against the high ones, so
        "auto" is for a fixed sigma.
    """

    degree: int = 3
    offset: float | str = 1.0
    measure = "dot"
    definite = True

    def __post_init__(self) -> None:
        if whole("degree", self.degree) > _MOST_DEGREE:
            raise LimitError(f"degree must be at most {_MOST_DEGREE:,}, not {self.degree}")
        if self.offset not in ("auto", 0):
            positive("offset", self.offset, ', 0 or "auto"')

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        width = Parameter("sigma2", spread * self.degree, start=0.0, low=-3.0, high=5.0)
        offset = Parameter("offset", 1.0, start=0.0, low=-2.0, high=2.0)
        return (width, offset) if self.offset == "auto" else (width,)

    def values(self, D: Array, theta: Theta) -> Array:
        return _power(D, 1 / theta["sigma2"], float(theta.get("offset", self.offset)), self.degree)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        scale = 1 / theta["sigma2"]
        offset = float(theta.get("offset", self.offset))
        slope = self.degree * _power(D, scale, offset, self.degree - 1)
        return slope if name == "offset" else slope * D * -(scale**2)
