"""Writing tables and predictions. Users' text stays text in a spreadsheet, terminal or LaTeX."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import date, datetime, time, timedelta
from types import SimpleNamespace
from typing import Any, BinaryIO

from fbeta.errors import InputError
from fbeta.runtime.arrays import MEDIUM_SAMPLE_ROWS
from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.checks import import_extra, listing, one_of
from fbeta.runtime.markup import printable

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip()) else text


def unguarded(text: str) -> str:
    """Undo `guarded`."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return the rows as CSV, with `guarded` text. None is an empty cell."""
    lines = list[str]()
    # The writer quotes only those line breaks that its own terminator has.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(
        [guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return "".join(f"{line[:-2]}\n" for line in lines)


STYLES = ("text", "markdown", "latex", "csv")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"}


def _printable_row(row: Iterable[Any]) -> list[Any]:
    return [printable(cell) if isinstance(cell, str) else cell for cell in row]


def escaped(cell: Any, style: str) -> str:
    cell = f"{cell:.3f}" if isinstance(cell, float) else cell
    text = "-" if cell is None else printable(str(cell))
    if style == "markdown":
        return re.sub(r"[\\`*_|<>\[\]$&~]", r"\\\g<0>", text)
    return text.translate(str.maketrans(_LATEX)) if style == "latex" else text


def table(rows: Sequence[Sequence[Any]], left: int = 1, style: str = "text") -> list[str]:
    """Return a table's lines. The first row is the header, and ``left`` columns are flush left."""
    if one_of("format", style, STYLES) == "csv":
        return csv_text(map(_printable_row, rows)).splitlines()
    text = [[escaped(cell, style) for cell in row] for row in rows]
    flush = [k < left for k in range(len(text[0]))]
    if style == "markdown":
        text.insert(1, ["---" if left else "---:" for left in flush])
        return [f"| {' | '.join(row)} |" for row in text]
    widths = [max(map(len, column)) for column in zip(*text, strict=True)]
    return [
        "  ".join((c.ljust if flush[k] else c.rjust)(widths[k]) for k, c in enumerate(row)).rstrip()
        for row in text
    ]


_WRITERS = {".parquet": "write_table", ".feather": "write_feather"}
#: The column names of a file of predictions, joined by NUL. Carried columns may come first.
_PREDICTION_HEADER = re.compile(
    r"(^|\0)prediction\0score[^\0]*(\0(score|probability|reason_|similar_|doubt)[^\0]*)*$"
)


def _column_names(file: BinaryIO) -> list[str]:
    start = file.read(2**20)
    if start.startswith(b"PAR1"):
        return list(import_extra("pyarrow.parquet", "files").read_schema(file).names)
    if start.startswith(b"ARROW1"):
        return list(import_extra("pyarrow.ipc", "files").open_file(file).schema.names)
    return next(csv.reader(start.decode(errors="replace").splitlines(keepends=True)))


def _holds_predictions(file: BinaryIO) -> bool:
    try:
        return bool(_PREDICTION_HEADER.search("\0".join(_column_names(file))))
    except (ValueError, OSError, csv.Error):
        return False


PREDICTIONS = FileKind("a file of predictions", _holds_predictions)


def _as_arrow(cells: Sequence[str], dtype: Any) -> Any:
    """Convert carried text to its Arrow ``dtype``, or else to a type that keeps its spelling."""
    arrow = import_extra("pyarrow", "files")
    text = arrow.array([cell or None for cell in cells], "string")
    for parse in () if dtype else (int, float, date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            values = [parse(cell) if cell else None for cell in cells]
            if all(not k or str(v) in (k, f"{k}.0") for k, v in zip(cells, values, strict=True)):
                return arrow.array(values)
    if dtype and arrow.types.is_duration(dtype):
        return arrow.array([timedelta(seconds=float(k)) if k else None for k in cells], dtype)
    if dtype and arrow.types.is_time(dtype):
        return arrow.array([time.fromisoformat(k) if k else None for k in cells], dtype)
    with suppress(arrow.ArrowException):
        return text.cast(dtype or text.type)
    return text


def write_columns(
    path: str | None,
    carried: Mapping[str, Any],
    answers: Mapping[str, Any],
    types: Mapping[str, Any],
    owner_only: bool = False,
) -> None:
    """Write in the format that the path's suffix names, or else CSV to standard output."""
    if clash := set(carried) & set(answers):
        raise InputError(f"the output has its own column {listing(clash)}: rename it to carry it")
    suffix = os.path.splitext(path or "")[1].lower()
    if suffix in (".xlsx", ".xls"):
        raise InputError(f"cannot write a workbook: call {path} .csv, which Excel opens too")

    def columns(part: slice) -> dict[str, Any]:
        cells = {name: column[part] for name, column in carried.items()}
        return cells | {name: column[part].tolist() for name, column in answers.items()}

    with (
        replacing(path, PREDICTIONS, owner_only) if path else nullcontext(sys.stdout.buffer) as file
    ):
        if suffix in _WRITERS:
            typed = {name: _as_arrow(cells, types.get(name)) for name, cells in carried.items()}
            table = import_extra("pyarrow", "files").table(columns(slice(None)) | typed)
            getattr(import_extra(f"pyarrow{suffix}", "files"), _WRITERS[suffix])(table, file)
            return

        def write(rows: Any) -> None:
            rows = map(_printable_row, rows) if file.isatty() else rows
            file.write(csv_text(rows).encode(errors="replace"))

        write([[*carried, *answers]])
        for low in range(0, len(next(iter(answers.values()))), MEDIUM_SAMPLE_ROWS):
            write(zip(*columns(slice(low, low + MEDIUM_SAMPLE_ROWS)).values(), strict=True))


def table_with_notes(rows: Sequence[Sequence[Any]], left: int = 1) -> list[str]:
    """Lay out a table whose last column is free text, which is not aligned."""
    lines = table([row[:-1] for row in rows], left)
    return [f"{line}  {row[-1]}".rstrip() for line, row in zip(lines, rows, strict=True)]
