"""One fit, from the caller's data to a model."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fbeta.data import findings
from fbeta.data.findings import Finding
from fbeta.data.labels import Given
from fbeta.errors import ConvergenceWarning, DataNotice, InputError
from fbeta.metrics import MEASURES
from fbeta.model.config import Config
from fbeta.model.model import Model, Route
from fbeta.runtime import notices
from fbeta.selection.base import Choice
from fbeta.selection.validation import Fit
from fbeta.training.dependence import find_units, gate_of, on_new_units, undeclared
from fbeta.training.diagnose import note_mistakes
from fbeta.training.encode import Encoded, Labelled, encode, read_table
from fbeta.training.final import Final, final_fit
from fbeta.training.monotone import directions
from fbeta.training.pipeline import ClassJob, fit_model
from fbeta.training.private import finding_of_people, without_people
from fbeta.training.problems import Problems, score_texts
from fbeta.training.select import choose, learn_kernel
from fbeta.training.settle import Method, settle
from fbeta.training.units.proposals import KINDS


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
        trained = _train(config, method, table)
        trained = trained.noting(*(finding_of_people(one, trained.model) for one in people))
        for kind in KINDS if method.finds_units else ():
            trained = _allowing_for(kind, trained, method)
        notices.warn(*trained.warnings, *(one.warning() for one in trained.model.findings))
    if given.groups is not None and (given.times is not None or people):
        found.append(findings.finding("groups"))  # A refit cannot tell this from the units.
    return replace(trained.model, findings=(*found, *findings.weighting(table.weight)))


def _final_fit(problems: Problems, place: int, learned: Mapping[int, Choice]) -> Final:
    return final_fit(choose(problems, place, learned), problems)


def _train(
    config: Config, method: Method, table: Labelled, earlier: Trained | None = None
) -> Trained:
    """Fit one model. It reuses the encoding and the kernel of an ``earlier`` fit of these rows."""
    with notices.collected() as warnings:
        data = (
            earlier.data.with_table(table)
            if earlier
            else encode(table, method.recipe, method.texts)
        )
        data = find_units(data, method)
        note_mistakes(data, method)
        problems = Problems(*score_texts(data, method), method, method.recipes)
        learned = learn_kernel(problems, earlier.choices if earlier else ())
        jobs = [
            ClassJob(partial(_final_fit, problems, place, learned), method.rule)
            for place in range(len(problems))
        ]
        model, choices, fits = fit_model(config, problems, jobs)
    return Trained(model, problems.data, choices, fits, warnings)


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
            # New groups may take columns and levels away, so then nothing can be reused.
            earlier = first if change.groups is None else None
            second = _train(model.config, method, data.table.declaring(change), earlier)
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
