"""Left-out values from machines that are trained again without some rows."""

from collections.abc import Hashable, Sequence

import numpy as np

from fbeta.data import splits
from fbeta.estimates.left_out import LeftOut
from fbeta.runtime.arrays import Array
from fbeta.svm.fit import Fit

FOLDS = 5
HELD_OUT = 0.3


def fold_values(fit: Fit, folds: Sequence[Array], key: Hashable = None) -> Array:
    """Each fold's values from a machine trained without it. Rows in no fold get NaN."""
    values = np.full(len(fit.problem), np.nan)
    for number, held in enumerate(folds):
        values[held] = fit.refit(~held, (key, number))[held]
    return values


def by_folds(fit: Fit, count: int = FOLDS, shuffle: int = 0) -> LeftOut:
    problem = fit.problem
    folds = splits.folds(problem.y, problem.groups, problem.seed + shuffle, count)
    return LeftOut.of(problem, fold_values(fit, folds, ("fold", count, shuffle)))


def by_holdout(fit: Fit, share: float = HELD_OUT) -> LeftOut:
    problem = fit.problem
    held = splits.held_out(problem.y, problem.groups, problem.seed, share)
    return LeftOut.of(problem, fit.refit(~held, "holdout"), held)


def leave_out(fit: Fit, exact: bool = False, folds: int = FOLDS) -> LeftOut:
    """By the cheapest method that is honest for this machine."""
    values = fit.left_out(exact)
    # On other folds than a search's, whose luck the selected point has used up.
    return by_folds(fit, folds, shuffle=1) if values is None else LeftOut.of(fit.problem, values)
