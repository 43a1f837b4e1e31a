"""Checking that a column's new values have the currency or unit that they had in training."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fbeta.data import cells
from fbeta.data.dates import TIME_UNITS
from fbeta.errors import InputError
from fbeta.runtime.arrays import FEW_ROWS, Array

#: Smaller numbers are not taken for seconds since 1970.
_MIN_TIMESTAMP = 1e8
_CURRENCY_SYMBOLS = {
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
    """How a column was written in training: its ``symbol`` or "", and its mean absolute value."""

    symbol: str
    size: float
    decimal: str = "."


def _same_currency(symbol: str, other: str) -> bool:
    spellings = ({code, *symbols.split()} for code, symbols in _CURRENCY_SYMBOLS.items())
    return symbol == other or any({symbol, other} <= own for own in spellings)


def symbol_of(column: Iterable[str], name: str) -> str:
    """Return the one currency or per cent sign among cells that hold numbers, or ""."""
    found = sorted(set(map(cells.symbol, column)) - {""}, key=lambda sign: (-len(sign), sign))
    if others := [sign for sign in found if not _same_currency(sign, found[0])]:
        raise InputError(
            f"column {name!r} has amounts in {found[0]} and in {others[0]}: convert them to one"
        )
    return found[0] if found else ""


def _in_same_time(name: str, trained: Amounts, symbol: str, values: Array) -> Array:
    """Convert times to the unit of training. Plain numbers must be of about the same size."""
    if symbol in TIME_UNITS and trained.symbol in TIME_UNITS:
        return values * (TIME_UNITS[symbol] / TIME_UNITS[trained.symbol])
    present = np.abs(values[~np.isnan(values)])
    ratio = present.mean() / trained.size if len(present) and trained.size else 1.0
    if ratio > 100 or (len(present) >= FEW_ROWS and not 0.1 < ratio < 10):
        before = f"times in {trained.symbol}" if trained.symbol in TIME_UNITS else "plain numbers"
        now = f"times in {symbol}" if symbol in TIME_UNITS else "plain numbers"
        raise InputError(
            f"column {name!r} had {before} in training, and now has {now} that are {ratio:.3g} "
            "times as large: write both in the same way"
        )
    return values


def in_training_units(name: str, trained: Amounts, symbol: str, values: Array) -> Array:
    """Convert new values to the unit of training, or refuse them if that is impossible."""
    if symbol == "dates" and trained.size < _MIN_TIMESTAMP:
        raise InputError(
            f"column {name!r} had numbers of about {trained.size:.0f} in training, and now has "
            "dates: if those were a spreadsheet's numbers for dates, train again on the dates"
        )
    if {symbol, trained.symbol} & set(TIME_UNITS):
        return _in_same_time(name, trained, symbol, values)
    if symbol and trained.symbol and not _same_currency(symbol, trained.symbol):
        raise InputError(
            f"column {name!r} was in {trained.symbol} in training, and is now in {symbol}: "
            "convert it"
        )
    if (symbol == "%") == (trained.symbol == "%") or np.isnan(values).all():
        return values
    # Plain numbers may be percentages without their sign, or fractions. Their size tells which.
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
    return values
