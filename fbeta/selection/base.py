"""What a criterion and an optimiser are, and the record of a search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from fbeta.kernels.base import Theta
from fbeta.predict.history import Point as Point  # Old pickles name these two here.
from fbeta.predict.history import Selection as Selection
from fbeta.predict.left_out import LeftOut
from fbeta.runtime.arrays import Array
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.features import Features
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
LossFunction: TypeAlias = Callable[[Array], tuple[float, Array]]


class Optimizer(Protocol):
    """The interface of `register_optimizer`."""

    @property
    def needs_gradient(self) -> bool:
        """Whether it takes only criteria that have one."""

    def minimize(self, objective: LossFunction, start: Array, low: Array, high: Array) -> Stop:
        """Try points within the box. The caller keeps the best."""


@dataclass(frozen=True, eq=False)
class Strategy:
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
    #: For each row, how far its left-out value is off because the search saw it.
    selection_bias: Callable[[], Array] | None = None
    #: As in `Fit`, over all points.
    residual: float = 0.0
    worst_residual: float = 0.0
    #: The machine's degrees of freedom for each support vector, if the search has shown them.
    dof_per_vector: float = 1.0
    #: Rough decision values of the rows, if the search has left any.
    guess: Array | None = None
    #: If the classes share them.
    features: Features | None = None
