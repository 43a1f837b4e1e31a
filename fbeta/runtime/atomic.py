"""Writing files atomically, and never over a file of another kind."""

import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fbeta.errors import InputError

_together: ContextVar[ExitStack | None] = ContextVar("together", default=None)


class FileKind(NamedTuple):
    """What an output is called in messages, and how an existing file of that kind is recognised."""

    name: str
    recognises: Callable[[BinaryIO], bool]

    @classmethod
    def starting(cls, name: str, *starts: bytes) -> "FileKind":
        return cls(name, lambda file: file.read(max(map(len, starts))).startswith(starts))


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether the path is a pipe or a device, which is written to and never replaced."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or os.fspath(path).startswith(("/dev/std", "/dev/fd/"))


def require_writable(path: str | os.PathLike[str], kind: FileKind) -> None:
    """Refuse a place that cannot be written, or that holds a file of another kind."""
    target = Path(path).resolve()
    if is_stream(path):
        return
    if target.is_dir():
        raise InputError(f"{path} is a folder: name a file to write")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    if target.exists() and target.stat().st_size:
        with open(path, "rb") as file:
            if not kind.recognises(file):
                raise InputError(
                    f"{path} exists, and is not {kind.name}: name another file, or delete it first"
                )


@contextmanager
def together() -> Iterator[None]:
    """Put all files of this block in place when it ends, or none of them if it fails."""
    with ExitStack() as renames:
        token = _together.set(renames)
        try:
            yield
        finally:
            _together.reset(token)


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Let the block's ``finally`` clauses run before SIGTERM ends the process."""
    received = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    # Only the main thread can set a handler, and a program's own handler stays in charge.
    in_main = threading.current_thread() is threading.main_thread()
    if installed := in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if installed:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def _renamed_to(target: Path, owner_only: bool) -> Iterator[Path]:
    # tempfile is not used, since only their owner can read its files.
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    with _cleaning_up_on_sigterm():
        try:
            yield partial
            if target.exists() and not owner_only:
                shutil.copymode(target, partial)
            if target.exists() and sys.platform != "win32":
                # Set these separately, since a user who may not set the owner may set the group.
                for ids in (-1, target.stat().st_gid), (target.stat().st_uid, -1):
                    with suppress(OSError):
                        os.lchown(partial, *ids)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replacing(
    path: str | os.PathLike[str], kind: FileKind, owner_only: bool = False
) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` only if the block ends without an error."""
    require_writable(path, kind)
    if is_stream(path):
        with open(path, "ab") as file:
            yield file
        return
    mode = 0o600 if owner_only else 0o666
    try:
        with ExitStack() as rename:
            renamed = _renamed_to(Path(path).resolve(), owner_only)
            partial = (_together.get() or rename).enter_context(renamed)
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        error.filename = os.fspath(path)
        raise
