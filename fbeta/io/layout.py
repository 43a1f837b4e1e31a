"""Rows of cells as a table in text, Markdown or CSV. Users' names stay text there, and in LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

from fbeta.io.output import csv_text, printable
from fbeta.runtime.checks import one_of

STYLES = ("text", "markdown", "latex", "csv")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"}


def escaped(cell: Any, style: str) -> str:
    text = printable(
        "-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    )
    if style == "markdown":
        return re.sub(r"[\\`*_|<>\[\]$&~]", r"\\\g<0>", text)
    return text.translate(str.maketrans(_LATEX)) if style == "latex" else text


def table(rows: Sequence[Sequence[Any]], left: int = 1, style: str = "text") -> list[str]:
    """The lines. The first row is the header, and the first ``left`` columns are flush left."""
    if one_of("format", style, STYLES) == "csv":
        return csv_text(
            [printable(c) if isinstance(c, str) else c for c in row] for row in rows
        ).splitlines()
    text = [[escaped(cell, style) for cell in row] for row in rows]
    flush = [place < left for place in range(len(text[0]))]
    if style == "markdown":
        text.insert(1, ["---" if left else "---:" for left in flush])
        return [f"| {' | '.join(row)} |" for row in text]
    widths = [max(map(len, column)) for column in zip(*text, strict=True)]
    return [
        "  ".join((c.ljust if flush[k] else c.rjust)(widths[k]) for k, c in enumerate(row)).rstrip()
        for row in text
    ]
