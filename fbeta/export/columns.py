"""The graph's inputs, and their encoding."""

import numpy as np

from fbeta.data import cells
from fbeta.data.encoding import NUMERIC, Column, alike
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.export.graph import Graph, Tensor, joined, refusal
from fbeta.runtime.checks import listing

OUTPUTS = ("score", "prediction", "probability")
_MOST_INPUTS = 10_000


def _levels(graph: Graph, schema: Schema, column: Column) -> Tensor:
    """ONNX cannot fold case on every system, so each spelling that is likely to come is listed."""
    if not (column.exact or column.spellings):
        raise InputError(
            f"this model does not know how column {column.name!r} was spelled: train it again to "
            "export it"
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
    given = graph.input(column.name, object).by("Reshape", [-1])
    bare = sorted({" ".join(text.split()) for text in texts})
    by_text, by_words = graph.places(given, texts), _by_words(graph, given, bare)
    # Declared levels may differ in their spaces alone, so a text is first looked up as it is.
    found = by_text.replaced(by_text.test("Equal", len(texts)), by_words + len(texts))
    spelled = np.array([*texts, *(f" {text} " for text in bare)], object)
    places = np.r_[column.codes(spelled, False), -1]
    return graph.constant(schema.encoding.levels(column, places).reshape(len(places), -1))[found]


def _by_words(graph: Graph, given: Tensor, texts: list[str]) -> Tensor:
    """The place of the text that has the same words, whatever the spaces around them."""
    split = [text.split() for text in texts]
    words = ["", *sorted({word for text in split for word in text})]
    most = max(map(len, split))
    # A text's key is a random sum, in which the padding "" counts for nothing.
    draw = np.random.default_rng(0).integers
    by_word, by_place = np.r_[0, draw(1, 2**31, len(words))], draw(1, 2**20, most + 1)
    number = dict(zip(words, by_word.tolist(), strict=False))
    keys = [int(by_place[: len(text)] @ np.array([number[k] for k in text], int)) for text in split]
    numbers = graph.constant(by_word, np.int64)[graph.places(graph.words(given, most), words)]
    width = graph.node("Shape", [numbers], np.int64, start=1)
    return graph.places((numbers * numbers.like(by_place).by("Slice", [0], width)).sum(1), keys)


def encoded(graph: Graph, schema: Schema) -> Tensor:
    """As `Schema.matrix`."""
    if texts := [column.name for column in schema.columns if column.kind == "text"]:
        raise InputError(
            f"free text cannot be exported: train without {listing(texts)}, or serve this model "
            "with fbeta.load"
        )
    if not schema.encoding.has_columns or schema.width > _MOST_INPUTS:
        raise refusal(f"a precomputed kernel or over {_MOST_INPUTS:,} columns")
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
