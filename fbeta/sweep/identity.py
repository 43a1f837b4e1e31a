"""Descriptions of a job's settings that are the same in every run, and differ if they do."""

import ast
import hashlib
import inspect
import site
import sys
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from typing import Any

import numpy as np

from fbeta.model.storage.objects import OWN

_source = cache(inspect.getsource)
_DEEPEST = 6
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
#: Of a class's special methods, those that a person writes and that bear on its results.
_SPECIAL = ("__call__", "__init__", "__post_init__")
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


def _is_callers(code: Any, packages: set[str]) -> bool:
    """Whether a function or class is of one of these packages, or else of no installed library."""
    package = str(code.__module__).partition(".")[0]
    if package == "fbeta" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(code.__module__), "__file__", None) or ""
    return package in packages or not file.startswith(_LIBRARIES)


def _names(code: Any) -> list[str]:
    inner = (name for part in code.co_consts if inspect.iscode(part) for name in _names(part))
    return [*code.co_names, *inner]


def _members(value: Any) -> list[Any]:
    """What a function refers to, or a class or an object holds."""
    if inspect.isfunction(value):
        names = _names(value.__code__)
        found = [value.__globals__[name] for name in names if name in value.__globals__]
        modules = [vars(module) for module in found if inspect.ismodule(module)]
        found += [module[name] for module in modules for name in names if name in module]
        return [*found, *inspect.getclosurevars(value).nonlocals.values()]
    if inspect.isclass(value):
        own = [v for k, v in vars(value).items() if not k.startswith("__") or k in _SPECIAL]
        return [*own, *value.__bases__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # As by numba, or a cache.
        return [wrapped]
    return [type(value), *getattr(value, "__dict__", {}).values()]


def callers_code(root: Any) -> list[str]:
    """A hash for each of the caller's own functions and classes that ``root`` leads to."""
    packages, seen, found = {type(root).__module__.partition(".")[0]}, set(), []

    def visit(value: Any) -> None:
        is_code = inspect.isfunction(value) or inspect.isclass(value)
        if id(value) in seen or inspect.ismodule(value):
            return
        seen.add(id(value))
        if is_code and not _is_callers(value, packages):
            return
        members = _members(value)
        if is_code:
            constants = [k for k in members if isinstance(k, str | int | float | np.ndarray)]
            own = _code_hash(value) if inspect.isfunction(value) else value.__qualname__
            found.append(_hash([own, _state(constants)]))
        for member in members:
            visit(member)

    visit(root)
    return found


def version_of(part: Any) -> str:
    """Changes with the attributes of a kernel, criterion or the like, and with its code."""
    return _hash([_state(getattr(part, "__dict__", part)), callers_code(part)])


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


def helpers_of(make: Any) -> str:
    """Changes with the code that a method's function calls, which `describe` does not see."""
    helpers = callers_code(make)[1:]
    return _hash(helpers) if helpers else ""
