"""Choosing hyperparameters: one search for each scaling and kernel, on the rows of the plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.metrics.scaled import Weighted
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import samples
from fbeta.selection.base import Choice, Strategy
from fbeta.selection.coordinates import parameters
from fbeta.selection.criteria import CRITERIA, Span
from fbeta.selection.learning import learn
from fbeta.selection.path import search_path
from fbeta.selection.plans import Plan
from fbeta.selection.search import search
from fbeta.selection.validation import Task
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit
from fbeta.training.monotone import on_curves
from fbeta.training.problems import Problems
from fbeta.training.settle import Method


def _candidates(problems: Problems, place: int) -> list[Task]:
    return [on_curves(problem, problems.own_curves) for problem in problems.candidates(place)]


def learn_kernel(problems: Problems, earlier: Sequence[Choice] = ()) -> dict[int, Choice]:
    """Learn one kernel for all classes, and return their choices. A fixed kernel gives none."""
    method = problems.method
    if not method.recipe.learns:
        return {}
    firsts = {place: _candidates(problems, place)[0] for place in range(len(problems))}
    varied = {place: problem for place, problem in firsts.items() if np.ptp(problem.y)}
    for problem in varied.values():
        method.admit(problem)
    before = [earlier[place] for place in varied if earlier]
    choices: Sequence[Choice] = learn(
        [*varied.values()], method.strategy, problems.subjects, before
    )
    if len(choices) > 1 and method.plan == Plan():
        choices = problems.selector.shared(choices)
    return dict(zip(varied, choices, strict=True))


def choose(problems: Problems, place: int, learned: Mapping[int, Choice]) -> Choice:
    """Return a class's hyperparameters: those that were ``learned``, or those of its own search."""
    choice = learned.get(place) or _choose(_candidates(problems, place), problems.method)
    if problems.own_curves is None:
        return choice
    # The final fit trains the curves again, together with the kernel.
    return replace(choice, problem=replace(choice.problem, offset=None), fit=None)


def _choose(candidates: Sequence[Task], method: Method) -> Choice:
    """By the search that suits them. There is none if nothing is free."""
    first, strategy = candidates[0], method.strategy
    if not np.ptp(first.y):
        return Choice(first, {})
    method.admit(first)
    if first.units.codes is not None and method.single_rows:
        raise InputError(
            f'criterion "{CRITERIA.name_of(strategy.criterion)}" cannot leave out whole '
            f'{first.units.noun}s: use "span" or "cv"'
        )
    if not method.searches:
        return Choice(first, strategy.fixed)
    if len(candidates) == 1 and method.by_path and sparse.suits(first):
        return search_path(first, strategy.start)
    return _best(candidates, method)


def _best(candidates: Sequence[Task], method: Method) -> Choice:
    """Search each candidate on the same rows."""
    first = candidates[0]
    strategy = method.strategy
    plan = method.plan_for(candidates[0])
    rows, weight = np.arange(len(first)), first.weight
    if isinstance(strategy.criterion, Span):
        rows, weight = samples.thinned(first)
    if plan.name != "exact" and len(rows) > plan.search_rows:
        part, weight = _sample(replace(first.take(rows), weight=weight), strategy, plan.search_rows)
        rows = rows[part]
    if strategy.criterion.has_gradient:
        memory.require(4 * len(rows) ** 2, f"a search on {len(rows):,} rows", 'use plan="auto"')
    # The first candidate is the usual one. The others must beat it by more than luck.
    margin, to_beat = first.take(rows).chance_ratio, math.inf
    selections: list[Any] = []
    for problem in candidates:
        progress.stage(f"searching on {len(rows):,} rows")
        sample = problem if len(rows) == len(first) else replace(problem.take(rows), weight=weight)
        selections.append((choice := search(sample, strategy)).selection)
        if selections[-1].best.value < to_beat:
            to_beat = selections[-1].best.value * (margin if problem is first else 1)
            winner, best, selection = problem, choice, selections[-1]
    if method.per_feature:
        best = _per_feature(best, strategy)
        selections.append(best.selection)
        selection = replace(selections[-1], points=selection.points + selections[-1].points)
    spent = {k: sum(getattr(run, k) for run in selections) for k in ("evaluations", "iterations")}
    problem = best.problem if len(rows) == len(first) else winner.under(best.problem.metric)
    return replace(best, problem=problem, selection=replace(selection, **spent))


def _sample(problem: Task, strategy: Strategy, size: int) -> tuple[Array, Array]:
    """The rows to search on, and their weights."""
    sample, rows = samples.subsample(problem, size)
    if samples.has_rare_class(problem):
        progress.stage("finding the hard rows")
        free = parameters(sample, strategy.fixed, strategy.start)
        theta = {param.name: param.first for param in free} | dict(strategy.fixed)
        # The pilot weighs the classes as they are in its sample, so that it sees the rare one.
        pilot = DualFit(replace(problem.take(rows), loss="hinge"), theta, strategy.workspace())
        sample, rows = samples.subsample(problem, size, pilot.function().values_on(problem.rows))
    return rows, sample.weight


def _per_feature(shared: Choice, strategy: Strategy) -> Choice:
    """Go on from the shared width, with a weight on each feature's part of the distance."""
    progress.stage("searching a width for each feature")
    metric = Weighted(**vars(shared.problem.metric), weights=np.ones(shared.problem.rows.features))
    problem = shared.problem.under(metric)
    strategy = replace(strategy, start=shared.theta)
    choice = search(problem, strategy, metric.parameters())
    residual = max(choice.residual, shared.residual)
    worst_residual = max(choice.worst_residual, shared.worst_residual)
    return replace(choice, residual=residual, worst_residual=worst_residual)
