"""The Laplacian kernel."""

from dataclasses import dataclass

from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.exponential import decay, scaled_decay
from fbeta.runtime.arrays import Array


@dataclass(frozen=True)
class Laplacian:
    """exp(-sum|x - z| / sigma)."""

    measure = "cityblock"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return (Parameter("sigma2", spread**2, start=1.0, low=-7.0, high=10.0),)

    def values(self, D: Array, theta: Theta) -> Array:
        return decay(D, theta["sigma2"] ** -0.5)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        rate = theta["sigma2"] ** -0.5
        if name == "measure":
            return -rate * decay(D, rate)
        return scaled_decay(D, rate, 0.5 * rate / theta["sigma2"])
