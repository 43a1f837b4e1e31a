"""The search: a criterion and an optimiser, joined by coordinates and warm starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import SolverError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Criterion, Objective, Optimizer, Point, Selection
from fbeta.selection.criteria import Span
from fbeta.selection.methods import CRITERIA, OPTIMIZERS, choose_criterion, positive_cost
from fbeta.solvers import SOLVERS, Solver
from fbeta.svm.builders import plain_problem
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.problem import BinaryProblem

#: A loss is flat if it is above this share of what no features at all would leave.
FLAT = 0.9
#: Other widths are tried so far apart in log sigma².
_SCALE_STEP = 2.0


def parameters(problem: BinaryProblem, fixed: Theta, start: Theta) -> list[Parameter]:
    """What is left to select, with starts and limits in units that suit the data."""
    spread = problem.spread()
    own = problem.kernel.parameters(spread)
    # A kernel without a width grows with the data, and C has to undo that, as it does weights.
    unit = (1.0 if own else 1 / spread) / float(problem.weight.mean())
    # SMO is slow on the hinge loss at a large C, where the machine no longer changes much.
    low, high = (-3.0, 7.0) if problem.loss == "hinge" else (-5.0, 9.0)
    free = [one for one in (Parameter("C", unit, 1.0, low, high), *own) if one.name not in fixed]
    if own and problem.rows.features >= 10 * len(problem):
        # Such rows are all about equally far apart, and the loss is flat at the usual start.
        free = [replace(one, start=one.high - 1) for one in free]
    for place, one in enumerate(free):
        if one.name in start:
            u = math.log(start[one.name] / one.unit)
            free[place] = replace(one, start=u, low=min(one.low, u), high=max(one.high, u))
    return free


class Search:
    """One run of an optimiser. Afterwards ``fit`` is the machine at the best point.

    The loss is multiplied by exp(``penalty`` * sum(u²)) over the per-feature coordinates.
    """

    fit: DualFit
    selection: Selection

    def __init__(
        self, problem: BinaryProblem, criterion: Criterion, work: Workspace, penalty: float = 0.0
    ) -> None:
        self.problem, self.criterion, self.work, self.penalty = problem, criterion, work, penalty
        self.points: list[Point] = []
        #: As in `Fit`, over all points.
        self.residual = self.worst = 0.0
        self.failure = SolverError("the criterion was not finite at any point tried")

    @property
    def theta(self) -> Theta:
        return self.fit.theta

    def run(self, optimizer: Optimizer, free: Sequence[Parameter], fixed: Theta) -> Self:
        sizes = [np.size(one.unit) for one in free]
        start, low, high = (
            np.repeat([float(getattr(one, end)) for one in free], sizes)
            for end in ("start", "low", "high")
        )

        def objective(u: Array) -> tuple[float, Array]:
            theta = dict(fixed)
            for one, part in zip(free, np.split(u, np.cumsum(sizes)[:-1]), strict=True):
                value = one.unit * np.exp(part)
                theta[one.name] = value if np.ndim(one.unit) else float(value[0])
            point = self.at(theta)
            if point.gradient is None:
                return point.value, np.zeros(len(u))
            slopes = [np.ravel(point.gradient[one.name] * theta[one.name]) for one in free]
            return point.value, np.concatenate(slopes)

        stop = optimizer.minimize(objective, start, low, high)
        other = self._other_scale(free, objective, start) if optimizer.needs_gradient else None
        if other is not None:
            stop = optimizer.minimize(objective, other, low, high)
        self.work.last = None
        if all(point.value == math.inf for point in self.points):
            raise self.failure
        self.selection = Selection(
            points=tuple(self.points),
            best=min(self.points, key=lambda point: point.value),
            criterion=CRITERIA.name_of(self.criterion),
            optimizer=OPTIMIZERS.name_of(optimizer),
            reason=stop.reason,
            converged=stop.converged,
            rows=len(self.problem),
            evaluations=len(self.points),
            iterations=sum(point.iterations for point in self.points),
        )
        return self

    def _other_scale(
        self, free: Sequence[Parameter], objective: Objective, start: Array
    ) -> Array | None:
        """A start at a narrower kernel, if the loss is flat and that lowers it.

        Fine structure leaves no trace in the gradient at a wide kernel.
        """
        names, best = [one.name for one in free], min(point.value for point in self.points)
        by_span = isinstance(self.criterion, Span) and not self.penalty
        if not (by_span and "sigma2" in names and FLAT * self.problem.blind_loss < best < math.inf):
            return None
        place, found, to_beat = names.index("sigma2"), None, self.problem.luck * best
        for width in np.arange(-_SCALE_STEP, free[place].low, -_SCALE_STEP):
            u = np.where(np.arange(len(start)) == place, width, start)
            if (value := objective(u)[0]) < to_beat:
                found, to_beat = u, value
        return found

    def at(self, theta: dict[str, Any]) -> Point:
        """The criterion at one point, which is recorded. It is infinite where a solver fails."""
        fit = DualFit(self.problem, theta, self.work)
        try:
            loss = self.criterion(fit)
            if not all(np.isfinite(p).all() for p in (loss.value, *(loss.gradient or {}).values())):
                raise SolverError(
                    "the criterion is not finite here: scale the features, or lower C"
                )
            point = self._penalised(Point(theta, float(loss.value), loss.gradient, fit.iterations))
        except SolverError as error:
            self.failure, point = error, Point(theta, math.inf, None, fit.iterations)
        if point.value < min((earlier.value for earlier in self.points), default=math.inf):
            self.fit = fit
        self.points.append(point)
        self.residual, self.worst = max(self.residual, fit.residual), max(self.worst, fit.worst)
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
    problem, theta = plain_problem(X, y, C, sigma, beta, kernel, loss)
    chosen = choose_criterion(criterion, problem.smooth)
    problem = replace(problem, positive_cost=positive_cost(chosen))
    search = Search(problem, chosen, Workspace(SOLVERS.get(solver), reuse=False))
    point = search.at(theta)
    if point.value == math.inf:
        raise search.failure
    if search.residual:
        raise SolverError(
            f"the solver stopped at a residual of {search.residual:.1e}: scale the features, "
            "lower C, or try another solver"
        )
    return point
