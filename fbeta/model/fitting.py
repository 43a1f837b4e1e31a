"""The SVM on all rows and its left-out values, each by the method that suits its size."""

from dataclasses import replace

import numpy as np

from fbeta.data.units import Split
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import FOLDS, leave_out, split_values
from fbeta.kernels.base import Theta
from fbeta.model.problems import with_copies_grouped
from fbeta.model.resolved import Resolved
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.selection.base import Choice, Criterion
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.selection.learning import learn_locally
from fbeta.selection.tuning import SEARCH
from fbeta.svm import sparse
from fbeta.svm.cells import CellFit
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.fit import Fit
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: Cells that remove less of the left-out loss add as much noise.
_LEAST_GAIN = 0.004


def fit_all(choice: Choice, resolved: Resolved) -> tuple[str, Fit]:
    """The plan that the expected cost calls for, and the fit."""
    problem = choice.problem
    theta = choice.theta
    plan = resolved.plan_for(choice.problem)
    whole = choice.fit if choice.fit and choice.fit.problem is problem else None
    if resolved.by_path and sparse.suits(problem):
        return "exact", whole if whole and choice.left_out else SparseFit(problem, theta)
    if few_landmarks := plans.for_stiff(resolved.plan, problem, resolved.solver, choice.freedom):
        return _on_landmarks(choice, resolved, few_landmarks, np.zeros(len(problem)))
    if plan.name not in plans.APPROXIMATE and (
        whole or plan.name == "exact" or len(problem) <= plans.MOST_EXACT_SUPPORT
    ):
        return plan.name, whole or DualFit(problem, theta, resolved.workspace())

    pilot = choice.fit or DualFit(plans.subsample(problem, plan.search_rows)[0], theta)
    guess = pilot.machine().values_on(problem.rows)
    plan = resolved.plan_for(problem, int((problem.y * guess < 1).sum()))
    if plan.name not in plans.APPROXIMATE:
        return plan.name, DualFit(problem, theta, resolved.workspace())
    return _on_landmarks(choice, resolved, plan, guess)


def _on_landmarks(
    choice: Choice, resolved: Resolved, plan: plans.Plan, guess: Array
) -> tuple[str, Fit]:
    problem, theta = choice.problem, choice.theta
    if resolved.recipe.learns and "C" not in resolved.method.fixed:
        theta = {**theta, "C": theta["C"] * SEARCH.most_growth}  # Few landmarks overfit less.
    fit = PrimalFit(problem, theta, plans.landmarks(problem, plan.landmarks, guess), guess)
    if plan.name == "cells" and (cells := _cells(fit, choice, resolved)):
        return "cells", cells
    return "low_rank", fit


def _cells(base: PrimalFit, choice: Choice, resolved: Resolved) -> CellFit | None:
    """Under the metric that gains more. "auto" does without them if neither gains."""
    problem, offset = base.problem, base.leave_out()
    if offset is None:
        folds = problem.units.folds(problem.y, problem.seed + 1, FOLDS)
        offset = split_values(base, [Split(~held, held) for held in folds])
    kernels = [(replace(problem, offset=offset), choice.theta)]
    if resolved.recipe.learns_locally:
        kernels.append(learn_locally(*kernels[0], resolved.method))
    if plans.for_stiff(resolved.plan, problem, resolved.solver, choice.freedom):
        kernels = kernels[-1:]  # The landmarks have taken all that the first metric can give.
    fits = [CellFit(base, *kernel, resolved.plan.cell_rows) for kernel in kernels]
    best = max(fits, key=lambda fit: fit.gain)
    return best.trained() if resolved.plan.name == "cells" or best.gain > _LEAST_GAIN else None


def left_out_of(choice: Choice, fit: Fit, criterion: Criterion) -> LeftOut:
    """Values that owe nothing to their own rows, through the fit or through the search."""
    folds = criterion.folds if isinstance(criterion, CrossValidation) else FOLDS
    left_out = choice.left_out or leave_out(fit, isinstance(criterion, LeaveOneOut), folds)
    # Rounded, since a model's file holds it.
    owed = np.round(choice.optimism() * 1024) / 1024 if choice.optimism else None
    values = left_out.values if owed is None else left_out.values - owed
    # More digits than the kernel has would only make the model's file larger.
    digits = np.promote_types(fit.problem.rows.read(slice(1)).dtype, np.float32)
    return replace(
        left_out, values=values.astype(digits).astype(float), owed=owed, crowded=crowded(fit)
    )


def crowded(fit: Fit) -> Array | None:
    """The machine's value for each row that many others equal, and NaN for the rest.

    A random projection tells which rows are equal.
    """
    rows, draw = fit.problem.rows, np.random.default_rng(0).normal
    direction = draw(size=rows.read(slice(1)).shape[1])
    marks = np.concatenate([rows.read(part) @ direction for part in rows.blocks()])
    _, first, place, sizes = np.unique(
        marks.astype(np.float32), return_index=True, return_inverse=True, return_counts=True
    )
    if not (large := sizes >= max(5, len(rows) / 500)).any():
        return None
    values = np.full(len(sizes), np.nan)
    values[large] = fit.machine().values_on(rows.take(first[large]))
    return values[place]


def leave_out_later(
    problem: BinaryProblem,
    theta: Theta,
    work: Workspace,
    duplicates: str = "auto",
    rows: Array | None = None,
) -> LeftOut:
    """The left-out values of a plain fit, from its `detached` problem of these ``rows``."""
    problem = with_copies_grouped(problem) if duplicates == "auto" else problem
    left_out = leave_out(
        SparseFit(problem, theta) if sparse.suits(problem) else DualFit(problem, theta, work)
    )
    work.last = None
    return replace(left_out, rows=rows)
