"""What kind a column is. Files and DataFrames are both decided here."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from fbeta.data import cells, dates
from fbeta.data.dates import TIME_UNITS
from fbeta.data.identifiers import recurs
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST

_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?<!to.)(date|dob|datum|fecha)(?![a-z])|_(at|on)$)|(?<!To)Date$"
)
_FAR_AHEAD = 366 * 86_400
_TRUTHS = {"true": 1.0, "false": 0.0}
_PADDED = re.compile(r"0(?<![\d.]0)\d+")
_CODE = re.compile(r"(?=.*[A-Z])(?=.*\d)[\w ./-]+", re.IGNORECASE)


class Typed(NamedTuple):
    """Floats with NaN where one is missing, or strings with "". Also how they were written."""

    values: Array
    date_format: str | None = None
    #: A currency, a per cent sign, a unit of time, or "dates" for those that were read as numbers.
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
    places: Array,
    name: str,
    kind: str | None = None,
    decimal: str = ".",
    date_format: str | None = None,
    where: Callable[[int], str] = "row {}".format,
) -> Typed:
    """The values of a column that is `cells.coded`. ``where`` names a row's place for an error.

    A ``kind`` is final: "number", "date", "text", "words", or "levels", which are words to be taken
    letter for letter. ``date_format`` is tried before any other.
    """
    written = np.array(distinct, dtype=object)
    if kind in ("levels", "text", "words"):
        return Typed((cells.as_text(distinct) if kind == "words" else written)[places])

    def refused(cell: str, reason: str) -> InputError:
        row = int(np.argmax(places == distinct.index(cell)))
        return InputError(f"{where(row)}, column {name!r}: {cell.strip()[:40]!r} is {reason}")

    values: dict[str, float | None] = dict.fromkeys(distinct, np.nan)
    others = set(filterfalse(cells.BARE.fullmatch, values))
    missing = {cell for cell in others if cells.unquoted(cell).lower() in cells.MISSING_NUMBERS}
    present = list(filterfalse(missing.__contains__, values))
    # Bare numbers need no search for dates, units or currencies, unless dates are expected.
    bare = others == missing and kind != "date" and not date_format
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
    if not kind and not format and _is_text(name, written[places], present, words):
        return Typed(cells.as_text(distinct)[places])
    if words:
        what = "a number" if not format else f"a date like {format}".replace("iso", "2020-12-31")
        what = "a time or a duration" if unit else what
        remedy = ", or declare the column categorical (--categorical) or drop it (--ignore)"
        remedy = ", or give --date-format" if format else "" if kind else remedy
        fault = f"not {what}, unlike the rest of its column: correct it or empty the cell{remedy}"
        raise refused(words[0], fault)
    found = np.fromiter(map(values.__getitem__, distinct), float)
    for cell in written[np.abs(found) > LARGEST]:
        raise refused(cell, f"infinite or beyond ±{LARGEST:g}: correct it, or empty the cell")
    if format and "%y" in format and (found > time.time() + _FAR_AHEAD).any():
        notice(
            f"column {name!r} has years of two digits, and {written[np.nanargmax(found)]!r} "
            "is taken to lie in the future: if it is a birth or the like, write the years in full",
            "short years",
            name,
        )
    if format:
        return Typed(found[places], format)
    are_dates = present and cells.ISO_DATE.fullmatch(present[0].strip())
    symbol = unit or ("dates" if are_dates else "" if bare else symbol_of(present, name))
    found = found[places]
    numbers = Typed(found) if symbol else of_numbers(found, name, kind, date_format)
    return numbers._replace(symbol=symbol, decimal=decimal)


def of_numbers(values: Array, name: str, kind: str | None, format: str | None = None) -> Typed:
    """Numbers as they are, or as dates if they are in that ``format`` or are a spreadsheet's."""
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
    # A column that must be dates keeps its format unless that reads none of them.
    read = (dates.seconds(cell, given) is not None for cell in present) if given else ()
    if given and present and (any if kind else all)(read):
        return given
    if len(found := dates.formats(present)) > 1 and not kind:
        notice(
            f"column {name!r} holds dates such as {present[0].strip()!r}, in which day and month "
            f"cannot be told apart, so it is read as categories: give --date-format {found[0]} or "
            f"{found[1]}, or in a DataFrame convert it to dates",
            "unclear dates",
            name,
        )
    return found[0] if len(found) == 1 else (given or dates.ISO) if kind else None


def _numbers(present: list[str], decimal: str, declared: bool) -> dict[str, float | None]:
    values = {cell: cells.number(cell, decimal) for cell in present}
    truths = {c: _TRUTHS[c.strip().lower()] for c in present if c.strip().lower() in _TRUTHS}
    if declared or len(truths) == len(present):  # A DataFrame's booleans are 1 and 0 too.
        values |= truths
    iso = [cell for cell in present if cells.ISO_DATE.fullmatch(cell.strip())]
    # Spreadsheets turn some numbers into dates.
    return values | dict.fromkeys(iso) if len(iso) < len(present) else values


def _is_text(name: str, column: Array, present: list[str], words: list[str]) -> bool:
    """A few words among measurements are not: as categories, those would lose their order."""
    numbers = len(present) - len(words)
    if not numbers or not (words or _PADDED.search(" ".join(present))):
        return bool(words)
    counts, bare = Counter(column.tolist()), [cells.unquoted(cell) for cell in present]
    in_words = sum(counts[cell] for cell in words)
    in_numbers = sum(counts[cell] for cell in present) - in_words
    # "1", "2", "3", "more" are categories.
    seldom = in_numbers >= 4 * in_words and any(counts[cell] < 20 for cell in words)
    measured = numbers > max(len(words), 20) or seldom
    if words and not (measured or numbers > len(words) == in_words):
        return True
    codes = [cell for cell in words if _CODE.fullmatch(cell)]
    # A few would be typing errors, and those such as 12kg have a unit.
    many = 9 * sum(counts[cell] for cell in codes if cell.isupper()) >= in_numbers
    if sum(cell.strip()[0].isalpha() for cell in codes) < 3 and not many:
        codes = []
    if not words and all(map(str.isdecimal, bare)):
        codes = list(filter(_PADDED.fullmatch, bare))
    if codes and recurs(counts.values()):  # Otherwise they will be left out, as ids.
        notice(
            f"column {name!r} holds codes such as {codes[0].strip()!r}, so it is read as "
            "categories",
            "codes",
            name,
        )
    return bool(codes)


#: The mean of so many rows shows their unit.
_ENOUGH = 20
#: Smaller numbers are not.
_SECONDS_SINCE_1970 = 1e8
#: The ways to write a currency, beside its code.
_SYMBOLS = {
    "AUD": "$ A$ AU$",
    "BRL": "$ R$",
    "CAD": "$ C$ CA$",
    "CNY": "¥ CN¥ 元",
    "CZK": "Kč",
    "DKK": "kr",
    "EUR": "€",
    "GBP": "£",
    "HKD": "$ HK$",
    "INR": "₹ Rs",
    "JPY": "¥ JP¥ 円",
    "KRW": "₩ 원",
    "MXN": "$ MX$",
    "NOK": "kr",
    "NZD": "$ NZ$",
    "PLN": "zł",
    "RUB": "₽",
    "SEK": "kr",
    "SGD": "$ S$",
    "USD": "$ US$",
}


class Amounts(NamedTuple):
    """How a column was written in training: its ``symbol``, or "", and its values' mean size."""

    symbol: str
    size: float
    decimal: str = "."


def _agree(symbol: str, other: str) -> bool:
    ways = ({code, *symbols.split()} for code, symbols in _SYMBOLS.items())
    return symbol == other or any({symbol, other} <= way for way in ways)


def symbol_of(column: Iterable[str], name: str) -> str:
    """The one currency or per cent sign among cells that hold numbers, or ""."""
    found = sorted(set(map(cells.symbol, column)) - {""}, key=lambda sign: (-len(sign), sign))
    if others := [sign for sign in found if not _agree(sign, found[0])]:
        raise InputError(
            f"column {name!r} has amounts in {found[0]} and in {others[0]}: convert them to one"
        )
    return found[0] if found else ""


def _in_same_time(name: str, trained: Amounts, symbol: str, values: Array) -> Array:
    """Times in the unit of training. Whether plain numbers are in that unit, their size tells."""
    if symbol in TIME_UNITS and trained.symbol in TIME_UNITS:
        return values * (TIME_UNITS[symbol] / TIME_UNITS[trained.symbol])
    present = np.abs(values[~np.isnan(values)])
    ratio = present.mean() / trained.size if len(present) and trained.size else 1.0
    if ratio > 100 or (len(present) >= _ENOUGH and not 0.1 < ratio < 10):
        before, now = (
            f"times in {k}" if k in TIME_UNITS else "plain numbers"
            for k in (trained.symbol, symbol)
        )
        raise InputError(
            f"column {name!r} had {before} in training, and now has {now} that are {ratio:.3g} "
            "times as large: write both in the same way"
        )
    return values


def in_training_units(name: str, trained: Amounts, symbol: str, values: Array) -> Array:
    """Or an error, if the values are written in a way that cannot be converted."""
    if symbol == "dates" and trained.size < _SECONDS_SINCE_1970:
        raise InputError(
            f"column {name!r} had numbers of about {trained.size:.0f} in training, and now has "
            "dates: if those were a spreadsheet's numbers for dates, train again on the dates"
        )
    if {symbol, trained.symbol} & set(TIME_UNITS):
        return _in_same_time(name, trained, symbol, values)
    _require_same_sign(name, trained, symbol, values)
    return values


def _require_same_sign(name: str, trained: Amounts, symbol: str, values: Array) -> None:
    """Refuse another currency, and percentages that have lost or gained their sign.

    Plain numbers may also be the fractions that percentages stand for. Their size tells which.
    """
    if symbol and trained.symbol and not _agree(symbol, trained.symbol):
        raise InputError(
            f"column {name!r} was in {trained.symbol} in training, and is now in {symbol}: "
            "convert it"
        )
    if (symbol == "%") == (trained.symbol == "%") or np.isnan(values).all():
        return
    size = np.nanmean(np.abs(values))
    if not symbol and size > 10 * trained.size:
        raise InputError(
            f"column {name!r} had a % sign in training, and now has plain numbers such as "
            f"{np.nanmax(values):g}: write the sign, as in 5%"
        )
    if symbol and 0 < size < trained.size / 10:
        raise InputError(
            f"column {name!r} had plain numbers in training, and now has a % sign: remove it"
        )
