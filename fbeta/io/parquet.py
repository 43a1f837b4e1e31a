"""A folder of Parquet files as one table, by the same rules here and on a cluster."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import iglob
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from fbeta.errors import InputError
from fbeta.io import arrow
from fbeta.io.files import Intake, Paths, by_number, listed
from fbeta.io.reading import Reading
from fbeta.io.sheet import Sheet
from fbeta.runtime.checks import import_extra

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
        with arrow.readable(self.name):
            return arrow.opened(self.fragment.open())

    def with_keys(self, table: Any) -> Any:
        pyarrow = import_extra("pyarrow", "files")
        table = table.drop_columns([name for name in self.keys if name in table.column_names])
        for name, key in reversed(self.keys.items()):
            column = pyarrow.repeat(pyarrow.scalar(key, "string"), len(table))
            table = table.add_column(0, arrow.field_of(name, column.type, "key"), column)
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
    with arrow.readable(path):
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
    """``schema`` is what all the ``parts`` have in common, in the terms of `arrow.plain`."""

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
            with arrow.readable(part.name):
                declared = part.opened().schema_arrow
                schemas[part.name] = part.with_keys(arrow.empty(declared, numbers)).schema
        return cls(parts, arrow.common_schema(schemas), numbers)

    def in_pieces(self, size: int) -> "Folder":
        """With a file's row groups in parts that unpack to about so many bytes."""
        pieces: dict[tuple[int, int], list[int]] = {}
        for place, part in enumerate(self.parts):
            before = 0
            for group, own in enumerate(arrow.group_sizes(part.opened())):
                pieces.setdefault((place, before // size), []).append(group)
                before += own
        parts = [self.parts[place]._replace(groups=groups) for (place, _), groups in pieces.items()]
        return replace(self, parts=parts)

    def table(
        self, part: Part, intake: Intake, source: Any = None, only: Collection[str] | None = None
    ) -> Any:
        """With ``only``, the other columns are not read, and are null."""
        with arrow.readable(part.name, intake):
            read = arrow.from_parquet(source or part.fragment.open(), intake, part.groups, only)
            return arrow.conformed(
                part.with_keys(arrow.plain(*read, self.numbers)), self.schema, part.name
            )


def sheets(paths: Paths, reading: Reading) -> Iterator[tuple[Sheet, str]]:
    """Each file's, with its name."""
    folder = Folder.of(paths, reading.before.columns or reading.features, reading.numbers)
    reading.intake.require(sum(sum(arrow.group_sizes(part.opened())) for part in folder.parts))
    for part in folder.parts:
        source = arrow.copied(reading.intake.read(part.name))
        yield arrow.sheet_of(folder.table(part, reading.intake, source), "Parquet"), part.name
