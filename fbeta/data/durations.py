"""Times of day, which count in hours, and durations, which count in seconds."""

import re
from collections.abc import Collection
from datetime import timedelta

#: The seconds in each unit.
UNITS = {"hours": 3600.0, "seconds": 1.0}
_WRITTEN = re.compile(
    r"(?=.)(?:(?P<days>-?\d{1,9}) days?,? ?\+?)?"
    r"(?:(?P<h>\d{1,9}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?",
    re.IGNORECASE,
)


def spelled(duration: timedelta) -> str:
    minutes, seconds = divmod(duration.seconds + duration.microseconds / 1e6, 60)
    return f"{duration.days} days {minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"


def unit_of(texts: Collection[str]) -> str:
    """If most of the texts are times or durations; else ""."""
    found = [own for text in texts if (own := _WRITTEN.fullmatch(text.strip()))]
    if 2 * len(found) <= len(texts):
        return ""
    return "seconds" if any(own["days"] for own in found) else "hours"


def value(text: str, unit: str) -> float | None:
    if not (found := _WRITTEN.fullmatch(text.strip())):
        return None
    days, hours, minutes, seconds = (float(found[k] or 0) for k in ("days", "h", "m", "s"))
    if found["half"]:
        hours = hours % 12 + 12 * (found["half"].lower() == "pm")
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / UNITS[unit]
