"""Warnings that wait until the public call ends, and then point at the caller's line.

Python's own warnings cannot be caught safely while other threads run.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fbeta.errors import DataNotice

_MANY = 3
_DETAIL = re.compile(r"(?:'[^']*'(?:, )?)+(?: and [\d,]+ more)?|[\d.,]+(?:e[+-]\d+)?|s\b")
_open: ContextVar[list[Warning] | None] = ContextVar("notices", default=None)


def warn(*found: Warning, stacklevel: int = 1) -> None:
    """Hand warnings to the innermost `collected` block, or else to Python."""
    for warning in found:
        if (waiting := _open.get()) is None:
            warnings.warn(warning, stacklevel=stacklevel + 1)
        else:
            waiting.append(warning)


def notice(text: str) -> None:
    """Tell the caller what was done to the data."""
    warn(DataNotice(text))


@contextmanager
def collected() -> Iterator[list[Warning]]:
    """Keep the block's warnings in a list."""
    found: list[Warning] = []
    token = _open.set(found)
    try:
        yield found
    finally:
        _open.reset(token)


@contextmanager
def warned(stacklevel: int) -> Iterator[None]:
    """Give the block's warnings once it has succeeded."""
    with collected() as found:
        yield
    warn(*_merged(found), stacklevel=stacklevel + 2)


def _merged(found: list[Warning]) -> Iterator[Warning]:
    """One warning for each kind of which there are many. Names and numbers make no new kind."""
    kinds: dict[str, list[Warning]] = {}
    for warning in found:
        kinds.setdefault(_DETAIL.sub("", str(warning)), []).append(warning)
    for first, *rest in kinds.values():
        if len(rest) < _MANY:
            yield from (first, *rest)
        else:
            names = [name for notice in rest for name in re.findall(r"'[^']*'", str(notice))[:1]]
            which = ""
            if len(set(names)) > 1:
                which = f", for {', '.join(names[:5])}{', ...' if len(names) > 5 else ''}"
            yield type(first)(
                f"{first} (and {len(rest):,} more like this{which}: {len(rest) + 1:,} in all)"
            )
