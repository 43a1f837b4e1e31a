"""The caller's ``groups`` and ``times``: a value for each row, or the name of a column of X."""

from typing import Any

import numpy as np

from fbeta.data.frames import as_column, is_frame, names_of, series_of
from fbeta.data.labels import as_groups
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.matrices import unmasked
from fbeta.selection.units import Times, Units, grouped


def values_of(X: Any, argument: str, given: Any) -> Any:
    """Those that are ``given``, or the column of X that is named."""
    if not isinstance(given, str):
        return given
    names = X.names if isinstance(X, Table) else [*map(str, names_of(X))] if is_frame(X) else []
    if given not in names:
        remedy = f"name one of {listing(names, 10)}" if names else "give a value for each row"
        raise InputError(f"{argument} names the column {given!r}, which X does not have: {remedy}")
    return list(X.columns if isinstance(X, Table) else series_of(X))[names.index(given)]


def as_times(X: Any, given: Any, rows: int) -> tuple[Any, bool]:
    """Numbers, and whether they stand for dates."""
    values = np.asarray(unmasked(values_of(X, "times", given)))
    if values.shape != (rows,):
        raise InputError(f"times has shape {values.shape}: give one for each of {rows} rows")
    times, date_format, *_ = as_column(values, "times", None, None)
    if times.dtype.kind != "f":
        raise InputError(
            f"times must be dates or numbers, not text such as {max(times)[:40]!r}: convert them"
        )
    if (absent := ~np.isfinite(times)).any():
        raise InputError(f"times is missing in row {absent.argmax()}: fill it in, or drop that row")
    return times, bool(date_format)


def declared_units(X: Any, rows: int, groups: Any, times: Any) -> Units:
    """The units of the caller's rows, for an X as the caller gave it."""
    named = values_of(X, "groups", groups)
    if isinstance(groups, str) and isinstance(X, Table):
        named = np.where(named == "", None, named) if named.dtype.kind == "O" else named
    codes = as_groups(named, rows)
    if times is None:
        return grouped(codes)
    seconds, dated = as_times(X, times, rows)
    # A file's dates come as numbers, which its column of dates tells from any others.
    columns = zip(X.names, X.columns, strict=True) if isinstance(X, Table) else ()
    dated |= any(name in X.dates and np.array_equal(column, seconds) for name, column in columns)
    return in_time(seconds, grouped(codes), dated)


def _blurred_times(groups: Array | None, times: Array) -> Array:
    return Subjects.of(grouped(groups), np.arange(len(times)), True).blurred(times)


def in_time(times: Array, groups: Units, dated: bool = False) -> Times:
    """The units of rows with these times and groups."""
    return Times.of(times, groups, dated, _blurred_times)
