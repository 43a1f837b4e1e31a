"""Dates as people write them. A column has one format, in the codes of ``strptime``."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import numpy as np

from fbeta.data import cells
from fbeta.runtime.arrays import Array

#: Stands for every form of ISO 8601, and for values that were dates already.
ISO = "iso"
_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y"),
    *(f"%{a}{mark}%{b}{mark}%{y}" for mark in "/-" for a, b in ("dm", "md") for y in "Yy"),
    *(f"%d{mark}%{b}{mark}%{y}" for mark in " -" for b in "bB" for y in "Yy"),
    *("%d%b%Y", "%d/%b/%Y", "%a, %d %b %Y", "%y/%m/%d", "%y-%m-%d"),
    *("%b %Y", "%B %Y", "%b-%Y", "%B-%Y", "%b/%Y", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_TIMES: tuple[str, ...] = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %I:%M%p")
_TIMES += (" %H:%M:%S.%f", " %H:%M:%S UTC", " %H:%M:%S.%f UTC", ", %H:%M", ", %H:%M:%S")
#: A year of two digits is taken to be before this one.
_PIVOT = 2045
#: Spares other text the parser, and version numbers such as 1.2.10 a misreading.
_SHAPE = re.compile(
    r"(\d+[/-]\d+[/-]\d+|\d{4}\.\d+\.\d+|\d+\.\d+\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|([a-z]{3}, )?\d+[ /-]?[a-z]{3,9}[ /-]?\d+|[a-z]{3,9} +(\d+,? +)?\d+"
    r"|[a-z]{3,9}[/-]\d{4}|(19|20)\d\d[/-][01]\d|[01]\d[/-](19|20)\d\d)"
    r"(,? +\d+:[\d:.]+( ?[ap]m| utc)?)?",
    re.IGNORECASE,
)
#: The time zone that follows a time of day, and a format that has nothing between its digits.
_ZONE = re.compile(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?")
_DIGITS = re.compile("(%[YymdHMS])+")
#: A spreadsheet counts days from 1900. These are its numbers for 1970 and for 2050.
SERIAL, _EPOCH, _LAST_SERIAL = re.compile(r"\s*\d{5}([.,]\d*)?\s*"), 25_569, 54_789
_JAVA = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
_JAVA |= {"d": "%d", "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"}
_JAVA |= {"EEEE": "%A", "EEE": "%a", "Z": "%z", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "'": ""}


def from_java(pattern: str) -> str:
    """The format for a pattern of ARFF's."""
    return re.sub("|".join(_JAVA), lambda found: _JAVA[found[0]], pattern)


def of_serials(values: Array) -> Array | None:
    """Seconds since 1970, unless the numbers are more likely to count something else."""
    present = values[~np.isnan(values)]
    if (
        len(present)
        and present.min() > 1
        and _EPOCH < np.median(present) <= present.max() < _LAST_SERIAL
    ):
        return np.round((values - _EPOCH) * 86_400)
    return None


def utc_offset(cell: str) -> int:
    """The seconds by which the clock of a date is ahead of UTC, or 0 if it names no time zone."""
    sign, hours, minutes = zone.groups("0") if (zone := _ZONE.search(cell)) else "+00"
    return int(sign + hours) * 3600 + int(sign + minutes) * 60


def of_digits(values: Array, format: str) -> Array | None:
    """Seconds since 1970, if every number is a date in a format such as %Y%m%d."""
    # With zeros before it, a small number such as 105 would pass for a date in 2000.
    if not (_DIGITS.fullmatch(format) and (values >= 10 ** (len(format) - 2)).any()):
        return None
    distinct, places = np.unique(values, return_inverse=True)
    found = np.full(len(distinct), np.nan)
    for place, value in enumerate(distinct[~np.isnan(distinct)].tolist()):
        if (moment := seconds(str(value), format)) is None:
            return None
        found[place] = moment
    return found[places]


def seconds(cell: str, format: str) -> float | None:
    """Since 1970, or None if the cell is no such date. An ISO date cannot be misread."""
    text = cells.unquoted(cell)
    if are_digits := _DIGITS.fullmatch(format) and text.removesuffix(".0").isdecimal():
        # A number has lost its leading zeros, and strptime would read 202312 as 2 January.
        text = text.removesuffix(".0").zfill(len(format) + 2 * format.count("Y"))
    # A spreadsheet leaves out the time at midnight.
    attempts = () if format == ISO else dict.fromkeys((format, re.sub(",? %[HI].*", "", format)))
    for attempt in attempts:
        try:
            moment = datetime.strptime(text, attempt)
            if are_digits and moment.year < 1800:  # It is more likely an amount.
                continue
            if "%y" in attempt and moment.year >= _PIVOT:
                moment = moment.replace(year=moment.year - 100)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, re.error):
            continue
    if quarter := re.fullmatch(r"(\d{4})[ -]?Q([1-4])", text):
        text = f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}-01"
    return cells.number(text) if cells.ISO_DATE.fullmatch(text) else None


def formats(texts: Collection[str]) -> list[str]:
    """The formats that read most of the texts: none, one, or two that swap day and month."""
    if 2 * sum(seconds(text, ISO) is not None for text in texts) > len(texts):
        return [ISO]
    shaped = [text for text in texts if _SHAPE.fullmatch(cells.unquoted(text))]
    if 2 * len(shaped) <= len(texts):
        return []
    shaped.sort(key=lambda text: (-len(text), text))
    some = shaped[:: 1 + len(shaped) // 5]
    times = _TIMES if any(":" in text for text in shaped) else _TIMES[:1]
    tried = (day + time for time in times for day in _DAYS)
    fitting = [
        format for format in tried if any(seconds(text, format) is not None for text in some)
    ]
    read = {format: tuple(seconds(text, format) for text in shaped) for format in fitting}
    least = min((values.count(None) for values in read.values()), default=0)
    best = {
        values: format for format, values in reversed(read.items()) if values.count(None) == least
    }
    if any(format.startswith("%y") for format in best.values()):
        # Days that are misread as years spread over decades.
        spans = {values: np.ptp([v for v in values if v is not None]) for values in best}
        best = {k: format for k, format in best.items() if spans[k] <= 2 * min(spans.values())}
    return list(best.values())[::-1] if 10 * least <= len(shaped) else []


#: The seconds in each unit.
TIME_UNITS = {"hours": 3600.0, "seconds": 1.0}
_DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d{1,9}) days?,? ?\+?)?"
    r"(?:(?P<h>\d{1,9}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?",
    re.IGNORECASE,
)


def duration_as_text(span: timedelta) -> str:
    minutes, seconds = divmod(span.seconds + span.microseconds / 1e6, 60)
    return f"{span.days} days {minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"


def time_unit(texts: Collection[str]) -> str:
    """If most of the texts are times or durations; else ""."""
    found = [own for text in texts if (own := _DURATION.fullmatch(text.strip()))]
    if 2 * len(found) <= len(texts):
        return ""
    return "seconds" if any(own["days"] for own in found) else "hours"


def duration(text: str, unit: str) -> float | None:
    if not (found := _DURATION.fullmatch(text.strip())):
        return None
    days, hours, minutes, seconds = (float(found[k] or 0) for k in ("days", "h", "m", "s"))
    if found["half"]:
        hours = hours % 12 + 12 * (found["half"].lower() == "pm")
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / TIME_UNITS[unit]
