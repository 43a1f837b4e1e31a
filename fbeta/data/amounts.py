"""The currency or per cent sign of a column of amounts, which later rows must share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array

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


def require_alike(name: str, trained: Amounts, symbol: str, values: Array) -> None:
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
