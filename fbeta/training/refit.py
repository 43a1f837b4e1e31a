"""A model's kernel on rows that are given anew."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fbeta.data.equality import occur_in
from fbeta.data.given import Given
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.predict.model import BinaryModel, Model
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Choice
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.dependence import find_units
from fbeta.training.encode import Encoded, encode
from fbeta.training.offsets import Candidate
from fbeta.training.plan import Planned, dof_of, plan_for
from fbeta.training.problems import Problems
from fbeta.training.repeats import with_repeats
from fbeta.training.settle import Method, settle
from fbeta.training.table import read_table
from fbeta.training.train import each_class, finished, fit_class, joined

#: Trains a class's machine again, given the old one.
Planner = Callable[[BinaryModel, BinaryProblem, Problems], Planned]


def data_like(
    model: Model, given: Given, reader: Schema, multiples: Array | float = 1.0
) -> tuple[Encoded, Method]:
    """Encode new data with the model's schema, in the units that its fit found.

    If the rows are a sample, ``multiples`` says how many rows each stands for.
    """
    kernel = model.fitted_kernel(model.binaries[0])
    table = read_table(
        given, replace(model.config, kernel=replace(kernel, schema=reader)), model.labels
    )
    table = replace(table, weight=table.weight * multiples)
    method = replace(settle(model.settled_config, table), keeps_rows=not model.schema.private)
    data = find_units(encode(table, replace(method, recipes=[kernel])), method)
    for found in model.found_units:
        table = data.table.declaring(data.proposals.change(found.kind, found.columns))
        data = find_units(Encoded.of(table, data.schema, data.X), method)
    return data, method


def problems_like(
    model: Model, given: Given, reader: Schema, multiples: Array | float = 1.0
) -> Problems:
    """As `data_like`, and build one problem per class under the model's kernel."""
    data, method = data_like(model, given, reader, multiples)
    return Problems(data, data.X, method, [model.fitted_kernel(model.binaries[0])])


def require_same_units(model: Model, data: Encoded) -> None:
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


def require_trained_on(model: Model, problems: Problems) -> None:
    """Refuse rows that lack some of those that the model remembers."""
    profile, data = model.profile, problems.data
    if profile is None or (model.is_compact and not model.schema.private):
        return
    if model.schema.private:
        same = profile.sketch.is_of(Rows(data.X, data.twins.rows))
    else:
        same = bool(occur_in(profile.typical, data.X).all())
    if not same:
        raise InputError("these are not the rows that the model was trained on: pass what fit had")


def by_plan(old: BinaryModel, problem: BinaryProblem, problems: Problems) -> Planned:
    """The usual `Planner`: the old hyperparameters, and the plan that suits the new rows."""
    method, seen = problems.method, old.in_training()
    theta = dict(old.selection.best.parameters if old.selection else old.machine.main.theta)
    before = method.positive_cost(seen.positive, seen.weight)
    now = method.positive_cost(problem.y > 0, problems.data.weight)
    if before and now and "C" not in method.strategy.fixed:
        theta["C"] *= (before / now) ** 0.5  # As the search would have set it.
    dof = dof_of(old.machine.main.size, len(seen.values))
    return plan_for(Choice(problem, theta, old.selection, dof_per_vector=dof), method)


def refit(
    model: Model,
    problems: Problems,
    planned: Planner = by_plan,
    more: Callable[[int], Sequence[Candidate]] = lambda place: (),
) -> Model:
    """The machines trained on the `problems_like` the model's, and its rules applied again.

    A class may have ``more`` candidates for offsets than its rows show.
    """

    def refit_class(place: int) -> BinaryModel:
        old, (problem,) = model.binaries[place], problems.candidates(place)
        problem = replace(problem.under(old.machine.main.metric), kernel=old.machine.main.kernel)
        problem = problems.after_search(problem)
        return fit_class(planned(old, problem, problems), problems, old.decision.rule, more(place))

    again = joined(model.config, problems, each_class(refit_class, problems))
    return replace(finished(with_repeats(again, problems.data), problems), findings=model.findings)


def exact_fit(model: Model, given: Given) -> DualFit:
    """The exact machine at a two-class model's hyperparameters, given its data again."""
    theta, problems = model.only().machine.main.theta, problems_like(model, given, model.reader)
    require_trained_on(model, problems)
    (problem,) = problems.candidates(0)
    # A later beta scores the machine, whose costs stay those that it was trained with.
    cost = problem.positive_cost or problem.beta**2
    problem = replace(problem, beta=model.beta, positive_cost=cost)
    return DualFit(problem, theta, problems.method.workspace())
