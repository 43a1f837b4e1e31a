"""Text and hashes that identify a job's settings, including the user's own objects and code.

They must be equal in every run and every release, or a resumed sweep would repeat finished jobs.
"""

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
_MAX_DEPTH = 6
_SITE_PACKAGES = (*site.getsitepackages(), site.getusersitepackages())
_HASHED_SPECIAL_METHODS = ("__call__", "__init__", "__post_init__")
_BUILT_IN_CLASSES = {kind.__name__: kind for kind in OWN}


def _hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _state(value: Any, depth: int = 0) -> Any:
    """Reduce an object to plain values, since its repr may show only an address."""
    if depth > _MAX_DEPTH or inspect.ismodule(value):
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


def _bytecode(code: Any) -> Any:
    return (
        code.co_code,
        code.co_names,
        [_bytecode(c) if inspect.iscode(c) else c for c in code.co_consts],
    )


def _code_hash(function: Any) -> str:
    """Hash a function's own source, and the values that it refers to."""
    parts: list[Any] = []
    with suppress(OSError, TypeError):
        parts.append(_source(function))
    if inspect.isfunction(function):
        if not parts or function.__name__ == "<lambda>":  # Lambdas may share a source line.
            parts.append(_bytecode(function.__code__))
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
    """Return a setting as text for the results file, with a hash in place of any address."""
    if hasattr(value, "__qualname__"):
        return f"{value.__qualname__}#{_code_hash(value)}"
    if isinstance(value, partial):
        arguments = f"{value.args}{value.keywords}"
        if " at 0x" in arguments:
            arguments = f"#{_hash(_state([value.args, value.keywords]))}"
        return describe(value.func) + arguments
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if " at 0x" not in str(value):
        return str(value)
    name, state = type(value).__qualname__, _state(value)
    return name if state == [name] else f"{name}#{_hash(state)}"


def _is_user_code(code: Any, packages: set[str]) -> bool:
    """Whether a function or class comes from one of ``packages``, or from no installed library."""
    package = str(code.__module__).partition(".")[0]
    if package == "fbeta" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(code.__module__), "__file__", None) or ""
    return package in packages or not file.startswith(_SITE_PACKAGES)


def _names_used(code: Any) -> list[str]:
    inner = (name for part in code.co_consts if inspect.iscode(part) for name in _names_used(part))
    return [*code.co_names, *inner]


def _members(value: Any) -> list[Any]:
    """List the values that a function refers to, or that a class or an object holds."""
    if inspect.isfunction(value):
        names = _names_used(value.__code__)
        found = [value.__globals__[name] for name in names if name in value.__globals__]
        modules = [vars(module) for module in found if inspect.ismodule(module)]
        found += [module[name] for module in modules for name in names if name in module]
        return [*found, *inspect.getclosurevars(value).nonlocals.values()]
    if inspect.isclass(value):
        own = [
            v
            for k, v in vars(value).items()
            if not k.startswith("__") or k in _HASHED_SPECIAL_METHODS
        ]
        return [*own, *value.__bases__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    attributes = getattr(value, "__dict__", {})
    if wrapped := attributes.get("__wrapped__"):  # Decorators such as numba's set this.
        return [wrapped]
    return [type(value), *attributes.values()]


def user_code_hashes(root: Any) -> list[str]:
    """Hash each of the user's functions and classes that can be reached from ``root``."""
    packages = {type(root).__module__.partition(".")[0]}
    seen, hashes = set(), []

    def visit(value: Any) -> None:
        is_code = inspect.isfunction(value) or inspect.isclass(value)
        if id(value) in seen or inspect.ismodule(value):
            return
        seen.add(id(value))
        if is_code and not _is_user_code(value, packages):
            return
        members = _members(value)
        if is_code:
            constants = [k for k in members if isinstance(k, str | int | float | np.ndarray)]
            own = _code_hash(value) if inspect.isfunction(value) else value.__qualname__
            hashes.append(_hash([own, _state(constants)]))
        for member in members:
            visit(member)

    visit(root)
    return hashes


def version_of(part: Any) -> str:
    """Hash the attributes and the code of a user's kernel, criterion, optimiser or solver."""
    return _hash([_state(getattr(part, "__dict__", part)), user_code_hashes(part)])


def canonical(text: str) -> str:
    """Drop the arguments that have their default values from the repr of a built-in object.

    Then a finished job is still recognised after a later release adds an argument.
    """
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text
    if not (isinstance(call, ast.Call) and (kind := _BUILT_IN_CLASSES.get(ast.unparse(call.func)))):
        return text
    defaults = {field.name: repr(field.default) for field in fields(kind)}
    call.keywords = [k for k in call.keywords if ast.unparse(k.value) != defaults.get(k.arg or "")]
    return ast.unparse(call)


def version_of_callees(make: Any) -> str:
    """Hash the user's code that a method's function calls, which `describe` does not cover."""
    callees = user_code_hashes(make)[1:]
    return _hash(callees) if callees else ""
