"""The optimiser for criteria that have no gradient."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fbeta.errors import LimitError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.selection.base import LossFunction, Stop

MOST_POINTS = 10_000


@dataclass(frozen=True)
class Grid:
    """An even grid over the logarithms of the parameters, then finer ones around its best point.

    Parameters
    ----------
    step : float
        The spacing, in natural logarithms.
    refinements : int
        How often the step is halved.
    """

    step: float = 2.0
    refinements: int = 1
    needs_gradient = False

    def __post_init__(self) -> None:
        positive("step", self.step)
        whole("refinements", self.refinements, 0)

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        counts = [int(width / self.step + 1e-9) + 1 for width in high - low]
        if math.prod(counts) > MOST_POINTS:
            raise LimitError(f"this grid has over {MOST_POINTS:,} points: raise its step")
        seen: dict[tuple[float, ...], float] = {}
        axes = [end + self.step * np.arange(count) for end, count in zip(low, counts, strict=True)]
        for level in range(1, self.refinements + 2):
            # The first coordinate moves fastest, so that the rest can be reused along it.
            for backwards in itertools.product(*axes[::-1]):
                if (point := tuple(np.round(backwards[::-1], 9))) not in seen:
                    seen[point] = objective(np.array(point))[0]
            around = np.array([-1, 0, 1]) * self.step / 2**level
            best = min(seen, key=seen.__getitem__)
            axes = list(np.clip(np.add.outer(best, around), low[:, None], high[:, None]))
        return Stop("the grid is complete", True)
