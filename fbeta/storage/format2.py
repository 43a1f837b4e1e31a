"""Version 2 of the record of a model, which is read as the version 3 that means the same."""

from collections.abc import Mapping
from typing import Any

from fbeta.model.model import Model
from fbeta.storage import format3


def _head(head: Mapping[str, Any]) -> dict[str, Any]:
    evidence = [head["left_out"]["evidence"]] * 2 + [None]
    left_out = head["left_out"] | {"evidence": evidence, "periods": None}
    return {**head, "left_out": left_out, "repeats": None}


def _scaler(scaler: Mapping[str, Any]) -> Mapping[str, Any]:
    if "basis" not in scaler:
        return scaler
    return {**scaler, "basis": scaler["basis"] | {"partner": scaler["basis"]["column"]}}


def read(record: Mapping[str, Any]) -> Model:
    if profile := record["profile"]:
        worth = [profile["evidence"]] * 2
        profile = profile | {"summaries": [[*own, *worth] for own in profile["summaries"]]}
    changed = {
        "heads": list(map(_head, record["heads"])),
        "scalers": list(map(_scaler, record["scalers"])),
        "profile": profile,
    }
    return format3.read({**record, **changed})
