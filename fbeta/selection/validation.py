"""Left-out values from machines that are trained again without some rows."""

from collections.abc import Hashable, Sequence

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import LeftOut
from fbeta.selection.task import Fit
from fbeta.selection.units import Split

FOLDS = 5
HELD_OUT = 0.3
#: So many folds are enough to show how values spread as rows are added.
_STRETCHED = 2


def split_values(
    fit: Fit, splits: Sequence[Split], key: Hashable = None, in_time: bool = False
) -> Array:
    """Each held row's value from a machine that is trained for its split. Others get NaN."""
    values = np.full(len(fit.problem), np.nan)
    in_time |= fit.problem.units.periods is not None
    for number, (train, held) in enumerate(splits):
        refitted = fit.refit(train, (key, number))
        # A short past has its own share of positives, which is not the final machine's to suffer.
        values[held] = refitted[held] + ((fit.values - refitted)[train].mean() if in_time else 0.0)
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
    """By the cheapest method that is honest for this machine and its units."""
    # A block of time that is left out lies between its neighbours, and later rows will not.
    values = None if fit.problem.units.periods else fit.leave_out(exact)
    # On other folds than a search's, whose luck the selected point has used up.
    return by_folds(fit, folds, shuffle=1) if values is None else fit.problem.left_out(values)


def at_full_size(fit: Fit, splits: Sequence[Split], values: Array) -> Array:
    """Values from folds, stretched as far as the machine on all rows scores further out.

    It knows more words than a fold's does. Training on still fewer rows shows what rows add.
    """
    fewer = [
        Split(train & ~other.held, held)
        for (train, held), other in zip(splits, [*splits[1:], splits[0]], strict=True)
    ][:_STRETCHED]
    lower = split_values(fit, fewer, "fewer")
    known = ~np.isnan(lower)
    sizes = [np.mean([split.train.mean() for split in trials]) for trials in (fewer, splits)]
    if not (0 < sizes[0] < sizes[1] and lower[known].std() and values[known].std()):
        return values
    onward = min(np.log(sizes[1]) / np.log(sizes[0] / sizes[1]), 1)
    stretch = (values[known].std() / lower[known].std()) ** onward
    shift = (values[known].mean() - lower[known].mean()) * onward
    return values.mean() + shift + stretch * (values - values.mean())
