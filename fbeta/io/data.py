"""`read_data`: from any supported file to features and labels."""

from dataclasses import replace
from typing import Any

from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.io import arff, arrow, delimited, excel, libsvm, parquet, tabular
from fbeta.io.columns import Columns, assign
from fbeta.io.files import Intake, Paths, files_of, name_of
from fbeta.io.reading import Data, Reading
from fbeta.io.sheet import Sheet, joined, with_own_names
from fbeta.io.text import decoded
from fbeta.runtime import notices
from fbeta.runtime.checks import one_of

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
        To leave out; to return as text too.
    categorical, numeric, text : column or list of columns
        To use as that kind of feature, whatever they look like.
    group, weight : column
        It becomes ``groups`` or ``weights``, and is no feature.
    time : column
        Its dates or numbers become ``times``. It stays a feature, unless it is ignored.
    like : Layout, optional
        A model's ``layout_``, to read the file as its training file was read.
    format, delimiter, decimal, header, encoding, index_base, sparse, date_format, sheet, unlabelled
        Each overrides a guess: see docs/formats.md.
    every_row : bool
        Take no row below the header for a note or a total.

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
        name, Intake(name), like, date_format, encoding, unlabelled, header, sheet, every_row
    )

    def opened(file: str) -> Sheet | str:
        """A table, or LIBSVM's text."""
        raw, own = reading.intake.read(file), replace(reading, name=name_of(file))
        starts = arrow.STARTS | excel.STARTS
        kind = next((kind for start, kind in starts.items() if raw.startswith(start)), format)
        if kind in arrow.STARTS.values():
            return arrow.open_sheet(raw, own, str(kind))
        if kind == "excel":
            return excel.open_sheet(raw, own)
        content = decoded(raw, own.name, encoding, reading.before.encoding)
        kind = kind or ("csv" if delimiter else _guess_format(content, like))
        if kind == "csv":
            return delimited.open_sheet(content, own, delimiter)
        return arff.open_sheet(content, own.name) if kind == "arff" else content

    with notices.warned(stacklevel=2):
        found: Any = (
            parquet.sheets(path, reading)
            if parquet.is_parquet(path)
            else ((opened(file), name_of(file)) for file in files_of(path))
        )
        parts, names = zip(*found, strict=True)
        chosen = ignore, categorical, numeric, text, group, carry, time, weight
        if all(isinstance(part, Sheet) for part in parts):
            table = joined(
                [with_own_names(*pair, like) for pair in zip(parts, names, strict=True)], names
            )
            return tabular.read(table, reading, assign(table, reading, label, *chosen), decimal)
        if any(isinstance(part, Sheet) for part in parts):
            raise InputError(f"of {reading.name}, only some are LIBSVM files: give one kind")
        if any(chosen) or label not in ("auto", None, 1, "1", "first", ["1"], ["first"]):
            raise InputError(f"{reading.name} is a LIBSVM file, whose columns cannot be chosen")
        content = "\n".join(part.rstrip("\n") for part in parts) if len(parts) > 1 else parts[0]
        return libsvm.read(content, reading, label is not None, index_base, sparse)


def _guess_format(content: str, like: Layout | None) -> str:
    if arff.recognises(content):
        return "arff"
    return "libsvm" if libsvm.recognises(content, like) else "csv"
