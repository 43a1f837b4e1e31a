"""Training the SVM on all rows, in the way that suits its size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans, samples
from fbeta.selection.base import Choice
from fbeta.selection.constants import SEARCH
from fbeta.svm import sparse
from fbeta.svm.centres import centres_at
from fbeta.svm.dual import DualFit
from fbeta.svm.features import Features
from fbeta.svm.fit import Fit
from fbeta.svm.primal import PrimalFit, WideFit
from fbeta.svm.sparse import SparseFit
from fbeta.training.cells import cells_on
from fbeta.training.settle import Method

#: Averages stand in for the exact machine with so many for each support vector, within limits.
_PER_VECTOR, _FEWEST, _MOST = 1.5, 400, 1100
#: There are at most so many for each row, though so many are allowed on any table.
_PER_ROW, _ALWAYS_ALLOWED = 0.5, 100
#: They are smoother than rows, and so need this share of the C.
_SMOOTHER = 0.7


class Planned(NamedTuple):
    """A choice, and the plan by which it was trained. A label that never varies has no fit."""

    choice: Choice
    name: str
    fit: Fit | None

    @property
    def is_approximate(self) -> bool:
        return self.name in (*plans.APPROXIMATE, "compact")


def plan_for(choice: Choice, method: Method) -> Planned:
    """By the plan that the expected cost calls for."""
    if not np.ptp(choice.problem.y):
        return Planned(choice, "exact", None)
    progress.stage(f"training on {len(choice.problem):,} rows")
    return Planned(choice, *_fit(choice, method))


def _fit(choice: Choice, method: Method) -> tuple[str, Fit]:
    problem = choice.problem
    theta = choice.theta
    plan = method.plan_for(choice.problem)
    whole = choice.fit if choice.fit and choice.fit.problem is problem else None
    if method.by_path and sparse.suits(problem):
        return "exact", whole if whole and choice.left_out else SparseFit(problem, theta)
    if few_landmarks := plans.for_stiff(method.plan, problem, method.solver, choice.dof_per_vector):
        return _on_landmarks(choice, method, few_landmarks, np.zeros(len(problem)))
    if problem.is_on_averages or problem.curves:
        return _on_centres(choice, method, plan)
    if plan.name not in plans.APPROXIMATE and (
        whole or plan.name == "exact" or len(problem) <= plans.MOST_EXACT_SUPPORT
    ):
        return plan.name, whole or DualFit(problem, theta, method.workspace())

    guess = _pilot_values(choice, plan)
    plan = method.plan_for(problem, int((problem.y * guess < 1).sum()))
    if plan.name not in plans.APPROXIMATE:
        return plan.name, DualFit(problem, theta, method.workspace())
    return _on_landmarks(choice, method, plan, guess)


def _pilot_values(choice: Choice, plan: plans.Plan) -> Array:
    """Every row's decision value under the search's machine, or else one on a subsample."""
    problem = choice.problem
    pilot = choice.fit or DualFit(samples.subsample(problem, plan.search_rows)[0], choice.theta)
    return pilot.machine().values_on(problem.rows)


def _centres_for(support: int, rows: int) -> int:
    wanted = np.clip(_PER_VECTOR * support, _FEWEST, _MOST)
    return int(min(wanted, max(_PER_ROW * rows, _ALWAYS_ALLOWED)))


def with_shared_centres(choices: Sequence[Choice], method: Method) -> Sequence[Choice]:
    """Classes of one kernel that all end on centres get the same ones, and so the same features."""
    first, theta = choices[0].problem, choices[0].theta
    if len(choices) == 1 or method.plan != plans.Plan() or not first.is_on_averages:
        return choices
    cases = np.array([choice.problem.rare.sum() for choice in choices])
    dof = np.average([choice.dof_per_vector for choice in choices], weights=cases)
    stiff = plans.for_stiff(method.plan, first, method.solver, dof)
    count = stiff.landmarks if stiff else _centres_for(len(first), len(first))
    shares = np.ceil(count * cases**0.5 / (cases**0.5).sum()).astype(int)
    by_class = [
        samples.of_rare_class(choice.problem, share)
        for choice, share in zip(choices, shares, strict=True)
    ]
    seeds = np.unique(np.concatenate(by_class))
    others = samples.subsample(first, max(count - len(seeds), 2))[1]
    features = Features(first, theta, centres_at(first, np.union1d(seeds, others)))
    return [replace(choice, features=features) for choice in choices]


def _on_centres(choice: Choice, method: Method, plan: plans.Plan) -> tuple[str, Fit]:
    """Where the exact machine would do, on somewhat more centres than it has support vectors."""
    problem = choice.problem
    guess = _pilot_values(choice, plan)
    support = int((problem.y * guess < 1).sum())
    plan = method.plan_for(problem, support)
    if plan.name in plans.APPROXIMATE:
        return _on_landmarks(choice, method, plan, guess)
    count = _centres_for(support, len(problem))
    name = "compact" if problem.is_on_averages else "low_rank"
    return name, _primal(choice, method, count, _SMOOTHER, guess)


def _primal(choice: Choice, method: Method, count: int, growth: float, guess: Array) -> PrimalFit:
    """On so many centres. A C that was learned on batches is multiplied by ``growth``."""
    problem, theta = choice.problem, choice.theta
    if method.recipe.learns and "C" not in method.strategy.fixed:
        theta = {**theta, "C": theta["C"] * growth}
    features = choice.features or Features(
        problem, theta, centres_at(problem, samples.landmarks(problem, count, guess))
    )
    is_wide = problem.is_on_averages and problem.rows.features >= len(problem)
    return (WideFit if is_wide else PrimalFit)(problem, theta, features, guess)


def _on_landmarks(
    choice: Choice, method: Method, plan: plans.Plan, guess: Array
) -> tuple[str, Fit]:
    # Few landmarks overfit less.
    fit = _primal(choice, method, plan.landmarks, SEARCH.most_growth, guess)
    if plan.name == "cells" and (cells := cells_on(fit, choice.theta, method)):
        return "cells", cells
    return "low_rank", fit
