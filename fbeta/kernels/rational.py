"""The rational quadratic profile (1 + D / alpha)^-alpha, in vectorised float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.tuning import TUNING
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum

_f, _i = np.float32, np.int32
#: The bits of sqrt(1/2).
_ROOT_HALF = 0x3F3504F3


@dataclass(frozen=True)
class Rational:
    """(1 + D / alpha)^-alpha, with as many digits as D has."""

    measure = "sqeuclidean"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        low, high = 1 - TUNING.alpha_reach, 1 + TUNING.alpha_reach
        return (Parameter("alpha", 1.0, start=1.0, low=low, high=high),)

    def values(self, D: Array, theta: Theta) -> Array:
        if D.dtype == _f:
            return values(D, theta["alpha"], 0)
        return np.exp(-theta["alpha"] * np.log1p(D / theta["alpha"]))

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        base = 1 + D.astype(float) / theta["alpha"]
        factor = -1 / base if name == "measure" else 1 - 1 / base - np.log(base)
        return self.values(D, theta) * factor


@jit
def _log(x: Any) -> Any:
    """log(x) for x >= 1, as k log(2) + 2 atanh((m - 1) / (m + 1)), with m near 1."""
    bits = _i(_f(x).view(_i) - _i(_ROOT_HALF))
    m = _i(_i(bits & _i(0x7FFFFF)) + _i(_ROOT_HALF)).view(_f)
    s = (m - _f(1)) / (m + _f(1))
    s2 = s * s
    series = ((_f(0.29579949) * s2 + _f(0.39988781)) * s2 + _f(0.66666685)) * s2 + _f(2)
    return _f(_i(bits >> _i(23))) * _f(0.69314718) + s * series


@jit
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0. Values that would make denormal products are 0."""
    k = _i(max(x, _f(-30)) * _f(1.44269504) - _f(0.5))
    r = x - _f(k) * _f(0.69314718)
    series = (((_f(1 / 720) * r + _f(1 / 120)) * r + _f(1 / 24)) * r + _f(1 / 6)) * r + _f(0.5)
    power = _i(_i(k + _i(127)) << _i(23)).view(_f)
    return ((series * r + _f(1)) * r + _f(1)) * power if x > _f(-30) else _f(0)


@jit
def values(D: Array, alpha: float, lower: int = 0) -> Array:
    """The kernel. In the first ``lower`` rows, only up to the diagonal."""
    out = np.empty(D.shape, _f)
    rate = _f(1 / alpha)
    power = _f(-alpha)
    for i in range(len(D)):
        row = out[i, : i + 1 if i < lower else D.shape[1]]
        for j in range(len(row)):
            row[j] = D[i, j]
        for j in range(len(row)):  # On contiguous memory, as D need not be.
            row[j] = _exp(power * _log(_f(1) + row[j] * rate))
    return out


@jit_sum
def chain(G: Array, D: Array, K: Array, alpha: float) -> float:
    """Multiply G by dk/dD below the diagonal, and return sum(G * dk/dalpha) there."""
    total = 0.0
    rate = _f(1 / alpha)
    base = np.empty(len(D), _f)
    for i in range(len(D)):
        row, kernel, part = G[i], K[i], _f(0)
        for j in range(i):
            base[j] = D[i, j]
        for j in range(i):
            x = _f(1) + base[j] * rate
            product, inverse = row[j] * kernel[j], _f(1) / x
            part += product * (_f(1) - inverse - _log(x))
            row[j] = -product * inverse
        total, row[i] = total + float(part), 0
    return total
