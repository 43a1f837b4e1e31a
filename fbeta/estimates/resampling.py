"""Left-out values from machines that are trained again without some rows."""

import numpy as np

from fbeta.data import splits
from fbeta.estimates.left_out import LeftOut
from fbeta.svm.fit import Fit

FOLDS = 5
HELD_OUT = 0.3


def by_folds(fit: Fit, count: int = FOLDS, shuffle: int = 0) -> LeftOut:
    problem = fit.problem
    values = np.empty(len(problem))
    folds = splits.folds(problem.y, problem.groups, problem.seed + shuffle, count)
    for number, held in enumerate(folds):
        values[held] = fit.refit(~held, ("fold", count, shuffle, number))[held]
    return LeftOut.of(problem, values)


def by_holdout(fit: Fit, share: float = HELD_OUT) -> LeftOut:
    problem = fit.problem
    held = splits.held_out(problem.y, problem.groups, problem.seed, share)
    return LeftOut.of(problem, fit.refit(~held, "holdout"), held)


def leave_out(fit: Fit, exact: bool = False, folds: int = FOLDS) -> LeftOut:
    """By the cheapest method that is honest for this machine."""
    values = fit.left_out(exact)
    # On other folds than a search's, whose luck the selected point has used up.
    return by_folds(fit, folds, shuffle=1) if values is None else LeftOut.of(fit.problem, values)
