"""Training: prepare, search, fit, leave out, set the threshold, diagnose."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from fbeta.data.suspects import CLEAR_IN_TIME
from fbeta.estimates.left_out import LeftOut
from fbeta.model import classes, dependence
from fbeta.model.choice import choose
from fbeta.model.config import Config
from fbeta.model.diagnosis import diagnose, is_skilled
from fbeta.model.fitting import fit_all, leave_out_later, left_out_of
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Given, Prepared, detached
from fbeta.model.repeats import with_repeats
from fbeta.runtime import notices, progress, threads
from fbeta.selection import plans
from fbeta.svm.fit import Fit


def train(config: Config, given: Given) -> Model:
    """A machine for each class, against the rest."""
    data = Prepared(config, given)
    config, names = data.config, data.labels.named
    shared = replace(config, cache_mb=config.cache_mb / min(threads.budget(), len(names)))

    def train_class(place: int) -> tuple[BinaryModel, list[Warning]]:
        with threads.limit(threads.budget()), notices.collected() as found:
            return train_binary(shared, data, place), found

    binaries, found = zip(*threads.each(train_class, range(len(names))), strict=True)
    for name, own in zip(data.labels.titles, found, strict=True):
        which = f"class {name!r}: " if len(names) > 1 else ""
        notices.warn(*(type(warning)(f"{which}{warning}") for warning in own))
    model = Model(config, data.schema, data.labels, binaries, np.ones(len(names)), data.profile())
    if data.labels.kind == "multiclass" and config.fixed_threshold is None:
        model = classes.competing(model, data)
    return with_repeats(model, data) if data.twins.extra else model


def train_binary(config: Config, data: Prepared, place: int) -> BinaryModel:
    """The best of a class's candidates: one problem under each scaling and kernel."""
    candidates = data.candidates(place)
    if not np.ptp(candidates[0].y):
        return classes.constant(candidates[0])
    work = config.workspace()
    plan = config.size_plan().settled(candidates[0], work.solver)
    getattr(work.solver, "admit", lambda rows: None)(len(candidates[0]))

    problem, search = choose(candidates, config, plan)
    theta = search.theta if search else config.fixed(problem.kernel)
    selection = search.selection if search else None

    progress.stage(f"training on {len(problem):,} rows")
    plan_name, fit = fit_all(config, problem, theta, search, work)

    estimated = not config.plain or plan_name in plans.APPROXIMATE
    if estimated:
        progress.stage("estimating")
        left_out = left_out_of(config, fit, search)
        threshold = _threshold(fit, left_out) if problem.threshold is None else problem.threshold
        values, source = left_out.values if left_out.sigmoid[0] else fit.values, lambda: left_out
    else:
        threshold, values = problem.threshold or 0.0, fit.values
        later = detached(problem), theta, config.workspace(), config.duplicates
        source = cache(partial(leave_out_later, *later))

    machine, residual = fit.machine(), max(fit.residual, search.residual if search else 0.0)
    accepted = values > threshold
    if not config.plain and is_skilled(problem, accepted, CLEAR_IN_TIME):
        notices.warn(*dependence.doubts(fit, left_out, data.suspects))
    notices.warn(*diagnose(problem, theta, selection, accepted, residual, not config.plain))
    worst = max(fit.worst, search.worst if search else 0.0)
    return BinaryModel(machine, problem.rows.scaler, threshold, plan_name, selection, source, worst)


def _threshold(fit: Fit, left_out: LeftOut) -> float:
    if not left_out.sigmoid[0] and fit.problem.rare.sum() <= classes.TOO_FEW:
        # Leaving out the only example of a class says nothing about the machine that has it.
        return LeftOut.of(fit.problem, fit.values).best_threshold()
    return left_out.best_threshold()
