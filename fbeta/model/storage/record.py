"""A model as the record of the newest format. The package's docstring describes it."""

import math
from dataclasses import asdict
from typing import Any

from fbeta import runtime
from fbeta.data.encoding import CODES, INDICATORS, KERNEL_VALUES
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.model.model import BinaryModel, Model, Route
from fbeta.model.profile import Profile
from fbeta.model.recipes import Fitted
from fbeta.model.storage import objects
from fbeta.model.storage.shelf import SharedParts
from fbeta.runtime.records import of_rows
from fbeta.selection.base import Selection
from fbeta.selection.left_out import LeftOut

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
        params["kernel"] = fitted_kernel(params["kernel"], pickled)
    shelf = SharedParts(model.schema.features, [], pickled)
    return {
        "fbeta": runtime.VERSION,
        "params": objects.described(params, pickled),
        "profile": model.profile and _profile(model.profile),
        "schema": _schema(model.schema),
        "labels": _labels(model.labels, pickled),
        **_fields(model, ("gains", "training_rows", "release")),
        "copies": model.copies[: 0 if model.schema.private and not by_row else None],
        "heads": [_binary(binary, shelf, by_row) for binary in model.binaries],
        "metrics": shelf.records,
        "findings": list(map(asdict, model.findings)),
        "route": model.route and _route(model.route, pickled),
    }


def _route(route: Route, pickled: bool) -> dict[str, Any]:
    shelf = SharedParts(route.model.schema.features, [], pickled)
    gate = route.gate.record(shelf)
    return {"gate": gate, "metrics": shelf.records, "model": of(route.model, pickled)}


def fitted_kernel(fitted: Any, pickled: bool) -> dict[str, Any]:
    shelf, seen = SharedParts(fitted.schema.features, [], pickled), fitted.seen
    return {
        **shelf.put(fitted.kernel, fitted.metric, fitted.theta),
        "metrics": shelf.records,
        "schema": _schema(fitted.schema),
        "seen": None if seen is None else {"rows": seen.shape[0], "typical": of_rows(seen)},
        "sketch": fitted.sketch and dict(vars(fitted.sketch)),
    }


def _schema(schema: Schema) -> dict[str, Any]:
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


def _labels(labels: Labels, pickled: bool) -> dict[str, Any]:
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


def _binary(binary: BinaryModel, shelf: SharedParts, by_row: bool) -> dict[str, Any]:
    return {
        "machine": binary.machine.record(shelf),
        "rule": binary.decision.rule.given,
        "calibration": [*binary.outlook.calibration],
        "threshold": binary.threshold,
        "plan": binary.plan,
        "left_out": _left_out(binary.left_out()),
        "original": binary.original and _left_out(binary.original),
        "by_row": _left_out(binary.by_row) if by_row and binary.by_row else None,
        "selection": binary.selection and _selection(binary.selection),
    }


def _left_out(left_out: LeftOut) -> dict[str, Any]:
    if histogram := left_out.histogram:
        return _left_out(histogram.bins) | {"bins": _fields(histogram, ("high", "counts"))}
    return {
        "bins": None,
        **_fields(left_out, ("values", "positive", "weight", "rows", "unit", "selection_bias")),
        "evidence": [*left_out.evidence],
        "periods": left_out.periods and left_out.periods._asdict(),
        "ties": left_out.ties and left_out.ties._asdict(),
    }


def _profile(profile: Profile) -> dict[str, Any]:
    return {
        "mean": profile.mean,
        "rows": profile.typical.shape[0],
        "typical": of_rows(profile.typical),
        "summaries": [[name, *summary] for name, summary in profile.summaries().items()],
        "sketch": dict(vars(profile.sketch)),
        "relevances": [[*map(list, sizes.items())] for sizes in profile.relevances()],
    }


def _selection(selection: Selection) -> dict[str, Any]:
    return {
        **_fields(selection, SELECTION),
        "converged": bool(selection.converged),
        "best": selection.points.index(selection.best),
        "points": [
            [p.parameters, p.value if p.value < math.inf else None, p.gradient, p.iterations]
            for p in selection.points
        ],
    }
