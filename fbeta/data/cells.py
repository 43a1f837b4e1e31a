"""What the text of a cell means: a gap, a number, a date or a category."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fbeta.data.matrices import LARGEST
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array

GAPS = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "<null>", "nat", "\\n"}
#: Gaps among numbers, but possibly categories among words.
_NUMERIC_GAPS = GAPS | {"-", "--", "–", "—", ".", "none", "n.a.", "missing"}
_SIGNS = str.maketrans("−’", "-'")
_TRUTHS = {"true": 1.0, "false": 0.0}
_CURRENCY = "$€£¥ "
#: By decimal mark: digits in groups of three.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([. '])\d{3}(\1\d{3})*(,\d*)?"),
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def _plain(cell: str) -> str:
    """One form for accents, full-width letters, odd spaces and typographic signs."""
    return unicodedata.normalize("NFKC", cell).translate(_SIGNS)


def number(cell: str, decimal: str = ".") -> float | None:
    """The cell's value as a spreadsheet would show it, NaN for a gap, or None for a word."""
    text = (cell if cell.isascii() else _plain(cell)).strip()
    if text.lower() in _NUMERIC_GAPS:
        return math.nan
    if _ISO_DATE.fullmatch(text):
        return _seconds(text)
    factor = 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1], -1.0
    elif text[0] == "-" and text[1:2] in _CURRENCY:
        text, factor = text[1:], -1.0
    elif text.endswith("-"):
        text, factor = text[:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1], factor * 100
    text = text.strip(_CURRENCY)
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (decimal == "," and "." in text):  # float() would take both.
        return None
    try:
        return float(text.replace(decimal, ".")) / factor
    except ValueError:
        return None


def _seconds(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def has_dates(column: Any) -> bool:
    """Whether a column that was read as numbers held dates."""
    plain = isinstance(column, np.ndarray) and column.dtype.kind != "O"
    return not plain and any(_ISO_DATE.fullmatch(str(cell).strip()) for cell in column[:1000])


def key(cell: object, decimal: str = ".") -> str:
    """One spelling for all of a class or category: "Yes " and "YES", or "1" and "1.0"."""
    text = " ".join(_plain(str(cell)).replace("\0", "").split()).casefold()
    try:
        value = float(text.replace(decimal, "."))
    except ValueError:
        return text
    plain = "_" not in text and abs(value) < 1e15
    return repr(value + 0.0).removesuffix(".0") if plain else text


def spellings(cells: Iterable[str], decimal: str = ".") -> dict[str, str]:
    """For each cell, the commonest spelling of its `key`."""
    usual: dict[str, str] = {}
    counted = Counter(cells).most_common()
    return {cell: usual.setdefault(key(cell, decimal), cell.strip()) for cell, _ in counted}


def as_text(cells: Sequence[str]) -> Array:
    """A column of categories, with "" for a gap."""
    clean = {cell: "" if cell.strip().lower() in GAPS else cell.strip() for cell in set(cells)}
    return np.array([clean[cell] for cell in cells], dtype=object)


def as_column(
    cells: Sequence[str], where: Callable[[int], str], decimal: str = ".", numeric: bool = False
) -> Array:
    """A column as floats with NaN for gaps, or else `as_text`.

    A few words among numbers are an error, since as categories the numbers would lose their
    order. ``where`` names a cell's place for that error. If ``numeric``, any word is one.
    """
    counts = Counter(cells)
    values = {cell: number(cell, decimal) for cell in counts}
    if numeric:  # A column that was boolean in a DataFrame.
        values |= {c: _TRUTHS[c.strip().lower()] for c in counts if c.strip().lower() in _TRUTHS}
    dates = [cell for cell in counts if _ISO_DATE.fullmatch(cell.strip())]
    if 2 * len(dates) < sum(value == value for value in values.values()):
        values |= dict.fromkeys(dates)  # Spreadsheets turn some numbers into dates.
    words = [cell for cell, value in values.items() if value is None]
    if not words:
        column = np.array([values[cell] for cell in cells], dtype=float)
        if (huge := np.abs(column) > LARGEST).any():
            row = int(huge.argmax())
            raise InputError(
                f"{where(row)}: {cells[row].strip()[:40]!r} is infinite or beyond ±{LARGEST:g}: "
                "correct it, or empty the cell"
            )
        return column
    numbers = [cell for cell, value in values.items() if value is not None and value == value]
    in_words, in_numbers = (sum(counts[cell] for cell in part) for part in (words, numbers))
    # "1", "2", "3", "more" are categories; measurements with a word among them are not.
    measured = len(numbers) > max(len(words), 20) or in_numbers >= 4 * in_words
    if numeric or measured or (len(numbers) > len(words) == in_words):
        raise InputError(
            f"{where(list(cells).index(words[0]))}: {words[0].strip()[:40]!r} is not a number, "
            "unlike the rest of its column: correct it, empty the cell"
            + ("" if numeric else ", or declare the column categorical")
        )
    return as_text(cells)
