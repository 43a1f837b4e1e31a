"""Deciding whether a column holds numbers, dates or text.

Files and DataFrames both go by these rules.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from fbeta.data import cells, dates
from fbeta.data.amounts import symbol_of
from fbeta.data.identifiers import recurs
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.kernels.metrics.terms import SECONDS_PER_DAY
from fbeta.runtime.arrays import Array
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?<!to.)(date|dob|datum|fecha)(?![a-z])|_(at|on)$)|(?<!To)Date$"
)
_MAX_SECONDS_AHEAD = 366 * SECONDS_PER_DAY
_BOOLEANS = {"true": 1.0, "false": 0.0}
_ZERO_PADDED = re.compile(r"0(?<![\d.]0)\d+")
_CODE = re.compile(r"(?=.*[A-Z])(?=.*\d)[\w ./-]+", re.IGNORECASE)
_DECLARE_OR_DROP = ", or declare the column categorical (--categorical) or drop it (--ignore)"


class Typed(NamedTuple):
    """A parsed column: floats with NaN where missing, or strings with "", and their notation."""

    values: Array
    date_format: str | None = None
    #: A currency, a per cent sign, a unit of time, or "dates" if dates were read as numbers.
    symbol: str = ""
    decimal: str = "."


def table_of(names: Sequence[str], columns: Sequence[Typed], **fields: Any) -> Table:
    by_name = dict(zip(names, columns, strict=True))
    return Table(
        tuple(names),
        tuple(column.values for column in columns),
        dates={name: column.date_format for name, column in by_name.items() if column.date_format},
        symbols={name: column.symbol for name, column in by_name.items() if column.symbol},
        commas=frozenset(name for name, column in by_name.items() if column.decimal == ","),
        **fields,
    )


def typed(
    distinct: list[str],
    codes: Array,
    name: str,
    kind: str | None = None,
    decimal: str = ".",
    date_format: str | None = None,
    where: Callable[[int], str] = "row {}".format,
) -> Typed:
    """Parse a column that `cells.coded` has factorised. ``where`` names a row in errors.

    A given ``kind`` is final: "number", "date", "text" (free text), "words" (categories) or
    "levels" (categories that are taken letter for letter). ``date_format`` is tried first.
    """
    written = np.array(distinct, dtype=object)
    if kind in ("levels", "text", "words"):
        return Typed((cells.as_text(distinct) if kind == "words" else written)[codes])

    def refused(cell: str, reason: str) -> InputError:
        row = int(np.argmax(codes == distinct.index(cell)))
        return InputError(f"{where(row)}, column {name!r}: {cell.strip()[:40]!r} is {reason}")

    values: dict[str, float | None] = dict.fromkeys(distinct, np.nan)
    not_bare = set(filterfalse(cells.BARE.fullmatch, values))
    missing = {cell for cell in not_bare if cells.unquoted(cell).lower() in cells.MISSING_NUMBERS}
    present = list(filterfalse(missing.__contains__, values))
    # Bare numbers need no search for dates, units or currencies, unless dates are expected.
    bare = not_bare == missing and kind != "date" and not date_format
    as_numbers = bare or kind == "number" or (present and all(map(dates.SERIAL.fullmatch, present)))
    format = None if as_numbers else _date_format(present, name, kind, date_format)
    unit = "" if format or bare else dates.time_unit(present)
    if format:
        values |= {cell: dates.seconds(cell, format) for cell in present}
    elif unit:
        values |= {cell: dates.duration(cell, unit) for cell in present}
    elif bare and decimal == ".":
        values.update(zip(present, map(float, present), strict=True))
    else:
        values |= _numbers(present, decimal, kind == "number")
    words = [cell for cell in present if values[cell] is None]
    if not kind and not format and _is_text(name, written[codes], present, words):
        return Typed(cells.as_text(distinct)[codes])
    if words:
        what = "a time or a duration" if unit else "a number"
        remedy = "" if kind else _DECLARE_OR_DROP
        if format:
            what = f"a date like {'2020-12-31' if format == dates.ISO else format}"
            remedy = ", or give --date-format"
        fault = f"not {what}, unlike the rest of its column: correct it or empty the cell{remedy}"
        raise refused(words[0], fault)
    found = np.fromiter(map(values.__getitem__, distinct), float)
    if len(huge := written[np.abs(found) > LARGEST]):
        raise refused(huge[0], f"infinite or beyond ±{LARGEST:g}: correct it, or empty the cell")
    if format and "%y" in format and (found > time.time() + _MAX_SECONDS_AHEAD).any():
        notice(
            f"column {name!r} has years of two digits, and {written[np.nanargmax(found)]!r} "
            "is taken to lie in the future: if it is a birth or the like, write the years in full",
            "short years",
            name,
        )
    if format:
        return Typed(found[codes], format)
    are_dates = present and cells.ISO_DATE.fullmatch(present[0].strip())
    symbol = unit or ("dates" if are_dates else "" if bare else symbol_of(present, name))
    if symbol:
        return Typed(found[codes], symbol=symbol, decimal=decimal)
    return of_numbers(found[codes], name, kind, date_format)._replace(decimal=decimal)


def of_numbers(values: Array, name: str, kind: str | None, format: str | None = None) -> Typed:
    """Keep numbers as they are, unless they are dates in ``format`` or Excel's serial dates."""
    if format and kind != "number" and (seconds := dates.of_digits(values, format)) is not None:
        return Typed(seconds, format)
    may_be_dates = kind == "date" or (not kind and _DATE_NAME.search(name))
    if may_be_dates and (seconds := dates.of_serials(values)) is not None:
        notice(
            f"column {name!r} has numbers such as {np.nanmax(values):g}, which are read as Excel's "
            "dates. If they are not, convert them to dates, or train with --numeric",
            "serial dates",
            name,
        )
        return Typed(seconds, dates.ISO)
    if kind == "date" and not np.isnan(values).all():
        raise InputError(
            f"column {name!r} held dates in training, and now holds numbers such as "
            f"{np.nanmax(values):.15g}: convert them to dates"
        )
    return Typed(values)


def _date_format(present: list[str], name: str, kind: str | None, given: str | None) -> str | None:
    # A column that must hold dates keeps the given format, unless that parses none of them.
    if given and present:
        parsed = (dates.seconds(cell, given) is not None for cell in present)
        if any(parsed) if kind else all(parsed):
            return given
    if len(found := dates.formats(present)) > 1 and not kind:
        notice(
            f"column {name!r} holds dates such as {present[0].strip()!r}, in which day and month "
            f"cannot be told apart, so it is read as categories: give --date-format {found[0]} or "
            f"{found[1]}, or in a DataFrame convert it to dates",
            "unclear dates",
            name,
        )
    fallback = (given or dates.ISO) if kind else None
    return found[0] if len(found) == 1 else fallback


def _numbers(present: list[str], decimal: str, declared: bool) -> dict[str, float | None]:
    values = {cell: cells.number(cell, decimal) for cell in present}
    booleans = {c: _BOOLEANS[c.strip().lower()] for c in present if c.strip().lower() in _BOOLEANS}
    if declared or len(booleans) == len(present):  # A DataFrame's booleans are 1 and 0 too.
        values |= booleans
    iso = [cell for cell in present if cells.ISO_DATE.fullmatch(cell.strip())]
    # A few dates among numbers are errors, since spreadsheets turn some numbers into dates.
    return values | dict.fromkeys(iso) if len(iso) < len(present) else values


def _is_text(name: str, column: Array, present: list[str], words: list[str]) -> bool:
    """Tell categories from measurements with a few stray words, which are an error."""
    numbers = len(present) - len(words)
    if not numbers or not (words or _ZERO_PADDED.search(" ".join(present))):
        return bool(words)
    counts, bare = Counter(column.tolist()), [cells.unquoted(cell) for cell in present]
    word_rows = sum(counts[cell] for cell in words)
    number_rows = sum(counts[cell] for cell in present) - word_rows
    # Levels such as "1", "2", "3" and "more" are categories, unless the word is rare.
    words_are_rare = number_rows >= 4 * word_rows and any(counts[cell] < 20 for cell in words)
    words_never_recur = len(words) == word_rows and numbers > len(words)
    if words and not (numbers > max(len(words), 20) or words_are_rare or words_never_recur):
        return True
    found = [cell for cell in words if _CODE.fullmatch(cell)]
    # Codes such as V45 make the column categorical. But a few are more likely typing errors, and
    # 12kg is a number with a unit.
    many = 9 * sum(counts[cell] for cell in found if cell.isupper()) >= number_rows
    if sum(cell.strip()[0].isalpha() for cell in found) < 3 and not many:
        found = []
    if not words and all(map(str.isdecimal, bare)):
        found = list(filter(_ZERO_PADDED.fullmatch, bare))
    if found and recurs(counts.values()):  # Otherwise they will be left out, as ids.
        notice(
            f"column {name!r} holds codes such as {found[0].strip()!r}, so it is read as "
            "categories",
            "codes",
            name,
        )
    return bool(found)
