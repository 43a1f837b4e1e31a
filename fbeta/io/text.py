"""From a path to text, whatever its compression, encoding and line ends."""

import io
import json
import os
import re
import sys
import zlib
from contextlib import nullcontext
from importlib import import_module
from typing import BinaryIO

from fbeta.errors import InputError, LimitError
from fbeta.runtime import memory
from fbeta.runtime.notices import notice

MOST_BYTES = 2**31
MODEL_MAGIC = b"\x89FBETA\r\n"
#: Reading takes up to so many times a file's size in memory.
_GROWTH = 8
_WORKBOOK = "is a workbook or a zip archive: save the sheet as CSV, or unpack the archive"
#: By name, since Python may have been built without one.
_PACKED = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\xfd7zXZ": "lzma"}
_FOREIGN = {
    b"PK\x03\x04": _WORKBOOK,
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"PAR1\x15": "is a Parquet file: save it as CSV",
    MODEL_MAGIC: "is a model, not data: check the order of the arguments",
}


def name_of(path: str | os.PathLike[str]) -> str:
    return "standard input" if path == "-" else os.fspath(path)


def _bounded(file: BinaryIO, name: str, size: int = 0) -> bytes:
    most = min(MOST_BYTES, memory.capacity() / _GROWTH)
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


def _bytes(path: str | os.PathLike[str]) -> bytes:
    name = name_of(path)
    if path == "-" and sys.stdin is None:
        raise InputError("standard input is closed: name a file")
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        raw = _bounded(file, name, 0 if path == "-" else os.fstat(file.fileno()).st_size)
    for module in [import_module(own) for start, own in _PACKED.items() if re.match(start, raw)]:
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


def read_text(path: str | os.PathLike[str], encoding: str | None) -> str:
    """The file's text, with every line ending in a line feed."""
    name, raw = name_of(path), _bytes(path)
    found = encoding or json.detect_encoding(raw).removesuffix("-sig")
    for attempt in [found, "cp1252", "latin-1"] if found == "utf-8" and not encoding else [found]:
        try:
            text = raw.decode(attempt)
            break
        except LookupError:
            raise InputError(f"unknown encoding {attempt!r}: use one such as cp1252") from None
        except UnicodeError:
            continue
    else:
        raise InputError(f"{name} is not valid {attempt} text: name its encoding with --encoding")
    if not encoding and attempt in ("cp1252", "latin-1"):
        notice(f"{name} is not UTF-8, so it was read as {attempt}; --encoding overrides")
    if sum(c < "\t" or "\r" < c < "\x1a" for c in text[:2000]) > max(4, len(text[:2000]) / 20):
        raise InputError(f"{name} is not a text file: save it as CSV, LIBSVM or ARFF")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise InputError(f"{name} is empty: it needs rows of data")
    return text
