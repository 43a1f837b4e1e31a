"""The steps that every fit and refit shares: from each class's final fit to a model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fbeta.data import findings
from fbeta.data.encoding import encoding_for
from fbeta.model.classes import favouring_rare_classes
from fbeta.model.config import Config
from fbeta.model.decision import Decision, Rule, decide
from fbeta.model.histogram import with_histograms
from fbeta.model.machines import Machine, Sum
from fbeta.model.model import BinaryModel, Model, solve_and_leave_out
from fbeta.model.relevances import with_relevances
from fbeta.runtime import notices, progress, threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.selection import validation
from fbeta.selection.base import Choice
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.selection.left_out import LeftOut, Ties
from fbeta.selection.validation import Fit, Task
from fbeta.training import classes
from fbeta.training.dependence import TESTED_CLASSES
from fbeta.training.diagnose import diagnose
from fbeta.training.final import Final
from fbeta.training.offsets import Candidate, offsets
from fbeta.training.problems import Problems
from fbeta.training.repeats import with_repeats
from fbeta.training.settle import Method


class ClassJob(NamedTuple):
    """How to train one class."""

    final_fit: Callable[[], Final]
    rule: Rule
    #: Candidates for offsets that know more rows than the problem has.
    offsets: Sequence[Candidate] = ()


def fit_model(
    config: Config, problems: Problems, jobs: Sequence[ClassJob]
) -> tuple[Model, list[Choice], dict[int, Fit]]:
    """Train the classes side by side, and join them in a model.

    Also returns each class's choice, and the fits of the largest classes alone, since each fit
    holds large matrices.
    """
    data = problems.data
    largest = np.argsort(-data.indicators.std(axis=0), kind="stable")[:TESTED_CLASSES]
    work = [(job, place in largest) for place, job in enumerate(jobs)]
    binaries, choices, fits, warned = zip(*threads.each(partial(_run, problems), work), strict=True)
    for title, warnings in zip(data.table.labels.titles, warned, strict=True):
        notices.warn(*(findings.of_class(w, title) if len(jobs) > 1 else w for w in warnings))
    model = Model(
        config,
        data.schema,
        data.table.labels,
        binaries,
        gains=np.ones(len(binaries)),
        profile=data.profile(problems.views[0].rows.origin),
        training_rows=len(data.table.weight),
        copies=np.vstack([data.duplicates.copies(), data.table.copies]),
    )
    model = with_repeats(classes.comparable(model, data) if model.competing else model, data)
    model = favouring_rare_classes(model) if model.competing else model
    if problems.is_private:
        rows = np.asarray(model.binaries[0].left_out().rows)
        model = with_histograms(model, problems.subjects.take(rows))
    model = with_relevances(model, data.X, data.used, data.classes, data.weight)
    return model, list(choices), {place: fit for place, fit in enumerate(fits) if fit}


def _run(
    problems: Problems, work: tuple[ClassJob, bool]
) -> tuple[BinaryModel, Choice, Fit | None, list[Warning]]:
    job, keeps_fit = work
    with threads.limit(threads.budget()), notices.collected() as warnings:
        binary = _binary_model(final := job.final_fit(), problems, job)
    return binary, replace(final.choice, fit=None), final.fit if keeps_fit else None, warnings


def _leave_out(
    final: Final, fit: Fit, problems: Problems, more: Sequence[Candidate]
) -> tuple[Machine, LeftOut]:
    """The machine with any offsets, and its left-out values less the search's selection bias."""
    choice, criterion = final.choice, problems.method.strategy.criterion
    folds = criterion.folds if isinstance(criterion, CrossValidation) else validation.FOLDS
    exact = isinstance(criterion, LeaveOneOut)
    left_out = choice.left_out or validation.leave_out(fit, exact, folds)
    # Both are rounded, since more digits would only make the model's file larger.
    bias = np.round(choice.selection_bias() * 1024) / 1024 if choice.selection_bias else None
    values = left_out.values if bias is None else left_out.values - bias
    left_out = replace(left_out, values=values, selection_bias=bias)
    levels, left_out = offsets(left_out, [*more, *problems.offset_candidates(fit.problem)])
    machine = Sum((final.machine(), *levels)) if levels else final.machine()
    digits = np.promote_types(fit.problem.rows.read(slice(1)).dtype, np.float32)
    ties = _ties(machine, fit.problem, problems.data.equals)
    return machine, replace(
        left_out, values=left_out.values.astype(digits).astype(float), ties=ties
    )


def _ties(machine: Machine, problem: Task, equals: Array | None) -> Ties | None:
    """The machine's value for each row that many others equal."""
    if equals is None:
        return None
    _, first, place, sizes = np.unique(
        equals, return_index=True, return_inverse=True, return_counts=True
    )
    if not (large := sizes >= max(5, len(equals) / 500)).any():
        return None
    values = np.full(len(sizes), np.nan)
    values[large] = machine.values_on(problem.rows.take(first[large]))
    return Ties(values[place])


def _leave_out_later(choice: Choice, method: Method) -> Callable[[], LeftOut]:
    """For a fit that selects nothing. It copies the rows, since the caller's may change."""
    problem, rows = choice.problem, choice.problem.rows
    source = encoding_for(problem.metric).copied(rows.source, rows.index)
    copied = replace(problem, rows=Rows(source, np.arange(len(rows)), rows.embed, rows.origin))
    grouped = method.config.duplicates == "auto"
    return cache(
        partial(solve_and_leave_out, copied, choice.theta, method.workspace(), grouped, rows.index)
    )


def _binary_model(final: Final, problems: Problems, job: ClassJob) -> BinaryModel:
    """Leave one class's rows out, and set its threshold on their values."""
    (choice, plan, fit, _), method, rule = final, problems.method, job.rule
    if fit is None:
        return classes.constant(choice.problem, final.machine(), rule)
    if (
        method.plain
        and method.keeps_rows
        and rule.threshold is not None
        and not final.is_approximate
    ):
        left_out, decision = _leave_out_later(choice, method), Decision(rule, None, rule.threshold)
        machine, values = final.machine(), fit.values
    else:
        progress.stage("estimating")
        machine, known = _leave_out(final, fit, problems, job.offsets)
        left_out, decision = lambda: known, decide(known, rule)
        values = known.values if decision.calibration and decision.calibration.slope else fit.values
        decision = classes.of_single_example(fit, decision)
    worst_residual = max(fit.worst_residual, choice.worst_residual)
    binary = BinaryModel(
        machine, decision, left_out, plan, choice.selection, worst_residual, fit.iterations
    )
    diagnose(choice, fit, binary, values, problems)
    return binary
