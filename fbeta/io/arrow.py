"""Reading Parquet and Feather files. Folders of Parquet follow the same rules on a cluster."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from fbeta.data import dates
from fbeta.data.frames import spelled
from fbeta.errors import FBetaError, InputError
from fbeta.io.files import Paths, ReadBudget, as_list, entries_of, natural_order
from fbeta.io.reading import Cells, Reading, Sheet, require_same_columns
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

#: The magic bytes of LZ4 and Zstandard. Feather writes a frame's unpacked length just before it.
_FRAME_MAGIC = b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd"
#: Copies of shorter strings cost little more than numbers, and do not count towards the limit.
_LONG_STRING_BYTES = 256
#: Hive-style partitions are folders such as year=2024.
_PARTITION = re.compile(r"/([^/=]+)=([^/]*)")
_TRAILING_PARTITIONS = re.compile(r"(/[^/=]+=[^/]*)*$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _arrow(module: str = "") -> Any:
    return import_extra(f"pyarrow{module}", "files")


@contextmanager
def _naming_errors(name: str, budget: ReadBudget | None = None) -> Iterator[None]:
    """Turn whatever Arrow raises for a bad file into an error that names the file."""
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


def _field(name: str, dtype: Any, role: str = "") -> Any:
    """``role`` is "levels" for declared categories, "key" for a partition, "nested", or ""."""
    return _arrow().field(name, dtype, metadata={"role": role})


def _role(field: Any) -> str:
    return str(field.metadata[b"role"].decode())


def _value_type(dtype: Any) -> Any:
    """Return the type of the values within a dictionary or an extension type."""
    dtype = dtype.value_type if _arrow().types.is_dictionary(dtype) else dtype
    return getattr(dtype, "storage_type", dtype)


def _is_text(dtype: Any) -> bool:
    return "string" in str(dtype) or "binary" in str(dtype)


def _is_number(dtype: Any) -> bool:
    return bool(_arrow().types.is_integer(dtype) or _arrow().types.is_floating(dtype))


def _is_nested(dtype: Any) -> bool:
    return bool(_arrow().types.is_nested(_value_type(dtype)))


def _cast(column: Any, dtype: Any) -> Any:
    """Cast a column, through text if need be. A dictionary stays one, which saves memory."""
    arrow, own = _arrow(), _value_type(column.type)
    if getattr(column.type, "value_type", column.type) == dtype:
        return column
    if _is_text(own) or not _is_text(dtype):
        with suppress(arrow.ArrowException):
            return column.cast(dtype, safe=_is_text(dtype))
    return arrow.chunked_array([cells_of(column, not arrow.types.is_duration(own))], "string")


def _frequency(field: Any) -> str | None:
    """Return the frequency of a column of pandas periods, which are stored as integers."""
    written = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    if b'"freq"' in written:
        return json.loads(written)["freq"]
    return getattr(field.type, "freq", None)


def _normalise(table: Any, declared: Any, numbers: Collection[str]) -> Any:
    """Convert bytes to text and periods to dates, and record each column's role.

    ``declared`` is the file's schema. Periods stay integers in the columns named in ``numbers``.
    """
    arrow, written = _arrow(), declared.pandas_metadata or {}
    index = written.get("index_columns", [])
    described = written.get("columns", [])
    levels = {one["name"] for one in described if one["pandas_type"] == "categorical"}
    found = []
    for field, column in zip(declared, table.columns, strict=True):
        is_levels = field.name in levels or arrow.types.is_dictionary(field.type)
        role, dtype = "levels" * is_levels, _value_type(field.type)
        if _is_nested(field.type):
            role, column = "nested", arrow.nulls(len(table))
        elif (freq := _frequency(field)) and field.name not in numbers:
            ordinals = column.cast(dtype).fill_null(-(2**63)).to_numpy()
            pandas = import_extra("pandas", "cluster")
            periods = pandas.PeriodIndex.from_ordinals(ordinals, freq=freq)
            column = arrow.array(periods.to_timestamp())
        else:
            column = _cast(column, arrow.string() if _is_text(dtype) else dtype)
        # pandas stores an unnamed index under a name such as __index_level_0__.
        if not (field.name in index and field.name.startswith("__")):
            found.append((_field(field.name, column.type, role), column))
    for own in (own for own in index if isinstance(own, dict) and own["name"] is not None):
        steps = range(own["start"], own["stop"], own["step"])  # A RangeIndex has no column.
        whole = steps if len(steps) == len(table) else [None] * len(table)
        if (name := str(own["name"])) not in declared.names:
            found.insert(0, (_field(name, arrow.int64()), arrow.array(whole, "int64")))
            index = [*index, name]
    found.sort(key=lambda pair: pair[0].name not in index)  # An index must not be the label.
    return arrow.table([column for _, column in found], schema=arrow.schema(k for k, _ in found))


def _indices(schema: Any, names: list[str]) -> list[int]:
    return [*(range(len(names)) if schema.names == names else map(schema.names.index, names))]


def _common_schema(schemas: Mapping[str, Any]) -> Any:
    """Unify the schemas of several files. Types that cannot be reconciled become text."""
    require_same_columns({file: schema.names for file, schema in schemas.items()})
    arrow, fields = _arrow(), []
    names = next(iter(schemas.values())).names
    ordered = ([schema.field(k) for k in _indices(schema, names)] for schema in schemas.values())
    for name, *own in zip(names, *ordered, strict=True):
        types = {_value_type(one.type) for one in own}
        if any(map(_is_number, types)):  # Beside numbers, a boolean is 0 or 1.
            types.discard(arrow.bool_())
        if any(map(arrow.types.is_temporal, types)):  # pandas writes an empty column as numbers.
            types = {dtype for dtype in types if not _is_number(dtype)}
        alone = [arrow.schema([(name, dtype)]) for dtype in types]
        try:
            dtype = arrow.unify_schemas(alone, promote_options="permissive").types[0]
        except arrow.ArrowException:
            dtype = arrow.string()
        fields.append(_field(name, dtype, max(map(_role, own))))
    return arrow.schema(fields)


def _conform(table: Any, schema: Any, name: str) -> Any:
    """Give a table the order of columns, the types and the roles of a `_common_schema`."""
    columns = []
    for position, field in zip(_indices(table.schema, schema.names), schema, strict=True):
        column = table.column(position)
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


def _arrow_buffer(raw: bytes) -> Any:
    """Copy bytes into Arrow's memory. Its threads abort if they free Python's memory at exit."""
    (stream := _arrow().BufferOutputStream()).write(raw)
    return stream.getvalue()


def _parquet_file(source: Any, **options: Any) -> Any:
    """Open a Parquet file, verifying any checksums."""
    # Nanoseconds would end in 2262, and databases write the year 9999 for "never".
    options |= {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}
    return _arrow(".parquet").ParquetFile(source, **options)


def _group_sizes(file: Any) -> list[int]:
    """Return a lower bound on the unpacked bytes of each of a Parquet file's row groups."""
    # Asking a damaged file about a single column's size can end the process.
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    return [8 * group.num_rows * group.num_columns + group.total_byte_size for group in groups]


def _checked(table: Any, budget: ReadBudget) -> Any:
    """Validate a table, and charge the budget for each use of a dictionary's long strings."""
    table.validate(full=True)  # Otherwise a damaged offset would be followed.
    compute = _arrow(".compute")
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        values = getattr(chunk, "dictionary", None)
        if values is not None and str(values.type).endswith(("string", "binary")):
            lengths = compute.binary_length(values).take(chunk.indices)
            long = lengths.filter(compute.greater(lengths, _LONG_STRING_BYTES))
            budget.spend(compute.sum(long).as_py() or 0)
    return table


def _from_parquet(
    source: Any, budget: ReadBudget, groups: list[int] | None, only: Collection[str] | None
) -> tuple[Any, Any]:
    """Return some row groups and the file's schema. Columns not in ``only`` are left null."""
    file = _parquet_file(source)
    declared, sizes = file.schema_arrow, _group_sizes(file)
    groups = list(range(len(sizes))) if groups is None else groups
    budget.spend(sum(sizes[group] for group in groups))
    # Nested columns are never used, and the metadata does not bound their size.
    unread = [
        k
        for k, field in enumerate(declared)
        if _is_nested(field.type) or (only is not None and field.name not in only)
    ]
    wanted = [name for k, name in enumerate(declared.names) if k not in unread] if unread else None
    texts = [one.name for one in declared if _is_text(one.type) and not _is_nested(one.type)]
    try:
        table = _parquet_file(source, read_dictionary=texts).read_row_groups(groups, wanted)
    except (OSError, _arrow().ArrowNotImplementedError):
        # Delta-encoded texts make no dictionary, and their size shows only as they are read.
        batches = []
        for batch in file.iter_batches(_LONG_STRING_BYTES, groups, wanted):
            budget.spend(batch.nbytes)
            batches.append(batch)
        table = _arrow().Table.from_batches(batches).combine_chunks()
    for k in unread:
        dtype = None if _is_nested(declared.types[k]) else _value_type(declared.types[k])
        table = table.add_column(k, declared.names[k], _arrow().nulls(len(table), dtype))
    if table.column_names != declared.names:
        raise ValueError("its columns are not those that it declares")
    return _checked(table, budget), declared


def _from_feather(source: Any, budget: ReadBudget) -> tuple[Any, Any]:
    words = np.frombuffer(source, "<u8", len(source) // 8)
    magic = np.frombuffer(b"".join(_FRAME_MAGIC), "<u4")
    lengths = words[:-1][np.isin(words.view("<u4")[2::2], magic)]
    budget.spend(int(lengths[lengths < 2**40].sum()))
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
    """Return a numeric column as floats, unless ``as_text``, and any other as strings."""
    kinds, dtype = _arrow().types, column.type
    if not as_text and _is_number(dtype):
        values = np.asarray(column).astype(float)
        if not (np.abs(values) > LARGEST).any():  # Otherwise parsing the text names the bad row.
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
    """Say why a column of dates or times cannot be used, if Python cannot hold its extremes."""
    arrow, dtype = _arrow(), _value_type(column.type)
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
    """Wrap a table that went through `_normalise`."""
    roles, types = [*map(_role, table.schema)], [*map(_value_type, table.schema.types)]
    faults = {k: fault for k, column in enumerate(table.columns) if (fault := time_fault(column))}
    unread = [k for k, role in enumerate(roles) if role == "nested"]
    if nested := listing([table.column_names[k] for k in unread]):
        notice(f"left out {nested}, whose values are nested: give each its own column")

    def read(as_text: set[int]) -> Cells:
        with _naming_errors(f"this {description} file"):
            columns = [
                [""] * len(table) if k in faults else cells_of(column, k in as_text)
                for k, column in enumerate(table.columns)
            ]
        return columns, range(1, len(table) + 1)

    sheet = Sheet(description, table.column_names, True, read, "", ignored=unread)
    sheet.faults = faults | dict.fromkeys(unread, "holds nested values: give each its own column")
    sheet.partition_keys = [k for k, role in enumerate(roles) if role == "key"]
    sheet.arrow_types = {k: dtype for k, dtype in enumerate(types) if k not in sheet.partition_keys}
    sheet.decimals = {k: "." for k, dtype in enumerate(types) if not _is_text(dtype)}
    for k, (role, dtype) in enumerate(zip(roles, types, strict=True)):
        if role == "levels":
            sheet.kinds[k] = "levels"
        elif str(dtype).startswith(("date", "timestamp")):
            sheet.kinds[k], sheet.dates[k] = "date", dates.ISO
    return sheet


def open_sheet(raw: bytes, reading: Reading, format: str) -> Sheet:
    """Open a Feather file, or a Parquet file that was compressed or piped."""
    with _naming_errors(reading.name, reading.budget):
        if format == "parquet":
            table, declared = _from_parquet(_arrow_buffer(raw), reading.budget, None, None)
        else:
            table, declared = _from_feather(_arrow_buffer(raw), reading.budget)
        table = _normalise(table, declared, reading.numeric_names)
    return sheet_of(table, format.title())


def is_parquet(paths: Paths) -> bool:
    """Whether each path is a Parquet file, or a folder that has one."""

    def has_magic(path: str) -> bool:
        if not os.path.isfile(path):
            return os.path.isdir(path) and any(map(has_magic, entries_of(path)))
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"

    return all(map(has_magic, as_list(paths)))


class Part(NamedTuple):
    """A file, or some of its row ``groups``. The ``keys`` come from folders like year=2024."""

    name: str
    fragment: Any
    keys: dict[str, str | None]
    groups: list[int] | None = None

    def opened(self) -> Any:
        with _naming_errors(self.name):
            return _parquet_file(self.fragment.open())

    def with_keys(self, table: Any) -> Any:
        table = table.drop_columns([name for name in self.keys if name in table.column_names])
        for name, key in reversed(self.keys.items()):
            column = _arrow().repeat(_arrow().scalar(key, "string"), len(table))
            table = table.add_column(0, _field(name, column.type, "key"), column)
        return table


def _keys(folders: str) -> dict[str, str | None]:
    pairs = _PARTITION.findall(folders)
    return {unquote(name): None if key == _NULL_PARTITION else unquote(key) for name, key in pairs}


def _table_format(filesystem: Any, folder: PurePosixPath) -> str | None:
    """Name the table format, if any, that keeps a log of deleted rows in or beside a folder."""
    fs = _arrow(".fs")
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
    """Yield each file with its partition keys below ``path``, and the keys in ``path`` itself."""
    source = path if "://" in path else os.path.abspath(path)
    with _naming_errors(path):
        dataset = _arrow(".dataset").dataset(source, _arrow().schema([]), "parquet")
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
    for fragment in sorted(dataset.get_fragments(), key=lambda one: natural_order(one.path)):
        inner = fragment.path.removeprefix(root)
        (outer, *_) = (
            k[0] for k in _TRAILING_PARTITIONS.finditer(root if inner else os.path.dirname(root))
        )
        keys = _keys(inner.rpartition("/")[0])
        yield Part(path.rstrip("/") + inner, fragment, keys), _keys(outer)


@dataclass(frozen=True)
class Folder:
    """Parquet files that make one table, with the ``schema`` that is common to all of them."""

    parts: list[Part]
    schema: Any
    #: The columns that a model reads as plain numbers.
    numbers: Collection[str]

    @classmethod
    def of(
        cls, paths: Paths, needed: Collection[str] = (), numbers: Collection[str] = ()
    ) -> "Folder":
        """Read the schemas. A key in ``paths`` is a column only if it varies, or is ``needed``."""
        if not (found := [pair for path in as_list(paths) for pair in _parts(path)]):
            raise InputError(
                f"{as_list(paths)[0]} has no table in it: name a folder of Parquet files"
            )
        above = [outer for _, outer in found]
        varying = {name for name, key in above[0].items() for own in above if own.get(name) != key}
        parts = [
            part._replace(keys={k: outer[k] for k in outer if k in {*varying, *needed}} | part.keys)
            for part, outer in found
        ]
        schemas = {}
        for part in parts:
            with _naming_errors(part.name):
                declared = part.opened().schema_arrow
                no_rows = [_arrow().chunked_array([], field.type) for field in declared]
                empty = _normalise(_arrow().table(no_rows, schema=declared), declared, numbers)
                schemas[part.name] = part.with_keys(empty).schema
        return cls(parts, _common_schema(schemas), numbers)

    def in_pieces(self, size: int) -> "Folder":
        """Split each file, between row groups, into parts that unpack to about ``size`` bytes."""
        pieces: dict[tuple[int, int], list[int]] = {}
        for position, part in enumerate(self.parts):
            before = 0
            for group, own in enumerate(_group_sizes(part.opened())):
                pieces.setdefault((position, before // size), []).append(group)
                before += own
        parts = [
            self.parts[position]._replace(groups=groups) for (position, _), groups in pieces.items()
        ]
        return replace(self, parts=parts)

    def table(
        self,
        part: Part,
        budget: ReadBudget,
        source: Any = None,
        only: Collection[str] | None = None,
    ) -> Any:
        """Read one part. With ``only``, the other columns are not read, and are null."""
        with _naming_errors(part.name, budget):
            read = _from_parquet(source or part.fragment.open(), budget, part.groups, only)
            return _conform(part.with_keys(_normalise(*read, self.numbers)), self.schema, part.name)


def open_parquet(paths: Paths, reading: Reading) -> Iterator[tuple[Sheet, str]]:
    """Yield each file's table and name."""
    needed = (reading.training.columns or reading.like.features) if reading.like else ()
    folder = Folder.of(paths, needed, reading.numeric_names)
    reading.budget.require(sum(sum(_group_sizes(part.opened())) for part in folder.parts))
    for part in folder.parts:
        source = _arrow_buffer(reading.budget.read(part.name))
        yield sheet_of(folder.table(part, reading.budget, source), "Parquet"), part.name
