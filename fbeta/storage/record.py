"""A model as the record of the newest format. docs/formats.md describes it."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import CODES, INDICATORS, KERNEL_VALUES
from fbeta.data.labels import Labels
from fbeta.data.rows import stacked
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.kernels.recipes import Fitted
from fbeta.model.model import BinaryModel, Model
from fbeta.model.profile import Profile
from fbeta.runtime import version
from fbeta.runtime.arrays import Matrix
from fbeta.selection.base import Selection
from fbeta.storage import metrics, objects
from fbeta.svm.machines import CellMachine, LinearMachine, Machine, PrecomputedMachine

PARAMS = (
    *("beta", "C", "sigma", "kernel", "criterion", "optimizer", "solver", "threshold", "scale"),
    *("loss", "widths", "pos_label", "probability", "start", "reuse_solutions", "plan"),
    *("cache_mb", "n_jobs", "random_state", "verbose", "duplicates", "text"),
)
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
)
ORIGIN = ("labels", "columns", "label", "delimiter", "decimal", "index_base", "lists", "encoding")
_PARTITION = ("components", "normals", "cuts", "children", "shrink", "pivots")
SELECTION = ("criterion", "optimizer", "reason", "converged", "rows", "evaluations", "iterations")


def _fields(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def of(model: Model, pickled: bool = False) -> dict[str, Any]:
    """The record. If it is to be ``pickled``, it may hold the caller's own objects."""
    params = _fields(model.config, PARAMS)
    if isinstance(params["kernel"], Fitted) and not pickled:
        params["kernel"] = fitted_kernel(params["kernel"], pickled)
    # Classes may share a metric.
    kernels = {
        piece.metric: piece.kernel for binary in model.binaries for piece in binary.machine.pieces
    }
    return {
        "fbeta": version.VERSION,
        "params": objects.described(params, pickled),
        "beta": model.beta,
        "profile": model.profile and _profile(model.profile),
        "schema": _schema(model.schema),
        "labels": _labels(model.labels, pickled),
        "metrics": [metrics.record_of(*pair, pickled) for pair in kernels.items()],
        **_fields(model, ("gains", "training_rows", "copies")),
        "heads": [_binary(binary, list(kernels), pickled) for binary in model.binaries],
    }


def fitted_kernel(fitted: Any, pickled: bool) -> dict[str, Any]:
    seen = fitted.seen
    return {
        "kernel": objects.describe("kernel", fitted.kernel, pickled),
        "metric": metrics.record_of(fitted.metric, fitted.kernel, pickled),
        "theta": dict(fitted.theta),
        "schema": _schema(fitted.schema),
        "seen": None if seen is None else {"rows": seen.shape[0], "typical": _rows(seen)},
    }


def _schema(schema: Schema) -> dict[str, Any]:
    return {
        "width": schema.width,
        "named": schema.named,
        "complete": schema.complete,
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


def _binary(binary: BinaryModel, known: list[Any], pickled: bool) -> dict[str, Any]:
    return {
        "kernel": objects.describe("kernel", binary.machine.kernel, pickled),
        **_fields(binary.machine, ("theta", "support", "coef", "intercept")),
        "vectors": _vectors(binary.machine),
        "metric": known.index(binary.machine.metric),
        "cells": _cells(binary.machine, known) if isinstance(binary.machine, CellMachine) else None,
        "threshold": binary.threshold,
        "plan": binary.plan,
        "left_out": _left_out(binary.left_out()),
        "repeats": binary.repeats
        and _fields(binary.repeats, ("resolution", "values"))
        | {"rows": _rows(binary.repeats.rows)},
        "sigmoid": binary.left_out().sigmoid,
        "original": binary.original and _left_out(binary.original),
        "selection": binary.selection and _selection(binary.selection),
    }


def _left_out(left_out: LeftOut) -> dict[str, Any]:
    return _fields(
        left_out, ("values", "positive", "weight", "dilution", "rows", "unit", "owed", "crowded")
    ) | {
        "multiples": left_out.multiples,
        "evidence": [*left_out.evidence],
        "periods": left_out.periods and left_out.periods._asdict(),
    }


def _cells(machine: CellMachine, known: list[Any]) -> dict[str, Any]:
    return _fields(machine.partition, _PARTITION) | {
        "ends": np.cumsum([len(piece.coef) for piece in machine.pieces]),
        "intercepts": np.array([cell.intercept for cell in machine.cells]),
        "metric": known.index(machine.cells[0].metric),
        "theta": machine.cells[0].theta,
    }


def _vectors(machine: Machine) -> Any:
    if isinstance(machine, LinearMachine | PrecomputedMachine):
        return getattr(machine, "weights", np.empty(0))
    if not isinstance(machine.metric, Scaled):
        # A column's values resemble each other, and so compress.
        return np.vstack([piece.originals for piece in machine.pieces]).T
    return _rows(stacked([piece.vectors for piece in machine.pieces]))


def _rows(X: Matrix) -> Any:
    return _fields(X, ("data", "indices", "indptr")) if sparse.issparse(X) else X


def _profile(profile: Profile) -> dict[str, Any]:
    return {
        "mean": profile.mean,
        "rows": profile.typical.shape[0],
        "typical": _rows(profile.typical),
        "summaries": [[name, *summary] for name, summary in profile.summaries().items()],
        "sketch": _fields(profile.sketch, ("step", "hashes", "stands_for", "chance")),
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
