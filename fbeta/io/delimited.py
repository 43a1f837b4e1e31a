"""Reading delimited text, such as CSV and Orange's .tab files."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.io import dialect, nondata
from fbeta.io.reading import Cells, Reading, Sheet, keep_rows
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

#: A whole cell that a spreadsheet could not calculate.
_SPREADSHEET_ERROR = re.compile(
    r"#(?<![^\n,;\t|\"]#)(DIV/0!|NAME\?|REF!|VALUE!|NUM!|NULL!|SPILL!|CALC!)(?![^\n,;\t|\"])"
)
_ORANGE_KINDS = {"c": "number", "continuous": "number", "d": "levels", "discrete": "levels"}
_ORANGE_KINDS |= {"s": "words", "string": "words", "text": "words", "t": "date", "time": "date"}
_ORANGE_LABEL = {"c", "class"}
_ORANGE_IGNORED = {"m", "meta", "i", "ignore", "w", "weight"}


def open_sheet(text: str, reading: Reading, delimiter: str | None) -> Sheet:
    """Find the delimiter, the header and the first row of data."""
    name, text = reading.name, _errors_as_missing(text, reading)
    lines = text.split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE):
        delimiter = delimiter or declared[1]
        lines[0] = ""
    delimiter = delimiter or dialect.guess_delimiter(lines[:500])
    delimiter = dialect.DELIMITER_NAMES.get(delimiter, delimiter)
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise InputError(
            f"the delimiter must be one character, 'tab' or 'space', not {delimiter!r}"
        )
    orange = _take_orange_declarations(lines, delimiter) if delimiter != " " else None
    if delimiter == "\t" and '"' in text:
        lines = dialect.escape_stray_quotes(lines)

    rows, starts = _first_rows(lines, delimiter, name)
    width = dialect.usual_width(rows)
    # A delimiter at the end of every line makes no column.
    while width > 1 and not _fills_column(rows, width - 1):
        if reading.like and reading.like.by_place(width):
            break
        width -= 1
    header, first = dialect.find_header(
        rows, width, reading.header or (orange and True), reading, text
    )
    if first >= len(rows):
        raise InputError(f"{name} has no rows of data below its header: see --no-header")
    titles = {starts[k]: rows[k] for k in range(first) if k != header}
    nondata.report(name, titles, "give --every-row, or --no-header")
    names = [str(k + 1) for k in range(width)] if header is None else _names(rows[header], width)
    if len(names) < width and _fills_column(rows[first:], width - 1):
        k = next(k for k in range(first, len(rows)) if len(rows[k]) >= width)
        # R writes row names, quoted or numbered, without a name for their column.
        has_row_name = lines[starts[k] - 1].startswith('"') or rows[k][0] == "1"
        if len(names) + 1 < width or not has_row_name:
            raise wrong_length(name, starts[k], rows[k], len(names))
        message = f"{name}: the header is one name short, so column 1 is taken as row names"
        notice(message, "row names", name)
        names.insert(0, "Unnamed: 0")
    start, header_row = starts[first], None if header is None else rows[header]
    body = _Body(lines[start - 1 :], start, delimiter, len(names), header_row, reading)

    def read(as_text: set[int]) -> Cells:
        numeric = dialect.numeric_columns(rows[first:], body.width)
        floats = set(numeric) - as_text - (set() if reading.like else body.zero_padded(text))
        has_points = delimiter != ";" or cells.decimal_mark(itertools.chain(*rows[first:])) == "."
        parsed = body.parse_with_numpy(floats) if floats and has_points else None
        columns, numbers = body.drop_non_data(*(parsed or body.parse_with_csv()), numeric)
        if orange:  # Its mark for a missing value holds in declared categories too.
            for column in (column for column in columns if isinstance(column, list)):
                column[:] = ["" if cell == "?" else cell for cell in column]
        return columns, numbers

    separator = dialect.DELIMITERS.get(delimiter, repr(delimiter))
    description = f"text separated by {separator}, {'no' if header is None else 'with a'} header"
    sheet = Sheet(description, names, header is not None, read, delimiter)
    if orange:
        _apply_orange_declarations(sheet, *orange)
    return sheet


def _errors_as_missing(text: str, reading: Reading) -> str:
    """Replace cells such as #DIV/0! by #N/A, unless the model has one of them as a category."""
    known = reading.like.words | reading.like.classes if reading.like else ()
    errors = {found[0] for found in _SPREADSHEET_ERROR.finditer(text)}
    if not errors or any(cell.lower() in known for cell in errors):
        return text
    text, count = _SPREADSHEET_ERROR.subn("#N/A", text)
    notice(f"{reading.name}: {count:,} cell(s) with {listing(sorted(errors))} count as missing")
    return text


def _first_rows(lines: list[str], delimiter: str, name: str) -> tuple[list[list[str]], list[int]]:
    """Return enough rows to guess from, not counting comments, and their line numbers."""
    rows, starts, count = [], [], 0
    for line, row in dialect.numbered_rows(lines, delimiter, name):
        rows.append(row)
        starts.append(line)
        count += not dialect.is_comment(row)
        if count == dialect.ROWS_TO_GUESS_FROM:
            break
    return rows, starts


def _fills_column(rows: dialect.Rows, index: int) -> bool:
    return any(row[index].strip() for row in rows if len(row) > index)


def _names(row: list[str], width: int) -> list[str]:
    """Return a header's names, without the "#" that NumPy writes, or empty surplus cells."""
    names = [" ".join(cell.split()) for cell in row]
    names[0] = names[0].removeprefix("# ")
    while len(names) > width and (not names[-1] or names[0] == "#"):
        names.pop(0 if names[-1] else -1)
    return [name or f"Unnamed: {k}" for k, name in enumerate(names)]


def wrong_length(name: str, line: int, row: Sequence[str], width: int) -> InputError:
    cell = row[min(width, len(row) - 1)].strip()[:40]
    return InputError(
        f"{name}, line {line}: {len(row)} fields where {width} are expected, at {cell!r}: "
        "complete the row, or put quotes around text that holds the separator"
    )


class _FloatCache(dict[str, float]):
    def __missing__(self, cell: str) -> float:
        return self.setdefault(cell, np.nan if "_" in cell else float(cell))  # float() takes 1_0.


@dataclass
class _Body:
    """The lines from the first row of data on, which has the line number ``start``."""

    lines: list[str]
    start: int
    delimiter: str
    width: int
    header: list[str] | None
    reading: Reading
    #: The rows that are short or at least half empty, and so may be notes, by row index.
    incomplete: dict[int, list[str]] = field(default_factory=dict)
    #: Comments and repeats of the header, by line number.
    skipped: dict[int, list[str]] = field(default_factory=dict)

    def _is_blank(self, line: int) -> bool:
        return not self.lines[line - self.start].strip(self.delimiter + " ")

    def zero_padded(self, text: str) -> set[int]:
        """Return the columns that have a cell like 007, whose zeros a number would lose."""
        raw = np.frombuffer(text.encode(errors="replace"), np.uint8)
        # Most files have no such cell. Scan for one in pieces that stay in the processor's cache.
        for start in range(0, len(raw), 2**16):
            piece = raw[start : start + 2**16 + 2]
            at_cell = (piece[:-2] == self.delimiter.encode()[-1]) | (piece[:-2] == ord("\n"))
            if (at_cell & (piece[1:-1] == ord("0")) & (piece[2:] - ord("0") < 10)).any():
                break
        else:
            return set()
        rows = (line.split(self.delimiter.strip(" ") or None) for line in self.lines)
        return {k for row in rows for k, c in enumerate(row) if c[:1] == "0" and c[1:].isdecimal()}

    def parse_with_numpy(self, floats: set[int]) -> Cells | None:
        """Parse a regular file up to 20 times as fast. Return None if anything is unusual."""
        lines = self.lines[:-1] if not self.lines[-1] else self.lines
        fields = [("", float if k in floats else object) for k in range(self.width)]
        # Short cells recur, and looking one up is faster than parsing it.
        short = sum(map(len, lines)) < 3 * len(lines) * self.width
        converters: Any = dict.fromkeys(floats, _FloatCache().__getitem__) if short else None
        delimiter = self.delimiter.strip(" ") or None
        try:
            arrays = np.loadtxt(lines, fields, None, delimiter, converters, unpack=True, ndmin=1)
        except (ValueError, TypeError):
            return None
        columns = [array if k in floats else array.tolist() for k, array in enumerate(arrays)]
        regular = len(columns[0]) == len(lines) and all(
            np.abs(column).max() <= LARGEST if k in floats else '"' not in "".join(column)
            for k, column in enumerate(columns)
        )
        return (columns, range(self.start, self.start + len(lines))) if regular else None

    def parse_with_csv(self) -> Cells:
        """Return every column as text, and record the rows that may not be data."""
        name, width = self.reading.name, self.width
        # Equal cells share one string, which saves memory and keeps later passes in the cache.
        flat, interned, numbers = list[str](), dict[str, str](), list[int]()
        for line, row in dialect.numbered_rows(self.lines, self.delimiter, name, self.start):
            if row == self.header or (len(row) != width and nondata.is_remark(row)):
                self.skipped[line] = row
                continue
            if "".join(row[width:]).strip():
                if "".join(row[max(width, len(self.header or ())) :]).strip():
                    raise wrong_length(name, line, row, width)
                message = f"{name}, line {line}: passed over cells in columns without a name"
                notice(message, "unnamed cells")
            del row[width:]
            if len(row) < width or 2 * row.count("") >= width:
                self.incomplete[len(numbers)] = row
            numbers.append(line)
            flat += map(interned.setdefault, row, row)
            flat += [""] * (width - len(row))
        # Predictions are often pasted beside the input, where a skipped line would shift them.
        checked = range(self.start, numbers[-1]) if self.reading.like and numbers else ()
        if blank := list(filter(self._is_blank, checked)):
            message = f"{name}: passed over the empty line(s) {listing(blank, 5)}"
            notice(message, "empty lines", name)
        return [flat[k::width] for k in range(width)], numbers

    def drop_non_data(self, columns: list[Any], lines: Sequence[int], numeric: list[int]) -> Cells:
        """Drop notes and totals with a notice, and refuse any other row that is too short."""
        reading, dropped = self.reading, []
        if not reading.every_row:
            known = reading.like.words if reading.like else ()
            after_blank = {row for row in self.incomplete if row and self._is_blank(lines[row] - 1)}
            dropped = nondata.Finder(columns, self.incomplete, after_blank, numeric, known).rows()
        for row in sorted(self.incomplete.keys() - set(dropped)):
            if len(self.incomplete[row]) < self.width:
                raise wrong_length(reading.name, lines[row], self.incomplete[row], self.width)
        by_line = {lines[row]: [column[row] for column in columns] for row in dropped}
        nondata.report(reading.name, self.skipped | by_line, "give --every-row")
        mask = np.ones(len(lines), bool)
        mask[dropped] = False
        return keep_rows(columns, lines, mask)


def _take_orange_declarations(lines: list[str], mark: str) -> tuple[list[str], list[str]] | None:
    """Return the types and roles that Orange writes on lines 2 and 3, and empty those lines."""
    types, roles = ([cell.strip() for cell in line.split(mark)] for line in [*lines, "", ""][1:3])
    flags = {word for cell in roles for word in cell.split() if "=" not in word}
    # A discrete column may list its values in place of a type.
    valid = all(cell in _ORANGE_KINDS or " " in cell or not cell for cell in types)
    # Rows of single letters may be data, unless a cell is empty.
    certain = any(len(word) > 1 for word in flags | (set(types) & set(_ORANGE_KINDS)))
    certain |= bool(flags) and "" in roles and set(types) <= set(_ORANGE_KINDS)
    if not (valid and certain and flags <= _ORANGE_LABEL | _ORANGE_IGNORED):
        return None
    lines[1:3] = "", ""
    return types, roles


def _apply_orange_declarations(sheet: Sheet, types: list[str], roles: list[str]) -> None:
    if any(roles[(width := len(sheet.names)) :]):
        raise InputError(f"line 3 gives roles to more than the {width} columns: remove the surplus")
    sheet.kinds = {k: _ORANGE_KINDS.get(cell, "levels") for k, cell in enumerate(types) if cell}
    sheet.label = [k for k, cell in enumerate(roles) if _ORANGE_LABEL & set(cell.split())]
    sheet.ignored = [k for k, cell in enumerate(roles) if _ORANGE_IGNORED & set(cell.split())]
