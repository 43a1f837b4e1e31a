"""Choosing hyperparameters: one search for each scaling and kernel, on the rows of the plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fbeta.kernels.base import Parameter, Theta
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.selection.base import Criterion, Optimizer, Selection
from fbeta.selection.plans import Plan
from fbeta.selection.search import Search, parameters
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem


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

    def held(self, task: BinaryProblem) -> dict[str, float]:
        """The fixed values of the hyperparameters that this task has."""
        return {name: self.fixed[name] for name in _names(task) if name in self.fixed}


@dataclass(frozen=True, eq=False)
class Choice:
    """The winning candidate. ``trial`` is its best machine on the rows searched."""

    scale: str | None
    task: BinaryProblem
    trial: DualFit
    selection: Selection
    unconverged: float


def _names(task: BinaryProblem) -> list[str]:
    return ["C", *(one.name for one in task.kernel.parameters(1.0))]


def choose(
    candidates: Sequence[tuple[str | None, BinaryProblem]], recipe: Recipe, plan: Plan
) -> Choice | None:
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
            best = Choice(scale, task, search.trial, selection, search.unconverged)
    assert best is not None
    best = replace(
        best, selection=replace(best.selection, evaluations=evaluations, iterations=iterations)
    )
    return _per_feature(best, recipe) if recipe.per_feature else best


def _sample(task: BinaryProblem, recipe: Recipe, size: int) -> tuple[Array, Array]:
    """The rows to search on, and their weights."""
    sample, rows = plans.subsample(task, size)
    if plans.has_rare_class(task):
        progress.stage("finding the hard rows")
        free = parameters(sample, recipe.fixed, recipe.start)
        theta = {one.name: one.unit * float(np.exp(one.start)) for one in free}
        theta.update(recipe.held(task))
        # The pilot weighs the classes as they are in its sample, so that it sees the rare one.
        pilot = DualFit(replace(task.take(rows), loss="hinge"), theta)
        sample, rows = plans.subsample(task, size, pilot.machine().values_on(task.points))
    return rows, sample.weight


def _search(task: BinaryProblem, recipe: Recipe) -> tuple[Search, Selection]:
    fixed = recipe.held(task)
    free = parameters(task, fixed, recipe.start)
    if not free:  # A search of one point still compares the candidates.
        free = [Parameter("C", fixed["C"], 0.0, 0.0, 0.0)]
    search = Search(task, recipe.criterion, free, fixed, {} if recipe.reuse_solutions else None)
    return search, search.run(recipe.optimizer)


def _per_feature(found: Choice, recipe: Recipe) -> Choice:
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
