"""Training a model again with its own schema and kernel, on its own rows or on new ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fbeta.data import findings
from fbeta.data.frames import filled_cells
from fbeta.data.known_rows import occur_in
from fbeta.data.labels import Given, without_rare_weights
from fbeta.data.schema import Schema
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.errors import InputError
from fbeta.model.config import Fitted
from fbeta.model.explain import with_relevances
from fbeta.model.machines import Curves, Expansion
from fbeta.model.machines.svms import references
from fbeta.model.model import BinaryModel, Model, Route
from fbeta.model.profile import Profile
from fbeta.model.recut import with_rules
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import listing
from fbeta.runtime.validation import as_labels, distinct
from fbeta.selection.base import Choice
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Centres, Features, PrimalFit
from fbeta.training.centres import dof_of
from fbeta.training.dependence import find_units, gate_of
from fbeta.training.diagnose import note_mistakes
from fbeta.training.encode import EncodedData, encode, read_table
from fbeta.training.monotone import directions
from fbeta.training.offsets import Candidate
from fbeta.training.problems import ClassProblems, score_texts
from fbeta.training.settle import Settings, settle
from fbeta.training.svms import FinalFit, final_fit, primal_machine
from fbeta.training.train import ClassJob, fit_model, train

#: A function that trains a class's SVM again, given the old one.
Retrainer = Callable[[BinaryModel, Task, ClassProblems], FinalFit]
#: If more than this share of the rows is old, a refit keeps the centres and the typical rows,
#: and a backtest keeps the kernel.
MOSTLY_OLD = 0.5
#: The actions of the findings that stay true of the new model.
_LASTING = ("left out", "used as text", "used as categories", "pooled", "times", "groups")


def data_like(
    model: Model, given: Given, reader: Schema, multiples: Array | float = 1.0
) -> tuple[EncodedData, Settings]:
    """Encode new data with the model's schema, in the units that its fit found.

    If the rows are a sample, ``multiples`` says how many rows each stands for.
    """
    kernel = model.fitted_kernel(model.binaries[0])
    config = replace(model.config, kernel=replace(kernel, schema=reader))
    table = read_table(given, config, model.labels)
    weight = without_rare_weights(table.weight, table.units, model.schema.private)
    table = replace(table, weight=weight * multiples)
    settings = replace(settle(model.settled_config, table), keeps_rows=not model.schema.private)
    data = find_units(encode(table, kernel, settings.texts), settings)
    for found in model.found_units:
        table = data.table.declaring(data.proposals.declaration(found.kind, found.columns))
        data = find_units(EncodedData.of(table, data.schema, data.X), settings)
    return data, settings


def problems_like(
    model: Model, given: Given, reader: Schema, multiples: Array | float = 1.0
) -> ClassProblems:
    """As `data_like`, and build one problem per class under the model's kernel."""
    data, settings = data_like(model, given, reader, multiples)
    return ClassProblems(data, data.X, settings, [model.fitted_kernel(model.binaries[0])])


def require_same_units(model: Model, data: EncodedData) -> None:
    """Refuse data in other units than the model's, unless those were single rows.

    A "different row" counts as a row, since equal rows are units only in a table that has many.
    """
    old, new = (
        unit.removeprefix("different ")
        for unit in (model.binaries[0].in_training().unit, data.units.noun)
    )
    if old not in (new, "row"):
        raise InputError(
            f"the model's estimate leaves out a {old} at a time, and this one would a {new}: "
            "pass groups and times as fit had them (--group, --time)"
        )


def require_trained_on(model: Model, problems: ClassProblems) -> None:
    """Refuse rows that lack some of those that the model remembers."""
    profile, data = model.profile, problems.data
    if profile is None or (model.is_compact and not model.schema.private):
        return
    if model.schema.private:
        same = profile.sketch.is_of(Rows(data.X, data.duplicates.rows))
    else:
        same = bool(occur_in(profile.typical, data.X).all())
    if not same:
        raise InputError("these are not the rows that the model was trained on: pass what fit had")


def _by_plan(old: BinaryModel, problem: Task, problems: ClassProblems) -> FinalFit:
    """Train with the old hyperparameters, by the plan that suits the new rows."""
    settings, seen = problems.settings, old.in_training()
    theta = dict(old.selection.best.parameters if old.selection else old.machine.main.theta)
    before = settings.positive_cost(seen.positive, seen.weight)
    now = settings.positive_cost(problem.y > 0, problems.data.weight)
    if before and now and "C" not in settings.strategy.fixed:
        theta["C"] *= (before / now) ** 0.5  # The search would have scaled it so.
    dof = dof_of(old.machine.main.size, len(seen.values))
    return final_fit(Choice(problem, theta, old.selection, dof_per_vector=dof), problems)


def refit(
    model: Model,
    problems: ClassProblems,
    retrain: Retrainer = _by_plan,
    more: Callable[[int], Sequence[Candidate]] = lambda place: (),
) -> Model:
    """Train the SVMs on the problems from `problems_like`, and apply the model's rules again.

    A class may have ``more`` candidates for offsets than its rows show.
    """
    jobs = []
    for place, old in enumerate(model.binaries):
        (problem,), svm = problems.candidates(place), old.machine.main
        problem = replace(problem.under(svm.metric), kernel=svm.kernel)
        train_one = partial(retrain, old, problem, problems)
        jobs.append(ClassJob(train_one, old.decision.rule, more(place)))
    return replace(fit_model(model.config, problems, jobs).model, findings=model.findings)


def exact_fit(model: Model, given: Given) -> ExactFit:
    """Solve the exact SVM at a two-class model's hyperparameters, given its data again."""
    theta, problems = model.only().machine.main.theta, problems_like(model, given, model.reader)
    require_trained_on(model, problems)
    (problem,) = problems.candidates(0)
    # A beta that was set after the fit only changes the scores, and not the costs of training.
    cost = problem.positive_cost or problem.beta**2
    problem = replace(problem, beta=model.beta, positive_cost=cost)
    return DualFit(problem, theta, problems.settings.workspace())


def _on_renewed_rows(
    seen: float, old: BinaryModel, problem: Task, problems: ClassProblems
) -> FinalFit:
    """Retrain on rows of which the kernel has ``seen`` a share. That share of its bias remains."""
    svm = old.machine.main
    on_averages = problems.selector.needs_centres and old.plan != "cells" and np.ptp(problem.y)
    if seen > MOSTLY_OLD and on_averages and isinstance(svm, Expansion):
        curves = _on_old_knots(old, problems.curves(problem))
        ramps = curves.weighted_terms if curves else None
        features = Features(problem, svm.theta, Centres(svm.vectors), ramps)
        fit = PrimalFit(problem, svm.theta, features, old.machine.values_on(problem.rows))
        machine = primal_machine(fit, curves, private=True)
        final = FinalFit(Choice(problem, svm.theta, old.selection), old.plan, fit, machine)
    else:
        final = _by_plan(old, problem, problems)
    if (bias := old.in_training().mean_bias()) is None:
        return final
    side = (problem.y > 0).astype(int)
    choice = replace(final.choice, selection_bias=lambda: seen * bias[side])
    return final._replace(choice=choice)


def _on_old_knots(old: BinaryModel, new: Curves | None) -> Curves | None:
    """Give the new curves the old knots, if they have the same terms."""
    for curves in (own for own in old.machine.summands if isinstance(own, Curves)):
        if new and np.array_equal(new.factors, curves.factors):
            return replace(curves, weights=new.weights)
    return new


def _variation(profile: Profile | None) -> dict[str, int]:
    """Count, for each column, the rows that differ from its commonest value."""
    summaries = profile.summaries() if profile else {}
    return {name: own.rows - max([own.missing, *own.counts]) for name, own in summaries.items()}


def _checked_data(model: Model, given: Given, reader: Schema) -> tuple[EncodedData, Settings]:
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
    data, settings = data_like(model, given, reader)
    require_same_units(model, data)
    for name, own, side in zip(model.labels.titles, model.binaries, data.indicators.T, strict=True):
        if np.ptp(1 * side) > np.ptp(1 * own.in_training().positive):
            raise InputError(f"the label {name!r} was constant, and is no longer: {anew}")
    filled = filled_cells(data.table.X)
    if lost := [k for one in model.found_units for k in one.columns if filled.get(k) == 0]:
        raise InputError(f"the model needs the column(s) {listing(lost)}: give them, or {anew}")
    old = {} if sparse.issparse(data.X) else _variation(model.profile)
    old |= {one.columns[0]: 0 for one in model.findings if one.kind == "empty"}
    if constant := [name for name, rows in old.items() if rows < MIN_SUBJECTS]:
        new = filled | _variation(data.profile(None))
        # The counts are of a sample, so a value that is merely rare must not raise an alarm.
        if varying := [
            name for name in constant if new.get(name, 0) >= MIN_SUBJECTS * (2 + old[name])
        ]:
            raise InputError(f"column {listing(varying)} was constant, and is no longer: {anew}")
    return data, settings


def _renewed(model: Model, given: Given, reader: Schema) -> tuple[Model, ClassProblems]:
    """Train a model again on new data, together with any first fit that its gate routes to."""
    data, settings = _checked_data(model, given, reader)
    profile, kernel = model.profile, model.fitted_kernel(model.binaries[0])
    seen = profile.sketch.overlap(Rows(data.X, data.used)) if profile else 0.0
    note_mistakes(data, settings)
    source = {name: getattr(data.table.origin, name) for name in ("name", "size", "sha256")}
    data = replace(data, schema=replace(data.schema, origin=replace(reader.origin, **source)))
    problems = ClassProblems(*score_texts(data, settings), settings, [kernel])
    new = replace(refit(model, problems, partial(_on_renewed_rows, seen)), findings=())
    if profile and new.profile and seen > MOSTLY_OLD and model.schema.private:
        typical = profile.typical
        if len(model.binaries) == 1:  # Reasons then compare with the same reference rows.
            typical = references(typical, model.only().machine.values(typical, new=False))
        new = replace(new, profile=replace(new.profile, typical=typical))
        new = with_relevances(new, problems.data.X, data.used, data.classes, data.weight)
    # The columns and the units stay, so what was found about them stays too.
    lasting = tuple(one for one in model.findings if one.action in _LASTING or one.falls)
    new = replace(new, findings=(*lasting, *findings.weighting(data.table.weight)))
    if model.route:
        new = _with_route(model, new, *_renewed(model.route.model, given, reader))
    return new, problems


def _with_route(model: Model, new: Model, first: Model, problems: ClassProblems) -> Model:
    """Build a new gate to the ``first`` fit, for the units of the model's last finding."""
    data, found = problems.data, model.found_units[-1]
    units = data.proposals.declaration(found.kind, found.columns)
    gate = gate_of(units, first, data, directions(data, problems.settings))
    before, after = first.estimate().fbeta, new.estimate().fbeta
    figures = {"before": before, "after": after, "routed": bool(gate)}
    noted = tuple(replace(one, figures=figures) if one is found else one for one in new.findings)
    return replace(new, route=Route(gate, first) if gate else None, findings=noted)


def renewed(model: Model, given: Given) -> Model:
    """Train on new data with the model's columns, kernel and rules."""
    with findings.kept() as found:
        new = _renewed(model, given, model.reader)[0]
    noted = {str(one): one for one in (*new.findings, *found)}
    return replace(new, findings=tuple(noted.values()))


def compact(model: Model, given: Given) -> Model:
    """Train a model that keeps no rows on the ``given`` training data, with the same rules."""
    if model.is_compact:
        return model
    problems = problems_like(model, given, model.reader)
    require_trained_on(model, problems)
    require_same_units(model, problems.data)
    kernel = model.config.kernel
    kernel = kernel.kernel if isinstance(kernel, Fitted) else kernel  # It reveals rows too.
    small = train(replace(model.config, kernel=kernel, keep_rows=False), given)
    if small.rules == model.rules:
        return small
    return small.with_fits(lambda fit: with_rules(fit, model.rules))
