"""Parquet and Feather files, whose columns have their types."""

from typing import Any

import numpy as np

from fbeta.data import dates
from fbeta.data.frames import spelled
from fbeta.errors import InputError
from fbeta.io.sheet import Cells, Sheet, require_small
from fbeta.runtime.checks import import_extra

STARTS = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "feather"}
_KINDS = {"dictionary": "levels", "string": "words", "timestamp": "date", "date": "date"}


def _parquet(source: Any, name: str) -> tuple[Any, Any]:
    parquet = import_extra("pyarrow.parquet", "files")
    file = parquet.ParquetFile(source)
    groups = [file.metadata.row_group(k) for k in range(file.metadata.num_row_groups)]
    chunks = [group.column(k) for group in groups for k in range(group.num_columns)]
    require_small(sum(8 * one.num_values + one.total_uncompressed_size for one in chunks), name)
    # As dictionaries, so that a long text that recurs is held once.
    texts = [one.name for one in file.schema_arrow if _kind(one.type) == "words"]
    return file.schema_arrow, parquet.ParquetFile(source, read_dictionary=texts).read()


def _feather(source: Any, name: str) -> tuple[Any, Any]:
    file = import_extra("pyarrow.dataset", "files").IpcFileFormat().make_fragment(source)
    require_small(8 * file.count_rows() * len(file.physical_schema), name)
    return file.physical_schema, file.to_table()


def _kind(declared: Any) -> str | None:
    title = str(declared).removeprefix("large_")
    return next((kind for start, kind in _KINDS.items() if title.startswith(start)), None)


def _cells(column: Any, as_text: bool) -> Any:
    arrow = import_extra("pyarrow", "files")
    kinds, own = arrow.types, column.type
    if kinds.is_nested(own):
        return [f"a value of type {own}"] * len(column)
    if not as_text and (kinds.is_integer(own) or kinds.is_floating(own)):
        values = np.asarray(column).astype(float)
        if not (np.abs(values) > 1e60).any():  # Otherwise the text's reader names the row.
            return values
    if kinds.is_boolean(own) and not as_text:
        return np.asarray(column.cast("float64"))
    texts: list[str] = []
    for chunk in column.chunks:
        if kinds.is_dictionary(own):
            known = np.array([*map(spelled, chunk.dictionary.to_pylist()), ""], object)
            texts += known[np.asarray(chunk.indices.cast("int64").fill_null(-1))].tolist()
        else:
            texts += map(spelled, chunk.to_pylist())
    return texts


def open_sheet(raw: bytes, name: str, format: str) -> Sheet:
    arrow = import_extra("pyarrow", "files")
    try:
        schema, table = (_parquet if format == "parquet" else _feather)(arrow.py_buffer(raw), name)
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name} is a damaged {format} file ({error}): write it again") from None

    def read(as_text: set[int]) -> Cells:
        columns = [_cells(own, k in as_text) for k, own in enumerate(table.columns)]
        return columns, range(1, len(table) + 1)

    kinds = {k: kind for k, one in enumerate(schema) if (kind := _kind(one.type))}
    # pandas writes its index after the label.
    unread = [
        k
        for k, one in enumerate(schema)
        if one.name.startswith("__index_level_") or arrow.types.is_nested(one.type)
    ]
    formats = {k: dates.ISO for k, kind in kinds.items() if kind == "date"}
    return Sheet(format.title(), schema.names, True, read, "", kinds, formats, ignored=unread)
