"""The Gaussian kernel."""

from dataclasses import dataclass

from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.exponential import decay, scaled_decay
from fbeta.runtime.arrays import Array


@dataclass(frozen=True)
class RBF:
    """exp(-|x - z|² / (2 sigma²))."""

    measure = "sqeuclidean"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return (Parameter("sigma2", spread, start=0.0, low=-7.0, high=5.0),)

    def values(self, D: Array, theta: Theta) -> Array:
        return decay(D, 0.5 / theta["sigma2"])

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        rate = 0.5 / theta["sigma2"]
        if name == "measure":
            return -rate * decay(D, rate)
        return scaled_decay(D, rate, rate / theta["sigma2"])
