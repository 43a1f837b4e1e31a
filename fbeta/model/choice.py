"""Choosing hyperparameters: one search for each scaling and kernel, on the rows of the plan."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Parameter
from fbeta.model.config import Config
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.selection.adam import Adam
from fbeta.selection.criteria import Span, XiAlpha
from fbeta.selection.learning import LearnedSearch
from fbeta.selection.path import PathSearch
from fbeta.selection.plans import Plan
from fbeta.selection.search import Search, parameters
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem

AnySearch = Search | LearnedSearch | PathSearch


def choose(
    candidates: Sequence[BinaryProblem], config: Config, plan: Plan
) -> tuple[BinaryProblem, AnySearch | None]:
    """Search each candidate on the same rows, and keep the best. No search if nothing is free."""
    first = candidates[0]
    criterion, optimizer = config.methods(first.kernel)
    if first.units.codes is not None and isinstance(criterion, XiAlpha):
        raise InputError(
            f'criterion "xi_alpha" cannot leave out whole {first.units.noun}s: use "span" or "cv"'
        )
    if config.learned and isinstance(optimizer, Adam):
        fixed, warm = config.fixed(first.kernel), bool(config.reuse_solutions)
        learned = LearnedSearch(first, optimizer, fixed, config.started(), warm)
        return learned.problem, learned
    given = len(config.fixed(first.kernel)) > len(first.kernel.parameters(1.0))
    if given and len(candidates) == 1 and not config.per_feature:
        return first, None
    if len(candidates) == 1 and config.by_path and sparse.suits(first):
        return first, PathSearch(first, config.started())
    rows, weight = np.arange(len(first)), first.weight
    if isinstance(criterion, Span):
        rows, weight = plans.thinned(first)
    if plan.name != "exact" and len(rows) > plan.search_rows:
        part, weight = _sample(replace(first.take(rows), weight=weight), config, plan.search_rows)
        rows = rows[part]
    if criterion.has_gradient:
        memory.require(4 * len(rows) ** 2, f"a search on {len(rows):,} rows", 'use plan="auto"')
    # The first candidate is the usual one. The others must beat it by more than luck.
    margin = first.take(rows).luck
    to_beat, evaluations, iterations = math.inf, 0, 0
    for problem in candidates:
        progress.stage(f"searching on {len(rows):,} rows")
        sample = problem if len(rows) == len(first) else replace(problem.take(rows), weight=weight)
        fixed = config.fixed(problem.kernel)
        # A search of one point still compares the candidates.
        free = parameters(sample, fixed, config.started()) or [Parameter("C", fixed["C"], 0, 0, 0)]
        search = Search(sample, criterion, config.workspace(reuse=True)).run(optimizer, free, fixed)
        evaluations += search.selection.evaluations
        iterations += search.selection.iterations
        if search.selection.best.value < to_beat:
            to_beat = search.selection.best.value * (margin if problem is first else 1)
            winner, best = problem, search
    best.selection = replace(best.selection, evaluations=evaluations, iterations=iterations)
    return winner, _per_feature(best, config) if config.per_feature else best


def _sample(problem: BinaryProblem, config: Config, size: int) -> tuple[Array, Array]:
    """The rows to search on, and their weights."""
    sample, rows = plans.subsample(problem, size)
    if plans.has_rare_class(problem):
        progress.stage("finding the hard rows")
        fixed = config.fixed(problem.kernel)
        free = parameters(sample, fixed, config.started())
        theta = {one.name: one.first for one in free} | fixed
        # The pilot weighs the classes as they are in its sample, so that it sees the rare one.
        pilot = DualFit(replace(problem.take(rows), loss="hinge"), theta, config.workspace())
        sample, rows = plans.subsample(problem, size, pilot.machine().values_on(problem.rows))
    return rows, sample.weight


def _per_feature(shared: Search, config: Config) -> Search:
    """Go on from the shared width, with a weight on each feature's part of the distance."""
    progress.stage("searching a width for each feature")
    problem, before = shared.problem, shared.selection
    fixed, (criterion, optimizer) = config.fixed(problem.kernel), config.methods(problem.kernel)
    free = [
        *parameters(problem, fixed, shared.fit.theta),
        Parameter("features", np.ones(problem.rows.features), 0.0, -7.0, 5.0),
    ]
    # The fewer rows the rarer class has, the harder the widths are pulled together.
    search = Search(problem, criterion, shared.work, 1 / problem.rare.sum())
    own = search.run(optimizer, free, fixed).selection
    search.residual = max(search.residual, shared.residual)
    search.worst = max(search.worst, shared.worst)
    search.selection = replace(
        own,
        points=before.points + own.points,
        evaluations=before.evaluations + own.evaluations,
        iterations=before.iterations + own.iterations,
    )
    return search
