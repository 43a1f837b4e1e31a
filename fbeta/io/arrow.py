"""Parquet and Feather files, whose columns have their types."""

from typing import Any

import numpy as np

from fbeta.data import dates
from fbeta.data.frames import spelled
from fbeta.data.matrices import LARGEST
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
    require_small(
        sum(8 * chunk.num_values + chunk.total_uncompressed_size for chunk in chunks), name
    )
    # As dictionaries, so that a long text that recurs is held once.
    texts = [field.name for field in file.schema_arrow if _kind(field.type) == "words"]
    return file.schema_arrow, parquet.ParquetFile(source, read_dictionary=texts).read()


def _feather(source: Any, name: str) -> tuple[Any, Any]:
    file = import_extra("pyarrow.dataset", "files").IpcFileFormat().make_fragment(source)
    require_small(8 * file.count_rows() * len(file.physical_schema), name)
    return file.physical_schema, import_extra("pyarrow.feather", "files").read_table(source)


def _kind(declared: Any) -> str | None:
    title = str(declared).removeprefix("large_")
    return next((kind for start, kind in _KINDS.items() if title.startswith(start)), None)


def _is_nested(declared: Any) -> bool:
    """Also within a dictionary or an extension, as pandas' intervals are."""
    inner = declared.value_type if _kind(declared) == "levels" else declared
    return bool(
        import_extra("pyarrow", "files").types.is_nested(getattr(inner, "storage_type", inner))
    )


def _cells(column: Any, as_text: bool) -> Any:
    arrow = import_extra("pyarrow", "files")
    kinds, dtype = arrow.types, column.type
    if _is_nested(dtype):
        return [f"a value of type {dtype}"] * len(column)
    if not as_text and (kinds.is_integer(dtype) or kinds.is_floating(dtype)):
        values = np.asarray(column).astype(float)
        if not (np.abs(values) > LARGEST).any():  # Otherwise the text's reader names the row.
            return values
    if kinds.is_boolean(dtype) and not as_text:
        return np.asarray(column.cast("float64"))
    texts: list[str] = []
    for chunk in column.chunks:
        if kinds.is_dictionary(dtype):
            known = np.array([*map(spelled, chunk.dictionary.to_pylist()), ""], object)
            texts += known[np.asarray(chunk.indices.cast("int64").fill_null(-1))].tolist()
        else:
            texts += map(spelled, chunk.to_pylist())
    return texts


def open_sheet(raw: bytes, name: str, format: str) -> Sheet:
    arrow = import_extra("pyarrow", "files")
    try:
        schema, table = (_parquet if format == "parquet" else _feather)(arrow.py_buffer(raw), name)
    except (arrow.ArrowException, OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"{name} is damaged, or has a type that pyarrow cannot read ({error}): write it again"
        ) from None

    # pandas writes its index last, where the label is looked for, and names it if nobody has.
    written = schema.pandas_metadata or {}
    index, names = written.get("index_columns", []), schema.names
    kept = [k for k, title in enumerate(names) if title not in index or not title.startswith("__")]
    kept.sort(key=lambda k: names[k] not in index)
    levels = {
        column["name"]
        for column in written.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    fields = [schema.field(k) for k in kept]

    def read(as_text: set[int]) -> Cells:
        try:
            columns = [_cells(table.column(k), place in as_text) for place, k in enumerate(kept)]
        except (OverflowError, arrow.ArrowException) as error:
            raise InputError(
                f"{name} has a value that cannot be read ({error}): correct it"
            ) from None
        return columns, range(1, len(table) + 1)

    declared = ("levels" if field.name in levels else _kind(field.type) for field in fields)
    kinds = {k: kind for k, kind in enumerate(declared) if kind}
    formats = {k: dates.ISO for k, kind in kinds.items() if kind == "date"}
    unread = [k for k, field in enumerate(fields) if _is_nested(field.type)]
    titles = [field.name for field in fields]
    return Sheet(format.title(), titles, True, read, "", kinds, formats, [], unread, ".")
