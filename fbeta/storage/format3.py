"""Version 3 of the record of a model. docs/formats.md describes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.drift import Summary
from fbeta.data.encoding import NUMERIC, Column
from fbeta.data.labels import Labels
from fbeta.data.matrices import MOST_FEATURES
from fbeta.data.repeats import Repeats
from fbeta.data.scaling import SCALES, Scaler
from fbeta.data.schema import Schema
from fbeta.data.table import Origin
from fbeta.data.units import Evidence, Periods
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.basis import PARTS, PIECES, Basis
from fbeta.kernels.learned import Learned, Metric
from fbeta.kernels.linear import Linear
from fbeta.model.config import Config
from fbeta.model.model import BinaryModel, Model
from fbeta.model.profile import Profile
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import is_number, one_of, positive, whole
from fbeta.selection.base import Point, Selection
from fbeta.selection.plans import PLANS
from fbeta.storage import objects
from fbeta.storage.record import ORIGIN, SELECTION
from fbeta.svm.machines import (
    CellMachine,
    KernelMachine,
    LinearMachine,
    Machine,
    PrecomputedMachine,
    pivots,
)
from fbeta.svm.partition import Partition


def _expect(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"bad {what}")


def _array(value: Any, kind: str, *shape: int) -> Array:
    """Compiled code trusts shapes, so each is checked here."""
    _expect(value.dtype.kind == kind and value.shape == shape and np.isfinite(value).all(), "array")
    return value


def _finite(value: Any) -> float:
    _expect(is_number(value), "number")
    return float(value)


def read(record: Mapping[str, Any]) -> Model:
    """The model. A record that is not one raises whatever built-in error it causes."""
    beta = positive("beta", record["beta"])
    config = Config(**objects.restored(record["params"]))
    threads.count(config.n_jobs)
    positive("beta", config.beta)
    schema, labels = _schema(record["schema"]), _labels(record["labels"])
    features = len(schema.owners) if schema.columns else schema.width
    scalers = [_scaler(own, features) for own in record["scalers"]]
    binaries = tuple(_binary(own, features, beta, scalers) for own in record["heads"])
    _expect(len(binaries) == len(labels.named), "number of machines")
    _expect(len({len(one.left_out().values) for one in binaries}) == 1, "left-out values")
    gains = _array(record["gains"], "f", len(binaries))
    later_beta = None if beta == config.beta else beta
    profile = record["profile"] and _profile(record["profile"], features)
    return Model(config, schema, labels, binaries, gains, profile or None, later_beta)


def _encoded(record: Any, count: int, features: int) -> Matrix:
    """Rows that may have missing values."""
    shape = count, features
    return _vectors(record, *shape) if isinstance(record, dict) else record.reshape(shape)


def _profile(record: Mapping[str, Any], features: int) -> Profile:
    typical = _encoded(record["typical"], whole("rows", record["rows"]), features)
    summaries = {
        str(name): Summary(
            int(rows),
            int(missing),
            [*map(float, common)],
            [*map(int, counts)],
            [*map(float, edges)],
            [*map(int, below)],
            *map(_finite, evidence),
        )
        for name, rows, missing, common, counts, edges, below, *evidence in record["summaries"]
    }
    mean = _array(record["mean"], "f", len(record["mean"]) and features)
    return Profile(typical, mean, lambda: summaries)


def origin_of(record: Mapping[str, Any]) -> Origin:
    known: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
    return Origin(**{name: known[name] for name in ORIGIN if name in known})


def _schema(record: Mapping[str, Any]) -> Schema:
    columns = tuple(
        Column(
            str(own["name"]),
            own["kind"],
            _finite(own["fill"]),
            tuple(map(str, own["categories"])),
            tuple(map(str, own["others"])),
            bool(own["exact"]),
            own["date_format"] and str(own["date_format"]),
            tuple(map(_finite, own["factors"])),
        )
        for own in record["columns"]
    )
    for column in columns:
        one_of("kind", column.kind, (*NUMERIC, "category", "text", "unused"))
        _expect(bool(column.categories) == (column.kind in ("category", "text")), "categories")
        _expect(column.kind != "text" or len(column.factors) == len(column.categories), "words")
    width = whole("width", record["width"])
    _expect(width <= MOST_FEATURES and len(columns) in (0, width), "width")
    _expect(not columns or any(column.outputs(False) for column in columns), "columns")
    origin = origin_of(record["origin"])
    texts = [*(origin.labels or ()), *origin.columns, *origin.label]
    _expect(all(isinstance(text, str) for text in texts), "names")
    _expect(origin.index_base in (0, 1, None) and origin.decimal in (".", ",", None), "origin")
    return Schema(width, columns, bool(record["named"]), origin, bool(record["coded"]))


def _labels(record: Mapping[str, Any]) -> Labels:
    kind = one_of("kind", record["kind"], ("binary", "rest", "multiclass", "multilabel"))
    classes, positive_place = record["classes"], record["positive"]
    if not isinstance(classes, np.ndarray):  # A pickle holds the array, which may be of any type.
        dtype = np.dtype(str(record["dtype"]))
        _expect(dtype.kind in "biufUO" and dtype.itemsize <= 16, "label type")
        _expect(all(isinstance(label, str | int | float) for label in classes), "labels")
        classes = np.array(classes, dtype)
    single = kind in ("binary", "rest")
    _expect(classes.ndim == 1 and (len(classes) == 2 if single else len(classes) >= 2), "labels")
    _expect(repr(positive_place) in (("0", "1") if single else ("None",)), "positive class")
    names = tuple(map(str, record["names"]))
    _expect(len(names) in (0, len(classes)), "label names")
    return Labels(kind, classes, positive_place, names)


def _metric(record: Mapping[str, Any], features: int) -> Metric:
    own = record["basis"]
    terms, smooth, codes = (len(own[name]) for name in ("column", "standard", "coded"))
    basis = Basis(
        _array(own["column"], "i", terms),
        _array(own["partner"], "i", terms),
        _array(own["part"], "i", terms),
        own["special"].reshape(terms),
        _array(own["fill"], "f", terms),
        _array(own["knots"], "f", terms, PIECES + 1),
        _array(own["rise"], "f", terms, PIECES),
        _array(own["standard"], "f", smooth, 4),
        _array(own["coded"], "i", codes),
        _array(own["levels"], "i", codes),
        _array(own["counts"], "i", own["levels"].sum()),
    )
    _expect(
        smooth <= terms and (basis.levels > 0).all() and np.isin(basis.part, PARTS).all(), "terms"
    )
    _expect((np.diff(basis.knots) >= 0).all() and (np.diff(basis.knots[:, :2]) > 0).all(), "knots")
    rise, slope = _array(record["rise"], "f", terms, PIECES), _array(record["slope"], "f", smooth)
    metric = Metric(basis, rise, slope, _array(record["weight"], "f", codes))
    _expect(np.isin(np.r_[metric.owners, basis.partner], range(features)).all(), "terms")
    return metric


def _scaler(record: Mapping[str, Any], features: int) -> Scaler | Metric:
    if record["kind"] == "learned":
        return _metric(record, features)
    kind, shape = one_of("scale", record["kind"], (*SCALES, "sparse")), record["shape"]
    rows = {"sparse": 0, "rank": max(2, len(shape) // 2 * 2)}.get(kind, 2)
    _array(np.clip(shape, -1, 1), "f", rows, features)  # A limit to clip to may be infinite.
    centre, factor = (_array(record[name], "f", features) for name in ("centre", "factor"))
    return Scaler(kind, shape, centre, factor)


def _theta(record: Mapping[str, Any], features: int) -> dict[str, Any]:
    return {
        name: _array(value, "f", features) if name == "features" else _finite(value)
        for name, value in record.items()
    }


def _vectors(record: Any, count: int, features: int) -> Matrix:
    if not isinstance(record, dict):
        return _array(record, "f", count, features)
    data = _array(record["data"], "f", len(record["data"]))
    indices = _array(record["indices"], "i", len(data))
    starts = _array(record["indptr"], "i", count + 1)
    _expect((np.diff(starts) >= 0).all() and starts[-1] == len(data), "sparse rows")
    vectors = sparse.csr_array((data, indices, starts), (count, features))
    vectors.check_format(full_check=True)
    return vectors


def _machine(record: Mapping[str, Any], features: int, scaler: Any) -> Machine:
    kernel, theta = objects.restore("kernel", record["kernel"]), _theta(record["theta"], features)
    _expect({"C", *(one.name for one in kernel.parameters(1.0))} <= set(theta), "parameters")
    _expect(
        all(np.min(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "alpha", "features")), "parameters"
    )
    count = len(record["support"])
    support, coef = _array(record["support"], "i", count), _array(record["coef"], "f", count)
    shared = kernel, theta, support, coef, _finite(record["intercept"])
    _expect(isinstance(kernel, Learned) == isinstance(scaler, Metric), "kernel")
    if isinstance(kernel, Learned):
        originals = record["vectors"].reshape(features, count).T
        return KernelMachine(
            Learned(scaler.basis.measure), *shared[1:], scaler(originals), originals
        )
    if kernel.measure == "given":
        _expect(((support >= 0) & (support < features)).all(), "support")
        return PrecomputedMachine(*shared)
    if isinstance(kernel, Linear):
        return LinearMachine(*shared, _array(record["vectors"], "f", features))
    return KernelMachine(*shared, _vectors(record["vectors"], count, features))


def _with_cells(machine: Any, record: Mapping[str, Any]) -> CellMachine:
    nodes, depth = record["normals"].shape
    ends = _array(record["ends"], "i", nodes + 2)
    children = _array(record["children"], "i", nodes, 2)
    later = (children > np.arange(nodes)[:, None]) | (children < 0)
    _expect((later & (-nodes - 1 <= children) & (children < nodes)).all(), "cells")
    _expect(ends[0] > 0 and (np.diff(ends) >= 0).all() and ends[-1] == len(machine.coef), "cells")
    partition = Partition(
        _array(record["components"], "f", len(pivots(np.arange(ends[0]))), depth),
        _array(record["normals"], "f", nodes, depth),
        _array(record["cuts"], "f", nodes),
        children,
    )
    intercepts = _array(record["intercepts"], "f", nodes + 1)
    return CellMachine(**vars(machine), partition=partition, ends=ends, intercepts=intercepts)


def _left_out(record: Mapping[str, Any], beta: float, sigmoid: Sequence[Any]) -> LeftOut:
    rows = whole("rows", len(record["values"]))
    values, weight = _array(record["values"], "f", rows), _array(record["weight"], "f", rows)
    plus, minus, share = record["evidence"]
    evidence = Evidence(_finite(plus), _finite(minus), None if share is None else _finite(share))
    _expect(weight.min() > 0 and min(plus, minus, evidence.prevalence or 1) > 0, "weights")
    slope, offset = map(_finite, sigmoid)
    actual = _array(record["positive"], "b", rows)
    dilution = positive("dilution", record["dilution"])
    periods = record["periods"] and _periods(record["periods"], rows)
    return LeftOut(values, actual, weight, beta, evidence, None, (slope, offset), dilution, periods)


def _periods(record: Mapping[str, Any], rows: int) -> Periods:
    spans = _array(record["spans"], "f", len(record["spans"]), 2)
    numbers = _array(record["numbers"], "i", rows)
    _expect(np.array_equal(np.unique(numbers), range(len(spans))), "periods")
    return Periods(numbers, spans, bool(record["dated"]))


def _repeats(record: Mapping[str, Any], features: int) -> Repeats:
    values = _array(record["values"], "f", whole("rows", len(record["values"])))
    return Repeats(_encoded(record["rows"], len(values), features), values)


def _binary(
    record: Mapping[str, Any], features: int, beta: float, scalers: Sequence[Scaler | Metric]
) -> BinaryModel:
    left_out = _left_out(record["left_out"], beta, record["sigmoid"])
    scaler = None if record["scale"] is None else scalers[record["scale"]]
    machine = _machine(record, features, scaler)
    return BinaryModel(
        _with_cells(machine, record["cells"]) if record["cells"] else machine,
        scaler,
        _finite(record["threshold"]),
        one_of("plan", record["plan"], PLANS),
        _selection(record["selection"], features) if record["selection"] else None,
        lambda: left_out,
        repeats=record["repeats"] and _repeats(record["repeats"], features),
    )


def _selection(record: Mapping[str, Any], features: int) -> Selection:
    points = tuple(
        Point(
            _theta(parameters, features),
            math.inf if value is None else _finite(value),
            gradient and _theta(gradient, features),
            int(iterations),
        )
        for parameters, value, gradient, iterations in record["points"]
    )
    facts = {name: record[name] for name in SELECTION}
    _expect(all(isinstance(fact, str | int) for fact in facts.values()), "selection")
    return Selection(points, points[record["best"]], **facts)
