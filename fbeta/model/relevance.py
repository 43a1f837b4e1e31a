"""How much of the distance between rows each column makes up, and where in its range."""

from typing import Any

import numpy as np

from fbeta.data.schema import Schema
from fbeta.kernels.basis import VALUE
from fbeta.kernels.learned import Metric
from fbeta.model.model import BinaryModel
from fbeta.runtime.arrays import Array

_SAMPLED, _PARTNERS = 2000, 8


def relevances(one: BinaryModel, schema: Schema) -> Array:
    """Shares that sum to 1: by the caller's column if the kernel is learned, else by feature."""
    machine: Any = one.machine
    if isinstance(one.scaler, Metric):
        rows = machine.vectors[:: 1 + len(machine.vectors) // _SAMPLED]
        others = (np.random.default_rng(k).permutation(rows) for k in range(_PARTNERS))
        parts = sum(one.scaler.parts(rows, other).sum(axis=0, dtype=float) for other in others)
        shares = np.bincount(np.array(schema.owners)[one.scaler.owners], parts, schema.width)
    elif "features" in machine.theta:
        shares = machine.theta["features"]
    else:
        raise AttributeError(
            'relevances_ exists only with kernel="learned" or widths="per_feature"'
        )
    return shares / (shares.sum() or 1.0)


def relevance_names(schema: Schema) -> list[str]:
    return schema.names if schema.coded else schema.outputs


def curves(metric: Metric, schema: Schema) -> dict[int, tuple[Array, Array]]:
    """By the place of each numeric column: its knots, and the learned u at each."""
    basis, owners = metric.basis, schema.owners
    return {
        owners[basis.column[term]]: (basis.knots[term], np.r_[0, np.cumsum(metric.rise[term])])
        for term in np.flatnonzero(basis.part == VALUE)
    }
