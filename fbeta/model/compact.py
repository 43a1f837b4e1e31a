"""A model on a few centres, each the average of several near rows, in place of its own rows."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.equality import occur_in
from fbeta.data.rows import Rows, as_float, blocks
from fbeta.errors import InputError
from fbeta.estimates.resampling import leave_out
from fbeta.kernels.recipes import Fitted
from fbeta.model import cases, classes
from fbeta.model.fitting import crowded
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Given
from fbeta.model.problems import Problems
from fbeta.model.relevances import with_relevances
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.notices import notice
from fbeta.selection import plans
from fbeta.svm.machines import LinearMachine, Machine
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem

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
    among = np.union1d(plans.subsample(problem, _CANDIDATES)[1], seeds)
    targets = problem.metric.targets(candidates := rows.read(among))
    found = []
    coded = np.equal(schema.kinds, "category") & schema.encoding.keeps_missing
    for part in blocks(len(seeds), len(among)):
        Z = rows.read(seeds[part])
        D = targets.against(Z).astype(float)
        if getattr(problem.metric, "measure", "") == "dot":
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
        centres = _centres(model, problem, plans.landmarks(problem, max(int(count), 2), guess))
        numbers = np.arange(len(centres))
        among = Rows(centres, numbers, machine.metric.embed)
        super().__init__(problem, machine.theta, numbers, guess, among)

    def leave_out(self, exact: bool = False) -> None:
        return None

    def refit(self, keep: Array, key: Hashable = None) -> Array:
        fewer = _OnCentres(self.model, self.problem.take(np.flatnonzero(keep)), self.full)
        return fewer.machine().values_on(self.problem.rows)


def _compacted(model: Model, binary: BinaryModel, problem: BinaryProblem) -> BinaryModel:
    machine, old = binary.machine, binary.in_training()
    if isinstance(machine, LinearMachine):
        return replace(binary, repeats=None, plan="compact")
    if not problem.rare.any():
        return replace(binary, machine=machine.take(slice(0)), repeats=None, plan="compact")  # type: ignore[attr-defined]
    fit = _OnCentres(model, problem, machine)
    left_out = replace(leave_out(fit), beta=model.beta, owed=old.owed, crowded=crowded(fit))
    if old.owed is not None:
        left_out = replace(left_out, values=left_out.values - old.owed)
    fixed = model.config.fixed_threshold
    threshold = left_out.best_threshold() if fixed is None else fixed
    small = fit.machine()
    small = replace(small, support=np.full(len(small.coef), -1))
    return BinaryModel(small, threshold, "compact", binary.selection, lambda: left_out)


def require_trained_on(model: Model, X: Matrix) -> None:
    """Refuse encoded rows that lack some of those that the model remembers."""
    profile = None if model.binaries[0].plan == "compact" else model.profile
    if profile and not occur_in(profile.typical, X).all():
        raise InputError("these are not the rows that the model was trained on: pass what fit had")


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


def _is_moved(binary: BinaryModel) -> bool:
    left_out = binary.left_out()
    at_best = np.isclose(binary.threshold, left_out.best_threshold())
    return bool(binary.original or left_out.dilution != 1 or not at_best)


def _typical(model: Model, problem: BinaryProblem) -> Any:
    if sparse.issparse(problem.rows.source):  # Such rows are compared with an empty one.
        return sparse.csr_array((1, problem.rows.source.shape[1]))
    return _centres(model, problem, np.arange(0, len(problem), 1 + len(problem) // 96))


def compact(model: Model, given: Given) -> Model:
    """``given`` is the model's training data."""
    cases.numbered(model)
    if model.binaries[0].plan == "compact":
        return model
    is_linear = all(isinstance(binary.machine, LinearMachine) for binary in model.binaries)
    profile = model.profile
    if not profile:
        raise InputError("a precomputed kernel has no columns to average: use another kernel")
    if not is_linear and (model.schema.has_text or sparse.issparse(profile.typical)):
        raise InputError(
            'a model of text or sparse rows can be compacted only if it has kernel="linear": '
            "train with that, or without the text"
        )
    problems, binaries = Problems(model.config, given, like=model), []
    chosen = model.config.fixed_threshold is None and not problems.competing
    first = problems.candidates(0)[0]
    if len(first) < AVERAGED:
        raise InputError(f"compact needs {AVERAGED} different rows or more")
    require_trained_on(model, problems.data.X)
    if not is_linear:
        _require_its_own(model, first)
    for place, binary in enumerate(model.binaries):
        problem = problems.candidates(place)[0].under(binary.machine.metric)
        binaries.append(_compacted(model, binary, replace(problem, kernel=binary.machine.kernel)))
    if not is_linear and chosen and any(map(_is_moved, model.binaries)):
        notice("the compact model has its own best threshold: call with_threshold on it again")
    kernel: Any = model.config.kernel
    small = replace(
        model,
        config=replace(
            model.config,
            kernel=replace(kernel, seen=None) if isinstance(kernel, Fitted) else kernel,
        ),
        binaries=tuple(binaries),
        profile=replace(profile, typical=_typical(model, first)),
    )
    data, refitted = problems.data, problems.competing and not is_linear
    small = classes.leaning(classes.competing(small, data)) if refitted else small
    return with_relevances(small, data.X, data.used, data.classes, data.weight)
