"""The one measure by which columns are ranked: how far their contributions spread."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import sparse

from fbeta.model.explain import contributions, used_features
from fbeta.model.model import Model
from fbeta.runtime.arrays import Array, Matrix

#: They come from so many training rows, or fewer if those would take more than so many operations.
_ROWS, _WORK = 400, 4e8
#: Of sparse rows, only so many leading columns or words are kept.
_MOST_KEPT = 100


def _of_rows(model: Model, X: Matrix, weight: Array) -> list[dict[str, float]]:
    vectors = sum(min(binary.machine.size, 4000) for binary in model.binaries)
    while len(weight) > 16 and len(weight) * len(used_features(model, X)) * vectors > _WORK:
        X, weight = X[::2], weight[::2]
    found = []
    for binary in model.binaries:
        names, parts = contributions(model, binary, X)
        mean = np.average(parts, axis=0, weights=weight)
        sizes = np.sqrt(np.average((parts - mean) ** 2, axis=0, weights=weight))
        order = np.argsort(-sizes, kind="stable")[: _MOST_KEPT if sparse.issparse(X) else None]
        found.append({names[k]: float(f"{np.copysign(sizes[k], mean[k]):.4g}") for k in order})
    return found


def with_relevances(model: Model, X: Matrix, rows: Array, classes: Array, weight: Array) -> Model:
    """Measured when first asked for, on some ``rows`` of X. Each class gives about as many.

    A rare column may matter only for a rare class, which an even sample would miss.
    """
    if model.profile is None:
        return model
    _, place, counts = np.unique(classes, return_inverse=True, return_counts=True)
    steps = np.ceil(counts / max(1, _ROWS // len(counts)))
    order = np.argsort(place, kind="stable")
    rank = np.arange(len(order)) - (np.cumsum(counts) - counts)[place[order]]
    some = order[rank % steps[place[order]] == 0]
    some = some[:: 1 + len(some) // (2 * _ROWS)]
    sample = X[rows[some]], (weight * steps[place])[some]
    relevances = cache(partial(_of_rows, model, *sample))
    return replace(model, profile=replace(model.profile, relevances=relevances))
