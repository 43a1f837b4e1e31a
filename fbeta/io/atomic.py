"""Writing a file all or nothing."""

import glob
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
def locked(file: BinaryIO, wait: bool = False) -> Iterator[bool]:
    """Hold a lock that ends with this process at the latest. ``OSError`` if another holds it.

    It yields False on a file system that has no locks.
    """
    if sys.platform == "win32":
        import msvcrt

        # Nobody else can read a locked byte there, so it is one far past the end.
        file.seek(2**31 - 2)
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        finally:
            file.seek(0)
        yield True
    else:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            raise
        except OSError:
            held = False
        try:
            yield held
        finally:
            with suppress(OSError):  # Closing would not do, while a forked child has the file.
                fcntl.flock(file, fcntl.LOCK_UN)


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
    for old in target.parent.glob(f".{glob.escape(target.name[:100])}.{'?' * 8}.partial"):
        # A save that still runs holds its lock, or has not written anything yet.
        with suppress(OSError), open(old, "rb") as left, locked(left) as held:
            if held and (old.stat().st_size or time.time() - old.stat().st_mtime > 1):
                old.unlink()
    try:
        with open(partial, "xb") as file, locked(file, wait=True):
            yield file
            file.flush()
            os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            os.replace(partial, target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
