"""The machines, the threshold and the outputs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.data.equality import tolerance
from fbeta.data.repeats import Repeats
from fbeta.data.rows import as_dense
from fbeta.errors import LimitError
from fbeta.export import columns, metrics
from fbeta.export.graph import Graph, Tensor, joined
from fbeta.model.model import Model
from fbeta.runtime.arrays import Array
from fbeta.runtime.version import VERSION
from fbeta.svm.machines import CellMachine, LinearMachine
from fbeta.svm.partition import Partition

#: Half of what protobuf can hold, since writing takes several copies.
_MOST_BYTES = 2**30
Measures = Callable[[Any], metrics.Measure]


def _all(tensor: Tensor) -> Tensor:
    return tensor


def _sum(machines: list[Any], measures: Measures, pick: Callable[[Tensor], Tensor]) -> Tensor:
    """Over those that are picked of the vectors of machines that share a kernel."""
    first = machines[0]
    vectors = np.vstack([as_dense(machine.vectors) for machine in machines])
    D = measures(first.metric)(vectors, pick)
    K = metrics.kernel_values(first.kernel, D, first.theta).to(float)
    return (K * pick(K.like(np.concatenate([machine.coef for machine in machines])))).sum(keep=True)


def _paths(tree: Partition) -> Array:
    """For each node and cell: 1 if the cell lies above the node's cut, -1 if below, else 0."""
    paths = np.zeros((len(tree.cuts), len(tree.cuts) + 1))
    for node in reversed(range(len(paths))):
        for child, sign in zip(tree.children[node], (-1, 1), strict=True):
            paths[node, ~child if child < 0 else paths[child] != 0] = sign
    return paths


def _of_cell(row: Tensor, machine: CellMachine, measures: Measures) -> Tensor:
    tree, first = machine.partition, machine.cells[0]
    if not len(tree.cuts):
        cell = row.graph.constant([0], np.int64)
    else:
        pivots = machine.base.under(first.metric, first.theta).vectors[tree.pivots]
        D = measures(first.metric)(pivots, _all) * tree.shrink
        K = metrics.kernel_values(first.kernel, D, first.theta).to(float)
        above = (K @ (tree.components @ tree.normals.T)).test("Greater", tree.cuts).to(float)
        paths = _paths(tree)
        cell = ((2 * above - 1) @ paths - np.abs(paths).sum(axis=0)).argmax().by("Reshape", [1])
    level = row.like([piece.intercept for piece in machine.cells])[cell]
    ends = np.cumsum([0, *(len(piece.coef) for piece in machine.cells)])
    low = cell.like(ends)[cell]
    high = cell.like(ends[1:])[cell]
    return level + _sum(machine.cells, measures, lambda whole: whole.by("Slice", low, high, [-1]))


def _value(row: Tensor, machine: Any, measures: Measures) -> Tensor:
    if isinstance(machine, LinearMachine):
        value = (metrics.scaled(row, machine.metric) * machine.weights).sum(keep=True)
    else:
        value = _sum(machine.pieces[:1], measures, _all)
    if isinstance(machine, CellMachine):
        value = value + _of_cell(row, machine, measures)
    return value + machine.intercept


def _recalled(row: Tensor, repeats: Repeats, value: Tensor) -> Tensor:
    known = np.nan_to_num(as_dense(repeats.rows), nan=1e300)
    x = row.replaced(row.test("IsNaN"), 1e300)
    allowed = tolerance(known, repeats.resolution)
    gaps = ((x.column() - known.T).op("Abs") - allowed.T).op("Max", 0).sum()
    nearest = (0 - gaps).argmax().by("Reshape", [1])
    return value.replaced(gaps[nearest].test("Equal", 0), value.like(repeats.values)[nearest])


def _values(model: Model, row: Tensor) -> Tensor:
    measures = cache(partial(metrics.measure, row))
    values = [(binary.repeats, _value(row, binary.machine, measures)) for binary in model.binaries]
    return joined([_recalled(row, known, value) if known else value for known, value in values])


def _chances(model: Model, values: Tensor) -> Tensor:
    slope, offset = np.transpose([binary.left_out().sigmoid for binary in model.binaries])
    p = (0 - ((values * -slope - offset).op("Min", 700).op("Exp") + 1).op("Log")).op("Exp")
    if model.labels.positive is not None:
        return joined([1 - p, p] if model.labels.positive else [p, 1 - p], axis=1)
    return p / p.sum(1, keep=True) if model.labels.kind == "multiclass" else p


def _require_small(model: Model) -> None:
    """The graph holds every vector densely, once for each class."""
    pieces = [piece for binary in model.binaries for piece in binary.machine.pieces]
    rows = sum(len(piece.coef) for piece in pieces if not isinstance(piece, LinearMachine))
    rows += sum(2 * len(binary.repeats.values) for binary in model.binaries if binary.repeats)
    if (size := 8 * rows * len(model.schema.owners)) > _MOST_BYTES:
        raise LimitError(
            f"as ONNX this model would take {size / 2**30:.1f} GiB, and the limit is 1: train with "
            'kernel="linear", or serve it with fbeta.load'
        )


def to_onnx(model: Model) -> bytes:
    _require_small(model)
    graph, labels = Graph(), model.labels
    values = graph.each_row(columns.encoded(graph, model.schema), partial(_values, model))
    score = (values - [binary.threshold for binary in model.binaries]) * model.gains
    listed = np.array(labels.classes.tolist())
    by_class = ["n", len(labels.classes)]
    if listed.dtype.kind in "biuf":
        classes = graph.constant(listed, listed.dtype)
    else:
        classes = graph.constant([str(label) for label in labels.classes], object)
    if labels.positive is not None:
        score = score.by("Reshape", [-1]) * (1 if labels.positive else -1)
        prediction = classes[score.test("Greater", 0).to(np.int64)]
    elif labels.kind == "multiclass":
        prediction = classes[score.argmax(1)]
    else:
        prediction = score.test("Greater", 0).to(np.int64)
    outputs: dict[str, Any] = {
        "score": (score, by_class if labels.positive is None else ["n"]),
        "prediction": (prediction, by_class if labels.kind == "multilabel" else ["n"]),
    }
    if model.config.probability:
        outputs["probability"] = _chances(model, values), by_class
    return graph.serialised(outputs, VERSION)
