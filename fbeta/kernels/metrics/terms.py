"""The numbers that the learned kernel makes of a table's columns.

A term is a column's value, whether it has a special value, how common its category is, a part of
its date, or a sum, ratio or product of two columns.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fbeta.kernels.metrics.base import Training
from fbeta.kernels.scaling import Blur
from fbeta.kernels.tuning import TUNING
from fbeta.runtime.arrays import Array
from fbeta.runtime.tolerance import resolution_near, same

#: What a term takes from its column, or from that and its partner.
PARTS = VALUE, SPECIAL, COUNT, WEEKDAY, MONTH, HOUR, SUM, RATIO, PRODUCT = range(9)
_DAY = 86_400.0
#: The parts of a date that come round again, and the days that they take.
_CYCLES = {WEEKDAY: 7, MONTH: 365, HOUR: 1}


class Term(NamedTuple):
    column: int
    #: The column itself, unless the term is of two.
    partner: int
    part: int
    #: The value that a `SPECIAL` term flags (NaN for a missing one), or the partner's factor.
    special: float = 0.0
    #: Of the column, by which another value may be the `same` as the flagged one.
    resolution: float = 0.0

    def of(self, X: Array) -> Array:
        """Its values in encoded rows. A `COUNT` is not here, since it needs the training rows."""
        x = np.asarray(X[:, self.column], float)
        z = np.asarray(X[:, self.partner], float)
        if self.part == VALUE:
            return x
        if self.part == SPECIAL:
            return same(x, self.special, self.resolution).astype(float)
        if self.part in _CYCLES:
            return _cycle(x, self.part)
        with np.errstate(all="ignore"):
            if self.part == SUM:
                return x + self.special * z
            # A ratio as a share, which stays finite where z is 0, and rises as x / z does.
            return x * z if self.part == PRODUCT else x / (np.abs(x) + self.special * np.abs(z))

    def title(self, names: Sequence[str]) -> str:
        """Of a term of two columns, which may be named in either order."""
        sign = {RATIO: "/", PRODUCT: "*", SUM: "+" if self.special > 0 else "-"}[self.part]
        first, second = sorted(self[:2], reverse=sign == "-")
        size = abs(self.special) ** (1 if first == self.column else -1) if self.part == SUM else 1
        return f"{names[first]} {sign} {f'{size:.3g} ' if size != 1 else ''}{names[second]}"


def _cycle(seconds: Array, part: int) -> Array:
    if part == HOUR:
        return seconds % _DAY / 3600
    days = np.floor(seconds / _DAY)
    if part == WEEKDAY:
        return (days + 3) % 7  # 1970 began on a Thursday.
    dates = np.clip(np.nan_to_num(days), -1e9, 1e9).astype("datetime64[D]")
    return dates.astype("datetime64[M]").astype(int) % 12 + 0 * days  # NaN stays NaN.


def _stand_in(values: Array, share: Array) -> list[float]:
    """The one value, if any, that is far commoner than all others among many.

    Such a 0, -1 or 999 often means "none" or "unknown", and is then unlike its neighbours.
    """
    found, place = np.unique(values[~np.isnan(values)], return_inverse=True)
    mass = np.bincount(place, share[~np.isnan(values)])
    least = TUNING.stand_in_lead * np.partition(mass, -3)[-3]
    return [found[mass.argmax()]] if mass.max() > least else []


def single_terms(training: Training, X: Array, share: Array, blur: Blur) -> Iterator[Term]:
    """Those that every column gives before the search, judged on some of the training rows."""
    kinds, clocks = training.kinds, training.clocks
    patterns = set()
    free = [k for k in training.order if k not in training.ruled]
    now = next((k for k in free if k in clocks and kinds[k] == "date"), None)
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    incomplete = np.isnan(X).sum(axis=0)
    levels = 1 + (gaps > 0).sum(axis=0)
    tied = (gaps == 0).any(axis=0) & (levels > TUNING.pieces + 1)
    for column in free:
        if (kind := kinds[column]) == "category":
            if levels[column] > TUNING.many_levels:
                yield Term(column, column, COUNT)
            continue
        values, in_time = X[:, column], kind == "date" and now is not None
        if now is not None and in_time and column != now:
            yield Term(column, now, SUM, -1.0)
        elif column not in clocks:
            yield Term(column, column, VALUE)
        for part, days in _CYCLES.items() if kind == "date" else ():
            # Until a cycle has come round twice, it cannot be told from a trend.
            if not in_time or np.nansum(gaps[:, column]) >= 2 * days * _DAY:
                yield Term(column, column, part)
        stand_in = _stand_in(values, share) if tied[column] else []
        for special in [np.nan, *stand_in] if incomplete[column] else stand_in:
            resolution = resolution_near(special, blur.blurred(values))
            flag = Term(column, column, SPECIAL, special, resolution)
            if (pattern := (flag.of(X) > 0).tobytes()) not in patterns:
                patterns.add(pattern)
                yield flag
