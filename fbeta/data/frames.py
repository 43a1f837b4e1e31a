"""Tables from the DataFrames of pandas, polars and Arrow, none of which is imported."""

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

_DECLARED = ("categor", "enum", "dictionary")
#: For each column, the ``kind``, and the format of dates or the decimal mark, that a model expects.
Expected = Sequence[tuple[str | None, str | None]]


def is_frame(X: Any) -> bool:
    """Whether X is a DataFrame of pandas or a library like it."""
    if hasattr(type(X), "collect"):
        raise InputError("this frame is lazy: call its collect() first")
    return hasattr(X, "columns") and not isinstance(X, Table)


def names_of(frame: Any) -> list[Any]:
    names = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
    return list(names.to_list() if hasattr(names, "to_list") else names)


def rows_of(frame: Any, rows: Array) -> Any:
    return frame.take(rows) if hasattr(type(frame), "take") else frame[rows]


def filled_cells(X: Any) -> dict[str, int]:
    """By column, the number of values that are not missing. Empty unless X is a table."""
    columns = zip(X.names, X.columns, strict=True) if isinstance(X, Table) else ()
    return {
        name: int(np.sum(cells.as_text(x.tolist()) != "" if x.dtype.kind == "O" else ~np.isnan(x)))
        for name, x in columns
    }


def utc_offsets(times: Any) -> Array:
    """For each of a column's dates, the seconds by which its own clock is ahead of UTC."""
    if np.asarray(times).dtype.kind in "biuf":
        return np.zeros(len(times))
    return np.array([dates.utc_offset(str(moment)) for moment in _objects(times)])


def _objects(series: Any) -> Array:
    """Not through numpy, which pads texts to the longest, and makes floats of whole numbers."""
    convert = getattr(series, "to_pylist", None) or getattr(series, "to_list", None)
    return np.fromiter(convert() if convert else series, object, len(series))


def from_texts(X: Any, expected: bool = False) -> Table | None:
    """A table of one column of free text, if X is a list or Series of strings.

    If texts are ``expected``, none of its values need be a string.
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
    """A table of the named columns, if X is a dict or a list of dicts. Other keys are ignored."""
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
    columns = []
    for row, record in enumerate(records):
        if absent := [name for name in readings if name not in record]:
            raise InputError(f"row {row} lacks {listing(absent)}: give None for a missing value")
    for name, (kind, format) in readings.items():
        listed = [record[name] for record in records]
        plain = kind == "number" and all(
            isinstance(v, int | float) and abs(v) < 1e300 for v in listed
        )
        values = np.array(listed, float) if plain else np.fromiter(listed, object, len(listed))
        columns.append(as_column(values, name, kind, format))
    return table_of(tuple(readings), columns, origin=Origin(labels=()))


def _is_missing(value: Any) -> bool:
    # pandas' NA compares to itself as NA, which is neither True nor False.
    return value is None or (np.ndim(value) == 0 and str(value == value) != "True")


def spelled(value: Any, as_text: bool = True) -> str:
    """Any container's value as a file would hold it. As text, a duration is its seconds."""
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
    """A DataFrame or an array of objects as a table. Its ``unread`` columns come out empty."""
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
        levels = dtype.startswith(_DECLARED)
        if dtype.startswith("period") and kind in (None, "date"):
            series = series.dt.to_timestamp()
        places = None
        # pandas finds these distinct values without making a Python object of each cell. That pays
        # on long columns. Its hashing of Python's own strings would stop at a null character.
        long = len(series) > 1000 and hasattr(series, "factorize")
        texts_in_arrow = long and dtype.endswith(("str", "string", "string[pyarrow]"))
        if (long and levels) or (texts_in_arrow and series.dtype.storage != "python"):
            places, series = series.factorize(use_na_sentinel=False)
        values = _objects(series) if levels or "string" in dtype else np.asarray(series)
        kind = kind or ("levels" if levels else None)
        columns.append(as_column(values, name, kind, format, places))
        # Whole numbers turn into floats where one is missing. Other floats are measurements.
        measured = values.dtype.kind == "f" and not (expected or np.isnan(values).any())
        if measured and ID_NAME.fullmatch(name):
            measured = len(np.unique(values)) < len(values)
        if levels or measured:
            declared.add(name)
    named = all(isinstance(label, str) for label in labels)
    return table_of(names, columns, named=named, declared=frozenset(declared))


def as_column(
    values: Array, name: str, kind: str | None, format: str | None, places: Array | None = None
) -> Typed:
    """With each row's ``places`` among them, ``values`` are the column's distinct objects."""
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
        return Typed(since, dates.ISO, "dates" * (kind == "number"))

    try:
        distinct, codes = cells.coded(values.tolist())
        distinct = [spelled(value, as_text) for value in distinct]
    except TypeError:
        raise InputError(
            f"column {name!r} holds lists or other objects: give each value a column of its own"
        ) from None
    places = codes if places is None else codes[places]
    mark, format = (format, None) if kind == "number" else (None, format)
    early = distinct[: places[:1000].max(initial=0) + 1]
    mark = (not as_text and cells.decimal_mark(early)) or mark or "."
    return kinds.typed(distinct, places, name, kind, mark, format)
