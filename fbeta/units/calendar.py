"""Times as periods of the calendar."""

from typing import Any

import numpy as np

from fbeta.errors import InputError, LimitError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of, positive

MOST_PERIODS = 1000
#: NumPy's unit, how many of it a period has, and how many before 1970 one began.
_CALENDAR: dict[str, tuple[Any, int, int]] = {
    "day": ("D", 1, 0),
    "week": ("D", 7, 3),
    "month": ("M", 1, 0),
    "quarter": ("M", 3, 0),
    "year": ("Y", 1, 0),
}


def calendar_periods(times: Array, dated: bool, every: str | float) -> tuple[Array, dict[int, str]]:
    """Each row's period by number, and the start of each that has rows. Weeks start on Monday."""
    if dated != isinstance(every, str):
        wanted = ", ".join(_CALENDAR) if dated else "a number, the length of a period"
        kind = "dates" if dated else "numbers"
        raise InputError(f"the times are {kind}, so every must be {wanted}: not {every!r}")
    if isinstance(every, str):
        unit, length, early = _CALENDAR[one_of("every", every, _CALENDAR)]
        moments = np.floor(times).astype("datetime64[s]").astype(f"datetime64[{unit}]")
        numbers = (moments.astype(int) + early) // length
        starts = (np.unique(numbers) * length - early).astype(f"datetime64[{unit}]").astype(str)
    else:
        numbers = np.floor(times / positive("every", every))
        starts = np.char.mod("%.10g", np.unique(numbers) * every)
    if len(starts) > MOST_PERIODS:
        raise LimitError(
            f"that makes {len(starts):,} periods, over {MOST_PERIODS:,}: use longer ones"
        )
    return numbers, dict(zip(np.unique(numbers).tolist(), starts.tolist(), strict=True))
