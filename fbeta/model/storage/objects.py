"""Kernels, solvers, criteria, optimisers and plans, as a registered name and plain settings."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.model.config import REGISTRIES
from fbeta.runtime.checks import is_number
from fbeta.runtime.registry import Registry, same
from fbeta.selection.plans import Plan

_REGISTRIES: dict[str, Registry[Any]] = {
    **REGISTRIES,
    "plan": Registry("plan", (), {"plan": Plan()}),
}
OWN = {
    type(entry): name
    for registry in _REGISTRIES.values()
    for name, entry in registry.entries.items()
}


def _fields(source: Any) -> dict[str, Any]:
    fields = dataclasses.fields(source) if dataclasses.is_dataclass(source) else ()
    return {field.name: getattr(source, field.name) for field in fields if field.init}


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fib"
    return isinstance(value, str | bool | np.bool_ | None) or is_number(value)


def settings_of(source: Any) -> dict[str, Any]:
    """The fields of a dataclass that a file can hold. An object among them is one level down."""
    found = {}
    for name, value in _fields(source).items():
        if _is_plain(value):
            found[name] = value
        elif dataclasses.is_dataclass(value):
            found[name] = settings_of(value)
    return found


def with_settings(known: Any, settings: Mapping[str, Any]) -> Any:
    """The inverse of `settings_of`, given an object of the same class."""
    changed, fields = {}, _fields(known)
    for name in fields.keys() & settings.keys():
        value, usual = settings[name], fields[name]
        if isinstance(value, dict):
            value = with_settings(usual, value)
        changed[name] = tuple(value) if isinstance(usual, tuple) and value is not None else value
    return dataclasses.replace(known, **changed) if changed else known


def _is_own(choice: Any) -> bool:
    return type(choice) in OWN and all(map(_is_plain, _fields(choice).values()))


def describe(kind: str, choice: Any, pickled: bool) -> Any:
    """The name and settings. In a pickle, an object with any of the caller's classes stays."""
    registry = _REGISTRIES[kind]
    if isinstance(choice, str):
        return str(choice)
    if type(choice) is dict or (pickled and not _is_own(choice)):
        return choice
    entry = {"name": registry.name_of(choice), "settings": settings_of(choice)}
    if _is_own(choice):  # A name that the caller gave it may not be known when it is read.
        return entry | {"name": OWN[type(choice)]}
    if kind != "kernel":
        return entry
    for name in (entry["name"], *registry.entries):
        with suppress(LookupError, TypeError, InputError):
            if same(restore(kind, entry | {"name": name}), choice):
                return entry | {"name": name}
    raise InputError(f"the kernel {choice!r} cannot be saved: give it to register_kernel first")


def restore(kind: str, entry: Any) -> Any:
    """The inverse of `describe`."""
    if type(entry) is not dict:
        return entry
    name, settings = entry["name"], dict(entry["settings"])
    if name in _REGISTRIES[kind].entries:
        if isinstance(settings.get("profile"), str):
            restore(kind, {"name": settings["profile"], "settings": {}})
        return with_settings(_REGISTRIES[kind].entries[name], settings)
    if kind == "kernel":
        raise LookupError(
            f"it uses the kernel {name!r}: call register_kernel before load, or use --import"
        )
    return name  # Predicting does not need it.


def described(params: Mapping[str, Any], pickled: bool) -> dict[str, Any]:
    """The estimator's parameters, with each object described."""
    return {k: describe(k, v, pickled) if k in _REGISTRIES else v for k, v in params.items()}


def restored(params: Mapping[str, Any]) -> dict[str, Any]:
    return {k: restore(k, v) if k in _REGISTRIES else v for k, v in params.items()}
