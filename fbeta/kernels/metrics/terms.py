"""The numbers that the learned kernel makes of a table's columns.

A term is a column's value, whether it has a special value, how common its category is, a part of
its date, or a sum, ratio or product of two columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fbeta.kernels.base import TUNING
from fbeta.kernels.metrics import Training
from fbeta.kernels.metrics.mixed import Mixed
from fbeta.kernels.scaling import Blur, outlier_limits
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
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


PIECES = TUNING.pieces
#: The largest prime that float32 holds exactly. A pair of levels is numbered modulo this.
PRIME = 16_777_213
#: Rare levels that are pooled count as having so many rows.
_POOLED_ROWS = 2
_BY_TERM = (*Term._fields, "fill", "knots", "rise", "standard")


@dataclass(frozen=True, eq=False)
class Pieces:
    """For rows of numbers, dates in seconds and category codes, with NaN for a missing value."""

    #: For each term: the fields of a `Term`, and what stands for a missing value.
    column: Array
    partner: Array
    part: Array
    special: Array
    resolution: Array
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
    #: Pairs of those columns that are one more category.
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
        """The places of some columns in ``coded``."""
        return (np.asarray(columns)[..., None] == self.coded).argmax(axis=-1)

    @lazy
    def _derived(self) -> dict[int, Term]:
        return {k: self.term(k) for k in np.flatnonzero(self.part).tolist()}

    @lazy
    def owners(self) -> Array:
        """For each entry that is measured, its two columns, which may be one."""
        terms = np.c_[self.column, self.partner]
        return np.r_[
            terms, terms[: len(self.standard)], np.c_[self.coded, self.coded], self.crossed
        ]

    def level(self, X: Array) -> Array:
        """Each category's number among all levels."""
        codes = X[:, self.coded]
        known = (codes >= 0) & (codes < self.levels)
        return np.where(known, codes, self.levels - 1).astype(np.int64) + self.first_level

    def values(self, X: Array, level: Array, new: bool = False) -> Array:
        """Of each term. A ``new`` row counts among its level's rows, as a training row does."""
        values = np.array(X[:, self.column], dtype=float, order="C")
        for k, term in self._derived.items():
            if term.part == COUNT:
                its_level = level[:, self.among_coded(term.column)]
                values[:, k] = np.log(np.maximum(self.counts[its_level] + new, 1))
            else:
                values[:, k] = term.of(X)
        return values

    def place(self, X: Array, new: bool = False) -> Array:
        """Three runs of entries, as many as `measure` says.

        For each term, the number of its piece plus how far along that it lies; each smooth term's
        standard value; each category's `level`, and a number for each crossed pair of those.
        """
        level = self.level(X)
        placed = [*_place(self.values(X, level, new), self.fill, self.knots, self.standard), level]
        if len(self.crossed):
            first, second = self.among_coded(self.crossed.T)
            placed.append((level[:, first] * len(self.counts) + level[:, second]) % PRIME)
        return np.hstack(placed, dtype=np.float32)

    def with_terms(
        self,
        terms: Sequence[Term],
        X: Array,
        share: Array,
        blur: Blur,
        curves: bool,
        smooth: bool,
    ) -> "Pieces":
        """With those of the terms that vary in X as well.

        Without ``curves``, each rises in a straight line.
        """
        fields = np.reshape(terms, (-1, len(Term._fields))).T
        bare = dict(zip(Term._fields, [*fields[:3].astype(int), *fields[3:]], strict=True))
        values = blur.blurred_columns(replace(self, **bare).values(X, self.level(X))).T
        varies = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
        shaped = shapes(values[varies], share / share.sum(), curves)
        new = dict(
            zip(_BY_TERM, [*(values[varies] for values in bare.values()), *shaped], strict=True)
        )
        order = np.argsort(~(is_smooth := smooth & (new["rise"][:, 1] > 0)), kind="stable")
        added = {name: values[order] for name, values in new.items()}
        added["standard"] = new["standard"][is_smooth]
        return self.joined(replace(self, **added))

    @lazy
    def places(self) -> dict[tuple[int, int, int, str], int]:
        """Each term's place, by a key that is the same in other `Pieces` of the same columns."""
        keys = (
            self.column.tolist(),
            self.partner.tolist(),
            self.part.tolist(),
            map(str, self.special),
        )
        return {key: place for place, key in enumerate(zip(*keys, strict=True))}

    def only(self, kept: Array) -> "Pieces":
        """With the terms of this mask alone."""
        fields = {name: getattr(self, name) for name in _BY_TERM}
        return replace(self, **{name: x[kept[: len(x)]] for name, x in fields.items()})

    def joined(self, other: "Pieces") -> "Pieces":
        """With the other's terms too. The smooth terms of both come first."""
        both = {k: np.concatenate([getattr(self, k), getattr(other, k)]) for k in _BY_TERM}
        rough = [np.arange(len(one.column)) >= len(one.standard) for one in (self, other)]
        order, standard = np.argsort(np.concatenate(rough), kind="stable"), both.pop("standard")
        return replace(self, **{name: x[order] for name, x in both.items()}, standard=standard)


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


@jit
def _knots(x: Array, share: Array, quantiles: Array) -> tuple[Array, Array]:
    """For each row of sorted values, the knots, and the share of the rows below each."""
    knots = np.empty((len(x), len(quantiles)))
    ranks = np.empty((len(x), len(quantiles)))
    levels = np.empty(x.shape[1])
    below = np.zeros(x.shape[1] + 1)
    for k in range(len(x)):
        count = 0
        for i in range(x.shape[1]):
            if i == 0 or x[k, i] > x[k, i - 1]:
                levels[count] = x[k, i]
                below[count + 1] = below[count]
                count = count + 1
            below[count] += share[k, i]
        found, passed = 0, 0
        for j in range(count):
            before = passed
            while passed < len(quantiles) and quantiles[passed] <= below[j + 1]:
                passed += 1
            if count <= len(quantiles) or passed > before:
                knots[k, found:] = levels[j]
                ranks[k, found:] = (below[j] + below[j + 1]) / 2
                found += 1
        if found == 1:  # One value holds every quantile, so the ends are the knots.
            knots[k, 1:], ranks[k, 1:] = levels[count - 1], 1.0
            knots[k, 0], ranks[k, 0] = levels[0], 0.0
    return knots, ranks


def shapes(values: Array, share: Array, curves: bool) -> tuple[Array, Array, Array, Array]:
    """For terms in rows: the fill, the knots, rises that give a spread of 1, and the standard."""
    ordered = np.sort(values)
    present = (~np.isnan(values)).sum(axis=1, keepdims=True)
    fill = np.take_along_axis(ordered, np.c_[present - 1, present] // 2, 1).mean(axis=1)
    values = np.where(np.isnan(values), fill[:, None], values)
    order = values.argsort()
    x = np.take_along_axis(values, order, 1)
    quantiles = np.linspace(TUNING.tail, 1 - TUNING.tail, PIECES + 1)
    knots, ranks = _knots(x, share[order], quantiles)
    length = np.diff(knots) / np.ptp(knots, axis=1, keepdims=True)
    rise = np.sqrt(np.diff(ranks) * length) if curves else length
    position = _place(np.ascontiguousarray(values.T), fill, knots, np.empty((0, 4)))[0]
    u = embedded(position, rise, np.empty(0), np.empty(0))
    spread = np.maximum(np.sqrt(share @ (u - share @ u) ** 2), 1e-3)
    # More digits than the kernel has would only make the model's file larger.
    rise = (rise / spread[:, None]).astype(np.float32).astype(float)
    return fill, knots, rise, _standard(x.T)


def _standard(x: Array) -> Array:
    """As the standard scaling of sorted columns."""
    limits = outlier_limits(x)
    low, high = np.where(np.isfinite(limits), limits, x[[0, -1]])
    x = np.clip(x, low, high)
    size = x[-1] - x[0]
    spread = size * ((x - x[0]) / size).std(axis=0)
    return np.c_[low, high, x.mean(axis=0), 1 / np.maximum(spread, 1e-300)]


@jit
def embedded(placed: Array, rise: Array, slope: Array, weight: Array) -> Array:
    """The entries that `mixed` measures, for placed rows."""
    terms, smooth, codes = len(rise), len(slope), len(weight)
    below = np.zeros(rise.shape)
    for k in range(terms):
        for step in range(1, PIECES):
            below[k, step] = below[k, step - 1] + rise[k, step - 1]
    out = np.empty((len(placed), terms + smooth + 2 * codes), np.float32)
    for i in range(len(placed)):
        for k in range(terms):
            piece = np.uint64(min(int(placed[i, k]), PIECES - 1))
            out[i, k] = below[k, piece] + rise[k, piece] * (placed[i, k] - piece)
        for k in range(smooth):
            out[i, terms + k] = slope[k] * placed[i, terms + k]
        for k in range(codes):
            out[i, terms + smooth + k] = placed[i, terms + smooth + k]
            out[i, terms + smooth + codes + k] = weight[k]
    return out


def fit_pieces(training: Training, curves: bool = True, smooth: bool = True) -> Pieces:
    """The categories, and the terms of single columns."""
    X, step = training.X, 1 + (len(training.X) - 1) // TUNING.quantile_rows
    coded = np.array([k for k in training.order if training.kinds[k] == "category"], int)
    levels = X[:, coded].max(axis=0, initial=0).astype(int) + 2
    columns, numbers = np.empty((3, 0), int), np.empty((3, 0))
    empty = [np.empty((0, width)) for width in (PIECES + 1, PIECES, 4)]
    pieces = Pieces(*columns, *numbers, *empty, coded, levels, levels, np.empty((0, 2), int))  # type: ignore[call-arg]
    counts = np.bincount(pieces.level(X).ravel(), minlength=levels.sum())
    # Two binary digits. A count that told its level would mislead new rows, which have one more.
    fraction, power = np.frexp(counts)
    counts = np.where(counts > 8, np.ldexp(np.round(4 * fraction), power - 2), counts).astype(int)
    unseen = np.cumsum(levels) - 1
    counts[unseen] = np.minimum(counts[unseen], _POOLED_ROWS)
    X, share = np.asarray(X[::step], float), training.share[::step]
    blur = training.blur.take(training.rows.index[::step])
    terms = list(single_terms(training, X, share, blur))
    return replace(pieces, counts=counts).with_terms(terms, X, share, blur, curves, smooth)
