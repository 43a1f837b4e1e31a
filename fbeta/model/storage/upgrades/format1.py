"""From format 1 to format 2.

Format 1 is not compressed, keeps its scalers by name, and lists a column as [name, kind, fill,
categories]. It has no cells or profile.
"""

from collections.abc import Mapping
from typing import Any

_COLUMN = ("name", "kind", "fill", "categories")


def upgrade(record: Mapping[str, Any]) -> dict[str, Any]:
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
