"""Splitting delimited text into rows, and guessing its delimiter and header from the first ones."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.io.reading import Reading

#: In order of preference. " " stands for any run of spaces and tabs.
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
ROWS_TO_GUESS_FROM = 60
_SENTINEL = "\uffff"
Rows = Sequence[list[str]]


def numbered_rows(
    lines: Sequence[str], delimiter: str, name: str, first: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, after the number of the line on which it starts."""

    def reader_of(some: Iterable[str], strict: bool = False) -> Any:
        ended = ((k.replace("\t", " ").strip() if delimiter == " " else k) + "\n" for k in some)
        return csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)

    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    # An unclosed quote swallows the rest of the file, so its cell will contain the sentinel.
    reader, line = reader_of(chain(lines, [_SENTINEL])), first
    try:
        for row in reader:
            if first + reader.line_num - line > 1:  # The row spans several lines.
                if _SENTINEL in row[-1] or (delimiter == "\t" and "\t" in "".join(row)):
                    raise csv.Error("a cell does not end")
                # Two stray quotes would swallow the rows between them. Strict parsing sees that.
                next(reader_of(lines[line - first : reader.line_num], strict=True))
            if any(map(str.strip, row)) and row != [_SENTINEL]:
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}: check the quotes on this line") from None


def escape_stray_quotes(lines: list[str]) -> list[str]:
    """Make unclosed quotes ordinary text, if every line has the same number of tabs."""
    if len({line.count("\t") for line in lines if line.strip()}) > 1:
        return lines
    stray = re.compile(r'(?<![^\t]) *(?!"(?:[^"\t]|"")*+" *(?:\t|$))"[^\t]*')
    return [stray.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line) for line in lines]


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark. A missing value is not."""
    if (value := cells.number(cell)) is None and not cell.isidentifier():
        value = cells.number(cell, ",")
    return value is not None and value == value and not cell.endswith(",")


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a missing value."""
    return cells.number(cell) is None and not is_number(cell)


def is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith(("#", "```"))


def is_ambiguous(cell: str, delimiter: str) -> bool:
    """Whether the mark in a cell like 1,234 or 1.234 could separate thousands or decimals."""
    found = re.fullmatch(r"\s*[+-]?[1-9]\d{0,2}([.,])\d{3}\s*", cell)
    return found is not None and (delimiter == ";" or (delimiter != "," and found[1] == ","))


def usual_width(rows: Rows) -> int:
    """Return the commonest number of fields. In a tie, a single field is taken for a title."""
    widths = Counter(len(row) for row in rows if not is_comment(row)) or Counter([1])
    return max(widths, key=lambda width: (widths[width], width > 1))


def guess_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that cuts the lines most evenly, and leaves the most numbers."""
    lines = [line for line in lines if line.strip() and not is_comment([line])][:ROWS_TO_GUESS_FROM]

    def score(delimiter: str) -> float:
        try:
            rows = [row for _, row in numbered_rows(lines, delimiter, "")]
        except InputError:
            rows = [line.split(delimiter) for line in lines]
        if (width := usual_width(rows)) < 2:
            return 0.0
        even = [row for row in rows if len(row) == width]
        sample = [cell for row in even[-5:] for cell in row[:20]]
        return len(even) / len(rows) * (1 + sum(map(is_number, sample)) / len(sample))

    scores = {mark: score(mark) for mark in DELIMITERS if any(mark in line for line in lines)}
    for mark in [mark for mark in scores if mark != " " and scores[mark] >= 1]:
        beside_letter = rf"[^\W\d]{re.escape(mark)}\S|{re.escape(mark)}[^\W\d]"
        if all(re.search(beside_letter, line) for line in lines):
            scores[" "] = 0.0  # The other mark cannot be a decimal mark, so it is the delimiter.
    best = max(scores, key=scores.__getitem__, default=",")
    return best if scores.get(best) else ","


def numeric_columns(rows: Rows, width: int) -> list[int]:
    """Return the columns that hold more numbers than words in the last few rows."""
    full = [row for row in rows if len(row) >= width]
    sample = (full[1:] or full)[-9:]  # The first row may be the header.
    return [
        k
        for k, column in enumerate(islice(zip(*sample, strict=False), width))
        if all(map(cells.BARE.fullmatch, column))  # This is the usual case, and quick to check.
        or sum(is_number(cell) or -is_word(cell) for cell in column) > 0
    ]


def find_header(
    rows: Rows, width: int, header: bool | None, reading: Reading, text: str
) -> tuple[int | None, int]:
    """Return the indices of the header, if there is one, and of the first row of data."""
    numeric, like = numeric_columns(rows, width), reading.like
    if like and like.named and header is not False:
        wanted = {cells.key(name) for name in like.numbers | like.categories}
        for index, row in enumerate(rows):
            if 2 * len(wanted.intersection(map(cells.key, row))) > len(wanted):
                return index, _first_below(rows, index, numeric, reading)
    if like and (names := like.by_place(width)):
        numeric = [k for k, name in enumerate(names) if like.is_number(name)]

    def starts_data(k: int) -> bool:
        """A row such as 1, 2, 3 counts as data only if the next row does."""
        checked = rows[k : k + 2] if _is_column_numbers(rows[k]) else [rows[k]]
        return all(_is_data(row, width, numeric) for row in checked)

    first = next(filter(starts_data, range(len(rows))), len(rows))
    shortest = width - 1 if width > 3 else width  # R gives the first column no name.
    above = [k for k in range(first) if len(rows[k]) >= shortest and 2 * _filled(rows[k]) >= width]
    if header is False:
        return None, next((k for k in above if len(rows[k]) >= width), first)
    if above:
        candidates = [k for k in above if not _is_column_numbers(rows[k])] or above
        best = max(candidates, key=lambda k: (_filled(set(rows[k])), not is_comment(rows[k])))
        return best, _first_below(rows, best, numeric, reading)
    if first == len(rows):
        return None, first
    if like:
        keys = set(map(cells.key, rows[first]))
        named = not numeric and len(rows) > first + 1 and not keys & like.words
    else:
        named = _looks_like_names(rows[first:], bool(numeric), text)
    return (first, first + 1) if header or named else (None, first)


def _filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_column_numbers(row: list[str]) -> bool:
    """Whether a row just counts its columns, as 0, 1, 2 or (1), (2), (3) do."""
    numbers = [cell.strip(" ()") for cell in row if cell.strip()]
    counts = ([str(k + start) for k in range(len(numbers))] for start in (0, 1))
    return len(numbers) > 1 and numbers in counts


def _is_data(row: list[str], width: int, numeric: list[int]) -> bool:
    """Whether a row has at least as many numbers as words in the ``numeric`` columns."""
    if is_comment(row) and len(row) != width:
        return False
    if len(row) < width:  # A short row of numbers is an error to report, not a title.
        return 2 * sum(map(is_number, row)) > width
    others = [row[k] for k in numeric if not cells.BARE.fullmatch(row[k])]
    numbers = len(numeric) - len(others) + sum(map(is_number, others))
    words = len([*islice(filter(is_word, others), numbers + 1)])  # More would change nothing.
    if not numbers + words:
        return 2 * _filled(row) > width
    # A spreadsheet pads a line such as "exported,2020-01-01" to the table's width.
    caption = _filled(row) == 2 <= width / 2 and is_word(row[0]) and bool(row[1].strip())
    return numbers >= max(1, words) and not caption


def _first_below(rows: Rows, header: int, numeric: list[int], reading: Reading) -> int:
    """Return the first row of data below the header, skipping a row of dashes or of units."""
    if reading.every_row or len(rows) < header + 3:
        return header + 1
    row, below = rows[header + 1], rows[header + 2 :]
    if re.fullmatch(r"[-= ]*-[-= ]+", " ".join(row)):
        return header + 2
    has_words = any(is_word(row[k]) for k in numeric if k < len(row))
    if len(numeric) < 2 or not has_words or any(map(is_number, row)):
        return header + 1
    # A cell that recurs in its column, or that the model knows, is a category and not a unit.
    pairs = (pair for other in below for pair in zip(row, other, strict=False))
    recurs = any(a.strip() == b.strip() != "" for a, b in pairs)
    known = reading.like and reading.like.words.intersection(map(cells.key, row)) - {""}
    return header + 1 if recurs or known else header + 2


def _looks_like_names(rows: Rows, has_numbers: bool, text: str) -> bool:
    """Whether the first row is a header although it could pass for data."""
    top = rows[0]
    body = [row for row in rows[1:] if len(row) == len(top)]
    if not body and not any(map(is_number, top)):
        return True
    numbering = [str(k) for k in range(len(top) if top[0] else len(top) - 1)]
    if len(top) > 2 and [cell for cell in top if cell] == numbering:
        return True  # These are pandas' names for the columns of an array.

    def is_categorical(k: int) -> bool:
        return len({cells.key(row[k]) for row in body}) < max(min(len(body), 3), 0.5 * len(body))

    def is_unseen_category(k: int) -> bool:
        if not (is_word(top[k]) and is_categorical(k)):
            return False
        return cells.key(top[k]) not in {cells.key(row[k]) for row in body}

    if not has_numbers and 2 * sum(map(is_unseen_category, range(len(top)))) > len(top):
        return True
    # A label that no other row of the whole file has is the label column's name.
    label = -1 if is_categorical(-1) else 0
    word = re.escape(top[label].strip())
    pattern = rf"(?<!\w){word}[^\w\n]*$" if label else rf"^[^\w\n]*{word}(?!\w)"
    return is_unseen_category(label) and len(re.findall(pattern, text, re.MULTILINE)) == 1
