"""Whether a low-rank machine gets cells, and under which metric."""

from dataclasses import replace

import numpy as np

from fbeta.estimates.resampling import FOLDS, split_values
from fbeta.kernels.base import Theta
from fbeta.kernels.rbf import RBF
from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array
from fbeta.selection.learning import learn_locally
from fbeta.svm.cells import CellFit
from fbeta.svm.features import Features
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.offsets import offsets
from fbeta.training.settle import Method
from fbeta.units.units import Split

#: Cells that remove less of the left-out loss add as much noise.
_LEAST_GAIN = 0.004
#: The most rows whose residuals are predicted, and the most rows from which they are.
_ASKED, _OTHERS = 3000, 40_000
#: Neighbours agree if they do by so many standard errors.
_CLEAR = 2.5
#: Close neighbours are those under the even metric, made so much narrower.
_NARROW = 30.0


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
