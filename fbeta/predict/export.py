"""A model as an ONNX graph, from the caller's columns to the decision."""

from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.errors import LimitError
from fbeta.export import columns, metrics
from fbeta.export.graph import Graph, Tensor, joined
from fbeta.predict.model import Model
from fbeta.runtime.version import VERSION

#: Half of what protobuf can hold, since writing takes several copies.
_MOST_BYTES = 2**30


def _values(model: Model, row: Tensor) -> Tensor:
    measures = cache(partial(metrics.measure, row))
    return joined([binary.machine.exported(row, measures) for binary in model.binaries])


def _chances(model: Model, values: Tensor) -> Tensor:
    slope, offset = np.transpose([binary.outlook.sigmoid for binary in model.binaries])
    p = (0 - ((values * -slope - offset).op("Min", 700).op("Exp") + 1).op("Log")).op("Exp")
    if model.labels.positive is not None:
        return joined([1 - p, p] if model.labels.positive else [p, 1 - p], axis=1)
    return p / p.sum(1, keep=True) if model.labels.kind == "multiclass" else p


def _require_small(model: Model) -> None:
    """The graph holds every vector densely, once for each class."""
    rows = sum(binary.machine.size for binary in model.binaries)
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
