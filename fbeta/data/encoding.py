"""From a table with text and gaps to a matrix of numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.data.matrices import LARGEST, unusable
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

MOST_CATEGORIES = 50
#: The kinds whose values are numbers. A date is its seconds since 1970.
NUMERIC = ("number", "date")
#: Text is taken for ids or names unless this share of the rows have a value that recurs.
_RECURRING = 0.25
_ID_NAME = re.compile(r"(?i:|id|index|row|unnamed: \d+|.*[ _.-]id|id[ _.-].*)|.*[a-z](ID|Id)")


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    ``kind`` is "number" or "date" (a missing value becomes ``fill``), "category" (one indicator
    for each of ``categories``; a missing value becomes the first, the commonest) or "unused".
    When columns are coded, a category becomes its place, and missing values stay as they are.
    """

    name: str
    kind: str
    fill: float = 0.0
    categories: tuple[str, ...] = ()

    def outputs(self, coded: bool) -> list[str]:
        """The names of the features that it becomes."""
        if self.kind in NUMERIC or (coded and self.categories):
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]


def _keys(values: Array) -> list[str]:
    text = ["" if value != value else str(value) for value in values.tolist()]
    # Single letters are often codes in which the case matters.
    known = {
        cell: cell if len(cell) == 1 and cell.isascii() else cells.key(cell).rstrip(".") or cell
        for cell in set(text)
    }
    return [known[cell] for cell in text]


def _fit_column(name: str, values: Array, declared: bool, date: bool, coded: bool) -> Column:
    numeric = values.dtype.kind == "f"
    present: Any = values[np.isfinite(values)] if numeric else [k for k in _keys(values) if k]
    if not len(present):
        notice(f"column {name!r} is empty, so it is left out")
        return Column(name, "unused")
    if numeric:
        whole = (
            not (declared or date) and _ID_NAME.fullmatch(name) and not np.any(np.mod(present, 1))
        )
        if not (whole and len(np.unique(present)) > max(4, 0.95 * len(present))):
            return Column(name, "date" if date else "number", fill=float(np.median(present)))
    else:
        counts = Counter(present)
        recurring = sum(count for count in counts.values() if count > 1)
        if declared or len(counts) <= 4 or recurring >= _RECURRING * len(present):
            if coded and len(present) < len(values):
                counts[""] = len(values) - len(present)
            ranked = sorted(counts, key=lambda category: (-counts[category], category))
            if coded:
                return Column(name, "category", categories=tuple(ranked))
            if len(ranked) > MOST_CATEGORIES:
                notice(
                    f"column {name!r} has {len(ranked):,} categories: "
                    f"only the {MOST_CATEGORIES} commonest are told apart"
                )
            return Column(name, "category", categories=tuple(ranked[:MOST_CATEGORIES]))
    hint = "" if numeric else " (if it holds dates, write them as 2020-12-31)"
    notice(f"column {name!r} looks like ids or names, so it is left out{hint}")
    return Column(name, "unused")


def fit_columns(table: Table, coded: bool) -> tuple[Column, ...]:
    """Decide how to encode each column."""
    with notices.collected() as reasons:
        columns = tuple(
            _fit_column(name, values, name in table.declared, name in table.dates, coded)
            for name, values in zip(table.names, table.columns, strict=True)
        )
    if all(column.kind == "unused" for column in columns):
        raise InputError(
            f"no column can be used ({'; '.join(map(str, reasons[:3]))}): "
            "training needs numbers, or categories that recur"
        )
    notices.warn(*reasons)
    return columns


def encode(
    columns: Sequence[Column], values: Sequence[Array], training: bool, coded: bool
) -> Array:
    """The matrix for ``values``, which holds the cells of each of the ``columns``."""
    parts, gaps = [], {}
    for column, own in zip(columns, values, strict=True):
        if column.kind in NUMERIC:
            own = _numbers(column.name, own)
            missing = np.isnan(own)
            parts.append(own if coded else np.where(missing, column.fill, own))
        else:
            keys = _keys(own)
            place = {category: k for k, category in enumerate(column.categories)}
            codes = np.array([place.get(key, -1) if key or coded else 0 for key in keys])
            missing = np.array([not key for key in keys])
            parts.append(codes if coded else codes[:, None] == np.arange(len(place)))
            if not training and (unseen := sorted(set(map(str, own[(codes < 0) & ~missing])))):
                notice(
                    f"column {column.name!r} has unseen categories, which count as none "
                    f"of those from training: {listing(unseen, 5)}"
                )
        if missing.any() and not coded:
            gaps[column.name] = int(missing.sum())
    if gaps:
        notice(
            f"filled {sum(gaps.values())} missing value(s) in {listing(gaps, 5)} with the "
            "training rows' median or commonest category"
        )
    return np.column_stack(parts).astype(float, copy=False)


def _numbers(name: str, values: Array) -> Array:
    if values.dtype.kind != "f":
        text = values.tolist()
        values = cells.as_column(text, lambda row: f"row {row}, column {name!r}", numeric=True)
    if (bad := np.abs(values) > LARGEST).any():
        raise unusable(values[bad][0], int(bad.argmax()), repr(name))
    return values
