"""The unit that is left out: a row, a group, a set of duplicates, or a block of time.

Leaving out single rows assumes that a new row is to the training rows as they are to each other.
Where it is not, `Units` says what has to leave together. It gives every split, and tells how many
independent observations the rows amount to.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from fbeta.errors import InputError
from fbeta.kernels.metrics.terms import SECONDS_PER_DAY
from fbeta.metrics import Evidence
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.validation import distinct

#: A trial's number and the number of trials. Splits in time need both, and not only a seed.
Trial: TypeAlias = tuple[int, int]


#: The number of folds where each costs a whole search, or a fit for every period.
FEW_FOLDS = 3


class Split(NamedTuple):
    """Masks of the rows to train on and to score. Some rows may be in neither."""

    train: Array
    held: Array


class Periods(NamedTuple):
    """Each row's period, and each period's first and last time, in seconds if ``dated``."""

    numbers: Array
    spans: Array
    dated: bool

    def titles(self) -> list[list[str]]:
        """The ``spans`` as people write them."""
        if not self.dated:
            return [[f"{time:.10g}" for time in span] for span in self.spans]
        # Periods of a few days or more need no time of day.
        unit = "D" if np.ptp(self.spans) > 3 * SECONDS_PER_DAY * len(self.spans) else "s"
        return self.spans.astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(str).tolist()


@dataclass(frozen=True, eq=False)
class Units:
    """Rows with the same of the ``codes`` leave together. Without codes each leaves alone."""

    codes: Array | None = None
    #: What messages call a unit.
    noun: str = "row"

    @property
    def periods(self) -> Periods | None:
        """The periods of time, or None if the units have no order."""
        return None

    def numbers(self, rows: int) -> Array:
        """Return the unit of each row, given how many ``rows`` there are."""
        return np.arange(rows) if self.codes is None else self.codes

    def count(self, among: Array) -> int:
        """How many units have a row in the mask."""
        return int(among.sum()) if self.codes is None else len(np.unique(self.codes[among]))

    def fewest(self, among: Array) -> tuple[int, str]:
        """Return the `count` and the noun of the kind of unit of which these rows have fewest."""
        return self.count(among), self.noun

    def take(self, rows: Array | slice) -> Self:
        return self if self.codes is None else replace(self, codes=self.codes[rows])

    def sort_keys(self) -> tuple[Array, ...]:
        """Keys by which to order rows that are otherwise equal."""
        return () if self.codes is None else (self.codes,)

    def joined(self, groups: Array) -> "Units":
        """Add groups. Rows then leave together if any chain of units and groups links them."""
        codes = distinct(groups)[1]
        if self.codes is not None:
            from scipy.sparse.csgraph import connected_components

            size = len(codes) + self.codes.max() + 1
            links = sparse.coo_array(
                (np.ones(len(codes)), (codes, len(codes) + self.codes)), (size,) * 2
            )
            codes = distinct(connected_components(links, directed=False)[1][codes])[1]
        return grouped(codes)

    @property
    def group_codes(self) -> Array | None:
        """Each row's group, whatever its time. None if the rows have no groups."""
        return self.codes

    def clocks(self, X: Matrix) -> list[int]:
        """Return the columns that only tell the time."""
        return []

    def positions(self, strata: Array, seed: int) -> Array:
        """A random place in (0, 1) for each row, evenly spread within each stratum.

        So any interval holds its share of every stratum. A unit has one place, and belongs to the
        rarest stratum among its rows.
        """
        _, its_stratum, counts = np.unique(strata, return_inverse=True, return_counts=True)
        units = np.arange(len(its_stratum)) if self.codes is None else distinct(self.codes)[1]
        rarity = np.full(units.max() + 1, len(counts))
        np.minimum.at(rarity, units, counts.argsort(kind="stable").argsort()[its_stratum])
        rng = np.random.default_rng(seed)
        places = np.empty(len(rarity))
        for stratum in np.unique(rarity):
            members = np.flatnonzero(rarity == stratum)
            places[members] = (rng.permutation(len(members)) + 0.5) / len(members)
        return places[units]

    def folds(self, strata: Array, seed: int, count: int) -> list[Array]:
        """Return a mask for each of ``count`` stratified folds of whole units."""
        fold = (self.positions(strata, seed) * count).astype(int)
        if fold.min() == fold.max():  # Each stratum is a single unit.
            fold = distinct(strata if self.codes is None else self.codes)[1]
        return [fold == number for number in np.unique(fold)]

    def splits(self, y: Array, seed: int, count: int) -> list[Split]:
        """Return splits in which each row is scored once, as a new row would be."""
        return [Split(~held, held) for held in self.folds(y, seed, count)]

    def held_out(self, y: Array, seed: int, share: float, trial: Trial = (0, 1)) -> Split:
        """Return one holdout split. A class is on both sides, unless it has only one unit."""
        if y.ndim == 2:  # Of several labels, the rarest counts.
            y = np.where(y.any(axis=1), np.where(y, y.sum(axis=0), np.inf).argmin(axis=1), -1)
        strata = distinct(y)[1]
        places = self.positions(strata, seed)
        held = places < share
        for stratum in np.unique(strata):
            its_places = places[strata == stratum]
            held[(strata == stratum) & (places == its_places.min())] = True
            held[(strata == stratum) & (places == its_places.max())] = False
        if self.codes is not None:
            held &= ~np.isin(self.codes, self.codes[~held])
        if not held.any():
            raise InputError(
                "there are too few rows or groups to hold any out: use cross-validation"
            )
        return Split(~held, held)

    def design_effect(self, values: Array, weight: Array) -> float:
        """The variance of the share of high values, over its variance among independent rows."""
        return 1.0 if self.codes is None else design_effect(self.codes, values, weight)

    def evidence(self, positive: Array, values: Array, weight: Array) -> Evidence:
        """The effective sample sizes of rows with these classes and decision values."""
        alone = Evidence.of_weights(positive, weight)
        plus, minus = (
            self.take(rows).design_effect(values[rows], weight[rows]) if weight[rows].any() else 1.0
            for rows in (positive, ~positive)
        )
        prevalence = (alone.prevalence or 1.0) / self.design_effect(positive, weight)
        return Evidence(alone.positive / plus, alone.negative / minus, prevalence)


def grouped(codes: Array | None) -> Units:
    return Units() if codes is None else Units(codes, "group")


def design_effect(codes: Array, values: Array, weight: Array) -> float:
    """`spread_between` for the indicator of a value above the median, which outliers cannot sway.

    It is widened as Student's t is, since few units measure it poorly.
    """
    middle = np.median(values.astype(float))
    upper = values > middle if middle < values.max() else values == middle
    ratio, count = spread_between(codes, upper, weight)
    widening = (stdtrit(max(count - 1, 1), 0.95) / ndtri(0.95)) ** 2
    # At worst each unit is one observation, and at best each row.
    most = (np.bincount(codes, weight) ** 2).sum() / (weight**2).sum()
    return float(np.clip(ratio * widening, 1, most))


#: The estimate goes forward period by period. A search leaves out one block at a time.
PERIODS = 6
BLOCKS = 4 * PERIODS
#: A past with a smaller share of either class is too short to train on.
_MIN_PAST_SHARE = 0.08
#: Inflates the variance, since future periods differ from each other as past ones do.
_FUTURE_VARIANCE = 1.8


def blocks_of(times: Array, count: int = BLOCKS) -> Array:
    """Numbers for up to ``count`` stretches of about equally many rows. Equal times share one."""
    _, moment, rows = np.unique(times, return_inverse=True, return_counts=True)
    middles = (np.cumsum(rows) - rows / 2) / len(times)
    return np.unique((middles * count).astype(int), return_inverse=True)[1][moment]


@dataclass(frozen=True, eq=False, kw_only=True)
class Times(Units):
    """Rows in time. Blocks of time are the units, and a period is scored from those before it.

    ``codes`` are the ``blocks``, except that a whole group goes to the middle block of its rows.
    """

    times: Array
    blocks: Array
    groups: Units
    #: Whether the times are seconds since 1970.
    dated: bool
    #: From the rows' groups and times to the times that a model may store.
    blur: Callable[[Array | None, Array], Array]

    @classmethod
    def of(cls, times: Array, groups: Units, dated: bool, blur: Callable[..., Array]) -> "Times":
        if not np.ptp(times):
            raise InputError("all rows have the same time, so none are later: use another column")
        codes = blocks = blocks_of(times)
        if groups.codes is not None:
            middles = np.bincount(groups.codes, blocks) / np.maximum(np.bincount(groups.codes), 1)
            # Groups that all last the whole time must still fall into different blocks.
            codes = blocks_of(middles.argsort(kind="stable").argsort()[groups.codes])
        return cls(
            codes, "time block", times=times, blocks=blocks, groups=groups, dated=dated, blur=blur
        )

    @lazy
    def periods(self) -> Periods:
        numbers = blocks_of(self.times, PERIODS)
        # A model keeps these, so a period begins and ends at no single subject's time.
        times = self.blur(self.group_codes, self.times)
        # A rare time may have been averaged with others from far outside its period.
        usable = np.abs(times - self.times) <= np.ptp(self.times) / (4 * BLOCKS)
        usable |= np.bincount(numbers, usable)[numbers] == 0
        by_period = (times[usable & (numbers == number)] for number in range(numbers.max() + 1))
        return Periods(
            numbers, np.array([(times.min(), times.max()) for times in by_period]), self.dated
        )

    def fewest(self, among: Array) -> tuple[int, str]:
        blocks = super().fewest(among)
        if self.groups.codes is None:
            return blocks
        return min(self.groups.fewest(among), blocks, key=lambda counted: counted[0])

    def take(self, rows: Array | slice) -> Self:
        taken: dict[str, Any] = {"times": self.times[rows], "blocks": self.blocks[rows]}
        return replace(super().take(rows), **taken, groups=self.groups.take(rows))

    def sort_keys(self) -> tuple[Array, ...]:
        return *self.groups.sort_keys(), self.times

    @property
    def group_codes(self) -> Array | None:
        return self.groups.codes

    def joined(self, groups: Array) -> "Times":
        return Times.of(self.times, self.groups.joined(groups), self.dated, self.blur)

    def clocks(self, X: Matrix) -> list[int]:
        """Return the columns that never fall as time passes, so that later rows lie beyond them.

        A single step is a switch, such as a new policy, and later rows are on its far side.
        """
        if sparse.issparse(X):
            return []
        order, found = self.times.argsort(kind="stable"), []
        firsts = np.flatnonzero(np.r_[True, np.diff(self.times[order]) > 0])
        first_rows = X[order[firsts[:BLOCKS]]]
        for column in np.flatnonzero(~(first_rows[1:] < first_rows[:-1]).any(axis=0)).tolist():
            lows, highs = (f.reduceat(X[order, column], firsts) for f in (np.fmin, np.fmax))
            lows, highs = lows[known := ~np.isnan(lows)], highs[known]
            rises = len(np.unique(lows)) >= min(len(firsts), 3)
            if known.mean() > 0.5 and (lows[1:] >= highs[:-1]).all() and rises:
                found.append(column)
        return found

    def splits(self, y: Array, seed: int, count: int) -> list[Split]:
        """Score each period from its past, and the first from the others. ``count`` is not used."""
        periods, found = self.periods.numbers, []
        if not periods.any():  # A sample of the rows may all have one time.
            return self.groups.splits(y, seed, count)
        turns = (
            [np.ones(len(y), bool)]
            if self.groups.codes is None
            else self.groups.folds(y, seed, FEW_FOLDS)
        )
        for period in range(periods.max() + 1):
            train = periods < period
            if min(train[y == label].mean() for label in np.unique(y)) < _MIN_PAST_SHARE:
                train = periods != period
            found += [
                self._without_held_groups(train, turn & (periods == period)) for turn in turns
            ]
        return [split for split in found if split.held.any()]

    def _without_held_groups(self, train: Array, held: Array) -> Split:
        """Keep the scored groups out of training. If no past is left, train on other periods."""
        if (codes := self.groups.codes) is None:
            return Split(train, held)
        others = ~np.isin(codes, codes[held])
        return Split(train & others if (train & others).any() else others, held)

    def held_out(self, y: Array, seed: int, share: float, trial: Trial = (0, 1)) -> Split:
        """The latest ``share`` is cut into a part for each trial, which trains on all before it."""
        (part, parts), times = trial, self.times
        moments, counts = np.unique(times, return_counts=True)
        if len(moments) <= parts:
            raise InputError(
                f"the rows have only {len(moments)} different time(s), too few to hold out "
                f"{parts} later period(s): use another column, or fewer repeats"
            )
        before, ends = np.cumsum(counts)[:-1] / len(times), [-1]
        for earlier in range(parts):
            nearest = np.abs(before - (1 - share + share * earlier / parts)).argmin()
            # Each part needs a time of its own.
            ends.append(int(np.clip(nearest, ends[-1] + 1, len(before) - parts + earlier)))
        first, last = moments[[*ends[1:], -1][part : part + 2]]
        return Split(times <= first, (times > first) & (times <= last))

    def design_effect(self, values: Array, weight: Array) -> float:
        in_time = design_effect(self.blocks, values, weight)
        return _FUTURE_VARIANCE * max(in_time, self.groups.design_effect(values, weight))

    def evidence(self, positive: Array, values: Array, weight: Array) -> Evidence:
        """Positives, on which a promise rests, may also change too slowly for blocks to show."""
        found = super().evidence(positive, values, weight)
        slowly = Units(self.periods.numbers).evidence(positive, values, weight)
        return found._replace(positive=min(found.positive, slowly.positive))


def spread_between(codes: Array, values: Array, weight: Array) -> tuple[float, int]:
    """The cluster-robust variance of a weighted mean, over its variance for independent rows.

    Also returns the number of groups. If nothing varies, the ratio is that of groups of equal rows.
    """
    totals = np.bincount(codes, weight)
    parts = weight * (values - np.average(values, weights=weight))
    count = int(np.count_nonzero(totals))
    if count < 2 or not np.ptp(values.astype(float)):
        return float((totals**2).sum() / (weight**2).sum()), count
    # A group pulls the mean towards itself, and so shows less than its own deviation.
    between = np.bincount(codes, parts) ** 2 / np.maximum(1 - totals / totals.sum(), 1e-12)
    return float(between.sum() / (parts**2).sum()), count
