"""Version 1 of the record of a model, which is read as the version 2 that means the same."""

from collections.abc import Mapping
from typing import Any

from fbeta.model.model import Model
from fbeta.storage import format2


def read(record: Mapping[str, Any]) -> Model:
    names = list(record["scalers"])
    heads = [
        head | {"scale": None if head["scale"] is None else names.index(head["scale"])}
        for head in record["heads"]
    ]
    schema = record["schema"] | {"coded": False}
    scalers = list(record["scalers"].values())
    return format2.read({**record, "schema": schema, "scalers": scalers, "heads": heads})
