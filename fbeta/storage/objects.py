"""Kernels, solvers, criteria, optimisers and plans, as a registered name and plain settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fbeta.errors import InputError
from fbeta.model.config import REGISTRIES
from fbeta.runtime.checks import is_number
from fbeta.runtime.registry import Registry
from fbeta.selection.plans import Plan

_REGISTRIES: dict[str, Registry[Any]] = {
    **REGISTRIES,
    "plan": Registry("plan", (), {"plan": Plan()}),
}
_LIMITS, _STOPPING = ("tol", "max_iter"), ("epsilon", "max_evaluations")
#: What the format stores of the package's own objects, by name. The others have no settings.
_SETTINGS = {
    "polynomial": ("degree", "offset"),
    "sigmoid": ("offset",),
    "precomputed": ("definite",),
    **dict.fromkeys(("smo", "newton", "osqp", "slsqp"), _LIMITS),
    "cv": ("folds",),
    "holdout": ("fraction",),
    "bfgs": _STOPPING,
    "gradient": (*_STOPPING, "learning_rate"),
    "adam": ("steps", "learning_rate", "batch_rows"),
    "grid": ("step", "refinements"),
    "plan": ("name", "search_rows", "landmarks", "cell_rows"),
}
_OWN = {type(one): name for own in _REGISTRIES.values() for name, one in own.entries.items()}


def describe(kind: str, choice: Any, pickled: bool) -> Any:
    """The name and settings. In a pickle, an object of the caller's own class stays as it is."""
    if type(choice) in _OWN:
        name = _OWN[type(choice)]
        settings = {field: getattr(choice, field) for field in _SETTINGS.get(name, ())}
        return {"name": name, "settings": settings}
    if pickled:
        return choice
    fields = dataclasses.fields(choice) if dataclasses.is_dataclass(choice) else ()
    settings = {one.name: getattr(choice, one.name) for one in fields if one.init}
    plain = {k: v for k, v in settings.items() if isinstance(v, str | bool | None) or is_number(v)}
    entry = {"name": _REGISTRIES[kind].name_of(choice), "settings": plain}
    if kind == "kernel" and not (
        entry["name"] in _REGISTRIES[kind].entries and restore(kind, entry) == choice
    ):
        raise InputError(f"the kernel {choice!r} cannot be saved: give it to register_kernel first")
    return entry


def restore(kind: str, entry: Any) -> Any:
    """The inverse of `describe`."""
    if type(entry) is not dict:
        return entry
    name, settings = entry["name"], dict(entry["settings"])
    if name not in _REGISTRIES[kind].entries:
        if kind == "kernel":
            raise LookupError(f"it uses the kernel {name!r}: call register_kernel before load")
        return name  # Predicting does not need it.
    known = _REGISTRIES[kind].entries[name]
    if type(known) in _OWN:
        settings = {k: v for k, v in settings.items() if k in _SETTINGS.get(_OWN[type(known)], ())}
    return dataclasses.replace(known, **settings) if settings else known


def described(params: Mapping[str, Any], pickled: bool) -> dict[str, Any]:
    """The estimator's parameters, with each object described."""
    return {
        k: describe(k, v, pickled) if k in _REGISTRIES and not isinstance(v, str) else v
        for k, v in params.items()
    }


def restored(params: Mapping[str, Any]) -> dict[str, Any]:
    return {k: restore(k, v) if k in _REGISTRIES else v for k, v in params.items()}
