"""The numbers that the learned kernel derives from a table's columns, which are called terms.

A term is a column's value, a flag for a special value, the frequency of a category, a part of a
date, or a sum, ratio or product of two columns. Each term's range is cut into pieces at its
quantiles, and the search learns how steeply a curve rises on each piece.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fbeta.kernels.distances import Mixed
from fbeta.kernels.metrics import Training
from fbeta.kernels.scaling import Blur, centre_and_factor, outlier_limits
from fbeta.runtime import lazy
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, Array
from fbeta.runtime.jit import jit
from fbeta.runtime.tolerance import resolution_near, same

#: What a term takes from its column, or from that and its partner.
PARTS = VALUE, SPECIAL, COUNT, WEEKDAY, MONTH, HOUR, SUM, RATIO, PRODUCT = range(9)
SECONDS_PER_DAY = 86_400.0
#: The parts of a date that repeat, and their periods in days.
_CYCLES = {WEEKDAY: 7, MONTH: 365, HOUR: 1}
#: The number of pieces in a term's curve. The format of model files depends on it.
PIECES = 24
#: The share of the rows that lies beyond each end of a curve.
_TAIL_SHARE = 0.002
#: The centres span a category of up to this many levels. One with more also gets a term for the
#: log of its level's count, and may get offsets.
FEW_LEVELS = 10
#: A value is a stand-in if its frequency is this multiple of that of the third commonest.
_STAND_IN_RATIO = 5.0
#: The largest prime that float32 holds exactly. A pair of levels is numbered modulo this.
PRIME = 16_777_213
#: The count that is stored for the pool of rare and unseen levels is capped at this.
_MAX_POOLED_COUNT = 2


class Term(NamedTuple):
    column: int
    #: The second column. For a term of one column, it is that column again.
    partner: int
    part: int
    #: The value that a `SPECIAL` term flags (NaN for a missing one), or the partner's factor.
    special: float = 0.0
    #: The column's resolution, within which a value counts as the flagged one.
    resolution: float = 0.0

    def of(self, X: Array) -> Array:
        """Its values in encoded rows. `Pieces` computes a `COUNT`, since it holds the counts."""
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
            # A ratio is written as a share, which rises with x / z but stays finite where z is 0.
            return x * z if self.part == PRODUCT else x / (np.abs(x) + self.special * np.abs(z))

    def title(self, names: Sequence[str]) -> str:
        """The formula of a two-column term, which does not depend on which column is first."""
        sign = {RATIO: "/", PRODUCT: "*", SUM: "+" if self.special > 0 else "-"}[self.part]
        first, second = sorted(self[:2], reverse=sign == "-")
        size = abs(self.special) ** (1 if first == self.column else -1) if self.part == SUM else 1
        factor = f"{size:.3g} " if size != 1 else ""
        return f"{names[first]} {sign} {factor}{names[second]}"


def _cycle(seconds: Array, part: int) -> Array:
    if part == HOUR:
        return seconds % SECONDS_PER_DAY / 3600
    days = np.floor(seconds / SECONDS_PER_DAY)
    if part == WEEKDAY:
        return (days + 3) % 7  # 1970 began on a Thursday.
    dates = np.clip(np.nan_to_num(days), -1e9, 1e9).astype("datetime64[D]")
    return dates.astype("datetime64[M]").astype(int) % 12 + 0 * days  # NaN stays NaN.


def _stand_in(values: Array, share: Array) -> list[float]:
    """A list of the one value, if any, that is far commoner than the column's other values.

    Such a 0, -1 or 999 often means "none" or "unknown", and is then unlike its neighbours.
    """
    found, place = np.unique(values[~np.isnan(values)], return_inverse=True)
    mass = np.bincount(place, share[~np.isnan(values)])
    least = _STAND_IN_RATIO * np.partition(mass, -3)[-3]
    return [found[mass.argmax()]] if mass.max() > least else []


def single_terms(training: Training, X: Array, share: Array, blur: Blur) -> Iterator[Term]:
    """The terms with which the search starts. X is a sample of the training rows."""
    kinds, clocks = training.kinds, training.clocks
    flagged_rows = set()  # Two flags that mark the same rows need only one term.
    free = [k for k in training.order if k not in training.ruled]
    now = next((k for k in free if k in clocks and kinds[k] == "date"), None)
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    incomplete = np.isnan(X).sum(axis=0)
    levels = 1 + (gaps > 0).sum(axis=0)
    tied = (gaps == 0).any(axis=0) & (levels > PIECES + 1)
    for column in free:
        if (kind := kinds[column]) == "category":
            if levels[column] > FEW_LEVELS:
                yield Term(column, column, COUNT)
            continue
        values = X[:, column]
        if kind == "date" and now is not None and column != now:
            yield Term(column, now, SUM, -1.0)
        elif column not in clocks:
            yield Term(column, column, VALUE)
        for part, days in _CYCLES.items() if kind == "date" else ():
            # Until a cycle has been seen twice, it cannot be told from a trend.
            if now is None or np.nansum(gaps[:, column]) >= 2 * days * SECONDS_PER_DAY:
                yield Term(column, column, part)
        stand_in = _stand_in(values, share) if tied[column] else []
        for special in [np.nan, *stand_in] if incomplete[column] else stand_in:
            resolution = resolution_near(special, blur.blurred(values))
            flag = Term(column, column, SPECIAL, special, resolution)
            if (pattern := (flag.of(X) > 0).tobytes()) not in flagged_rows:
                flagged_rows.add(pattern)
                yield flag


_FIELDS_BY_TERM = (*Term._fields, "fill", "knots", "rise", "standard")


@dataclass(frozen=True, eq=False)
class Pieces:
    """The terms, with their pieces, and the categories of a table.

    Its rows hold numbers, dates in seconds and category codes, with NaN for a missing value.
    """

    #: For each term: the fields of a `Term`, and the value that replaces a missing one.
    column: Array
    partner: Array
    part: Array
    special: Array
    resolution: Array
    fill: Array
    #: The ends of its pieces, of which the last may repeat, and each piece's rise at the start.
    knots: Array
    rise: Array
    #: The first terms also have a smooth (squared) part. For each of those, this holds the two
    #: limits to clip to, the centre and the factor of its standard scaling.
    standard: Array
    #: The columns that are categories, and how many levels each has. The last is "unseen".
    coded: Array
    levels: Array
    #: The number of training rows of each level.
    counts: Array
    #: Pairs of those columns whose combination is treated as one more category.
    crossed: Array

    @lazy
    def measure(self) -> Mixed:
        return Mixed(len(self.column), len(self.standard), len(self.coded) + len(self.crossed))

    @lazy
    def first_level(self) -> Array:
        return np.cumsum(self.levels) - self.levels

    def term(self, k: int) -> Term:
        columns = int(self.column[k]), int(self.partner[k])
        return Term(*columns, self.part[k], self.special[k], self.resolution[k])

    def among_coded(self, columns: Any) -> Array:
        """The positions of some columns in ``coded``."""
        return (np.asarray(columns)[..., None] == self.coded).argmax(axis=-1)

    @lazy
    def _derived(self) -> dict[int, Term]:
        return {k: self.term(k) for k in np.flatnonzero(self.part).tolist()}

    @lazy
    def owners(self) -> Array:
        """The two columns behind each part of the distance. They are equal if there is only one."""
        terms = np.c_[self.column, self.partner]
        return np.r_[
            terms, terms[: len(self.standard)], np.c_[self.coded, self.coded], self.crossed
        ]

    def level(self, X: Array) -> Array:
        """Each row's level in each category, with the levels of all categories numbered in turn."""
        codes = X[:, self.coded]
        known = (codes >= 0) & (codes < self.levels)
        return np.where(known, codes, self.levels - 1).astype(np.int64) + self.first_level

    def values(self, X: Array, level: Array, new: bool = False) -> Array:
        """The value of each term. A ``new`` row adds itself to its level's count."""
        values = np.array(X[:, self.column], dtype=float, order="C")
        for k, term in self._derived.items():
            if term.part == COUNT:
                its_level = level[:, self.among_coded(term.column)]
                values[:, k] = np.log(np.maximum(self.counts[its_level] + new, 1))
            else:
                values[:, k] = term.of(X)
        return values

    def place(self, X: Array, new: bool = False) -> Array:
        """Do the part of embedding that no parameter affects.

        A placed row has three groups of entries, whose sizes are the `measure`. The first has each
        term's position: the number of its piece, plus the fraction of that piece. The second has
        the smooth terms' standardised values. The third has the levels, and the crossed levels.
        """
        level = self.level(X)
        if len(self.crossed):
            first, second = self.among_coded(self.crossed.T)
            level = np.c_[level, (level[:, first] * len(self.counts) + level[:, second]) % PRIME]
        placed = np.empty((len(X), sum(self.measure)), np.float32)
        _place(self.values(X, level, new), self.fill, self.knots, self.standard, placed)
        placed[:, len(self.column) + len(self.standard) :] = level
        return placed

    def with_terms(
        self, terms: Sequence[Term], X: Array, share: Array, blur: Blur, curves: bool, smooth: bool
    ) -> "Pieces":
        """Add those of the terms that vary in X. Without ``curves``, each is a straight line."""
        table = np.reshape(terms, (-1, len(Term._fields))).T
        fields = dict(zip(Term._fields, [*table[:3].astype(int), *table[3:]], strict=True))
        values = blur.blurred_columns(replace(self, **fields).values(X, self.level(X))).T
        varies = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        fill, knots, rise, standard = shapes(values[varies], share / share.sum(), curves)
        fields = {name: field[varies] for name, field in fields.items()}
        fields |= {"fill": fill, "knots": knots, "rise": rise}
        is_smooth = smooth & (rise[:, 1] > 0)  # A term with two values has only one piece.
        order = np.argsort(~is_smooth, kind="stable")
        fields = {name: field[order] for name, field in fields.items()}
        return self.joined(replace(self, **fields, standard=standard[is_smooth]))

    @lazy
    def places(self) -> dict[tuple[int, int, int, str], int]:
        """Each term's index, under a key that identifies it in other `Pieces` of this table."""
        special = map(str, self.special)  # NaN would not equal itself.
        keys = self.column.tolist(), self.partner.tolist(), self.part.tolist(), special
        return {key: place for place, key in enumerate(zip(*keys, strict=True))}

    def only(self, kept: Array) -> "Pieces":
        """Keep only the terms that this mask selects."""
        fields = {name: getattr(self, name) for name in _FIELDS_BY_TERM}
        return replace(self, **{name: x[kept[: len(x)]] for name, x in fields.items()})

    def joined(self, other: "Pieces") -> "Pieces":
        """Add the other's terms. The smooth terms of both come first."""
        both = {k: np.concatenate([getattr(self, k), getattr(other, k)]) for k in _FIELDS_BY_TERM}
        rough = [np.arange(len(one.column)) >= len(one.standard) for one in (self, other)]
        order = np.argsort(np.concatenate(rough), kind="stable")
        standard = both.pop("standard")
        return replace(self, **{name: x[order] for name, x in both.items()}, standard=standard)


@jit
def _place(values: Array, fill: Array, knots: Array, standard: Array, out: Array) -> None:
    """Write the first two groups of entries of `Pieces.place`."""
    terms = len(knots)
    for i in range(len(values)):
        for k in range(terms):
            x = fill[k] if np.isnan(values[i, k]) else values[i, k]
            if k < len(standard):
                clipped = min(max(x, standard[k, 0]), standard[k, 1])
                out[i, terms + k] = (clipped - standard[k, 2]) * standard[k, 3]
            x = min(max(x, knots[k, 0]), knots[k, -1])
            piece = 0
            for inner in range(1, knots.shape[1] - 1):  # A search would mispredict its branches.
                piece += knots[k, inner] < x
            out[i, k] = piece + (x - knots[k, piece]) / (knots[k, piece + 1] - knots[k, piece])


@jit
def _fill_knots(x: Array, share: Array, quantiles: Array, knots: Array, ranks: Array) -> None:
    """Find the knots of one term's sorted values x, and the share of the rows below each.

    If x has few distinct values, each is a knot. Otherwise those at the ``quantiles`` are.
    """
    distinct = 1
    for i in range(1, len(x)):
        distinct += x[i] > x[i - 1]
    found = passed = 0
    below = up_to = 0.0
    for i in range(len(x)):
        up_to += share[i]
        if i + 1 < len(x) and x[i + 1] == x[i]:
            continue
        before = passed
        while passed < len(quantiles) and quantiles[passed] <= up_to:
            passed += 1
        if distinct <= len(quantiles) or passed > before:
            knots[found], ranks[found] = x[i], (below + up_to) / 2
            found += 1
        below = up_to
    if found == 1:  # One value holds every quantile, so the extremes serve as knots.
        knots[0], ranks[0] = x[0], 0.0
        knots[1], ranks[1] = x[-1], 1.0
        found = 2
    for j in range(found, len(knots)):
        knots[j], ranks[j] = knots[found - 1], ranks[found - 1]


def shapes(values: Array, share: Array, curves: bool) -> tuple[Array, Array, Array, Array]:
    """The ``fill``, ``knots``, ``rise`` and ``standard`` of `Pieces`, given a row for each term.

    The rises give each curve a standard deviation of 1.
    """
    ordered = np.sort(values)
    present = (~np.isnan(values)).sum(axis=1, keepdims=True)
    fill = np.take_along_axis(ordered, np.c_[present - 1, present] // 2, 1).mean(axis=1)
    values = np.where(np.isnan(values), fill[:, None], values)
    order = values.argsort()
    x = np.ascontiguousarray(np.take_along_axis(values, order, 1))
    quantiles = np.linspace(_TAIL_SHARE, 1 - _TAIL_SHARE, PIECES + 1)
    knots, ranks = np.empty((2, len(x), PIECES + 1))
    for k in range(len(x)):
        _fill_knots(x[k], share[order[k]], quantiles, knots[k], ranks[k])
    length = np.diff(knots) / np.ptp(knots, axis=1, keepdims=True)
    rise = np.sqrt(np.diff(ranks) * length) if curves else length
    position = np.empty(values.T.shape, np.float32)
    _place(np.ascontiguousarray(values.T), fill, knots, np.empty((0, 4)), position)
    u = embedded(position, rise, np.empty(0), np.empty(0))
    spread = np.maximum(np.sqrt(share @ (u - share @ u) ** 2), 1e-3)
    # More digits than the kernel has would only make the model's file larger.
    rise = (rise / spread[:, None]).astype(np.float32).astype(float)
    return fill, knots, rise, _standard(x.T)


def _standard(x: Array) -> Array:
    """The limits, centre and factor of the standard scaling of sorted columns."""
    limits = outlier_limits(x)
    low, high = np.where(np.isfinite(limits), limits, x[[0, -1]])
    x = np.clip(x, low, high)
    return np.column_stack([low, high, *centre_and_factor(x)])


@jit
def _fill_heights(placed: Array, at_knot: Array, rise: Array, slope: Array, out: Array) -> None:
    terms = len(rise)
    for i in range(len(placed)):
        for k in range(terms):
            piece = np.uint64(min(int(placed[i, k]), PIECES - 1))
            out[i, k] = at_knot[k, piece] + rise[k, piece] * (placed[i, k] - piece)
        for k in range(len(slope)):
            out[i, terms + k] = slope[k] * placed[i, terms + k]


def embedded(placed: Array, rise: Array, slope: Array, weight: Array) -> Array:
    """Turn placed rows into the rows of a `Mixed` distance."""
    at_knot = np.zeros(rise.shape)
    at_knot[:, 1:] = np.cumsum(rise[:, :-1], axis=1)
    first_code, first_weight = len(rise) + len(slope), placed.shape[1]
    out = np.empty((len(placed), first_weight + len(weight)), np.float32)
    _fill_heights(np.ascontiguousarray(placed, np.float32), at_knot, rise, slope, out)
    out[:, first_code:first_weight] = placed[:, first_code:]
    out[:, first_weight:] = weight
    return out


def fit_pieces(training: Training, curves: bool = True, smooth: bool = True) -> Pieces:
    """Find the categories and the starting terms of the training rows."""
    X = training.X
    coded = np.array([k for k in training.order if training.kinds[k] == "category"], int)
    levels = X[:, coded].max(axis=0, initial=0).astype(int) + 2
    columns, numbers = np.empty((3, 0), int), np.empty((3, 0))
    empty = [np.empty((0, width)) for width in (PIECES + 1, PIECES, 4)]
    pieces = Pieces(*columns, *numbers, *empty, coded, levels, levels, np.empty((0, 2), int))  # type: ignore[call-arg]
    counts = np.bincount(pieces.level(X).ravel(), minlength=levels.sum())
    # Round large counts to two binary digits. An exact count could identify its level, and that
    # would mislead on new rows, whose counts are larger by one.
    fraction, power = np.frexp(counts)
    counts = np.where(counts > 8, np.ldexp(np.round(4 * fraction), power - 2), counts).astype(int)
    unseen = np.cumsum(levels) - 1
    counts[unseen] = np.minimum(counts[unseen], _MAX_POOLED_COUNT)
    step = 1 + (len(X) - 1) // LARGE_SAMPLE_ROWS
    X, share = np.asarray(X[::step], float), training.share[::step]
    blur = training.blur.take(training.rows.index[::step])
    terms = list(single_terms(training, X, share, blur))
    return replace(pieces, counts=counts).with_terms(terms, X, share, blur, curves, smooth)
