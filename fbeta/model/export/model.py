"""A model as an ONNX graph, from the caller's columns to the decision."""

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
from fbeta.model.export import metrics
from fbeta.model.export.graph import Graph, Tensor, joined, refusal
from fbeta.model.facts import facts
from fbeta.model.machines import Machine
from fbeta.model.model import Model
from fbeta.runtime import VERSION
from fbeta.runtime.checks import listing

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
    X = encoded(graph, other.schema)
    known = graph.each_row(X, partial(_values, [gate])).test("Greater", 0)
    theirs = _answers(replace(other, config=model.config), graph, X)
    return [ours.replaced(known, second) for ours, second in zip(own, theirs, strict=True)]


def to_onnx(model: Model) -> bytes:
    _require_small(model)
    graph, labels = Graph(), model.labels
    score, *chances = _answers(model, graph, encoded(graph, model.schema))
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


OUTPUTS = ("score", "prediction", "probability")
_MOST_INPUTS = 10_000


def _spellings(column: Column) -> list[str]:
    """ONNX cannot fold case on every system, so each spelling that is likely to come is listed."""
    if not (column.exact or column.spellings):
        raise InputError(
            f"this model does not know how column {column.name!r} was spelled: train it again to "
            "export it"
        )
    known = {
        spelling for level in column.categories + column.others for spelling in type_variants(level)
    } | cells.MISSING
    cased = (
        case(level)
        for level in known
        for case in (str, str.lower, str.upper, str.title, str.capitalize)
    )
    return sorted({*column.spellings, *cased, "NaN"})


def _levels(graph: Graph, schema: Schema) -> Iterator[Tensor]:
    """The features of each column of categories."""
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
    """Hashes that ignore whitespace around words: of the ``wanted`` cells, and of the ``texts``."""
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

    return graph.when(wanted.to(np.int64).sum().test("Greater", 0), hashed, zeros), {
        text: int(by_position[: len(words)] @ by_word[[known[word] for word in words]])
        for text, words in split.items()
    }


def encoded(graph: Graph, schema: Schema) -> Tensor:
    """As `Schema.matrix`."""
    if texts := [column.name for column in schema.columns if column.kind == "text"]:
        raise InputError(
            f"free text cannot be exported: train without {listing(texts)}, or serve this model "
            "with fbeta.load"
        )
    if not schema.encoding.has_columns or schema.width > _MOST_INPUTS:
        raise refusal(f"a precomputed kernel or over {_MOST_INPUTS:,} columns")
    columns = schema.columns or [Column(name, "number", np.nan) for name in schema.names]
    inputs = []
    for column in (column for column in columns if column.kind != "unused"):
        if column.name in (*OUTPUTS, ""):
            raise InputError(
                f"an input cannot be named {column.name!r}, as an output is: rename that column, "
                "and train again"
            )
        inputs.append(
            (column, graph.input(column.name, float if column.kind in NUMERIC else object))
        )
    parts, levels = [], _levels(graph, schema)
    for column, x in inputs:
        if column.kind == "category":
            x = next(levels)
        elif not schema.encoding.keeps_missing:
            x = x.replaced(x.test("IsNaN"), column.fill)
        parts.append(x)
    return joined(parts, axis=1)
