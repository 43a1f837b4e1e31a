"""Why a model gives a row its score, in the caller's own columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime import memory, threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.svm.attribution import attribute
from fbeta.svm.machines import LinearMachine

_REFERENCES = 16
#: Importances come from at most so many rows.
_MOST_ROWS, _FEW_ROWS = 1000, 30


@dataclass(frozen=True, eq=False)
class Explanation:
    """``base + contributions.sum(axis=1)`` is the decision function.

    Attributes
    ----------
    columns : list of str
        The columns of X. A text column gives the words that occur in these rows.
    contributions : ndarray
        Rows by columns, and by classes if there is a score for each.
    base : float or ndarray
        The score of a typical training row; for sparse rows or text, of an empty one.
    """

    columns: list[str]
    contributions: Array
    base: Any


def _references(model: Model, one: BinaryModel, X: Matrix) -> Matrix:
    """The embedded rows with which those in X are compared."""
    machine: Any = one.machine
    if sparse.issparse(X):
        return sparse.csr_array((1, X.shape[1]))
    if isinstance(machine, LinearMachine):  # Scaling has centred each column, if there was any.
        unscaled = model.profile and len(model.profile.mean)
        return model.profile.mean[None] if model.profile and unscaled else np.zeros((1, X.shape[1]))
    rows = machine.metric.embed(model.profile.typical) if model.profile else machine.vectors
    middles = (np.arange(_REFERENCES) + 0.5) * len(rows) / _REFERENCES
    return rows[machine.decide(rows).argsort(kind="stable")[np.unique(middles.astype(int))]]


def _by_feature(model: Model, one: BinaryModel, X: Matrix, used: Array) -> tuple[Array, float]:
    """The parts of the machine's values, and its value at the references."""
    machine: Any = one.machine
    rows: Matrix = machine.metric.embed_new(X)
    references = _references(model, one, rows)
    base = float(machine.decide(references).mean())
    if isinstance(machine, LinearMachine):
        centred = rows[:, used].toarray() if sparse.issparse(rows) else rows - references
        found = centred * machine.weights[used]
    else:

        def explain(part: slice) -> Array:
            return attribute(machine, rows[part], references, used)

        work = rows.shape[0] * machine.vectors.shape[1] * min(len(machine.coef), 4000) * 50
        found = np.vstack(threads.split(explain, rows.shape[0], work))
    # Rounding, a cell's own level and a repeated row's own labels belong to no feature. They go
    # where the rest went.
    sizes = np.abs(found) + ~found.any(axis=1, keepdims=True)
    rest = one.recalled(X, machine.decide(rows)) - base - found.sum(axis=1)
    return found + sizes / sizes.sum(axis=1, keepdims=True) * rest[:, None], base


def _columns(schema: Schema, used: Array) -> tuple[list[str], Array]:
    """The names to report, and for each used feature the place of its own among them."""
    if not schema.has_text:
        return list(schema.names), np.array(schema.owners)[used]
    outputs, owners, alone = schema.outputs, schema.owners, schema.width == 1
    names = {one.name: None for one in schema.columns if one.kind != "text"}
    own = [
        outputs[k].removeprefix(f"{column.name}=" * alone) if column.kind == "text" else column.name
        for k in used
        for column in [schema.columns[owners[k]]]
    ]
    places = {name: k for k, name in enumerate(names | dict.fromkeys(own))}
    return list(places), np.array([places[name] for name in own], int)


def _stored_alike(model: Model, X: Matrix) -> Matrix:
    """X, sparse or dense as the rows of training were."""
    machine = model.binaries[0].machine
    if sparse.issparse(model.profile.typical if model.profile else getattr(machine, "vectors", X)):
        return sparse.csr_array(X)
    return X.toarray() if sparse.issparse(X) else X


def explain(model: Model, X: Matrix) -> Explanation:
    """The margins of encoded rows, with a last axis for the machines."""
    if not model.binaries[0].machine.metric.encoding.has_columns:
        raise InputError("a precomputed kernel has no columns to explain: use another kernel")
    X = _stored_alike(model, X)
    stays_sparse = sparse.issparse(X) and all(
        one.machine.metric.keeps_sparse for one in model.binaries
    )
    used = np.unique(X.indices) if stays_sparse else np.arange(X.shape[1])
    names, places = _columns(model.schema, used)
    size = X.shape[0] * (len(used) + len(names) * len(model.binaries))
    memory.require(2 * size, f"explaining {X.shape[0]:,} rows", "pass fewer at a time")
    summing = sparse.csr_array(
        (np.ones(len(used)), (np.arange(len(used)), places)), (len(used), len(names))
    )
    found, bases = zip(*(_by_feature(model, one, X, used) for one in model.binaries), strict=True)
    thresholds = [one.threshold for one in model.binaries]
    contributions = np.stack([own @ summing for own in found], axis=-1) * model.gains
    return Explanation(names, contributions, np.subtract(bases, thresholds) * model.gains)


def importances(model: Model, X: Matrix) -> dict[str, float]:
    """The standard deviation of each column's contributions, the largest first."""
    found = explain(model, X[:: 1 + (X.shape[0] - 1) // _MOST_ROWS])
    # A few rows have no mean of their own to deviate from, so theirs is the typical row's.
    mean = found.contributions.mean(axis=0) * (X.shape[0] >= _FEW_ROWS)
    sizes = np.sqrt(((found.contributions - mean) ** 2).mean(axis=(0, 2)))
    return {found.columns[k]: float(sizes[k]) for k in np.argsort(-sizes, kind="stable")}
