"""A model as the record of the newest format. The package's docstring describes it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from fbeta import runtime
from fbeta.data import words
from fbeta.data.duplicates import Sketch
from fbeta.data.encoding import CODES, INDICATORS, KERNEL_VALUES, NUMERIC, Column
from fbeta.data.findings import Finding
from fbeta.data.kinds import Amounts
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.data.table import Origin
from fbeta.errors import InputError
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.metrics import Evidence
from fbeta.model import drift
from fbeta.model.config import Config, Fitted
from fbeta.model.decision import Decision, Rule
from fbeta.model.drift import Summary
from fbeta.model.explain import with_relevances
from fbeta.model.machines import Machine
from fbeta.model.model import BinaryModel, Model, Route
from fbeta.model.profile import Profile
from fbeta.model.storage import objects
from fbeta.model.storage.objects import SharedParts, read_theta
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of, positive, whole
from fbeta.runtime.records import array, by_feature, encoded, expect, finite, of_rows
from fbeta.runtime.validation import MOST_FEATURES
from fbeta.selection.base import Point, Selection
from fbeta.selection.left_out import Calibration, Histogram, LeftOut, Ties
from fbeta.selection.plans import PLANS
from fbeta.selection.units import Periods

ENCODINGS = {"indicators": INDICATORS, "codes": CODES, "kernel values": KERNEL_VALUES}
COLUMN = (
    "name",
    "kind",
    "fill",
    "categories",
    "others",
    "exact",
    "date_format",
    "factors",
    "weights",
    "spellings",
    "word_rules",
    "pooled",
)
ORIGIN = (
    "labels",
    "columns",
    "label",
    "delimiter",
    "decimal",
    "index_base",
    "lists",
    "encoding",
    "name",
    "size",
    "sha256",
    "sheet",
)
SELECTION = ("criterion", "optimizer", "reason", "converged", "rows", "evaluations", "iterations")


def _fields(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def of(model: Model, pickled: bool = False, by_row: bool = False) -> dict[str, Any]:
    """The record. If it is to be ``pickled``, it may hold the caller's own objects.

    Only on its way from a worker does a model that keeps no rows have their values ``by_row``.
    """
    params = dict(vars(model.config))
    if rules := params["monotone"]:  # JSON would make a name of a column's number.
        params["monotone"] = [
            [k if isinstance(k, str) else int(k), int(v)] for k, v in rules.items()
        ]
    if isinstance(params["kernel"], Fitted) and not pickled:
        params["kernel"] = kernel_record(params["kernel"], pickled)
    shelf = SharedParts(model.schema.features, [], pickled)
    return {
        "fbeta": runtime.VERSION,
        "params": objects.described(params, pickled),
        "profile": model.profile and _profile_record(model.profile),
        "schema": _schema_record(model.schema),
        "labels": _labels_record(model.labels, pickled),
        **_fields(model, ("gains", "training_rows", "release")),
        "copies": model.copies[: 0 if model.schema.private and not by_row else None],
        "heads": [_binary_record(binary, shelf, by_row) for binary in model.binaries],
        "metrics": shelf.records,
        "findings": list(map(asdict, model.findings)),
        "route": model.route and _route_record(model.route, pickled),
    }


def _route_record(route: Route, pickled: bool) -> dict[str, Any]:
    shelf = SharedParts(route.model.schema.features, [], pickled)
    gate = route.gate.record(shelf)
    return {"gate": gate, "metrics": shelf.records, "model": of(route.model, pickled)}


def kernel_record(fitted: Any, pickled: bool) -> dict[str, Any]:
    shelf, seen = SharedParts(fitted.schema.features, [], pickled), fitted.seen
    return {
        **shelf.put(fitted.kernel, fitted.metric, fitted.theta),
        "metrics": shelf.records,
        "schema": _schema_record(fitted.schema),
        "seen": None if seen is None else {"rows": seen.shape[0], "typical": of_rows(seen)},
        "sketch": fitted.sketch and dict(vars(fitted.sketch)),
    }


def _schema_record(schema: Schema) -> dict[str, Any]:
    return {
        "width": schema.width,
        "named": schema.named,
        "complete": schema.complete,
        "private": schema.private,
        "encoding": {type(encoding): name for name, encoding in ENCODINGS.items()}[
            type(schema.encoding)
        ],
        "origin": {k: v for k, v in _fields(schema.origin, ORIGIN).items() if v is not None},
        "columns": [
            _fields(column, COLUMN) | {"amounts": column.amounts and [*column.amounts]}
            for column in schema.columns
        ],
    }


def _labels_record(labels: Labels, pickled: bool) -> dict[str, Any]:
    dtype = labels.classes.dtype
    if dtype.kind not in "biufUO" and not pickled:
        raise InputError(f"labels of type {dtype} cannot be saved: use text or numbers")
    return {
        "kind": labels.kind,
        "classes": labels.classes if pickled else labels.classes.tolist(),
        "dtype": "U" if dtype.kind == "U" else dtype.name,
        "positive": labels.positive,
        "names": labels.names,
    }


def _binary_record(binary: BinaryModel, shelf: SharedParts, by_row: bool) -> dict[str, Any]:
    return {
        "machine": binary.machine.record(shelf),
        "rule": binary.decision.rule.given,
        "calibration": [*binary.outlook.calibration],
        "threshold": binary.threshold,
        "plan": binary.plan,
        "left_out": _left_out_record(binary.left_out()),
        "original": binary.original and _left_out_record(binary.original),
        "by_row": _left_out_record(binary.by_row) if by_row and binary.by_row else None,
        "selection": binary.selection and _selection_record(binary.selection),
    }


def _left_out_record(left_out: LeftOut) -> dict[str, Any]:
    if histogram := left_out.histogram:
        return _left_out_record(histogram.bins) | {"bins": _fields(histogram, ("high", "counts"))}
    return {
        "bins": None,
        **_fields(left_out, ("values", "positive", "weight", "rows", "unit", "selection_bias")),
        "evidence": [*left_out.evidence],
        "periods": left_out.periods and left_out.periods._asdict(),
        "ties": left_out.ties and left_out.ties._asdict(),
    }


def _profile_record(profile: Profile) -> dict[str, Any]:
    return {
        "mean": profile.mean,
        "rows": profile.typical.shape[0],
        "typical": of_rows(profile.typical),
        "summaries": [[name, *summary] for name, summary in profile.summaries().items()],
        "sketch": dict(vars(profile.sketch)),
        "relevances": [[*map(list, sizes.items())] for sizes in profile.relevances()],
    }


def _selection_record(selection: Selection) -> dict[str, Any]:
    return {
        **_fields(selection, SELECTION),
        "converged": bool(selection.converged),
        "best": selection.points.index(selection.best),
        "points": [
            [p.parameters, p.value if p.value < math.inf else None, p.gradient, p.iterations]
            for p in selection.points
        ],
    }


#: A histogram stands for no more rows.
_MOST_ROWS = 2e8


def read(record: Mapping[str, Any]) -> Model:
    """The model. A record that is not one raises whatever built-in error it causes."""
    params = dict(record["params"])
    if isinstance(kernel := params["kernel"], dict) and "schema" in kernel:
        params["kernel"] = fitted_kernel(kernel)
    params["monotone"] = params["monotone"] and dict(params["monotone"])
    config = Config(**objects.restored(params))
    threads.count(config.n_jobs)
    positive("beta", config.beta)
    schema = _schema(record["schema"])
    labels = _labels(record["labels"])
    shelf = SharedParts(schema.features, record["metrics"])
    binaries = tuple(_binary(head, shelf) for head in record["heads"])
    expect(len(binaries) == len(labels.named), "number of machines")
    expect(len({len(binary.left_out().values) for binary in binaries}) == 1, "left-out values")
    gains = array(record["gains"], "f", len(binaries))
    profile = None if record["profile"] is None else _profile(record["profile"], schema)
    expect(
        profile or all(isinstance(metric, Scaled) for metric in shelf.metrics.values()), "profile"
    )
    rows = record["training_rows"]
    copies = array(record["copies"], "i", len(record["copies"]), 2)
    for numbers in (copies, *(binary.in_training().rows for binary in binaries)):
        expect(numbers is None or ((numbers >= 0) & (numbers < rows)).all(), "row numbers")
    expect(
        type(rows) is int and len({len(binary.in_training().values) for binary in binaries}) == 1,
        "rows",
    )
    found = tuple(map(_finding, record["findings"]))
    model = Model(
        config,
        schema,
        labels,
        binaries,
        gains,
        profile,
        rows,
        copies,
        found,
        release=str(record["release"]),
    )
    model = replace(model, route=record["route"] and _route(record["route"], model))
    if profile and record["profile"]["relevances"] is None:
        typical = np.arange(profile.typical.shape[0])
        return with_relevances(model, profile.typical, typical, 0 * typical, np.ones(len(typical)))
    expect(not profile or len(profile.relevances()) == len(binaries), "relevances")
    return model


def _route(record: Mapping[str, Any], safe: Model) -> Route:
    model = read(record["model"])
    alike = model.schema.names == safe.schema.names and len(model.binaries) == len(safe.binaries)
    expect(alike and safe.gains.all(), "route")
    return Route(
        Machine.read(record["gate"], SharedParts(model.schema.features, record["metrics"])), model
    )


def _finding(record: Mapping[str, Any]) -> Finding:
    columns, figures = tuple(map(str, record["columns"])), dict(record["figures"])
    finding = Finding(record["kind"], columns, figures, str(record["action"]))
    expect(str(finding), "finding")
    return finding


def _profile(record: Mapping[str, Any], schema: Schema) -> Profile:
    features = schema.features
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


def _sketch(record: Mapping[str, Any], features: int) -> Sketch:
    step = by_feature(record["step"], features)
    expect(step.min() > 0, "sketch")
    sums = array(record["sums"], "i", whole("sums", len(record["sums"])))
    return Sketch(step, sums, finite(record["stands_for"]), finite(record["chance"]))


def origin_of(record: Mapping[str, Any]) -> Origin:
    known: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    return Origin(**{name: known[name] for name in ORIGIN if name in known})


def _word_weights(column: Mapping[str, Any], encoding: str) -> Array | None:
    if (column["kind"], encoding) != ("text", "codes"):
        return None
    return array(column["weights"], "f", len(column["weights"]) or 1, len(column["categories"]) + 1)


def _amounts(symbol: Any, size: Any, decimal: Any) -> Amounts:
    return Amounts(str(symbol), finite(size), one_of("decimal", decimal, (".", ",")))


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
            entry["amounts"] and _amounts(*entry["amounts"]),
            bool(entry["pooled"]),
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
    expect(
        all(
            isinstance(k, str | None)
            for k in (origin.encoding, origin.name, origin.sha256, origin.sheet)
        ),
        "origin",
    )
    expect(isinstance(origin.size, int if origin.name else type(None)), "origin")
    schema = Schema(width, columns, bool(record["named"]), origin, ENCODINGS[record["encoding"]])
    expect(all(type(k) is int and 0 <= k < schema.features for k in record["complete"]), "columns")
    return replace(schema, complete=tuple(record["complete"]), private=bool(record["private"]))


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


def fitted_kernel(record: Mapping[str, Any]) -> Fitted:
    schema, seen = _schema(record["schema"]), record["seen"]
    seen = seen and encoded(seen["typical"], seen["rows"], schema.features)
    sketch = record["sketch"] and _sketch(record["sketch"], schema.features)
    parts = SharedParts(schema.features, record["metrics"]).get(record)
    return Fitted(*parts, schema, seen, sketch)


def _left_out(record: Mapping[str, Any]) -> LeftOut:
    rows = whole("rows", len(record["values"]))
    weight = array(record["weight"], "f", rows)
    plus, minus, share = record["evidence"]
    evidence = Evidence(finite(plus), finite(minus), None if share is None else finite(share))
    expect(weight.min() > 0 and min(plus, minus, evidence.prevalence or 1) > 0, "weights")
    numbers, bias, ties = record["rows"], record["selection_bias"], record["ties"]
    left_out = LeftOut(
        array(record["values"], "f", rows),
        array(record["positive"], "b", rows),
        weight,
        evidence,
        None if numbers is None else array(numbers, "i", rows),
        record["periods"] and _periods(record["periods"], rows),
        str(record["unit"]),
        None if bias is None else array(bias, "f", min(len(bias), rows)),
        ties and _ties(ties, rows),
    )
    if (bins := record["bins"]) is None:
        return left_out
    counts = array(bins["counts"], "i", rows)
    expect(counts.min() > 0 and counts.sum(dtype=float) <= _MOST_ROWS and numbers is None, "bins")
    return Histogram(left_out, array(bins["high"], "f", rows), counts).spread_out()


def _ties(record: Mapping[str, Any], rows: int) -> Ties:
    scores, multiples = record["scores"], record["multiples"]
    scores = scores.reshape(min(len(scores), rows)).astype(float)
    return Ties(scores, None if multiples is None else array(multiples, "f", rows))


def _periods(record: Mapping[str, Any], rows: int) -> Periods:
    spans = array(record["spans"], "f", len(record["spans"]), 2)
    numbers = array(record["numbers"], "i", rows)
    expect(np.array_equal(np.unique(numbers), range(len(spans))), "periods")
    return Periods(numbers, spans, bool(record["dated"]))


def _decision(record: Mapping[str, Any]) -> Decision:
    rule = {
        name: tuple(map(finite, value)) if name == "costs" else finite(value)
        for name, value in record["rule"].items()
    }
    positive("beta", rule["beta"])
    expect(str(checked := Rule(**cast(Any, rule))) and 0 < (checked.prevalence or 0.5) < 1, "rule")
    calibration = Calibration(*map(finite, record["calibration"]))
    expect(calibration.slope == 0 or 1e-100 < calibration.slope < 1e100, "calibration")
    return Decision(checked, calibration, finite(record["threshold"]))


def _binary(record: Mapping[str, Any], shelf: SharedParts) -> BinaryModel:
    left_out = _left_out(record["left_out"])
    return BinaryModel(
        Machine.read(record["machine"], shelf),
        _decision(record),
        lambda: left_out,
        one_of("plan", record["plan"], (*PLANS, "compact")),
        _selection(record["selection"]) if record["selection"] else None,
        original=record["original"] and _left_out(record["original"]),
        by_row=record["by_row"] and _left_out(record["by_row"]),
    )


def _selection(record: Mapping[str, Any]) -> Selection:
    points = tuple(
        Point(
            read_theta(parameters),
            math.inf if value is None else finite(value),
            gradient and read_theta(gradient),
            int(iterations),
        )
        for parameters, value, gradient, iterations in record["points"]
    )
    facts = {name: record[name] for name in SELECTION}
    expect(all(isinstance(fact, str | int) for fact in facts.values()), "selection")
    return Selection(points, points[record["best"]], **facts)
