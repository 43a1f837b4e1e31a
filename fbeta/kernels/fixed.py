"""The kernels that have a fixed formula, their jitted derivatives, and the registry of kernels."""

from dataclasses import dataclass

import numpy as np

from fbeta.errors import InputError, LimitError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import is_number, positive, whole
from fbeta.runtime.jit import jit
from fbeta.runtime.registry import Registry

_MAX_DEGREE = 10_000
#: Adding this to a float rounds it, and leaves the whole number in the sum's low bits.
_ROUNDER = 1.5 / np.finfo(float).eps
#: Smaller exponentials change no sum, but their products are denormal numbers, which are slow.
_MIN_EXPONENT = -100.0


@jit
def decay(D: Array, rate: float, constant: float, slope: float) -> Array:
    """(constant + slope D) exp(-rate D), the form of two kernels and of all their derivatives.

    numba's ``exp`` is not vectorised. This one is 2^k exp(r), by a Taylor series in the small r.
    """
    flat, out = D.ravel(), np.empty(D.size)
    for i in range(D.size):
        x = -rate * flat[i]
        shifted = x * 1.4426950408889634 + _ROUNDER  # The factor is 1 / log(2).
        k = shifted - _ROUNDER
        r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10  # log(2), in two parts.
        r2 = r * r
        even = 1 / 479001600 * r2 + 1 / 3628800
        odd = 1 / 39916800 * r2 + 1 / 362880
        even = (((even * r2 + 1 / 40320) * r2 + 1 / 720) * r2 + 1 / 24) * r2 + 1 / 2
        odd = (((odd * r2 + 1 / 5040) * r2 + 1 / 120) * r2 + 1 / 6) * r2 + 1.0
        power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
        value = (constant + slope * flat[i]) * power * (1.0 + r * (odd + r * even))
        out[i] = value if x > _MIN_EXPONENT else 0.0
    return out.reshape(D.shape)


@dataclass(frozen=True)
class RBF:
    """exp(-|x - z|² / (2 sigma²))."""

    measure = "sqeuclidean"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return (Parameter("sigma2", spread, start=0.0, low=-7.0, high=5.0),)

    def values(self, D: Array, theta: Theta) -> Array:
        return decay(D, 0.5 / theta["sigma2"], 1.0, 0.0)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        rate = 0.5 / theta["sigma2"]
        if name == "measure":
            return decay(D, rate, -rate, 0.0)
        return decay(D, rate, 0.0, rate / theta["sigma2"])


@dataclass(frozen=True)
class Laplacian:
    """exp(-sum|x - z| / sigma)."""

    measure = "cityblock"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return (Parameter("sigma2", spread**2, start=1.0, low=-7.0, high=10.0),)

    def values(self, D: Array, theta: Theta) -> Array:
        return decay(D, theta["sigma2"] ** -0.5, 1.0, 0.0)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        rate = theta["sigma2"] ** -0.5
        if name == "measure":
            return decay(D, rate, -rate, 0.0)
        return decay(D, rate, 0.0, 0.5 * rate / theta["sigma2"])


class _Identity:
    """A kernel whose values are its measure."""

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return ()

    def values(self, D: Array, theta: Theta) -> Array:
        return D

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        raise KeyError(f"this kernel has no parameter {name!r}")


@dataclass(frozen=True)
class Linear(_Identity):
    """The dot product x . z."""

    measure = "dot"
    definite = True


@dataclass(frozen=True)
class Precomputed(_Identity):
    """A kernel that the caller computed: a row of X holds its values against all training rows.

    ``fit`` finds out whether the matrix is ``definite``.
    """

    definite: bool = True
    measure = "given"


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
        "auto" is useful only when sigma is fixed.
    """

    degree: int = 3
    offset: float | str = 1.0
    measure = "dot"
    definite = True

    def __post_init__(self) -> None:
        if whole("degree", self.degree) > _MAX_DEGREE:
            raise LimitError(f"degree must be at most {_MAX_DEGREE:,}, not {self.degree}")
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


@jit
def _tanh(D: Array, scale: float, offset: float) -> Array:
    flat, out = D.ravel(), np.empty(D.size)
    for i in range(D.size):
        out[i] = np.tanh(scale * flat[i] + offset)
    return out.reshape(D.shape)


@dataclass(frozen=True)
class Sigmoid:
    """tanh(x . z / sigma² + offset). It is indefinite, so only SMO is sure to solve it.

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


KERNELS: Registry[Kernel] = Registry(
    "kernel",
    ("measure", "definite", "parameters", "values", "derivative"),
    {
        "rbf": RBF(),
        "laplacian": Laplacian(),
        "linear": Linear(),
        "polynomial": Polynomial(),
        "sigmoid": Sigmoid(),
        "precomputed": Precomputed(),
    },
)


def register_kernel(name: str, kernel: Kernel) -> None:
    """Make ``kernel=name`` mean this `Kernel`, and let models that use it be saved."""
    KERNELS.register(name, kernel)


@jit
def ridge(cost: Array, C: float) -> Array:
    """The ridge 1 / (C w) that turns squared slack into a hard margin on K + diag(ridge).

    A row's cost w is beta² if it is positive, and 1 if not.
    """
    return 1.0 / (C * cost)


@jit
def ridge_derivative(cost: Array, C: float) -> Array:
    """The derivative of `ridge` by C."""
    return -1.0 / (C * C * cost)
