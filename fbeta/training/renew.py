"""A model trained again on another table, so that as little changes as the rows allow."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fbeta import findings
from fbeta.data.frames import filled_cells
from fbeta.data.given import Given
from fbeta.data.labels import as_labels, distinct
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema
from fbeta.data.subjects import LEAST
from fbeta.errors import InputError
from fbeta.predict.machines import Curves, Expansion
from fbeta.predict.machines.expansion import references
from fbeta.predict.model import BinaryModel, Model, Route
from fbeta.predict.profile import Profile
from fbeta.predict.relevances import with_relevances
from fbeta.runtime.checks import listing
from fbeta.selection.base import Choice
from fbeta.svm.centres import Kept
from fbeta.svm.features import Features
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.encode import Encoded
from fbeta.training.gates import gate_of
from fbeta.training.leaks import note_mistakes
from fbeta.training.monotone import directions
from fbeta.training.plan import Planned
from fbeta.training.problems import Problems
from fbeta.training.refit import by_plan, data_like, refit, require_same_units
from fbeta.training.settle import Method
from fbeta.training.texts import score_texts

#: If this share of the rows is old, so are the centres and the typical rows.
_MOSTLY = 0.5
#: The actions of the findings that stay true of the new model.
_LASTING = ("left out", "used as text", "used as categories", "pooled", "times", "groups")


def _planned(seen: float, old: BinaryModel, problem: BinaryProblem, problems: Problems) -> Planned:
    """The kernel has ``seen`` a share of the rows, and so much of its selection bias remains."""
    svm = old.machine.main
    on_averages = problem.is_on_averages and old.plan != "cells" and np.ptp(problem.y)
    if seen > _MOSTLY and on_averages and isinstance(svm, Expansion):
        problem = replace(problem, curves=_like(old, problem.curves))
        features = Features(problem, svm.theta, Kept(svm.vectors))
        fit = PrimalFit(problem, svm.theta, features, old.machine.values_on(problem.rows))
        planned = Planned(Choice(problem, svm.theta, old.selection), old.plan, fit)
    else:
        planned = by_plan(old, problem, problems)
    if (bias := old.in_training().mean_bias()) is None:
        return planned
    side = (problem.y > 0).astype(int)
    choice = replace(planned.choice, selection_bias=lambda: seen * bias[side])
    return planned._replace(choice=choice)


def _like(old: BinaryModel, new: Curves | None) -> Curves | None:
    """On the old knots, if there are as many."""
    for curves in (own for own in old.machine.summands if isinstance(own, Curves)):
        if new and np.array_equal(new.factors, curves.factors):
            return replace(curves, weights=new.weights)
    return new


def _variation(profile: Profile | None) -> dict[str, int]:
    """By column, the number of rows that differ from its commonest value."""
    summaries = profile.summaries() if profile else {}
    return {name: own.rows - max([own.missing, *own.counts]) for name, own in summaries.items()}


def _checked(model: Model, given: Given, reader: Schema) -> tuple[Encoded, Method]:
    """As `data_like`, but refuse data of which a refit would ignore some part."""
    anew, kinds = "train anew with fit (or without --like)", {one.kind for one in model.findings}
    if given.sample_weight is None and kinds & {"weights", "class weights"}:
        raise InputError(f"the model was trained with weights: give sample_weight, or {anew}")
    if given.groups is None and "groups" in kinds:
        raise InputError(f"the model was trained with groups: give groups=, or {anew}")
    if model.labels.kind in ("binary", "multiclass") and np.ndim(given.y):
        found = distinct(as_labels(np.ravel(given.y)))[0].tolist()
        if unknown := [label for label in found if label not in model.labels.classes.tolist()]:
            raise InputError(f"the model has no class {listing(unknown)}: {anew}")
    data, method = data_like(model, given, reader)
    require_same_units(model, data)
    for name, own, side in zip(model.labels.titles, model.binaries, data.indicators.T, strict=True):
        if np.ptp(1 * side) > np.ptp(1 * own.in_training().positive):
            raise InputError(f"the label {name!r} was constant, and is no longer: {anew}")
    filled = filled_cells(data.table.X)
    if lost := [k for one in model.found_units for k in one.columns if filled.get(k) == 0]:
        raise InputError(f"the model needs the column(s) {listing(lost)}: give them, or {anew}")
    old = {} if sparse.issparse(data.X) else _variation(model.profile)
    old |= {one.columns[0]: 0 for one in model.findings if one.kind == "empty"}
    if flat := [name for name, rows in old.items() if rows < LEAST]:
        new = filled | _variation(data.profile(None))
        # The counts are of a sample, so a value that is merely rare must not raise an alarm.
        if alive := [name for name in flat if new.get(name, 0) >= LEAST * (2 + old[name])]:
            raise InputError(f"column {listing(alive)} was constant, and is no longer: {anew}")
    return data, method


def _renewed(model: Model, given: Given, reader: Schema) -> tuple[Model, Problems]:
    data, method = _checked(model, given, reader)
    profile, kernel = model.profile, model.fitted_kernel(model.binaries[0])
    seen = profile.sketch.overlap(Rows(data.X, data.used)) if profile else 0.0
    note_mistakes(data, method)
    source = {name: getattr(data.table.origin, name) for name in ("name", "size", "sha256")}
    data = replace(data, schema=replace(data.schema, origin=replace(reader.origin, **source)))
    problems = Problems(*score_texts(data, method), method, [kernel])
    new = replace(refit(model, problems, partial(_planned, seen)), findings=())
    if profile and new.profile and seen > _MOSTLY and model.schema.private:
        typical = profile.typical
        if len(model.binaries) == 1:  # Reasons then compare with the same reference rows.
            typical = references(typical, model.only().machine.values(typical, new=False))
        new = replace(new, profile=replace(new.profile, typical=typical))
        new = with_relevances(new, problems.data.X, data.used, data.classes, data.weight)
    return new, problems


def _with_route(model: Model, new: Model, first: Model, problems: Problems) -> Model:
    """The ``first`` fit answers what is now known. The last finding of units says what that is."""
    data: Encoded = problems.data
    found = model.found_units[-1]
    change = data.proposals.change(found.kind, found.columns)
    gate = gate_of(change, first, data, directions(data, problems.method))
    figures = {
        "before": first.estimate().fbeta,
        "after": new.estimate().fbeta,
        "routed": bool(gate),
    }
    noted = tuple(replace(one, figures=figures) if one is found else one for one in new.findings)
    return replace(new, route=Route(gate, first) if gate else None, findings=noted)


def _each_fit(model: Model, given: Given, reader: Schema) -> tuple[Model, Problems]:
    new, problems = _renewed(model, given, reader)
    # What was found of the columns and the units stays, since they do.
    lasting = tuple(one for one in model.findings if one.action in _LASTING or one.falls)
    new = replace(new, findings=(*lasting, *findings.weighting(problems.data.table.weight)))
    if model.route:
        new = _with_route(model, new, *_each_fit(model.route.model, given, reader))
    return new, problems


def renewed(model: Model, given: Given) -> Model:
    """With the model's columns, kernel and rules."""
    with findings.kept() as found:
        new = _each_fit(model, given, model.reader)[0]
    noted = {str(one): one for one in (*new.findings, *found)}
    return replace(new, findings=tuple(noted.values()))
