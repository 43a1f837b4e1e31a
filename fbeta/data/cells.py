"""What the text of a cell means: a missing value, a number, a date or a category."""

import itertools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fbeta.runtime.arrays import Array

MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "<null>", "nat", "\\n"}
#: These mean "missing" among numbers, but some may be categories among words.
MISSING_NUMBERS = MISSING | {"-", "--", "–", "—", ".", "none", "n.a.", "missing"}
_SIGNS = str.maketrans("−’", "-'")
_CODES = "AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|USD|ZAR"
_SYMBOL = r"(?:[A-Z]{0,2}[$¢-¥฿₠-⃀]|Rs\.?|kr\.?|zł|Kč|円|元|원)"
#: Matches a currency before the amount, where group 1 is a sign or bracket, or after it.
_CURRENCY = re.compile(
    rf"^([-+(]?) *(?:{_SYMBOL}|(?:{_CODES}) ) *| *(?:{_SYMBOL}| (?:{_CODES}))(?=[-)]?$)"
)
#: Numbers with thousands separators, by decimal mark. India groups the higher digits in twos.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9](?:\d?(?:,\d\d)+|\d{0,2})([, '])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '])\d{3}(\1\d{3})*(,\d*)?"),
}
#: A number as programs write it, with no currency, unit or thousands separator.
BARE = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def _normalised(cell: str) -> str:
    """Unify accents, full-width letters, unusual spaces and typographic signs."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_SIGNS)


def unquoted(cell: str) -> str:
    """Strip the spaces around a cell, and the single quotes that some programs write."""
    text = cell.strip()
    return text[1:-1].strip() if len(text) > 2 and text[0] == text[-1] == "'" else text


def number(cell: str, decimal: str = ".") -> float | None:
    """Parse a number as spreadsheets write it. Return NaN if missing, and None for a word."""
    if decimal == "." and BARE.fullmatch(cell):
        return float(cell)
    text = unquoted(_normalised(cell))
    if text.lower() in MISSING_NUMBERS:
        return math.nan
    if ISO_DATE.fullmatch(text):
        return _iso_seconds(text)
    text = _CURRENCY.sub(lambda found: found[1] or "", text)
    if text == "-":  # Accountants write "$ -" for zero.
        return 0.0
    divisor = 1.0
    if text.startswith("(") and text.endswith(")"):
        text, divisor = text[1:-1], -1.0
    elif text.startswith("- "):
        text, divisor = text[1:], -1.0
    elif text.endswith("-"):
        text, divisor = text[:-1], -1.0
    if text.endswith("%"):
        text, divisor = text[:-1], divisor * 100
    text = text.strip()
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (decimal == "," and "." in text):  # float() would take both.
        return None
    try:
        return float(text.replace(decimal, ".")) / divisor
    except ValueError:
        return None


def decimal_mark(column: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that can be read in only one way."""
    for cell in column:
        if "," in cell or "." in cell:
            point, comma = (number(cell, mark) is not None for mark in ".,")
            if point != comma:
                return "." if point else ","
    return None


def symbol(cell: str) -> str:
    """Return the currency or per cent sign of a number, or ""."""
    text = unquoted(_normalised(cell))
    if found := _CURRENCY.search(text):
        return found[0].strip("-+(. ")
    return "%" if "%" in text else ""


def _iso_seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def key(cell: object, decimal: str = ".") -> str:
    """Normalise a class or category, so that "Yes " equals "YES", and "1" equals "1.0"."""
    text = " ".join(_normalised(str(cell)).replace("\0", "").split()).casefold()
    try:
        value = float(text.replace(decimal, "."))
    except ValueError:
        return text
    plain = "_" not in text and abs(value) < 1e15
    return repr(value + 0.0).removesuffix(".0") if plain else text


def label_key(cell: object, decimal: str = ".") -> str:
    """Return the `key` without the quotes or full stop that some files give their labels."""
    text = unquoted(re.sub("^b(?='.+'$)", "", str(cell)))  # Python prints bytes as b'yes'.
    return key(text.rstrip(".") or text, decimal)


def spellings(cells: Iterable[str], key: Callable[[str], str] = key) -> dict[str, str]:
    """Map each cell to the commonest spelling among those with the same ``key``."""
    usual: dict[str, str] = {}
    counted = Counter(cells).most_common()
    return {cell: usual.setdefault(key(cell), cell.strip()) for cell, _ in counted}


def coded(column: Sequence[Any]) -> tuple[list[Any], Array]:
    """Factorise a column into its distinct values, as they appear, and an index for each row."""
    known = defaultdict[Any, int](itertools.count().__next__)
    codes = np.fromiter(map(known.__getitem__, column), np.int32, len(column))
    return list(known), codes


def each(convert: Callable[[Any], Any], column: Sequence[Any], dtype: type = object) -> Array:
    """Convert a column, calling ``convert`` once for each distinct value."""
    distinct, codes = coded(column)
    return np.fromiter(map(convert, distinct), dtype, len(distinct))[codes]


def as_text(cells: Sequence[str]) -> Array:
    """Return a column of categories, with "" for a missing value."""
    return each(lambda cell: "" if cell.strip().lower() in MISSING else cell.strip(), cells)
