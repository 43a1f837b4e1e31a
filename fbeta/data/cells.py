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
#: Missing values among numbers, but possibly categories among words.
MISSING_NUMBERS = MISSING | {"-", "--", "–", "—", ".", "none", "n.a.", "missing"}
_SIGNS = str.maketrans("−’", "-'")
_CODES = "AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|USD|ZAR"
_SYMBOL = r"(?:[A-Z]{0,2}[$¢-¥฿₠-⃀]|Rs\.?|kr\.?|zł|Kč|円|元|원)"
#: A currency before the amount and any sign or bracket, or after it.
_CURRENCY = re.compile(
    rf"^([-+(]?) *(?:{_SYMBOL}|(?:{_CODES}) ) *| *(?:{_SYMBOL}| (?:{_CODES}))(?=[-)]?$)"
)
#: By decimal mark: digits in groups of three, or of two before those as in India.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9](?:\d?(?:,\d\d)+|\d{0,2})([, '])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '])\d{3}(\1\d{3})*(,\d*)?"),
}
#: A number as programs write it, which is no date and has no unit.
BARE = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def _plain(cell: str) -> str:
    """One form for accents, full-width letters, odd spaces and typographic signs."""
    return unicodedata.normalize("NFKC", cell).translate(_SIGNS)


def unquoted(cell: str) -> str:
    """The cell without spaces around it, nor the single quotes that some programs write."""
    text = cell.strip()
    return text[1:-1].strip() if len(text) > 2 and text[0] == text[-1] == "'" else text


def number(cell: str, decimal: str = ".") -> float | None:
    """The cell's value as a spreadsheet would show it, NaN if missing, or None for a word."""
    if decimal == "." and BARE.fullmatch(cell):
        return float(cell)
    text = unquoted(cell if cell.isascii() else _plain(cell))
    if text.lower() in MISSING_NUMBERS:
        return math.nan
    if ISO_DATE.fullmatch(text):
        return _seconds(text)
    factor, bare = 1.0, _CURRENCY.sub(lambda found: found[1] or "", text)
    if bare == "-":  # As accountants write nothing.
        return 0.0
    text = bare
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    elif text.startswith("- "):
        text, factor = text[1:], -1.0
    elif text.endswith("-"):
        text, factor = text[:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1], factor * 100
    text = text.strip()
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (decimal == "," and "." in text):  # float() would take both.
        return None
    try:
        return float(text.replace(decimal, ".")) / factor
    except ValueError:
        return None


def decimal_mark(column: Iterable[str]) -> str | None:
    """The mark shown by the first cell that can be read in only one way."""
    for cell in column:
        if "," in cell or "." in cell:
            point, comma = (number(cell, mark) is not None for mark in ".,")
            if point != comma:
                return "." if point else ","
    return None


def symbol(cell: str) -> str:
    """The currency or per cent sign of a `number`, or ""."""
    text = unquoted(cell if cell.isascii() else _plain(cell))
    if found := _CURRENCY.search(text):
        return found[0].strip("-+(. ")
    return "%" if "%" in text else ""


def _seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def key(cell: object, decimal: str = ".") -> str:
    """One spelling for all of a class or category: "Yes " and "YES", or "1" and "1.0"."""
    text = " ".join(_plain(str(cell)).replace("\0", "").split()).casefold()
    try:
        value = float(text.replace(decimal, "."))
    except ValueError:
        return text
    plain = "_" not in text and abs(value) < 1e15
    return repr(value + 0.0).removesuffix(".0") if plain else text


def label_key(cell: object, decimal: str = ".") -> str:
    """As `key`, without the quotes or the full stop that some files give their labels."""
    text = unquoted(re.sub("^b(?='.+'$)", "", str(cell)))  # As Python spells bytes.
    return key(text.rstrip(".") or text, decimal)


def spellings(cells: Iterable[str], key: Callable[[str], str] = key) -> dict[str, str]:
    """For each cell, the commonest spelling among those with its ``key``."""
    usual: dict[str, str] = {}
    counted = Counter(cells).most_common()
    return {cell: usual.setdefault(key(cell), cell.strip()) for cell, _ in counted}


def coded(column: Sequence[Any]) -> tuple[list[Any], Array]:
    """The distinct values in the order in which they appear, and each row's place among them."""
    known = defaultdict[Any, int](itertools.count().__next__)
    places = np.fromiter(map(known.__getitem__, column), np.int32, len(column))
    return list(known), places


def each(convert: Callable[[Any], Any], column: Sequence[Any], dtype: type = object) -> Array:
    """The converted cells, with one call of ``convert`` for each distinct value."""
    distinct, places = coded(column)
    return np.fromiter(map(convert, distinct), dtype, len(distinct))[places]


def as_text(cells: Sequence[str]) -> Array:
    """A column of categories, with "" for a missing value."""
    return each(lambda cell: "" if cell.strip().lower() in MISSING else cell.strip(), cells)
