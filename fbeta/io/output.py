"""Users' text, written so that it stays text in a spreadsheet, a terminal or a picture."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def guarded(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip()) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """The rows as lines. None is an empty cell."""
    lines = list[str]()
    # The writer quotes only those line breaks that its own terminator has.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(
        [guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return "".join(f"{line[:-2]}\n" for line in lines)


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would act on, or XML refuse."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)
