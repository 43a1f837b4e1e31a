"""The sigmoid kernel."""

from dataclasses import dataclass

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import is_number
from fbeta.runtime.jit import jit


@jit
def _tanh(D: Array, scale: float, offset: float) -> Array:
    flat, out = D.ravel(), np.empty(D.size)
    for i in range(D.size):
        out[i] = np.tanh(scale * flat[i] + offset)
    return out.reshape(D.shape)


@dataclass(frozen=True)
class Sigmoid:
    """tanh(x . z / sigma² + offset). It is indefinite, so only SMO is sure to take it.

    Parameters
    ----------
    offset : float or "auto"
        "auto" selects among negative values, where the kernel is nearest to definite.
    """

    offset: float | str = 0.0
    measure = "dot"
    definite = False

    def __post_init__(self) -> None:
        if self.offset != "auto" and not is_number(self.offset):
            raise InputError(f'offset must be a finite number or "auto", not {self.offset!r}')

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        width = Parameter("sigma2", spread, start=1.0, low=-1.0, high=5.0)
        offset = Parameter("offset", -1.0, start=0.0, low=-1.5, high=0.5)
        return (width, offset) if self.offset == "auto" else (width,)

    def values(self, D: Array, theta: Theta) -> Array:
        return _tanh(D, 1 / theta["sigma2"], float(theta.get("offset", self.offset)))

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        slope = 1 - self.values(D, theta) ** 2
        return slope if name == "offset" else slope * D / -(theta["sigma2"] ** 2)
