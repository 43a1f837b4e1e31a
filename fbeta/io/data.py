"""`read_data`: from any supported file to typed features and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data import cells, identifiers, kinds
from fbeta.data.kinds import Typed
from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.io import arff, arrow, delimited, dialect, excel, libsvm, targets
from fbeta.io.columns import Columns, Roles, assign
from fbeta.io.files import Paths, ReadBudget, decode, files_of, name_of, plain_lines
from fbeta.io.reading import Data, Reading, Sheet, concatenate, keep_rows
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing, one_of
from fbeta.runtime.notices import notice

_MAGIC = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "feather", b"PK\x03\x04": "excel"}
FORMATS = ("csv", "libsvm", "arff", "parquet", "feather", "excel")


def read_data(
    path: Paths,
    *,
    label: Columns = "auto",
    ignore: Columns = None,
    categorical: Columns = None,
    numeric: Columns = None,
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
    date_format: str | None = None,
    text: Columns = None,
    time: str | int | None = None,
    weight: str | int | None = None,
    sheet: str | None = None,
    unlabelled: str | None = None,
    every_row: bool = False,
) -> Data:
    """Read delimited text, Parquet, Feather, Excel, LIBSVM or ARFF, compressed or not.

    ``path`` may be "-" for standard input, or a folder or list of one table's parts.
    A column is given by its name, or by its position counted from 1.

    Parameters
    ----------
    label : column, list of columns, "auto" or None
        None reads no labels. Otherwise rows without one are skipped, with a notice.
    ignore, carry : column or list of columns
        Columns to leave out, and columns whose text is also returned in ``carried``.
    categorical, numeric, text : column or list of columns
        Columns to use as that kind of feature, whatever they look like.
    group, weight : column
        It becomes ``groups`` or ``weights``, and is not a feature.
    time : column
        Its dates or numbers become ``times``. It stays a feature, unless it is ignored.
    like : Layout, optional
        A model's ``layout_``, to read the file as its training file was read.
    format, delimiter, decimal, header, encoding, index_base, sparse, date_format, sheet, unlabelled
        Each overrides a guess: see docs/formats.md.
    every_row : bool
        Read every row below the header as data, even if it looks like a note or a total.

    Returns
    -------
    Data
    """
    one_of("format", format, (*FORMATS, None))
    one_of("decimal", decimal, (".", ",", None))
    if date_format is not None and "%" not in str(date_format):
        raise InputError(f"date_format is written like %d/%m/%Y, not {date_format!r}")
    if index_base not in (0, 1, None):
        raise InputError(f"index_base must be 0 or 1, not {index_base!r}")
    name = name_of(path)
    reading = Reading(
        name, ReadBudget(name), like, date_format, encoding, unlabelled, header, sheet, every_row
    )

    chosen = {"ignore": ignore, "categorical": categorical, "numeric": numeric, "text": text}
    chosen |= {"group": group, "carry": carry, "time": time, "weight": weight}
    with notices.warned(stacklevel=2):
        opened: Any = (
            arrow.open_parquet(path, reading)
            if arrow.is_parquet(path)
            else [(_open(k, reading, format, delimiter), name_of(k)) for k in files_of(path)]
        )
        parts, files = zip(*opened, strict=True)
        if all(isinstance(part, Sheet) for part in parts):
            table = concatenate(parts, files, like)
            roles = assign(table, reading, chosen | {"label": label})
            return _read_table(table, reading, roles, decimal)
        if any(isinstance(part, Sheet) for part in parts):
            raise InputError(f"of {name}, only some are LIBSVM files: give one kind")
        if any(chosen.values()) or label not in ("auto", None, 1, "1", "first", ["1"], ["first"]):
            raise InputError(f"{name} is a LIBSVM file, whose columns cannot be chosen")
        content = "\n".join(part.rstrip("\n") for part in parts)
        return libsvm.read(content, reading, label is not None, index_base, sparse)


def _open(file: str, reading: Reading, format: str | None, delimiter: str | None) -> Sheet | str:
    """Recognise a file by its content. Return its table, or the text of a LIBSVM file."""
    raw = reading.budget.read(file)
    reading = replace(reading, name=name_of(file))
    format = next((own for magic, own in _MAGIC.items() if raw.startswith(magic)), format)
    if format in ("parquet", "feather"):
        return arrow.open_sheet(raw, reading, format)
    if format == "excel":
        return excel.open_sheet(raw, reading)
    text = plain_lines(decode(raw, reading.name, reading.encoding, reading.training.encoding)[0])
    guess = not (format or delimiter)
    if format == "arff" or (guess and arff.recognises(text)):
        return arff.open_sheet(text, reading.name)
    if format == "libsvm" or (guess and libsvm.recognises(text, reading.like)):
        return text
    return delimited.open_sheet(text, reading, delimiter)


def _read_table(sheet: Sheet, reading: Reading, roles: Roles, decimal: str | None) -> Data:
    """Read the rows, and convert each column as its role requires."""
    training, names = reading.training, sheet.names
    training_decimal = training.decimal if training.delimiter == sheet.delimiter else None
    maybe_numbers = {k for k in roles.features if roles.kinds.get(k, "number") == "number"}
    maybe_numbers -= set(roles.carried.values())
    if "," in (decimal, training_decimal):
        maybe_numbers &= set(sheet.decimals)  # The fast parser knows only the decimal point.
    columns, lines = sheet.read(set(range(len(names))) - maybe_numbers)
    for k in roles.used.intersection(sheet.faults):
        raise InputError(f"{reading.name}: column {names[k]!r} {sheet.faults[k]}")

    for first, last in zip(roles.rival, roles.labels, strict=False) if columns else ():
        ends = [names[first], names[last]]
        targets.require_unambiguous_label(columns[first], columns[last], ends, reading.name)
    exact = all(roles.kinds.get(k) == "levels" for k in roles.labels)
    mask = targets.labelled_rows(
        [columns[k] for k in roles.labels if columns], lines, reading, exact
    )
    columns, lines = keep_rows(columns, lines, mask)
    for k in roles.presumed_label:
        _require_known_labels(columns[k], k, reading)

    converter = _Converter(sheet, reading, roles, columns, lines, training_decimal)
    typed, decimal = converter.convert(roles.features, decimal)
    for k in [] if reading.like else list(typed):
        if len(typed) > 1 and k not in roles.kinds and _is_row_number(names[k], typed[k]):
            message = f"column {names[k]!r} numbers the rows, so it is left out; --numeric keeps it"
            notice(message, "row numbers", names[k])
            del typed[k]
    y = None
    classes = label_names = [names[k] for k in roles.labels]
    if len(label_names) == 1:
        y, classes = targets.parse_labels(columns[roles.labels[0]], decimal, exact)
    elif label_names:
        y = targets.parse_flags([columns[k] for k in roles.labels], lines, reading.name)
    groups = None if roles.group is None else converter.groups(roles.group)
    origin = reading.origin(
        labels=tuple(classes),
        columns=tuple(names),
        label=tuple(label_names),
        delimiter=sheet.delimiter,
        decimal=decimal,
        encoding=reading.encoding,
        sheet=sheet.title,
    )
    declared = [] if reading.like else [k for k in typed if roles.kinds.get(k, "words") != "words"]
    X = kinds.table_of(
        [names[k] for k in typed],
        list(typed.values()),
        named=sheet.named,
        origin=origin,
        declared=frozenset(names[k] for k in declared),
        texts=frozenset(names[k] for k in typed if roles.kinds.get(k) == "text"),
    )
    need = "a date or a number in every row: fill it in, or give --date-format"
    times = converter.complete(roles.time, decimal, "time", need)
    need = "a number in every row: fill it in"
    weights = converter.complete(roles.weight, decimal, "weight", need)
    types = sheet.arrow_types
    return Data(
        X,
        y,
        groups,
        sheet.description,
        lines,
        carried={name: columns[k] for name, k in roles.carried.items()},
        times=times.values if times else None,
        weights=weights.values if weights else None,
        dated=bool(times and times.date_format),
        types={name: types[k] for name, k in roles.carried.items() if k in types},
    )


@dataclass
class _Converter:
    """Converts the cells of a sheet to numbers, dates and categories."""

    sheet: Sheet
    reading: Reading
    roles: Roles
    columns: list[Any]
    lines: Sequence[int]
    training_decimal: str | None

    def _where(self, row: int) -> str:
        return f"{self.reading.name}, line {self.lines[row]}"

    def convert(self, indices: list[int], decimal: str | None) -> tuple[dict[int, Typed], str]:
        """Return the typed columns by index, and the file's decimal mark."""
        sheet, reading, columns = self.sheet, self.reading, self.columns
        coded = {k: cells.coded(columns[k]) for k in indices if isinstance(columns[k], list)}
        marks = {
            k: decimal or cells.decimal_mark(coded[k][0]) if k in coded else "."
            for k in indices
            if self.roles.kinds.get(k, "number") == "number" and k not in sheet.decimals
        }
        shown_mark = next(filter(None, marks.values()), None)
        file_mark = shown_mark or self.training_decimal or "."
        training_formats = reading.like.dates if reading.like else {}
        typed = {}
        for k in indices:
            name, kind = sheet.names[k], self.roles.kinds.get(k)
            format = sheet.dates.get(k) or reading.date_format or training_formats.get(name)
            if k not in coded:
                typed[k] = kinds.of_numbers(columns[k], name, kind, format)
                continue
            distinct, codes = coded[k]
            if k in marks and not shown_mark:
                self._require_unambiguous_mark(k, distinct)
            mark = sheet.decimals.get(k) or marks.get(k) or file_mark
            distinct = [cell.strip() for cell in distinct] if kind == "levels" else distinct
            typed[k] = kinds.typed(distinct, codes, name, kind, mark, format, self._where)
        return typed, file_mark

    def _require_unambiguous_mark(self, index: int, distinct: list[str]) -> None:
        known, delimiter = self.training_decimal, self.sheet.delimiter
        for cell in distinct:
            as_in_training = known and (known in cell or not delimiter)
            if not as_in_training and dialect.is_ambiguous(cell, delimiter):
                raise InputError(
                    f"{self._where(self.columns[index].index(cell))}, column "
                    f"{self.sheet.names[index]!r}: {cell.strip()!r} is ambiguous, since its mark "
                    "may separate thousands or decimals: give --decimal . or --decimal ,"
                )

    def complete(self, indices: list[int], decimal: str, role: str, need: str) -> Typed | None:
        """Convert the column of times or of weights, which must have no missing value."""
        if not indices:
            return None
        with notices.collected():
            (column,) = self.convert(indices, decimal)[0].values()
        if column.values.dtype.kind != "f" or np.isnan(column.values).any():
            name = self.sheet.names[indices[0]]
            raise InputError(f"{self.reading.name}: the {role}, column {name!r}, needs {need}")
        return column

    def groups(self, index: int) -> Array:
        spelling = cells.spellings(self.columns[index])
        groups = cells.as_text([spelling[cell] for cell in self.columns[index]])
        if (absent := groups == "").any():
            raise InputError(f"{self._where(absent.argmax())}: fill in its group")
        return groups


def _require_known_labels(column: list[str], index: int, reading: Reading) -> None:
    """Refuse a file whose extra column is not the label: its features would all be shifted."""
    present = {cells.label_key(cell) for cell in set(column)} - cells.MISSING
    if reading.like and 2 * len(present & reading.like.classes) < len(present):
        raise InputError(
            f"{reading.name}: columns are matched by position, so column {index + 1} should be the "
            f"label, but it holds {listing(sorted(present), 3)}: give only the model's features"
        )


def _is_row_number(name: str, column: Typed) -> bool:
    """Whether a column goes up by one from row to row, and is not named like a rank."""
    if column.values.dtype.kind != "f" or column.symbol or identifiers.RANK_NAME.search(name):
        return False
    values = column.values
    return len(values) >= 10 and values[1] - values[0] == 1 and bool((np.diff(values) == 1).all())
