"""Choosing hyperparameters: one search for each scaling and kernel, on the rows of the plan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.metrics.scaled import Weighted
from fbeta.model.problems import Problems
from fbeta.model.resolved import Resolved
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.selection.base import Choice, Method
from fbeta.selection.coordinates import parameters
from fbeta.selection.criteria import Span, XiAlpha
from fbeta.selection.learning import learn
from fbeta.selection.path import search_path
from fbeta.selection.search import search
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem


def shared_choices(problems: Problems) -> dict[int, Choice]:
    """By class, where one search serves them all."""
    resolved = problems.resolved
    places = range(len(problems.data.labels.named))
    if not resolved.recipe.learns:
        return {}
    varied = {k: problem for k in places if np.ptp((problem := problems.candidates(k)[0]).y)}
    for problem in varied.values():
        resolved.admit(problem)
    found = learn(list(varied.values()), resolved.method) if varied else []
    return dict(zip(varied, found, strict=True))


def choose(candidates: Sequence[BinaryProblem], resolved: Resolved) -> Choice:
    """By the search that suits them. There is none if nothing is free."""
    first, method = candidates[0], resolved.method
    resolved.admit(first)
    if first.units.codes is not None and isinstance(method.criterion, XiAlpha):
        raise InputError(
            f'criterion "xi_alpha" cannot leave out whole {first.units.noun}s: use "span" or "cv"'
        )
    if not resolved.searches:
        return Choice(first, method.fixed)
    if len(candidates) == 1 and resolved.by_path and sparse.suits(first):
        return search_path(first, method.start)
    return _best(candidates, resolved)


def _best(candidates: Sequence[BinaryProblem], resolved: Resolved) -> Choice:
    """Search each candidate on the same rows."""
    first = candidates[0]
    method = resolved.method
    plan = resolved.plan_for(candidates[0])
    rows, weight = np.arange(len(first)), first.weight
    if isinstance(method.criterion, Span):
        rows, weight = plans.thinned(first)
    if plan.name != "exact" and len(rows) > plan.search_rows:
        part, weight = _sample(replace(first.take(rows), weight=weight), method, plan.search_rows)
        rows = rows[part]
    if method.criterion.has_gradient:
        memory.require(4 * len(rows) ** 2, f"a search on {len(rows):,} rows", 'use plan="auto"')
    # The first candidate is the usual one. The others must beat it by more than luck.
    margin, to_beat = first.take(rows).luck, math.inf
    selections: list[Any] = []
    for problem in candidates:
        progress.stage(f"searching on {len(rows):,} rows")
        sample = problem if len(rows) == len(first) else replace(problem.take(rows), weight=weight)
        selections.append((choice := search(sample, method)).selection)
        if selections[-1].best.value < to_beat:
            to_beat = selections[-1].best.value * (margin if problem is first else 1)
            winner, best, selection = problem, choice, selections[-1]
    if resolved.per_feature:
        best = _per_feature(best, method)
        selections.append(best.selection)
        selection = replace(selections[-1], points=selection.points + selections[-1].points)
    spent = {k: sum(getattr(run, k) for run in selections) for k in ("evaluations", "iterations")}
    problem = best.problem if len(rows) == len(first) else winner.under(best.problem.metric)
    return replace(best, problem=problem, selection=replace(selection, **spent))


def _sample(problem: BinaryProblem, method: Method, size: int) -> tuple[Array, Array]:
    """The rows to search on, and their weights."""
    sample, rows = plans.subsample(problem, size)
    if plans.has_rare_class(problem):
        progress.stage("finding the hard rows")
        free = parameters(sample, method.fixed, method.start)
        theta = {param.name: param.first for param in free} | dict(method.fixed)
        # The pilot weighs the classes as they are in its sample, so that it sees the rare one.
        pilot = DualFit(replace(problem.take(rows), loss="hinge"), theta, method.workspace())
        sample, rows = plans.subsample(problem, size, pilot.machine().values_on(problem.rows))
    return rows, sample.weight


def _per_feature(shared: Choice, method: Method) -> Choice:
    """Go on from the shared width, with a weight on each feature's part of the distance."""
    progress.stage("searching a width for each feature")
    metric = Weighted(**vars(shared.problem.metric), weights=np.ones(shared.problem.rows.features))
    problem = shared.problem.under(metric)
    method = replace(method, start=shared.theta)
    choice = search(problem, method, metric.parameters())
    residual = max(choice.residual, shared.residual)
    worst = max(choice.worst, shared.worst)
    return replace(choice, residual=residual, worst=worst)
