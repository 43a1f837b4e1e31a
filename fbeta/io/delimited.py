"""Delimited text."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbeta.data.matrices import LARGEST
from fbeta.errors import InputError
from fbeta.io import dialect, orange
from fbeta.io.header import find_header
from fbeta.io.reading import Reading
from fbeta.io.sheet import Cells, Sheet
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def open_sheet(text: str, reading: Reading, delimiter: str | None, header: bool | None) -> Sheet:
    """Find the delimiter, the header and the first row of data."""
    name = reading.name
    lines = text.split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE):
        delimiter, lines[0] = delimiter or declared[1], ""
    mark = _SPELLED.get(delimiter, delimiter) if delimiter else dialect.guess_delimiter(lines[:500])
    if len(mark) != 1 or mark in '"\r\n\0':
        raise InputError(f"the delimiter must be one character, 'tab' or 'space', not {mark!r}")
    declared_roles = orange.take_declarations(lines, mark) if mark != " " else None
    if mark == "\t" and '"' in text:
        lines = dialect.with_quotes_as_text(lines)
    sample: list[dialect.Row] = []
    wanted = dialect.SAMPLE
    for row in dialect.rows_of(lines, mark, name):
        sample.append(row)
        if not dialect.is_comment(row[1]):
            wanted -= 1
        if not wanted:
            break
    width = dialect.usual_width(sample)
    top = [row for _, row in sample]
    # A separator at the end of every line makes no column.
    while width > 1 and not any(row[width - 1].strip() for row in top if len(row) >= width):
        if reading.like and reading.like.by_place(width):
            break
        width -= 1
    place, first = find_header(top, width, header or (declared_roles and True), reading.like, text)
    if first >= len(sample):
        raise InputError(f"{name} has no rows of data below its header: see --no-header")
    if skipped := [line for k, (line, _) in enumerate(sample[:first]) if k != place]:
        shown = listing(skipped, 5)
        notice(
            f"{name}: passed over line(s) {shown} above the data, as a title or units",
            "titles",
            name,
        )
    names = [str(k + 1) for k in range(width)]
    if place is not None:
        names = _names(top[place], width)
        if len(names) < width and any(
            row[width - 1].strip() for row in top[first:] if len(row) >= width
        ):
            line, wide = next(record for record in sample[first:] if len(record[1]) >= width)
            # R writes row names, quoted or numbered, without a name for their column.
            if len(names) + 1 < width or not (lines[line - 1].startswith('"') or wide[0] == "1"):
                raise ragged(name, line, wide, len(names))
            notice(
                f"{name}: the header is one name short, so column 1 is taken as row names",
                "row names",
                name,
            )
            names.insert(0, "Unnamed: 0")
        width = len(names)
    start = sample[first][0]
    body = _Body(
        lines[start - 1 :], start, mark, width, name, None if place is None else top[place]
    )

    def read(as_text: set[int]) -> Cells:
        numbers = set(dialect.numeric_columns(top[first:], width)) - as_text
        if not reading.like and any(re.search(re.escape(m) + "0[0-9]", text) for m in mark + "\n"):
            numbers -= body.padded()
        plain = mark != ";" or dialect.decimal_mark(itertools.chain(*top[first:])) == "."
        return (body.quickly(numbers) if numbers and plain else None) or body.carefully(reading)

    how = dialect.DELIMITERS.get(mark, repr(mark))
    description = f"text separated by {how}, {'no' if place is None else 'with a'} header"
    sheet = Sheet(description, names, place is not None, read, mark)
    return orange.declare(sheet, *declared_roles) if declared_roles else sheet


def _names(row: list[str], width: int) -> list[str]:
    names = [" ".join(cell.split()) for cell in row]
    if names[0].startswith("# "):
        names[0] = names[0][2:]
    while len(names) > width and (not names[-1] or names[0] == "#"):
        names.pop(0 if names[-1] else -1)
    return [name or f"Unnamed: {place}" for place, name in enumerate(names)]


class _Body:
    """The lines from the first row of data on."""

    def __init__(
        self, lines: list[str], start: int, mark: str, width: int, name: str, header: Any
    ) -> None:
        self.lines, self.start, self.mark = lines, start, mark
        self.width, self.name, self.header = width, name, header

    def padded(self) -> set[int]:
        """The columns that have a cell like 007, which a number would not keep."""
        rows = (line.split(None if self.mark == " " else self.mark) for line in self.lines)
        return {k for row in rows for k, c in enumerate(row) if c[:1] == "0" and c[1:].isdecimal()}

    def quickly(self, numbers: set[int]) -> Cells | None:
        """By numpy's parser, or None if anything at all is unusual."""
        lines = self.lines[:-1] if not self.lines[-1] else self.lines
        fields = [("", float if place in numbers else object) for place in range(self.width)]
        try:
            delimiter = None if self.mark == " " else self.mark
            table = np.loadtxt(lines, fields, comments=None, delimiter=delimiter, ndmin=1)
        except (ValueError, TypeError):
            return None
        columns = [table[field] for field in table.dtype.names or ()]
        for place, column in enumerate(columns):
            if place not in numbers:
                columns[place] = text = column.tolist()
                if '"' in "".join(text):
                    return None
            elif not np.abs(column).max() <= LARGEST:
                return None
        if len(table) != len(lines):
            return None
        return columns, range(self.start, self.start + len(lines))

    def carefully(self, reading: Reading) -> Cells:
        columns: list[list[str]] = [[] for _ in range(self.width)]
        numbered: list[int] = []
        room = max(self.width, len(self.header or ()))
        for line, row in dialect.rows_of(self.lines, self.mark, self.name, self.start):
            if row == self.header:
                notice(f"{self.name}, line {line}: passed over a repeat of the header", "headers")
            elif len(row) >= self.width and not "".join(row[room:]).strip():
                if "".join(row[self.width :]).strip():
                    notice(
                        f"{self.name}, line {line}: passed over cells in columns without a name",
                        "unnamed cells",
                    )
                numbered.append(line)
                for column, cell in zip(columns, row, strict=False):
                    column.append(cell)
            elif not dialect.is_comment(row) or (
                row[0][1:2].strip() and any(map(dialect.is_number, row))
            ):
                raise ragged(self.name, line, row, self.width)
        if reading.like and numbered:  # Predictions are often pasted beside the input.
            between = enumerate(self.lines[: numbered[-1] - self.start], self.start)
            if blank := [k for k, line in between if not line.strip(self.mark + " ")]:
                notice(
                    f"{self.name}: passed over the empty line(s) {listing(blank, 5)}",
                    "empty lines",
                    self.name,
                )
        return columns, numbered


def ragged(name: str, line: int, row: Sequence[str], width: int) -> InputError:
    """The error for a row of the wrong length."""
    token = row[min(width, len(row) - 1)].strip()[:40]
    return InputError(
        f"{name}, line {line}: {len(row)} fields where {width} are expected, at {token!r}: "
        "complete the row, or put quotes around text that holds the separator"
    )
