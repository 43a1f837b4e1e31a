"""Hyperparameters as one vector of logarithms, which is what an optimiser moves."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Loss
from fbeta.svm.problem import BinaryProblem


def parameters(problem: BinaryProblem, fixed: Theta, start: Theta) -> list[Parameter]:
    """C and the kernel's own, if they are not fixed, in units that suit the data."""
    spread = problem.spread()
    own = problem.kernel.parameters(spread)
    # A kernel without a width grows with the data, and C has to undo that, as it does weights.
    unit = (1.0 if own else 1 / spread) / float(problem.weight.mean())
    # SMO is slow on the hinge loss at a large C, where the machine no longer changes much.
    low, high = (-3.0, 7.0) if problem.loss == "hinge" else (-5.0, 9.0)
    free = [Parameter("C", unit, 1.0, low, high), *own]
    if own and problem.is_wide:  # The loss is then flat at the usual start.
        free = [replace(one, start=one.high - 1) for one in free]
    return started(free, fixed, start)


def started(every: Sequence[Parameter], fixed: Theta, start: Theta) -> list[Parameter]:
    """Those that are not fixed. A start outside the limits widens them."""
    free = [one for one in every if one.name not in fixed]
    for place, one in enumerate(free):
        if one.name in start:
            u = math.log(start[one.name] / one.unit)
            free[place] = replace(one, start=u, low=min(one.low, u), high=max(one.high, u))
    return free


def _joined(parts: Iterable[Any]) -> Array:
    return np.concatenate([[], *parts], axis=None)


class Coordinates:
    """Of the ``free`` parameters, on a problem whose rarer class has ``rare`` rows."""

    def __init__(self, free: Sequence[Parameter], fixed: Theta, rare: float = 1.0) -> None:
        self.free, self.fixed, self.rare = free, fixed, rare
        sizes = [np.size(one.unit) for one in free]
        ends = zip(free, sizes, np.cumsum(sizes).tolist(), strict=True)
        self.at = {one.name: slice(end - size, end) for one, size, end in ends}
        #: For each coordinate, the number of its parameter.
        self.blocks = np.repeat(np.arange(len(free)), sizes)
        self.shapes = [np.shape(one.unit) for one in free]
        self.units = _joined(one.unit for one in free)
        self.paces = np.repeat([one.pace for one in free], sizes)
        self.start, self.low, self.high = (
            np.repeat([getattr(one, end) for one in free], sizes) / self.paces
            for end in ("start", "low", "high")
        )

    def theta(self, u: Array) -> dict[str, Any]:
        theta, values = dict(self.fixed), self.units * np.exp(self.paces * u)
        for (name, at), shape in zip(self.at.items(), self.shapes, strict=True):
            theta[name] = values[at].reshape(shape) if shape else float(values[at.start])
        return theta

    def of(self, theta: Theta) -> Array:
        """The inverse of `theta`, within the limits."""
        u = np.log(_joined(theta[name] for name in self.at) / self.units) / self.paces
        return np.clip(u, self.low, self.high)

    def scaled(self, u: Array, factors: Theta) -> Array:
        """With those of the named parameters that are free multiplied."""
        return self.of(
            {name: value * factors.get(name, 1) for name, value in self.theta(u).items()}
        )

    def pulled(self, theta: Theta, loss: Loss) -> Loss:
        """The loss with each parameter's pull. The fewer the rare rows, the harder that is."""
        logs = [(one, np.log(theta[one.name] / one.unit)) for one in self.free if one.pull]
        if not logs or loss.gradient is None:
            return loss
        penalty = sum(one.pull * np.vdot(u, u) for one, u in logs) / 2 / self.rare
        factor = np.exp(min(penalty, 300))  # The slope of the log loss does not depend on it.
        value, gradient = factor * loss.value, {k: factor * v for k, v in loss.gradient.items()}
        for one, u in logs:
            gradient[one.name] += value * one.pull / self.rare * u / theta[one.name]
        return Loss(float(value), gradient)

    def slope(self, theta: Theta, gradient: Theta | None) -> Array:
        """From derivatives by the parameters to those by the coordinates."""
        if gradient is None:
            return np.zeros(len(self.start))
        return self.paces * _joined(gradient[name] * theta[name] for name in self.at)
