"""A model as an ONNX graph, from the caller's columns to the decision."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.data.encoding import NUMERIC, Column, type_variants
from fbeta.data.schema import Schema
from fbeta.errors import InputError, LimitError
from fbeta.model.config import is_auto
from fbeta.model.export import metrics
from fbeta.model.export.graph import ONNX, Graph, Tensor, joined, refusal
from fbeta.model.facts import facts
from fbeta.model.machines import Machine
from fbeta.model.model import Model
from fbeta.runtime import VERSION
from fbeta.runtime.atomic import replacing
from fbeta.runtime.checks import listing

#: This is half of what protobuf can hold, since writing makes several copies.
_MAX_BYTES = 2**30
_MAX_INPUTS = 10_000
_OUTPUTS = ("score", "prediction", "probability")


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
    if (size := 8 * rows * len(model.schema.owners)) > _MAX_BYTES:
        raise LimitError(
            f"as ONNX this model would take {size / 2**30:.1f} GiB, and the limit is 1: train with "
            'kernel="linear", or serve it with fbeta.load'
        )


def _answers(model: Model, graph: Graph, X: Tensor) -> list[Tensor]:
    """Return the margins of encoded rows, and their probabilities if the model gives those."""
    values = graph.each_row(X, partial(_values, [binary.machine for binary in model.binaries]))
    own = [(values - model.thresholds) * model.gains]
    own += [_chances(model, values)] if model.config.probability else []
    if model.route is None:
        return own
    gate, other = model.route
    X = _encoded(graph, other.schema)
    known = graph.each_row(X, partial(_values, [gate])).test("Greater", 0)
    theirs = _answers(replace(other, config=model.config), graph, X)
    return [ours.replaced(known, second) for ours, second in zip(own, theirs, strict=True)]


def _serialised(model: Model) -> bytes:
    _require_small(model)
    graph, labels = Graph(), model.labels
    score, *chances = _answers(model, graph, _encoded(graph, model.schema))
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


def _spellings(column: Column) -> list[str]:
    """List each likely spelling of the levels, since ONNX cannot fold case on every system."""
    if not (column.exact or column.spellings):
        raise InputError(
            f"this model does not know how column {column.name!r} was spelled: train it again to "
            "export it"
        )
    levels = column.categories + column.others
    known = {*chain(*map(type_variants, levels)), *cells.MISSING}
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    cased = (case(level) for level in known for case in cases)
    return sorted({*column.spellings, *cased, "NaN"})


def _levels(graph: Graph, schema: Schema) -> Iterator[Tensor]:
    """Yield the features of each column of categories."""
    columns = [column for column in schema.columns if column.kind == "category"]
    spellings = list(map(_spellings, columns))
    given = [graph.input(column.name, object).by("Reshape", [-1]) for column in columns]
    # Declared levels may differ in their spaces alone, so a text is first looked up as it is.
    exact = list(map(graph.places, given, spellings))
    unknown = [own.test("Equal", len(texts)) for own, texts in zip(exact, spellings, strict=True)]
    keys, key_of = _word_keys(joined(given), joined(unknown), [*chain(*spellings)])
    keys = keys.by("Reshape", [len(columns), -1])
    for k, (column, texts) in enumerate(zip(columns, spellings, strict=True)):
        padded = {key_of[text]: f" {' '.join(text.split())} " for text in texts}
        found = exact[k].replaced(unknown[k], graph.places(keys[k], [*padded]) + len(texts))
        places = np.r_[column.codes(np.array([*texts, *padded.values()], object), False), -1]
        yield graph.constant(schema.encoding.levels(column, places).reshape(len(places), -1))[found]


def _word_keys(cells: Tensor, wanted: Tensor, texts: list[str]) -> tuple[Tensor, dict[str, int]]:
    """Hash the ``wanted`` cells and the ``texts``, ignoring the whitespace around words."""
    graph, split = cells.graph, {text: text.split() for text in texts}
    known = {word: k for k, word in enumerate(sorted({*chain(*split.values())}))}
    most = max(map(len, split.values()))
    # The hash sums, over a text's words, a random number for the word times one for its position.
    draw = np.random.default_rng(0).integers
    by_word, by_position = draw(1, 2**31, len(known) + 1), draw(1, 2**20, most + 1)
    zeros = wanted.to(np.int64) * 0

    def hashed() -> Tensor:
        owners = wanted.nonzero()[0]
        words, owners = graph.words(cells[owners], owners)
        ones = owners * 0 + 1
        counts = zeros.op("ScatterElements", owners, ones, reduction="add")
        position = ones.by("CumSum", 0, exclusive=1) - counts.by("CumSum", 0, exclusive=1)[owners]
        terms = zeros.like(by_word)[graph.places(words, [*known])]
        terms *= zeros.like(by_position)[position.op("Min", most)]
        return zeros.op("ScatterElements", owners, terms, reduction="add")

    key_of = {
        text: int(by_position[: len(words)] @ by_word[[known[word] for word in words]])
        for text, words in split.items()
    }
    return graph.when(wanted.to(np.int64).sum().test("Greater", 0), hashed, zeros), key_of


def _encoded(graph: Graph, schema: Schema) -> Tensor:
    """Mirror `Schema.matrix`."""
    if texts := [column.name for column in schema.columns if column.kind == "text"]:
        raise InputError(
            f"free text cannot be exported: serve this model with fbeta.load, or train on other "
            f"columns than {listing(texts)}"
        )
    if not schema.encoding.has_columns or schema.width > _MAX_INPUTS:
        raise refusal(f"a precomputed kernel or over {_MAX_INPUTS:,} columns")
    columns = schema.columns or [Column(name, "number", np.nan) for name in schema.names]
    inputs = []
    for column in (column for column in columns if column.kind != "unused"):
        if column.name in (*_OUTPUTS, ""):
            raise InputError(
                f"an input cannot be named {column.name!r}, as an output is: rename that column, "
                "and train again"
            )
        dtype = float if column.kind in NUMERIC else object
        inputs.append((column, graph.input(column.name, dtype)))
    parts, levels = [], _levels(graph, schema)
    for column, x in inputs:
        if column.kind == "category":
            x = next(levels)
        elif not schema.encoding.keeps_missing:
            x = x.replaced(x.test("IsNaN"), column.fill)
        parts.append(x)
    return joined(parts, axis=1)


def write_onnx(path: str | os.PathLike[str], model: Model, keep_rows: bool) -> None:
    """Write the graph. It may hold training rows only if that was asked for, here or at ``fit``."""
    graph = _serialised(model)
    asked_at_fit = model.config.keep_rows and not is_auto(model.config.keep_rows)
    if not (model.is_compact or keep_rows or asked_at_fit):
        raise InputError(
            "this model holds training rows, and so would its export: train it again with "
            "keep_rows=False, or export it with keep_rows=True"
        )
    with replacing(path, ONNX, owner_only=not model.is_compact) as file:
        file.write(graph)
