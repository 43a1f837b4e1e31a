"""From format 3 to format 4."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data.rows import Rows
from fbeta.data.sketch import Sketch
from fbeta.storage.checks import encoded


def _schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {**schema, "columns": [column | {"amounts": None} for column in schema["columns"]]}


def _metric(metric: Mapping[str, Any]) -> Mapping[str, Any]:
    """A special value was matched exactly."""
    if "basis" not in metric:
        return metric
    basis = metric["basis"] | {"resolution": np.zeros(len(metric["basis"]["column"]))}
    return {**metric, "basis": basis, "precise": False}


def fitted_kernel(kernel: Mapping[str, Any]) -> dict[str, Any]:
    return {**kernel, "schema": _schema(kernel["schema"]), "metric": _metric(kernel["metric"])}


def _sketch(profile: Mapping[str, Any], training_rows: int) -> dict[str, Any]:
    """Of the typical rows, which are too few to show how often rows recur by chance."""
    typical, count = profile["typical"], profile["rows"]
    is_sparse = isinstance(typical, dict)
    width = int(typical["indices"].max(initial=0)) + 1 if is_sparse else typical.shape[1]
    sketch = Sketch.of(Rows(encoded(typical, count, width), np.arange(count)))
    stands_for = training_rows / count
    return vars(replace(sketch, stands_for=stands_for, chance=1 / 8 / stands_for))


def _head(head: Mapping[str, Any]) -> dict[str, Any]:
    added = {
        "repeats": {"resolution": np.zeros(1)},
        "left_out": {"multiples": None},
        "original": {"multiples": None},
    }
    return {**head, **{name: head[name] and head[name] | more for name, more in added.items()}}


def upgrade(record: Mapping[str, Any]) -> dict[str, Any]:
    params, profile = record["params"], record["profile"]
    if isinstance(kernel := params["kernel"], dict) and "schema" in kernel:
        params = params | {"kernel": fitted_kernel(kernel)}
    rows = record["training_rows"] or len(record["heads"][0]["left_out"]["values"])
    return {
        **record,
        "params": params,
        "schema": _schema(record["schema"]),
        "metrics": list(map(_metric, record["metrics"])),
        "profile": profile and profile | {"sketch": _sketch(profile, rows), "relevances": None},
        "heads": list(map(_head, record["heads"])),
    }
