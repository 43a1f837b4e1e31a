"""Descriptions of a job's settings that are the same in every run, and differ if they do."""

import ast
import hashlib
import inspect
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.storage.objects import OWN

_source = cache(inspect.getsource)
_DEEPEST = 6
_OURS = {kind.__name__: kind for kind in OWN}


def _hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _state(value: Any, depth: int = 0) -> Any:
    """Plain values that stand for an object whose own repr may hide what is in it."""
    if depth > _DEEPEST or inspect.ismodule(value):
        return None
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if isinstance(value, np.ndarray):
        return _hash(value.tolist())
    if isinstance(value, Set):
        return sorted(repr(_state(item, depth + 1)) for item in value)
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        return [_state(item, depth + 1) for item in items]
    if " at 0x" not in repr(value):
        return repr(value)
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return [
        type(value).__qualname__,
        *((k, _state(getattr(value, k, None), depth + 1)) for k in names),
    ]


def _code(code: Any) -> Any:
    return (
        code.co_code,
        code.co_names,
        [_code(c) if inspect.iscode(c) else c for c in code.co_consts],
    )


def _code_hash(function: Any) -> str:
    """Changes with a function's own source, and with the values that it refers to."""
    parts: list[Any] = []
    with suppress(OSError, TypeError):
        parts.append(_source(function))
    if inspect.isfunction(function):
        if not parts or function.__name__ == "<lambda>":  # A line may hold several.
            parts.append(_code(function.__code__))
        outside = inspect.getclosurevars(function)
        for value in (
            *outside.nonlocals.values(),
            *outside.globals.values(),
            function.__defaults__,
        ):
            if isinstance(value, str | int | float | tuple) and " at 0x" not in repr(value):
                parts.append(value)
            elif not (value is None or callable(value) or inspect.ismodule(value)):
                parts.append(_state(value))
    return _hash(parts)


def describe(value: Any) -> str:
    if hasattr(value, "__qualname__"):
        return f"{value.__qualname__}#{_code_hash(value)}"
    if isinstance(value, partial):
        given = f"{value.args}{value.keywords}"
        hidden = " at 0x" in given and f"#{_hash(_state([value.args, value.keywords]))}"
        return describe(value.func) + (hidden or given)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if " at 0x" not in str(value):
        return str(value)
    name, state = type(value).__qualname__, _state(value)
    return name if state == [name] else f"{name}#{_hash(state)}"


def canonical(text: str) -> str:
    """A `describe`d part of ours without the settings that are at their defaults.

    So a setting that a later release adds does not make new jobs of finished ones.
    """
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text
    if not (isinstance(call, ast.Call) and (kind := _OURS.get(ast.unparse(call.func)))):
        return text
    usual = {field.name: repr(field.default) for field in fields(kind)}
    call.keywords = [k for k in call.keywords if ast.unparse(k.value) != usual.get(k.arg or "")]
    return ast.unparse(call)
