"""The optimisers: BFGS, plain gradient steps, Adam and a grid."""

import copy
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from fbeta.errors import InputError, LimitError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.runtime.registry import Registry
from fbeta.selection.base import Criterion, LossFunction, Optimizer, Stop
from fbeta.selection.criteria import CRITERIA, criteria_with

#: A descent stops after _PATIENCE evaluations in a row that lower the log loss by less.
_MIN_GAIN = 1e-3
_PATIENCE = 3
#: The length of BFGS's first step. L-BFGS-B's own is the gradient's length, which here is tiny.
_FIRST_STEP = 1.5
#: Adam's decay of the first and second moments, and its steps if none are given.
_FIRST_DECAY = 0.8
_SECOND_DECAY = 0.95
_ADAM_STEPS = 300
#: Adam compares the means of two windows of this many steps to decide whether it still gains.
_WINDOW = 10
MAX_GRID_POINTS = 10_000


class _Stopped(Exception):
    def __init__(self, reason: str, converged: bool) -> None:
        self.stop = Stop(reason, converged)


class _Descent:
    """The log loss and its gradient. It raises `_Stopped` when a stopping rule applies."""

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
        self.idle = 0 if level < self.best - _MIN_GAIN else self.idle + 1
        self.best = min(self.best, level)
        if self.epsilon is None and self.idle >= _PATIENCE:
            raise _Stopped(f"{_PATIENCE} evaluations in a row gained under {_MIN_GAIN:.1%}", True)
        return scale * level, scale * slope

    def accept(self, u: Array) -> None:
        """Apply the paper's stopping rule, which ignores the trials of a line search."""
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
        The paper's rule: stop when a step changes the loss by less. By default, stop after three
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


@dataclass(frozen=True, kw_only=True)
class Adam:
    """Kingma and Ba's Adam on the log loss, which stop early once they gain little.

    Parameters
    ----------
    steps : int, optional
        At most. By default 300, or for the learned kernel what suits the data's size.
    learning_rate : float
    batch_rows : int
        The size to which the learned kernel's batches grow.
    """

    steps: int | None = None
    learning_rate: float = 0.2
    batch_rows: int = 704
    needs_gradient = True
    stops_early = True

    def __post_init__(self) -> None:
        if self.steps is not None:
            whole("steps", self.steps)
        positive("learning_rate", self.learning_rate)
        whole("batch_rows", self.batch_rows, 10)

    def limited_to(self, steps: int, stops_early: bool) -> "Adam":
        """Return a copy for one stage of a search."""
        stage = copy.copy(self)  # A subclass may have an __init__ of its own.
        vars(stage).update(steps=steps, stops_early=stops_early)
        return stage

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        steps, u = self.steps or _ADAM_STEPS, start
        first, second = np.zeros((2, len(start)))
        path, min_gain = list[tuple[Array, Array]](), 2 * _MIN_GAIN if self.stops_early else 0.0
        for step in range(1, steps + 1):
            value, gradient = objective(u)
            slope = gradient / value if 0 < value < math.inf else np.zeros(len(u))
            path = [*path[1 - 2 * _WINDOW :], (u, slope)]
            if step % _WINDOW == 0 and step > _WINDOW and _gain(path) < min_gain:
                return Stop(f"{_WINDOW} steps gained under {100 * min_gain:.2g}%", True)
            first = _FIRST_DECAY * first + (1 - _FIRST_DECAY) * slope
            second = _SECOND_DECAY * second + (1 - _SECOND_DECAY) * slope**2
            size = np.sqrt(second / (1 - _SECOND_DECAY**step)) + 1e-12
            u = np.clip(u - self.learning_rate * first / (1 - _FIRST_DECAY**step) / size, low, high)
        return Stop(f"took all of its {steps} steps", False)


def _gain(path: list[tuple[Array, Array]]) -> float:
    """Return the fall of the log loss between the halves of a path, by the trapezoid rule.

    The losses themselves cannot tell, since they are those of different batches.
    """
    (u0, slope0), (u1, slope1) = np.reshape(path, (2, len(path) // 2, 2, -1)).mean(axis=1)
    return float(((slope0 + slope1) * (u0 - u1)).sum() / 2)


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
        if math.prod(counts) > MAX_GRID_POINTS:
            raise LimitError(f"this grid has over {MAX_GRID_POINTS:,} points: raise its step")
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


OPTIMIZERS: Registry[Optimizer] = Registry(
    "optimizer",
    ("needs_gradient", "minimize"),
    {"bfgs": BFGS(), "gradient": GradientSteps(), "grid": Grid(), "adam": Adam()},
    batch_rows=None,
    steps=None,
    limited_to=None,
    logarithmic=True,
)


def register_optimizer(name: str, optimizer: Optimizer) -> None:
    """Make ``optimizer=name`` mean this `Optimizer`."""
    OPTIMIZERS.register(name, optimizer)


def choose_optimizer(choice: str | Optimizer, criterion: Criterion) -> Optimizer:
    """Look up an optimiser, and check that it suits the criterion."""
    default = "bfgs" if criterion.has_gradient else "grid"
    optimizer = OPTIMIZERS.get(default if choice == "auto" else choice)
    if optimizer.needs_gradient and not criterion.has_gradient:
        raise InputError(
            f"optimizer {OPTIMIZERS.name_of(optimizer)!r} needs a gradient, and criterion "
            f"{CRITERIA.name_of(criterion)!r} has none: use optimizer 'grid', or one of the "
            f"criteria {criteria_with(has_gradient=True)}"
        )
    return optimizer
