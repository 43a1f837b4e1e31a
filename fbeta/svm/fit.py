"""What every way of training has in common."""

from collections.abc import Hashable
from typing import Protocol

from fbeta.kernels.base import Theta
from fbeta.predict.machines import Machine
from fbeta.runtime.arrays import Array
from fbeta.svm.problem import BinaryProblem


class Fit(Protocol):
    """A machine trained on ``problem`` at the hyperparameters ``theta``."""

    problem: BinaryProblem
    theta: Theta

    @property
    def iterations(self) -> int:
        """Spent by the solver."""

    @property
    def residual(self) -> float:
        """The largest of a solve that did not converge, or 0."""

    @property
    def worst_residual(self) -> float:
        """The largest residual of any solve."""

    @property
    def values(self) -> Array:
        """The decision value of each training row."""

    def leave_out(self, exact: bool = False) -> Array | None:
        """Each row's value when it is left out with its unit; None if folds are the better way.

        ``exact`` asks for real refits, where those are practical.
        """

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        """Every row's value under a machine trained on the rows marked ``keep``."""

    def machine(self) -> Machine:
        """What predicts."""
