"""A two-class problem with its splits, and the left-out values of an SVM that is fitted to it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import LeftOut
from fbeta.selection.units import Split, Units
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem

#: With this many features for each row, all rows are about equally far apart.
WIDE = 10
#: The defaults of cross-validation and of a holdout.
FOLDS = 5
HELD_OUT = 0.3


@dataclass(frozen=True, eq=False)
class Task(BinaryProblem):
    """A `BinaryProblem`, and what is needed to split its rows and to score them."""

    #: What is left out together. The problem's ``groups`` follow from it.
    units: Units = Units()
    #: The threshold at which left-out values are scored. None means the best one.
    threshold: float | None = None
    #: Fixes the folds and subsamples.
    seed: int = 0
    #: The factor of each row's ``weight`` that counts in training, but not in scores.
    class_weight: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", self.units.codes)

    def _by_row(self, rows: Array) -> dict[str, Any]:
        class_weight = None if self.class_weight is None else self.class_weight[rows]
        return super()._by_row(rows) | {
            "units": self.units.take(rows),
            "class_weight": class_weight,
        }

    @property
    def counted_weight(self) -> Array:
        """What each row counts for in a score."""
        return self.weight if self.class_weight is None else self.weight / self.class_weight

    @property
    def is_wide(self) -> bool:
        return self.rows.features >= WIDE * len(self)

    @lazy
    def rare(self) -> Array:
        """A mask of the minority class."""
        return self.y == (1 if self.y.sum() <= 0 else -1)

    @lazy
    def rare_cases(self) -> float:
        """The effective sample size of the minority class."""
        effect = self.units.design_effect(self.rare, np.ones(len(self)))
        return max(self.units.count(self.rare), self.rare.sum() / effect)

    @property
    def chance_ratio(self) -> float:
        """The factor by which the best of a few alternatives may lower a loss by chance."""
        return float(np.exp(-0.3 / self.rare.sum() ** 0.5))

    def left_out(self, values: Array, part: Any = slice(None)) -> LeftOut:
        """Wrap the left-out ``values`` of all rows, or of a ``part`` of them, for scoring."""
        found = values[part], self.y[part] > 0, self.counted_weight[part], self.rows.index[part]
        return LeftOut.among(self.units.take(part), *found)


ExactFit: TypeAlias = DualFit[Task]


class Fit(Protocol):
    """An SVM that is trained on ``problem`` at the hyperparameters ``theta``, by any method."""

    problem: Task
    theta: Theta

    @property
    def iterations(self) -> int:
        """The solver's iterations."""

    @property
    def residual(self) -> float:
        """The largest residual of a solve that did not converge, or 0."""

    @property
    def worst_residual(self) -> float:
        """The largest residual of any solve."""

    @property
    def values(self) -> Array:
        """The decision value of each training row."""

    def leave_out(self, exact: bool = False) -> Array | None:
        """Return each row's value when it is left out with its group, or None to ask for folds.

        ``exact`` asks for real refits, where those are practical.
        """

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        """Return every row's value under an SVM that is trained on the rows marked ``keep``."""


def split_values(
    fit: Fit, splits: Sequence[Split], key: Hashable = None, in_time: bool = False
) -> Array:
    """Return each held-out row's value from an SVM that is trained for its split, or else NaN."""
    values = np.full(len(fit.problem), np.nan)
    in_time |= fit.problem.units.periods is not None
    for number, (train, held) in enumerate(splits):
        refitted = fit.refit(train, (key, number))
        # A short past has its own prevalence. The final SVM does not, so that shift is removed.
        shift = (fit.values - refitted)[train].mean() if in_time else 0.0
        values[held] = refitted[held] + shift
    return values


def by_folds(fit: Fit, count: int = FOLDS, shuffle: int = 0) -> LeftOut:
    problem = fit.problem
    splits = problem.units.splits(problem.y, problem.seed + shuffle, count)
    return problem.left_out(split_values(fit, splits, ("fold", count, shuffle)))


def by_holdout(fit: Fit, share: float = HELD_OUT) -> LeftOut:
    problem = fit.problem
    train, held = problem.units.held_out(problem.y, problem.seed, share)
    return problem.left_out(fit.refit(train, "holdout"), held)


def leave_out(fit: Fit, exact: bool = False, folds: int = FOLDS) -> LeftOut:
    """Return the left-out values, by the cheapest method that is unbiased for the fit's units."""
    # A block of time that is left out lies between its neighbours, and later rows will not.
    values = None if fit.problem.units.periods else fit.leave_out(exact)
    # The selected point has overfitted the search's own folds, so these are other ones.
    return by_folds(fit, folds, shuffle=1) if values is None else fit.problem.left_out(values)
