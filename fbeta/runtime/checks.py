"""Checks of single arguments, and of optional dependencies."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any

from fbeta.errors import InputError, MissingExtraError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}, which is not installed: "
            f'run pip install ".[{extra}]" in a clone of fbeta'
        ) from error


def is_number(value: Any) -> bool:
    """Whether a setting is a finite number."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(name: str, value: Any, hint: str = "") -> float:
    """Return a positive setting as a float. The range keeps its fourth power finite."""
    if not is_number(value) or value <= 0:
        raise InputError(f"{name} must be a finite positive number{hint}, not {value!r}")
    if not 1e-60 <= float(value) <= 1e60:
        raise InputError(f"{name} must lie between 1e-60 and 1e60, not {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    """Return a setting that lies strictly between 0 and 1."""
    if not is_number(value) or not 0 < value < 1:
        raise InputError(f"{name} must be a fraction between 0 and 1, not {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """Return a setting that is a whole number, ``least`` or more."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def one_of(name: str, value: Any, options: Collection[str | None]) -> Any:
    """Return a setting that is one of ``options``."""
    if not isinstance(value, str | None) or value not in options:
        raise InputError(f"unknown {name} {value!r}: use one of {listing(options, 20)}")
    return value


def listing(items: Collection[Any], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in list(items)[:most]]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(text if len(text) <= 40 else text[:37] + "..." for text in shown) + more


def plural(count: int, noun: str) -> str:
    """Format a count, as in "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
