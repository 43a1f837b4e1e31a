"""The optimiser for a loss that is measured on another batch of rows at every step."""

import math
from dataclasses import dataclass

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.selection.base import Objective, Stop

_FIRST, _SECOND = 0.8, 0.95
#: So much of a second moment is its block's mean, which keeps idle coordinates still.
_SHARED = 0.7
#: The steps fall into so many stretches, and one that gains less in log loss is the last.
_STRETCHES, PROGRESS = 6, 0.0005
_STEPS, _LONGEST = 300, 25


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
    learning_rate: float = 0.15
    batch_rows: int = 1024
    needs_gradient = True

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole("steps", self.steps)
        positive("learning_rate", self.learning_rate)
        whole("batch_rows", self.batch_rows, 10)

    def minimize(
        self,
        objective: Objective,
        start: Array,
        low: Array,
        high: Array,
        blocks: Array | None = None,
        least_gain: float = PROGRESS,
    ) -> Stop:
        """``blocks`` gives coordinates of one kind the same number."""
        blocks = np.arange(len(start)) if blocks is None else blocks
        sizes, steps = np.bincount(blocks)[blocks], self.steps or _STEPS
        u, first, second = start, np.zeros(len(start)), np.zeros(len(start))
        stretch, path = min(max(8, steps // _STRETCHES), _LONGEST), list[tuple[Array, Array]]()
        for step in range(1, steps + 1):
            value, gradient = objective(u)
            slope = gradient / value if 0 < value < math.inf else np.zeros(len(u))
            path = [*path[1 - 2 * stretch :], (u, slope)]
            if step % stretch == 0 and step > stretch and _gain(path) < least_gain:
                return Stop(f"{stretch} steps gained under {100 * least_gain:.2g}%", True)
            shared = np.bincount(blocks, slope**2)[blocks] / sizes
            first = _FIRST * first + (1 - _FIRST) * slope
            second = _SECOND * second + (1 - _SECOND) * (slope**2 + _SHARED * (shared - slope**2))
            size = np.sqrt(second / (1 - _SECOND**step)) + 1e-12
            u = np.clip(u - self.learning_rate * first / (1 - _FIRST**step) / size, low, high)
        return Stop(f"took all of its {steps} steps", False)


def _gain(path: list[tuple[Array, Array]]) -> float:
    """The fall of the log loss between the halves of a path, by the trapezoid rule.

    The losses themselves cannot tell, since they are those of different batches.
    """
    (u0, slope0), (u1, slope1) = np.reshape(path, (2, len(path) // 2, 2, -1)).mean(axis=1)
    return float(((slope0 + slope1) * (u0 - u1)).sum() / 2)
