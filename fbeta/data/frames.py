"""Making a `Table` from a DataFrame, dicts or texts, without importing pandas, polars or Arrow."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from fbeta.data import cells, dates, kinds
from fbeta.data.identifiers import ID_NAME
from fbeta.data.kinds import Typed, table_of
from fbeta.data.table import Origin, Table
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

_CATEGORICAL_DTYPES = ("categor", "enum", "dictionary")
#: For each column, the `Column.reading` that a model expects.
Expected = Sequence[tuple[str | None, str | None]]


def is_frame(X: Any) -> bool:
    """Tell whether X is a DataFrame of pandas or a library like it."""
    if hasattr(type(X), "collect"):
        raise InputError("this frame is lazy: call its collect() first")
    return hasattr(X, "columns") and not isinstance(X, Table)


def names_of(frame: Any) -> list[Any]:
    names = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    return list(names.to_list() if hasattr(names, "to_list") else names)


def rows_of(frame: Any, rows: Array) -> Any:
    return frame.take(rows) if hasattr(type(frame), "take") else frame[rows]


def filled_cells(X: Any) -> dict[str, int]:
    """Count the values that are not missing in each column. The result is empty for a matrix."""
    columns = zip(X.names, X.columns, strict=True) if isinstance(X, Table) else ()
    return {
        name: int(np.sum(cells.as_text(x.tolist()) != "" if x.dtype.kind == "O" else ~np.isnan(x)))
        for name, x in columns
    }


def utc_offsets(times: Any) -> Array:
    """Return the seconds by which the time zone of each date is ahead of UTC."""
    if np.asarray(times).dtype.kind in "biuf":
        return np.zeros(len(times))
    return np.array([dates.utc_offset(str(moment)) for moment in _objects(times)])


def _objects(series: Any) -> Array:
    """Convert to Python objects. NumPy would pad texts, and turn integers with gaps into floats."""
    convert = getattr(series, "to_pylist", None) or getattr(series, "to_list", None)
    return np.fromiter(convert() if convert else series, object, len(series))


def from_texts(X: Any, expected: bool = False) -> Table | None:
    """Return a table of one column of free text if X is a list or Series of strings, else None.

    If texts are ``expected``, X may also hold only numbers or missing values.
    """
    one_axis = getattr(X, "ndim", 1) == len(getattr(X, "shape", "1")) == 1
    sequence = isinstance(X, list | tuple) or hasattr(X, "__array__")
    if not (one_axis and sequence) or isinstance(X, str | bytes) or is_frame(X):
        return None
    listed = _objects(X if isinstance(X, Sized) else np.asarray(X))
    if not len(listed) or not (expected or any(isinstance(value, str) for value in listed)):
        return None
    if not all(isinstance(value, str | Real) or _is_missing(value) for value in listed):
        return None
    texts = np.array([*map(spelled, listed)], dtype=object)
    return Table(("text",), (texts,), False, texts=frozenset({"text"}))


def from_records(X: Any, readings: Mapping[str, tuple[str, str | None]]) -> Table | None:
    """Return a table of the named columns if X is a dict or a list of dicts, else None."""
    records = [X] if isinstance(X, Mapping) and not hasattr(X, "shape") else X
    if not (isinstance(records, list | tuple) and records and isinstance(records[0], Mapping)):
        return None
    if not all(isinstance(record, Mapping) for record in records):
        raise InputError("X mixes dicts with other rows: make each row a dict")
    if not readings:
        raise InputError(
            "the model was trained on an array, so its columns have no names: pass one"
        )
    records = [{str(key): value for key, value in record.items()} for record in records]
    for row, record in enumerate(records):
        if absent := [name for name in readings if name not in record]:
            raise InputError(f"row {row} lacks {listing(absent)}: give None for a missing value")
    columns = []
    for name, (kind, format) in readings.items():
        listed = [record[name] for record in records]
        are_floats = (isinstance(v, int | float) and abs(v) < 1e300 for v in listed)
        values = np.fromiter(listed, float if kind == "number" and all(are_floats) else object)
        columns.append(as_column(values, name, kind, format))
    return table_of(tuple(readings), columns, origin=Origin(labels=()))


def _is_missing(value: Any) -> bool:
    # pandas' NA compares to itself as NA, which is neither True nor False.
    return value is None or (np.ndim(value) == 0 and str(value == value) != "True")


def spelled(value: Any, as_text: bool = True) -> str:
    """Write a value as a file would hold it. With ``as_text``, a duration becomes its seconds."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if _is_missing(value):
        return ""
    if isinstance(value, timedelta):
        return str(value.total_seconds()) if as_text else dates.duration_as_text(value)
    if isinstance(value, np.timedelta64):
        return str(value / np.timedelta64(1, "s"))
    return str(int(value) if isinstance(value, bool | np.bool_) and not as_text else value)


def series_of(frame: Any) -> Iterator[Any]:
    if hasattr(type(frame), "items"):
        return (series for _, series in frame.items())
    if isinstance(frame, np.ndarray):
        return iter(frame.T)
    return iter(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def from_frame(
    frame: Any,
    expected: Expected | None = None,
    unread: Collection[str] = (),
    texts: Collection[str] = (),
) -> Table:
    """Convert a DataFrame or an array of objects. The ``unread`` columns come out empty."""
    labels = names_of(frame) if is_frame(frame) else list(range(frame.shape[1]))
    names = tuple(map(str, labels))
    columns = []
    declared = set()
    for place, (name, series) in enumerate(zip(names, series_of(frame), strict=True)):
        if name in unread:
            columns.append(Typed(np.full(len(series), np.nan)))
            continue
        dtype = str(series.dtype if hasattr(series, "dtype") else series.type).lower()
        kind, format = expected[place] if expected else ("levels" if name in texts else None, None)
        categorical = dtype.startswith(_CATEGORICAL_DTYPES)
        if dtype.startswith("period") and kind in (None, "date"):
            series = series.dt.to_timestamp()
        codes = None
        # pandas factorises without making a Python object of each cell, which pays on long
        # columns. But its hashing of Python's own strings would stop at a null character.
        long = len(series) > 1000 and hasattr(series, "factorize")
        texts_in_arrow = long and dtype.endswith(("str", "string", "string[pyarrow]"))
        if (long and categorical) or (texts_in_arrow and series.dtype.storage != "python"):
            places, distinct = series.factorize(use_na_sentinel=False)
            if places.min() >= 0:  # pandas 2.2 still gives -1 for a null in an Arrow dictionary.
                codes, series = places, distinct
        values = _objects(series) if categorical or "string" in dtype else np.asarray(series)
        kind = kind or ("levels" if categorical else None)
        columns.append(as_column(values, name, kind, format, codes))
        # Floats are measurements, unless they may be ids that a missing value turned into floats.
        measured = values.dtype.kind == "f" and not (expected or np.isnan(values).any())
        if measured and ID_NAME.fullmatch(name):
            measured = len(np.unique(values)) < len(values)
        if categorical or measured:
            declared.add(name)
    named = all(isinstance(label, str) for label in labels)
    return table_of(names, columns, named=named, declared=frozenset(declared))


def as_column(
    values: Array, name: str, kind: str | None, format: str | None, codes: Array | None = None
) -> Typed:
    """Parse a column. If ``codes`` are given, they index its distinct ``values``.

    ``kind`` is as in `kinds.typed`. ``format`` is the decimal mark if that is "number", and
    otherwise the format of dates.
    """
    as_text = kind in ("words", "levels")
    if values.dtype.kind == "c":
        raise InputError(f"Complex data not supported: split column {name!r} into two")
    if values.ndim == 1 and values.dtype.kind in "biuf" and not as_text:
        return kinds.of_numbers(values.astype(float), name, kind, format)
    if (kind, values.dtype.kind) == ("date", "m"):
        raise InputError(f"column {name!r} held dates in training, and now durations: pass dates")
    if (kind, values.dtype.kind) == ("number", "M"):
        notice(f"column {name!r} held numbers in training: its dates count as seconds since 1970")
    if values.dtype.kind == "m":
        return Typed(values / np.timedelta64(1, "s"), symbol="seconds")
    if values.dtype.kind == "M":
        since = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return Typed(since, dates.ISO, "dates" if kind == "number" else "")

    try:
        distinct, indices = cells.coded(values.tolist())
        distinct = [spelled(value, as_text) for value in distinct]
    except TypeError:
        raise InputError(
            f"column {name!r} holds lists or other objects: give each value a column of its own"
        ) from None
    codes = indices if codes is None else indices[codes]
    first_cells = distinct[: codes[:1000].max(initial=0) + 1]
    mark = None if as_text else cells.decimal_mark(first_cells)
    if kind == "number":
        return kinds.typed(distinct, codes, name, kind, mark or format or ".")
    return kinds.typed(distinct, codes, name, kind, mark or ".", format)
