"""Guessing how delimited text is laid out, from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from fbeta import cells
from fbeta.errors import InputError

#: In order of preference. " " stands for any run of blanks.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
SAMPLE = 60
Row = tuple[int, list[str]]


def rows_of(lines: Iterable[str], delimiter: str, name: str, first: int = 1) -> Iterator[Row]:
    """The rows that are not blank, each with the line on which it starts."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    line = first
    try:
        for row in reader:
            if "".join(row).strip():
                # An unclosed quote would swallow the rest of the file as one cell.
                if first + reader.line_num - line > 1 and row[-1].endswith("\n"):
                    raise csv.Error("a cell does not end")
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}: check the quotes on this line") from None


def is_number(cell: str) -> bool:
    """Under either decimal mark. A gap is not a number."""
    values = (cells.number(cell, mark) for mark in ".,")
    return not cell.endswith(",") and any(v is not None and v == v for v in values)


def is_word(cell: str) -> bool:
    return cells.number(cell) is None and not is_number(cell)


def is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith(("#", "```"))


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of fields; among equals, the earliest that is not a title's."""
    widths = Counter(len(row) for _, row in rows if not is_comment(row)) or Counter([1])
    return max(widths, key=lambda width: (widths[width], width > 1))


def guess_delimiter(lines: Sequence[str]) -> str:
    """The one that cuts the lines most evenly, and leaves the most numbers."""
    lines = [line for line in lines if line.strip() and not is_comment([line])][:SAMPLE]

    def score(delimiter: str) -> float:
        try:
            rows = list(rows_of(lines, delimiter, ""))
        except InputError:
            rows = [(0, line.split(delimiter)) for line in lines]
        width = usual_width(rows)
        even = [row for _, row in rows if len(row) == width]
        if width < 2:
            return 0.0
        some = [cell for row in even[-5:] for cell in row[:20]]
        return len(even) / len(rows) * (1 + sum(map(is_number, some)) / len(some))

    scores = {one: score(one) for one in DELIMITERS if any(one in line for line in lines)}
    best = max(scores, key=scores.__getitem__, default=",")
    return best if scores.get(best) else ","


def decimal_mark(column: Iterable[str]) -> str | None:
    """The mark shown by the first cell that can be read in only one way."""
    for cell in column:
        if "," in cell or "." in cell:
            point, comma = (cells.number(cell, mark) is not None for mark in ".,")
            if point != comma:
                return "." if point else ","
    return None


def is_ambiguous(cell: str, delimiter: str) -> bool:
    """Whether 1,234 or 1.234 could as well be a thousand as one in this kind of file."""
    found = re.fullmatch(r"\s*[+-]?[1-9]\d{0,2}([.,])\d{3}\s*", cell)
    return found is not None and (delimiter == ";" or (delimiter != "," and found[1] == ","))


def numeric_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    """The columns that mostly hold numbers, judged by the last few rows."""
    body = [row for row in rows if len(row) >= width][-7:]
    body = body[len(body) in (2, 3) :]
    return [k for k in range(width) if 2 * sum(is_number(row[k]) for row in body) > len(body)]


def find_header(
    rows: Sequence[list[str]], width: int, header: bool | None, known: Collection[str], text: str
) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data.

    ``known`` holds the keys of names that a header would have.
    """
    numeric = numeric_columns(rows, width)

    def filled(row: list[str]) -> int:
        return len({cell.strip() for cell in row} - {""})

    def is_data(row: list[str]) -> bool:
        if is_comment(row) and len(row) != width:
            return False
        if len(row) < width or not numeric:
            return 2 * sum(map(is_number, row)) > width or (
                len(row) >= width and 2 * filled(row) > min(width, 3)
            )
        numbers = sum(is_number(row[k]) for k in numeric)
        words = sum(is_word(row[k]) for k in numeric)
        return numbers >= max(1, words) and not (
            filled(row) <= 2 < len(numeric) and is_word(row[0])
        )

    first = next((k for k, row in enumerate(rows) if is_data(row)), len(rows))
    place: int | None
    for place, row in enumerate(rows[: first + 1] if header is not False else ()):
        if 2 * len({cells.key(cell) for cell in row}.intersection(known)) > len(known) > 0:
            first = max(first, place + 1)
            return place, _after(rows, place, first, len(numeric))
    if header is False:
        return None, next(
            (k for k in range(first) if len(rows[k]) >= width and 2 * filled(rows[k]) > width),
            first,
        )
    # R leaves out the name of the first column, and numpy puts "#" before it.
    lead = [k for k in range(first) if len(rows[k]) >= width - (width > 3)]
    place = max(lead, key=lambda k: (filled(rows[k]), not is_comment(rows[k])), default=None)
    if place is not None and 2 * filled(rows[place]) >= width:
        return place, _after(rows, place, first, len(numeric))
    if first < len(rows) and (header or _looks_like_names(rows[first:], numeric, text)):
        return first, first + 1
    return None, first


def _after(rows: Sequence[list[str]], header: int, first: int, numeric: int) -> int:
    """Where the data start: only rows that cannot be data, such as units, are passed over."""
    for place in range(header + 1, first):
        if numeric < 2 or any(map(is_number, rows[place])) or not any(map(is_word, rows[place])):
            return place
        if any(rows[place][-1].strip() == row[-1].strip() != "" for row in rows[first:]):
            return place
    return first


def _looks_like_names(rows: Sequence[list[str]], numeric: list[int], text: str) -> bool:
    """Whether the first row is a header although it could pass for data."""
    top, body = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if len(top) > 2 and [cell for cell in top if cell] == [
        str(k) for k in range(len(top) - (not top[0]))
    ]:
        return True  # pandas' names for the columns of an array.

    def stands_alone(k: int) -> bool:
        below = {cells.key(row[k]) for row in body}
        return is_word(top[k]) and cells.key(top[k]) not in below and 2 * len(below) <= len(body)

    if not numeric:
        return 2 * sum(map(stands_alone, range(len(top)))) >= len(top)
    return any(stands_alone(k) and text.count(top[k]) == 1 for k in (0, -1))
