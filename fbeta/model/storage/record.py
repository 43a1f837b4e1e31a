"""A model as a record of the newest format, and back. The package's docstring describes it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from fbeta import runtime
from fbeta.data import words
from fbeta.data.amounts import Amounts
from fbeta.data.encoding import CODES, INDICATORS, KERNEL_VALUES, NUMERIC, Column
from fbeta.data.findings import Finding
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.data.sketch import Sketch
from fbeta.data.table import Origin
from fbeta.errors import InputError
from fbeta.io.files import MAX_UNPACKED_BYTES
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.metrics import Evidence
from fbeta.model import drift
from fbeta.model.config import Config, Fitted
from fbeta.model.decision import Decision, Rule
from fbeta.model.drift import Summary
from fbeta.model.explain import with_relevances
from fbeta.model.fields import (
    FLAG,
    NUMBER,
    TEXT,
    TEXTS,
    Field,
    Record,
    array,
    as_dict,
    as_list,
    by_feature,
    choice,
    encoded,
    expect,
    finite,
    of_rows,
    of_type,
    optional,
    plain,
    read_fields,
    shaped,
    tuple_of,
    write_fields,
)
from fbeta.model.machines import Machine
from fbeta.model.model import BinaryModel, Model, Route
from fbeta.model.profile import Profile
from fbeta.model.storage import objects
from fbeta.model.storage.objects import MetricTable, read_theta
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import one_of, positive, whole
from fbeta.runtime.validation import MOST_FEATURES
from fbeta.selection.base import Point, Selection
from fbeta.selection.left_out import Calibration, Histogram, LeftOut, Ties
from fbeta.selection.plans import PLANS
from fbeta.selection.units import Periods

#: A damaged histogram must not be expanded to more rows than memory holds.
_MAX_HISTOGRAM_ROWS = MAX_UNPACKED_BYTES // np.dtype(float).itemsize
_ENCODINGS = {"indicators": INDICATORS, "codes": CODES, "kernel values": KERNEL_VALUES}
_ENCODING_NAMES = {type(encoding): name for name, encoding in _ENCODINGS.items()}


def _check_schema(schema: Schema) -> None:
    columns, features = schema.columns, schema.features
    expect(schema.width <= MOST_FEATURES and len(columns) in (0, schema.width), "width")
    expect(not columns or any(INDICATORS.outputs(column) for column in columns), "columns")
    expect(all(type(k) is int and 0 <= k < features for k in schema.complete), "columns")
    for column in columns:
        is_text = column.kind == "text"
        expect(bool(column.categories) == (is_text or column.kind == "category"), "categories")
        expect(not is_text or len(column.factors) == len(column.categories), "words")
        if is_text and schema.encoding is CODES:
            scores = len(cast(Array, column.weights))
            array(column.weights, "f", max(1, scores), len(column.categories) + 1)
        else:
            expect(column.weights is None, "weights")


def _check_origin(origin: Origin) -> None:
    expect((origin.size is not None) == bool(origin.name), "origin")


def _check_sketch(sketch: Sketch) -> None:
    expect(sketch.step.min() > 0 and len(sketch.sums), "sketch")


def _check_periods(periods: Periods) -> None:
    expect(np.array_equal(np.unique(periods.numbers), range(len(periods.spans))), "periods")


def _check_left_out(left_out: LeftOut) -> None:
    plus, minus, prevalence = left_out.evidence
    expect(left_out.weight.min() > 0 and min(plus, minus, prevalence or 1) > 0, "weights")
    for some in (left_out.selection_bias, left_out.ties and left_out.ties.scores):
        expect(some is None or len(some) <= len(left_out.values), "left-out values")


_COLUMN = as_dict(
    Column,
    name=TEXT,
    kind=choice(*NUMERIC, "category", "text", "unused"),
    fill=NUMBER,
    categories=TEXTS,
    others=TEXTS,
    exact=FLAG,
    date_format=optional(TEXT),
    factors=plain(lambda values: tuple(map(finite, values))),
    weights=optional(of_type(np.ndarray)),
    spellings=TEXTS,
    word_rules=choice(*words.RULES),
    pooled=FLAG,
    amounts=optional(as_list(Amounts, symbol=TEXT, size=NUMBER, decimal=choice(".", ","))),
)
_FULL_ORIGIN = as_dict(
    Origin,
    _check_origin,
    labels=optional(tuple_of(of_type(str))),
    columns=tuple_of(of_type(str)),
    label=tuple_of(of_type(str)),
    delimiter=optional(TEXT),
    decimal=choice(".", ",", None),
    index_base=choice(0, 1, None),
    lists=optional(FLAG),
    encoding=optional(of_type(str)),
    name=optional(of_type(str)),
    size=optional(of_type(int)),
    sha256=optional(of_type(str)),
    sheet=optional(of_type(str)),
)
#: A field that is None is not stored, and one that is not stored has its default.
ORIGIN = Field(
    lambda record, sizes: _FULL_ORIGIN.read(vars(Origin()) | record, sizes),
    lambda origin: {k: v for k, v in _FULL_ORIGIN.write(origin).items() if v is not None},
)
_SCHEMA = as_dict(
    Schema,
    _check_schema,
    width=plain(partial(whole, "width")),
    named=FLAG,
    complete=plain(tuple),
    private=FLAG,
    encoding=Field(lambda name, _: _ENCODINGS[name], lambda used: _ENCODING_NAMES[type(used)]),
    origin=ORIGIN,
    columns=tuple_of(_COLUMN),
)
_SKETCH = as_dict(
    Sketch,
    _check_sketch,
    step=Field(lambda step, sizes: by_feature(step, sizes["features"])),
    sums=shaped("i", "sums"),
    stands_for=NUMBER,
    chance=NUMBER,
)
_FINDING = as_dict(
    Finding,
    lambda finding: expect(str(finding), "finding"),
    kind=TEXT,
    columns=TEXTS,
    figures=Field(lambda figures, _: dict(figures), dict),
    action=TEXT,
)
_PERIODS = as_dict(
    Periods, _check_periods, numbers=shaped("i", "n"), spans=shaped("f", "periods", 2), dated=FLAG
)
_TIES = as_dict(
    Ties,
    scores=plain(lambda scores: scores.reshape(len(scores)).astype(float)),  # Some are NaN.
    multiples=optional(shaped("f", "n")),
)
_LEFT_OUT = as_dict(
    LeftOut,
    _check_left_out,
    values=shaped("f", "n"),
    positive=shaped("b", "n"),
    weight=shaped("f", "n"),
    rows=optional(shaped("i", "n")),
    unit=TEXT,
    selection_bias=optional(shaped("f", "biased")),
    evidence=as_list(Evidence, positive=NUMBER, negative=NUMBER, prevalence=optional(NUMBER)),
    periods=optional(_PERIODS),
    ties=optional(_TIES),
)
_BINS = {"high": shaped("f", "n"), "counts": shaped("i", "n")}
_CALIBRATION = as_list(Calibration, slope=NUMBER, offset=NUMBER)
_POINT = as_list(
    Point,
    parameters=plain(read_theta),
    # A failed evaluation has an infinite value, which JSON cannot hold.
    value=Field(
        lambda value, _: math.inf if value is None else finite(value),
        lambda value: value if value < math.inf else None,
    ),
    gradient=optional(plain(read_theta)),
    iterations=plain(int),
)
_SELECTION = {
    **dict.fromkeys(("criterion", "optimizer", "reason"), of_type(str)),
    **dict.fromkeys(("rows", "evaluations", "iterations"), of_type(int)),
    "converged": Field(of_type(bool).read, bool),
    "points": tuple_of(_POINT),
}
_MODEL = {
    "schema": _SCHEMA,
    "gains": shaped("f", "machines"),
    "training_rows": of_type(int),
    "copies": shaped("i", "copies", 2),
    "findings": tuple_of(_FINDING),
    "release": TEXT,
}


def write(model: Model, pickled: bool = False, by_row: bool = False) -> dict[str, Any]:
    """Return a model's record. If it is to be ``pickled``, it may hold the caller's own objects.

    What a private model knows of single rows is included only with ``by_row``, which is for
    sending it from a worker.
    """
    params = dict(vars(model.config))
    if signs := params["monotone"]:  # As a key in JSON, a column's number would become a name.
        params["monotone"] = [[k if isinstance(k, str) else int(k), int(signs[k])] for k in signs]
    if isinstance(params["kernel"], Fitted) and not pickled:
        params["kernel"] = write_kernel(params["kernel"], pickled)
    if model.schema.private and not by_row:
        model = replace(model, copies=model.copies[:0])
    table = MetricTable(model.schema.features, [], pickled)
    return {
        "fbeta": runtime.VERSION,
        "params": objects.write_params(params, pickled),
        **write_fields(model, _MODEL),
        "profile": model.profile and _write_profile(model.profile),
        "labels": _write_labels(model.labels, pickled),
        "heads": [_write_binary(binary, table, by_row) for binary in model.binaries],
        "metrics": table.records,
        "route": model.route and _write_route(model.route, pickled),
    }


def read(record: Record) -> Model:
    """Return a record's model. A damaged record raises whichever built-in error it causes."""
    fields = read_fields(record, _MODEL, machines=len(record["heads"]))
    schema, stored_profile = fields["schema"], record["profile"]
    table = MetricTable(schema.features, record["metrics"])
    model = Model(
        config=_read_config(record["params"]),
        labels=_read_labels(record["labels"]),
        binaries=tuple(_read_binary(head, table) for head in record["heads"]),
        profile=None if stored_profile is None else _read_profile(stored_profile, schema),
        **fields,
    )
    _check_model(model)
    only_scales = all(isinstance(metric, Scaled) for metric in table.metrics.values())
    expect(model.profile or only_scales, "profile")
    model = replace(model, route=record["route"] and _read_route(record["route"], model))
    if model.profile and stored_profile["relevances"] is None:  # Format 3 did not store them.
        typical = model.profile.typical
        rows = np.arange(typical.shape[0])
        return with_relevances(model, typical, rows, np.zeros_like(rows), np.ones(len(rows)))
    expect(not model.profile or len(model.profile.relevances()) == len(model.gains), "relevances")
    return model


def _check_model(model: Model) -> None:
    expect(len(model.binaries) == len(model.labels.named), "number of machines")
    in_training = [binary.in_training() for binary in model.binaries]
    for by_class in ([binary.left_out() for binary in model.binaries], in_training):
        expect(len({len(left_out.values) for left_out in by_class}) == 1, "left-out values")
    for rows in (model.copies, *(left_out.rows for left_out in in_training)):
        expect(rows is None or ((rows >= 0) & (rows < model.training_rows)).all(), "row numbers")


def _read_config(record: Record) -> Config:
    params = dict(record)
    if isinstance(kernel := params["kernel"], dict) and "schema" in kernel:
        params["kernel"] = read_kernel(kernel)
    params["monotone"] = params["monotone"] and dict(params["monotone"])
    config = Config(**objects.read_params(params))
    threads.count(config.n_jobs)  # This raises if n_jobs is invalid.
    positive("beta", config.beta)
    return config


def _write_route(route: Route, pickled: bool) -> dict[str, Any]:
    table = MetricTable(route.model.schema.features, [], pickled)
    gate = route.gate.record(table)
    return {"gate": gate, "metrics": table.records, "model": write(route.model, pickled)}


def _read_route(record: Record, first: Model) -> Route:
    second = read(record["model"])
    expect(second.schema.names == first.schema.names, "route")
    expect(len(second.binaries) == len(first.binaries) and first.gains.all(), "route")
    table = MetricTable(second.schema.features, record["metrics"])
    return Route(Machine.read(record["gate"], table), second)


def write_kernel(fitted: Any, pickled: bool) -> dict[str, Any]:
    """Return the record of a ``fitted_kernel_``."""
    table = MetricTable(fitted.schema.features, [], pickled)
    return {
        **table.put(fitted.kernel, fitted.metric, fitted.theta),
        "metrics": table.records,
        "schema": _SCHEMA.write(fitted.schema),
        "seen": None if fitted.seen is None else _write_typical(fitted.seen),
        "sketch": optional(_SKETCH).write(fitted.sketch),
    }


def read_kernel(record: Record) -> Fitted:
    schema = _SCHEMA.read(record["schema"], {})
    seen = record["seen"] and _read_typical(record["seen"], schema)
    sketch = optional(_SKETCH).read(record["sketch"], {"features": schema.features})
    kernel, metric, theta = MetricTable(schema.features, record["metrics"]).get(record)
    return Fitted(kernel, metric, theta, schema, seen, sketch)


def _write_typical(typical: Matrix) -> dict[str, Any]:
    return {"rows": typical.shape[0], "typical": of_rows(typical)}


def _read_typical(record: Record, schema: Schema) -> Matrix:
    return encoded(record["typical"], whole("rows", record["rows"]), schema.features)


def _write_profile(profile: Profile) -> dict[str, Any]:
    return {
        **_write_typical(profile.typical),
        "mean": profile.mean,
        "summaries": [[name, *summary] for name, summary in profile.summaries().items()],
        "sketch": _SKETCH.write(profile.sketch),
        "relevances": [[*map(list, sizes.items())] for sizes in profile.relevances()],
    }


def _read_profile(record: Record, schema: Schema) -> Profile:
    summaries = {str(name): Summary.read(*values) for name, *values in record["summaries"]}
    expect(drift.are_valid(summaries, schema), "summaries")
    relevances = [{str(k): finite(size) for k, size in own} for own in record["relevances"] or ()]
    return Profile(
        _read_typical(record, schema),
        array(record["mean"], "f", schema.features if len(record["mean"]) else 0),
        lambda: summaries,
        _SKETCH.read(record["sketch"], {"features": schema.features}),
        lambda: relevances,
    )


def _write_labels(labels: Labels, pickled: bool) -> dict[str, Any]:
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


def _read_labels(record: Record) -> Labels:
    kind = one_of("kind", record["kind"], ("binary", "rest", "multiclass", "multilabel"))
    classes, names = record["classes"], tuple(map(str, record["names"]))
    if not isinstance(classes, np.ndarray):  # A pickle holds the array, which may be of any type.
        dtype = np.dtype(str(record["dtype"]))
        expect(dtype.kind in "biufUO" and dtype.itemsize <= 16, "label type")
        expect(all(isinstance(label, str | int | float) for label in classes), "labels")
        classes = np.array(classes, dtype)
    is_binary = kind in ("binary", "rest")
    expect(classes.ndim == 1 and (len(classes) == 2 if is_binary else len(classes) >= 2), "labels")
    expect(repr(record["positive"]) in (("0", "1") if is_binary else ("None",)), "positive class")
    expect(len(names) in (0, len(classes)), "label names")
    return Labels(kind, classes, record["positive"], names)


def _write_binary(binary: BinaryModel, table: MetricTable, by_row: bool) -> dict[str, Any]:
    return {
        "machine": binary.machine.record(table),
        "rule": binary.decision.rule.given,
        "calibration": _CALIBRATION.write(binary.outlook.calibration),
        "threshold": binary.threshold,
        "plan": binary.plan,
        "left_out": _write_left_out(binary.left_out()),
        "original": binary.original and _write_left_out(binary.original),
        "by_row": _write_left_out(binary.by_row) if by_row and binary.by_row else None,
        "selection": binary.selection and _write_selection(binary.selection),
    }


def _read_binary(record: Record, table: MetricTable) -> BinaryModel:
    left_out = _read_left_out(record["left_out"])
    calibration = _CALIBRATION.read(record["calibration"], {})
    expect(calibration.slope == 0 or 1e-100 < calibration.slope < 1e100, "calibration")
    return BinaryModel(
        Machine.read(record["machine"], table),
        Decision(_read_rule(record["rule"]), calibration, finite(record["threshold"])),
        lambda: left_out,
        one_of("plan", record["plan"], (*PLANS, "compact")),
        _read_selection(record["selection"]) if record["selection"] else None,
        original=record["original"] and _read_left_out(record["original"]),
        by_row=record["by_row"] and _read_left_out(record["by_row"]),
    )


def _read_rule(record: Record) -> Rule:
    given: dict[str, Any] = {
        name: tuple(map(finite, value)) if name == "costs" else finite(value)
        for name, value in record.items()
    }
    rule = Rule(**given)
    positive("beta", rule.beta)
    expect(str(rule) and 0 < (rule.prevalence or 0.5) < 1, "rule")
    return rule


def _write_left_out(left_out: LeftOut) -> dict[str, Any]:
    if histogram := left_out.histogram:
        return {**_LEFT_OUT.write(histogram.bins), "bins": write_fields(histogram, _BINS)}
    return {**_LEFT_OUT.write(left_out), "bins": None}


def _read_left_out(record: Record) -> LeftOut:
    left_out: LeftOut = _LEFT_OUT.read(record, {})
    if record["bins"] is None:
        return left_out
    histogram = Histogram(left_out, **read_fields(record["bins"], _BINS, n=len(left_out.values)))
    expect(left_out.rows is None and histogram.counts.min() > 0, "bins")
    expect(histogram.counts.sum(dtype=float) <= _MAX_HISTOGRAM_ROWS, "bins")
    return histogram.spread_out()


def _write_selection(selection: Selection) -> dict[str, Any]:
    return write_fields(selection, _SELECTION) | {"best": selection.points.index(selection.best)}


def _read_selection(record: Record) -> Selection:
    fields = read_fields(record, _SELECTION)
    return Selection(best=fields["points"][record["best"]], **fields)
