"""Warnings that wait until the public call ends, and then point at the caller's line.

Python's own warnings cannot be caught safely while other threads run.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fbeta.errors import DataNotice, FBetaWarning

#: More warnings of one kind than this are merged into one.
_MAX_SIMILAR_WARNINGS = 3
_collected: ContextVar[list[Warning] | None] = ContextVar("notices", default=None)


def warn(*found: Warning, stacklevel: int = 1) -> None:
    """Hand warnings to the innermost `collected` block, or else to Python."""
    for warning in found:
        if (waiting := _collected.get()) is None:
            warnings.warn(warning, stacklevel=stacklevel + 1)
        else:
            waiting.append(warning)


def notice(text: str, kind: str | None = None, subject: str = "") -> None:
    """Tell the caller what was done to the data. Notices of the same ``kind`` may be merged."""
    warning = DataNotice(text)
    warning.kind, warning.subject = kind, subject and repr(subject)
    warn(warning)


@contextmanager
def collected() -> Iterator[list[Warning]]:
    """Keep the block's warnings in a list."""
    found: list[Warning] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


@contextmanager
def warned(stacklevel: int) -> Iterator[None]:
    """Issue the block's warnings once it has succeeded."""
    with collected() as found:
        yield
    warn(*_merged(found), stacklevel=stacklevel + 2)


def _merged(found: list[Warning]) -> Iterator[Warning]:
    """Drop repeated warnings, and replace many of one kind by a summary."""
    kinds: dict[str, list[Any]] = {}
    for warning in found:
        kind = warning.kind if isinstance(warning, FBetaWarning) else None
        kinds.setdefault(kind or str(warning), []).append(warning)
    for first, *rest in kinds.values():
        rest = [warning for warning in rest if str(warning) != str(first)]
        if len(rest) < _MAX_SIMILAR_WARNINGS:
            yield from (first, *rest)
            continue
        names = list(dict.fromkeys(filter(None, (warning.subject for warning in rest))))
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        which = f", for {listed}" if len(names) > 1 else ""
        yield type(first)(
            f"{first} (and {len(rest):,} more like this{which}: {len(rest) + 1:,} in all)"
        )
