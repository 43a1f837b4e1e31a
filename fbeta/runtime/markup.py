"""Users' text, made safe to show in a notebook or a terminal."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any


def html_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], caption: str = "") -> str:
    """Cells are escaped, and MathJax is told not to read dollar signs as formulas."""

    def line(cells: Sequence[Any], tag: str) -> str:
        texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    body = line(header, "th") + "".join(line(row, "td") for row in rows)
    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{body}</table>'


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would act on, or XML refuse."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)
