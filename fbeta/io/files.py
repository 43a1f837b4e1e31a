"""From paths to bytes, whatever their compression, within one limit for a whole table."""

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

MOST_BYTES = 2**31
MODEL_MAGIC = b"\x89FBETA\r\n"
#: Reading takes up to so many times a file's size in memory.
_GROWTH = 8
#: By name, since Python may have been built without one.
_PACKED = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\xfd7zXZ": "lzma"}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "is an old or encrypted workbook: save it as .xlsx or CSV",
    MODEL_MAGIC: "is a model, not data: check the order of the arguments",
}

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]


def listed(paths: Paths) -> list[str]:
    if not (found := [paths] if isinstance(paths, str | os.PathLike) else list(paths)):
        raise InputError("the list of files is empty: name one")
    return [os.fspath(path) for path in found]


def name_of(paths: Paths) -> str:
    first, *more = listed(paths)
    return ("standard input" if first == "-" else first) + f" and {len(more):,} more" * bool(more)


def by_number(name: str) -> str:
    """So that part 2 comes before part 10."""
    return re.sub(r"\d+", lambda found: found[0].zfill(20), name)


def files_of(paths: Paths) -> list[str]:
    """A folder stands for its files, but for those that are hidden or start with "_"."""
    found: list[str] = []
    for path in listed(paths):
        inside = glob("[!._]*", root_dir=path) if os.path.isdir(path) else []
        inside = [os.path.join(path, name) for name in sorted(inside, key=by_number)]
        if any(map(os.path.isdir, inside)):
            raise InputError(f"{path} has folders in it, and is not Parquet: name the files")
        if os.path.isdir(path) and not inside:
            raise InputError(f"{path} is a folder without data files: name another")
        found += inside or [path]
    return found


class ReadBudget:
    """The size and hash of a table's files, and the room that is left for what they unpack to."""

    def __init__(self, name: str) -> None:
        self.name, self.size, self.digest = name, 0, hashlib.sha256()
        self.most = self.room = min(MOST_BYTES, memory.capacity() / _GROWTH)

    def too_large(self) -> LimitError:
        return LimitError(
            f"{self.name} unpacks to more than the {self.most / 2**30:.1f} GiB that can be read "
            "here: split it, or train on Parquet files with --scheduler"
        )

    def require(self, size: float) -> None:
        """Refuse so many more bytes, if there is no room for them."""
        if size > self.room:
            raise self.too_large()

    def take(self, size: float) -> None:
        self.require(size)
        self.room -= size

    def _whole(self, file: BinaryIO, size: int = 0) -> bytes:
        self.require(size)
        parts = list[bytes]()
        while part := file.read(max(size, 2**24)):
            parts.append(part)
            self.require(sum(map(len, parts)))
        return b"".join(parts)

    def read(self, path: str) -> bytes:
        name = name_of(path)
        if path == "-" and sys.stdin is None:
            raise InputError("standard input is closed: name a file")
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            raw = self._whole(file, 0 if path == "-" else os.fstat(file.fileno()).st_size)
        self.size += len(raw)
        self.digest.update(raw)
        for module in [import_module(k) for start, k in _PACKED.items() if re.match(start, raw)]:
            try:
                raw = self._whole(module.open(io.BytesIO(raw)))
            except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
                raise InputError(
                    f"{name} is a damaged {module.__name__} file ({error}): fetch it again"
                ) from None
        for start, problem in _FOREIGN.items():
            if raw.startswith(start):
                raise InputError(f"{name} {problem}")
        self.take(len(raw))
        return raw


def decoded(raw: bytes, name: str, encoding: str | None, usual: str | None = None) -> str:
    """With every line ending in a line feed. The ``usual`` encoding is for what is not Unicode."""
    found = encoding or json.detect_encoding(raw).removesuffix("-sig")
    for attempt in (
        [found, *([usual] if usual else ["cp1252", "latin-1"])]
        if found == "utf-8" and not encoding
        else [found]
    ):
        try:
            text = raw.decode(attempt)
            break
        except LookupError:
            raise InputError(f"unknown encoding {attempt!r}: use one such as cp1252") from None
        except UnicodeError:
            continue
    else:
        raise InputError(f"{name} is not valid {attempt} text: name its encoding with --encoding")
    if not (encoding or usual) and attempt in ("cp1252", "latin-1"):
        notice(
            f"{name} is not UTF-8, so it was read as {attempt}; --encoding overrides",
            "encoding",
            name,
        )
    if sum(c < "\t" or "\r" < c < "\x1a" for c in text[:2000]) > max(4, len(text[:2000]) / 20):
        raise InputError(f"{name} is not a text file: save it as CSV, LIBSVM or ARFF")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise InputError(f"{name} is empty: it needs rows of data")
    return text
