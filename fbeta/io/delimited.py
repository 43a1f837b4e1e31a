"""Delimited text."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.io import dialect, nondata
from fbeta.io.dialect import find_header
from fbeta.io.reading import Cells, Reading, Sheet, kept
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

_SPELLED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
#: What a spreadsheet shows in a cell that it could not calculate.
_ERROR = re.compile(
    r"#(?<![^\n,;\t|\"]#)(DIV/0!|NAME\?|REF!|VALUE!|NUM!|NULL!|SPILL!|CALC!)(?![^\n,;\t|\"])"
)


def _without_errors(text: str, reading: Reading) -> str:
    """Unless a model has one as a category."""
    known = reading.like.words | reading.like.classes if reading.like else ()
    found = {own[0] for own in _ERROR.finditer(text)}
    if not found or any(cell.lower() in known for cell in found):
        return text
    text, count = _ERROR.subn("#N/A", text)
    notice(f"{reading.name}: {count:,} cell(s) with {listing(sorted(found))} count as missing")
    return text


def open_sheet(text: str, reading: Reading, delimiter: str | None) -> Sheet:
    """Find the delimiter, the header and the first row of data."""
    name, header = reading.name, reading.header
    lines = (text := _without_errors(text, reading)).split("\n")
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE):
        delimiter, lines[0] = delimiter or declared[1], ""
    mark = _SPELLED.get(delimiter, delimiter) if delimiter else dialect.guess_delimiter(lines[:500])
    if len(mark) != 1 or mark in '"\r\n\0':
        raise InputError(f"the delimiter must be one character, 'tab' or 'space', not {mark!r}")
    declared_roles = _take_orange_declarations(lines, mark) if mark != " " else None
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
    place, first = find_header(top, width, header or (declared_roles and True), reading, text)
    if first >= len(sample):
        raise InputError(f"{name} has no rows of data below its header: see --no-header")
    above = {line: row for k, (line, row) in enumerate(sample[:first]) if k != place}
    nondata.report(name, above, "give --every-row, or --no-header")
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
        numeric = dialect.numeric_columns(top[first:], width)
        numbers = set(numeric) - as_text - (set() if reading.like else body.padded(text))
        plain = mark != ";" or cells.decimal_mark(itertools.chain(*top[first:])) == "."
        found = (body.quickly(numbers) if numbers and plain else None) or body.carefully(reading)
        return body.without_asides(*found, numeric, reading)

    how = dialect.DELIMITERS.get(mark, repr(mark))
    description = f"text separated by {how}, {'no' if place is None else 'with a'} header"
    sheet = Sheet(description, names, place is not None, read, mark)
    return _declare(sheet, *declared_roles) if declared_roles else sheet


def _names(row: list[str], width: int) -> list[str]:
    names = [" ".join(cell.split()) for cell in row]
    if names[0].startswith("# "):
        names[0] = names[0][2:]
    while len(names) > width and (not names[-1] or names[0] == "#"):
        names.pop(0 if names[-1] else -1)
    return [name or f"Unnamed: {place}" for place, name in enumerate(names)]


class _Floats(dict[str, float]):
    """Each cell's number, parsed when it is first looked up."""

    def __missing__(self, cell: str) -> float:
        return self.setdefault(cell, np.nan if "_" in cell else float(cell))  # float() takes 1_0.


class _Body:
    """The lines from the first row of data on."""

    def __init__(
        self, lines: list[str], start: int, mark: str, width: int, name: str, header: Any
    ) -> None:
        self.lines, self.start, self.mark = lines, start, mark
        self.width, self.name, self.header = width, name, header
        #: The rows that may be notes, by their numbers; and comments and headers, by their lines.
        self.thin, self.remarks = dict[int, list[str]](), dict[int, list[str]]()

    def padded(self, text: str) -> set[int]:
        """The columns that have a cell like 007, which a number would not keep."""
        raw = np.frombuffer(text.encode(errors="replace"), np.uint8)
        for start in range(0, len(raw), 2**16):  # In pieces that stay in the processor's cache.
            own = raw[start : start + 2**16 + 2]
            starts = (own[:-2] == self.mark.encode()[-1]) | (own[:-2] == ord("\n"))
            if (starts & (own[1:-1] == ord("0")) & (own[2:] - ord("0") < 10)).any():
                break
        else:
            return set()
        rows = (line.split(self.mark.strip(" ") or None) for line in self.lines)
        return {k for row in rows for k, c in enumerate(row) if c[:1] == "0" and c[1:].isdecimal()}

    def quickly(self, numbers: set[int]) -> Cells | None:
        """By numpy's parser, or None if anything at all is unusual.

        Measurements seldom recur, and `carefully` takes up to 20 times as long to read them.
        """
        lines = self.lines[:-1] if not self.lines[-1] else self.lines
        fields = [("", float if place in numbers else object) for place in range(self.width)]
        # Short cells recur, and looking one up is faster than parsing it.
        short = sum(map(len, lines)) < 3 * len(lines) * self.width
        converters: Any = dict.fromkeys(numbers, _Floats().__getitem__) if short else None
        mark = self.mark.strip(" ") or None
        try:
            found = np.loadtxt(lines, fields, None, mark, converters, unpack=True, ndmin=1)
        except (ValueError, TypeError):
            return None
        columns = [own if k in numbers else own.tolist() for k, own in enumerate(found)]
        usual = len(columns[0]) == len(lines) and all(
            np.abs(own).max() <= LARGEST if k in numbers else '"' not in "".join(own)
            for k, own in enumerate(columns)
        )
        return (columns, range(self.start, self.start + len(lines))) if usual else None

    def carefully(self, reading: Reading) -> Cells:
        # Equal cells share one string, which saves memory and keeps later passes in the cache.
        flat, shared, numbered = list[str](), dict[str, str](), list[int]()
        for line, row in dialect.rows_of(self.lines, self.mark, self.name, self.start):
            if row == self.header or (len(row) != self.width and nondata.is_remark(row)):
                self.remarks[line] = row
                continue
            if "".join(row[self.width :]).strip():
                if "".join(row[max(self.width, len(self.header or ())) :]).strip():
                    raise ragged(self.name, line, row, self.width)
                notice(
                    f"{self.name}, line {line}: passed over cells in columns without a name",
                    "unnamed cells",
                )
            del row[self.width :]
            if len(row) < self.width or 2 * row.count("") >= self.width:
                self.thin[len(numbered)] = row
            numbered.append(line)
            flat += map(shared.setdefault, row, row)
            flat += [""] * (self.width - len(row))
        if reading.like and numbered:  # Predictions are often pasted beside the input.
            between = enumerate(self.lines[: numbered[-1] - self.start], self.start)
            if blank := [k for k, line in between if not line.strip(self.mark + " ")]:
                notice(
                    f"{self.name}: passed over the empty line(s) {listing(blank, 5)}",
                    "empty lines",
                    self.name,
                )
        return [flat[k :: self.width] for k in range(self.width)], numbered

    def without_asides(
        self, columns: list[Any], lines: Sequence[int], numeric: list[int], reading: Reading
    ) -> Cells:
        known = reading.like.words if reading.like else ()
        # The rows that follow an empty line.
        above = {row: self.lines[lines[row] - self.start - 1] for row in self.thin if row}
        apart = {row for row, line in above.items() if not line.strip(self.mark + " ")}
        found = nondata.Asides(columns, self.thin, apart, numeric, known).found
        rows = [] if reading.every_row else found()
        for row in sorted(self.thin.keys() - set(rows)):
            if len(self.thin[row]) < self.width:
                raise ragged(self.name, lines[row], self.thin[row], self.width)
        passed = {lines[row]: [column[row] for column in columns] for row in rows}
        nondata.report(self.name, self.remarks | passed, "give --every-row")
        keep = np.ones(len(lines), bool)
        keep[rows] = False
        return kept(columns, lines, keep)


def ragged(name: str, line: int, row: Sequence[str], width: int) -> InputError:
    """The error for a row of the wrong length."""
    token = row[min(width, len(row) - 1)].strip()[:40]
    return InputError(
        f"{name}, line {line}: {len(row)} fields where {width} are expected, at {token!r}: "
        "complete the row, or put quotes around text that holds the separator"
    )


_KINDS = {"c": "number", "continuous": "number", "s": "words", "string": "words", "text": "words"}
_KINDS |= {"d": "levels", "discrete": "levels", "t": "date", "time": "date"}
_LABEL, _UNUSED = {"c", "class"}, {"m", "meta", "i", "ignore", "w", "weight"}


def _take_orange_declarations(lines: list[str], mark: str) -> tuple[list[str], list[str]] | None:
    """The types and roles, if the lines have them. Their lines are then emptied."""
    types, roles = ([cell.strip() for cell in line.split(mark)] for line in [*lines, "", ""][1:3])
    flags = {word for cell in roles for word in cell.split() if "=" not in word}
    # A discrete column may list its values in place of a type.
    typed = all(cell in _KINDS or " " in cell or not cell for cell in types)
    # Rows of single letters may be data, unless a cell is empty.
    spelled = any(len(word) > 1 for word in flags | (set(types) & set(_KINDS)))
    spelled |= bool(flags) and "" in roles and set(types) <= set(_KINDS)
    if not (typed and spelled and flags <= _LABEL | _UNUSED):
        return None
    lines[1:3] = "", ""
    return types, roles


def _declare(sheet: Sheet, types: list[str], roles: list[str]) -> Sheet:
    if any(roles[(width := len(sheet.names)) :]):
        raise InputError(f"line 3 gives roles to more than the {width} columns: remove the surplus")
    sheet.kinds = {k: _KINDS.get(cell, "levels") for k, cell in enumerate(types) if cell}
    read = sheet.read

    def without_marks(as_text: set[int]) -> Cells:
        columns, lines = read(as_text)
        for place, column in enumerate(columns):
            if isinstance(column, list):
                columns[place] = ["" if cell == "?" else cell for cell in column]
        return columns, lines

    sheet.read = without_marks
    sheet.label = [k for k, cell in enumerate(roles) if _LABEL.intersection(cell.split())]
    sheet.ignored = [k for k, cell in enumerate(roles) if _UNUSED.intersection(cell.split())]
    return sheet
