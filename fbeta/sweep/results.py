"""The results file, which gains a line as each job ends. docs/formats.md lists the columns."""

import csv
import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO, TypeAlias

from fbeta.errors import InputError
from fbeta.io.output import csv_text, unguarded
from fbeta.runtime.atomic import FileKind, replacing, require_writable
from fbeta.sweep.identity import canonical, describe

Row: TypeAlias = dict[str, Any]
VERSION = 2
#: The estimator's parameters that have a column; any others are in "other".
SETTINGS = (
    "beta",
    "C",
    "sigma",
    "threshold",
    "kernel",
    "criterion",
    "optimizer",
    "solver",
    "scale",
    "loss",
    "widths",
    "plan",
)
#: In "other", a setting's name with this suffix holds the hash of the user's own object.
VERSION_SUFFIX = " version"
_COLUMNS_BY_TYPE: list[tuple[type, str]] = [
    (int, "format"),
    (str, "job data data_hash method"),
    (float, "beta"),
    (str, " ".join(SETTINGS[1:]) + " other split"),
    (int, "seed train_rows test_rows"),
    (str, "positive_label selected_kernel selected_scale selected_plan"),
    (float, "selected_C selected_sigma selected_threshold"),
    (float, "estimated_precision estimated_recall estimated_fbeta estimated_low estimated_high"),
    (float, "test_precision test_recall test_fbeta test_brier accept_everything"),
    (int, "tp fp fn tn support_vectors evaluations iterations"),
    (float, "seconds"),
    (str, "warnings error release"),
    (float, "residual"),
    (str, "stop_reason"),
    (float, "test_average_precision"),
    (str, "selected_other"),
]
COLUMNS = {name: kind for kind, names in _COLUMNS_BY_TYPE for name in names.split()}
_HEADER = csv_text([COLUMNS]).encode()
_COLUMNS_V1 = list(COLUMNS)[: list(COLUMNS).index("error") + 1]
_HEADER_V1 = csv_text([_COLUMNS_V1]).encode()
#: A sweep that was killed may have written only the start of its header.
RESULTS = FileKind("the results of a sweep", lambda file: _HEADER.startswith(file.read(11)))


def as_row(values: Row) -> Row:
    """Fill in every column, in its own type. Line breaks go, so that one line is one row."""
    row: Row = {}
    for name, kind in COLUMNS.items():
        value = values.get(name)
        if kind is str:
            row[name] = " ".join(("" if value is None else str(value)).splitlines())[:10_000]
        else:
            row[name] = None if value in (None, "") else kind(value)
    return row


def job_key(row: Row) -> str:
    """Identify a row's job. The same settings have the same key in every release."""
    other = {k: canonical(v) for k, v in json.loads(row["other"] or "{}").items() if k != "kernel"}
    settings = [canonical(describe(row[name])) for name in SETTINGS]
    named = [row[name] for name in ("data", "data_hash", "method", "split", "seed")]
    return hashlib.sha256(json.dumps([named, settings, other]).encode()).hexdigest()[:16]


def content_key(row: Row) -> str:
    """Like `job_key`, but the same under any name or path of the data."""
    return job_key(row | {"data": ""})


def _is_measured(row: Row) -> bool:
    """Whether a finished job's row has what a comparison needs."""
    sizes = row["train_rows"], row["test_rows"]
    numbers = (
        row[name] or 0 for name in ("test_precision", "test_recall", "test_fbeta", "seconds")
    )
    return all(size and size > 0 for size in sizes) and all(map(math.isfinite, numbers))


def _parse(raw: bytes, path: Any) -> tuple[dict[str, Row], int]:
    """Return the last row of each job, and the number of bytes in complete lines."""
    lines = raw.split(b"\n")[:-1]
    if not lines and _HEADER.startswith(raw):
        return {}, 0
    if len(lines) > 1 and raw.startswith(b"format,job,"):
        version = lines[1].partition(b",")[0]
        if version.isdigit() and int(version[:9]) > VERSION:
            raise InputError(
                f"{path} has the newer results format {int(version[:9])}: upgrade fbeta"
            )
    header = lines[0].rstrip(b"\r") + b"\n" if lines else b""
    if header not in (_HEADER, _HEADER_V1):
        raise InputError(f"{path} exists, and is not the results of a sweep: name another file")
    columns = COLUMNS if header == _HEADER else _COLUMNS_V1
    rows = {}
    for number, line in enumerate(lines[1:], 2):
        try:
            for cells in filter(None, csv.reader([line.decode()])):
                values = dict(zip(columns, map(unguarded, cells), strict=True))
                row = as_row({"release": "1.0.0"} | values)  # Version 1 lacks that column.
                if not (row["error"] or _is_measured(row)):
                    raise ValueError
                rows[job_key(row)] = row
        except (ValueError, csv.Error):
            raise InputError(
                f"{path}, line {number}: this is not a row of results: delete the line, "
                "and its job will be run again"
            ) from None
    return rows, raw.rindex(b"\n") + 1


def read_results(path: str | os.PathLike[str]) -> list[Row]:
    """Read the rows of a results file, as `sweep` returns them. An incomplete line is skipped."""
    with open(path, "rb") as file:
        return list(_parse(file.read(), path)[0].values())


def _csv_bytes(rows: Iterable[Row]) -> bytes:
    return csv_text(row.values() for row in rows).encode(errors="backslashreplace")


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    """Hold a lock that ends with this process at the latest, or raise ``OSError`` if it is held."""
    if sys.platform == "win32":
        import msvcrt

        # Windows lets nobody else read a locked byte, so lock one far past the end.
        file.seek(2**31 - 2)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        yield
    else:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # Some file systems have no locks.
            pass
        try:
            yield
        finally:
            with suppress(OSError):  # Closing leaves it locked if a forked child has the file.
                fcntl.flock(file, fcntl.LOCK_UN)


class Results:
    """The finished ``rows`` by `job_key`, which are also kept in a file if ``path`` is given.

    No other sweep can write that file until ``stack`` is closed.
    """

    def __init__(self, path: Any, stack: ExitStack) -> None:
        self.path = path
        self.rows: dict[str, Row] = {}
        if path is None:
            return
        require_writable(path, RESULTS)
        self._stack = stack.enter_context(ExitStack())
        self._open()
        self._file.seek(0)
        raw = self._file.read()
        self.rows, length = _parse(raw, path)
        self._file.truncate(length)
        self._is_outdated = length > 0 and not raw.startswith(_HEADER.rstrip())
        if not length:
            self._file.write(_HEADER)
            self._file.flush()

    def _open(self) -> None:
        self._file = self._stack.enter_context(open(self.path, "a+b"))  # noqa: SIM115
        try:
            self._stack.enter_context(_locked(self._file))
        except (BlockingIOError, PermissionError):
            message = f"another sweep is writing {self.path}: wait, or use another file"
            raise InputError(message) from None

    def _upgrade(self) -> None:
        if sys.platform == "win32":  # Windows cannot replace an open file.
            self._stack.close()
        with replacing(self.path, RESULTS) as file:
            file.write(_HEADER + _csv_bytes(self.rows.values()))
        self._open()
        self._is_outdated = False

    def add(self, row: Row) -> None:
        """Write a row to disk. An older file is first rewritten with the current columns."""
        if self.path is not None:
            if self._is_outdated:
                self._upgrade()
            self._file.write(_csv_bytes([row]))
            self._file.flush()
            os.fsync(self._file.fileno())
        self.rows[job_key(row)] = row
