"""The bytes of a model file: a record of plain values and arrays. See docs/formats.md."""

import hashlib
import json
import math
import os
import struct
import zlib
from typing import Any

import numpy as np

from fbeta.errors import InputError, LimitError
from fbeta.io.files import MAX_UNPACKED_BYTES, MODEL_MAGIC
from fbeta.runtime.atomic import FileKind, replacing

MODEL = FileKind.starting("a model", MODEL_MAGIC)
_MAX_HEADER_BYTES = 2**28
#: The magic bytes, the format version and the length of the header.
_PREFIX = struct.Struct("<8sII")
#: An array is stored as the first type that loses nothing, and read as the last.
_DTYPES = {"f": ("<f2", "<f4", "<f8"), "i": ("<i2", "<i4", "<i8"), "b": ("|b1",)}
_READ_AS = {dtype: dtypes[-1] for dtypes in _DTYPES.values() for dtype in dtypes}
_DIGEST_BYTES = hashlib.sha256().digest_size
#: A larger file is compressed less well, since the usual level would take seconds.
_LARGE_FILE_BYTES = 2**25


def write(
    path: str | os.PathLike[str], version: int, record: Any, owner_only: bool = False
) -> None:
    """Store a record of dicts, lists, strings, finite numbers and arrays."""
    arrays: list[Any] = []

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"{value!r} cannot be stored in a model file: use text or numbers")
        with np.errstate(all="ignore"):
            kinds = _DTYPES[value.dtype.kind]
            dtype = next(k for k in kinds if np.array_equal(value.astype(k), value, equal_nan=True))
        start = sum(array.nbytes for array in arrays)
        arrays.append(np.ascontiguousarray(value, dtype).reshape(-1))
        return {"$array": dtype, "shape": value.shape, "start": start}

    header = json.dumps(record, default=describe, allow_nan=False).encode()
    size = _PREFIX.size + len(header) + sum(array.nbytes for array in arrays) + _DIGEST_BYTES
    if size > MAX_UNPACKED_BYTES or len(header) > _MAX_HEADER_BYTES:
        raise LimitError(
            f"the model takes {size / 2**30:.1f} GiB, and a model file holds at most 2: "
            'use plan="low_rank", or fewer features'
        )
    digest = hashlib.sha256()
    packer = zlib.compressobj(6 if size < _LARGE_FILE_BYTES else 1)
    packed = [*map(packer.compress, (header, *arrays)), packer.flush()]
    with replacing(path, MODEL, owner_only) as file:
        for part in (_PREFIX.pack(MODEL_MAGIC, version, len(header)), *packed):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def read(path: str | os.PathLike[str], newest: int) -> tuple[int, Any]:
    """Return a file's version and record. A bad header raises whichever error it causes."""
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(MODEL_MAGIC):
            raise InputError(f"{path} is not an fbeta model: make one with save or fbeta train -o")
        size = os.fstat(file.fileno()).st_size
        if size > MAX_UNPACKED_BYTES:
            raise LimitError(f"{path} is larger than the 2 GiB that a model file may be")
        _, version, header_size = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
        if version > newest:
            raise InputError(
                f"{path} has the newer model format {version}, and this fbeta reads up to "
                f"{newest}: upgrade fbeta"
            )
        body = memoryview(file.read())
    digest = hashlib.sha256(prefix)
    digest.update(body[:-_DIGEST_BYTES])
    if digest.digest() != body[-_DIGEST_BYTES:] or header_size > _MAX_HEADER_BYTES:
        raise InputError(f"{path} is damaged or truncated: copy or train the model again")
    body = body[:-_DIGEST_BYTES] if version == 1 else _unpacked(body[:-_DIGEST_BYTES])
    data = body[header_size:]
    unread = len(data)

    def restore(entry: dict[str, Any]) -> Any:
        nonlocal unread
        if "$array" not in entry:
            return entry
        count = math.prod(map(int, entry["shape"]))
        if entry["$array"] not in _READ_AS or count < 0:
            raise ValueError("an array has an unknown type or shape")
        array = np.frombuffer(data, entry["$array"], count, entry["start"])
        if (unread := unread - array.nbytes) < 0:
            raise ValueError("arrays overlap")
        return array.reshape(entry["shape"]).astype(_READ_AS[entry["$array"]])

    return version, json.loads(bytes(body[:header_size]), object_hook=restore)


def _unpacked(packed: memoryview) -> memoryview:
    try:
        return memoryview(zlib.decompressobj().decompress(packed, MAX_UNPACKED_BYTES))
    except zlib.error as error:
        raise ValueError(error) from None
