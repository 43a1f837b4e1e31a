"""The SVM on all rows and its left-out values, each by the method that suits its size."""

from dataclasses import replace

import numpy as np

from fbeta.data.units import Split
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import FOLDS, leave_out, split_values
from fbeta.kernels.base import Theta
from fbeta.model.choice import AnySearch
from fbeta.model.config import Config
from fbeta.model.prepare import with_copies_grouped
from fbeta.selection import plans
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.selection.learning import LearnedSearch
from fbeta.selection.path import PathSearch
from fbeta.selection.search import Search
from fbeta.svm import sparse
from fbeta.svm.cells import CellFit
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.fit import Fit
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit


def fit_all(
    config: Config, problem: BinaryProblem, theta: Theta, search: AnySearch | None, work: Workspace
) -> tuple[str, Fit]:
    """The plan that the expected cost calls for, and the fit."""
    if isinstance(search, PathSearch):
        return "exact", search.fit
    if config.by_path and sparse.suits(problem):
        return "exact", SparseFit(problem, theta)
    plan = config.size_plan().settled(problem, work.solver)
    searched_all = isinstance(search, Search) and search.problem is problem
    if search and searched_all and plan.name not in plans.APPROXIMATE:
        return plan.name, search.fit
    if plan.name == "exact" or (
        plan.name not in plans.APPROXIMATE and len(problem) <= plans.MOST_EXACT_SUPPORT
    ):
        return plan.name, DualFit(problem, theta, work)

    pilot = search.fit if search else DualFit(plans.subsample(problem, plan.search_rows)[0], theta)
    guess = pilot.machine().values_on(problem.rows)
    plan = config.size_plan().settled(problem, work.solver, int((problem.y * guess < 1).sum()))
    if plan.name not in plans.APPROXIMATE:
        return plan.name, DualFit(problem, theta, work)
    fit = PrimalFit(problem, theta, plans.landmarks(problem, plan.landmarks, guess), guess)
    if plan.name == "low_rank":
        return plan.name, fit
    offset = None
    if problem.units.codes is not None:
        folds = problem.units.folds(problem.y, problem.seed + 1, FOLDS)
        offset = split_values(fit, [Split(~held, held) for held in folds])
    return plan.name, CellFit(fit, offset, plan.cell_rows)


def left_out_of(config: Config, fit: Fit, search: AnySearch | None) -> LeftOut:
    """Values that owe nothing to their own rows, through the fit or through the search."""
    if isinstance(search, PathSearch):
        return search.left_out
    criterion = config.methods(fit.problem.kernel)[0]
    folds = criterion.folds if isinstance(criterion, CrossValidation) else FOLDS
    left_out = leave_out(fit, isinstance(criterion, LeaveOneOut), folds)
    if isinstance(search, LearnedSearch):
        # The kernel has no more digits than float32, and without them the model's file is smaller.
        values = (left_out.values - search.optimism()).astype(np.float32)
        return replace(left_out, values=values.astype(float))
    return left_out


def leave_out_later(
    problem: BinaryProblem, theta: Theta, work: Workspace, duplicates: str = "auto"
) -> LeftOut:
    """The left-out values of a plain fit, from its `detached` problem."""
    problem = with_copies_grouped(problem) if duplicates == "auto" else problem
    left_out = leave_out(
        SparseFit(problem, theta) if sparse.suits(problem) else DualFit(problem, theta, work)
    )
    work.last = None
    return replace(left_out, rows=None)
