"""The left-out values of a trained machine, now or when they are first asked for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fbeta.data.rows import Rows
from fbeta.estimates import resampling
from fbeta.kernels.base import Theta
from fbeta.predict.left_out import LeftOut, Ties
from fbeta.predict.machines import Machine, Sum
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.fit import Fit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.offsets import Candidate, offsets
from fbeta.training.problems import Problems
from fbeta.training.settle import Method
from fbeta.units.duplicates import Twins
from fbeta.units.units import Units


def leave_out(
    choice: Choice, fit: Fit, problems: Problems, more: Sequence[Candidate]
) -> tuple[Machine, LeftOut]:
    """The machine with any offsets, and its left-out values less the search's selection bias."""
    criterion = problems.method.strategy.criterion
    folds = criterion.folds if isinstance(criterion, CrossValidation) else resampling.FOLDS
    exact = isinstance(criterion, LeaveOneOut)
    left_out = choice.left_out or resampling.leave_out(fit, exact, folds)
    # Both are rounded, since more digits would only make the model's file larger.
    bias = np.round(choice.selection_bias() * 1024) / 1024 if choice.selection_bias else None
    values = left_out.values if bias is None else left_out.values - bias
    left_out = replace(left_out, values=values, selection_bias=bias)
    machine = fit.machine()
    levels, left_out = offsets(fit.problem, left_out, more)
    machine = Sum((machine, *levels)) if levels else machine
    digits = np.promote_types(fit.problem.rows.read(slice(1)).dtype, np.float32)
    ties = _ties(machine, fit.problem, problems.data.equals)
    return machine, replace(
        left_out, values=left_out.values.astype(digits).astype(float), ties=ties
    )


def _ties(machine: Machine, problem: BinaryProblem, equals: Array | None) -> Ties | None:
    """The machine's value for each row that many others equal."""
    if equals is None:
        return None
    _, first, place, sizes = np.unique(
        equals, return_index=True, return_inverse=True, return_counts=True
    )
    if not (large := sizes >= max(5, len(equals) / 500)).any():
        return None
    values = np.full(len(sizes), np.nan)
    values[large] = machine.values_on(problem.rows.take(first[large]))
    return Ties(values[place])


def leave_out_later(choice: Choice, method: Method) -> Callable[[], LeftOut]:
    """For a fit that selects nothing. It copies the rows, since the caller's may change."""
    problem, rows = choice.problem, choice.problem.rows
    source = problem.metric.encoding.copied(rows.source, rows.index)
    copied = replace(problem, rows=Rows(source, np.arange(len(rows)), rows.embed, rows.origin))
    grouped = method.config.duplicates == "auto"
    return cache(
        partial(solve_and_leave_out, copied, choice.theta, method.workspace(), grouped, rows.index)
    )


def solve_and_leave_out(
    problem: BinaryProblem, theta: Theta, work: Workspace, grouped: bool, rows: Array | None
) -> LeftOut:
    """If ``grouped``, a row leaves with its copies. ``rows`` are the caller's numbers."""
    if grouped and problem.units.codes is None:
        view = problem.metric.encoding.comparable(problem.rows)
        twins = Twins.of(view, (problem.y > 0).astype(int), problem.weight).possible_copies(view, 0)
        units = Units(twins.sets[twins.rows.argsort()], "different row")
        problem = replace(problem, units=units) if twins.extra else problem
    fit = (
        sparse.SparseFit(problem, theta) if sparse.suits(problem) else DualFit(problem, theta, work)
    )
    left_out = resampling.leave_out(fit)
    work.last = None
    return replace(left_out, rows=rows)
