"""Version 1 of the record of a model, which is read as the version 2 that means the same."""

from collections.abc import Mapping
from typing import Any

from fbeta.model.model import Model
from fbeta.storage import format2
from fbeta.storage.record import COLUMN


def read(record: Mapping[str, Any]) -> Model:
    names = list(record["scalers"])
    heads = [
        head
        | {"cells": None, "scale": None if head["scale"] is None else names.index(head["scale"])}
        for head in record["heads"]
    ]
    columns = [
        dict(zip(COLUMN, (*column, (), False, None, (), None, (), 1), strict=True))
        for column in record["schema"]["columns"]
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
    return format2.read({**record, **changed})
