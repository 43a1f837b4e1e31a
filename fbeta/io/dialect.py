"""Guessing how delimited text is laid out, from its first rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fbeta.data import cells
from fbeta.errors import InputError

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
