"""A model on a few centres, each the average of several near rows, in place of its own rows."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.equality import occur_in
from fbeta.data.given import Given
from fbeta.data.rows import as_float, blocks
from fbeta.errors import ConvergenceWarning, InputError
from fbeta.kernels.recipes import Fitted
from fbeta.predict import cases
from fbeta.predict.machines import Linear, Machine
from fbeta.predict.machines.base import Basis
from fbeta.predict.model import BinaryModel, Model
from fbeta.predict.relevances import with_relevances
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.selection import samples
from fbeta.selection.base import Choice
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.plan import Planned
from fbeta.training.problems import Problems
from fbeta.training.refit import problems_like, refit, require_trained_on

#: A centre averages so many rows, and takes the place of as many vectors.
AVERAGED = 5
#: Limits on the number of centres.
_FEWEST, _MOST = 300, 1000
#: Neighbours are sought among so many rows.
_CANDIDATES = 20_000


def _average(near: Array, coded: Array) -> Array:
    """Along the second axis. A category takes its commonest level, and missing is a vote too."""
    present = (~np.isnan(near)).sum(axis=1)
    mean = np.where(
        2 * present > near.shape[1], np.nansum(near, 1) / np.maximum(present, 1), np.nan
    )
    levels = np.sort(near[..., coded], axis=1)
    votes = (levels[:, :, None] == levels[:, None]).sum(axis=2)
    mean[:, coded] = np.take_along_axis(levels, votes.argmax(axis=1)[:, None], 1)[:, 0]
    return mean


def _centres(model: Model, problem: BinaryProblem, seeds: Array) -> Array:
    """One about each of these rows, from its own class if that has enough. None is a row itself."""
    rows, schema = problem.rows, model.schema
    among = np.union1d(samples.subsample(problem, _CANDIDATES)[1], seeds)
    targets = problem.metric.targets(candidates := rows.read(among))
    found = []
    coded = np.equal(schema.kinds, "category") & schema.encoding.keeps_missing
    for part in blocks(len(seeds), len(among)):
        Z = rows.read(seeds[part])
        D = targets.against(Z).astype(float)
        if problem.kernel.measure == "dot":
            D = problem.metric.diagonal(candidates) - 2 * D
        D[problem.y[seeds[part], None] != problem.y[among]] += np.ptp(D) + 1  # Its class first.
        near = among[np.argpartition(D, AVERAGED - 1)[:, :AVERAGED]]
        found.append(_average(as_float(rows.source[rows.index[np.sort(near)]]), coded))
    centres = np.vstack(found)
    if not len(centres := centres[~occur_in(centres, rows.source)]):
        raise InputError(
            "every average of near rows equals a training row, since the columns have so few "
            "values: this model cannot be compacted"
        )
    return centres


class _OnCentres(PrimalFit):
    """A row helps to place centres, so it is left out only by a refit that places them anew."""

    def __init__(self, model: Model, problem: BinaryProblem, machine: Machine) -> None:
        self.model = model
        self.full = machine
        guess = machine.values_on(problem.rows)
        count = min(np.clip(len(machine.coef) / AVERAGED, _FEWEST, _MOST), 0.8 * len(machine.coef))
        centres = _centres(model, problem, samples.landmarks(problem, max(int(count), 2), guess))
        super().__init__(problem, machine.main.theta, Basis(centres, None), guess)

    def leave_out(self, exact: bool = False) -> None:
        return None

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        fewer = _OnCentres(self.model, self.problem.take(np.flatnonzero(keep)), self.full)
        return fewer.machine().values_on(self.problem.rows)


def _on_centres(model: Model, old: BinaryModel, problem: BinaryProblem, _: Problems) -> Planned:
    bias = old.in_training().selection_bias
    choice = Choice(problem, old.machine.main.theta, old.selection)
    choice = choice if bias is None else replace(choice, selection_bias=lambda: bias)
    fit = _OnCentres(model, problem, old.machine) if problem.rare.any() else None
    return Planned(choice, "compact", fit)


def _require_its_own(model: Model, problem: BinaryProblem) -> None:
    old = model.binaries[0].in_training()
    same = np.array_equal(cases.numbered(model)[0], np.sort(problem.rows.index))
    if not (same and np.array_equal(old.positive[: len(problem)], problem.y > 0)):
        raise InputError("these are not the rows that the model was trained on: pass what fit had")
    if old.unit != problem.units.noun:
        raise InputError(
            f"the model's estimate leaves out a {old.unit} at a time, and this one would a "
            f"{problem.units.noun}: pass the groups and times that fit had"
        )


def _typical(model: Model, problem: BinaryProblem) -> Any:
    if sparse.issparse(problem.rows.source):  # Such rows are compared with an empty one.
        return sparse.csr_array((1, problem.rows.source.shape[1]))
    return _centres(model, problem, np.arange(0, len(problem), 1 + len(problem) // 96))


def compact(model: Model, given: Given) -> Model:
    """``given`` is the model's training data."""
    reader, by_time = model.reader, all(one.action != "groups" for one in model.findings)
    return (model if by_time else replace(model, route=None)).with_fits(
        partial(_compact, given, reader)
    )


def _compact(given: Given, reader: Any, model: Model) -> Model:
    cases.numbered(model)
    if model.is_compact:
        return model
    is_linear = isinstance(model.binaries[0].machine.main, Linear)
    if not (profile := model.profile):
        raise InputError("a precomputed kernel has no columns to average: use another kernel")
    if not is_linear and (model.schema.has_text or sparse.issparse(profile.typical)):
        raise InputError(
            'a model of text or sparse rows can be compacted only if it has kernel="linear": '
            "train with that, or without the text"
        )
    problems = problems_like(model, given, reader)
    (first,) = problems.candidates(0)
    if len(first) < AVERAGED:
        raise InputError(f"compact needs {AVERAGED} different rows or more")
    require_trained_on(model, problems)
    if not is_linear:
        _require_its_own(model, first)
        with notices.collected() as found:
            model = refit(model, problems, partial(_on_centres, model))
        notices.warn(*(warning for warning in found if isinstance(warning, ConvergenceWarning)))
    kernel: Any = model.config.kernel
    kernel = replace(kernel, seen=None) if isinstance(kernel, Fitted) else kernel
    small = replace(
        model,
        config=replace(model.config, kernel=kernel),
        binaries=tuple(replace(b, machine=b.machine.main, plan="compact") for b in model.binaries),
        profile=replace(profile, typical=_typical(model, first)),
    )
    data = problems.data
    return with_relevances(small, data.X, data.used, data.classes, data.weight)
