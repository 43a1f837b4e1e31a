"""What the learned kernel measures: terms made from a table's columns, and their pieces.

A term is a number: a column's value, whether it has a special value, how common its category is,
a part of its date, or how far that lies from the row's time. All here is fixed before the search,
which learns how much each piece counts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.data.scaling import outlier_limits
from fbeta.kernels.metrics.base import Training
from fbeta.kernels.metrics.mixed import Mixed
from fbeta.kernels.tuning import TUNING
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.runtime.lazy import lazy

PIECES = TUNING.pieces
#: What a term takes from its column.
PARTS = VALUE, SPECIAL, COUNT, WEEKDAY, MONTH, HOUR, GAP = range(7)
_DAY = 86_400.0
#: The parts of a date that come round again, and the days that they take.
_CYCLES = {WEEKDAY: 7, MONTH: 365, HOUR: 1}


@dataclass(frozen=True, eq=False)
class Basis:
    """For rows of numbers, dates in seconds and category codes, with NaN for a missing value."""

    #: For each term: its column, the column from which a `GAP` is measured, which of `PARTS` it
    #: is, the value that it flags if it is `SPECIAL` (NaN for a missing one), and what stands for
    #: a missing value.
    column: Array
    partner: Array
    part: Array
    special: Array
    fill: Array
    #: The ends of its pieces, of which the last may repeat, and each piece's rise at the start.
    knots: Array
    rise: Array
    #: The first terms are smooth. For each: the limits to clip to, the centre, and the factor.
    standard: Array
    #: The columns that are categories, and how many levels each has. The last is "unseen".
    coded: Array
    levels: Array
    #: The training rows of each level.
    counts: Array

    @property
    def measure(self) -> Mixed:
        return Mixed(len(self.column), len(self.standard), len(self.coded))

    @lazy
    def first_level(self) -> Array:
        return np.cumsum(self.levels) - self.levels

    def place(self, X: Array, new: bool = False) -> Array:
        """Three runs of entries, as many as `measure` says.

        For each term, the number of its piece plus how far along that it lies; each smooth term's
        standard value; each category's number among all levels. A ``new`` row counts itself among
        the rows of its level, as a training row does.
        """
        level = _levels(X[:, self.coded], self.levels) + self.first_level
        terms = np.array(X[:, self.column], dtype=float, order="C")
        for term in np.flatnonzero(self.part):
            if self.part[term] == COUNT:
                own = level[:, self.coded.searchsorted(self.column[term])]
                terms[:, term] = np.log(np.maximum(self.counts[own] + new, 1))
            elif self.part[term] == GAP:
                terms[:, term] -= X[:, self.partner[term]]
            else:
                terms[:, term] = _part(terms[:, term], self.part[term], self.special[term])
        return np.hstack(
            [*_place(terms, self.fill, self.knots, self.standard), level], dtype=np.float32
        )


def _levels(codes: Array, levels: Array) -> Array:
    return np.where((codes >= 0) & (codes < levels), codes, levels - 1).astype(np.int32)


def _part(values: Array, part: int, special: float = 0.0) -> Array:
    if part == SPECIAL:
        return (np.isnan(values) if np.isnan(special) else values == special) * 1.0
    if part == HOUR:
        return values % _DAY / 3600
    days = np.floor(values / _DAY)
    if part == WEEKDAY:
        return (days + 3) % 7  # 1970 began on a Thursday.
    dates = np.clip(np.nan_to_num(days), -1e9, 1e9).astype("datetime64[D]")
    return dates.astype("datetime64[M]").astype(int) % 12 + 0 * days


@jit
def _place(terms: Array, fill: Array, knots: Array, standard: Array) -> tuple[Array, Array]:
    position = np.empty(terms.shape, np.float32)
    smooth = np.empty((len(terms), len(standard)), np.float32)
    for i in range(len(terms)):
        for k in range(terms.shape[1]):
            x, ends = fill[k] if np.isnan(terms[i, k]) else terms[i, k], knots[k]
            if k < len(standard):
                low, high, centre, factor = standard[k]
                smooth[i, k] = (min(max(x, low), high) - centre) * factor
            x, piece = min(max(x, ends[0]), ends[-1]), 0
            for inner in range(1, len(ends) - 1):  # Counted, as a search would mispredict.
                piece += ends[inner] < x
            position[i, k] = piece + (x - ends[piece]) / (ends[piece + 1] - ends[piece])
    return position, smooth


def _stand_in(values: Array, share: Array) -> list[float]:
    """The one value, if any, that is far commoner than all others among many.

    Such a 0, -1 or 999 often means "none" or "unknown", and is then unlike its neighbours.
    """
    found, place = np.unique(values[~np.isnan(values)], return_inverse=True)
    if len(found) <= PIECES + 1:
        return []
    mass = np.bincount(place, share[~np.isnan(values)])
    least = TUNING.stand_in_lead * np.partition(mass, -3)[-3]
    return [found[mass.argmax()]] if mass.max() > least else []


def _terms(
    X: Array, kinds: Sequence[str], share: Array, clocks: Sequence[int]
) -> Iterator[tuple[int, int, int, float, Array]]:
    """Each term's column, partner, part, special value and values."""
    patterns, now = set(), next((k for k in clocks if kinds[k] == "date"), None)
    for column, kind in enumerate(kinds):
        values = X[:, column].astype(float)
        if kind == "category":
            _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
            if len(counts) > TUNING.many_levels:
                yield column, column, COUNT, 0.0, np.log(counts[level])
            continue
        in_time = kind == "date" and now is not None
        if now is not None and in_time and column != now:
            yield column, now, GAP, 0.0, values - X[:, now]
        elif column not in clocks:
            yield column, column, VALUE, 0.0, values
        for part, days in _CYCLES.items() if kind == "date" else ():
            # Until a cycle has come round twice, it cannot be told from a trend.
            if not in_time or np.nanmax(values) - np.nanmin(values) >= 2 * days * _DAY:
                yield column, column, part, 0.0, _part(values, part)
        for special in (np.nan, *_stand_in(values, share)):
            flag = _part(values, SPECIAL, special)
            if (pattern := (flag > 0).tobytes()) not in patterns:
                patterns.add(pattern)
                yield column, column, SPECIAL, special, flag


def _pieces(x: Array, share: Array, curves: bool) -> tuple[Array, Array]:
    """The knots of sorted values, and rises between rank and value that give a spread of 1."""
    mass, knots = np.r_[0, np.cumsum(share)], x[np.r_[True, x[1:] > x[:-1]]]
    if len(knots) > PIECES + 1:
        ranks = np.linspace(TUNING.tail, 1 - TUNING.tail, PIECES + 1)
        inner = np.unique(x[mass[1:-1].searchsorted(ranks)])
        knots = inner if len(inner) > 1 else knots[[0, -1]]
    rank = (mass[x.searchsorted(knots, "left")] + mass[x.searchsorted(knots, "right")]) / 2
    length = np.diff(knots) / np.ptp(knots)
    rise = np.sqrt(np.diff(rank) * length) if curves else length
    u = np.interp(x, knots, np.r_[0, np.cumsum(rise)])
    spread = max(np.sqrt((share * (u - (share * u).sum()) ** 2).sum()), rise.sum() / TUNING.widest)
    knots = np.r_[knots, np.full(PIECES + 1 - len(knots), knots[-1])]
    return knots, np.r_[rise / spread, np.zeros(PIECES - len(rise))]


def _standard(x: Array) -> list[float]:
    """As the standard scaling, with the same floor on the spread."""
    limits = outlier_limits(x)
    low, high = limits if np.isfinite(limits).all() else (x[0], x[-1])
    x = np.clip(x, low, high)
    size = x[-1] - x[0]
    spread = size * max(((x - x[0]) / size).std(), 1 / TUNING.widest)
    return [low, high, x.mean(), 1 / max(spread, 1e-300)]


def fit_basis(training: Training, curves: bool = True, smooth: bool = True) -> Basis:
    """The terms that vary. Without ``curves``, each rises in a straight line."""
    X, kinds, share = training.X, training.kinds, training.share
    found, step = [], 1 + len(X) // TUNING.pool_rows
    for column, partner, part, special, values in _terms(X, kinds, share, training.clocks):
        values = values[::step]
        present = values[~np.isnan(values)]
        if len(present) and present.min() < present.max():
            fill = float(np.median(present))
            values = np.where(np.isnan(values), fill, values)
            order = values.argsort(kind="stable")
            knots, rise = _pieces(values[order], share[::step][order] / share[::step].sum(), curves)
            standard = _standard(values[order]) if smooth and rise[1] else []
            found.append((column, partner, part, special, fill, knots, rise, standard))
    found.sort(key=lambda term: not term[-1])
    own: list[list[Any]] = [[term[k] for term in found] for k in range(8)]
    coded = np.flatnonzero([kind == "category" for kind in kinds])
    levels = X[:, coded].max(axis=0, initial=0).astype(int) + 2
    level = _levels(X[:, coded], levels) + np.cumsum(levels) - levels
    return Basis(
        np.array(own[0], int),
        np.array(own[1], int),
        np.array(own[2], int),
        np.array(own[3], float),
        np.array(own[4], float),
        np.reshape(own[5], (-1, PIECES + 1)),
        np.reshape(own[6], (-1, PIECES)),
        np.reshape(list(filter(None, own[7])), (-1, 4)),
        coded,
        levels,
        np.bincount(level.ravel(), minlength=levels.sum()),
    )
