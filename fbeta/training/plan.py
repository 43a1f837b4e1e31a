"""The final fit on all rows: the exact SVM, or one on centres with cells if they gain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fbeta.estimates.resampling import FOLDS, split_values
from fbeta.kernels.base import Theta
from fbeta.kernels.rbf import RBF
from fbeta.runtime import linalg, progress
from fbeta.runtime.arrays import Array
from fbeta.selection import plans, samples
from fbeta.selection.base import Choice
from fbeta.selection.learning import learn_locally
from fbeta.svm import sparse
from fbeta.svm.cells import CellFit
from fbeta.svm.centres import centres_at
from fbeta.svm.dual import DualFit
from fbeta.svm.features import Features
from fbeta.svm.fit import Fit
from fbeta.svm.primal import PrimalFit, WideFit
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit
from fbeta.training.offsets import offsets
from fbeta.training.settle import Method
from fbeta.units.units import Split

#: The number of centres is this factor times the root of the SVM's degrees of freedom.
_CENTRES_FACTOR, _FEWEST_CENTRES, _MOST_CENTRES = 18, 250, 1100
#: An SVM on centres overfits less than the exact one on a batch, and so bears a larger C.
_C_FACTOR = 1.4
#: Cells that remove less of the left-out loss add as much noise.
_LEAST_GAIN = 0.004
#: The most rows whose residuals are predicted, and the most rows from which they are.
_ASKED, _OTHERS = 3000, 40_000
#: The standard errors by which the correlation with the neighbours' residuals must exceed 0.
_CLEAR = 2.5
#: The factor that narrows the metric of equal weights, so that only close neighbours count.
_NARROW = 30.0


class Planned(NamedTuple):
    """A choice, and the plan by which it was trained. A label that never varies has no fit."""

    choice: Choice
    name: str
    fit: Fit | None

    @property
    def is_approximate(self) -> bool:
        return self.name in (*plans.APPROXIMATE, "compact")


def plan_for(choice: Choice, method: Method) -> Planned:
    """By the plan that the expected cost calls for."""
    if not np.ptp(choice.problem.y):
        return Planned(choice, "exact", None)
    progress.stage(f"training on {len(choice.problem):,} rows")
    return Planned(choice, *_fit(choice, method))


def _fit(choice: Choice, method: Method) -> tuple[str, Fit]:
    problem, plan = choice.problem, method.plan_for(choice.problem)
    if method.plan.name not in plans.APPROXIMATE and (problem.is_on_averages or problem.curves):
        fit = _on_centres(choice, method, _centres_for(choice.dof_per_vector, len(problem)))
        if len(problem) <= plans.MOST_EXACT_SUPPORT:
            return "compact" if problem.is_on_averages else "low_rank", fit
        # Cells go by close neighbours, which later rows do not have.
        has_cells = method.recipe.large_plan == "cells" and not problem.units.periods
        return _with_cells(fit, choice, method, has_cells)
    whole = choice.fit if choice.fit and choice.fit.problem is problem else None
    if method.by_path and sparse.suits(problem):
        return "exact", whole if whole and choice.left_out else SparseFit(problem, choice.theta)
    if plan.name == "subsample" and not whole and len(problem) > plans.MOST_EXACT_SUPPORT:
        choice = replace(choice, guess=_guess(choice, plan))
        plan = method.plan_for(problem, int((problem.y * choice.guess < 1).sum()))
    if plan.name not in plans.APPROXIMATE:
        return plan.name, whole or DualFit(problem, choice.theta, method.workspace())
    fit = _on_centres(choice, method, plan.landmarks)
    return _with_cells(fit, choice, method, plan.name == "cells")


def _guess(choice: Choice, plan: plans.Plan) -> Array:
    """Rough decision values of all rows: the search's, or else those of an SVM on a subsample."""
    if choice.guess is not None:
        return choice.guess
    problem = choice.problem
    fit = choice.fit or DualFit(samples.subsample(problem, plan.search_rows)[0], choice.theta)
    return fit.machine().values_on(problem.rows)


def _centres_for(dof_per_vector: float, rows: int) -> int:
    wanted = _CENTRES_FACTOR * (dof_per_vector * rows) ** 0.5
    return int(min(np.clip(wanted, _FEWEST_CENTRES, _MOST_CENTRES), max(rows / 2, min(rows, 100))))


def dof_of(centres: int, rows: int) -> float:
    """The degrees of freedom per support vector for which these rows get this many centres."""
    return (centres / _CENTRES_FACTOR) ** 2 / rows


def with_shared_centres(choices: Sequence[Choice], method: Method) -> Sequence[Choice]:
    """Give the classes of one kernel the same centres, and so the same features."""
    first, theta = choices[0].problem, choices[0].theta
    if len(choices) == 1 or method.plan != plans.Plan() or not first.is_on_averages:
        return choices
    cases = np.array([choice.problem.rare.sum() for choice in choices])
    dof = np.average([choice.dof_per_vector for choice in choices], weights=cases)
    count = _centres_for(dof * len(choices) ** 0.5, len(first))
    shares = np.ceil(count * cases**0.5 / (cases**0.5).sum()).astype(int)
    by_class = [
        samples.of_rare_class(choice.problem, share)
        for choice, share in zip(choices, shares, strict=True)
    ]
    seeds = np.unique(np.concatenate(by_class))
    others = samples.subsample(first, max(count - len(seeds), 2))[1]
    features = Features(first, theta, centres_at(first, np.union1d(seeds, others)))
    return [replace(choice, features=features) for choice in choices]


def _on_centres(choice: Choice, method: Method, count: int) -> PrimalFit:
    problem, theta, guess = choice.problem, choice.theta, _guess(choice, method.plan)
    if method.recipe.learns and "C" not in method.strategy.fixed:
        theta = {**theta, "C": theta["C"] * _C_FACTOR}
    features = choice.features or Features(
        problem, theta, centres_at(problem, samples.landmarks(problem, count, guess))
    )
    is_wide = problem.is_on_averages and problem.rows.features >= len(problem)
    return (WideFit if is_wide else PrimalFit)(problem, theta, features, guess)


def _with_cells(fit: PrimalFit, choice: Choice, method: Method, tried: bool) -> tuple[str, Fit]:
    cells = cells_on(fit, choice.theta, method) if tried else None
    return ("cells", cells) if cells else ("low_rank", fit)


def _neighbours_agree(
    problem: BinaryProblem, theta: Theta, values: Array, spanned: Features | None = None
) -> bool:
    """Whether other units' residuals predict a row's, by the kernel less what is ``spanned``."""
    residuals = problem.cost * problem.y * np.maximum(1 - problem.y * values, 0)
    inside = np.flatnonzero(residuals)
    places = problem.units.take(inside).positions(problem.y[inside], problem.seed)
    is_asked = places < np.clip(
        0.05, _ASKED / 10 / max(len(inside), 1), _ASKED / max(len(inside), 1)
    )
    asked, others = inside[is_asked], inside[~is_asked]
    if len(others) < _ASKED / 3 or len(asked) < 2:  # The centres span these few rows.
        return False
    others = others[:: 1 + len(others) // _OTHERS]
    read, weights = problem.rows.read, residuals[others] - residuals[others].mean()
    foretold = problem.expansion(theta, read(others)).times(read(asked), weights)
    if spanned:
        foretold -= linalg.matvec(spanned.of(asked), spanned.summed(others, weights))
    if not np.ptp(foretold):
        return False
    return bool(np.corrcoef(foretold, residuals[asked])[0, 1] * len(asked) ** 0.5 > _CLEAR)


def _promising(base: PrimalFit, theta: Theta) -> tuple[bool, bool]:
    """Whether cells are likely to gain under the first metric, and under a second."""
    problem, metric = base.problem, base.problem.metric
    even = {param.name: param.unit for param in metric.parameters()}
    narrow = problem.at({**even, **metric.distance_factors(_NARROW)})
    return (
        _neighbours_agree(problem, theta, base.values, base.features),
        _neighbours_agree(replace(narrow, kernel=RBF()), {"sigma2": 0.5}, base.values),
    )


def cells_on(base: PrimalFit, theta: Theta, method: Method) -> CellFit | None:
    """Under the metric that gains more. "auto" does without them if neither gains."""
    problem, forced = base.problem, method.plan.name == "cells"
    first, second = (True, True) if forced else _promising(base, theta)
    second &= method.recipe.learns_locally
    if not (first or second):
        return None
    if (offset := base.leave_out()) is None:
        folds = problem.units.folds(problem.y, problem.seed + 1, FOLDS)
        offset = split_values(base, [Split(~held, held) for held in folds])
    # What a level's rows share is for its offset, which does it better. So cells are tried on top.
    levels, mended = offsets(problem, problem.left_out(offset))
    beneath = mended.values if levels else offset
    if first and levels and not forced:
        first = _neighbours_agree(problem, theta, base.values + beneath - offset, base.features)
    local = replace(problem, offset=offset, curves=None), theta
    kernels = [local] if first else []
    if second:
        kernels.append(learn_locally(*local, method.strategy))
    size = method.plan.cell_rows
    fits = [CellFit(base, replace(own, offset=beneath), at, size) for own, at in kernels]
    best = max(fits, key=lambda fit: fit.gain, default=None)
    if not best or not (forced or best.gain > _LEAST_GAIN):
        return None
    if levels:  # In the model itself the offsets come last, since Dask sums them over every row.
        best = CellFit(base, replace(best.local, offset=offset), best.local_theta, size)
    return best.trained()
