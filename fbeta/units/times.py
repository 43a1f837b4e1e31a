"""Rows in time: blocks of time are the units, and a period is scored from those before it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from fbeta.data.subjects import Subjects
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.units.units import Evidence, Periods, Split, Trial, Units, design_effect, grouped

#: A search leaves out one of so many blocks. The estimate goes forward by so many periods.
BLOCKS, PERIODS = 24, 6
#: A past with less of either class is too short to stand for the whole.
_LEAST_PAST = 0.08
#: Within a period, groups are scored in so many turns, each by a past without them.
_TURNS = 3
#: The rows to come are a sample of periods too, and their score varies as the estimate does.
_FUTURE = 1.8


def blocks_of(times: Array, count: int = BLOCKS) -> Array:
    """Numbers for up to ``count`` stretches of about equally many rows. Equal times share one."""
    _, moment, rows = np.unique(times, return_inverse=True, return_counts=True)
    middles = (np.cumsum(rows) - rows / 2) / len(times)
    return np.unique((middles * count).astype(int), return_inverse=True)[1][moment]


@dataclass(frozen=True, eq=False, kw_only=True)
class Times(Units):
    """``codes`` are the ``blocks``, except that a group goes whole to its rows' middle block."""

    times: Array
    blocks: Array
    groups: Units
    #: Whether the times are seconds since 1970.
    dated: bool

    @classmethod
    def of(cls, times: Array, groups: Units, dated: bool = False) -> "Times":
        if not np.ptp(times):
            raise InputError("all rows have the same time, so none are later: use another column")
        codes = blocks = blocks_of(times)
        if groups.codes is not None:
            middles = np.bincount(groups.codes, blocks) / np.maximum(np.bincount(groups.codes), 1)
            # Groups that all last the whole time must still fall into different blocks.
            codes = blocks_of(middles.argsort(kind="stable").argsort()[groups.codes])
        return cls(codes, "time block", times=times, blocks=blocks, groups=groups, dated=dated)

    @lazy
    def periods(self) -> Periods:
        numbers = blocks_of(self.times, PERIODS)
        # A model keeps these, so a period begins and ends at no single subject's time.
        subjects = self.subjects(np.arange(len(numbers)), True)
        times = subjects.blurred(self.times)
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

    def subjects(self, used: Array, private: bool) -> Subjects:
        return self.groups.subjects(used, private)

    def joined(self, groups: Array) -> "Times":
        return Times.of(self.times, self.groups.joined(groups), self.dated)

    def clocks(self, X: Matrix) -> list[int]:
        """Those that never fall as time passes, and keep rising. Later rows lie beyond them.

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
        """Each period from its past, and the first from the others, whatever ``count`` is."""
        periods, found = self.periods.numbers, []
        if not periods.any():  # A sample of the rows may all have one time.
            return self.groups.splits(y, seed, count)
        turns = (
            [np.ones(len(y), bool)]
            if self.groups.codes is None
            else self.groups.folds(y, seed, _TURNS)
        )
        for period in range(periods.max() + 1):
            train = periods < period
            if min(train[y == label].mean() for label in np.unique(y)) < _LEAST_PAST:
                train = periods != period
            found += [self._strangers(train, turn & (periods == period)) for turn in turns]
        return [split for split in found if split.held.any()]

    def _strangers(self, train: Array, held: Array) -> Split:
        """The trial without training on a group that is scored, in other periods if need be."""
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
        return _FUTURE * max(in_time, self.groups.design_effect(values, weight))

    def evidence(self, positive: Array, values: Array, weight: Array) -> Evidence:
        """Positives, on which a promise rests, may also change too slowly for blocks to show."""
        found = super().evidence(positive, values, weight)
        slowly = Units(self.periods.numbers).evidence(positive, values, weight)
        return found._replace(positive=min(found.positive, slowly.positive))


def units_of(groups: Array | None, times: Array | None, dated: bool = False) -> Units:
    """The units of rows with these group numbers and times."""
    return grouped(groups) if times is None else Times.of(times, grouped(groups), dated)
