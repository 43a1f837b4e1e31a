"""Each class's SVM: the search for its hyperparameters, and then its final fit on all rows.

The final fit is the exact SVM, or one on Nyström centres, with cells on top if they gain.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from fbeta.kernels.metrics.scaled import Weighted
from fbeta.model.machines import Curves, Machine, Sum
from fbeta.model.machines.svms import constant_machine, machine_of
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans, samples
from fbeta.selection.base import Choice, Strategy
from fbeta.selection.coordinates import parameters
from fbeta.selection.criteria import Span
from fbeta.selection.learning import learn
from fbeta.selection.path import search_path
from fbeta.selection.plans import Plan
from fbeta.selection.search import search
from fbeta.selection.validation import Fit, Task
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Features, PrimalFit
from fbeta.svm.sparse import SparseFit
from fbeta.training.cells import cells_on
from fbeta.training.centres import centre_count
from fbeta.training.monotone import on_curves
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import Settings

#: The most by which the number of centres raises or lowers a learned C.
_MAX_C_FACTOR = 1.4


class FinalFit(NamedTuple):
    """One class's SVM on all rows. A constant label has no ``fit``."""

    choice: Choice
    #: The name that ``plan_`` reports.
    plan: str
    fit: Fit | None
    #: None for the exact SVM. Leaving rows out solves it to more digits, so its machine must wait.
    finished: Machine | None = None

    def machine(self, private: bool) -> Machine:
        return self.finished or machine_of(cast(DualFit, self.fit).function(), private)

    @property
    def is_approximate(self) -> bool:
        return self.plan in (*plans.APPROXIMATE, "compact")


def learn_kernel(problems: ClassProblems, earlier: Sequence[Choice] = ()) -> dict[int, Choice]:
    """Learn one kernel for all classes, and return their choices. A fixed kernel gives none."""
    settings = problems.settings
    if not settings.recipe.learns:
        return {}
    by_class = {place: _to_search(problems, place)[0] for place in range(len(problems))}
    varied = {place: problem for place, problem in by_class.items() if np.ptp(problem.y)}
    for problem in varied.values():
        settings.admit(problem)
    before = [earlier[place] for place in varied if earlier]
    choices: Sequence[Choice]
    choices = learn([*varied.values()], settings.strategy, problems.subjects, before)
    if len(choices) > 1 and settings.plan == Plan():
        choices = problems.selector.shared(choices)
    return dict(zip(varied, choices, strict=True))


def train_class(problems: ClassProblems, place: int, learned: Choice | None) -> FinalFit:
    """Search for one class's hyperparameters, unless they were ``learned``, and train its SVM."""
    choice = learned or _choose(_to_search(problems, place), problems.settings)
    if problems.own_curves:  # The final fit trains the curves again, together with the kernel.
        choice = replace(choice, problem=replace(choice.problem, offset=None), fit=None)
    return final_fit(choice, problems)


def _to_search(problems: ClassProblems, place: int) -> list[Task]:
    return [on_curves(problem, problems.own_curves) for problem in problems.candidates(place)]


def _choose(candidates: Sequence[Task], settings: Settings) -> Choice:
    """Run the search that suits the candidates, if any hyperparameter is free."""
    first = candidates[0]
    if not np.ptp(first.y):
        return Choice(first, {})
    settings.admit(first)
    if not settings.searches:
        return Choice(first, settings.strategy.fixed)
    if len(candidates) == 1 and settings.follows_path(first):
        return search_path(first, settings.strategy.start)
    return _best_candidate(candidates, settings)


def _best_candidate(candidates: Sequence[Task], settings: Settings) -> Choice:
    """Search each scaling and kernel on the same rows, and return the best."""
    first, strategy = candidates[0], settings.strategy
    rows, weight = _search_rows(first, settings)
    is_whole = len(rows) == len(first)
    if strategy.criterion.has_gradient:
        memory.require(4 * len(rows) ** 2, f"a search on {len(rows):,} rows", 'use plan="auto"')
    # The first candidate is the default. The others must beat it by more than chance.
    margin, to_beat = first.take(rows).chance_ratio, math.inf
    selections: list[Any] = []
    for problem in candidates:
        progress.stage(f"searching on {len(rows):,} rows")
        sample = problem if is_whole else replace(problem.take(rows), weight=weight)
        choice = search(sample, strategy)
        selections.append(choice.selection)
        if selections[-1].best.value < to_beat:
            to_beat = selections[-1].best.value * (margin if problem is first else 1)
            winner, best, selection = problem, choice, selections[-1]
    if settings.per_feature:
        best = _per_feature(best, strategy)
        selections.append(best.selection)
        selection = replace(selections[-1], points=selection.points + selections[-1].points)
    spent = {k: sum(getattr(run, k) for run in selections) for k in ("evaluations", "iterations")}
    problem = best.problem if is_whole else winner.under(best.problem.metric)
    return replace(best, problem=problem, selection=replace(selection, **spent))


def _search_rows(problem: Task, settings: Settings) -> tuple[Array, Array]:
    """Return the rows to search on, and their weights."""
    strategy, plan = settings.strategy, settings.plan_for(problem)
    rows, weight = np.arange(len(problem)), problem.weight
    if isinstance(strategy.criterion, Span):
        rows, weight = samples.thinned(problem)
    if plan.name == "exact" or len(rows) <= plan.search_rows:
        return rows, weight
    problem = replace(problem.take(rows), weight=weight)
    sample, drawn = samples.subsample(problem, plan.search_rows)
    if samples.has_rare_class(problem):
        progress.stage("finding the hard rows")
        free = parameters(sample, strategy.fixed, strategy.start)
        theta = {param.name: param.first for param in free} | dict(strategy.fixed)
        # The pilot weighs the classes as they are in its sample, so that it sees the minority.
        pilot = DualFit(replace(problem.take(drawn), loss="hinge"), theta, strategy.workspace())
        values = pilot.function().values_on(problem.rows)
        sample, drawn = samples.subsample(problem, plan.search_rows, values)
    return rows[drawn], sample.weight


def _per_feature(shared: Choice, strategy: Strategy) -> Choice:
    """Continue from the shared width, with a weight on each feature's part of the distance."""
    progress.stage("searching a width for each feature")
    metric = Weighted(**vars(shared.problem.metric), weights=np.ones(shared.problem.rows.features))
    strategy = replace(strategy, start=shared.theta)
    choice = search(shared.problem.under(metric), strategy, metric.parameters())
    residual = max(choice.residual, shared.residual)
    worst_residual = max(choice.worst_residual, shared.worst_residual)
    return replace(choice, residual=residual, worst_residual=worst_residual)


def final_fit(choice: Choice, problems: ClassProblems) -> FinalFit:
    """Train one class on all rows, at the chosen hyperparameters."""
    problem, settings = choice.problem, problems.settings
    if not np.ptp(problem.y):
        theta = {"C": 1.0} | {param.name: param.unit for param in problem.kernel.parameters(1.0)}
        constant = constant_machine(problem, theta, float(problem.y[0]), problems.is_private)
        return FinalFit(choice, "exact", None, constant)
    progress.stage(f"training on {len(problem):,} rows")
    plan, count = _plan_and_centres(choice, problems)
    if not count:
        return FinalFit(choice, plan, _exact(choice, settings))
    theta, guess, curves = dict(choice.theta), _guess(choice, settings), problems.curves(problem)
    if settings.recipe.learns and "C" not in settings.strategy.fixed:
        # Few centres regularise, so C can be larger. It stays as it is at four rows a centre.
        factor = math.sqrt(len(problem) / (4 * count))
        theta["C"] *= min(max(factor, 1 / _MAX_C_FACTOR), _MAX_C_FACTOR)
    if (features := choice.features) is None:
        centres = problems.selector.at(problem, samples.landmarks(problem, count, guess))
        features = Features(problem, theta, centres, curves.weighted_terms if curves else None)
    fit = problems.selector.fit(problem, theta, features, guess)
    machine = primal_machine(fit, curves, problems.is_private)
    if plan == "cells" and (cells := cells_on(fit, choice.theta, problems)):
        return FinalFit(choice, plan, cells, Sum((machine, cells.machine())))
    return FinalFit(choice, "low_rank" if plan == "cells" else plan, fit, machine)


def _plan_and_centres(choice: Choice, problems: ClassProblems) -> tuple[str, int]:
    """Return the plan's name and its number of centres, which is 0 for the exact SVM."""
    problem, settings, private = choice.problem, problems.settings, problems.selector.needs_centres
    plan, is_large = settings.plan_for(problem), len(problem) > plans.MOST_EXACT_SUPPORT
    if settings.plan.name not in plans.APPROXIMATE and (private or problems.own_curves):
        # Cells rely on close neighbours, which rows from a later time do not have.
        large = "low_rank" if problem.units.periods else settings.recipe.large_plan
        small = "compact" if private else "low_rank"
        return large if is_large else small, centre_count(choice.dof_per_vector, len(problem))
    if settings.follows_path(problem):
        return "exact", 0
    if plan.name == "subsample" and is_large and not choice.fit_on_all_rows:
        support_vectors = int((problem.y * _guess(choice, settings) < 1).sum())
        plan = settings.plan_for(problem, support_vectors)
    return plan.name, plan.landmarks if plan.name in plans.APPROXIMATE else 0


def _exact(choice: Choice, settings: Settings) -> DualFit | SparseFit:
    """Return the search's own fit if it was on all rows, or else a new one."""
    problem, own = choice.problem, choice.fit_on_all_rows
    if settings.follows_path(problem):
        return own if own and choice.left_out else SparseFit(problem, choice.theta)
    return own or DualFit(problem, choice.theta, settings.workspace())


def _guess(choice: Choice, settings: Settings) -> Array:
    """Return rough decision values of all rows, from the search or from an SVM on a subsample."""
    if choice.guess is not None:
        return choice.guess
    problem, size = choice.problem, settings.plan.search_rows
    fit = choice.fit or DualFit(samples.subsample(problem, size)[0], choice.theta)
    return fit.function().values_on(problem.rows)


def primal_machine(fit: PrimalFit, curves: Curves | None, private: bool) -> Machine:
    """Build the machine of a fit on centres, whose monotone features came from the ``curves``."""
    svm = machine_of(fit.function(), private)
    return Sum((svm, curves.times(fit.monotone_weights))) if curves else svm
