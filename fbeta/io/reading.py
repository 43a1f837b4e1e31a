"""The state of reading one file, and its result."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from fbeta.data.table import Layout, Origin
from fbeta.errors import InputError
from fbeta.io import targets
from fbeta.io.files import ReadBudget
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice


@dataclass(frozen=True, eq=False)
class Data:
    """What was read.

    Attributes
    ----------
    X : Table or scipy.sparse.csr_array
        For ``fit`` and ``predict``. ``X[rows]`` selects rows; ``numpy.asarray`` takes a Table.
    y : ndarray or None
        Integers if every label is one, else text; a 0/1 matrix for several labels a row.
    groups, times, weights : ndarray or None
    carried : dict
        The text of each column in ``carry``.
    description : str
        The format that was recognised.
    lines : sequence of int
        Each row's line in the file.
    """

    X: Any
    y: Any
    groups: Array | None
    description: str
    lines: Sequence[int] = field(repr=False)
    carried: dict[str, list[str]] = field(default_factory=dict)
    times: Array | None = field(default=None, repr=False)
    weights: Array | None = field(default=None, repr=False)
    #: Whether the times are seconds since 1970.
    dated: bool = field(default=False, repr=False)
    #: The Arrow type of each carried column that has one.
    types: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Reading:
    """A file's name, and what the caller said of it."""

    name: str
    budget: ReadBudget
    like: Layout | None = None
    date_format: str | None = None
    encoding: str | None = None
    unlabelled: str | None = None
    header: bool | None = None
    sheet: str | None = None
    every_row: bool = False

    @property
    def before(self) -> Origin:
        """How the training file was read, if this one is read ``like`` it."""
        return self.like.origin if self.like else Origin()

    @property
    def features(self) -> Collection[str]:
        return self.like.features if self.like else ()

    @property
    def numbers(self) -> Collection[str]:
        """The columns that the model takes as numbers, and not as dates."""
        return self.like.numbers.difference(self.like.dates) if self.like else ()

    def origin(self, *fields: Any, **named: Any) -> Origin:
        name, digest = os.path.basename(os.path.normpath(self.name)), self.budget.digest.hexdigest()
        return replace(Origin(*fields, **named), name=name, size=self.budget.size, sha256=digest)

    def labelled(
        self, columns: Sequence[Sequence[str]], lines: Sequence[int], declared: bool = False
    ) -> Array:
        """A mask of the rows that have every label."""
        keep = np.ones(len(lines), dtype=bool)
        classes = None if declared else self.like.classes if self.like else ()
        if len(columns) == 1 and not (declared or self.like):
            targets.require_unambiguous_missing(Counter(columns[0]), self.unlabelled, self.name)
        for column in columns:
            keep &= targets.has_label(column, classes, self.unlabelled)
        if not keep.any():
            problem = "no row with a label: check --label" if len(lines) else "no rows of data"
            raise InputError(f"{self.name} has {problem}")
        if len(skipped := np.flatnonzero(~keep)):
            notice(
                f"{self.name}: skipped {len(skipped)} row(s) without a label, on line(s) "
                + listing([lines[row] for row in skipped.tolist()], 5)
            )
        return keep


#: Each column as floats or as its cells' text, and each row's line in the file.
Cells = tuple[list[Any], Sequence[int]]


@dataclass
class Sheet:
    """A table whose columns are known, but whose rows are not yet read."""

    description: str
    names: list[str]
    named: bool
    #: Given the columns that must stay text. It may return any of the others as floats.
    read: Callable[[set[int]], Cells]
    delimiter: str = ","
    #: What the file itself declares, by column: kinds as `typed` takes them, and dates' formats.
    kinds: dict[int, str] = field(default_factory=dict)
    dates: dict[int, str] = field(default_factory=dict)
    label: list[int] = field(default_factory=list)
    ignored: list[int] = field(default_factory=list)
    #: The columns that only a folder's name holds.
    keys: list[int] = field(default_factory=list)
    #: The decimal mark of columns whose text is our own spelling of numbers, and Arrow's types.
    decimals: dict[int, str] = field(default_factory=dict)
    types: dict[int, Any] = field(default_factory=dict)
    #: Why a column cannot be used, once it has been read.
    faults: dict[int, str] = field(default_factory=dict)
    #: In a workbook, unless it is the first.
    title: str | None = None


def kept(columns: list[Any], lines: Sequence[int], keep: Array) -> Cells:
    """The rows of a mask."""
    if keep.all():
        return columns, lines
    some = [own[keep] if isinstance(own, np.ndarray) else [*compress(own, keep)] for own in columns]
    return some, [*compress(lines, keep)]


def require_same_columns(names: Mapping[str, Sequence[str]]) -> None:
    """``names`` are by file."""
    (first, usual), *others = names.items()
    for file, own in others:
        if odd := set(own) ^ set(usual):
            raise InputError(
                f"{file} and {first} differ in the column(s) {listing(sorted(odd))}: "
                "give only the parts of one table"
            )


def with_own_names(sheet: Sheet, file: str, like: Layout | None) -> Sheet:
    """A name that comes again gets a number, unless a model could then take the wrong column."""
    single = {k for k in like.features if f"{k}.1" not in like.origin.columns} if like else ()
    seen, renamed = Counter[str](), []
    for place, name in enumerate(sheet.names):
        while sheet.names[place] in seen and name not in single:
            seen[name] += 1
            sheet.names[place] = f"{name}.{seen[name]}"
        seen[sheet.names[place]] = 0
        if sheet.names[place] != name:
            renamed.append(sheet.names[place])
    if renamed:
        notice(
            f"{file} repeats a column's name, so the later ones are called {listing(renamed)}",
            "repeated names",
            file,
        )
    return sheet


class _Line(int):
    """A line's number, which names its file in a message."""

    file = ""

    def __repr__(self) -> str:
        return f"{int(self)} of {self.file}"


def joined(sheets: Sequence[Sheet], files: Sequence[str]) -> Sheet:
    """One table, from parts that have the same columns in any order."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    for sheet, file in zip(sheets, files, strict=True):
        if sheet.delimiter != first.delimiter:
            raise InputError(f"{file} and {files[0]} are written differently: save them alike")
    require_same_columns({file: sheet.names for file, sheet in zip(files, sheets, strict=True)})
    places = [[sheet.names.index(name) for name in first.names] for sheet in sheets]
    faults: dict[int, str] = {}

    def read(as_text: set[int]) -> Cells:
        parts, lines = [], list[int]()
        for sheet, file, order in zip(sheets, files, places, strict=True):
            columns, numbers = sheet.read({order[k] for k in as_text})
            faults.update({order.index(k): f"of {file} {own}" for k, own in sheet.faults.items()})
            if len(numbers):
                parts.append([columns[k] for k in order])
            lines += map(type("Line", (_Line,), {"file": file}), numbers)
        by_column = list(zip(*parts, strict=True))
        numeric = [[isinstance(part, np.ndarray) for part in pieces] for pieces in by_column]
        if mixed := {k for k, flags in enumerate(numeric) if any(flags) != all(flags)} - as_text:
            return read(as_text | mixed)
        pairs = zip(by_column, numeric, strict=True)
        whole = [np.concatenate(pieces) if all(k) else [*chain(*pieces)] for pieces, k in pairs]
        return whole, lines

    return replace(first, read=read, faults=faults)
