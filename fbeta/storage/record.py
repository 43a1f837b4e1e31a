"""A fitted model as a plain record, and back. docs/formats.md describes the record."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import Column
from fbeta.data.labels import Labels
from fbeta.data.matrices import MOST_FEATURES
from fbeta.data.scaling import SCALES, Scaler
from fbeta.data.schema import Schema
from fbeta.errors import InputError, is_number, one_of, positive, whole
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels import KERNELS
from fbeta.kernels.linear import Linear
from fbeta.model.config import REGISTRIES
from fbeta.model.model import Model
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.registry import Registry
from fbeta.runtime.version import VERSION
from fbeta.selection.base import Point, Selection
from fbeta.selection.plans import PLANS, Plan
from fbeta.selection.tuning import BinaryModel
from fbeta.storage import container
from fbeta.svm.machines import Machine

_REGISTRIES: dict[str, Registry[Any]] = {
    **REGISTRIES,
    "plan": Registry("plan", (), {"plan": Plan()}),
}
_SELECTION_FACTS = (
    "criterion",
    "optimizer",
    "reason",
    "converged",
    "rows",
    "evaluations",
    "iterations",
)


def _named(kind: str, choice: Any) -> dict[str, Any]:
    """An object as its registered name and its plain settings."""
    fields = dataclasses.fields(choice) if dataclasses.is_dataclass(choice) else ()
    settings = {one.name: getattr(choice, one.name) for one in fields if one.init}
    plain = {k: v for k, v in settings.items() if isinstance(v, str | bool | None) or is_number(v)}
    name = _REGISTRIES[kind].name_of(choice)
    if kind == "kernel" and (name not in KERNELS.entries or _object(kind, name, plain) != choice):
        raise InputError(f"the kernel {choice!r} cannot be saved: give it to register_kernel first")
    return {"name": name, "settings": plain}


def _object(kind: str, name: str, settings: Mapping[str, Any]) -> Any:
    if name not in _REGISTRIES[kind].entries:
        if kind == "kernel":
            raise LookupError(f"it uses the kernel {name!r}: call register_kernel before load")
        return name  # Predicting does not need it.
    known = _REGISTRIES[kind].entries[name]
    return dataclasses.replace(known, **settings) if settings else known


def _head_record(head: BinaryModel) -> dict[str, Any]:
    machine, left_out, selection = head.machine, head.left_out, head.selection
    vectors = machine.vectors
    if sparse.issparse(vectors):
        vectors = {"data": vectors.data, "indices": vectors.indices, "indptr": vectors.indptr}
    return {
        "kernel": _named("kernel", machine.kernel),
        "theta": machine.theta,
        "support": machine.support,
        "coef": machine.coef,
        "intercept": machine.intercept,
        "vectors": vectors,
        "scale": head.scale,
        "threshold": head.threshold,
        "plan": head.plan,
        "left_out": {k: getattr(left_out, k) for k in ("values", "positive", "weight", "evidence")},
        "sigmoid": left_out.sigmoid,
        "selection": selection
        and {
            **{name: getattr(selection, name) for name in _SELECTION_FACTS},
            "best": selection.points.index(selection.best),
            "points": [
                [p.parameters, p.value if p.value < math.inf else None, p.gradient, p.iterations]
                for p in selection.points
            ],
        },
    }


def save(path: str | os.PathLike[str], params: Mapping[str, Any], fitted: Model) -> None:
    schema, labels = fitted.schema, fitted.labels
    if labels.classes.dtype.kind not in "biufUO":
        raise InputError(
            f"labels of type {labels.classes.dtype} cannot be saved: use text or numbers"
        )
    record = {
        "fbeta": VERSION,
        "params": {
            name: _named(name, value)
            if name in _REGISTRIES and not isinstance(value, str)
            else value
            for name, value in params.items()
        },
        "beta": fitted.beta,
        "schema": {
            "width": schema.width,
            "named": schema.named,
            "origin": schema.origin,
            "columns": [[c.name, c.kind, c.fill, c.categories] for c in schema.columns],
        },
        "labels": {
            "kind": labels.kind,
            "classes": labels.classes.tolist(),
            "dtype": "U" if labels.classes.dtype.kind == "U" else labels.classes.dtype.name,
            "positive": labels.positive,
        },
        "scalers": {
            name: {"kind": s.kind, "shape": s.shape, "centre": s.centre, "factor": s.factor}
            for name, s in fitted.scalers.items()
        },
        "gains": fitted.gains,
        "heads": [_head_record(head) for head in fitted.heads],
    }
    container.write(path, record)


def load(path: str | os.PathLike[str], known: Collection[str]) -> tuple[dict[str, Any], Model]:
    """The parameters and the model in a file. ``known`` names the estimator's parameters."""
    try:
        record = container.read(path)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): copy or train the model again") from None
    try:
        params = {
            one_of("parameter", name, known): (
                _object(name, **value) if name in _REGISTRIES and isinstance(value, dict) else value
            )
            for name, value in record["params"].items()
        }
        threads.count(params["n_jobs"])
        return params, _fitted(record)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        cause = error if type(error) is LookupError else f"it is damaged ({error!r:.200})"
        raise InputError(f"cannot load {path}: {cause}") from None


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


def _fitted(record: Mapping[str, Any]) -> Model:
    schema, labels = _schema(record["schema"]), _labels(record["labels"])
    features = sum(len(column.outputs) for column in schema.columns) or schema.width
    beta = positive("beta", record["beta"])
    scalers = {name: _scaler(own, features) for name, own in record["scalers"].items()}
    heads = tuple(_head(own, features, beta) for own in record["heads"])
    _expect(len(heads) == len(labels.named), "number of machines")
    _expect(len({len(head.left_out.values) for head in heads}) == 1, "left-out values")
    _expect(all(head.scale in (None, *scalers) for head in heads), "scale")
    return Model(schema, labels, scalers, heads, _array(record["gains"], "f", len(heads)), beta)


def _schema(record: Mapping[str, Any]) -> Schema:
    columns = tuple(
        Column(str(name), kind, _finite(fill), tuple(map(str, categories)))
        for name, kind, fill, categories in record["columns"]
    )
    for column in columns:
        one_of("kind", column.kind, ("number", "category", "unused"))
        _expect(bool(column.categories) == (column.kind == "category"), "categories")
    width = whole("width", record["width"])
    _expect(width <= MOST_FEATURES and len(columns) in (0, width), "width")
    _expect(not columns or any(column.outputs for column in columns), "columns")
    origin = dict(record["origin"])
    _expect(origin.get("index_base", 0) in (0, 1), "index base")
    texts = [
        *origin.get("labels", ()),
        *origin.get("columns", ()),
        *origin.get("label", ()),
        origin.get("decimal", "."),
    ]
    _expect(all(isinstance(text, str) for text in texts) and texts[-1] in (".", ","), "origin")
    return Schema(width, columns, bool(record["named"]), origin)


def _labels(record: Mapping[str, Any]) -> Labels:
    kind = one_of("kind", record["kind"], ("binary", "rest", "multiclass", "multilabel"))
    dtype = np.dtype(str(record["dtype"]))
    _expect(dtype.kind in "biufUO" and dtype.itemsize <= 16, "label type")
    _expect(all(isinstance(label, str | int | float) for label in record["classes"]), "labels")
    classes, positive_place = np.array(record["classes"], dtype), record["positive"]
    single = kind in ("binary", "rest")
    _expect(classes.ndim == 1 and (len(classes) == 2 if single else len(classes) >= 2), "labels")
    _expect(repr(positive_place) in (("0", "1") if single else ("None",)), "positive class")
    return Labels(kind, classes, positive_place)


def _scaler(record: Mapping[str, Any], features: int) -> Scaler:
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


def _head(record: Mapping[str, Any], features: int, beta: float) -> BinaryModel:
    kernel, theta = _object("kernel", **record["kernel"]), _theta(record["theta"], features)
    _expect({"C", *(one.name for one in kernel.parameters(1.0))} <= set(theta), "parameters")
    _expect(all(np.min(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "features")), "parameters")
    count, vectors = len(record["support"]), record["vectors"]
    support, coef = _array(record["support"], "i", count), _array(record["coef"], "f", count)
    if kernel.measure == "given":
        _expect(((support >= 0) & (support < features)).all(), "support")
    elif isinstance(kernel, Linear):
        _array(vectors, "f", features)
    elif isinstance(vectors, dict):
        data = _array(vectors["data"], "f", len(vectors["data"]))
        parts = (
            _array(vectors["indices"], "i", len(data)),
            _array(vectors["indptr"], "i", count + 1),
        )
        _expect((np.diff(parts[1]) >= 0).all() and parts[1][-1] == len(data), "sparse rows")
        vectors = sparse.csr_array((data, *parts), (count, features))
        vectors.check_format(full_check=True)
    else:
        _array(vectors, "f", count, features)
    machine = Machine(kernel, theta, support, coef, _finite(record["intercept"]), vectors)
    own, rows = record["left_out"], whole("rows", len(record["left_out"]["values"]))
    values, weight = _array(own["values"], "f", rows), _array(own["weight"], "f", rows)
    _expect(weight.min() > 0 and _finite(own["evidence"]) > 0, "weights")
    left_out = LeftOut(values, _array(own["positive"], "b", rows), weight, beta, own["evidence"])
    slope, offset = map(_finite, record["sigmoid"])
    vars(left_out)["sigmoid"] = slope, offset  # As it was fitted, whatever later releases would do.
    selection = _selection(record["selection"], features) if record["selection"] else None
    plan = one_of("plan", record["plan"], PLANS)
    return BinaryModel(
        machine, record["scale"], _finite(record["threshold"]), plan, selection, left_out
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
    facts = {name: record[name] for name in _SELECTION_FACTS}
    _expect(all(isinstance(fact, str | int) for fact in facts.values()), "selection")
    return Selection(points, points[record["best"]], **facts)
