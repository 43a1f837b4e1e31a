"""The graph's inputs, and their encoding."""

import numpy as np

from fbeta.data import cells
from fbeta.data.encoding import NUMERIC, Column, alike
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.export.graph import Graph, Tensor, joined, refusal

OUTPUTS = ("score", "prediction", "probability")
_MOST_INPUTS = 10_000


def _levels(graph: Graph, schema: Schema, column: Column) -> Tensor:
    """ONNX cannot fold case on every system, so each spelling that is likely to come is listed."""
    if not (column.exact or column.spellings):
        raise InputError(
            f"this model is from before release 2.1, and does not know how column {column.name!r} "
            "was spelled: train it again to export it"
        )
    known = {
        spelling for level in column.categories + column.others for spelling in alike(level)
    } | cells.MISSING
    cased = (
        case(level)
        for level in known
        for case in (str, str.lower, str.upper, str.title, str.capitalize)
    )
    texts = sorted({*column.spellings, *cased, "NaN"})
    codes = graph.node(
        "LabelEncoder",
        [graph.input(column.name, object)],
        np.int64,
        domain="ai.onnx.ml",
        keys_strings=texts,
        values_int64s=list(range(len(texts))),
        default_int64=len(texts),
    )
    places = np.r_[column.codes(np.array(texts, object), False), -1]
    features = schema.encoding.levels(column, places).reshape(len(places), -1)
    return graph.constant(features)[codes.by("Reshape", [-1])]


def encoded(graph: Graph, schema: Schema) -> Tensor:
    """As `Schema.matrix`."""
    if schema.has_text or not schema.encoding.has_columns or schema.width > _MOST_INPUTS:
        raise refusal(f"free text, a precomputed kernel or over {_MOST_INPUTS:,} columns")
    parts = []
    for column in schema.columns or [Column(name, "number", np.nan) for name in schema.names]:
        if column.kind != "unused" and column.name in (*OUTPUTS, ""):
            raise InputError(
                f"an input cannot be named {column.name!r}, as an output is: rename that column, "
                "and train again"
            )
        if column.kind in NUMERIC:
            x = graph.input(column.name, float)
            kept = schema.encoding.keeps_missing
            parts.append(x if kept else x.replaced(x.test("IsNaN"), column.fill))
        elif column.kind == "category":
            parts.append(_levels(graph, schema, column))
    return joined(parts, axis=1)
