"""Kernels, solvers, criteria, optimisers and plans, as a registered name and plain settings."""

import dataclasses
from collections.abc import Mapping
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
from fbeta.runtime.checks import is_number, one_of
from fbeta.runtime.records import array, expect, finite
from fbeta.runtime.registry import Registry, same
from fbeta.selection.plans import Plan

_REGISTRIES: dict[str, Registry[Any]] = {
    **REGISTRIES,
    "plan": Registry("plan", (), {"plan": Plan()}),
}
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
    """The fields of a dataclass that a file can hold. An object among them is one level down."""
    found = {}
    for name, value in _fields(source).items():
        if _is_plain(value):
            found[name] = value
        elif dataclasses.is_dataclass(value):
            found[name] = settings_of(value)
    return found


def with_settings(known: Any, settings: Mapping[str, Any]) -> Any:
    """The inverse of `settings_of`, given an object of the same class."""
    changed, fields = {}, _fields(known)
    for name in fields.keys() & settings.keys():
        value, usual = settings[name], fields[name]
        if isinstance(value, dict):
            value = with_settings(usual, value)
        changed[name] = tuple(value) if isinstance(usual, tuple) and value is not None else value
    return dataclasses.replace(known, **changed) if changed else known


def _is_own(choice: Any) -> bool:
    return type(choice) in OWN and all(map(_is_plain, _fields(choice).values()))


def describe(kind: str, choice: Any, pickled: bool) -> Any:
    """The name and settings. In a pickle, an object with any of the caller's classes stays."""
    registry = _REGISTRIES[kind]
    if isinstance(choice, str):
        return str(choice)
    if type(choice) is dict or (pickled and not _is_own(choice)):
        return choice
    entry = {"name": registry.name_of(choice), "settings": settings_of(choice)}
    if _is_own(choice):  # A name that the caller gave it may not be known when it is read.
        return entry | {"name": OWN[type(choice)]}
    if kind != "kernel":
        return entry
    for name in (entry["name"], *registry.entries):
        with suppress(LookupError, TypeError, InputError):
            if same(restore(kind, entry | {"name": name}), choice):
                return entry | {"name": name}
    raise InputError(f"the kernel {choice!r} cannot be saved: give it to register_kernel first")


def restore(kind: str, entry: Any) -> Any:
    """The inverse of `describe`."""
    if type(entry) is not dict:
        return entry
    name, settings = entry["name"], dict(entry["settings"])
    if name in _REGISTRIES[kind].entries:
        if isinstance(settings.get("profile"), str):
            restore(kind, {"name": settings["profile"], "settings": {}})
        return with_settings(_REGISTRIES[kind].entries[name], settings)
    if kind == "kernel":
        raise LookupError(
            f"it uses the kernel {name!r}: call register_kernel before load, or use --import"
        )
    return name  # Predicting does not need it.


def described(params: Mapping[str, Any], pickled: bool) -> dict[str, Any]:
    """The estimator's parameters, with each object described."""
    return {k: describe(k, v, pickled) if k in _REGISTRIES else v for k, v in params.items()}


def restored(params: Mapping[str, Any]) -> dict[str, Any]:
    return {k: restore(k, v) if k in _REGISTRIES else v for k, v in params.items()}


_PIECES = (
    *("column", "partner", "part", "special", "resolution", "fill", "knots", "rise", "standard"),
    *("coded", "levels", "counts", "crossed"),
)


def metric_record(metric: Any, kernel: Any, pickled: bool) -> dict[str, Any]:
    if isinstance(metric, Warped):
        pieces = {name: getattr(metric.pieces, name) for name in _PIECES}
        learned = {name: getattr(metric, name) for name in ("rise", "slope", "weight")}
        return {"kind": "learned", **learned, "basis": pieces, "precise": metric.made.precise}
    if isinstance(metric, Outside):
        settings = settings_of(metric.inner)
        if not (pickled or same(with_settings(kernel.metric, settings), metric.inner)):
            raise InputError(
                f"the metric {type(metric.inner).__name__} cannot be saved: make it a dataclass "
                "whose fields are numbers and arrays"
            )
        return {"kind": "own", "settings": metric.inner if pickled else settings}
    scaling = vars(metric.scaler) if metric.scaler else {"kind": None}
    return {**scaling, "weights": metric.weights if isinstance(metric, Weighted) else None}


def read_metric(record: Mapping[str, Any], kernel: Kernel, features: int) -> BaseMetric:
    if isinstance(kernel, Learned) and kernel.metric is None:
        return _warped(record, features)
    if isinstance(kernel, Learned):
        stored = record["settings"]
        return Outside(with_settings(kernel.metric, stored) if type(stored) is dict else stored)
    if record["kind"] is None and record["weights"] is None:
        return unscaled(kernel)
    measure = unscaled(kernel).measure
    scaler = None if record["kind"] is None else _scaler(record, features)
    if record["weights"] is None:
        return Scaled(measure, scaler)
    expect(record["weights"].min() > 0, "weights")
    return Weighted(measure, scaler, weights=array(record["weights"], "f", features))


def _scaler(record: Mapping[str, Any], features: int) -> Scaler:
    kind = one_of("scale", record["kind"], (*SCALES, "sparse"))
    shape = record["shape"]
    rows = {"sparse": 0, "rank": max(2, len(shape) // 2 * 2)}.get(kind, 2)
    array(shape.clip(-1, 1), "f", rows, features)  # A limit to clip to may be infinite.
    centre, factor = (array(record[name], "f", features) for name in ("centre", "factor"))
    return Scaler(kind, shape, centre, factor)


def _warped(record: Mapping[str, Any], features: int) -> Warped:
    stored = record["basis"]
    terms, smooth, codes = (len(stored[name]) for name in ("column", "standard", "coded"))
    pieces = Pieces(
        array(stored["column"], "i", terms),
        array(stored["partner"], "i", terms),
        array(stored["part"], "i", terms),
        stored["special"].reshape(terms),
        array(stored["resolution"], "f", terms),
        array(stored["fill"], "f", terms),
        array(stored["knots"], "f", terms, PIECES + 1),
        array(stored["rise"], "f", terms, PIECES),
        array(stored["standard"], "f", smooth, 4),
        array(stored["coded"], "i", codes),
        array(stored["levels"], "i", codes),
        array(stored["counts"], "i", stored["levels"].sum()),
        array(stored["crossed"], "i", len(stored["crossed"]), 2),
    )
    expect(
        smooth <= terms and (pieces.levels > 0).all() and np.isin(pieces.part, PARTS).all(), "terms"
    )
    expect((np.diff(pieces.knots) >= 0).all() and (np.diff(pieces.knots[:, :2]) > 0).all(), "knots")
    expect(
        np.isin(np.r_[pieces.column, pieces.partner, pieces.coded], range(features)).all(), "terms"
    )
    expect(np.isin(pieces.crossed, pieces.coded).all(), "terms")
    rise = array(record["rise"], "f", terms, PIECES)
    slope = array(record["slope"], "f", smooth)
    weight = array(record["weight"], "f", pieces.measure.codes)
    return Warped(pieces, rise, slope, weight, Warping(precise=bool(record["precise"])))


def read_theta(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: array(value, "f", *value.shape) if isinstance(value, np.ndarray) else finite(value)
        for name, value in record.items()
    }


class SharedParts:
    """A `Shelf`. ``records`` are those of the metrics, which a machine names by their place.

    If they are to be ``pickled``, they may hold the caller's own
    """

    def __init__(self, features: int, records: list[Any], pickled: bool = False) -> None:
        self.features, self.records, self.pickled = features, records, pickled
        self.metrics: dict[int, BaseMetric] = {}

    def put(self, kernel: Kernel, metric: BaseMetric, theta: dict[str, Any]) -> dict[str, Any]:
        place = next((k for k, known in self.metrics.items() if known is metric), len(self.records))
        if place == len(self.records):
            self.records.append(metric_record(metric, kernel, self.pickled))
            self.metrics[place] = metric
        described = describe("kernel", kernel, self.pickled)
        return {"kernel": described, "metric": place, "theta": dict(theta)}

    def get(self, record: Mapping[str, Any]) -> tuple[Kernel, BaseMetric, dict[str, Any]]:
        kernel, place = restore("kernel", record["kernel"]), record["metric"]
        expect(type(place) is int and place >= 0, "metrics")
        if place not in self.metrics:
            self.metrics[place] = read_metric(self.records[place], kernel, self.features)
        theta = read_theta(record["theta"])
        for param in kernel.parameters(1.0):
            expect(np.shape(theta[param.name]) == np.shape(param.unit), "parameters")
        expect(all(finite(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "alpha")), "parameters")
        return kernel, self.metrics[place], theta
