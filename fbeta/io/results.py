"""Columns of answers, as CSV or Parquet."""

import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from fbeta.errors import InputError
from fbeta.io.atomic import replacing
from fbeta.io.output import csv_text, printable
from fbeta.runtime.checks import import_extra, listing

_ROWS_A_WRITE = 10_000
_WRITERS = {".parquet": "write_table", ".feather": "write_feather"}


def write_columns(path: str | None, carried: Mapping[str, Any], answers: Mapping[str, Any]) -> None:
    """To standard output if there is no path. Its ending tells the format."""
    if clash := set(carried) & set(answers):
        raise InputError(f"the output has its own column {listing(clash)}: rename it to carry it")
    ending = os.path.splitext(path or "")[1].lower()
    if ending in (".xlsx", ".xls"):
        raise InputError(f"cannot write a workbook: call {path} .csv, which Excel opens too")

    def columns(part: slice) -> dict[str, Any]:
        cells = {name: column[part] for name, column in carried.items()}
        return cells | {name: column[part].tolist() for name, column in answers.items()}

    with replacing(path) if path else nullcontext(sys.stdout.buffer) as file:
        if ending in _WRITERS:
            table = import_extra("pyarrow", "files").table(columns(slice(None)))
            getattr(import_extra(f"pyarrow{ending}", "files"), _WRITERS[ending])(table, file)
            return

        def write(rows: Any) -> None:
            if file.isatty():
                rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
            file.write(csv_text(rows).encode(errors="replace"))

        write([[*carried, *answers]])
        for low in range(0, len(next(iter(answers.values()))), _ROWS_A_WRITE):
            write(zip(*columns(slice(low, low + _ROWS_A_WRITE)).values(), strict=True))
