"""The results file: one line a job, appended as each ends. docs/formats.md lists the columns."""

import csv
import hashlib
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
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
#: In "other", a setting's name with this ending holds the version of the caller's own part.
VERSIONED = " version"
_KINDS: list[tuple[type, str]] = [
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
COLUMNS = {name: kind for kind, names in _KINDS for name in names.split()}
_HEADER = csv_text([COLUMNS]).encode()
#: By header: its columns, and what its rows imply. Version 1 ended at "error".
_OLD = list(COLUMNS)[: list(COLUMNS).index("error") + 1]
_VERSIONS = {_HEADER: (list(COLUMNS), {}), csv_text([_OLD]).encode(): (_OLD, {"release": "1.0.0"})}
#: A header that is cut short is a sweep's too.
RESULTS = FileKind("the results of a sweep", lambda file: _HEADER.startswith(file.read(11)))


def as_row(values: Row) -> Row:
    """Every column, in its own type. Text is put on one line, so that a line is a row."""
    row: Row = {}
    for name, kind in COLUMNS.items():
        value = values.get(name)
        if kind is str:
            row[name] = " ".join(("" if value is None else str(value)).splitlines())[:10_000]
        else:
            row[name] = None if value in (None, "") else kind(value)
    return row


def key_of(row: Row) -> str:
    """The job that a row is of. Rows of any release have the same key for the same settings."""
    other = {k: canonical(v) for k, v in json.loads(row["other"] or "{}").items() if k != "kernel"}
    settings = [canonical(describe(row[name])) for name in SETTINGS]
    named = [row[name] for name in ("data", "data_hash", "method", "split", "seed")]
    return hashlib.sha256(json.dumps([named, settings, other]).encode()).hexdigest()[:16]


def work_of(row: Row) -> str:
    """As `key_of`, under whatever name or path the data were given."""
    return key_of(row | {"data": ""})


def _is_measured(row: Row) -> bool:
    """Whether a finished job's row has what a comparison needs."""
    sizes = row["train_rows"], row["test_rows"]
    numbers = (
        row[name] or 0 for name in ("test_precision", "test_recall", "test_fbeta", "seconds")
    )
    return all(size and size > 0 for size in sizes) and all(map(math.isfinite, numbers))


def _parse(raw: bytes, path: Any) -> tuple[dict[str, Row], int]:
    """The last row of each job, and the length of the whole lines."""
    lines = raw.split(b"\n")[:-1]
    if not lines and _HEADER.startswith(raw):
        return {}, 0
    if len(lines) > 1 and raw.startswith(b"format,job,"):
        version = lines[1].partition(b",")[0]
        if version.isdigit() and int(version[:9]) > VERSION:
            raise InputError(
                f"{path} has the newer results format {int(version[:9])}: upgrade fbeta"
            )
    if not lines or (header := lines[0].rstrip(b"\r") + b"\n") not in _VERSIONS:
        raise InputError(f"{path} exists, and is not the results of a sweep: name another file")
    rows, (columns, implied) = {}, _VERSIONS[header]
    for number, line in enumerate(lines[1:], 2):
        try:
            for cells in filter(None, csv.reader([line.decode()])):
                row = as_row(dict(zip(columns, map(unguarded, cells), strict=True)) | implied)
                if not (row["error"] or _is_measured(row)):
                    raise ValueError
                rows[key_of(row)] = row
        except (ValueError, csv.Error):
            raise InputError(
                f"{path}, line {number}: this is not a row of results: delete the line, "
                "and its job will be run again"
            ) from None
    return rows, raw.rindex(b"\n") + 1


def read_results(path: str | os.PathLike[str]) -> list[Row]:
    """The rows of a results file, as `sweep` returns them. A last line cut short is left out."""
    with open(path, "rb") as file:
        return list(_parse(file.read(), path)[0].values())


def _lines(rows: Iterable[Row]) -> bytes:
    return csv_text(row.values() for row in rows).encode(errors="backslashreplace")


class Results:
    """The ``rows`` so far by job, and what gives the file that they are also written to, if any."""

    def __init__(self, rows: dict[str, Row], output: Callable[[], BinaryIO] | None) -> None:
        self.rows, self.output = rows, output and cache(output)

    def add(self, row: Row) -> None:
        if self.output is not None:
            (file := self.output()).write(_lines([row]))
            file.flush()
            os.fsync(file.fileno())
        self.rows[key_of(row)] = row


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
    """Hold a lock that ends with this process at the latest. ``OSError`` if another holds it."""
    if sys.platform == "win32":
        import msvcrt

        # Nobody else can read a locked byte there, so it is one far past the end.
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
            with suppress(OSError):  # Closing would not do, while a forked child has the file.
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def opened(path: str | os.PathLike[str] | None) -> Iterator[Results]:
    """The results at ``path``, which no other sweep may write meanwhile."""
    if path is None:
        yield Results({}, None)
        return
    require_writable(path, RESULTS)
    with ExitStack() as stack:

        def take() -> BinaryIO:
            file = stack.enter_context(open(path, "a+b"))
            try:
                stack.enter_context(_locked(file))
            except (BlockingIOError, PermissionError):
                raise InputError(
                    f"another sweep is writing {path}: wait, or use another file"
                ) from None
            file.seek(0)
            return file

        file = take()
        rows, length = _parse(raw := file.read(), path)
        file.truncate(length)
        if not length:
            file.write(_HEADER)
            file.flush()

        def output() -> BinaryIO:
            """The file, brought to the newest version once there is something to add."""
            if not length or raw.startswith(_HEADER[:-1]):
                return file
            if sys.platform == "win32":  # It cannot replace an open file.
                stack.close()
            with replacing(path, RESULTS) as newer:
                newer.write(_HEADER + _lines(rows.values()))
            return take()

        yield Results(rows, output)
