"""From format 1 to format 2.

Format 1 is not compressed, keeps its scalers by name, and lists a column as [name, kind, fill,
categories]. It has no cells or profile.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fbeta.data.duplicates import Sketch
from fbeta.data.encoding import Column
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.kernels.fixed import Linear
from fbeta.kernels.learned import unscaled
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.scaling import Scaler
from fbeta.metrics import Evidence
from fbeta.model import machines
from fbeta.model.config import Config
from fbeta.model.decision import Decision, Rule
from fbeta.model.machines import Basis, Machine
from fbeta.model.model import BinaryModel, Model, solve_and_leave_out
from fbeta.model.storage.record import origin_of
from fbeta.runtime.arrays import Matrix, Rows, as_float
from fbeta.runtime.records import encoded, expect, of_rows
from fbeta.selection import criteria
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import Tradeoff
from fbeta.selection.units import grouped
from fbeta.selection.validation import Task
from fbeta.svm.dual import Workspace

_COLUMN = ("name", "kind", "fill", "categories")


def _from_format_1(record: Mapping[str, Any]) -> dict[str, Any]:
    names = list(record["scalers"])
    heads = [
        head
        | {"cells": None, "scale": None if head["scale"] is None else names.index(head["scale"])}
        for head in record["heads"]
    ]
    later = {"others": (), "exact": False, "date_format": None, "factors": (), "weights": None}
    columns = [
        dict(zip(_COLUMN, column, strict=True)) | later for column in record["schema"]["columns"]
    ]
    changed = {
        "schema": record["schema"] | {"coded": False, "columns": columns},
        "labels": record["labels"] | {"names": ()},
        "scalers": list(record["scalers"].values()),
        "heads": [head | {"left_out": head["left_out"] | {"dilution": 1.0}} for head in heads],
        "profile": None,
    }
    if record["params"]["beta"] != record["beta"]:  # As set_params had left it.
        changed["params"] = record["params"] | {"beta": record["beta"]}
    return {**record, **changed}


def _metric_of_2(head: Mapping[str, Any], scalers: Sequence[Any]) -> dict[str, Any]:
    scaler: Any = {"kind": None} if head["scale"] is None else scalers[head["scale"]]
    if "basis" in scaler:
        unpaired = {"partner": scaler["basis"]["column"], "crossed": np.empty((0, 2), int)}
        return {**scaler, "basis": scaler["basis"] | unpaired}
    return {**scaler, "weights": head["theta"].get("features")}


def _head_of_2(head: Mapping[str, Any], place: int) -> dict[str, Any]:
    evidence = [head["left_out"]["evidence"]] * 2 + [None]
    left_out = head["left_out"] | {"evidence": evidence, "periods": None}
    left_out |= {"rows": None, "unit": "row", "owed": None, "crowded": None}
    theta = {name: value for name, value in head["theta"].items() if name != "features"}
    kernel = {"metric": place, "theta": theta}
    if cells := head["cells"]:
        landmarks = np.arange(len(head["coef"][: cells["ends"][0]]))
        pivots = landmarks[:: 1 + (len(landmarks) - 1) // 256]
        cells = cells | kernel | {"shrink": 1.0, "pivots": pivots}
    return {
        **head,
        **kernel,
        "left_out": left_out,
        "repeats": None,
        "original": None,
        "cells": cells,
    }


def _from_format_2(record: Mapping[str, Any]) -> dict[str, Any]:
    if profile := record["profile"]:
        worth = [profile["evidence"]] * 2
        profile = profile | {"summaries": [[*summary, *worth] for summary in profile["summaries"]]}
    encoding = "codes" if record["schema"]["coded"] else "indicators"
    columns = [
        column | {"spellings": (), "word_rules": 1} for column in record["schema"]["columns"]
    ]
    # Classes share a metric where they shared a scaler, unless they have weights of their own.
    keys = [
        place if "features" in head["theta"] else (head["scale"], repr(head["kernel"]))
        for place, head in enumerate(record["heads"])
    ]
    changed = {
        "schema": record["schema"] | {"encoding": encoding, "columns": columns, "complete": ()},
        "training_rows": 0,
        "copies": np.empty((0, 2), int),
        "heads": [
            _head_of_2(head, keys.index(key))
            for head, key in zip(record["heads"], keys, strict=True)
        ],
        "metrics": [_metric_of_2(head, record["scalers"]) for head in record["heads"]],
        "profile": profile,
    }
    return {**record, **changed}


Record = Mapping[str, Any]
#: The defaults that have become "auto".
_DEFAULTS = {"loss": "squared_hinge", "widths": "shared", "reuse_solutions": True}
#: What an estimator that lacks these parameters did.
_ADDED = {"duplicates": "auto", "text": None, "assume_independent": False, "keep_rows": "auto"}
_ADDED["monotone"] = None


def params(old: Record) -> dict[str, Any]:
    """An estimator's. What was a default names nothing, and so is a default still."""
    return _ADDED | {
        **old,
        **{name: "auto" for name, value in _DEFAULTS.items() if old[name] == value},
    }


def _matrix(rows: Any) -> Matrix:
    """Of sparse rows, only as wide as they need."""
    if not isinstance(rows, dict):
        return rows
    return encoded(rows, len(rows["indptr"]) - 1, int(rows["indices"].max(initial=0)) + 1)


def _schema(schema: Record) -> dict[str, Any]:
    columns = [column | {"amounts": None, "pooled": False} for column in schema["columns"]]
    return {**schema, "columns": columns, "private": False}


def _metric(metric: Record) -> Record:
    """A special value was matched exactly."""
    if "basis" not in metric:
        return metric
    basis = metric["basis"] | {"resolution": np.zeros(len(metric["basis"]["column"]))}
    return {**metric, "basis": basis, "precise": False}


def fitted_kernel(kernel: Record) -> dict[str, Any]:
    changed = {"schema": _schema(kernel["schema"]), "metrics": [_metric(kernel["metric"])]}
    seen = kernel["seen"] and _matrix(kernel["seen"]["typical"])
    sketch = None if seen is None else _sketch(seen, 20 * seen.shape[0])
    return {**kernel, **changed, "metric": 0, "sketch": sketch}


def _sketch(typical: Matrix, training_rows: int) -> dict[str, Any]:
    """Of the typical rows, which are too few to show how often rows recur by chance."""
    sketch = Sketch.of(Rows(typical, np.arange(typical.shape[0])), False)
    stands_for = training_rows / typical.shape[0]
    return vars(replace(sketch, stands_for=stands_for, chance=1 / 8 / stands_for))


def _svm(head: Record, record: Record, part: Any = slice(None)) -> dict[str, Any]:
    """Of a ``part`` of a head's vectors. The rows of a compact machine were numbered -1."""
    support, vectors = head["support"][part], head["vectors"]
    svm = {name: head[name] for name in ("kernel", "metric", "theta", "intercept")}
    svm |= {"coef": head["coef"][part], "support": None if (support == -1).any() else support}
    if not isinstance(vectors, dict) and vectors.shape == (0,):
        return svm | {"kind": "precomputed"}
    if record["metrics"][head["metric"]]["kind"] in ("learned", "own"):
        return svm | {"kind": "expansion", "centres": vectors[:, part]}
    if not isinstance(vectors, dict) and vectors.ndim == 1:
        return svm | {"kind": "linear", "weights": vectors}
    return svm | {"kind": "expansion", "vectors": of_rows(_matrix(vectors)[part])}


def _machine(head: Record, record: Record) -> dict[str, Any]:
    machine = _svm(head, record)
    if cells := head["cells"]:
        ends, local = cells["ends"], {**head, "metric": cells["metric"], "theta": cells["theta"]}
        expect(
            ends[0] > 0 and (np.diff(ends) >= 0).all() and ends[-1] == len(head["coef"]), "cells"
        )
        expect(((cells["pivots"] >= 0) & (cells["pivots"] < ends[0])).all(), "cells")
        each = zip(ends[:-1], ends[1:], cells["intercepts"].tolist(), strict=True)
        routed = {
            name: cells[name] for name in ("components", "normals", "cuts", "children", "shrink")
        }
        routed |= {
            "kind": "routed",
            "pivots": _svm(local, record, cells["pivots"]),
            "cells": [
                _svm(local | {"intercept": b}, record, slice(low, high)) for low, high, b in each
            ],
        }
        machine = {"kind": "sum", "parts": [_svm(head, record, slice(ends[0])), routed]}
    if repeats := head["repeats"]:
        return {"kind": "remembered", "machine": machine, "resolution": np.zeros(1), **repeats}
    return machine


def _left_out(old: Record) -> dict[str, Any]:
    """The negatives' weights held the factor for another prevalence."""
    ties = None if old["crowded"] is None else {"scores": old["crowded"], "multiples": None}
    weight = old["weight"] / np.where(old["positive"], 1, old["dilution"])
    return {**old, "weight": weight, "selection_bias": old["owed"], "ties": ties, "bins": None}


def rule_of(threshold: float, values: Any, fixed: bool) -> dict[str, Any]:
    """No rule was stored. A threshold that was moved is round, or lies between two values."""
    below, above = values[values < threshold], values[values > threshold]
    between = len(below) and len(above) and threshold == (below.max() + above.min()) / 2
    return {"threshold": threshold} if fixed or between or threshold == round(threshold, 6) else {}


def _head(head: Record, record: Record) -> dict[str, Any]:
    left_out, (slope, offset) = head["left_out"], head["sigmoid"]
    fixed = record["params"]["threshold"] == head["threshold"]
    rule = {"beta": record["beta"], **rule_of(head["threshold"], left_out["values"], fixed)}
    if left_out["dilution"] != 1:
        rule["prevalence"] = float(np.average(left_out["positive"], weights=left_out["weight"]))
    return {
        **head,
        "machine": _machine(head, record),
        "rule": rule,
        "calibration": [slope, offset + float(np.log(left_out["dilution"]))],
        "left_out": _left_out(left_out),
        "original": head["original"] and _left_out(head["original"]),
        "by_row": None,
    }


def _from_format_3(record: Record) -> dict[str, Any]:
    given, profile = params(record["params"]), record["profile"]
    if isinstance(kernel := given["kernel"], dict) and "schema" in kernel:
        given["kernel"] = fitted_kernel(kernel)
    if profile:
        rows = record["training_rows"] or len(record["heads"][0]["left_out"]["values"])
        profile = profile | {
            "sketch": _sketch(_matrix(profile["typical"]), rows),
            "relevances": None,
        }
    return {
        **record,
        "params": given,
        "schema": _schema(record["schema"]),
        "metrics": list(map(_metric, record["metrics"])),
        "profile": profile,
        "heads": [_head(head, record) for head in record["heads"]],
        "findings": [],
        "route": None,
        "release": record.get("fbeta", "2.1 or earlier"),
    }


class _Old:
    """Takes the attributes of any class of release 1.0.0."""


_OLD_PATHS: dict[str, dict[str, Any]] = {
    "features": {},
    "features.encoding": {"Column": _Old},
    "features.scaling": {"Scaler": _Old},
    "features.schema": {"Schema": _Old},
    "labels": {"Labels": _Old},
    "model.fitted": {"Fitted": _Old},
    "selection.bounds": vars(criteria),
    "selection.margin": vars(criteria),
    "selection.resampling": vars(criteria),
    "selection.span": vars(criteria),
    "selection.threshold": {"LeftOut": _Old, "Tradeoff": Tradeoff},
    "selection.tuning": {"Tuned": _Old},
    "svm.machine": {"Machine": _Old},
    "svm.points": {"Points": _Old, "as_float": as_float},
    "svm.task": {"Task": _Old},
}
for _path, _names in _OLD_PATHS.items():
    _module = sys.modules[f"fbeta.{_path}"] = ModuleType(f"fbeta.{_path}")
    vars(_module).update({k: v for k, v in _names.items() if not k.startswith("_")})


def from_release_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's attributes."""
    state = params(state)
    return {k: _model(v, state) if k == "_model" else v for k, v in state.items()}


def _model(old: Any, params: Mapping[str, Any]) -> Model:
    columns = tuple(Column(**vars(column)) for column in old.schema.columns)
    scalers = {name: Scaler(**vars(scaler)) for name, scaler in old.scalers.items()}
    changed = {} if params["beta"] == old.beta else {"beta": old.beta}  # By set_params.
    return Model(
        Config.of(SimpleNamespace(**{**params, **changed})),
        Schema(old.schema.width, columns, old.schema.named, origin_of(old.schema.origin)),
        Labels(**vars(old.labels)),
        tuple(
            _binary(head, scalers.get(head.scale), old.beta, params["threshold"])
            for head in old.heads
        ),
        old.gains,
    )


def _binary(old: Any, scaler: Scaler | None, beta: float, given: Any) -> BinaryModel:
    machine = _pickled_machine(old.machine, scaler)
    later: Any
    source = getattr(old, "left_out", old.source)
    if hasattr(source, "values"):
        evidence = Evidence(source.evidence, source.evidence)
        later = partial(LeftOut, source.values, source.positive, source.weight, evidence)
        calibration = getattr(source, "sigmoid", None)
        goal = rule_of(old.threshold, source.values, given == old.threshold)
    else:  # A plain fit, whose estimate nobody had asked for.
        shared = {k: getattr(source, k) for k in ("y", "weight", "kernel", "beta", "loss")}
        problem = Task(
            Rows(source.points.source, source.points.rows),
            **shared,
            metric=unscaled(source.kernel),
            units=grouped(source.groups),
            positive_cost=1.0 if source.standard else None,
            seed=source.seed,
        )
        work = Workspace(source.solver, source.cache_mb, reuse=False)
        later = partial(solve_and_leave_out, problem, machine.main.theta, work, True, None)
        calibration, goal = None, {"threshold": old.threshold}
    decision = Decision(
        Rule(float(beta), **goal), calibration and Calibration(*calibration), old.threshold
    )
    return BinaryModel(machine, decision, cache(later), old.plan, old.selection)


def _pickled_machine(old: Any, scaler: Scaler | None) -> Machine:
    metric, theta = unscaled(old.kernel), dict(old.theta)
    if "features" in theta:
        metric = Weighted(metric.measure, scaler, weights=theta.pop("features"))
    elif scaler:
        metric = Scaled(metric.measure, scaler)
    shared = old.kernel, metric, theta, Basis(None, old.support), old.coef, old.intercept
    if not metric.has_columns:
        return machines.Precomputed(*shared)
    kind = machines.Linear if isinstance(old.kernel, Linear) else machines.Expansion
    return kind(*shared, old.vectors)


# Format 5 only adds kinds of rules, findings and words, so a record of format 4 is one of it.
_STEPS: list[Callable[[Mapping[str, Any]], Mapping[str, Any]]] = [
    _from_format_1,
    _from_format_2,
    _from_format_3,
    dict,
]
NEWEST = len(_STEPS) + 1


def upgraded(version: int, record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A model's record in the newest format."""
    if version not in range(1, NEWEST + 1):
        raise ValueError("bad version")
    for step in _STEPS[version - 1 :]:
        record = step(record)
    return record


def upgraded_kernel(version: int, record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A fitted kernel's, which format 3 was the first to store."""
    return fitted_kernel(record) if version == 3 else record


def upgraded_attributes(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of a pickled estimator. One that was fitted keeps its kernel, if it is fitted again."""
    if state["format"] > 3:
        return state["attributes"]
    attributes = params(state["attributes"])
    if not state.get("kernel_named", True):
        attributes["kernel"] = state["record"]["params"]["kernel"] if state["record"] else "auto"
    return attributes
