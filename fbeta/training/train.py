"""One fit, from the caller's data to a model."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fbeta import findings
from fbeta.data.given import Given
from fbeta.errors import ConvergenceWarning, DataNotice, InputError
from fbeta.findings import Finding
from fbeta.metrics import MEASURES
from fbeta.predict.classes import favouring_rare_classes
from fbeta.predict.config import Config
from fbeta.predict.decision import Decision, Rule, decide
from fbeta.predict.histogram import with_histograms
from fbeta.predict.model import BinaryModel, Model, Route
from fbeta.predict.relevances import with_relevances
from fbeta.runtime import notices, progress, threads
from fbeta.selection.base import Choice
from fbeta.svm.fit import Fit
from fbeta.training import classes
from fbeta.training.dependence import TESTED_CLASSES, find_units, gate_of, on_new_units, undeclared
from fbeta.training.diagnose import diagnose, note_mistakes
from fbeta.training.encode import Encoded, declaring, encode
from fbeta.training.leaving import leave_out, leave_out_later
from fbeta.training.monotone import directions
from fbeta.training.offsets import Candidate
from fbeta.training.plan import Planned, plan_for
from fbeta.training.private import finding_of_people, without_people
from fbeta.training.problems import Problems, score_texts
from fbeta.training.repeats import with_repeats
from fbeta.training.select import select
from fbeta.training.settle import Method, settle
from fbeta.training.table import read_table
from fbeta.units.proposals import KINDS


class Trained(NamedTuple):
    """A model, its data, each class's choice and fit, and the warnings on the way.

    Only the largest classes keep their fit, since each holds matrices of its centres.
    """

    model: Model
    data: Encoded
    choices: list[Choice]
    fits: dict[int, Fit]
    warnings: list[Warning]

    def noting(self, *found: Finding) -> "Trained":
        return self._replace(model=replace(self.model, findings=(*self.model.findings, *found)))


def train(config: Config, given: Given, levels: Mapping[str, Counter[str]] | None = None) -> Model:
    """A machine for each class against the rest, and further ones for rows of new units.

    If the rows are a sample, ``levels`` are as in `Table`.
    """
    with findings.kept() as found:
        table = read_table(given, config)
        table = replace(table, X=replace(table.X, levels=levels)) if levels else table
        method = settle(config, table)
        table, people = without_people(table, method)
        trained = _train(config, partial(encode, table, method), method)
        trained = trained.noting(*(finding_of_people(one, trained.model) for one in people))
        for kind in KINDS if method.finds_units else ():
            trained = _allowing_for(kind, trained, method)
        notices.warn(*trained.warnings, *(one.warning() for one in trained.model.findings))
    if given.groups is not None and (given.times is not None or people):
        found.append(findings.finding("groups"))  # A refit cannot tell this from the units.
    return replace(trained.model, findings=(*found, *findings.weighting(table.weight)))


def _train(
    config: Config, encoded: Callable[[], Encoded], method: Method, earlier: Sequence[Choice] = ()
) -> Trained:
    with notices.collected() as warnings:
        data = find_units(encoded(), method)
        note_mistakes(data, method)
        problems = Problems(*score_texts(data, method), method, method.recipes)
        choice_for, choices, fits = select(problems, earlier), {}, dict[int, Fit]()
        largest = np.argsort(-problems.data.indicators.std(axis=0), kind="stable")[:TESTED_CLASSES]

        def train_class(place: int) -> BinaryModel:
            planned = plan_for(choice_for(place), method)
            choices[place] = replace(planned.choice, fit=None)
            if planned.fit and place in largest:
                fits[place] = planned.fit
            return fit_class(planned, problems, method.rule)

        model = joined(config, problems, each_class(train_class, problems))
        model = finished(with_repeats(model, problems.data), problems)
    return Trained(
        model,
        problems.data,
        [choices[k] for k in sorted(choices)],
        dict(sorted(fits.items())),
        warnings,
    )


def _allowing_for(kind: str, first: Trained, method: Method) -> Trained:
    """If the fit memorises units of this kind, add a second fit for rows of new ones.

    That needs a gate, which tells such rows. Without one the first fit stays, and only its
    estimate is qualified; unless the units are people, whom the model must not know.
    """
    model, data = first.model, first.data
    if kind in ("dates", "row order") and data.units.periods:
        return first
    if not (proposal := undeclared(kind, data, first.fits, model)):
        return first
    if not method.acts_on_units:
        warning = findings.finding("dependent rows", *proposal.columns, sign=kind)
        return (
            first if warning.kind in [one.kind for one in model.findings] else first.noting(warning)
        )
    change = data.proposals.change(kind, proposal.columns)
    gate, before = gate_of(change, model, data, directions(data, method)), model.estimate()
    if gate or change.people:
        with suppress(InputError):  # Too little is left, of the units or of the columns.
            earlier = first.choices if change.groups is None else ()
            second = _train(model.config, partial(declaring, data, change, method), method, earlier)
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


def _warnings(first: Trained, second: Trained, by_group: bool) -> list[Warning]:
    """What the first fit said of the data, and the warnings of the fit that gives the estimate.

    If the second fit is only for unseen groups, it is no fault that it has little skill.
    """
    of_data = [one for one in first.warnings if isinstance(one, DataNotice)]
    serious = ConvergenceWarning if by_group else Warning
    of_fit = [
        k for k in second.warnings if isinstance(k, serious) and not isinstance(k, DataNotice)
    ]
    return [*(first.warnings if by_group else of_data), *of_fit]


def fit_class(
    planned: Planned, problems: Problems, rule: Rule, more: Sequence[Candidate] = ()
) -> BinaryModel:
    """Train one class's machine, leave its rows out, and apply the rule to their values."""
    choice, fit, method = planned.choice, planned.fit, problems.method
    if fit is None:
        return classes.constant(choice.problem, rule)
    if (
        method.plain
        and method.keeps_rows
        and rule.threshold is not None
        and not planned.is_approximate
    ):
        left_out, decision = leave_out_later(choice, method), Decision(rule, None, rule.threshold)
        machine, values = fit.machine(), fit.values
    else:
        progress.stage("estimating")
        machine, known = leave_out(choice, fit, problems, more)
        left_out, decision = lambda: known, decide(known, rule)
        values = known.values if decision.calibration and decision.calibration.slope else fit.values
        decision = classes.of_single_example(fit, decision)
    worst_residual = max(fit.worst_residual, choice.worst_residual)
    binary = BinaryModel(
        machine, decision, left_out, planned.name, choice.selection, worst_residual, fit.iterations
    )
    diagnose(choice, fit, binary, values, problems)
    return binary


def each_class(work: Callable[[int], BinaryModel], problems: Problems) -> list[BinaryModel]:
    """Side by side. With several classes, a finding names its own."""

    def noted(place: int) -> tuple[BinaryModel, list[Warning]]:
        with threads.limit(threads.budget()), notices.collected() as found:
            return work(place), found

    done = threads.each(noted, range(len(problems)))
    for title, (_, warnings) in zip(problems.data.table.labels.titles, done, strict=True):
        notices.warn(*(findings.of_class(w, title) if len(done) > 1 else w for w in warnings))
    return [binary for binary, _ in done]


def joined(config: Config, problems: Problems, binaries: Sequence[BinaryModel]) -> Model:
    data = problems.data
    model = Model(
        config,
        data.schema,
        data.table.labels,
        tuple(binaries),
        gains=np.ones(len(binaries)),
        profile=data.profile(problems.views[0].rows.origin),
        training_rows=len(data.table.weight),
        copies=np.vstack([data.twins.copies(), data.table.copies]),
    )
    return classes.comparable(model, data) if model.competing else model


def finished(model: Model, problems: Problems) -> Model:
    """With the steps that need every class's final left-out values."""
    data = problems.data
    model = favouring_rare_classes(model) if model.competing else model
    if data.schema.private:
        rows = np.asarray(model.binaries[0].left_out().rows)
        model = with_histograms(model, data.subjects(True).take(rows))
    return with_relevances(model, data.X, data.used, data.classes, data.weight)
