"""Parsing dates, times of day and durations.

A column of dates has one format, in the codes of ``strptime``, and becomes seconds since 1970.
Times of day become hours, and durations seconds.
"""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta

import numpy as np

from fbeta.data import cells
from fbeta.kernels.metrics.terms import SECONDS_PER_DAY
from fbeta.runtime.arrays import Array

#: The format of ISO 8601 in any form, and of values that were already dates.
ISO = "iso"
_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y"),
    *(f"%{a}{mark}%{b}{mark}%{y}" for mark in "/-" for a, b in ("dm", "md") for y in "Yy"),
    *(f"%d{mark}%{b}{mark}%{y}" for mark in " -" for b in "bB" for y in "Yy"),
    *("%d%b%Y", "%d/%b/%Y", "%a, %d %b %Y", "%y/%m/%d", "%y-%m-%d"),
    *("%b %Y", "%B %Y", "%b-%Y", "%B-%Y", "%b/%Y", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_TIMES: tuple[str, ...] = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %I:%M%p")
_TIMES += (" %H:%M:%S.%f", " %H:%M:%S UTC", " %H:%M:%S.%f UTC", ", %H:%M", ", %H:%M:%S")
_TWO_DIGIT_YEARS_END = 2045
#: This filter saves parsing other text, and keeps versions such as 1.2.10 from being read as dates.
_DATE_LIKE = re.compile(
    r"(\d+[/-]\d+[/-]\d+|\d{4}\.\d+\.\d+|\d+\.\d+\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|([a-z]{3}, )?\d+[ /-]?[a-z]{3,9}[ /-]?\d+|[a-z]{3,9} +(\d+,? +)?\d+"
    r"|[a-z]{3,9}[/-]\d{4}|(19|20)\d\d[/-][01]\d|[01]\d[/-](19|20)\d\d)"
    r"(,? +\d+:[\d:.]+( ?[ap]m| utc)?)?",
    re.IGNORECASE,
)
_ZONE = re.compile(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?")
_DIGITS_ONLY = re.compile("(%[YymdHMS])+")
#: Excel stores a date as a serial number, which counts the days since the end of 1899.
SERIAL = re.compile(r"\s*\d{5}([.,]\d*)?\s*")
_SERIAL_1970, _SERIAL_2050 = ((date(year, 1, 1) - date(1899, 12, 30)).days for year in (1970, 2050))
_JAVA = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
_JAVA |= {"d": "%d", "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"}
_JAVA |= {"EEEE": "%A", "EEE": "%a", "Z": "%z", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "'": ""}


def from_java(pattern: str) -> str:
    """Translate a Java date pattern, as ARFF files have them, into a format."""
    return re.sub("|".join(_JAVA), lambda found: _JAVA[found[0]], pattern)


def of_serials(values: Array) -> Array | None:
    """Convert Excel's serial numbers to seconds since 1970, or return None if implausible."""
    present = values[~np.isnan(values)]
    in_range = len(present) and present.min() > 1 and present.max() < _SERIAL_2050
    if in_range and np.median(present) > _SERIAL_1970:
        return np.round((values - _SERIAL_1970) * SECONDS_PER_DAY)
    return None


def utc_offset(cell: str) -> int:
    """Return the seconds by which a date's time zone is ahead of UTC, or 0 if it has none."""
    sign, hours, minutes = zone.groups("0") if (zone := _ZONE.search(cell)) else "+00"
    return int(sign + hours) * 3600 + int(sign + minutes) * 60


def of_digits(values: Array, format: str) -> Array | None:
    """Convert numbers to seconds since 1970, if all are dates in a format such as %Y%m%d."""
    # Padded with zeros, a small number such as 105 would pass for a date in 2000.
    if not (_DIGITS_ONLY.fullmatch(format) and (values >= 10 ** (len(format) - 2)).any()):
        return None
    distinct, codes = np.unique(values, return_inverse=True)
    found = np.full(len(distinct), np.nan)
    for place, value in enumerate(distinct[~np.isnan(distinct)].tolist()):
        if (moment := seconds(str(value), format)) is None:
            return None
        found[place] = moment
    return found[codes]


def seconds(cell: str, format: str) -> float | None:
    """Parse a date into seconds since 1970, or return None. ISO dates pass in any format."""
    text = cells.unquoted(cell)
    if are_digits := _DIGITS_ONLY.fullmatch(format) and text.removesuffix(".0").isdecimal():
        # Restore leading zeros, without which strptime would read 202312 as 2 January.
        text = text.removesuffix(".0").zfill(len(format) + 2 * format.count("Y"))
    # A spreadsheet leaves out the time at midnight.
    attempts = () if format == ISO else dict.fromkeys((format, re.sub(",? %[HI].*", "", format)))
    for attempt in attempts:
        try:
            moment = datetime.strptime(text, attempt)
            if are_digits and moment.year < 1800:  # It is more likely an amount.
                continue
            if "%y" in attempt and moment.year >= _TWO_DIGIT_YEARS_END:
                moment = moment.replace(year=moment.year - 100)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, re.error):
            continue
    if quarter := re.fullmatch(r"(\d{4})[ -]?Q([1-4])", text):
        text = f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}-01"
    return cells.number(text) if cells.ISO_DATE.fullmatch(text) else None


def formats(texts: Collection[str]) -> list[str]:
    """Find the formats that parse most of the texts: none, one, or two that swap day and month."""
    if 2 * sum(seconds(text, ISO) is not None for text in texts) > len(texts):
        return [ISO]
    shaped = [text for text in texts if _DATE_LIKE.fullmatch(cells.unquoted(text))]
    if 2 * len(shaped) <= len(texts):
        return []
    shaped.sort(key=lambda text: (-len(text), text))
    sample = shaped[:: 1 + len(shaped) // 5]
    times = _TIMES if any(":" in text for text in shaped) else [""]
    # Of the formats that give the same dates, only the first is kept.
    parses: dict[tuple[float | None, ...], str] = {}
    candidates = [day + time for time in times for day in _DATE_FORMATS]
    for format in reversed(candidates):
        if any(seconds(text, format) is not None for text in sample):
            parses[tuple(seconds(text, format) for text in shaped)] = format
    failures = min((values.count(None) for values in parses), default=0)
    best = [values for values in parses if values.count(None) == failures]
    if any(parses[values].startswith("%y") for values in best):
        # If days are misread as years, the dates spread over decades.
        spans = {values: np.ptp([v for v in values if v is not None]) for values in best}
        best = [values for values in best if spans[values] <= 2 * min(spans.values())]
    return [parses[values] for values in reversed(best)] if 10 * failures <= len(shaped) else []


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
    """Return "hours" if most texts are times of day, "seconds" if durations, and else ""."""
    found = [match for text in texts if (match := _DURATION.fullmatch(text.strip()))]
    if 2 * len(found) <= len(texts):
        return ""
    return "seconds" if any(match["days"] for match in found) else "hours"


def duration(text: str, unit: str) -> float | None:
    if not (found := _DURATION.fullmatch(text.strip())):
        return None
    days, hours, minutes, seconds = (float(found[k] or 0) for k in ("days", "h", "m", "s"))
    if found["half"]:
        hours = hours % 12 + 12 * (found["half"].lower() == "pm")
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / TIME_UNITS[unit]
