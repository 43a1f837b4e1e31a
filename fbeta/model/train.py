"""Training: prepare, search, fit, leave out, set the threshold, diagnose."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from fbeta.data.suspects import CLEAR_IN_TIME
from fbeta.estimates.left_out import LeftOut
from fbeta.model import classes, dependence
from fbeta.model.choice import choose, shared_choices
from fbeta.model.config import Config
from fbeta.model.diagnosis import diagnose, is_skilled, rounding
from fbeta.model.fitting import fit_all, leave_out_later, left_out_of
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Given
from fbeta.model.problems import Problems, detached
from fbeta.model.relevances import with_relevances
from fbeta.model.repeats import with_repeats
from fbeta.model.resolved import Resolved
from fbeta.runtime import notices, progress, threads
from fbeta.selection import plans
from fbeta.selection.base import Choice
from fbeta.svm.fit import Fit


def train(config: Config, given: Given) -> Model:
    """A machine for each class, against the rest."""
    problems = Problems(config, given)
    data, config, names = problems.data, problems.resolved.config, problems.data.labels.named
    shared = problems.resolved.with_cache(config.cache_mb / min(threads.budget(), len(names)))
    choices = shared_choices(problems)

    def train_class(place: int) -> tuple[BinaryModel, list[Warning]]:
        with threads.limit(threads.budget()), notices.collected() as found:
            return train_binary(shared, problems, place, choices.get(place)), found

    binaries, found = zip(*threads.each(train_class, range(len(names))), strict=True)
    for name, warnings in zip(data.labels.titles, found, strict=True):
        which = f"class {name!r}: " if len(names) > 1 else ""
        notices.warn(*(type(warning)(f"{which}{warning}") for warning in warnings))
    profile = data.profile(problems.views[0].rows.origin)
    model = Model(config, data.schema, data.labels, binaries, np.ones(len(names)), profile)
    model = replace(model, training_rows=len(data.indicators), copies=data.twins.copies())
    if problems.competing:
        model = classes.competing(model, data)
    if data.twins.extra:
        model = with_repeats(model, data)
    model = classes.leaning(model) if problems.competing else model
    return with_relevances(model, data.X, data.used, data.classes, data.weight)


def retrain(model: Model, given: Given) -> Model:
    """A two-class model's machine and threshold on other rows, under the kernel that it chose."""
    problems = Problems(model.config, given, like=model)
    old = model.only()
    (problem,), seen = problems.candidates(0), old.left_out()
    theta = dict(old.selection.best.parameters if old.selection else old.machine.theta)
    minus, plus = np.bincount(seen.positive, seen.weight)
    cost = problems.resolved.positive_cost(minus / plus / seen.dilution)
    if cost and problem.positive_cost and "C" not in problems.resolved.method.fixed:
        theta["C"] *= (cost / problem.positive_cost) ** 0.5  # As the search would have set it.
    choice = Choice(problem, theta, old.selection)
    binary = train_binary(problems.resolved, problems, 0, choice)
    data = problems.data
    rows = len(data.indicators)
    model = replace(model, profile=data.profile(None))
    return replace(model, binaries=(binary,), training_rows=rows, copies=data.twins.copies())


def train_binary(
    resolved: Resolved, problems: Problems, place: int, choice: Choice | None
) -> BinaryModel:
    """The best of a class's candidates: one problem under each scaling and kernel."""
    candidates, plain = problems.candidates(place), resolved.plain
    if not np.ptp(candidates[0].y):
        return classes.constant(candidates[0])

    choice = choice or choose(candidates, resolved)
    problem, theta, selection = choice.problem, choice.theta, choice.selection

    progress.stage(f"training on {len(problem):,} rows")
    plan, fit = fit_all(choice, resolved)

    if not plain or plan in plans.APPROXIMATE:
        progress.stage("estimating")
        left_out = left_out_of(choice, fit, resolved.method.criterion)
        threshold = _threshold(fit, left_out) if problem.threshold is None else problem.threshold
        values = left_out.values if left_out.sigmoid[0] else fit.values
        source = cache(lambda: left_out)
    else:
        threshold, values = problem.threshold or 0.0, fit.values
        later = detached(problem), theta, resolved.workspace(), resolved.config.duplicates
        source = cache(partial(leave_out_later, *later, problem.rows.index))

    machine, accepted = fit.machine(), values > threshold
    if not plain and is_skilled(problem, accepted, CLEAR_IN_TIME):
        notices.warn(*dependence.doubts(fit, left_out, problems.data.suspects))
    if problems.competing and accepted.all() and left_out.sigmoid[0]:
        # Alone this class would take every row, but the others will outbid it on its lowest.
        accepted = values > np.quantile(values, np.mean(problem.y < 0))
    residual = max(fit.residual, choice.residual)
    worst = max(fit.worst, choice.worst)
    notices.warn(*diagnose(problem, theta, selection, accepted, residual, not plain))
    notices.warn(*rounding(problem, machine))
    return BinaryModel(machine, threshold, plan, selection, source, worst, fit.iterations)


def _threshold(fit: Fit, left_out: LeftOut) -> float:
    if not left_out.sigmoid[0] and fit.problem.rare.sum() <= classes.TOO_FEW:
        # Leaving out the only example of a class says nothing about the machine that has it.
        return LeftOut.of(fit.problem, fit.values).best_threshold()
    return left_out.best_threshold()
