"""Named columns of numbers or text: what the readers make, and the encoder takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array


@dataclass(frozen=True)
class Origin:
    """How a file was read. A model keeps this, to read later files in the same way."""

    #: The classes as the file spells them, or the names of several labels. None without a file.
    labels: tuple[str, ...] | None = None
    #: The names of all the file's columns, and of those that hold the labels.
    columns: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    #: For a LIBSVM file: its first index, and whether each row has a list of labels.
    index_base: int | None = None
    lists: bool | None = None
    #: The text encoding, if the caller named it.
    encoding: str | None = None
    #: The file's name without its folder, its size in bytes, and its hash.
    name: str | None = None
    size: int | None = None
    sha256: str | None = None
    #: The sheet of a workbook, unless it was the first.
    sheet: str | None = None


class SparseTable(sparse.csr_array):
    """Sparse rows from a file. A selection of them keeps the ``origin``."""

    origin = Origin()

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, SparseTable) and part.shape[1:] == self.shape[1:]:
            part.origin = self.origin
        return part


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of floats or of strings, with NaN or "" where missing. ``table[rows]`` selects rows.

    Attributes
    ----------
    names : tuple of str
    columns : tuple of ndarray
    """

    names: tuple[str, ...]
    columns: tuple[Array, ...] = field(repr=False)
    #: False if the names are only the columns' numbers.
    named: bool = True
    origin: Origin = field(default=Origin(), repr=False)
    #: The columns whose kind the caller has stated.
    declared: frozenset[str] = field(default=frozenset(), repr=False)
    #: The format of each column whose numbers are dates.
    dates: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: The columns of free text.
    texts: frozenset[str] = field(default=frozenset(), repr=False)
    #: The currency or per cent sign of each column that was written with one.
    symbols: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: The columns whose decimal mark was a comma.
    commas: frozenset[str] = field(default=frozenset(), repr=False)
    #: If this is a sample: the full table's count of each level that five subjects share.
    levels: Mapping[str, Mapping[str, int]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    def __getitem__(self, rows: Any) -> "Table":
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, columns=tuple(column[rows] for column in self.columns))

    def renamed(self, names: Sequence[str]) -> "Table":
        pairs = zip(self.names, names, strict=True)
        symbols = {new: self.symbols[old] for old, new in pairs if old in self.symbols}
        return replace(self, names=tuple(names), symbols=symbols)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.column_stack(self.columns).astype(dtype or np.result_type(*self.columns))


@dataclass(frozen=True)
class Layout:
    """What a model needs of a file: its columns by name, and how the training file was read."""

    #: All input columns, and those that the model uses as numbers and as categories or text.
    features: tuple[str, ...]
    numbers: frozenset[str]
    categories: frozenset[str]
    named: bool
    origin: Origin
    width: int
    #: The normalised spellings, by `cells.key`, of the model's categories and of its classes.
    words: frozenset[str]
    classes: frozenset[str]
    #: The columns that were declared categorical, and the format of each column of dates.
    exact: frozenset[str] = frozenset()
    dates: Mapping[str, str] = field(default_factory=dict)

    def is_number(self, name: str) -> bool:
        return name in self.numbers if self.features else name.isdecimal()

    def by_place(self, count: int) -> list[str] | None:
        """Name the columns of a file without a header, if some list of ``count`` names fits."""
        everything, label = self.origin.columns, self.origin.label
        given = self.features or [str(k + 1) for k in range(min(self.width, count + 1))]
        for names in (
            everything,
            [name for name in everything if name not in label],
            given,
            [name for name in given if name in self.numbers or name in self.categories],
            () if everything else (*given, "label"),
        ):
            if len(names) == count:
                return list(names)
        return None
