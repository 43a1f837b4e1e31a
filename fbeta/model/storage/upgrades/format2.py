"""From format 2 to format 3.

Format 2 has scalers for metrics, per-feature weights in theta, a flag for the encoding, and one
evidence for both classes. It has no pairs, second metric, repeats, periods, spellings or numbers
of rows, and cuts words by the first rules.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def _metric(head: Mapping[str, Any], scalers: Sequence[Any]) -> dict[str, Any]:
    scaler: Any = {"kind": None} if head["scale"] is None else scalers[head["scale"]]
    if "basis" in scaler:
        unpaired = {"partner": scaler["basis"]["column"], "crossed": np.empty((0, 2), int)}
        return {**scaler, "basis": scaler["basis"] | unpaired}
    return {**scaler, "weights": head["theta"].get("features")}


def _head(head: Mapping[str, Any], place: int) -> dict[str, Any]:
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


def upgrade(record: Mapping[str, Any]) -> dict[str, Any]:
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
            _head(head, keys.index(key)) for head, key in zip(record["heads"], keys, strict=True)
        ],
        "metrics": [_metric(head, record["scalers"]) for head in record["heads"]],
        "profile": profile,
    }
    return {**record, **changed}
