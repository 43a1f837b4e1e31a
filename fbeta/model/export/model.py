"""A model as an ONNX graph, from the caller's columns to the decision."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.errors import LimitError
from fbeta.model.export import columns, metrics
from fbeta.model.export.graph import Graph, Tensor, joined
from fbeta.model.facts import facts
from fbeta.model.machines import Machine
from fbeta.model.model import Model
from fbeta.runtime import VERSION

#: Half of what protobuf can hold, since writing takes several copies.
_MOST_BYTES = 2**30


def _values(machines: Sequence[Machine], row: Tensor) -> Tensor:
    measures = cache(partial(metrics.measure, row))
    return joined([machine.exported(row, measures) for machine in machines])


def _chances(model: Model, values: Tensor) -> Tensor:
    slope, offset = np.transpose([binary.outlook.sigmoid for binary in model.binaries])
    p = (0 - ((values * -slope - offset).op("Min", 700).op("Exp") + 1).op("Log")).op("Exp")
    if model.labels.positive is not None:
        return joined([1 - p, p] if model.labels.positive else [p, 1 - p], axis=1)
    return p / p.sum(1, keep=True) if model.labels.kind == "multiclass" else p


def _require_small(model: Model) -> None:
    """The graph holds every vector densely, once for each class."""
    rows = sum(binary.machine.size for fit in model.fits for binary in fit.binaries)
    if (size := 8 * rows * len(model.schema.owners)) > _MOST_BYTES:
        raise LimitError(
            f"as ONNX this model would take {size / 2**30:.1f} GiB, and the limit is 1: train with "
            'kernel="linear", or serve it with fbeta.load'
        )


def _answers(model: Model, graph: Graph, X: Tensor) -> list[Tensor]:
    """Of encoded rows: the margins, and the probabilities if the model gives them."""
    values = graph.each_row(X, partial(_values, [binary.machine for binary in model.binaries]))
    own = [(values - model.thresholds) * model.gains]
    own += [_chances(model, values)] if model.config.probability else []
    if model.route is None:
        return own
    gate, other = model.route
    X = columns.encoded(graph, other.schema)
    known = graph.each_row(X, partial(_values, [gate])).test("Greater", 0)
    theirs = _answers(replace(other, config=model.config), graph, X)
    return [ours.replaced(known, second) for ours, second in zip(own, theirs, strict=True)]


def to_onnx(model: Model) -> bytes:
    _require_small(model)
    graph, labels = Graph(), model.labels
    score, *chances = _answers(model, graph, columns.encoded(graph, model.schema))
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
    if chances:
        outputs["probability"] = chances[0], by_class
    return graph.serialised(outputs, VERSION, facts(model))
