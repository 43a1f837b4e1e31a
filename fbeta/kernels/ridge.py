"""The class-weighted ridge, which turns squared slack into a hard margin: K' = K + diag(ridge)."""

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit


@jit
def ridge(cost: Array, C: float) -> Array:
    """1 / (C w), where a row's cost w is beta² if it is positive and 1 if not."""
    return 1.0 / (C * cost)


@jit
def ridge_derivative(cost: Array, C: float) -> Array:
    """The derivative of `ridge` by C."""
    return -1.0 / (C * C * cost)
