"""Upgrades the records of each old format to the next, and reads the pickles of release 1.0.0."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fbeta.data.encoding import Column
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.data.sketch import Sketch
from fbeta.kernels.fixed import Linear
from fbeta.kernels.learned import unscaled
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.scaling import Scaler
from fbeta.metrics import Evidence
from fbeta.model import machines
from fbeta.model.config import Config
from fbeta.model.decision import Decision, Rule
from fbeta.model.fields import Record, encoded, expect, of_rows
from fbeta.model.machines import Basis, Machine
from fbeta.model.model import BinaryModel, Model, solve_and_leave_out
from fbeta.model.storage.record import ORIGIN
from fbeta.runtime.arrays import Matrix, Rows, as_float
from fbeta.selection import criteria
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import Tradeoff
from fbeta.selection.units import grouped
from fbeta.selection.validation import Task
from fbeta.svm.dual import Workspace


def _from_format_1(record: Record) -> dict[str, Any]:
    """Format 1 keeps its scalers by name and each column as a list. It has no cells or profile."""
    places = {None: None} | {name: place for place, name in enumerate(record["scalers"])}
    heads = [head | {"cells": None, "scale": places[head["scale"]]} for head in record["heads"]]
    keys = ("name", "kind", "fill", "categories")
    added = {"others": (), "exact": False, "date_format": None, "factors": ()}
    columns = [dict(zip(keys, own, strict=True)) | added for own in record["schema"]["columns"]]
    changed = {
        "schema": record["schema"] | {"coded": False, "columns": columns},
        "labels": record["labels"] | {"names": ()},
        "scalers": list(record["scalers"].values()),
        "heads": [head | {"left_out": head["left_out"] | {"dilution": 1.0}} for head in heads],
        "profile": None,
    }
    if record["params"]["beta"] != record["beta"]:  # set_params changed it after the fit.
        changed["params"] = record["params"] | {"beta": record["beta"]}
    return {**record, **changed}


def _metric_from_2(head: Record, scalers: Sequence[Any]) -> dict[str, Any]:
    scaler: Any = {"kind": None} if head["scale"] is None else scalers[head["scale"]]
    if "basis" in scaler:
        unpaired = {"partner": scaler["basis"]["column"], "crossed": np.empty((0, 2), int)}
        return {**scaler, "basis": scaler["basis"] | unpaired}
    return {**scaler, "weights": head["theta"].get("features")}


def _head_from_2(head: Record, place: int) -> dict[str, Any]:
    evidence = [head["left_out"]["evidence"]] * 2 + [None]
    left_out = head["left_out"] | {"evidence": evidence, "periods": None}
    left_out |= {"rows": None, "unit": "row", "owed": None, "crowded": None}
    theta = {name: value for name, value in head["theta"].items() if name != "features"}
    kernel = {"metric": place, "theta": theta}
    if cells := head["cells"]:
        centres = np.arange(len(head["coef"][: cells["ends"][0]]))
        pivots = centres[:: 1 + (len(centres) - 1) // 256]
        cells = cells | kernel | {"shrink": 1.0, "pivots": pivots}
    added = {"repeats": None, "original": None}
    return {**head, **kernel, **added, "left_out": left_out, "cells": cells}


def _from_format_2(record: Record) -> dict[str, Any]:
    """Format 2 has scalers in place of metrics, and keeps per-feature weights in theta.

    It has one effective sample size for both classes, and lacks pairs, the cells' own metric,
    remembered rows, periods, spellings and row numbers.
    """
    if profile := record["profile"]:
        evidence = [profile["evidence"]] * 2
        profile = profile | {
            "summaries": [[*summary, *evidence] for summary in profile["summaries"]]
        }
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
            _head_from_2(head, keys.index(key))
            for head, key in zip(record["heads"], keys, strict=True)
        ],
        "metrics": [_metric_from_2(head, record["scalers"]) for head in record["heads"]],
        "profile": profile,
    }
    return {**record, **changed}


#: The defaults that have become "auto".
_DEFAULTS = {"loss": "squared_hinge", "widths": "shared", "reuse_solutions": True}
#: Parameters that were added later, with the values that match the earlier behaviour.
_ADDED = {"duplicates": "auto", "text": None, "assume_independent": False, "keep_rows": "auto"}
_ADDED["monotone"] = None


def _params_from_3(old: Record) -> dict[str, Any]:
    """Upgrade an estimator's parameters. One that had its old default gets the new default."""
    defaults = {name: "auto" for name, value in _DEFAULTS.items() if old[name] == value}
    return {**_ADDED, **old, **defaults}


def _matrix(rows: Any) -> Matrix:
    """Read stored rows. Sparse ones are made just wide enough for their values."""
    if not isinstance(rows, dict):
        return rows
    return encoded(rows, len(rows["indptr"]) - 1, int(rows["indices"].max(initial=0)) + 1)


def _schema_from_3(schema: Record) -> dict[str, Any]:
    added = {"weights": None, "amounts": None, "pooled": False}
    columns = [added | column for column in schema["columns"]]
    return {**schema, "columns": columns, "private": False}


def _metric_from_3(metric: Record) -> Record:
    """Format 3 matched special values exactly, which is a resolution of 0."""
    if "basis" not in metric:
        return metric
    basis = metric["basis"] | {"resolution": np.zeros(len(metric["basis"]["column"]))}
    return {**metric, "basis": basis, "precise": False}


def _kernel_from_3(kernel: Record) -> dict[str, Any]:
    changed = {
        "schema": _schema_from_3(kernel["schema"]),
        "metrics": [_metric_from_3(kernel["metric"])],
    }
    seen = kernel["seen"] and _matrix(kernel["seen"]["typical"])
    sketch = None if seen is None else _sketch_of_typical(seen, 20 * seen.shape[0])
    return {**kernel, **changed, "metric": 0, "sketch": sketch}


def _sketch_of_typical(typical: Matrix, training_rows: int) -> dict[str, Any]:
    """The typical rows are too few to show how often rows recur by chance, so that is assumed."""
    sketch = Sketch.of(Rows(typical, np.arange(typical.shape[0])), False)
    stands_for = training_rows / typical.shape[0]
    return vars(replace(sketch, stands_for=stands_for, chance=1 / 6 / stands_for))


def _svm_from_3(head: Record, record: Record, part: Any = slice(None)) -> dict[str, Any]:
    """Make an SVM of a ``part`` of a head's vectors. Those that are no training rows had -1."""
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


def _cells_from_3(head: Record, record: Record) -> dict[str, Any]:
    """A head's vectors are those of the global SVM and then of each cell, divided at ``ends``."""
    cells, ends = head["cells"], head["cells"]["ends"]
    expect(ends[0] > 0 and (np.diff(ends) >= 0).all() and ends[-1] == len(head["coef"]), "cells")
    expect(((cells["pivots"] >= 0) & (cells["pivots"] < ends[0])).all(), "cells")
    local = {**head, "metric": cells["metric"], "theta": cells["theta"]}
    svms = [
        _svm_from_3(local | {"intercept": intercept}, record, slice(*span))
        for span, intercept in zip(pairwise(ends), cells["intercepts"].tolist(), strict=True)
    ]
    pivots = _svm_from_3(local, record, cells["pivots"])
    routed = cells | {"kind": "routed", "pivots": pivots, "cells": svms}
    return {"kind": "sum", "parts": [_svm_from_3(head, record, slice(ends[0])), routed]}


def _machine_from_3(head: Record, record: Record) -> dict[str, Any]:
    machine = _cells_from_3(head, record) if head["cells"] else _svm_from_3(head, record)
    if repeats := head["repeats"]:
        return {"kind": "remembered", "machine": machine, "resolution": np.zeros(1), **repeats}
    return machine


def _left_out_from_3(old: Record) -> dict[str, Any]:
    """In format 3, the negatives' weights include the factor for another prevalence."""
    ties = None if old["crowded"] is None else {"scores": old["crowded"], "multiples": None}
    weight = old["weight"] / np.where(old["positive"], 1, old["dilution"])
    return {**old, "weight": weight, "selection_bias": old["owed"], "ties": ties, "bins": None}


def _guessed_goal(threshold: float, values: Any, fixed: bool) -> dict[str, Any]:
    """No rule was stored. Take a threshold as fixed if it is round, or midway between values."""
    below, above = values[values < threshold], values[values > threshold]
    between = len(below) and len(above) and threshold == (below.max() + above.min()) / 2
    return {"threshold": threshold} if fixed or between or threshold == round(threshold, 6) else {}


def _head_from_3(head: Record, record: Record) -> dict[str, Any]:
    left_out, (slope, offset) = head["left_out"], head["sigmoid"]
    fixed = record["params"]["threshold"] == head["threshold"]
    rule = {"beta": record["beta"], **_guessed_goal(head["threshold"], left_out["values"], fixed)}
    if left_out["dilution"] != 1:
        rule["prevalence"] = float(np.average(left_out["positive"], weights=left_out["weight"]))
    return {
        **head,
        "machine": _machine_from_3(head, record),
        "rule": rule,
        "calibration": [slope, offset + float(np.log(left_out["dilution"]))],
        "left_out": _left_out_from_3(left_out),
        "original": head["original"] and _left_out_from_3(head["original"]),
        "by_row": None,
    }


def _from_format_3(record: Record) -> dict[str, Any]:
    """Format 3 keeps an SVM in its head, with cells and remembered rows beside it.

    It has no sketch or relevances, so those are computed from its typical rows.
    """
    given, profile = _params_from_3(record["params"]), record["profile"]
    if isinstance(kernel := given["kernel"], dict) and "schema" in kernel:
        given["kernel"] = _kernel_from_3(kernel)
    if profile:
        rows = record["training_rows"] or len(record["heads"][0]["left_out"]["values"])
        sketch = _sketch_of_typical(_matrix(profile["typical"]), rows)
        profile = profile | {"sketch": sketch, "relevances": None}
    return {
        **record,
        "params": given,
        "schema": _schema_from_3(record["schema"]),
        "metrics": list(map(_metric_from_3, record["metrics"])),
        "profile": profile,
        "heads": [_head_from_3(head, record) for head in record["heads"]],
        "findings": [],
        "route": None,
        "release": record.get("fbeta", "2.1 or earlier"),
    }


class _Old:
    """Stands in for any internal class of release 1.0.0, whose pickles hold such objects."""


#: Importing this module lets pickle find these names under their old paths.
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


def from_release_1(state: Record) -> dict[str, Any]:
    """Upgrade the attributes of an estimator that release 1.0.0 pickled."""
    state = _params_from_3(state)
    return {k: _pickled_model(v, state) if k == "_model" else v for k, v in state.items()}


def _pickled_model(old: Any, params: Record) -> Model:
    columns = tuple(Column(**vars(column)) for column in old.schema.columns)
    scalers = {name: Scaler(**vars(scaler)) for name, scaler in old.scalers.items()}
    if params["beta"] != old.beta:  # set_params changed it after the fit.
        params = {**params, "beta": old.beta}
    return Model(
        Config.of(SimpleNamespace(**params)),
        Schema(old.schema.width, columns, old.schema.named, ORIGIN.read(old.schema.origin, {})),
        Labels(**vars(old.labels)),
        tuple(
            _pickled_binary(head, scalers.get(head.scale), old.beta, params["threshold"])
            for head in old.heads
        ),
        old.gains,
    )


def _pickled_binary(old: Any, scaler: Scaler | None, beta: float, given: Any) -> BinaryModel:
    machine = _pickled_machine(old.machine, scaler)
    left_out: Any
    source = getattr(old, "left_out", old.source)
    if hasattr(source, "values"):
        evidence = Evidence(source.evidence, source.evidence)
        left_out = partial(LeftOut, source.values, source.positive, source.weight, evidence)
        calibration = getattr(source, "sigmoid", None)
        goal = _guessed_goal(old.threshold, source.values, given == old.threshold)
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
        left_out = partial(solve_and_leave_out, problem, machine.main.theta, work, True, None)
        calibration, goal = None, {"threshold": old.threshold}
    decision = Decision(
        Rule(float(beta), **goal), calibration and Calibration(*calibration), old.threshold
    )
    return BinaryModel(machine, decision, cache(left_out), old.plan, old.selection)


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


# Format 5 only adds kinds of rules, findings and words, so format 4 needs no change.
_STEPS: list[Callable[[Record], Record]] = [_from_format_1, _from_format_2, _from_format_3, dict]
NEWEST = len(_STEPS) + 1


def upgraded(version: int, record: Record) -> Record:
    """Return a model's record in the newest format."""
    if version not in range(1, NEWEST + 1):
        raise ValueError("bad version")
    for step in _STEPS[version - 1 :]:
        record = step(record)
    return record


def upgraded_kernel(version: int, record: Record) -> Record:
    """Upgrade the record of a fitted kernel. Format 3 was the first to store one."""
    return _kernel_from_3(record) if version == 3 else record


def upgraded_attributes(state: Record) -> Record:
    """Upgrade a pickled estimator's attributes. A fitted one keeps its kernel for later fits."""
    if state["format"] > 3:
        return state["attributes"]
    attributes = _params_from_3(state["attributes"])
    if not state.get("kernel_named", True):
        attributes["kernel"] = state["record"]["params"]["kernel"] if state["record"] else "auto"
    return attributes
