"""The record of a search, which a model keeps."""

from dataclasses import dataclass, field
from typing import Any

from fbeta.runtime.arrays import Array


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
