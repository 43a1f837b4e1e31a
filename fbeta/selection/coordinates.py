"""Hyperparameters as one vector of logarithms, which is what an optimiser moves."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive
from fbeta.selection.base import Loss
from fbeta.selection.validation import Task


def parameters(problem: Task, fixed: Theta, start: Theta) -> list[Parameter]:
    """Return C and the kernel's parameters that are not fixed, in units that suit the data."""
    spread = problem.spread()
    of_kernel = problem.kernel.parameters(spread)
    # A kernel without a width grows with the data, and C has to undo that, as it does weights.
    unit = (1.0 if of_kernel else 1 / spread) / float(problem.weight.mean())
    # SMO is slow on the hinge loss at a large C, where the SVM no longer changes much.
    low, high = (-3.0, 7.0) if problem.loss == "hinge" else (-5.0, 9.0)
    free = [Parameter("C", unit, 1.0, low, high), *of_kernel]
    if of_kernel and problem.is_wide:  # The loss is then flat at the usual start.
        free = [replace(param, start=param.high - 1) for param in free]
    return started(free, fixed, start)


def started(every: Sequence[Parameter], fixed: Theta, start: Theta) -> list[Parameter]:
    """Return the free parameters at their given starts. A start outside the limits widens them."""
    free = [param for param in every if param.name not in fixed]
    for place, given in enumerate(free):
        if given.name in start:
            u = math.log(start[given.name] / given.unit)
            free[place] = replace(given, start=u, low=min(given.low, u), high=max(given.high, u))
    return free


def hyperparameters(given: Mapping[str, Any], hint: str) -> dict[str, float]:
    """Check C and sigma, and return them as a search names them: "C" and "sigma2"."""
    checked = {name: positive(name, value, hint) for name, value in given.items()}
    if "sigma" in checked:
        checked["sigma2"] = checked.pop("sigma") ** 2
    return checked


def _joined(parts: Iterable[Any]) -> Array:
    return np.concatenate([[], *parts], axis=None)


class Coordinates:
    """Maps the ``free`` parameters to a vector u. The minority class has ``rare`` rows."""

    def __init__(self, free: Sequence[Parameter], fixed: Theta, rare: float = 1.0) -> None:
        self.free, self.fixed, self.rare = free, fixed, rare
        sizes = [np.size(param.unit) for param in free]
        ends = zip(free, sizes, np.cumsum(sizes).tolist(), strict=True)
        self.at = {param.name: slice(end - size, end) for param, size, end in ends}
        self.shapes = [np.shape(param.unit) for param in free]
        self.units = _joined(param.unit for param in free)
        self.paces = np.repeat([param.pace for param in free], sizes)
        self.start, self.low, self.high = (
            np.repeat([getattr(param, end) for param in free], sizes) / self.paces
            for end in ("start", "low", "high")
        )

    def values(self, u: Array) -> Array:
        return self.units * np.exp(self.paces * u)

    def theta(self, u: Array) -> dict[str, Any]:
        theta, values = dict(self.fixed), self.values(u)
        for (name, at), shape in zip(self.at.items(), self.shapes, strict=True):
            theta[name] = values[at].reshape(shape) if shape else float(values[at.start])
        return theta

    def of(self, theta: Theta) -> Array:
        """The inverse of `theta`, within the limits."""
        u = np.log(_joined(theta[name] for name in self.at) / self.units) / self.paces
        return np.clip(u, self.low, self.high)

    def bounds_reached(self, theta: Theta) -> str:
        """Name the scalar parameters that lie on a limit, in words to follow a stop's reason."""
        text = ""
        for param in self.free:
            if param.name in theta and not np.ndim(param.unit) and param.low < param.high:
                u = math.log(theta[param.name] / param.unit)
                for side, end in ("lower", param.low), ("upper", param.high):
                    if math.isclose(u, end, abs_tol=1e-8):
                        text += f", with {param.name.removesuffix('2')} at its {side} bound"
        return text

    def scaled(self, u: Array, factors: Theta) -> Array:
        """Return u with each free parameter that ``factors`` names multiplied by its factor."""
        return self.of(
            {name: value * factors.get(name, 1) for name, value in self.theta(u).items()}
        )

    def penalised(self, theta: Theta, loss: Loss) -> Loss:
        """Add each parameter's penalty, which is the stronger the fewer minority rows there are."""
        logs = [
            (param, np.log(theta[param.name] / param.unit)) for param in self.free if param.pull
        ]
        if not logs or loss.gradient is None:
            return loss
        penalty = sum(param.pull * np.vdot(u, u) for param, u in logs) / 2 / self.rare
        factor = np.exp(min(penalty, 300))  # The slope of the log loss does not depend on it.
        value = factor * loss.value
        gradient = {k: factor * v for k, v in loss.gradient.items()}
        for param, u in logs:
            gradient[param.name] += value * param.pull / self.rare * u / theta[param.name]
        return Loss(float(value), gradient)

    def slope(self, theta: Theta, gradient: Theta | None) -> Array:
        """Turn a gradient by the parameters into one by the coordinates."""
        if gradient is None:
            return np.zeros(len(self.start))
        return self.paces * _joined(gradient[name] * theta[name] for name in self.at)
