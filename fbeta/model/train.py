"""Training: prepare, search, fit, leave out, set the threshold, diagnose."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.data.rows import Rows
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import FOLDS, leave_out
from fbeta.kernels.base import Theta
from fbeta.model.choice import AnySearch, choose
from fbeta.model.config import Config
from fbeta.model.diagnosis import diagnose
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Prepared, detached, with_copies_grouped
from fbeta.runtime import notices, progress, threads
from fbeta.selection import plans
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.selection.learning import LearnedSearch
from fbeta.selection.path import PathSearch
from fbeta.selection.search import Search
from fbeta.svm import sparse
from fbeta.svm.cells import CellFit
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.fit import Fit
from fbeta.svm.machines import machine_of
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

#: A class with no more rows than this may show nothing when they are left out.
_TOO_FEW = 2
#: Log odds against such a class on a typical row, which no other class's bid falls below.
_DECISIVE = 100.0


def train(config: Config, X: Any, y: Any, sample_weight: Any, groups: Any) -> Model:
    """A machine for each class, against the rest."""
    data = Prepared(config, X, y, sample_weight, groups)
    config, names = data.config, data.labels.named
    if len(names) == 1:
        binary = train_binary(config, data.candidates(0))
        return Model(config, data.schema, data.labels, (binary,), np.ones(1), data.profile())
    shared = replace(config, cache_mb=config.cache_mb / min(threads.budget(), len(names)))

    def train_class(place: int) -> tuple[BinaryModel, list[Warning]]:
        with threads.limit(threads.budget()), notices.collected() as found:
            return train_binary(shared, data.candidates(place)), found

    binaries, found = zip(*threads.each(train_class, range(len(names))), strict=True)
    for name, own in zip(data.labels.titles, found, strict=True):
        notices.warn(*(type(warning)(f"class {name!r}: {warning}") for warning in own))
    model = Model(config, data.schema, data.labels, binaries, np.ones(len(names)), data.profile())
    competing = data.labels.kind == "multiclass" and config.fixed_threshold is None
    return _competing(model, data) if competing else model


def train_binary(config: Config, candidates: Sequence[BinaryProblem]) -> BinaryModel:
    """The best of the candidates: one problem under each scaling and kernel."""
    if not np.ptp(candidates[0].y):
        return _constant(candidates[0])
    work = config.workspace()
    plan = config.size_plan().settled(candidates[0], work.solver)
    getattr(work.solver, "admit", lambda rows: None)(len(candidates[0]))

    problem, search = choose(candidates, config, plan)
    theta = search.theta if search else config.fixed(problem.kernel)
    selection = search.selection if search else None

    progress.stage(f"training on {len(problem):,} rows")
    plan, fit = _fit(config, problem, theta, search, work)

    estimated = not config.plain or plan.name in ("low_rank", "cells")
    if estimated:
        progress.stage("estimating")
        left_out = _left_out(config, fit, search)
        threshold = _threshold(fit, left_out) if problem.threshold is None else problem.threshold
        values, source = left_out.values if left_out.sigmoid[0] else fit.values, lambda: left_out
    else:
        threshold, values = problem.threshold or 0.0, fit.values
        source = cache(partial(leave_out_later, detached(problem), theta, config.workspace()))

    machine, residual = fit.machine(), max(fit.residual, search.residual if search else 0.0)
    accepted = values > threshold
    notices.warn(*diagnose(problem, theta, selection, accepted, residual, not config.plain))
    worst = max(fit.worst, search.worst if search else 0.0)
    return BinaryModel(machine, problem.rows.scaler, threshold, plan.name, selection, source, worst)


def _fit(
    config: Config, problem: BinaryProblem, theta: Theta, search: AnySearch | None, work: Workspace
) -> tuple[plans.Plan, Fit]:
    """The machine on all rows, by the plan that its expected cost calls for."""
    plan = config.size_plan().settled(problem, work.solver)
    if config.by_path and sparse.suits(problem):
        ready = isinstance(search, PathSearch)
        return replace(plan, name="exact"), search.fit if search and ready else SparseFit(
            problem, theta
        )
    if (
        isinstance(search, Search)
        and search.problem is problem
        and plan.name in ("exact", "subsample")
    ):
        return plan, search.fit
    exact = plan.name == "exact" or (
        plan.name == "subsample" and len(problem) <= plans.MOST_EXACT_SUPPORT
    )
    if not exact:
        pilot = (
            search.fit if search else DualFit(plans.subsample(problem, plan.search_rows)[0], theta)
        )
        guess = pilot.machine().values_on(problem.rows)
        plan = config.size_plan().settled(problem, work.solver, int((problem.y * guess < 1).sum()))
    if plan.name in ("exact", "subsample"):
        return plan, DualFit(problem, theta, work)
    fit = PrimalFit(problem, theta, plans.landmarks(problem, plan.landmarks, guess), guess)
    if plan.name == "low_rank":
        return plan, fit
    offset = None if problem.groups is None else leave_out(fit).values
    return plan, CellFit(fit, offset, plan.cell_rows)


def _left_out(config: Config, fit: Fit, search: AnySearch | None) -> LeftOut:
    if isinstance(search, PathSearch):
        return search.left_out
    criterion = config.methods(fit.problem.kernel)[0]
    folds = criterion.folds if isinstance(criterion, CrossValidation) else FOLDS
    left_out = leave_out(fit, isinstance(criterion, LeaveOneOut), folds)
    if isinstance(search, LearnedSearch):
        # The kernel has no more digits than float32, and without them the model's file is smaller.
        values = (left_out.values - search.flattery()).astype(np.float32)
        return replace(left_out, values=values.astype(float))
    return left_out


def leave_out_later(problem: BinaryProblem, theta: Theta, work: Workspace) -> LeftOut:
    """The left-out values of a plain fit, from its `detached` problem."""
    problem = with_copies_grouped(problem)
    left_out = leave_out(
        SparseFit(problem, theta) if sparse.suits(problem) else DualFit(problem, theta, work)
    )
    work.last = None
    return replace(left_out, rows=None)


def _threshold(fit: Fit, left_out: LeftOut) -> float:
    if not left_out.sigmoid[0] and fit.problem.rare.sum() <= _TOO_FEW:
        # Leaving out the only example of a class says nothing about the machine that has it.
        return LeftOut.of(fit.problem, fit.values).best_threshold()
    return left_out.best_threshold()


def _competing(model: Model, data: Prepared) -> Model:
    """The model with each margin on the scale of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries, gains = list(model.binaries), np.empty(len(model.binaries))
    for place, one in enumerate(binaries):
        gains[place], positive = one.left_out().sigmoid[0], one.left_out().positive
        if not gains[place] or positive.sum() <= _TOO_FEW:
            values = one.machine.values_on(Rows(data.X, data.used, one.scaler))
            threshold = (values.max() + values[~positive].max()) / 2
            binaries[place] = replace(one, threshold=float(threshold))
            gains[place] = _DECISIVE / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)


def _constant(problem: BinaryProblem) -> BinaryModel:
    """The model of a label that every row has, or none."""
    theta = {"C": 1.0} | {one.name: one.unit for one in problem.kernel.parameters(1.0)}
    machine = machine_of(problem, theta, np.zeros(1, int), np.zeros(1), float(problem.y[0]))
    left_out = LeftOut.of(problem, problem.y)
    return BinaryModel(machine, problem.rows.scaler, 0.0, "exact", None, lambda: left_out)
