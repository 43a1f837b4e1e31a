"""Choosing hyperparameters: one search for each scaling and kernel, on the rows of the plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.metrics.scaled import Weighted
from fbeta.model.machines import Curves, Machine, Sum
from fbeta.model.machines.svms import constant_machine, machine_of
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans, samples
from fbeta.selection.base import Choice, Strategy
from fbeta.selection.coordinates import parameters
from fbeta.selection.criteria import CRITERIA, Span
from fbeta.selection.learning import learn
from fbeta.selection.path import search_path
from fbeta.selection.plans import Plan
from fbeta.selection.search import search
from fbeta.selection.validation import Fit, Task
from fbeta.svm import sparse
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Features, PrimalFit
from fbeta.svm.sparse import SparseFit
from fbeta.training.cells import cells_on
from fbeta.training.centres import centre_count
from fbeta.training.monotone import on_curves
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import Settings


def _candidates(problems: ClassProblems, place: int) -> list[Task]:
    return [on_curves(problem, problems.own_curves) for problem in problems.candidates(place)]


def learn_kernel(problems: ClassProblems, earlier: Sequence[Choice] = ()) -> dict[int, Choice]:
    """Learn one kernel for all classes, and return their choices. A fixed kernel gives none."""
    settings = problems.settings
    if not settings.recipe.learns:
        return {}
    firsts = {place: _candidates(problems, place)[0] for place in range(len(problems))}
    varied = {place: problem for place, problem in firsts.items() if np.ptp(problem.y)}
    for problem in varied.values():
        settings.admit(problem)
    before = [earlier[place] for place in varied if earlier]
    choices: Sequence[Choice] = learn(
        [*varied.values()], settings.strategy, problems.subjects, before
    )
    if len(choices) > 1 and settings.plan == Plan():
        choices = problems.selector.shared(choices)
    return dict(zip(varied, choices, strict=True))


def choose(problems: ClassProblems, place: int, learned: Mapping[int, Choice]) -> Choice:
    """Return a class's hyperparameters: those that were ``learned``, or those of its own search."""
    choice = learned.get(place) or _choose(_candidates(problems, place), problems.settings)
    if problems.own_curves is None:
        return choice
    # The final fit trains the curves again, together with the kernel.
    return replace(choice, problem=replace(choice.problem, offset=None), fit=None)


def _choose(candidates: Sequence[Task], settings: Settings) -> Choice:
    """By the search that suits them. There is none if nothing is free."""
    first, strategy = candidates[0], settings.strategy
    if not np.ptp(first.y):
        return Choice(first, {})
    settings.admit(first)
    if first.units.codes is not None and settings.single_rows:
        raise InputError(
            f'criterion "{CRITERIA.name_of(strategy.criterion)}" cannot leave out whole '
            f'{first.units.noun}s: use "span" or "cv"'
        )
    if not settings.searches:
        return Choice(first, strategy.fixed)
    if len(candidates) == 1 and settings.by_path and sparse.suits(first):
        return search_path(first, strategy.start)
    return _best(candidates, settings)


def _best(candidates: Sequence[Task], settings: Settings) -> Choice:
    """Search each candidate on the same rows."""
    first = candidates[0]
    strategy = settings.strategy
    plan = settings.plan_for(candidates[0])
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
    if settings.per_feature:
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


#: An SVM on centres overfits less than the exact one on a batch, and so bears a larger C.
_C_FACTOR = 1.4


class FinalFit(NamedTuple):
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


def final_fit(choice: Choice, problems: ClassProblems) -> FinalFit:
    """Train one class on all rows, at the chosen hyperparameters."""
    problem, settings = choice.problem, problems.settings
    if not np.ptp(problem.y):
        theta = {"C": 1.0} | {param.name: param.unit for param in problem.kernel.parameters(1.0)}
        constant = constant_machine(problem, theta, float(problem.y[0]), problems.is_private)
        return FinalFit(choice, "exact", None, lambda: constant)
    progress.stage(f"training on {len(problem):,} rows")
    plan, count = _plan_and_centres(choice, problems)
    if not count:
        exact = _exact(choice, problems)
        return FinalFit(
            choice, plan, exact, lambda: machine_of(exact.function(), problems.is_private)
        )
    theta, guess, curves = dict(choice.theta), _guess(choice, problems), problems.curves(problem)
    if settings.recipe.learns and "C" not in settings.strategy.fixed:
        theta["C"] *= _C_FACTOR
    if (features := choice.features) is None:
        centres = problems.selector.at(problem, samples.landmarks(problem, count, guess))
        features = Features(problem, theta, centres, curves.weighted_terms if curves else None)
    fit = problems.selector.fit(problem, theta, features, guess)
    machine = primal_machine(fit, curves, problems.is_private)
    if plan == "cells" and (cells := cells_on(fit, choice.theta, problems)):
        return FinalFit(choice, plan, cells, lambda: Sum((machine, cells.machine())))
    return FinalFit(choice, "low_rank" if plan == "cells" else plan, fit, lambda: machine)


def _plan_and_centres(choice: Choice, problems: ClassProblems) -> tuple[str, int]:
    """Return the plan's name and its number of centres, which is 0 for the exact SVM."""
    problem, settings, private = choice.problem, problems.settings, problems.selector.needs_centres
    plan, is_large = settings.plan_for(problem), len(problem) > plans.MOST_EXACT_SUPPORT
    if settings.plan.name not in plans.APPROXIMATE and (private or problems.own_curves):
        # Cells go by close neighbours, which later rows do not have.
        large = "low_rank" if problem.units.periods else settings.recipe.large_plan
        small = "compact" if private else "low_rank"
        return large if is_large else small, centre_count(choice.dof_per_vector, len(problem))
    if settings.by_path and sparse.suits(problem):
        return "exact", 0
    if plan.name == "subsample" and is_large and not choice.fit_on_all_rows:
        plan = settings.plan_for(problem, int((problem.y * _guess(choice, problems) < 1).sum()))
    return plan.name, plan.landmarks if plan.name in plans.APPROXIMATE else 0


def _exact(choice: Choice, problems: ClassProblems) -> DualFit | SparseFit:
    """Return the search's own fit if it was on all rows, or else a new one."""
    problem, settings, own = choice.problem, problems.settings, choice.fit_on_all_rows
    if settings.by_path and sparse.suits(problem):
        return own if own and choice.left_out else SparseFit(problem, choice.theta)
    return own or DualFit(problem, choice.theta, settings.workspace())


def _guess(choice: Choice, problems: ClassProblems) -> Array:
    """Rough decision values of all rows: the search's, or else those of an SVM on a subsample."""
    if choice.guess is not None:
        return choice.guess
    problem, rows = choice.problem, problems.settings.plan.search_rows
    fit = choice.fit or DualFit(samples.subsample(problem, rows)[0], choice.theta)
    return fit.function().values_on(problem.rows)


def primal_machine(fit: PrimalFit, curves: Curves | None, private: bool) -> Machine:
    """The machine of a fit on centres, whose monotone features were those of the ``curves``."""
    svm = machine_of(fit.function(), private)
    return Sum((svm, curves.times(fit.monotone_weights))) if curves else svm
