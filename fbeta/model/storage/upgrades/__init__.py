"""Each old format's record, as the record of the next format that means the same."""

from collections.abc import Callable, Mapping
from typing import Any

from fbeta.model.storage.upgrades import format1, format2, format3

# Format 5 only adds kinds of rules, findings and words, so a record of format 4 is one of it.
_STEPS: list[Callable[[Mapping[str, Any]], Mapping[str, Any]]] = [
    format1.upgrade,
    format2.upgrade,
    format3.upgrade,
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
    return format3.fitted_kernel(record) if version == 3 else record


def upgraded_attributes(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of a pickled estimator. One that was fitted keeps its kernel, if it is fitted again."""
    if state["format"] > 3:
        return state["attributes"]
    attributes = format3.params(state["attributes"])
    if not state.get("kernel_named", True):
        attributes["kernel"] = state["record"]["params"]["kernel"] if state["record"] else "auto"
    return attributes
