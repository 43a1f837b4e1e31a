"""`read_data`: from any supported file to features and labels."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fbeta import cells
from fbeta.arrays import Array
from fbeta.errors import DataNotice, InputError, listing, one_of
from fbeta.io import arff, delimited, dialect, libsvm, targets
from fbeta.io.columns import Columns, default_label, find, rename_like
from fbeta.io.sheet import Sheet
from fbeta.io.text import name_of, read_text
from fbeta.runtime import memory
from fbeta.table import Layout, Table

FORMATS = ("csv", "libsvm", "arff")
#: A LIBSVM file stays sparse if it is wider than this, and emptier than that.
_WIDE, _DENSITY = 100, 0.1


@dataclass(frozen=True, eq=False)
class Data:
    """What was read.

    Attributes
    ----------
    X : Table or scipy.sparse.csr_array
        For ``fit`` and ``predict``. ``X[rows]`` selects rows; ``numpy.asarray`` takes a Table.
    y : ndarray or None
        Integers if every label is one, else text; a 0/1 matrix for several labels a row.
    groups : ndarray or None
    carried : dict
        The text of each column in ``carry``.
    description : str
        The format that was recognised.
    """

    X: Any
    y: Any
    groups: Array | None
    description: str
    carried: dict[str, list[str]] = field(default_factory=dict)


def read_data(
    path: str | os.PathLike[str],
    *,
    label: Columns = "auto",
    ignore: Columns = None,
    categorical: Columns = None,
    group: str | int | None = None,
    carry: Columns = None,
    like: Layout | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    index_base: int | None = None,
    sparse: bool | None = None,
) -> Data:
    """Read delimited text, LIBSVM or ARFF, gzipped or not. "-" is standard input.

    A column is given by its name, or by its place counted from 1.

    Parameters
    ----------
    label : column, list of columns, "auto" or None
        None reads no labels. Otherwise rows without one are skipped, with a notice.
    ignore, categorical, carry : column or list of columns
        To leave out; to take as categories even if they hold numbers; to return as text too.
    group : column
        It becomes ``groups``, and is no feature.
    like : Layout, optional
        A model's ``layout_``, to read the file as its training file was read.
    format, delimiter, decimal, header, encoding, index_base, sparse
        Each overrides a guess: see docs/formats.md.

    Returns
    -------
    Data
    """
    one_of("format", format, (*FORMATS, None))
    one_of("decimal", decimal, (".", ",", None))
    if index_base not in (0, 1, None):
        raise InputError(f"index_base must be 0 or 1, not {index_base!r}")
    reading = _Reading(name_of(path), like)
    text = read_text(path, encoding, reading.notices)
    if format is None and not delimiter:
        format = "arff" if arff.recognises(text) else "libsvm" if libsvm.recognises(text) else None
    if format == "libsvm":
        if label not in ("auto", None, 1, "1", "first", ["1"], ["first"]) or any(
            (ignore, categorical, group, carry)
        ):
            raise InputError(f"{reading.name} is a LIBSVM file, whose columns cannot be chosen")
        data = reading.entries(
            libsvm.read(text, reading.name), label is not None, index_base, sparse
        )
    else:
        if format == "arff":
            sheet = arff.open_sheet(text, reading.name)
        else:
            known = {cells.key(name) for name in like.features} if like and like.named else set()
            sheet = delimited.open_sheet(
                text, reading.name, delimiter, header, known, reading.notices
            )
        del text
        data = reading.sheet(sheet, label, ignore, categorical, group, carry, decimal)
    for notice in reading.notices:
        warnings.warn(DataNotice(notice), stacklevel=2)
    return data


class _Reading:
    def __init__(self, name: str, like: Layout | None) -> None:
        self.name, self.like = name, like
        self.before: dict[str, Any] = like.origin if like else {}
        self.notices: list[str] = []

    def labelled(self, columns: Sequence[Sequence[str]], lines: Sequence[int]) -> Array:
        """A mask of the rows that have every label."""
        keep = np.ones(len(lines), dtype=bool)
        for column in columns:
            keep &= targets.has_label(column)
        if not keep.any():
            problem = "no row with a label: check --label" if len(lines) else "no rows of data"
            raise InputError(f"{self.name} has {problem}")
        if len(skipped := np.flatnonzero(~keep)):
            self.notices.append(
                f"{self.name}: skipped {len(skipped)} row(s) without a label, on line(s) "
                + listing([lines[row] for row in skipped], 5)
            )
        return keep

    def sheet(
        self,
        sheet: Sheet,
        label: Columns,
        ignore: Columns,
        categorical: Columns,
        group: Columns,
        carry: Columns,
        decimal: str | None,
    ) -> Data:
        like = self.like
        ignored, as_text, grouped, carried = (
            find(wanted, sheet, self.name) for wanted in (ignore, categorical, group, carry)
        )
        carried_names = [sheet.names[k] for k in carried]
        labels = [] if label == "auto" else find(label, sheet, self.name)
        if like:
            self._match(sheet, like, labels)
        if label == "auto" and "label" in self.before:
            labels = find(self.before["label"], sheet, self.name)
        elif label == "auto":
            inputs = {k for k, name in enumerate(sheet.names) if like and name in like.features}
            labels = default_label(sheet, {*ignored, *grouped, *inputs})
            if not labels or (like and len(sheet.names) <= like.width):
                raise InputError(f"{self.name} has no label column: add one")
        features = [k for k in range(len(sheet.names)) if k not in {*labels, *ignored, *grouped}]
        if like and like.features:
            features = [k for k in features if sheet.names[k] in like.numbers | like.categories]
            sheet.numbers = {k for k in features if sheet.names[k] in like.numbers}
            sheet.categories = set(features) - sheet.numbers
        elif like:
            features = features[: like.width]
            sheet.numbers, sheet.categories = set(features), set()
        if not features:
            raise InputError(f"{self.name} has no column besides the label: check the delimiter")
        categories = sheet.categories.union(as_text)
        unused = set(range(len(sheet.names))) - set(features)
        numbers = set() if decimal == "," else set(features) - categories - set(carried)
        columns, lines = sheet.read(unused | (set(features) - numbers))
        keep = self.labelled([columns[k] for k in labels if columns], lines)
        if not keep.all():
            lines, *columns = (
                one[keep] if isinstance(one, np.ndarray) else list(itertools.compress(one, keep))
                for one in (lines, *columns)
            )
        open_text = {
            k: columns[k] for k in features if k not in categories and isinstance(columns[k], list)
        }
        marks = {k: decimal or dialect.decimal_mark(text) for k, text in open_text.items()}
        usual = next(filter(None, marks.values()), self.before.get("decimal"))
        if len(open_text) < len(set(features) - categories):
            usual = "."  # numpy read the other columns.
        typed = {}
        for k in features:
            if k in open_text:
                mark = (
                    marks[k] or usual or self._unless_ambiguous(columns[k], lines, sheet.delimiter)
                )
                where = lambda row, k=k: (
                    f"{self.name}, line {lines[row]}, column {sheet.names[k]!r}"
                )
                typed[k] = cells.as_column(columns[k], where, mark, k in sheet.numbers)
            else:
                typed[k] = cells.as_text(columns[k]) if k in categories else columns[k]
        if not like and len(typed) > 1 and features[0] == 0 and _counts_rows(typed[0]):
            self.notices.append(f"column {sheet.names[0]!r} numbers the rows, so it is left out")
            del typed[0]
        names = [sheet.names[k] for k in labels]
        y, spelled = None, names
        if len(labels) == 1:
            y, spelled = targets.single(columns[labels[0]], usual or ".")
        elif labels:
            y = targets.flags([columns[k] for k in labels], lines, self.name)
        origin = {
            "columns": sheet.names,
            "label": names,
            "labels": spelled,
            "decimal": usual or ".",
        }
        X = Table(tuple(sheet.names[k] for k in typed), tuple(typed.values()), sheet.named, origin)
        groups = self._groups(columns[grouped[0]], lines) if grouped else None
        text = {name: columns[k] for name, k in zip(carried_names, carried, strict=True)}
        return Data(X, y, groups, sheet.description, text)

    def _match(self, sheet: Sheet, like: Layout, labels: list[int]) -> None:
        """Rename the columns for the model, around any label that the caller has placed."""
        if labels and not (sheet.named and like.named) and "columns" not in like.origin:
            rest = Sheet(
                "", [n for k, n in enumerate(sheet.names) if k not in labels], False, sheet.read
            )
            rename_like(rest, like, self.name)
            sheet.names = [
                f"label {k}" if k in labels else rest.names.pop(0) for k in range(len(sheet.names))
            ]
        else:
            rename_like(sheet, like, self.name)

    def _unless_ambiguous(self, column: list[str], lines: Sequence[int], delimiter: str) -> str:
        for cell, line in zip(column, lines, strict=True):
            if dialect.is_ambiguous(cell, delimiter):
                raise InputError(
                    f"{self.name}, line {line}: {cell.strip()!r} is ambiguous, since its mark may "
                    "separate thousands or decimals: give --decimal . or --decimal ,"
                )
        return "."

    def _groups(self, column: list[str], lines: Sequence[int]) -> Array:
        groups = cells.as_text(column)
        if (gaps := groups == "").any():
            raise InputError(
                f"{self.name}, line {lines[gaps.argmax()]}: the group is empty: fill it"
            )
        return groups

    def entries(
        self, entries: libsvm.Entries, labelled: bool, base: int | None, sparse: bool | None
    ) -> Data:
        like, X = self.like, entries.rows
        if base is None and like and "index_base" not in self.before:
            self.notices.append("the model was not trained from LIBSVM's format: see --index-base")
        base = self.before.get("index_base", int(not entries.uses_zero)) if base is None else base
        width = like.width if like else X.shape[1] - base
        if not like and (width < 1 or (base and entries.uses_zero)):
            raise InputError(f"{self.name} has no features, or an index below the base of {base}")
        if len(unseen := np.unique(X.indices[(X.indices < base) | (X.indices >= base + width)])):
            self.notices.append(
                f"{self.name}: ignored index(es) never seen in training: {listing(unseen)}"
            )
        X.resize((X.shape[0], base + width))
        X, y, spelled = X[:, base:], None, []
        several = self.before.get("lists", any("," in label for label in entries.labels))
        if labelled and several:
            y, spelled = targets.lists(entries.labels, self.before.get("labels"))
        else:
            keep = self.labelled([entries.labels] * labelled, entries.lines)
            if labelled:
                X = X if keep.all() else X[np.flatnonzero(keep)]
                y, spelled = targets.single(list(itertools.compress(entries.labels, keep)), ".")
        origin = {"index_base": base, "labels": spelled, "lists": several}
        if like:
            sparse = not like.features
        if sparse or (sparse is None and width > _WIDE and X.nnz < _DENSITY * width * X.shape[0]):
            X.origin = origin
            return Data(X, y, None, "LIBSVM, kept sparse")
        memory.require(3 * X.shape[0] * width, f"{self.name} as a table", "pass --sparse")
        names = like.features if like else tuple(str(base + k) for k in range(width))
        table = Table(names, tuple(X.toarray(order="F").T), False, origin)
        return Data(table, y, None, "LIBSVM, as a dense table")


def _counts_rows(column: Array) -> bool:
    """Whether a column goes up by one from row to row."""
    return column.dtype.kind == "f" and len(column) >= 10 and bool((np.diff(column) == 1).all())
