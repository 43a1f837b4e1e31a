"""One tuned machine: search, train on all rows, leave rows out, and set the threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fbeta.arrays import Array
from fbeta.errors import FBetaWarning
from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime import memory, progress
from fbeta.runtime.lazy import lazy
from fbeta.selection import plans
from fbeta.selection.base import Criterion, Optimizer, Selection
from fbeta.selection.copies import with_copies_grouped
from fbeta.selection.diagnosis import diagnose
from fbeta.selection.plans import Plan
from fbeta.selection.resampling import CrossValidation, LeaveOneOut, as_left_out
from fbeta.selection.search import Search, parameters
from fbeta.selection.span import left_out_by_span
from fbeta.selection.threshold import LeftOut
from fbeta.svm.lowrank import LowRank
from fbeta.svm.machine import Machine
from fbeta.svm.points import Points
from fbeta.svm.task import Task
from fbeta.svm.trial import Trial

#: The span costs O(|S|³); past this many support vectors, five refits are cheaper.
_MOST_SPANNED = 4000
#: A class with no more rows than this may show nothing when they are left out.
TOO_FEW = 2


@dataclass(frozen=True)
class Recipe:
    """How to select. ``fixed`` and ``start`` hold hyperparameters by name."""

    criterion: Criterion
    optimizer: Optimizer
    fixed: Theta
    start: Theta
    plan: Plan
    per_feature: bool
    reuse_solutions: bool
    #: False for a plain fit, which leaves rows out only if its estimate is asked for.
    estimated: bool


@dataclass(frozen=True, eq=False)
class Tuned:
    """A machine with its threshold, and how it was found."""

    machine: Machine
    scale: str | None
    threshold: float
    plan: str
    selection: Selection | None
    #: The left-out values, or the task from which to compute them.
    source: LeftOut | Task

    @lazy
    def left_out(self) -> LeftOut:
        if isinstance(self.source, LeftOut):
            return self.source
        return leave_out(Trial(with_copies_grouped(self.source), self.machine.theta), None)


@dataclass(frozen=True, eq=False)
class _Found:
    scale: str | None
    task: Task
    trial: Trial
    selection: Selection
    unconverged: float


def leave_out(fit: Trial | LowRank, criterion: Criterion | None) -> LeftOut:
    """Left-out decision values, by the cheapest method that is honest for this machine."""
    task = fit.task
    if isinstance(fit, LowRank):
        if task.groups is None:
            return as_left_out(task, fit.left_out())
    elif len(fit.solution.support) <= _MOST_SPANNED:
        if isinstance(criterion, LeaveOneOut):
            return criterion.left_out(fit)
        if task.smooth:
            return as_left_out(task, left_out_by_span(fit))
    folds = criterion if isinstance(criterion, CrossValidation) else CrossValidation()
    # On other folds than a search's, whose luck the selected point has used up.
    return folds.left_out(fit, shuffle=1)


def tune(
    candidates: Sequence[tuple[str | None, Task]], recipe: Recipe
) -> tuple[Tuned, list[FBetaWarning]]:
    """Fit the best of the candidates: one task under each scaling and kernel, with the scaling."""
    scale, task = candidates[0]
    plan = recipe.plan.settled(task)
    getattr(task.solver, "admit", lambda rows: None)(len(task))
    found = _select(candidates, recipe, plan)
    theta = {name: recipe.fixed[name] for name in _names(task) if name in recipe.fixed}
    if found is not None:
        scale, task, theta = found.scale, found.task, dict(found.trial.theta)
    progress.stage(f"training on {len(task):,} rows")
    fit = _train(task, theta, plan, found)
    machine = fit.machine()
    source: LeftOut | Task
    if recipe.estimated or isinstance(fit, LowRank):
        progress.stage("estimating")
        source = leave_out(fit, recipe.criterion)
        threshold = _threshold(fit, source) if task.threshold is None else task.threshold
        values = source.values if source.sigmoid[0] else fit.values
    else:
        source = replace(task, points=task.points.detached(task.kernel.measure))
        threshold, values = task.threshold or 0.0, fit.values
    selection = found.selection if found else None
    unconverged = max(fit.unconverged, found.unconverged if found else 0.0)
    notes = diagnose(task, theta, selection, values > threshold, unconverged, recipe.estimated)
    return Tuned(machine, scale, threshold, plan.name, selection, source), list(notes)


def _names(task: Task) -> list[str]:
    return ["C", *(one.name for one in task.kernel.parameters(1.0))]


def _threshold(fit: Trial | LowRank, left_out: LeftOut) -> float:
    if not left_out.sigmoid[0] and plans.rare_rows(fit.task).sum() <= TOO_FEW:
        # Leaving out the only example of a class says nothing about the machine that has it.
        return as_left_out(fit.task, fit.values).best_threshold()
    return left_out.best_threshold()


def values_on(machine: Machine, points: Points) -> Array:
    """Decision values, block by block."""
    return np.concatenate([machine.values(points.read(part)) for part in points.blocks()])


def _train(task: Task, theta: Theta, plan: Plan, found: _Found | None) -> Trial | LowRank:
    if plan.name == "low_rank":
        pilot = found.trial if found else Trial(plans.subsample(task, plan.search_rows)[0], theta)
        guess = values_on(pilot.machine(), task.points)
        return LowRank(task, theta, plans.landmarks(task, plan.landmarks, guess), guess)
    return found.trial if found and found.trial.task is task else Trial(task, theta)


def _select(
    candidates: Sequence[tuple[str | None, Task]], recipe: Recipe, plan: Plan
) -> _Found | None:
    """Search each candidate on the same rows and keep the best; None if nothing is free."""
    first = candidates[0][1]
    if len(candidates) == 1 and not recipe.per_feature and set(_names(first)) <= set(recipe.fixed):
        return None
    rows, weight = np.arange(len(first)), first.weight
    if plan.name != "exact" and len(first) > plan.search_rows:
        rows, weight = _sample(first, recipe, plan.search_rows)
    if recipe.criterion.has_gradient:
        memory.require(4 * len(rows) ** 2, f"a search on {len(rows):,} rows", 'use plan="auto"')
    # The first candidate is the usual one. The best of the others is partly luck, the more so the
    # rarer a class is, so they must beat it by a margin.
    margin = math.exp(-0.3 / plans.rare_rows(first.take(rows)).sum() ** 0.5)
    best, to_beat, evaluations, iterations = None, math.inf, 0, 0
    for scale, task in candidates:
        progress.stage(f"searching on {len(rows):,} rows")
        sample = task if len(rows) == len(task) else replace(task.take(rows), weight=weight)
        search, selection = _search(sample, recipe)
        evaluations += selection.evaluations
        iterations += selection.iterations
        if search.trial and selection.best.value < to_beat:
            to_beat = selection.best.value * (margin if best is None else 1)
            best = _Found(scale, task, search.trial, selection, search.unconverged)
    assert best is not None
    best = replace(
        best, selection=replace(best.selection, evaluations=evaluations, iterations=iterations)
    )
    return _per_feature(best, recipe) if recipe.per_feature else best


def _sample(task: Task, recipe: Recipe, size: int) -> tuple[Array, Array]:
    """The rows to search on, and their weights."""
    sample, rows = plans.subsample(task, size)
    if plans.has_rare_class(task):
        progress.stage("finding the hard rows")
        free = parameters(sample, recipe.fixed, recipe.start)
        theta = {one.name: one.unit * float(np.exp(one.start)) for one in free}
        theta.update({name: recipe.fixed[name] for name in _names(task) if name in recipe.fixed})
        # The pilot weighs the classes as they are in its sample, so that it sees the rare one.
        pilot = Trial(replace(task.take(rows), loss="hinge"), theta)
        sample, rows = plans.subsample(task, size, values_on(pilot.machine(), task.points))
    return rows, sample.weight


def _search(task: Task, recipe: Recipe) -> tuple[Search, Selection]:
    fixed: Mapping[str, float] = {k: recipe.fixed[k] for k in _names(task) if k in recipe.fixed}
    free = parameters(task, fixed, recipe.start)
    if not free:  # A search of one point still compares the candidates.
        free = [Parameter("C", fixed["C"], 0.0, 0.0, 0.0)]
    search = Search(task, recipe.criterion, free, fixed, {} if recipe.reuse_solutions else None)
    return search, search.run(recipe.optimizer)


def _per_feature(found: _Found, recipe: Recipe) -> _Found:
    """Go on from the shared width, with a weight on each feature's part of the distance."""
    progress.stage("searching a width for each feature")
    task, shared = found.trial.task, found.selection
    free = [
        *parameters(task, recipe.fixed, found.trial.theta),
        Parameter("features", np.ones(task.points.features), 0.0, -7.0, 5.0),
    ]
    # The fewer rows the rarer class has, the harder the widths are pulled together.
    penalty = 1 / plans.rare_rows(task).sum()
    search = Search(task, recipe.criterion, free, recipe.fixed, found.trial.starts, penalty)
    own = search.run(recipe.optimizer)
    selection = replace(
        own,
        points=shared.points + own.points,
        evaluations=shared.evaluations + own.evaluations,
        iterations=shared.iterations + own.iterations,
    )
    unconverged = max(found.unconverged, search.unconverged)
    return replace(
        found, trial=search.trial or found.trial, selection=selection, unconverged=unconverged
    )
