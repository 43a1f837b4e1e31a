"""Columns of answers, as CSV or Parquet."""

import csv
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO

from fbeta.errors import InputError
from fbeta.io.output import csv_text, printable
from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.checks import import_extra, listing

_ROWS_A_WRITE = 10_000
_WRITERS = {".parquet": "write_table", ".feather": "write_feather"}
#: How the names of the columns end, after those that were carried.
_OURS = re.compile(
    r"(^|\0)prediction\0score[^\0]*(\0(score|probability|reason_|similar_|doubt)[^\0]*)*$"
)


def _names(file: BinaryIO) -> list[str]:
    start = file.read(2**20)
    if start.startswith(b"PAR1"):
        return list(import_extra("pyarrow.parquet", "files").read_schema(file).names)
    if start.startswith(b"ARROW1"):
        return list(import_extra("pyarrow.ipc", "files").open_file(file).schema.names)
    return next(csv.reader(start.decode(errors="replace").splitlines(keepends=True)))


def _holds_predictions(file: BinaryIO) -> bool:
    try:
        return bool(_OURS.search("\0".join(_names(file))))
    except (ValueError, OSError, csv.Error):
        return False


PREDICTIONS = FileKind("a file of predictions", _holds_predictions)


def _typed(cells: Sequence[str], dtype: Any) -> Any:
    """Carried cells in their own ``dtype``, or else in one that would be written as they are."""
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
    """To standard output if there is no path. Its ending tells the format."""
    if clash := set(carried) & set(answers):
        raise InputError(f"the output has its own column {listing(clash)}: rename it to carry it")
    ending = os.path.splitext(path or "")[1].lower()
    if ending in (".xlsx", ".xls"):
        raise InputError(f"cannot write a workbook: call {path} .csv, which Excel opens too")

    def columns(part: slice) -> dict[str, Any]:
        cells = {name: column[part] for name, column in carried.items()}
        return cells | {name: column[part].tolist() for name, column in answers.items()}

    with (
        replacing(path, PREDICTIONS, owner_only) if path else nullcontext(sys.stdout.buffer) as file
    ):
        if ending in _WRITERS:
            typed = {name: _typed(cells, types.get(name)) for name, cells in carried.items()}
            table = import_extra("pyarrow", "files").table(columns(slice(None)) | typed)
            getattr(import_extra(f"pyarrow{ending}", "files"), _WRITERS[ending])(table, file)
            return

        def write(rows: Any) -> None:
            if file.isatty():
                rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
            file.write(csv_text(rows).encode(errors="replace"))

        write([[*carried, *answers]])
        for low in range(0, len(next(iter(answers.values()))), _ROWS_A_WRITE):
            write(zip(*columns(slice(low, low + _ROWS_A_WRITE)).values(), strict=True))
