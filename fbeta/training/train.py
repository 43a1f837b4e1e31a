"""The steps of a fit, from the caller's data to a model. A refit shares those from `fit_model`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fbeta.data import findings
from fbeta.data.encoding import encoding_for
from fbeta.data.findings import Finding
from fbeta.data.labels import Given, without_rare_weights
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
from fbeta.training.proposals import KINDS, Declaration
from fbeta.training.repeats import with_repeats
from fbeta.training.settle import Settings, check_compatible, settle
from fbeta.training.svms import FinalFit, learn_kernel, train_class

#: The log odds against a class that could not be estimated, on a typical row. They are so large
#: that any other class outscores it there.
_UNESTIMATED_LOG_ODDS = 100.0


class TrainingRun(NamedTuple):
    """A model, together with what is needed to test it for undeclared units."""

    model: Model
    data: EncodedData
    choices: Sequence[Choice]
    #: By class. Only the largest classes keep their fit, since a fit holds large matrices.
    fits: dict[int, Fit]
    warnings: Sequence[Warning] = ()

    def noting(self, *found: Finding) -> "TrainingRun":
        return self._replace(model=replace(self.model, findings=(*self.model.findings, *found)))


class ClassJob(NamedTuple):
    """The work of one thread: how to train one class, and how to set its threshold."""

    train: Callable[[], FinalFit]
    rule: Rule
    #: Candidates for offsets that were summed over more rows than the problem has.
    offsets: Sequence[Candidate] = ()


def train(config: Config, given: Given, levels: Mapping[str, Counter[str]] | None = None) -> Model:
    """Train an SVM for each class against the rest, and again if it memorises undeclared units.

    If the rows are a sample, ``levels`` has the whole table's counts, as in `Table`.
    """
    with findings.kept() as found:
        table = read_table(given, config)
        if levels:
            table = replace(table, X=replace(table.X, levels=levels))
        settings = settle(config, table)
        check_compatible(settings, table)
        table, people = without_people(table, settings)
        weight = without_rare_weights(table.weight, table.units, not settings.keeps_rows)
        run = _train_once(config, settings, replace(table, weight=weight))
        run = run.noting(*(finding_of_people(one, run.model) for one in people))
        for kind in KINDS if settings.finds_units else ():
            proposal = undeclared(kind, run.data, run.fits, run.model)
            if proposal and settings.acts_on_units:
                units = run.data.proposals.declaration(kind, proposal.columns)
                run = _train_again(run, settings, kind, units) or _widen_interval(run, kind, units)
            elif proposal and all(one.kind != "dependent rows" for one in run.model.findings):
                run = run.noting(findings.finding("dependent rows", *proposal.columns, sign=kind))
        notices.warn(*run.warnings, *(one.warning() for one in run.model.findings))
    if given.groups is not None and (given.times is not None or people):
        found.append(findings.finding("groups"))  # A refit could not tell this from the units.
    return replace(run.model, findings=(*found, *findings.weighting(weight)))


def _train_once(
    config: Config, settings: Settings, table: LabelledData, earlier: TrainingRun | None = None
) -> TrainingRun:
    """Fit one model. It reuses the encoding and the kernel of an ``earlier`` fit of these rows."""
    with notices.collected() as warnings:
        if earlier:
            data = earlier.data.with_table(table)
        else:
            data = encode(table, settings.recipe, settings.texts)
        data = find_units(data, settings)
        note_mistakes(data, settings)
        problems = ClassProblems(*score_texts(data, settings), settings, settings.recipes)
        learned = learn_kernel(problems, earlier.choices if earlier else ())
        jobs = [
            ClassJob(partial(train_class, problems, place, learned.get(place)), settings.rule)
            for place in range(len(problems))
        ]
        return fit_model(config, problems, jobs)._replace(warnings=warnings)


def _train_again(
    first: TrainingRun, settings: Settings, kind: str, units: Declaration
) -> TrainingRun | None:
    """Train as if the units had been declared. A gate sends rows of known ones to the first fit.

    Without a gate there is no second fit, unless the units are people, whom a model must not know.
    """
    model, data = first.model, first.data
    gate = gate_of(units, model, data, directions(data, settings))
    if not (gate or units.people):
        return None
    # New groups may remove columns and levels, and then nothing can be reused.
    earlier = first if units.groups is None else None
    try:
        second = _train_once(model.config, settings, data.table.declaring(units), earlier)
    except InputError:  # Too few units or columns are left.
        return None
    figures = {"before": model.estimate().fbeta, "after": second.model.estimate().fbeta}
    acted = findings.finding(kind, *units.columns, **figures, routed=bool(gate))
    routed = replace(second.model, route=Route(gate, model) if gate else None)
    if gate and units.times is None:
        # The second fit only serves unseen groups, so it is no fault if it has little skill.
        warnings = [*first.warnings]
        warnings += [one for one in second.warnings if isinstance(one, ConvergenceWarning)]
    else:
        warnings = [one for one in first.warnings if isinstance(one, DataNotice)]
        warnings += [one for one in second.warnings if not isinstance(one, DataNotice)]
    return second._replace(model=routed, warnings=warnings).noting(*model.findings, acted)


def _widen_interval(run: TrainingRun, kind: str, units: Declaration) -> TrainingRun:
    """Keep the fit, but note how far the lower end of each interval falls for new units."""
    left_out = run.data.table.declaring(units).units.take(run.data.used)
    before, after = run.model.estimate(), on_new_units(left_out, run.fits, run.model)
    falls = {
        name: max(0.0, before.interval(measure=name)[0] - after.interval(measure=name)[0])
        for name in MEASURES
    }
    figures = {"before": before.fbeta, "after": after.fbeta, "falls": falls}
    return run.noting(Finding(kind, units.columns, figures)) if after.fbeta < before.fbeta else run


def fit_model(config: Config, problems: ClassProblems, jobs: Sequence[ClassJob]) -> TrainingRun:
    """Train the classes in parallel, and join them in a model."""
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
        profile=data.profile(problems.unlabelled[0].rows.origin),
        training_rows=len(data.table.weight),
        copies=np.vstack([data.duplicates.copies(), data.table.copies]),
    )
    model = with_repeats(_on_one_scale(model, data) if model.competing else model, data)
    if model.competing:
        model = favouring_rare_classes(model)
    if problems.is_private:
        rows = np.asarray(model.binaries[0].left_out().rows)
        model = with_histograms(model, problems.subjects.take(rows))
    model = with_relevances(model, data.X, data.used, data.classes, data.weight)
    return TrainingRun(model, data, choices, {place: fit for place, fit in enumerate(fits) if fit})


def _run(
    problems: ClassProblems, work: tuple[ClassJob, bool]
) -> tuple[BinaryModel, Choice, Fit | None, list[Warning]]:
    job, keeps_fit = work
    with threads.limit(threads.budget()), notices.collected() as warnings:
        final = job.train()
        binary = _binary_model(final, problems, job)
    return binary, replace(final.choice, fit=None), final.fit if keeps_fit else None, warnings


def _binary_model(final: FinalFit, problems: ClassProblems, job: ClassJob) -> BinaryModel:
    """Compute one class's left-out values, and set its threshold on them."""
    choice, fit, settings, rule = final.choice, final.fit, problems.settings, job.rule
    if fit is None:  # Every row has this label, or none has.
        labels = choice.problem.left_out(choice.problem.y)
        constant = final.machine(problems.is_private)
        return BinaryModel(constant, Decision(rule, None, 0.0), lambda: labels, "exact", None)
    is_exact = settings.keeps_rows and not final.is_approximate
    if settings.all_given and is_exact and rule.threshold is not None:
        left_out = _leave_out_later(choice, settings)
        decision = Decision(rule, None, rule.threshold)
        machine, values = final.machine(problems.is_private), fit.values
    else:
        progress.stage("estimating")
        machine, known = _leave_out(final, fit, problems, job.offsets)
        left_out, decision = lambda: known, decide(known, rule)
        is_informative = decision.calibration and decision.calibration.slope
        values = known.values if is_informative else fit.values
        if not is_informative and fit.problem.rare.sum() <= TOO_FEW and rule.threshold is None:
            # Leaving out the only example of a class says nothing about the SVM that has it.
            in_sample = decide(fit.problem.left_out(values), rule)
            decision = replace(decision, threshold=in_sample.threshold)
    worst_residual = max(fit.worst_residual, choice.worst_residual)
    binary = BinaryModel(
        machine, decision, left_out, final.plan, choice.selection, worst_residual, fit.iterations
    )
    diagnose(choice, fit, binary, values, problems)
    return binary


def _leave_out(
    final: FinalFit, fit: Fit, problems: ClassProblems, more_offsets: Sequence[Candidate]
) -> tuple[Machine, LeftOut]:
    """Return the machine with any offsets, and its left-out values less the selection bias."""
    choice, criterion = final.choice, problems.settings.strategy.criterion
    folds = criterion.folds if isinstance(criterion, CrossValidation) else validation.FOLDS
    exact = isinstance(criterion, LeaveOneOut)
    left_out = choice.left_out or validation.leave_out(fit, exact, folds)
    # The bias and the values are rounded, since more digits would only enlarge the model's file.
    bias = np.round(choice.selection_bias() * 1024) / 1024 if choice.selection_bias else None
    values = left_out.values if bias is None else left_out.values - bias
    left_out = replace(left_out, values=values, selection_bias=bias)
    levels, left_out = offsets(left_out, [*more_offsets, *problems.offset_candidates(fit.problem)])
    machine = final.machine(problems.is_private)
    machine = Sum((machine, *levels)) if levels else machine
    dtype = np.promote_types(fit.problem.rows.read(slice(1)).dtype, np.float32)
    values = left_out.values.astype(dtype).astype(float)
    ties = _ties(machine, fit.problem, problems.data.equal_sets)
    return machine, replace(left_out, values=values, ties=ties)


def _ties(machine: Machine, problem: Task, equal_sets: Array | None) -> Ties | None:
    """Return the machine's value for each row that many other rows equal."""
    if equal_sets is None:
        return None
    _, first, place, sizes = np.unique(
        equal_sets, return_index=True, return_inverse=True, return_counts=True
    )
    if not (large := sizes >= max(5, len(equal_sets) / 500)).any():
        return None
    values = np.full(len(sizes), np.nan)
    values[large] = machine.values_on(problem.rows.take(first[large]))
    return Ties(values[place])


def _leave_out_later(choice: Choice, settings: Settings) -> Callable[[], LeftOut]:
    """Defer the left-out values. The rows are copied, since the caller may change them."""
    problem, rows = choice.problem, choice.problem.rows
    source = encoding_for(problem.metric).copied(rows.source, rows.index)
    copied = replace(problem, rows=Rows(source, np.arange(len(rows)), rows.embed, rows.origin))
    grouped, workspace = settings.config.duplicates == "auto", settings.workspace()
    return cache(partial(solve_and_leave_out, copied, choice.theta, workspace, grouped, rows.index))


def _on_one_scale(model: Model, data: EncodedData) -> Model:
    """Scale each class's margin by the slope of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries = list(model.binaries)
    gains = np.array([binary.outlook.calibration.slope for binary in binaries], float)
    for place, binary in enumerate(binaries):
        if not is_estimated(binary):
            values = binary.machine.values_on(Rows(data.X, data.used))
            threshold = (values.max() + values[~binary.left_out().positive].max()) / 2
            binaries[place] = binary.cut_at(threshold)
            gains[place] = _UNESTIMATED_LOG_ODDS / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)
