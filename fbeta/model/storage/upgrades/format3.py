"""From format 3 to format 4.

Format 3 has a head's SVM in the head itself, with cells and repeats beside it, and a sigmoid for
its calibration. Its sketch and relevances are made from its typical rows. Its resolution is 0, so
it matches values exactly.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data.duplicates import Sketch
from fbeta.runtime.arrays import Matrix, Rows
from fbeta.runtime.records import encoded, expect, of_rows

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


def upgrade(record: Record) -> dict[str, Any]:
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
