"""A model from its record in the newest format. docs/formats.md describes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data import drift, words
from fbeta.data.amounts import Amounts
from fbeta.data.drift import Summary
from fbeta.data.encoding import INDICATORS, NUMERIC, Column
from fbeta.data.labels import Labels
from fbeta.data.matrices import MOST_FEATURES
from fbeta.data.repeats import Repeats
from fbeta.data.schema import Schema
from fbeta.data.sketch import Sketch
from fbeta.data.table import Origin
from fbeta.data.units import Evidence, Periods
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.base import Kernel
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.kernels.recipes import Fitted
from fbeta.model.config import Config
from fbeta.model.model import BinaryModel, Model
from fbeta.model.profile import Profile
from fbeta.model.relevances import with_relevances
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of, positive, whole
from fbeta.selection.base import Point, Selection
from fbeta.selection.plans import PLANS
from fbeta.storage import metrics, objects
from fbeta.storage.checks import array, encoded, expect, finite, vectors
from fbeta.storage.record import ENCODINGS, ORIGIN, SELECTION
from fbeta.svm.machines import (
    CellMachine,
    KernelMachine,
    LinearMachine,
    Machine,
    PrecomputedMachine,
)
from fbeta.svm.partition import Partition


def read(record: Mapping[str, Any]) -> Model:
    """The model. A record that is not one raises whatever built-in error it causes."""
    beta = positive("beta", record["beta"])
    params = dict(record["params"])
    if isinstance(kernel := params["kernel"], dict) and "schema" in kernel:
        params["kernel"] = fitted_kernel(kernel)
    config = Config(**objects.restored(params))
    threads.count(config.n_jobs)
    positive("beta", config.beta)
    schema = _schema(record["schema"])
    labels = _labels(record["labels"])
    features = _features(schema)
    heads = record["heads"]
    kernels = {
        part["metric"]: head["kernel"] for head in heads for part in (head, head["cells"]) if part
    }
    expect(all(type(k) is int and k >= 0 for k in kernels), "metrics")
    known = {k: _metric(record["metrics"][k], kernel, features) for k, kernel in kernels.items()}
    binaries = tuple(_binary(head, known, features, beta) for head in heads)
    expect(len(binaries) == len(labels.named), "number of machines")
    expect(len({len(binary.left_out().values) for binary in binaries}) == 1, "left-out values")
    gains = array(record["gains"], "f", len(binaries))
    later_beta = None if beta == config.beta else beta
    profile = None if record["profile"] is None else _profile(record["profile"], schema)
    expect(profile or all(isinstance(metric, Scaled) for metric in known.values()), "profile")
    rows = record["training_rows"]
    copies = array(record["copies"], "i", len(record["copies"]), 2)
    for numbers in (copies, *(binary.in_training().rows for binary in binaries)):
        expect(numbers is None or ((numbers >= 0) & (numbers < rows)).all(), "row numbers")
    expect(
        type(rows) is int and len({len(binary.in_training().values) for binary in binaries}) == 1,
        "rows",
    )
    model = Model(config, schema, labels, binaries, gains, profile, later_beta, rows, copies)
    if profile and record["profile"]["relevances"] is None:
        typical = np.arange(profile.typical.shape[0])
        return with_relevances(model, profile.typical, typical, 0 * typical, np.ones(len(typical)))
    expect(not profile or len(profile.relevances()) == len(binaries), "relevances")
    return model


def _features(schema: Schema) -> int:
    return len(schema.owners) if schema.columns else schema.width


def _profile(record: Mapping[str, Any], schema: Schema) -> Profile:
    features = _features(schema)
    typical = encoded(record["typical"], whole("rows", record["rows"]), features)
    summaries = {
        str(name): Summary(
            int(rows),
            int(missing),
            [*map(float, common)],
            [*map(int, counts)],
            [*map(float, edges)],
            [*map(int, below)],
            *map(finite, evidence),
        )
        for name, rows, missing, common, counts, edges, below, *evidence in record["summaries"]
    }
    expect(drift.suit(schema, summaries), "summaries")
    mean = array(record["mean"], "f", len(record["mean"]) and features)
    sizes = [{str(k): finite(size) for k, size in own} for own in record["relevances"] or ()]
    return Profile(
        typical, mean, lambda: summaries, _sketch(record["sketch"], features), lambda: sizes
    )


def _by_feature(values: Array, features: int) -> Array:
    """One number for each feature, or one for all."""
    return array(values, "f", 1 if len(values) == 1 else features)


def _sketch(record: Mapping[str, Any], features: int) -> Sketch:
    step = _by_feature(record["step"], features)
    expect(step.min() > 0, "sketch")
    hashes = array(record["hashes"], "i", len(record["hashes"]))
    return Sketch(step, hashes, finite(record["stands_for"]), finite(record["chance"]))


def origin_of(record: Mapping[str, Any]) -> Origin:
    known: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    return Origin(**{name: known[name] for name in ORIGIN if name in known})


def _word_weights(column: Mapping[str, Any], encoding: str) -> Array | None:
    if (column["kind"], encoding) != ("text", "codes"):
        return None
    return array(column["weights"], "f", len(column["weights"]) or 1, len(column["categories"]) + 1)


def _schema(record: Mapping[str, Any]) -> Schema:
    columns = tuple(
        Column(
            str(entry["name"]),
            entry["kind"],
            finite(entry["fill"]),
            tuple(map(str, entry["categories"])),
            tuple(map(str, entry["others"])),
            bool(entry["exact"]),
            entry["date_format"] and str(entry["date_format"]),
            tuple(map(finite, entry["factors"])),
            _word_weights(entry, record["encoding"]),
            tuple(map(str, entry["spellings"])),
            whole("word_rules", entry["word_rules"]),
            entry["amounts"] and Amounts(str(entry["amounts"][0]), finite(entry["amounts"][1])),
        )
        for entry in record["columns"]
    )
    for column in columns:
        one_of("kind", column.kind, (*NUMERIC, "category", "text", "unused"))
        expect(column.word_rules in words.RULES, "words")
        expect(bool(column.categories) == (column.kind in ("category", "text")), "categories")
        expect(column.kind != "text" or len(column.factors) == len(column.categories), "words")
    width = whole("width", record["width"])
    expect(width <= MOST_FEATURES and len(columns) in (0, width), "width")
    expect(not columns or any(INDICATORS.outputs(column) for column in columns), "columns")
    origin = origin_of(record["origin"])
    texts = [*(origin.labels or ()), *origin.columns, *origin.label]
    expect(all(isinstance(text, str) for text in texts), "names")
    expect(origin.index_base in (0, 1, None) and origin.decimal in (".", ",", None), "origin")
    expect(isinstance(origin.encoding, str | None), "origin")
    schema = Schema(width, columns, bool(record["named"]), origin, ENCODINGS[record["encoding"]])
    expect(
        all(type(k) is int and 0 <= k < _features(schema) for k in record["complete"]), "columns"
    )
    return replace(schema, complete=tuple(record["complete"]))


def _labels(record: Mapping[str, Any]) -> Labels:
    kind = one_of("kind", record["kind"], ("binary", "rest", "multiclass", "multilabel"))
    classes, positive_place = record["classes"], record["positive"]
    if not isinstance(classes, np.ndarray):  # A pickle holds the array, which may be of any type.
        dtype = np.dtype(str(record["dtype"]))
        expect(dtype.kind in "biufUO" and dtype.itemsize <= 16, "label type")
        expect(all(isinstance(label, str | int | float) for label in classes), "labels")
        classes = np.array(classes, dtype)
    single = kind in ("binary", "rest")
    expect(classes.ndim == 1 and (len(classes) == 2 if single else len(classes) >= 2), "labels")
    expect(repr(positive_place) in (("0", "1") if single else ("None",)), "positive class")
    names = tuple(map(str, record["names"]))
    expect(len(names) in (0, len(classes)), "label names")
    return Labels(kind, classes, positive_place, names)


def _theta(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: array(value, "f", *value.shape) if isinstance(value, np.ndarray) else finite(value)
        for name, value in record.items()
    }


def _metric(record: Mapping[str, Any], kernel: Any, features: int) -> BaseMetric:
    return metrics.read(record, objects.restore("kernel", kernel), features)


def _kernel(record: Mapping[str, Any]) -> tuple[Kernel, BaseMetric, dict[str, Any]]:
    kernel = objects.restore("kernel", record["kernel"])
    theta = _theta(record["theta"])
    for param in kernel.parameters(1.0):
        expect(np.shape(theta[param.name]) == np.shape(param.unit), "parameters")
    expect(all(finite(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "alpha")), "parameters")
    return kernel, record["metric"], theta


def fitted_kernel(record: Mapping[str, Any]) -> Fitted:
    schema = _schema(record["schema"])
    features = _features(schema)
    seen = record["seen"] and encoded(record["seen"]["typical"], record["seen"]["rows"], features)
    metric = _metric(record["metric"], record["kernel"], features)
    return Fitted(*_kernel({**record, "metric": metric}), schema, seen)


def _machine(record: Mapping[str, Any], features: int) -> Machine:
    (kernel, metric, theta) = _kernel(record)
    count = len(record["support"])
    support = array(record["support"], "i", count)
    coef = array(record["coef"], "f", count)
    shared = kernel, metric, theta, support, coef, finite(record["intercept"])
    expect("C" in theta, "parameters")
    if not isinstance(metric, Scaled):
        originals = record["vectors"].reshape(features, count).T
        return KernelMachine(*shared, metric.embed(originals), originals)
    if not metric.encoding.has_columns:
        expect(((support >= 0) & (support < features)).all(), "support")
        return PrecomputedMachine(*shared)
    if isinstance(kernel, Linear):
        return LinearMachine(*shared, array(record["vectors"], "f", features))
    return KernelMachine(*shared, vectors(record["vectors"], count, features))


def _with_cells(
    whole: Any, record: Mapping[str, Any], metric: BaseMetric, theta: dict[str, Any]
) -> CellMachine:
    nodes, depth = record["normals"].shape
    ends = array(record["ends"], "i", nodes + 2)
    children = array(record["children"], "i", nodes, 2)
    later = (children > np.arange(nodes)[:, None]) | (children < 0)
    expect((later & (-nodes - 1 <= children) & (children < nodes)).all(), "cells")
    expect(ends[0] > 0 and (np.diff(ends) >= 0).all() and ends[-1] == len(whole.coef), "cells")
    pivots = array(record["pivots"], "i", len(record["pivots"]))
    expect(((pivots >= 0) & (pivots < ends[0])).all(), "cells")
    partition = Partition(
        array(record["components"], "f", len(pivots), depth),
        array(record["normals"], "f", nodes, depth),
        array(record["cuts"], "f", nodes),
        children,
        positive("shrink", record["shrink"]),
        pivots,
    )
    intercepts = array(record["intercepts"], "f", nodes + 1).tolist()
    cells = [
        replace(whole.take(slice(low, high)), intercept=intercept).under(metric, theta)
        for low, high, intercept in zip(ends, ends[1:], intercepts, strict=False)
    ]
    return CellMachine.of(whole.take(slice(ends[0])), partition, cells)


def _left_out(record: Mapping[str, Any], beta: float, sigmoid: Sequence[Any]) -> LeftOut:
    rows = whole("rows", len(record["values"]))
    values = array(record["values"], "f", rows)
    weight = array(record["weight"], "f", rows)
    plus, minus, share = record["evidence"]
    evidence = Evidence(finite(plus), finite(minus), None if share is None else finite(share))
    expect(weight.min() > 0 and min(plus, minus, evidence.prevalence or 1) > 0, "weights")
    slope, offset = map(finite, sigmoid)
    expect(slope == 0 or 1e-100 < slope < 1e100, "sigmoid")
    actual = array(record["positive"], "b", rows)
    dilution = positive("dilution", record["dilution"])
    periods = record["periods"] and _periods(record["periods"], rows)
    numbers, owed, crowded = record["rows"], record["owed"], record["crowded"]
    expect(
        all(values is None or len(values) <= rows for values in (owed, crowded)), "left-out values"
    )
    return LeftOut(
        values,
        actual,
        weight,
        beta,
        evidence,
        None if numbers is None else array(numbers, "i", rows),
        (slope, offset),
        dilution,
        periods,
        str(record["unit"]),
        None if owed is None else array(owed, "f", len(owed)),
        None if crowded is None else crowded.reshape(len(crowded)).astype(float),
        None if record["multiples"] is None else array(record["multiples"], "f", rows),
    )


def _periods(record: Mapping[str, Any], rows: int) -> Periods:
    spans = array(record["spans"], "f", len(record["spans"]), 2)
    numbers = array(record["numbers"], "i", rows)
    expect(np.array_equal(np.unique(numbers), range(len(spans))), "periods")
    return Periods(numbers, spans, bool(record["dated"]))


def _repeats(record: Mapping[str, Any], features: int) -> Repeats:
    values = array(record["values"], "f", whole("rows", len(record["values"])))
    rows = encoded(record["rows"], len(values), features)
    return Repeats(rows, _by_feature(record["resolution"], features), values)


def _binary(
    record: Mapping[str, Any], known: Mapping[int, BaseMetric], features: int, beta: float
) -> BinaryModel:
    left_out = _left_out(record["left_out"], beta, record["sigmoid"])
    machine = _machine({**record, "metric": known[record["metric"]]}, features)
    if cells := record["cells"]:
        local = _kernel({**cells, "kernel": record["kernel"], "metric": known[cells["metric"]]})
        machine = _with_cells(machine, cells, *local[1:])
    return BinaryModel(
        machine,
        finite(record["threshold"]),
        one_of("plan", record["plan"], (*PLANS, "compact")),
        _selection(record["selection"]) if record["selection"] else None,
        lambda: left_out,
        repeats=record["repeats"] and _repeats(record["repeats"], features),
        original=record["original"] and _left_out(record["original"], beta, (0.0, 0.0)),
    )


def _selection(record: Mapping[str, Any]) -> Selection:
    points = tuple(
        Point(
            _theta(parameters),
            math.inf if value is None else finite(value),
            gradient and _theta(gradient),
            int(iterations),
        )
        for parameters, value, gradient, iterations in record["points"]
    )
    facts = {name: record[name] for name in SELECTION}
    expect(all(isinstance(fact, str | int) for fact in facts.values()), "selection")
    return Selection(points, points[record["best"]], **facts)
