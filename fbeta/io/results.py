"""Columns of answers, as CSV or Parquet."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from fbeta.errors import InputError
from fbeta.io.atomic import replacing
from fbeta.io.output import csv_text, printable
from fbeta.runtime.checks import import_extra, listing

_ROWS_A_WRITE = 10_000


def write_columns(path: str | None, carried: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """To standard output if there is no path. Its ending tells the format."""
    if clash := set(carried) & set(own):
        raise InputError(f"the output has its own column {listing(clash)}: rename it to carry it")
    if path and path.lower().endswith((".xlsx", ".xls")):
        raise InputError(f"cannot write a workbook: call {path} .csv, which Excel opens too")
    columns = {**carried, **{name: column.tolist() for name, column in own.items()}}
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as file:
        if path and path.lower().endswith((".parquet", ".feather")):
            kind, table = (
                path.lower().rpartition(".")[2],
                import_extra("pyarrow", "files").table(columns),
            )
            module = import_extra(f"pyarrow.{kind}", "files")
            (module.write_table if kind == "parquet" else module.write_feather)(table, file)
            return

        def write(rows: Any) -> None:
            if file.isatty():
                rows = ([printable(c) if isinstance(c, str) else c for c in row] for row in rows)
            file.write(csv_text(rows).encode(errors="replace"))

        write([columns])
        for low in range(0, len(next(iter(own.values()))), _ROWS_A_WRITE):
            write(zip(*(one[low : low + _ROWS_A_WRITE] for one in columns.values()), strict=True))
