"""A vectorised ``exp``, for the kernels that decay with distance. numba's own is scalar."""

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

#: Adding this leaves the nearest whole number in the low bits of a float.
_ROUNDER = 1.5 * 2.0**52
#: Smaller values change no sum, but their products are denormal, which is slow.
_CUTOFF = -100.0


@jit
def _exp(x: float) -> float:
    """exp(x) for x <= 0, as 2^k exp(r) with a Taylor series on |r| <= log(2) / 2."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    r2 = r * r
    even = 1 / 479001600 * r2 + 1 / 3628800
    odd = 1 / 39916800 * r2 + 1 / 362880
    even = (((even * r2 + 1 / 40320) * r2 + 1 / 720) * r2 + 1 / 24) * r2 + 1 / 2
    odd = (((odd * r2 + 1 / 5040) * r2 + 1 / 120) * r2 + 1 / 6) * r2 + 1.0
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return (1.0 + r * (odd + r * even)) * power if x > _CUTOFF else 0.0


@jit
def decay(D: Array, rate: float) -> Array:
    """exp(-rate D)."""
    flat, out = D.ravel(), np.empty(D.size)
    for i in range(D.size):
        out[i] = _exp(-rate * flat[i])
    return out.reshape(D.shape)


@jit
def scaled_decay(D: Array, rate: float, scale: float) -> Array:
    """scale D exp(-rate D): every derivative by a width has this form."""
    flat, out = D.ravel(), np.empty(D.size)
    for i in range(D.size):
        out[i] = scale * flat[i] * _exp(-rate * flat[i])
    return out.reshape(D.shape)
