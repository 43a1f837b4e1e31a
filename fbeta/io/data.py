"""`read_data`: from any supported file to features and labels."""

import os

from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.io import arff, delimited, libsvm, tabular
from fbeta.io.columns import Columns, assign
from fbeta.io.reading import Data, Reading
from fbeta.io.text import name_of, read_text
from fbeta.runtime import notices
from fbeta.runtime.checks import one_of

FORMATS = ("csv", "libsvm", "arff")


def read_data(
    path: str | os.PathLike[str],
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
) -> Data:
    """Read delimited text, LIBSVM or ARFF, compressed or not. "-" is standard input.

    A column is given by its name, or by its position counted from 1.

    Parameters
    ----------
    label : column, list of columns, "auto" or None
        None reads no labels. Otherwise rows without one are skipped, with a notice.
    ignore, carry : column or list of columns
        To leave out; to return as text too.
    categorical, numeric, text : column or list of columns
        To use as that kind of feature, whatever they look like.
    group : column
        It becomes ``groups``, and is no feature.
    time : column
        Its dates or numbers become ``times``. It stays a feature, unless it is ignored.
    like : Layout, optional
        A model's ``layout_``, to read the file as its training file was read.
    format, delimiter, decimal, header, encoding, index_base, sparse, date_format
        Each overrides a guess: see docs/formats.md.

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
    reading = Reading(name_of(path), like, date_format)
    with notices.warned(stacklevel=2):
        content = read_text(path, encoding)
        if format is None and not delimiter:
            format = _guess_format(content, like)
        if format == "libsvm":
            in_place = label in ("auto", None, 1, "1", "first", ["1"], ["first"])
            if not in_place or any((ignore, categorical, numeric, text, group, carry, time)):
                raise InputError(f"{reading.name} is a LIBSVM file, whose columns cannot be chosen")
            data = libsvm.read(content, reading, label is not None, index_base, sparse)
        else:
            if format == "arff":
                sheet = arff.open_sheet(content, reading.name)
            else:
                sheet = delimited.open_sheet(content, reading, delimiter, header)
            del content
            roles = assign(
                sheet, reading, label, ignore, categorical, numeric, text, group, carry, time
            )
            data = tabular.read(sheet, reading, roles, decimal)
    return data


def _guess_format(content: str, like: Layout | None) -> str:
    if arff.recognises(content):
        return "arff"
    return "libsvm" if libsvm.recognises(content, like) else "csv"
