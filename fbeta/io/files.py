"""From paths to bytes and text, with one size limit for all the files of a table."""

import hashlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from glob import glob
from importlib import import_module
from typing import BinaryIO, TypeAlias

from fbeta.errors import InputError, LimitError
from fbeta.runtime import memory
from fbeta.runtime.notices import notice

MAX_UNPACKED_BYTES = 2**31
_MEMORY_PER_FILE_BYTE = 8
MODEL_MAGIC = b"\x89FBETA\r\n"
#: These modules are imported on demand, since Python may have been built without one.
_DECOMPRESSORS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\xfd7zXZ": "lzma"}

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]


def as_list(paths: Paths) -> list[str]:
    if not (found := [paths] if isinstance(paths, str | os.PathLike) else list(paths)):
        raise InputError("the list of files is empty: name one")
    return [os.fspath(path) for path in found]


def name_of(paths: Paths) -> str:
    """Return what messages call these files."""
    first, *more = as_list(paths)
    return ("standard input" if first == "-" else first) + f" and {len(more):,} more" * bool(more)


def natural_order(name: str) -> str:
    """Return a sort key that puts part 2 before part 10."""
    return re.sub(r"\d+", lambda found: found[0].zfill(20), name)


def entries_of(folder: str) -> list[str]:
    """Return the paths in a folder, except for names that start with "." or "_"."""
    names = sorted(glob("[!._]*", root_dir=folder), key=natural_order)
    return [os.path.join(folder, name) for name in names]


def files_of(paths: Paths) -> list[str]:
    """Replace each folder by its files."""
    files: list[str] = []
    for path in as_list(paths):
        inside = entries_of(path) if os.path.isdir(path) else [path]
        if any(map(os.path.isdir, inside)):
            raise InputError(f"{path} has folders in it, and is not Parquet: name the files")
        if not inside:
            raise InputError(f"{path} is a folder without data files: name another")
        files += inside
    return files


class ReadBudget:
    """Reads a table's files within a limit on their unpacked size, and records size and hash."""

    def __init__(self, name: str) -> None:
        self.name, self.size, self.digest = name, 0, hashlib.sha256()
        self.limit = self.left = min(MAX_UNPACKED_BYTES, memory.capacity() / _MEMORY_PER_FILE_BYTE)

    def too_large(self) -> LimitError:
        return LimitError(
            f"{self.name} unpacks to more than the {self.limit / 2**30:.1f} GiB that can be read "
            "here: split it, or train on Parquet files with --scheduler"
        )

    def require(self, size: float) -> None:
        """Raise unless ``size`` more bytes fit within the limit."""
        if size > self.left:
            raise self.too_large()

    def spend(self, size: float) -> None:
        self.require(size)
        self.left -= size

    def _read_all(self, file: BinaryIO, size: int = 0) -> bytes:
        self.require(size)
        parts = list[bytes]()
        while part := file.read(max(size, 2**24)):
            parts.append(part)
            self.require(sum(map(len, parts)))
        return b"".join(parts)

    def read(self, path: str) -> bytes:
        """Return a file's bytes, decompressed."""
        name = name_of(path)
        if path == "-" and sys.stdin is None:
            raise InputError("standard input is closed: name a file")
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            raw = self._read_all(file, 0 if path == "-" else os.fstat(file.fileno()).st_size)
        self.size += len(raw)
        self.digest.update(raw)
        if kind := next((k for magic, k in _DECOMPRESSORS.items() if re.match(magic, raw)), None):
            module = import_module(kind)
            try:
                raw = self._read_all(module.open(io.BytesIO(raw)))
            except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
                raise InputError(
                    f"{name} is a damaged {kind} file ({error}): fetch it again"
                ) from None
        if raw.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{name} is an old or encrypted workbook: save it as .xlsx or CSV")
        if raw.startswith(MODEL_MAGIC):
            raise InputError(f"{name} is a model, not data: check the order of the arguments")
        self.spend(len(raw))
        return raw


def decode(
    raw: bytes, name: str, encoding: str | None, in_training: str | None = None
) -> tuple[str, str]:
    """Return the text and its encoding, which is chosen as docs/formats.md says."""
    used = encoding or json.detect_encoding(raw)
    try:
        text = raw.decode(used)
    except LookupError:
        raise InputError(f"unknown encoding {used!r}: use one such as cp1252") from None
    except UnicodeError:
        if encoding or used != "utf-8":
            raise InputError(
                f"{name} is not valid {used.removesuffix('-sig')} text: name its encoding with "
                "--encoding, or save it as CSV in UTF-8"
            ) from None
        text, used = decode(raw, name, in_training or "cp1252")
        if not in_training:
            message = f"{name} is not UTF-8, so it was read as {used}; --encoding overrides"
            notice(message, "encoding", name)
    start = text[:2000]
    if len(re.findall("[\0-\x08\x0e-\x19]", start)) > max(4, len(start) / 20):
        raise InputError(f"{name} is not a text file: save it as CSV, LIBSVM or ARFF")
    if not re.search(r"[^\s\ufeff\x1a]", text):
        raise InputError(f"{name} is empty: it needs rows of data")
    return text, used


def plain_lines(text: str) -> str:
    """End each line in a line feed, and drop the byte-order and end-of-file marks of Windows."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").removesuffix("\x1a")
