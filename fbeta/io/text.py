"""From a path to text, whatever its compression, encoding and line ends."""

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


def name_of(path: Paths) -> str:
    if not isinstance(path, str | os.PathLike):
        return name_of(path[0]) + (f" and {len(path) - 1:,} more" if len(path) > 1 else "")
    return "standard input" if path == "-" else os.fspath(path)


def _by_number(name: str) -> str:
    """So that part 2 comes before part 10."""
    return re.sub(r"\d+", lambda found: found[0].zfill(20), name)


def files_of(paths: Paths) -> list[Path]:
    """A folder stands for its files, but for those that are hidden or start with "_"."""
    found: list[Path] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        inside = (
            sorted(glob("[!._]*", root_dir=path), key=_by_number) if os.path.isdir(path) else []
        )
        if any(os.path.isdir(os.path.join(path, name)) for name in inside):
            raise InputError(
                f"{name_of(path)} has folders in it: name the files, or use --scheduler"
            )
        if os.path.isdir(path) and not inside:
            raise InputError(f"{name_of(path)} is a folder without data files: name another")
        found += [os.path.join(path, name) for name in inside] or [path]
    if not found:
        raise InputError("the list of files is empty: name one")
    return found


def most_bytes() -> float:
    """That a file may unpack to."""
    return min(MOST_BYTES, memory.capacity() / _GROWTH)


def _bounded(file: BinaryIO, name: str, size: int = 0) -> bytes:
    most = most_bytes()
    parts, seen = list[bytes](), 0
    while max(size, seen) <= most:
        if not (part := file.read(max(size, 2**24))):
            return b"".join(parts)
        parts.append(part)
        seen += len(part)
    raise LimitError(
        f"{name} holds more than the {most / 2**30:.1f} GiB of text that can be read here: "
        "split it, or pass a memory-mapped array from Python"
    )


def read_bytes(path: Path) -> bytes:
    name = name_of(path)
    if path == "-" and sys.stdin is None:
        raise InputError("standard input is closed: name a file")
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        raw = _bounded(file, name, 0 if path == "-" else os.fstat(file.fileno()).st_size)
    for module in [
        import_module(package) for start, package in _PACKED.items() if re.match(start, raw)
    ]:
        try:
            raw = _bounded(module.open(io.BytesIO(raw)), name)
        except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
            raise InputError(
                f"{name} is a damaged {module.__name__} file ({error}): fetch it again"
            ) from None
    for start, problem in _FOREIGN.items():
        if raw.startswith(start):
            raise InputError(f"{name} {problem}")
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
