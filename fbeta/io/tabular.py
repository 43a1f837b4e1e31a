"""From a sheet's cells to typed columns, labels and groups."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fbeta import cells
from fbeta.arrays import Array
from fbeta.errors import InputError
from fbeta.io import dialect, targets
from fbeta.io.columns import Roles
from fbeta.io.reading import Data, Reading
from fbeta.io.sheet import Sheet
from fbeta.table import Table


def read(sheet: Sheet, reading: Reading, roles: Roles, decimal: str | None) -> Data:
    maybe_numbers = set(roles.features) - roles.categories - set(roles.carried.values())
    columns, lines = sheet.read(
        set(range(len(sheet.names))) - (set() if decimal == "," else maybe_numbers)
    )
    keep = reading.labelled([columns[k] for k in roles.labels if columns], lines)
    if not keep.all():
        lines = list(itertools.compress(lines, keep))
        columns = [
            c[keep] if isinstance(c, np.ndarray) else list(itertools.compress(c, keep))
            for c in columns
        ]
    typed, decimal = _features(sheet, reading, roles, columns, lines, decimal)
    if not reading.like and len(typed) > 1 and 0 in typed and _counts_rows(typed[0]):
        reading.notices.append(f"column {sheet.names[0]!r} numbers the rows, so it is left out")
        del typed[0]
    y, groups = None, None
    spelled = names = [sheet.names[k] for k in roles.labels]
    if len(names) == 1:
        y, spelled = targets.single(columns[roles.labels[0]], decimal)
    elif names:
        y = targets.flags([columns[k] for k in roles.labels], lines, reading.name)
    if roles.group is not None:
        groups = cells.as_text(columns[roles.group])
        if (gaps := groups == "").any():
            raise InputError(f"{reading.name}, line {lines[gaps.argmax()]}: fill in its group")
    origin = {"columns": sheet.names, "label": names, "labels": spelled, "decimal": decimal}
    X = Table(tuple(sheet.names[k] for k in typed), tuple(typed.values()), sheet.named, origin)
    return Data(X, y, groups, sheet.description, {n: columns[k] for n, k in roles.carried.items()})


def _features(
    sheet: Sheet,
    reading: Reading,
    roles: Roles,
    columns: list[Any],
    lines: Sequence[int],
    decimal: str | None,
) -> tuple[dict[int, Array], str]:
    """The typed features by place, and the file's decimal mark."""

    def where(place: int, row: int) -> str:
        return f"{reading.name}, line {lines[row]}, column {sheet.names[place]!r}"

    marks = {
        k: "."
        if isinstance(columns[k], np.ndarray)
        else decimal or dialect.decimal_mark(columns[k])
        for k in roles.features
        if k not in roles.categories
    }
    usual = next(filter(None, marks.values()), reading.before.get("decimal"))
    typed = {}
    for k in roles.features:
        if k in roles.categories:
            typed[k] = cells.as_text(columns[k])
        elif isinstance(columns[k], np.ndarray):
            typed[k] = columns[k]
        else:
            for row, cell in enumerate(() if usual else columns[k]):
                if dialect.is_ambiguous(cell, sheet.delimiter):
                    raise InputError(
                        f"{where(k, row)}: {cell.strip()!r} is ambiguous, since its mark may "
                        "separate thousands or decimals: give --decimal . or --decimal ,"
                    )
            mark = marks[k] or usual or "."
            typed[k] = cells.as_column(columns[k], partial(where, k), mark, k in roles.numbers)
    return typed, usual or "."


def _counts_rows(column: Array) -> bool:
    """Whether a column goes up by one from row to row."""
    return column.dtype.kind == "f" and len(column) >= 10 and bool((np.diff(column) == 1).all())
