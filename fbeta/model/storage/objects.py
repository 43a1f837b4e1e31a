"""Kernels, metrics, solvers, criteria, optimisers and plans as records, and back.

All but the metrics are stored as a registered name and plain settings.
"""

import dataclasses
from contextlib import suppress
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel
from fbeta.kernels.learned import Learned, unscaled
from fbeta.kernels.metrics import BaseMetric, Outside
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.metrics.terms import PARTS, PIECES, Pieces
from fbeta.kernels.metrics.warped import Warped, Warping
from fbeta.kernels.scaling import SCALES, Scaler
from fbeta.model.config import REGISTRIES
from fbeta.model.fields import (
    Field,
    Record,
    array,
    as_dict,
    choice,
    expect,
    feature_numbers,
    finite,
    of_type,
    read_fields,
    shaped,
    write_fields,
)
from fbeta.runtime.checks import is_number
from fbeta.runtime.registry import Registry, same
from fbeta.selection.plans import Plan

_REGISTRIES: dict[str, Registry[Any]] = {
    **REGISTRIES,
    "plan": Registry("plan", (), {"plan": Plan()}),
}
#: The registered name of each of fbeta's own classes.
OWN = {
    type(entry): name
    for registry in _REGISTRIES.values()
    for name, entry in registry.entries.items()
}


def _fields(source: Any) -> dict[str, Any]:
    fields = dataclasses.fields(source) if dataclasses.is_dataclass(source) else ()
    return {field.name: getattr(source, field.name) for field in fields if field.init}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fib"
    return isinstance(value, str | bool | np.bool_ | None) or is_number(value)


def settings_of(source: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that a file can hold, with nested dataclasses as dicts."""
    settings = {}
    for name, value in _fields(source).items():
        if _is_plain(value):
            settings[name] = value
        elif dataclasses.is_dataclass(value):
            settings[name] = settings_of(value)
    return settings


def _with_settings(template: Any, settings: Record) -> Any:
    """Invert `settings_of`, given an object of the same class."""
    changed, fields = {}, _fields(template)
    for name in fields.keys() & settings.keys():
        value, usual = settings[name], fields[name]
        if isinstance(value, dict):
            value = _with_settings(usual, value)
        changed[name] = tuple(value) if isinstance(usual, tuple) and value is not None else value
    return dataclasses.replace(template, **changed) if changed else template


def _write_object(kind: str, given: Any, pickled: bool) -> Any:
    """Return the name and settings. A pickle keeps an object that has any class of the caller's."""
    if isinstance(given, str):
        return str(given)
    if type(given) in OWN and all(map(_is_plain, _fields(given).values())):
        # A name under which the caller registered it may not be known when it is read.
        return {"name": OWN[type(given)], "settings": settings_of(given)}
    if type(given) is dict or pickled:
        return given
    entry = {"name": _REGISTRIES[kind].name_of(given), "settings": settings_of(given)}
    if kind != "kernel":
        return entry
    # Predicting needs the kernel, so it is stored only under a name that restores it exactly.
    for name in (entry["name"], *_REGISTRIES[kind].entries):
        with suppress(LookupError, TypeError, InputError):
            if same(_read_object(kind, entry | {"name": name}), given):
                return entry | {"name": name}
    raise InputError(f"the kernel {given!r} cannot be saved: give it to register_kernel first")


def _read_object(kind: str, entry: Any) -> Any:
    if type(entry) is not dict:
        return entry
    name, settings = entry["name"], dict(entry["settings"])
    if name in _REGISTRIES[kind].entries:
        if isinstance(settings.get("profile"), str):  # That kernel must be registered too.
            _read_object(kind, {"name": settings["profile"], "settings": {}})
        return _with_settings(_REGISTRIES[kind].entries[name], settings)
    if kind == "kernel":
        raise LookupError(
            f"it uses the kernel {name!r}: call register_kernel before load, or use --import"
        )
    return name  # Predicting does not need the object.


def write_params(params: Record, pickled: bool) -> dict[str, Any]:
    """Return the estimator's parameters, with each object as its name and settings."""
    return {k: _write_object(k, v, pickled) if k in _REGISTRIES else v for k, v in params.items()}


def read_params(params: Record) -> dict[str, Any]:
    return {k: _read_object(k, v) if k in _REGISTRIES else v for k, v in params.items()}


def _check_scaler(scaler: Scaler) -> None:
    rows = {"sparse": 0, "rank": max(2, len(scaler.shape) // 2 * 2)}.get(scaler.kind, 2)
    array(scaler.shape.clip(-1, 1), "f", rows, len(scaler.centre))  # A limit may be infinite.


def _check_pieces(pieces: Pieces) -> None:
    expect(len(pieces.standard) <= len(pieces.column), "terms")
    expect(np.isin(pieces.part, PARTS).all(), "terms")
    expect((pieces.levels > 0).all() and pieces.levels.sum() == len(pieces.counts), "levels")
    expect(np.isin(pieces.crossed, pieces.coded).all(), "levels")
    lengths = np.diff(pieces.knots)
    expect((lengths >= 0).all() and (lengths[:, 0] > 0).all(), "knots")


_SCALER = as_dict(
    Scaler,
    _check_scaler,
    kind=choice(*SCALES, "sparse"),
    shape=of_type(np.ndarray),
    centre=shaped("f", "features"),
    factor=shaped("f", "features"),
)
_PIECES = as_dict(
    Pieces,
    _check_pieces,
    column=feature_numbers("terms"),
    partner=feature_numbers("terms"),
    part=shaped("i", "terms"),
    special=Field(lambda values, sizes: values.reshape(sizes["terms"])),  # Some are NaN.
    resolution=shaped("f", "terms"),
    fill=shaped("f", "terms"),
    knots=shaped("f", "terms", PIECES + 1),
    rise=shaped("f", "terms", PIECES),
    standard=shaped("f", "smooth", 4),
    coded=feature_numbers("coded"),
    levels=shaped("i", "coded"),
    counts=shaped("i", "levels"),
    crossed=shaped("i", "crossed", 2),
)
_WARPED = {
    "rise": shaped("f", "terms", PIECES),
    "slope": shaped("f", "smooth"),
    "weight": shaped("f", "codes"),
}


def metric_record(metric: Any, kernel: Any, pickled: bool) -> dict[str, Any]:
    if isinstance(metric, Warped):
        learned = {"kind": "learned", "precise": metric.made.precise}
        return {**learned, "basis": _PIECES.write(metric.pieces), **write_fields(metric, _WARPED)}
    if isinstance(metric, Outside):
        settings = settings_of(metric.inner)
        if not (pickled or same(_with_settings(kernel.metric, settings), metric.inner)):
            raise InputError(
                f"the metric {type(metric.inner).__name__} cannot be saved: make it a dataclass "
                "whose fields are numbers and arrays"
            )
        return {"kind": "own", "settings": metric.inner if pickled else settings}
    scaling = _SCALER.write(metric.scaler) if metric.scaler else {"kind": None}
    return {**scaling, "weights": metric.weights if isinstance(metric, Weighted) else None}


def _read_metric(record: Record, kernel: Kernel, features: int) -> BaseMetric:
    if isinstance(kernel, Learned) and kernel.metric is None:
        pieces = _PIECES.read(record["basis"], {"features": features})
        sizes = {"terms": len(pieces.column), "smooth": len(pieces.standard)}
        learned = read_fields(record, _WARPED, codes=pieces.measure.codes, **sizes)
        return Warped(pieces, **learned, made=Warping(precise=bool(record["precise"])))
    if isinstance(kernel, Learned):
        stored = record["settings"]
        return Outside(_with_settings(kernel.metric, stored) if type(stored) is dict else stored)
    scaler = None if record["kind"] is None else _SCALER.read(record, {"features": features})
    if record["weights"] is None:
        return Scaled(unscaled(kernel).measure, scaler) if scaler else unscaled(kernel)
    weights = array(record["weights"], "f", features)
    expect(weights.min() > 0, "weights")
    return Weighted(unscaled(kernel).measure, scaler, weights=weights)


def read_theta(record: Record) -> dict[str, Any]:
    return {
        name: array(value, "f", *value.shape) if isinstance(value, np.ndarray) else finite(value)
        for name, value in record.items()
    }


class MetricTable:
    """Stores each metric of a model once. A machine refers to its metric by a place in ``records``.

    Records that are to be ``pickled`` may hold the caller's own objects.
    """

    def __init__(self, features: int, records: list[Any], pickled: bool = False) -> None:
        self.features = features
        self.records = records
        self.pickled = pickled
        self.metrics: dict[int, BaseMetric] = {}

    def put(self, kernel: Kernel, metric: BaseMetric, theta: dict[str, Any]) -> dict[str, Any]:
        place = next((k for k, known in self.metrics.items() if known is metric), len(self.records))
        if place == len(self.records):
            self.records.append(metric_record(metric, kernel, self.pickled))
            self.metrics[place] = metric
        stored = _write_object("kernel", kernel, self.pickled)
        return {"kernel": stored, "metric": place, "theta": dict(theta)}

    def get(self, record: Record) -> tuple[Kernel, BaseMetric, dict[str, Any]]:
        kernel, place = _read_object("kernel", record["kernel"]), record["metric"]
        expect(type(place) is int and place >= 0, "metrics")
        if place not in self.metrics:
            self.metrics[place] = _read_metric(self.records[place], kernel, self.features)
        theta = read_theta(record["theta"])
        for param in kernel.parameters(1.0):
            expect(np.shape(theta[param.name]) == np.shape(param.unit), "parameters")
        expect(all(finite(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "alpha")), "parameters")
        return kernel, self.metrics[place], theta
