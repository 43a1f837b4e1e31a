"""The final fit on all rows: the exact SVM, or one on Nyström centres with cells if they gain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fbeta.model.machines import Curves, Machine, Sum
from fbeta.model.machines.build import constant_machine, machine_of
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans, samples
from fbeta.selection.base import Choice
from fbeta.selection.validation import Fit
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Features, PrimalFit
from fbeta.svm.sparse import SparseFit
from fbeta.training.cells import cells_on
from fbeta.training.centres import centre_count
from fbeta.training.problems import Problems

#: An SVM on centres overfits less than the exact one on a batch, and so bears a larger C.
_C_FACTOR = 1.4


class Final(NamedTuple):
    """One class's trained machine, and how it came about. A constant label has no fit."""

    choice: Choice
    #: What ``plan_`` reports.
    plan: str
    fit: Fit | None
    #: Called after rows are left out, since that solves an exact SVM to more digits.
    machine: Callable[[], Machine]

    @property
    def is_approximate(self) -> bool:
        return self.plan in (*plans.APPROXIMATE, "compact")


def final_fit(choice: Choice, problems: Problems) -> Final:
    """Train one class on all rows, at the chosen hyperparameters."""
    problem, method = choice.problem, problems.method
    if not np.ptp(problem.y):
        theta = {"C": 1.0} | {param.name: param.unit for param in problem.kernel.parameters(1.0)}
        constant = constant_machine(problem, theta, float(problem.y[0]), problems.is_private)
        return Final(choice, "exact", None, lambda: constant)
    progress.stage(f"training on {len(problem):,} rows")
    plan, count = _plan_and_centres(choice, problems)
    if not count:
        exact = _exact(choice, problems)
        return Final(choice, plan, exact, lambda: machine_of(exact.function(), problems.is_private))
    theta, guess, curves = dict(choice.theta), _guess(choice, problems), problems.curves(problem)
    if method.recipe.learns and "C" not in method.strategy.fixed:
        theta["C"] *= _C_FACTOR
    if (features := choice.features) is None:
        centres = problems.selector.at(problem, samples.landmarks(problem, count, guess))
        features = Features(problem, theta, centres, curves.weighted_terms if curves else None)
    fit = problems.selector.fit(problem, theta, features, guess)
    machine = primal_machine(fit, curves, problems.is_private)
    if plan == "cells" and (cells := cells_on(fit, choice.theta, problems)):
        return Final(choice, plan, cells, lambda: Sum((machine, cells.machine())))
    return Final(choice, "low_rank" if plan == "cells" else plan, fit, lambda: machine)


def _plan_and_centres(choice: Choice, problems: Problems) -> tuple[str, int]:
    """Return the plan's name and its number of centres, which is 0 for the exact SVM."""
    problem, method, private = choice.problem, problems.method, problems.selector.needs_centres
    plan, is_large = method.plan_for(problem), len(problem) > plans.MOST_EXACT_SUPPORT
    if method.plan.name not in plans.APPROXIMATE and (private or problems.own_curves):
        # Cells go by close neighbours, which later rows do not have.
        large = "low_rank" if problem.units.periods else method.recipe.large_plan
        small = "compact" if private else "low_rank"
        return large if is_large else small, centre_count(choice.dof_per_vector, len(problem))
    if method.by_path and sparse.suits(problem):
        return "exact", 0
    if plan.name == "subsample" and is_large and not choice.fit_on_all_rows:
        plan = method.plan_for(problem, int((problem.y * _guess(choice, problems) < 1).sum()))
    return plan.name, plan.landmarks if plan.name in plans.APPROXIMATE else 0


def _exact(choice: Choice, problems: Problems) -> DualFit | SparseFit:
    """Return the search's own fit if it was on all rows, or else a new one."""
    problem, method, own = choice.problem, problems.method, choice.fit_on_all_rows
    if method.by_path and sparse.suits(problem):
        return own if own and choice.left_out else SparseFit(problem, choice.theta)
    return own or DualFit(problem, choice.theta, method.workspace())


def _guess(choice: Choice, problems: Problems) -> Array:
    """Rough decision values of all rows: the search's, or else those of an SVM on a subsample."""
    if choice.guess is not None:
        return choice.guess
    problem, rows = choice.problem, problems.method.plan.search_rows
    fit = choice.fit or DualFit(samples.subsample(problem, rows)[0], choice.theta)
    return fit.function().values_on(problem.rows)


def primal_machine(fit: PrimalFit, curves: Curves | None, private: bool) -> Machine:
    """The machine of a fit on centres, whose monotone features were those of the ``curves``."""
    svm = machine_of(fit.function(), private)
    return Sum((svm, curves.times(fit.monotone_weights))) if curves else svm
