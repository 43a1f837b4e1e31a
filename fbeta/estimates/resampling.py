"""Criteria that count errors on rows which the machine did not see. Each is 1 - F-beta."""

from dataclasses import dataclass

import numpy as np

from fbeta.data import splits
from fbeta.errors import fraction, whole
from fbeta.estimates.left_out import LeftOut, evidence
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Loss
from fbeta.selection.span import projection
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem


def as_left_out(task: BinaryProblem, values: Array, rows: Array | slice = slice(None)) -> LeftOut:
    """The left-out ``values`` of a task's rows, ready to be scored."""
    weight, groups = task.weight[rows], None if task.groups is None else task.groups[rows]
    return LeftOut(values[rows], task.y[rows] > 0, weight, task.beta, evidence(weight, groups))


class _Counting:
    has_gradient = False

    def left_out(self, trial: DualFit) -> LeftOut:
        raise NotImplementedError

    def __call__(self, trial: DualFit) -> Loss:
        left_out, threshold = self.left_out(trial), trial.task.threshold
        cut = left_out.best_threshold() if threshold is None else threshold
        return Loss(1 - left_out.scores(cut).fbeta)


@dataclass(frozen=True)
class CrossValidation(_Counting):
    """Stratified cross-validation, with the counts pooled over the folds.

    Parameters
    ----------
    folds : int
    """

    folds: int = 5

    def __post_init__(self) -> None:
        whole("folds", self.folds, 2)

    def left_out(self, trial: DualFit | PrimalFit, shuffle: int = 0) -> LeftOut:
        task = trial.task
        values = np.empty(len(task))
        folds = splits.folds(task.y, task.groups, task.seed + shuffle, self.folds)
        for number, held in enumerate(folds):
            values[held] = trial.refit(~held, ("fold", self.folds, shuffle, number))[held]
        return as_left_out(task, values)


@dataclass(frozen=True)
class Holdout(_Counting):
    """One stratified split.

    Parameters
    ----------
    fraction : float
        The share of rows that is held out.
    """

    fraction: float = 0.3

    def __post_init__(self) -> None:
        fraction("fraction", self.fraction)

    def left_out(self, trial: DualFit) -> LeftOut:
        task = trial.task
        held = splits.held_out(task.y, task.groups, task.seed, self.fraction)
        return as_left_out(task, trial.refit(~held, "holdout"), held)


@dataclass(frozen=True)
class LeaveOneOut(_Counting):
    """Exact leave-one-out. Only a support vector changes the machine when it goes."""

    def left_out(self, trial: DualFit) -> LeftOut:
        task, values = trial.task, trial.values.copy()
        units = np.arange(len(task)) if task.groups is None else task.groups
        # The span predicts each refit, exactly so if the rest of the support set stays.
        P = projection(trial)[0] if task.smooth else None
        for unit in np.unique(units[trial.solution.support]):
            held, guess = units == unit, trial.solution.x.copy()
            if P is not None:
                rows = trial.factor.rows
                for p in np.flatnonzero(held[rows])[:1]:
                    guess[rows] -= task.y[rows] * P[p] * trial.coef[rows[p]] / max(P[p, p], 1e-100)
            values[held] = trial.refit(~held, guess=guess)[held]
        return as_left_out(task, values)
