"""Parquet and Feather files, whose columns have their types."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from glob import iglob
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from fbeta.data import dates
from fbeta.data.frames import spelled
from fbeta.errors import FBetaError, InputError
from fbeta.io.files import Paths, ReadBudget, by_number, listed
from fbeta.io.reading import Cells, Reading, Sheet, require_same_columns
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

STARTS = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "feather"}
#: How a block of LZ4 or of Zstandard starts. Feather writes its unpacked length just before.
_FRAMES = (0x184D2204, 0xFD2FB528)
#: A shorter text that recurs costs no more than a number does.
_LONG_TEXT = 256


def _arrow(module: str = "") -> Any:
    return import_extra(f"pyarrow{module}", "files")


@contextmanager
def readable(name: str, budget: ReadBudget | None = None) -> Iterator[None]:
    errors = _arrow().ArrowException, OSError, ValueError, TypeError, LookupError, OverflowError
    try:
        yield
    except FBetaError:
        raise
    except MemoryError:
        raise (budget or ReadBudget(name)).too_large() from None
    except errors as error:
        raise InputError(
            f"{name} is damaged, missing or of another format ({error}): write it again"
        ) from None


def field_of(name: str, dtype: Any, role: str = "") -> Any:
    """``role`` is "levels" for declared categories, "key" for a folder's, or "nested"."""
    return _arrow().field(name, dtype, metadata={"role": role})


def role_of(field: Any) -> str:
    return str(field.metadata[b"role"].decode())


def _values(dtype: Any) -> Any:
    """The type within a dictionary or an extension."""
    dtype = dtype.value_type if _arrow().types.is_dictionary(dtype) else dtype
    return getattr(dtype, "storage_type", dtype)


def _is_text(dtype: Any) -> bool:
    return "string" in str(dtype) or "binary" in str(dtype)


def _is_number(dtype: Any) -> bool:
    return bool(_arrow().types.is_integer(dtype) or _arrow().types.is_floating(dtype))


def _is_nested(dtype: Any) -> bool:
    return bool(_arrow().types.is_nested(_values(dtype)))


def _cast(column: Any, dtype: Any) -> Any:
    """A dictionary of the right values stays one, so that a text that recurs is held once."""
    arrow, own = _arrow(), _values(column.type)
    if getattr(column.type, "value_type", column.type) == dtype:
        return column
    if _is_text(own) or not _is_text(dtype):
        with suppress(arrow.ArrowException):
            return column.cast(dtype, safe=_is_text(dtype))
    return arrow.chunked_array([cells_of(column, not arrow.types.is_duration(own))], "string")


def _frequency(field: Any) -> str | None:
    """Of pandas' periods, which are stored as their numbers."""
    written = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    return (
        json.loads(written)["freq"] if b'"freq"' in written else getattr(field.type, "freq", None)
    )


def plain(table: Any, declared: Any, numbers: Collection[str]) -> Any:
    """With bytes as text, periods as dates, and roles. ``declared`` is the file's schema."""
    arrow, written = _arrow(), declared.pandas_metadata or {}
    index = written.get("index_columns", [])
    levels = {
        one["name"] for one in written.get("columns", []) if one["pandas_type"] == "categorical"
    }
    found = []
    for field, column in zip(declared, table.columns, strict=True):
        is_levels = field.name in levels or arrow.types.is_dictionary(field.type)
        role, dtype = "levels" * is_levels, _values(field.type)
        if _is_nested(field.type):
            role, column = "nested", arrow.nulls(len(table))
        elif (freq := _frequency(field)) and field.name not in numbers:
            ordinals = column.cast(dtype).fill_null(-(2**63)).to_numpy()
            periods = import_extra("pandas", "cluster").PeriodIndex.from_ordinals(
                ordinals, freq=freq
            )
            column = arrow.array(periods.to_timestamp())
        else:
            column = _cast(column, arrow.string() if _is_text(dtype) else dtype)
        # pandas names its index if nobody has.
        if not (field.name in index and field.name.startswith("__")):
            found.append((field_of(field.name, column.type, role), column))
    for own in (own for own in index if isinstance(own, dict) and own["name"] is not None):
        steps = range(own["start"], own["stop"], own["step"])  # It stores only these.
        whole = steps if len(steps) == len(table) else [None] * len(table)
        if (name := str(own["name"])) not in declared.names:
            found.insert(0, (field_of(name, arrow.int64()), arrow.array(whole, "int64")))
            index = [*index, name]
    found.sort(key=lambda pair: pair[0].name not in index)  # The label is looked for last.
    return arrow.table([column for _, column in found], schema=arrow.schema(k for k, _ in found))


def empty(declared: Any, numbers: Collection[str]) -> Any:
    """The `plain` table of no rows."""
    columns = [_arrow().chunked_array([], field.type) for field in declared]
    return plain(_arrow().table(columns, schema=declared), declared, numbers)


def _in_order(schema: Any, names: list[str]) -> list[int]:
    return [*(range(len(names)) if schema.names == names else map(schema.names.index, names))]


def common_schema(schemas: Mapping[str, Any]) -> Any:
    """Of `plain` tables, by their files. Types that cannot be reconciled become text."""
    require_same_columns({file: schema.names for file, schema in schemas.items()})
    arrow, names, fields = _arrow(), next(iter(schemas.values())).names, []
    ordered = ([schema.field(k) for k in _in_order(schema, names)] for schema in schemas.values())
    for name, *own in zip(names, *ordered, strict=True):
        types = {_values(one.type) for one in own}
        if any(map(_is_number, types)):  # Beside numbers, a boolean is 0 or 1.
            types.discard(arrow.bool_())
        if any(map(arrow.types.is_temporal, types)):  # pandas writes an empty column as numbers.
            types = {dtype for dtype in types if not _is_number(dtype)}
        alone = [arrow.schema([(name, dtype)]) for dtype in types]
        try:
            dtype = arrow.unify_schemas(alone, promote_options="permissive").types[0]
        except arrow.ArrowException:
            dtype = arrow.string()
        fields.append(field_of(name, dtype, max(map(role_of, own))))
    return arrow.schema(fields)


def conformed(table: Any, schema: Any, name: str) -> Any:
    """With the columns, types and roles of a `common_schema`."""
    columns = []
    for place, field in zip(_in_order(table.schema, schema.names), schema, strict=True):
        column = table.column(place)
        if _arrow().types.is_temporal(field.type) and _is_number(column.type):
            if not np.isnan(np.asarray(column).astype(float)).all():
                raise InputError(
                    f"{name} has plain numbers in column {field.name!r}, where other files have "
                    "dates or times: write them alike"
                )
            column = _arrow().nulls(len(column))
        columns.append(_cast(column, field.type))
    fields = [field.with_type(column.type) for field, column in zip(schema, columns, strict=True)]
    return _arrow().table(columns, schema=_arrow().schema(fields))


def copied(raw: bytes) -> Any:
    """In Arrow's own memory. Its threads abort the process if they free Python's as that ends."""
    (stream := _arrow().BufferOutputStream()).write(raw)
    return stream.getvalue()


def opened(source: Any, **options: Any) -> Any:
    """A Parquet file. Nanoseconds would end in 2262, and databases write 9999 for "never"."""
    options |= {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
    return _arrow(".parquet").ParquetFile(source, **options)


def group_sizes(file: Any) -> list[int]:
    """What each row group of a Parquet file unpacks to, at the least."""
    # Asking a damaged file about a single column's size can end the process.
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    return [8 * group.num_rows * group.num_columns + group.total_byte_size for group in groups]


def _recurring_bytes(table: Any) -> int:
    """Of the long texts that dictionaries hold once, in all their rows."""
    total, compute = 0, _arrow(".compute")
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        if hasattr(chunk, "dictionary") and str(chunk.dictionary.type).endswith(
            ("string", "binary")
        ):
            lengths = compute.binary_length(chunk.dictionary).take(chunk.indices)
            total += compute.sum(lengths.filter(compute.greater(lengths, _LONG_TEXT))).as_py() or 0
    return total


def _checked(table: Any, budget: ReadBudget) -> Any:
    table.validate(full=True)  # Or a damaged offset would be followed.
    budget.take(_recurring_bytes(table))
    return table


def from_parquet(
    source: Any,
    budget: ReadBudget,
    groups: list[int] | None = None,
    only: Collection[str] | None = None,
) -> tuple[Any, Any]:
    """Some row groups as a table, and the file's schema. Columns not in ``only`` are left null."""
    declared, sizes = (file := opened(source)).schema_arrow, group_sizes(file)
    groups = list(range(len(sizes))) if groups is None else groups
    budget.take(sum(sizes[group] for group in groups))
    # Nothing here tells how long lists are, and no use is made of them.
    unread = [
        k
        for k, field in enumerate(declared)
        if _is_nested(field.type) or (only is not None and field.name not in only)
    ]
    wanted = [name for k, name in enumerate(declared.names) if k not in unread] if unread else None
    texts = [
        field.name for field in declared if _is_text(field.type) and not _is_nested(field.type)
    ]
    try:
        table = opened(source, read_dictionary=texts).read_row_groups(groups, wanted)
    except (OSError, _arrow().ArrowNotImplementedError):
        # Delta-encoded texts make no dictionary, and their size shows only as they are read.
        batches = []
        for batch in file.iter_batches(_LONG_TEXT, groups, wanted):
            budget.take(batch.nbytes)
            batches.append(batch)
        table = _arrow().Table.from_batches(batches).combine_chunks()
    for k in unread:
        dtype = None if _is_nested(declared.types[k]) else _values(declared.types[k])
        table = table.add_column(k, declared.names[k], _arrow().nulls(len(table), dtype))
    if table.column_names != declared.names:
        raise ValueError("its columns are not those that it declares")
    return _checked(table, budget), declared


def _from_feather(source: Any, budget: ReadBudget) -> tuple[Any, Any]:
    words = np.frombuffer(source, "<u8", len(source) // 8)
    lengths = words[:-1][np.isin(words.view("<u4")[2::2], _FRAMES)]
    budget.take(int(lengths[lengths < 2**40].sum()))
    file = _arrow(".dataset").IpcFileFormat().make_fragment(source)
    budget.require(8 * file.count_rows() * len(file.physical_schema))
    return _checked(_arrow(".feather").read_table(source), budget), file.physical_schema


def _texts(values: Any, as_text: bool) -> list[str]:
    arrow = _arrow()
    if getattr(values.type, "unit", None) == "ns":  # Python's own times end at microseconds.
        kind = str(values.type).partition("[")[0]
        zone = [values.type.tz] if kind == "timestamp" else []
        values = values.cast(getattr(arrow, kind)("us", *zone), safe=False)
    if getattr(values.type, "tz", None):
        try:
            arrow.scalar(0, values.type).as_py()
        except (ValueError, LookupError):  # A fixed offset needs no time-zone database.
            values = values.cast(arrow.timestamp(values.type.unit, "+00:00"))
    return [spelled(value, as_text) for value in values.to_pylist()]


def cells_of(column: Any, as_text: bool) -> Any:
    """Floats, if the column has them and may be, or else its cells' text."""
    kinds, dtype = _arrow().types, column.type
    if not as_text and _is_number(dtype):
        values = np.asarray(column).astype(float)
        if not (np.abs(values) > LARGEST).any():  # Otherwise the text's reader names the row.
            return values
    if kinds.is_boolean(dtype) and not as_text:
        return np.asarray(column.cast("float64"))
    texts: list[str] = []
    for chunk in column.chunks:
        if kinds.is_dictionary(dtype):
            known = np.array([*_texts(chunk.dictionary, as_text), ""], object)
            texts += known[np.asarray(chunk.indices.cast("int64").fill_null(-1))].tolist()
        else:
            texts += _texts(chunk, as_text)
    return texts


def time_fault(column: Any) -> str | None:
    """Why a column of dates or times cannot be used, if Python cannot hold its extremes."""
    arrow, dtype = _arrow(), _values(column.type)
    if arrow.types.is_temporal(dtype) and not arrow.types.is_interval(dtype):
        whole = column.cast(dtype).cast(f"int{dtype.bit_width}")
        extremes = _arrow(".compute").min_max(whole).as_py().values()
        try:
            _texts(arrow.array(extremes, whole.type).cast(dtype), True)
        except (OverflowError, ValueError):
            return (
                'has a time that is "infinity", or outside the years 1 to 9999: make those cells '
                "null, or leave the column out"
            )
    return None


def sheet_of(table: Any, description: str) -> Sheet:
    """Of a `plain` table."""
    roles, types = [*map(role_of, table.schema)], [*map(_values, table.schema.types)]
    faults = {k: fault for k, column in enumerate(table.columns) if (fault := time_fault(column))}
    unread = [k for k, role in enumerate(roles) if role == "nested"]
    if nested := listing([table.column_names[k] for k in unread]):
        notice(f"left out {nested}, whose values are nested: give each its own column")

    def read(as_text: set[int]) -> Cells:
        with readable(f"this {description} file"):
            columns = [
                [""] * len(table) if k in faults else cells_of(column, k in as_text)
                for k, column in enumerate(table.columns)
            ]
        return columns, range(1, len(table) + 1)

    sheet = Sheet(description, table.column_names, True, read, "", ignored=unread)
    sheet.faults = faults | dict.fromkeys(unread, "holds nested values: give each its own column")
    sheet.keys = [k for k, role in enumerate(roles) if role == "key"]
    sheet.types = {k: dtype for k, dtype in enumerate(types) if k not in sheet.keys}
    sheet.decimals = {k: "." for k, dtype in enumerate(types) if not _is_text(dtype)}
    sheet.kinds = {
        k: "date" for k, own in enumerate(types) if str(own).startswith(("date", "timest"))
    }
    sheet.kinds |= {k: role for k, role in enumerate(roles) if role == "levels"}
    sheet.dates = {k: dates.ISO for k, kind in sheet.kinds.items() if kind == "date"}
    return sheet


def open_sheet(raw: bytes, reading: Reading, format: str) -> Sheet:
    read = from_parquet if format == "parquet" else _from_feather
    with readable(reading.name, reading.budget):
        table = plain(*read(copied(raw), reading.budget), reading.numbers)
    return sheet_of(table, format.title())


#: Where a path ends in folders such as year=2024, and then in a file or in nothing.
_LAST_KEYS = re.compile(r"(/[^/=]+=[^/]*)*$")
_KEY = re.compile(r"/([^/=]+)=([^/]*)")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(paths: Paths) -> bool:
    """Whether each path is a Parquet file, or a folder whose first data file is one."""

    def starts_so(path: str) -> bool:
        if os.path.isdir(path):
            inside = (os.path.join(path, name) for name in iglob("[!._]*", root_dir=path))
            return any(map(starts_so, inside))
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"

    return all(map(starts_so, listed(paths)))


class Part(NamedTuple):
    """A file, or some of its row ``groups``. The ``keys`` are what its folders' names say."""

    name: str
    fragment: Any
    keys: dict[str, str | None]
    groups: list[int] | None = None

    def opened(self) -> Any:
        with readable(self.name):
            return opened(self.fragment.open())

    def with_keys(self, table: Any) -> Any:
        pyarrow = import_extra("pyarrow", "files")
        table = table.drop_columns([name for name in self.keys if name in table.column_names])
        for name, key in reversed(self.keys.items()):
            column = pyarrow.repeat(pyarrow.scalar(key, "string"), len(table))
            table = table.add_column(0, field_of(name, column.type, "key"), column)
        return table


def _keys(folders: str) -> dict[str, str | None]:
    pairs = _KEY.findall(folders)
    return {unquote(name): None if key == _NO_KEY else unquote(key) for name, key in pairs}


def _table_format(filesystem: Any, folder: PurePosixPath) -> str | None:
    """The format that keeps a log of deleted rows in this folder, or beside it, if any does."""
    fs = import_extra("pyarrow.fs", "files")
    with suppress(OSError, ValueError):  # A folder above the data may be closed to this user.
        for log, kind in ("_delta_log", "a Delta"), (".hoodie", "a Hudi"):
            if filesystem.get_file_info(str(folder / log)).type == fs.FileType.Directory:
                return kind
        if folder.name == "data":
            beside = filesystem.get_file_info(fs.FileSelector(str(folder.parent / "metadata")))
            if any(file.path.endswith(".metadata.json") for file in beside):
                return "an Iceberg"
    return None


def _parts(path: str) -> Iterator[tuple[Part, dict[str, str | None]]]:
    """Each file with the keys inside ``path``, and the keys that ``path`` itself ends in."""
    source = path if "://" in path else os.path.abspath(path)
    with readable(path):
        nothing = import_extra("pyarrow", "files").schema([])
        dataset = import_extra("pyarrow.dataset", "files").dataset(source, nothing, "parquet")
    files = dataset.files
    if "://" not in path:  # A link may lead into a table.
        files = [os.path.realpath(file).replace(os.sep, "/") for file in files]
    for folder in sorted({above for file in files for above in PurePosixPath(file).parents}):
        if kind := _table_format(dataset.filesystem, folder):
            raise InputError(
                f"{path} has files of {kind} table ({folder}), which may hold deleted rows: "
                "export the table to plain Parquet in another folder"
            )
    root = source.split("://")[-1].replace(os.sep, "/").rstrip("/")
    for fragment in sorted(dataset.get_fragments(), key=lambda one: by_number(one.path)):
        inner = fragment.path.removeprefix(root)
        (outer, *_) = (k[0] for k in _LAST_KEYS.finditer(root if inner else os.path.dirname(root)))
        keys = _keys(inner.rpartition("/")[0])
        yield Part(path.rstrip("/") + inner, fragment, keys), _keys(outer)


@dataclass(frozen=True)
class Folder:
    """``schema`` is what all the ``parts`` have in common, in the terms of `plain`."""

    parts: list[Part]
    schema: Any
    #: The columns that a model reads as plain numbers.
    numbers: Collection[str]

    @classmethod
    def of(
        cls, paths: Paths, needed: Collection[str] = (), numbers: Collection[str] = ()
    ) -> "Folder":
        """A key above the ``paths`` is a column only if it varies, or is ``needed``."""
        if not (found := [pair for path in listed(paths) for pair in _parts(path)]):
            raise InputError(
                f"{listed(paths)[0]} has no table in it: name a folder of Parquet files"
            )
        above = [outer for _, outer in found]
        varying = {name for name, key in above[0].items() for own in above if own.get(name) != key}
        parts = [
            part._replace(keys={k: outer[k] for k in outer if k in {*varying, *needed}} | part.keys)
            for part, outer in found
        ]
        schemas = {}
        for part in parts:
            with readable(part.name):
                declared = part.opened().schema_arrow
                schemas[part.name] = part.with_keys(empty(declared, numbers)).schema
        return cls(parts, common_schema(schemas), numbers)

    def in_pieces(self, size: int) -> "Folder":
        """With a file's row groups in parts that unpack to about so many bytes."""
        pieces: dict[tuple[int, int], list[int]] = {}
        for place, part in enumerate(self.parts):
            before = 0
            for group, own in enumerate(group_sizes(part.opened())):
                pieces.setdefault((place, before // size), []).append(group)
                before += own
        parts = [self.parts[place]._replace(groups=groups) for (place, _), groups in pieces.items()]
        return replace(self, parts=parts)

    def table(
        self,
        part: Part,
        budget: ReadBudget,
        source: Any = None,
        only: Collection[str] | None = None,
    ) -> Any:
        """With ``only``, the other columns are not read, and are null."""
        with readable(part.name, budget):
            read = from_parquet(source or part.fragment.open(), budget, part.groups, only)
            return conformed(part.with_keys(plain(*read, self.numbers)), self.schema, part.name)


def sheets(paths: Paths, reading: Reading) -> Iterator[tuple[Sheet, str]]:
    """Each file's, with its name."""
    folder = Folder.of(paths, reading.before.columns or reading.features, reading.numbers)
    reading.budget.require(sum(sum(group_sizes(part.opened())) for part in folder.parts))
    for part in folder.parts:
        source = copied(reading.budget.read(part.name))
        yield sheet_of(folder.table(part, reading.budget, source), "Parquet"), part.name
