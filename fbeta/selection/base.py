"""What a criterion and an optimiser are, and the record of a search."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.kernels.base import Theta
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import listing
from fbeta.runtime.validation import as_matrix, feature_names
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.left_out import LeftOut
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import Workspace
from fbeta.svm.function import DecisionFunction
from fbeta.svm.primal import Features
from fbeta.svm.sparse import SparseFit


@dataclass(frozen=True, eq=False)
class Point:
    """A criterion at one choice of hyperparameters.

    Attributes
    ----------
    parameters : dict
        "C", and where they apply "sigma2", "offset" and "features" (the per-feature weights).
    value : float
        Infinite if no SVM could be trained here.
    gradient : dict or None
        By the same names.
    iterations : int
        Spent by the solver.
    C, sigma : float
    criterion : str
        The name of the criterion that gave the value.
    alpha, intercept, sphere, radius2
        The solutions of OP3 and OP4, where ``sphere`` is lambda. A model does not keep them, so
        they are None except from `select` and `evaluate`.
    """

    parameters: dict[str, Any]
    value: float
    gradient: dict[str, Any] | None
    iterations: int
    alpha: Array | None = field(default=None, repr=False)
    intercept: float | None = field(default=None, repr=False)
    sphere: Array | None = field(default=None, repr=False)
    radius2: float | None = field(default=None, repr=False)
    criterion: str = ""
    function: DecisionFunction | None = field(default=None, repr=False)
    #: The names of the training columns, if they had any.
    names: tuple[str, ...] = field(default=(), repr=False)

    def decision_function(self, X: ArrayLike) -> Array:
        """f(x) = sum(alpha y k(x, x_i)) + intercept. The paper accepts the rows above 0.

        X is on the scale of the training rows. For a precomputed kernel, it holds each row's
        kernel values against them.
        """
        if self.function is None:
            raise InputError(
                "this point has no SVM: use one from select or evaluate, or the model's own "
                "decision_function"
            )
        if self.names and feature_names(X) not in ((), self.names):
            raise InputError(f"X must have the columns {listing(self.names)}, in that order")
        X, features = as_matrix(X), self.function.problem.rows.features
        if X.shape[1] != features:
            raise InputError(f"X has {X.shape[1]} columns: give the {features} of training")
        return self.function.values_on(Rows(X, np.arange(X.shape[0])))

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
    #: Evaluates the criterion at other hyperparameters. Only `select` gives one.
    loss_at: Callable[[Theta], float] | None = None

    def __post_init__(self) -> None:
        for point in (*self.points, self.best):
            object.__setattr__(point, "criterion", self.criterion)

    def __repr__(self) -> str:
        return (
            f"<Selection of {self.criterion} by {self.optimizer} on {self.rows} rows, "
            f"{self.evaluations} evaluations: {self.reason}>"
        )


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

    def __call__(self, fit: CriterionFit) -> Loss:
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
    """The settings of a search."""

    criterion: Criterion
    optimizer: Optimizer
    #: The hyperparameters that are not to be selected, and where others start.
    fixed: Theta
    start: Theta
    workspace: Callable[[], Workspace]


@dataclass(frozen=True, eq=False)
class Choice:
    """The result of a search: the ``problem`` under the chosen metric, and its hyperparameters."""

    problem: Task
    theta: Theta
    selection: Selection | None = None
    #: The SVM at the best point, on the rows that the search used; and all rows' left-out values.
    fit: ExactFit | SparseFit[Task] | None = None
    left_out: LeftOut | None = None
    #: For each row, how far its left-out value is off because the search saw it.
    selection_bias: Callable[[], Array] | None = None
    #: As in `Fit`, but the largest over all points.
    residual: float = 0.0
    worst_residual: float = 0.0
    #: The SVM's effective degrees of freedom per support vector, if the search has measured them.
    dof_per_vector: float = 1.0
    #: Rough decision values of the rows, if the search has left any.
    guess: Array | None = None
    #: The Nyström features, if the classes share them.
    features: Features | None = None

    @property
    def fit_on_all_rows(self) -> ExactFit | SparseFit[Task] | None:
        return self.fit if self.fit and self.fit.problem is self.problem else None
