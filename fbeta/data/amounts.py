"""The currency, per cent sign or unit of time of a column, which later rows must share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fbeta.data import cells
from fbeta.data.durations import UNITS
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array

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
    if symbol in UNITS and trained.symbol in UNITS:
        return values * (UNITS[symbol] / UNITS[trained.symbol])
    present = np.abs(values[~np.isnan(values)])
    ratio = present.mean() / trained.size if len(present) and trained.size else 1.0
    if ratio > 100 or (len(present) >= _ENOUGH and not 0.1 < ratio < 10):
        before, now = (
            f"times in {k}" if k in UNITS else "plain numbers" for k in (trained.symbol, symbol)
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
    if {symbol, trained.symbol} & set(UNITS):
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
