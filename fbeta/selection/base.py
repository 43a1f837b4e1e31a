"""What a criterion and an optimiser are, and the record of a search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.base import Theta
from fbeta.runtime.arrays import Array
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.fit import Fit
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True)
class Loss:
    """A criterion's answer.

    Attributes
    ----------
    value : float
        Lower is better. It must be positive if there is a gradient.
    gradient : dict, optional
        By hyperparameter, as ``fit.derivatives`` gives it.
    """

    value: float
    gradient: dict[str, Any] | None = None


class Criterion(Protocol):
    """The interface of `register_criterion`."""

    @property
    def has_gradient(self) -> bool:
        """If so, it is offered only the squared hinge loss on a definite kernel."""

    def __call__(self, fit: DualFit) -> Loss:
        """Judge one choice of hyperparameters."""


@dataclass(frozen=True)
class Stop:
    """Why an optimiser stopped, and whether that counts as having converged."""

    reason: str
    converged: bool


#: From coordinates to a loss (infinite if the point failed) and its gradient there.
Objective: TypeAlias = Callable[[Array], tuple[float, Array]]


class Optimizer(Protocol):
    """The interface of `register_optimizer`."""

    @property
    def needs_gradient(self) -> bool:
        """Whether it takes only criteria that have one."""

    def minimize(self, objective: Objective, start: Array, low: Array, high: Array) -> Stop:
        """Try points within the box. The caller keeps the best."""


@dataclass(frozen=True, eq=False)
class Point:
    """A criterion at one choice of hyperparameters.

    Attributes
    ----------
    parameters : dict
        "C", and where they apply "sigma2", "offset" and "features" (the per-feature weights).
    value : float
        Infinite if no machine could be trained here.
    gradient : dict or None
        By the same names.
    iterations : int
        Spent by the solver.
    C, sigma : float
    """

    parameters: dict[str, Any]
    value: float
    gradient: dict[str, Any] | None
    iterations: int

    @property
    def C(self) -> float:
        return self.parameters["C"]

    @property
    def sigma(self) -> float | None:
        return self.parameters["sigma2"] ** 0.5 if "sigma2" in self.parameters else None


@dataclass(frozen=True, eq=False)
class Selection:
    """The record of a search.

    Attributes
    ----------
    points : tuple of Point
        In the order tried, for the scaling and kernel that won.
    best : Point
    criterion, optimizer : str
    reason : str
        Why the search stopped.
    converged : bool
    rows : int
        How many the search used.
    evaluations, iterations : int
        Of the criterion and of the solver, for every scaling and kernel tried.
    """

    points: tuple[Point, ...]
    best: Point
    criterion: str
    optimizer: str
    reason: str
    converged: bool
    rows: int
    evaluations: int
    iterations: int

    def __repr__(self) -> str:
        return (
            f"<Selection of {self.criterion} by {self.optimizer} on {self.rows} rows, "
            f"{self.evaluations} evaluations: {self.reason}>"
        )


@dataclass(frozen=True, eq=False)
class Method:
    """How to search."""

    criterion: Criterion
    optimizer: Optimizer
    #: The hyperparameters that are not to be selected, and where others start.
    fixed: Theta
    start: Theta
    workspace: Callable[[], Workspace]


@dataclass(frozen=True, eq=False)
class Choice:
    """What any search returns: the ``problem`` under the chosen metric, and its hyperparameters."""

    problem: BinaryProblem
    theta: Theta
    selection: Selection | None = None
    #: The machine there, on the rows that the search used, and the left-out values of all rows.
    fit: Fit | None = None
    left_out: LeftOut | None = None
    #: For each row, what its left-out value owes to the search's having seen it.
    optimism: Callable[[], Array] | None = None
    #: As in `Fit`, over all points.
    residual: float = 0.0
    worst: float = 0.0
    #: The machine's degrees of freedom for each support vector, if the search has shown them.
    freedom: float = 1.0
