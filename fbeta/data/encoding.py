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
_ID_NAME = re.compile(r"(?i:|id|index|row|unnamed: \d+|.*[ _.-]id|id[ _.-].*)|.*[a-z](ID|Id)")


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    ``kind`` is "number" (a gap becomes ``fill``), "category" (one indicator for each of
    ``categories``; a gap becomes the first, the commonest) or "unused".
    """

    name: str
    kind: str
    fill: float = 0.0
    categories: tuple[str, ...] = ()

    @property
    def outputs(self) -> list[str]:
        """The names of the features that it becomes."""
        if self.kind == "number":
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


def _fit_column(name: str, values: Array, declared: bool) -> Column:
    numeric = values.dtype.kind == "f"
    present: Any = values[np.isfinite(values)] if numeric else [k for k in _keys(values) if k]
    if not len(present):
        notice(f"column {name!r} is empty, so it is left out")
        return Column(name, "unused")
    if numeric:
        whole = not declared and _ID_NAME.fullmatch(name) and not np.any(np.mod(present, 1))
        if not (whole and len(np.unique(present)) > max(4, 0.95 * len(present))):
            return Column(name, "number", fill=float(np.median(present)))
    else:
        counts = Counter(present)
        if declared or len(counts) <= min(max(4, 0.9 * len(present)), max(20, len(present) / 4)):
            ranked = sorted(counts, key=lambda category: (-counts[category], category))
            if len(ranked) > MOST_CATEGORIES:
                notice(
                    f"column {name!r} has {len(ranked):,} categories: "
                    f"only the {MOST_CATEGORIES} commonest are told apart"
                )
            return Column(name, "category", categories=tuple(ranked[:MOST_CATEGORIES]))
    hint = "" if numeric else " (if it holds dates, write them as 2020-12-31)"
    notice(f"column {name!r} looks like ids or names, so it is left out{hint}")
    return Column(name, "unused")


def fit_columns(table: Table) -> tuple[Column, ...]:
    """Decide how to encode each column."""
    with notices.collected() as reasons:
        columns = tuple(
            _fit_column(name, values, name in table.declared)
            for name, values in zip(table.names, table.columns, strict=True)
        )
    if all(column.kind == "unused" for column in columns):
        raise InputError(
            f"no column can be used ({'; '.join(map(str, reasons[:3]))}): "
            "training needs numbers, or categories that recur"
        )
    notices.warn(*reasons)
    return columns


def encode(columns: Sequence[Column], values: Sequence[Array], training: bool) -> Array:
    """The matrix for ``values``, which holds the cells of each of the ``columns``."""
    parts, gaps = [], {}
    for column, own in zip(columns, values, strict=True):
        if column.kind == "number":
            own = _numbers(column.name, own)
            missing = np.isnan(own)
            parts.append(np.where(missing, column.fill, own))
        else:
            keys = _keys(own)
            place = {category: k for k, category in enumerate(column.categories)}
            codes = np.array([place.get(key, -1) if key else 0 for key in keys])
            missing = np.array([not key for key in keys])
            parts.append(codes[:, None] == np.arange(len(place)))
            if (codes < 0).any() and not training:
                unseen = sorted(set(map(str, own[codes < 0])))
                notice(
                    f"column {column.name!r} has unseen categories, which count as none "
                    f"of those from training: {listing(unseen, 5)}"
                )
        if missing.any():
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
