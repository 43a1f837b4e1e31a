"""Writing a file all or nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fbeta.errors import InputError


def require_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a place that cannot be written, before the work whose result would go there."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder: name a file to write")
    if not target.exists() and not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` only if the block ends without an error."""
    require_writable(path)
    stream = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    if stream or (Path(path).exists() and not Path(path).is_file()):  # These are never replaced.
        with open(path, "ab") as file:
            yield file
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
