"""Guessing how delimited text is laid out, from its first rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.io.reading import Reading

#: In order of preference. " " stands for any run of blanks.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
SAMPLE = 60
_END = "\uffff"
Row = tuple[int, list[str]]


def rows_of(lines: Sequence[str], delimiter: str, name: str, first: int = 1) -> Iterator[Row]:
    """The rows that are not blank, each with the line on which it starts."""

    def parsed(some: Iterable[str], strict: bool = False) -> Any:
        ended = ((k.replace("\t", " ").strip() if delimiter == " " else k) + "\n" for k in some)
        return csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)

    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    # An unclosed quote would swallow the rest of the file as one cell, and so this last line too.
    reader, line = parsed(itertools.chain(lines, [_END])), first
    try:
        for row in reader:
            if first + reader.line_num - line > 1:
                if _END in row[-1] or (delimiter == "\t" and any("\t" in cell for cell in row)):
                    raise csv.Error("a cell does not end")
                # Two stray quotes would swallow the rows between them.
                next(parsed(lines[line - first : reader.line_num], strict=True))
            if any(map(str.strip, row)) and row != [_END]:
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}: check the quotes on this line") from None


def with_quotes_as_text(lines: list[str]) -> list[str]:
    """Tab-separated lines that are each a whole row, with stray opening quotes kept as text."""
    if len({line.count("\t") for line in lines if line.strip()}) > 1:
        return lines
    stray = re.compile(r'(?<![^\t]) *(?!"(?:[^"\t]|"")*+" *(?:\t|$))"[^\t]*')
    return [stray.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line) for line in lines]


def is_number(cell: str) -> bool:
    """Under either decimal mark. A missing value is not a number."""
    if (value := cells.number(cell)) is None and not cell.isidentifier():
        value = cells.number(cell, ",")
    return value is not None and value == value and not cell.endswith(",")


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

    scores = {mark: score(mark) for mark in DELIMITERS if any(mark in line for line in lines)}
    for mark in [mark for mark in scores if mark != " " and scores[mark] >= 1]:
        if all(
            re.search(rf"[^\W\d]{re.escape(mark)}\S|{re.escape(mark)}[^\W\d]", k) for k in lines
        ):
            scores[" "] = 0.0  # It stands beside a letter in every line, so it is no decimal mark.
    best = max(scores, key=scores.__getitem__, default=",")
    return best if scores.get(best) else ","


def is_ambiguous(cell: str, delimiter: str) -> bool:
    """Whether 1,234 or 1.234 could as well be a thousand as one in this kind of file."""
    found = re.fullmatch(r"\s*[+-]?[1-9]\d{0,2}([.,])\d{3}\s*", cell)
    return found is not None and (delimiter == ";" or (delimiter != "," and found[1] == ","))


def numeric_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    """The columns that hold more numbers than words, judged by the last few rows."""
    body = [row for row in rows if len(row) >= width]
    body = body[len(body) > 1 :][-9:]
    return [
        k
        for k, column in zip(range(width), zip(*body, strict=False), strict=False)
        if all(map(cells.BARE.fullmatch, column))  # The usual case, and far quicker to check.
        or sum(is_number(cell) or -is_word(cell) for cell in column) > 0
    ]


Rows = Sequence[list[str]]


def find_header(
    rows: Rows, width: int, header: bool | None, reading: Reading, text: str
) -> tuple[int | None, int]:
    """The places of the header, if there is one, and of the first row of data."""
    numeric, like = numeric_columns(rows, width), reading.like
    if like and like.named and header is not False:
        wanted = {cells.key(name) for name in like.numbers | like.categories}
        for place, row in enumerate(rows):
            if 2 * len(wanted.intersection(map(cells.key, row))) > len(wanted):
                return place, _after(rows, place, numeric, reading)
    if like and (names := like.by_place(width)):
        numeric = [k for k, name in enumerate(names) if like.is_number(name)]

    def starts(k: int) -> bool:
        """A row such as 1, 2, 3 counts as data only if the next row does."""
        checked = rows[k : k + 1 + _numbers_columns(rows[k])]
        return all(_is_data(row, width, numeric) for row in checked)

    first = next(filter(starts, range(len(rows))), len(rows))
    # R leaves out the name of the first column, and numpy puts "#" before it.
    least = width - 1 if width > 3 else width
    lead = [k for k in range(first) if len(rows[k]) >= least and 2 * _filled(rows[k]) >= width]
    if header is False:
        return None, next((k for k in lead if len(rows[k]) >= width), first)
    if lead:
        worded = [k for k in lead if not _numbers_columns(rows[k])] or lead
        top = max(worded, key=lambda k: (_filled(set(rows[k])), not is_comment(rows[k])))
        return top, _after(rows, top, numeric, reading)
    if first == len(rows):
        return None, first
    if like:
        keys = set(map(cells.key, rows[first]))
        named = not numeric and len(rows) > first + 1 and not keys & like.words
    else:
        named = _looks_like_names(rows[first:], bool(numeric), text)
    return (first, first + 1) if header or named else (None, first)


def _filled(row: Sequence[str] | set[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbers_columns(row: list[str]) -> bool:
    numbers = [cell.strip(" ()") for cell in row if cell.strip()]
    counts = ([str(k + start) for k in range(len(numbers))] for start in (0, 1))
    return len(numbers) > 1 and numbers in counts


def _is_data(row: list[str], width: int, numeric: list[int]) -> bool:
    if is_comment(row) and len(row) != width:
        return False
    if len(row) < width:  # A short row of numbers is a fault to report, not a title.
        return 2 * sum(map(is_number, row)) > width
    others = [row[k] for k in numeric if not cells.BARE.fullmatch(row[k])]
    numbers = len(numeric) - len(others) + sum(map(is_number, others))
    words = len([*islice(filter(is_word, others), numbers + 1)])  # More would change nothing.
    if not numbers + words:
        return 2 * _filled(row) > width
    # A spreadsheet pads a line such as "exported,2020-01-01" to the table's width.
    caption = _filled(row) == 2 <= width / 2 and is_word(row[0]) and bool(row[1].strip())
    return numbers >= max(1, words) and not caption


def _after(rows: Rows, header: int, numeric: list[int], reading: Reading) -> int:
    """Where the data start: after the header, and after a row of units."""
    if reading.every_row:
        return header + 1
    if len(rows) > header + 2 and re.fullmatch(r"[-= ]*-[-= ]+", " ".join(rows[header + 1])):
        return header + 2  # A line of dashes.
    if len(rows) < header + 3 or len(numeric) < 2:
        return header + 1
    row, below = rows[header + 1], rows[header + 2 :]
    recurs = any(
        a.strip() == b.strip() != "" for other in below for a, b in zip(row, other, strict=False)
    )
    recurs |= bool(reading.like and reading.like.words.intersection(map(cells.key, row)) - {""})
    units = any(is_word(row[k]) for k in numeric if k < len(row)) and not any(map(is_number, row))
    return header + 2 if units and not recurs else header + 1


def _looks_like_names(rows: Rows, has_numbers: bool, text: str) -> bool:
    """Whether the first row is a header although it could pass for data."""
    top = rows[0]
    body = [row for row in rows[1:] if len(row) == len(rows[0])]
    if not body and not any(map(is_number, top)):
        return True
    numbering = [str(k) for k in range(len(top) if top[0] else len(top) - 1)]
    if len(top) > 2 and [cell for cell in top if cell] == numbering:
        return True  # pandas' names for the columns of an array.

    def has_classes(k: int) -> bool:
        return len({cells.key(row[k]) for row in body}) < max(min(len(body), 3), 0.5 * len(body))

    def stands_alone(k: int) -> bool:
        if not (is_word(top[k]) and has_classes(k)):
            return False
        return cells.key(top[k]) not in {cells.key(row[k]) for row in body}

    if not has_numbers and 2 * sum(map(stands_alone, range(len(top)))) > len(top):
        return True
    # A label that no other row has is the label column's name.
    label = -1 if has_classes(-1) else 0
    word = re.escape(top[label].strip())
    cell = rf"(?<!\w){word}[^\w\n]*$" if label else rf"^[^\w\n]*{word}(?!\w)"
    return stands_alone(label) and len(re.findall(cell, text, re.MULTILINE)) == 1
