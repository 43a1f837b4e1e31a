"""What the readers share: their options, the raw table that they open, and the final result."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from fbeta.data.table import Layout, Origin
from fbeta.errors import InputError
from fbeta.io.files import ReadBudget
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

#: The columns, each an array of floats or a list of strings, and each row's line in the file.
Cells = tuple[list[Any], Sequence[int]]


@dataclass(frozen=True, eq=False)
class Data:
    """The features, labels and other columns that `read_data` found.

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
    """The name of the file that is being read, and the options of `read_data`."""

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
    def training(self) -> Origin:
        """How the model's training file was read. Without a model, every field is empty."""
        return self.like.origin if self.like else Origin()

    @property
    def numeric_names(self) -> Collection[str]:
        """The columns that the model takes as numbers, and not as dates."""
        return self.like.numbers.difference(self.like.dates) if self.like else ()

    def origin(self, **fields: Any) -> Origin:
        """Return the record of how this file was read, for a model to store."""
        name = os.path.basename(os.path.normpath(self.name))
        return Origin(
            **fields, name=name, size=self.budget.size, sha256=self.budget.digest.hexdigest()
        )


@dataclass
class Sheet:
    """A table in any format, whose columns are known but whose rows are not yet read.

    Its lists and dicts refer to columns by index.
    """

    description: str
    names: list[str]
    #: False if there is no header, so that the names are only numbers.
    named: bool
    #: It takes the columns that must stay text, and may return any of the others as floats.
    read: Callable[[set[int]], Cells]
    delimiter: str = ","
    #: The kinds, date formats and roles that the file itself declares.
    kinds: dict[int, str] = field(default_factory=dict)
    dates: dict[int, str] = field(default_factory=dict)
    label: list[int] = field(default_factory=list)
    ignored: list[int] = field(default_factory=list)
    #: The columns that come from folder names such as year=2024.
    partition_keys: list[int] = field(default_factory=list)
    #: The decimal mark of columns that the file holds as numbers, and that we turn into text.
    decimals: dict[int, str] = field(default_factory=dict)
    arrow_types: dict[int, Any] = field(default_factory=dict)
    #: Why a column cannot be used. This is complete only after `read`.
    faults: dict[int, str] = field(default_factory=dict)
    #: The title of a workbook's sheet, unless it is the first.
    title: str | None = None


def keep_rows(columns: list[Any], lines: Sequence[int], mask: Array) -> Cells:
    if mask.all():
        return columns, lines
    kept = [own[mask] if isinstance(own, np.ndarray) else [*compress(own, mask)] for own in columns]
    return kept, [*compress(lines, mask)]


def require_same_columns(names_by_file: Mapping[str, Sequence[str]]) -> None:
    (first, expected), *others = names_by_file.items()
    for file, names in others:
        if different := set(names) ^ set(expected):
            raise InputError(
                f"{file} and {first} differ in the column(s) {listing(sorted(different))}: "
                "give only the parts of one table"
            )


def _number_repeated_names(names: list[str], file: str, like: Layout | None) -> None:
    """Append .1, .2 and so on to repeated names, in place."""
    # A feature that was unique in training stays repeated, so that it is refused as ambiguous.
    unique = {k for k in like.features if f"{k}.1" not in like.origin.columns} if like else ()
    seen, renamed = Counter[str](), []
    for index, name in enumerate(names):
        while names[index] in seen and name not in unique:
            seen[name] += 1
            names[index] = f"{name}.{seen[name]}"
        seen[names[index]] = 0
        if names[index] != name:
            renamed.append(names[index])
    if renamed:
        message = f"{file} repeats a column's name, so the later ones are called {listing(renamed)}"
        notice(message, "repeated names", file)


class _Line(int):
    """A line number that names its file when it is printed."""

    file = ""

    def __repr__(self) -> str:
        return f"{int(self)} of {self.file}"


def concatenate(sheets: Sequence[Sheet], files: Sequence[str], like: Layout | None) -> Sheet:
    """Make one table of parts that have the same columns, in any order."""
    first = sheets[0]
    for sheet, file in zip(sheets, files, strict=True):
        _number_repeated_names(sheet.names, file, like)
        if sheet.delimiter != first.delimiter:
            raise InputError(f"{file} and {files[0]} are written differently: save them alike")
    if len(sheets) == 1:
        return first
    require_same_columns({file: sheet.names for file, sheet in zip(files, sheets, strict=True)})
    orders = [[sheet.names.index(name) for name in first.names] for sheet in sheets]
    faults: dict[int, str] = {}

    def read(as_text: set[int]) -> Cells:
        parts, all_lines = [], list[int]()
        for sheet, file, order in zip(sheets, files, orders, strict=True):
            columns, lines = sheet.read({order[k] for k in as_text})
            faults.update({order.index(k): f"of {file} {why}" for k, why in sheet.faults.items()})
            if len(lines):
                parts.append([columns[k] for k in order])
            all_lines += map(type("Line", (_Line,), {"file": file}), lines)
        by_column = list(zip(*parts, strict=True))
        # A column that is text in any file must be read as text in all of them.
        mixed = {k for k, pieces in enumerate(by_column) if len(set(map(type, pieces))) > 1}
        if mixed - as_text:
            return read(as_text | mixed)
        return [
            [*chain(*pieces)] if list in map(type, pieces) else np.concatenate(pieces)
            for pieces in by_column
        ], all_lines

    return replace(first, read=read, faults=faults)
