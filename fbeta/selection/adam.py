"""The optimiser for a loss that is measured on another batch of rows at every step."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.selection.base import LossFunction, Stop
from fbeta.selection.constants import SEARCH

_STEPS = 300


@dataclass(frozen=True, kw_only=True)
class Adam:
    """Kingma and Ba's steps on the log loss, which stop early once they gain little.

    Parameters
    ----------
    steps : int, optional
        At most. By default 300, or for the learned kernel what suits the data's size.
    learning_rate : float
    batch_rows : int
        The size to which the learned kernel's batches grow.
    """

    steps: int | None = None
    learning_rate: float = SEARCH.learning_rate
    batch_rows: int = SEARCH.batch_rows
    needs_gradient = True
    least_gain = SEARCH.least_gain

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole("steps", self.steps)
        positive("learning_rate", self.learning_rate)
        whole("batch_rows", self.batch_rows, 10)

    def limited_to(self, steps: int, least_gain: float) -> "Adam":
        """For a search that is cut into stages."""
        stage = copy.copy(self)  # A subclass may have an __init__ of its own.
        vars(stage).update(steps=steps, least_gain=least_gain)
        return stage

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        steps = self.steps or _STEPS
        u = start
        first = np.zeros(len(start))
        second = np.zeros(len(start))
        path = list[tuple[Array, Array]]()
        stretch, fast, slow = SEARCH.stretch, SEARCH.momentum, SEARCH.memory
        for step in range(1, steps + 1):
            value, gradient = objective(u)
            slope = gradient / value if 0 < value < math.inf else np.zeros(len(u))
            path = [*path[1 - 2 * stretch :], (u, slope)]
            if step % stretch == 0 and step > stretch and _gain(path) < self.least_gain:
                return Stop(f"{stretch} steps gained under {100 * self.least_gain:.2g}%", True)
            first = fast * first + (1 - fast) * slope
            second = slow * second + (1 - slow) * slope**2
            size = np.sqrt(second / (1 - slow**step)) + 1e-12
            u = np.clip(u - self.learning_rate * first / (1 - fast**step) / size, low, high)
        return Stop(f"took all of its {steps} steps", False)


def _gain(path: list[tuple[Array, Array]]) -> float:
    """The fall of the log loss between the halves of a path, by the trapezoid rule.

    The losses themselves cannot tell, since they are those of different batches.
    """
    (u0, slope0), (u1, slope1) = np.reshape(path, (2, len(path) // 2, 2, -1)).mean(axis=1)
    return float(((slope0 + slope1) * (u0 - u1)).sum() / 2)
