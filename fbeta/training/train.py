"""One fit, from the caller's data to a model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fbeta.data import findings
from fbeta.data.encoding import encoding_for
from fbeta.data.findings import Finding
from fbeta.data.labels import Given
from fbeta.errors import ConvergenceWarning, DataNotice, InputError
from fbeta.metrics import MEASURES
from fbeta.model.config import Config
from fbeta.model.decision import Decision, Rule, decide
from fbeta.model.explain import with_relevances
from fbeta.model.histogram import with_histograms
from fbeta.model.machines import Machine, Sum
from fbeta.model.model import BinaryModel, Model, Route, solve_and_leave_out
from fbeta.model.recut import TOO_FEW, favouring_rare_classes, is_estimated
from fbeta.runtime import notices, progress, threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.selection import validation
from fbeta.selection.base import Choice
from fbeta.selection.criteria import CrossValidation, LeaveOneOut
from fbeta.selection.left_out import LeftOut, Ties
from fbeta.selection.validation import Fit, Task
from fbeta.training.dependence import TESTED_CLASSES, find_units, gate_of, on_new_units, undeclared
from fbeta.training.diagnose import diagnose, note_mistakes
from fbeta.training.encode import EncodedData, LabelledData, encode, read_table
from fbeta.training.monotone import directions
from fbeta.training.offsets import Candidate, offsets
from fbeta.training.private import finding_of_people, without_people
from fbeta.training.problems import ClassProblems, score_texts
from fbeta.training.proposals import KINDS
from fbeta.training.repeats import with_repeats
from fbeta.training.settle import Settings, settle
from fbeta.training.svms import FinalFit, choose, final_fit, learn_kernel


class TrainingRun(NamedTuple):
    """A model, its data, each class's choice and fit, and the warnings on the way.

    Only the largest classes keep their fit, since each holds matrices of its centres.
    """

    model: Model
    data: EncodedData
    choices: list[Choice]
    fits: dict[int, Fit]
    warnings: list[Warning]

    def noting(self, *found: Finding) -> "TrainingRun":
        return self._replace(model=replace(self.model, findings=(*self.model.findings, *found)))


def train(config: Config, given: Given, levels: Mapping[str, Counter[str]] | None = None) -> Model:
    """A machine for each class against the rest, and further ones for rows of new units.

    If the rows are a sample, ``levels`` are as in `Table`.
    """
    with findings.kept() as found:
        table = read_table(given, config)
        table = replace(table, X=replace(table.X, levels=levels)) if levels else table
        settings = settle(config, table)
        table, people = without_people(table, settings)
        trained = _train(config, settings, table)
        trained = trained.noting(*(finding_of_people(one, trained.model) for one in people))
        for kind in KINDS if settings.finds_units else ():
            trained = _allowing_for(kind, trained, settings)
        notices.warn(*trained.warnings, *(one.warning() for one in trained.model.findings))
    if given.groups is not None and (given.times is not None or people):
        found.append(findings.finding("groups"))  # A refit cannot tell this from the units.
    return replace(trained.model, findings=(*found, *findings.weighting(table.weight)))


def _final_fit(problems: ClassProblems, place: int, learned: Mapping[int, Choice]) -> FinalFit:
    return final_fit(choose(problems, place, learned), problems)


def _train(
    config: Config, settings: Settings, table: LabelledData, earlier: TrainingRun | None = None
) -> TrainingRun:
    """Fit one model. It reuses the encoding and the kernel of an ``earlier`` fit of these rows."""
    with notices.collected() as warnings:
        data = (
            earlier.data.with_table(table)
            if earlier
            else encode(table, settings.recipe, settings.texts)
        )
        data = find_units(data, settings)
        note_mistakes(data, settings)
        problems = ClassProblems(*score_texts(data, settings), settings, settings.recipes)
        learned = learn_kernel(problems, earlier.choices if earlier else ())
        jobs = [
            ClassJob(partial(_final_fit, problems, place, learned), settings.rule)
            for place in range(len(problems))
        ]
        model, choices, fits = fit_model(config, problems, jobs)
    return TrainingRun(model, problems.data, choices, fits, warnings)


def _allowing_for(kind: str, first: TrainingRun, settings: Settings) -> TrainingRun:
    """If the fit memorises units of this kind, add a second fit for rows of new ones.

    That needs a gate, which tells such rows. Without one the first fit stays, and only its
    estimate is qualified; unless the units are people, whom the model must not know.
    """
    model, data = first.model, first.data
    if kind in ("dates", "row order") and data.units.periods:
        return first
    if not (proposal := undeclared(kind, data, first.fits, model)):
        return first
    if not settings.acts_on_units:
        warning = findings.finding("dependent rows", *proposal.columns, sign=kind)
        return (
            first if warning.kind in [one.kind for one in model.findings] else first.noting(warning)
        )
    change = data.proposals.change(kind, proposal.columns)
    gate, before = gate_of(change, model, data, directions(data, settings)), model.estimate()
    if gate or change.people:
        with suppress(InputError):  # Too little is left, of the units or of the columns.
            # New groups may take columns and levels away, so then nothing can be reused.
            earlier = first if change.groups is None else None
            second = _train(model.config, settings, data.table.declaring(change), earlier)
            figures = {"before": before.fbeta, "after": second.model.estimate().fbeta}
            acted = findings.finding(kind, *change.columns, **figures, routed=bool(gate))
            routed = replace(second.model, route=Route(gate, model) if gate else None)
            warnings = _warnings(first, second, by_group=bool(gate) and change.times is None)
            return second._replace(model=routed, warnings=warnings).noting(*model.findings, acted)
    after = on_new_units(data.table.declaring(change).units.take(data.used), first.fits, model)
    falls = {
        k: max(0.0, before.interval(measure=k)[0] - after.interval(measure=k)[0]) for k in MEASURES
    }
    figures = {"before": before.fbeta, "after": after.fbeta, "falls": falls}
    return (
        first.noting(Finding(kind, change.columns, figures))
        if after.fbeta < before.fbeta
        else first
    )


def _warnings(first: TrainingRun, second: TrainingRun, by_group: bool) -> list[Warning]:
    """What the first fit said of the data, and the warnings of the fit that gives the estimate.

    If the second fit is only for unseen groups, it is no fault that it has little skill.
    """
    of_data = [one for one in first.warnings if isinstance(one, DataNotice)]
    serious = ConvergenceWarning if by_group else Warning
    of_fit = [
        k for k in second.warnings if isinstance(k, serious) and not isinstance(k, DataNotice)
    ]
    return [*(first.warnings if by_group else of_data), *of_fit]


class ClassJob(NamedTuple):
    """How to train one class."""

    final_fit: Callable[[], FinalFit]
    rule: Rule
    #: Candidates for offsets that know more rows than the problem has.
    offsets: Sequence[Candidate] = ()


def fit_model(
    config: Config, problems: ClassProblems, jobs: Sequence[ClassJob]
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
    model = with_repeats(comparable(model, data) if model.competing else model, data)
    model = favouring_rare_classes(model) if model.competing else model
    if problems.is_private:
        rows = np.asarray(model.binaries[0].left_out().rows)
        model = with_histograms(model, problems.subjects.take(rows))
    model = with_relevances(model, data.X, data.used, data.classes, data.weight)
    return model, list(choices), {place: fit for place, fit in enumerate(fits) if fit}


def _run(
    problems: ClassProblems, work: tuple[ClassJob, bool]
) -> tuple[BinaryModel, Choice, Fit | None, list[Warning]]:
    job, keeps_fit = work
    with threads.limit(threads.budget()), notices.collected() as warnings:
        binary = _binary_model(final := job.final_fit(), problems, job)
    return binary, replace(final.choice, fit=None), final.fit if keeps_fit else None, warnings


def _leave_out(
    final: FinalFit, fit: Fit, problems: ClassProblems, more: Sequence[Candidate]
) -> tuple[Machine, LeftOut]:
    """The machine with any offsets, and its left-out values less the search's selection bias."""
    choice, criterion = final.choice, problems.settings.strategy.criterion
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


def _leave_out_later(choice: Choice, settings: Settings) -> Callable[[], LeftOut]:
    """For a fit that selects nothing. It copies the rows, since the caller's may change."""
    problem, rows = choice.problem, choice.problem.rows
    source = encoding_for(problem.metric).copied(rows.source, rows.index)
    copied = replace(problem, rows=Rows(source, np.arange(len(rows)), rows.embed, rows.origin))
    grouped = settings.config.duplicates == "auto"
    return cache(
        partial(
            solve_and_leave_out, copied, choice.theta, settings.workspace(), grouped, rows.index
        )
    )


def _binary_model(final: FinalFit, problems: ClassProblems, job: ClassJob) -> BinaryModel:
    """Leave one class's rows out, and set its threshold on their values."""
    (choice, plan, fit, _), settings, rule = final, problems.settings, job.rule
    if fit is None:
        return constant(choice.problem, final.machine(), rule)
    if (
        settings.plain
        and settings.keeps_rows
        and rule.threshold is not None
        and not final.is_approximate
    ):
        left_out, decision = (
            _leave_out_later(choice, settings),
            Decision(rule, None, rule.threshold),
        )
        machine, values = final.machine(), fit.values
    else:
        progress.stage("estimating")
        machine, known = _leave_out(final, fit, problems, job.offsets)
        left_out, decision = lambda: known, decide(known, rule)
        values = known.values if decision.calibration and decision.calibration.slope else fit.values
        decision = of_single_example(fit, decision)
    worst_residual = max(fit.worst_residual, choice.worst_residual)
    binary = BinaryModel(
        machine, decision, left_out, plan, choice.selection, worst_residual, fit.iterations
    )
    diagnose(choice, fit, binary, values, problems)
    return binary


#: Log odds against such a class on a typical row, which no other class's bid falls below.
_DECISIVE = 100.0


def comparable(model: Model, data: EncodedData) -> Model:
    """The model with each margin on the scale of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries = list(model.binaries)
    gains = np.empty(len(model.binaries))
    for place, binary in enumerate(binaries):
        left_out = binary.left_out()
        gains[place] = binary.outlook.calibration.slope
        if not is_estimated(binary):
            values = binary.machine.values_on(Rows(data.X, data.used))
            threshold = (values.max() + values[~left_out.positive].max()) / 2
            binaries[place] = binary.cut_at(threshold)
            gains[place] = _DECISIVE / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)


def of_single_example(fit: Fit, decision: Decision) -> Decision:
    """Leaving out the only example of a class says nothing about the machine that has it."""
    informative = decision.calibration and decision.calibration.slope
    if informative or fit.problem.rare.sum() > TOO_FEW or decision.rule.threshold is not None:
        return decision
    trained = decide(fit.problem.left_out(fit.values), decision.rule)
    return replace(decision, threshold=trained.threshold)


def constant(problem: Task, machine: Machine, rule: Rule) -> BinaryModel:
    """The model of a label that every row has, or none."""
    left_out = problem.left_out(problem.y)
    return BinaryModel(machine, Decision(rule, None, 0.0), lambda: left_out, "exact", None)
