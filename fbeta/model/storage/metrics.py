"""Metrics as records, and back."""

from collections.abc import Mapping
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
from fbeta.model.storage import objects
from fbeta.runtime.checks import one_of
from fbeta.runtime.records import array, expect
from fbeta.runtime.registry import same

_PIECES = (
    *("column", "partner", "part", "special", "resolution", "fill", "knots", "rise", "standard"),
    *("coded", "levels", "counts", "crossed"),
)


def record_of(metric: Any, kernel: Any, pickled: bool) -> dict[str, Any]:
    if isinstance(metric, Warped):
        pieces = {name: getattr(metric.pieces, name) for name in _PIECES}
        learned = {name: getattr(metric, name) for name in ("rise", "slope", "weight")}
        return {"kind": "learned", **learned, "basis": pieces, "precise": metric.made.precise}
    if isinstance(metric, Outside):
        settings = objects.settings_of(metric.inner)
        if not (pickled or same(objects.with_settings(kernel.metric, settings), metric.inner)):
            raise InputError(
                f"the metric {type(metric.inner).__name__} cannot be saved: make it a dataclass "
                "whose fields are numbers and arrays"
            )
        return {"kind": "own", "settings": metric.inner if pickled else settings}
    scaling = vars(metric.scaler) if metric.scaler else {"kind": None}
    return {**scaling, "weights": metric.weights if isinstance(metric, Weighted) else None}


def read(record: Mapping[str, Any], kernel: Kernel, features: int) -> BaseMetric:
    if isinstance(kernel, Learned) and kernel.metric is None:
        return _warped(record, features)
    if isinstance(kernel, Learned):
        stored = record["settings"]
        return Outside(
            objects.with_settings(kernel.metric, stored) if type(stored) is dict else stored
        )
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
