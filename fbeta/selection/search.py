"""The search: a criterion and an optimiser, joined by coordinates and warm starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import SolverError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Criterion, Optimizer, Point, Selection
from fbeta.selection.methods import CRITERIA, OPTIMIZERS, choose_criterion, trains_standard_machine
from fbeta.selection.plans import subsample
from fbeta.solvers import Solver
from fbeta.svm.builders import plain_task
from fbeta.svm.dual import DualFit, Starts
from fbeta.svm.problem import BinaryProblem

#: On smaller matrices a further BLAS thread costs more than it saves.
_ROWS_A_THREAD = 250


def parameters(task: BinaryProblem, fixed: Theta, start: Theta) -> list[Parameter]:
    """What is left to select, with starts and limits in units that suit the data."""
    spread = task.points.spread(task.kernel)
    own = task.kernel.parameters(spread)
    # A kernel without a width grows with the data, and C has to undo that, as it does weights.
    unit = (1.0 if own else 1 / spread) / float(task.weight.mean())
    # SMO is slow on the hinge loss at a large C, where the machine no longer changes much.
    low, high = (-3.0, 7.0) if task.loss == "hinge" else (-5.0, 9.0)
    free = [one for one in (Parameter("C", unit, 1.0, low, high), *own) if one.name not in fixed]
    if own and task.points.features >= 10 * len(task):
        # Such rows are all about equally far apart, and the loss is flat at the usual start.
        free = [replace(one, start=one.high - 1) for one in free]
    for place, one in enumerate(free):
        if one.name in start:
            u = math.log(start[one.name] / one.unit)
            free[place] = replace(one, start=u, low=min(one.low, u), high=max(one.high, u))
    return free


@dataclass(eq=False)
class Search:
    """One run of an optimiser. Afterwards ``trial`` is the machine at the best point."""

    task: BinaryProblem
    criterion: Criterion
    free: Sequence[Parameter]
    fixed: Theta
    starts: Starts | None
    #: The loss is multiplied by exp(penalty * sum(u²)) over the per-feature coordinates.
    penalty: float = 0.0

    def __post_init__(self) -> None:
        self.points: list[Point] = []
        self.sizes = [np.size(one.unit) for one in self.free]
        self.unconverged = 0.0
        self.failure: SolverError | None = None
        self.trial: DualFit | None = None
        self._gram: tuple[bytes, Any] = (b"none", None)

    def run(self, optimizer: Optimizer) -> Selection:
        start, low, high = (
            np.repeat([float(getattr(one, end)) for one in self.free], self.sizes)
            for end in ("start", "low", "high")
        )
        with threads.limit(min(threads.budget(), len(self.task) // _ROWS_A_THREAD)):
            stop = optimizer.minimize(self._objective, start, low, high)
        self._gram = (b"none", None)
        if self.trial is None:
            raise self.failure or SolverError("the criterion was not finite at any point tried")
        return Selection(
            points=tuple(self.points),
            best=min(self.points, key=lambda point: point.value),
            criterion=CRITERIA.name_of(self.criterion),
            optimizer=OPTIMIZERS.name_of(optimizer),
            reason=stop.reason,
            converged=stop.converged,
            rows=len(self.task),
            evaluations=len(self.points),
            iterations=sum(point.iterations for point in self.points),
        )

    def _objective(self, u: Array) -> tuple[float, Array]:
        parts = np.split(u, np.cumsum(self.sizes)[:-1])
        theta = dict(self.fixed)
        for one, part in zip(self.free, parts, strict=True):
            value = one.unit * np.exp(part)
            theta[one.name] = value if np.ndim(one.unit) else float(value[0])
        point = self.at(theta)
        if point.gradient is None:
            return point.value, np.zeros(len(u))
        slopes = [np.ravel(point.gradient[one.name] * theta[one.name]) for one in self.free]
        return point.value, np.concatenate(slopes)

    def at(self, theta: dict[str, Any]) -> Point:
        # The kernel matrix is kept while only C changes.
        key = b"".join(np.asarray(value).tobytes() for name, value in theta.items() if name != "C")
        trial = DualFit(
            self.task, theta, self.starts, self._gram[1] if self._gram[0] == key else None
        )
        self._gram = key, trial.gram
        try:
            point = self._penalised(_point(self.criterion, trial))
        except SolverError as error:
            self.failure = error
            point = Point(theta, math.inf, None, trial.iterations)
        if point.value < min((earlier.value for earlier in self.points), default=math.inf):
            self.trial = trial
        self.points.append(point)
        self.unconverged = max(self.unconverged, trial.unconverged)
        progress.pulse(f"C={point.C:.3g}, loss={point.value:.5g}", evaluations=1)
        return point

    def _penalised(self, point: Point) -> Point:
        if not self.penalty or point.gradient is None:
            return point
        weights = point.parameters["features"]
        factor = math.exp(self.penalty * (np.log(weights) ** 2).sum())
        gradient = {name: factor * slope for name, slope in point.gradient.items()}
        gradient["features"] += factor * point.value * 2 * self.penalty * np.log(weights) / weights
        return replace(point, value=factor * point.value, gradient=gradient)


def _point(criterion: Criterion, trial: DualFit) -> Point:
    loss = criterion(trial)
    slopes: Mapping[str, Any] = loss.gradient or {}
    if not all(np.isfinite(part).all() for part in (loss.value, *slopes.values())):
        raise SolverError("the criterion is not finite here: scale the features, or lower C")
    return Point(dict(trial.theta), float(loss.value), loss.gradient, trial.iterations)


def surface(
    task: BinaryProblem, criterion: Criterion, search: Selection, Cs: Array, sigmas: Array
) -> Array:
    """The criterion around a finished search, on as many rows: a row for each sigma."""
    if search.rows < len(task):
        task = subsample(task, search.rows)[0]
    again, best = Search(task, criterion, (), {}, {}), search.best.parameters
    points = [again.at({**best, "C": C, "sigma2": sigma**2}) for sigma in sigmas for C in Cs]
    return np.reshape([point.value for point in points], (len(sigmas), len(Cs)))


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    criterion: str | Criterion = "auto",
    kernel: str | Kernel = "rbf",
    loss: str = "squared_hinge",
    solver: str | Solver = "auto",
) -> Point:
    """One criterion at one point.

    X is used as given, and y holds -1 and +1. The rest is as in `fbeta.FBetaSVC`.

    Returns
    -------
    Point
        With ``value``, and ``gradient["C"]`` and ``gradient["sigma2"]`` if the criterion has them.

    Raises
    ------
    SolverError
        If the solver does not converge.
    """
    task, theta = plain_task(X, y, C, sigma, beta, kernel, loss, solver)
    chosen = choose_criterion(criterion, task.smooth)
    trial = DualFit(replace(task, standard=trains_standard_machine(chosen)), theta)
    point = _point(chosen, trial)
    if trial.unconverged:
        raise SolverError(
            f"the solver stopped at a residual of {trial.unconverged:.1e}: scale the features, "
            "lower C, or try another solver"
        )
    return point
