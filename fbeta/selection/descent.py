"""Optimisers that follow the gradient, by default that of the logarithm of the loss."""

import math
from dataclasses import dataclass, field

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.selection.base import LossFunction, Stop

#: An evaluation is idle unless it lowers the best log loss by this much.
_PROGRESS = 1e-3
_PATIENCE = 4
#: The length of BFGS's first step. L-BFGS-B's own is the gradient's, which here is tiny.
_FIRST_STEP = 1.5


class _Stopped(Exception):
    def __init__(self, reason: str, converged: bool) -> None:
        self.stop = Stop(reason, converged)


class _Descent:
    """The log loss, under the stopping rules."""

    def __init__(self, objective: LossFunction, epsilon: float | None, most: int) -> None:
        self.objective, self.epsilon, self.most = objective, epsilon, most
        self.seen: dict[bytes, tuple[float, Array]] = {}
        self.best, self.idle, self.previous = math.inf, 0, math.inf

    def __call__(self, u: Array, scale: float = 1.0) -> tuple[float, Array]:
        if known := self.seen.get(u.tobytes()):
            return scale * known[0], scale * known[1]
        if len(self.seen) >= self.most:
            raise _Stopped(f"reached max_evaluations={self.most}", False)
        value, gradient = self.objective(u)
        if 0 < value < math.inf:
            level, slope = math.log(value), gradient / value
        elif not self.seen:
            raise _Stopped("the loss is not finite and positive at the start", False)
        else:  # L-BFGS-B takes an infinite loss for success; a high one makes it step back.
            level, slope = self.best + 1, np.zeros(len(u))
        self.seen[u.tobytes()] = level, slope
        self.idle = 0 if level < self.best - _PROGRESS else self.idle + 1
        self.best = min(self.best, level)
        if self.epsilon is None and self.idle >= _PATIENCE:
            raise _Stopped(f"{_PATIENCE} evaluations in a row gained under {_PROGRESS:.1%}", True)
        return scale * level, scale * slope

    def accept(self, u: Array) -> None:
        """The paper's rule, which compares iterates and not a line search's trials."""
        loss = math.exp(self(u)[0])
        if self.epsilon is not None and abs(loss - self.previous) < self.epsilon:
            raise _Stopped(f"the loss changed by less than epsilon={self.epsilon:g}", True)
        self.previous = loss


@dataclass(frozen=True, kw_only=True)
class _Settings:
    epsilon: float | None = None
    max_evaluations: int = 200
    needs_gradient = True

    def __post_init__(self) -> None:
        whole("max_evaluations", self.max_evaluations)
        if self.epsilon is not None:
            positive("epsilon", self.epsilon)


@dataclass(frozen=True, kw_only=True)
class BFGS(_Settings):
    """Quasi-Newton steps within bounds (scipy's L-BFGS-B).

    Parameters
    ----------
    epsilon : float, optional
        The paper's rule: stop when a step changes the loss by less. By default, stop after four
        evaluations in a row that gain under 0.1%, which also suits a loss that jumps.
    max_evaluations : int
    """

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        from scipy.optimize import Bounds, minimize

        descent = _Descent(objective, self.epsilon, self.max_evaluations)
        try:
            scale = _FIRST_STEP / max(float(np.linalg.norm(descent(start)[1])), 1e-12)
            descent.accept(start)
            result = minimize(
                descent,
                start,
                args=(scale,),
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(low, high),
                callback=descent.accept,
                options={"ftol": 0.0, "gtol": 1e-7 * scale, "maxls": 20 if self.epsilon else 4},
            )
        except _Stopped as stopped:
            return stopped.stop
        return Stop("the gradient vanished" if result.success else "no step lowers the loss", True)


@dataclass(frozen=True)
class GradientSteps(_Settings):
    """Plain steps against the gradient.

    Parameters
    ----------
    learning_rate : float
    epsilon, max_evaluations
        As for `BFGS`.
    logarithmic : bool
        Whether to descend the log loss in the logarithms of the parameters. If not, the loss is
        descended in C and sigma² themselves, as in the paper. That needs a far lower rate.
    """

    learning_rate: float = 3.0
    logarithmic: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        positive("learning_rate", self.learning_rate)

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        descent = _Descent(objective, self.epsilon, self.max_evaluations)
        u = start
        try:
            while True:
                descent.accept(u)
                level, slope = descent(u)
                slope = slope if self.logarithmic else slope * math.exp(level)
                moved = np.clip(u - self.learning_rate * slope, low, high)
                if np.array_equal(moved, u):
                    raise _Stopped("the gradient vanished", True)
                if moved.tobytes() in descent.seen:
                    raise _Stopped("the steps go round in a circle: lower learning_rate", False)
                u = moved
        except _Stopped as stopped:
            last_two = list(descent.seen.values())[1:][-2:]
            if any(level > descent.best + 0.05 for level, _ in last_two):
                return Stop("the steps overshoot: lower learning_rate", False)
            return stopped.stop
