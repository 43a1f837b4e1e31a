"""Parquet and Feather files, whose columns have their types."""

from typing import Any

import numpy as np

from fbeta.data import dates
from fbeta.data.frames import spelled
from fbeta.data.matrices import LARGEST
from fbeta.errors import FBetaError, InputError
from fbeta.io.sheet import Cells, Sheet, require_small
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.notices import notice

STARTS = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "feather"}
_KINDS = {"dictionary": "levels", "string": "words", "timestamp": "date", "date": "date"}


def _parquet(source: Any, name: str) -> tuple[Any, Any]:
    parquet = import_extra("pyarrow.parquet", "files")
    file = parquet.ParquetFile(source)
    # Asking a damaged file about a single column's size can end the process.
    groups = [file.metadata.row_group(k) for k in range(file.metadata.num_row_groups)]
    sizes = (8 * group.num_rows * group.num_columns + group.total_byte_size for group in groups)
    require_small(sum(sizes), name)
    schema = file.schema_arrow
    # As dictionaries, so that a long text that recurs is held once.
    texts = [field.name for field in schema if _kind(field.type) == "words"]
    file = parquet.ParquetFile(source, read_dictionary=texts, page_checksum_verification=True)
    if not (nested := [k for k, field in enumerate(schema) if _is_nested(field.type)]):
        return schema, file.read()
    # Nothing here tells how long the lists are, and no use is made of them.
    table = file.read([title for k, title in enumerate(schema.names) if k not in nested])
    for k in nested:
        table = table.add_column(
            k, schema.names[k], import_extra("pyarrow", "files").nulls(len(table))
        )
    return schema, table


def _feather(source: Any, name: str) -> tuple[Any, Any]:
    file = import_extra("pyarrow.dataset", "files").IpcFileFormat().make_fragment(source)
    require_small(8 * file.count_rows() * len(file.physical_schema), name)
    return file.physical_schema, import_extra("pyarrow.feather", "files").read_table(source)


def _by_pandas(schema: Any) -> tuple[list[Any], set[str]]:
    """The columns that pandas wrote as its index, and as categorical."""
    written = schema.pandas_metadata or {}
    columns = written.get("columns", [])
    levels = {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    return list(written.get("index_columns", [])), levels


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
        table.validate(full=True)  # Or a damaged offset would be followed.
        (index, levels), names = _by_pandas(schema), schema.names
        if table.column_names != names:
            raise ValueError("its columns are not those that it declares")
    except FBetaError:
        raise
    except (arrow.ArrowException, OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(
            f"{name} is damaged, or has a type that pyarrow cannot read ({error}): write it again"
        ) from None

    # pandas writes its index last, where the label is looked for, and names it if nobody has.
    kept = [k for k, title in enumerate(names) if title not in index or not title.startswith("__")]
    kept.sort(key=lambda k: names[k] not in index)
    fields = [schema.field(k) for k in kept]
    unread = [k for k, field in enumerate(fields) if _is_nested(field.type)]
    if unread:
        nested = listing([fields[k].name for k in unread])
        notice(f"{name}: left out {nested}, whose values are nested: give each its own column")

    def column(place: int, as_text: bool) -> Any:
        if place in unread:
            return [f"a value of type {fields[place].type}"] * len(table)
        return _cells(table.column(kept[place]), as_text)

    def read(as_text: set[int]) -> Cells:
        try:
            columns = [column(place, place in as_text) for place in range(len(kept))]
        except (OverflowError, arrow.ArrowException) as error:
            raise InputError(
                f"{name} has a value that cannot be read ({error}): correct it"
            ) from None
        return columns, range(1, len(table) + 1)

    declared = ("levels" if field.name in levels else _kind(field.type) for field in fields)
    kinds = {k: kind for k, kind in enumerate(declared) if kind}
    formats = {k: dates.ISO for k, kind in kinds.items() if kind == "date"}
    titles = [field.name for field in fields]
    return Sheet(format.title(), titles, True, read, "", kinds, formats, [], unread, ".")
