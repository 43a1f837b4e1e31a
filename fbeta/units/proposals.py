"""Units that the caller did not declare, but that the columns or the rows' order suggest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.kinds import ID_NAME, PERSON_NAME, THING_NAME
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.units import neighbours
from fbeta.units.times import BLOCKS, PERIODS
from fbeta.units.units import spread_between

#: The kinds of units, in the order in which they are tried.
KINDS = ("subjects", "dates", "clusters", "row order", "disputed duplicates")
#: They are tested on a sample of so many rows.
SAMPLE = 1200
#: Falls in F-beta that are clear. Blocks of time show only a part of what later rows will lose.
LEAST_FALL, LEAST_FALL_IN_TIME = 0.08, 0.035
#: Labels go together within units if their spread is so many standard errors above chance.
_SIGNIFICANT, _BEYOND_DOUBT = 3.0, 9.0
#: A block of time has no more rows, so that a sample holds several whole.
_BLOCK_ROWS = 125
#: Dates that span more years than this are births or the like, and not the rows' own.
_MOST_YEARS, _MOST_UNDATED = 25, 0.1
#: An id has at least so many levels. So many of the likeliest columns are tried.
_LEVELS, _TRIED = 20, 2
#: An id has such a name, or no more rows a level than this; or thrice as many if it is a number.
_ROWS_AN_ID = 10


class Change(NamedTuple):
    """What the caller would have declared, for each of the caller's rows."""

    #: The columns that it is about.
    columns: tuple[str, ...] = ()
    times: Array | None = None
    dated: bool = False
    groups: Array | None = None


@dataclass(frozen=True, eq=False)
class Proposal:
    kind: str
    #: For the test: the unit of each row in use, or -1.
    codes: Array
    change: Callable[[], Change]
    #: The fall in F-beta that counts. None if the proposal needs no test.
    least_fall: float | None = LEAST_FALL


def excess(codes: Array, values: Array) -> float:
    """By how many standard errors the values go together within the units."""
    ratio, count = spread_between(codes, values, np.ones(len(codes)))
    return float((ratio - 1) * np.sqrt((count - 1) / 2 / max(1 - count / len(codes), 0.01)))


def _levels(values: Array) -> Array:
    """A number for each different value, in their order if they are numbers."""
    if values.dtype.kind == "f":
        return np.unique(values, return_inverse=True)[1]
    places = {level: k for k, level in enumerate(dict.fromkeys(values.tolist()))}
    return np.fromiter(map(places.__getitem__, values.tolist()), int, len(values))


def _tells_by_size(levels: Array, positive: Array) -> bool:
    """Whether neighbouring values have like labels, as a measure's do and an id's do not."""
    means = np.bincount(levels, positive) / np.bincount(levels)
    means -= means.mean()
    return bool(means[1:] @ means[:-1] * len(means) ** 0.5 > _SIGNIFICANT * (means @ means))


def _excess_in_time(order: Array, positive: Array) -> float:
    """The most `excess` in stretches of a few lengths."""
    level, rows = _levels(order), len(order)
    ranks = np.cumsum(np.bincount(level))[level] - 1
    counts = PERIODS, BLOCKS, 4 * BLOCKS, rows // 8 + 2
    return max(excess(ranks * count // rows, positive) for count in counts)


def _blocks(order: Array, positive: Array) -> Array:
    """So cut that no block holds much of either class."""
    level = _levels(order)
    mass = np.bincount(level, 0.5 / np.bincount(positive)[positive.astype(int)])
    places = (np.cumsum(mass) - mass / 2) * max(BLOCKS, len(order) // _BLOCK_ROWS)
    return places.astype(int)[level]


def _is_clock(values: Array) -> bool:
    """Whether, in the order of the file, a value never comes back once it has passed."""
    runs = values[np.r_[True, values[1:] != values[:-1]]]
    steady = (runs[1:] > runs[:-1]).all() or (runs[1:] < runs[:-1]).all()
    return len(runs) >= 3 and bool(steady or len(np.unique(runs)) == len(runs) < len(values) / 10)


@dataclass(frozen=True, eq=False)
class Proposals:
    """For the training ``rows``, whose numbers are places in the caller's ``source``."""

    schema: Schema
    source: Table | Matrix
    #: On a scale that owes nothing to the kernel, which makes clusters itself where they are real.
    rows: Rows
    classes: Array
    #: As in `Twins`.
    real: Array
    disputed: Array | None

    def of(self, kind: str, positive: Array) -> Iterator[Proposal]:
        """Those of one of the `KINDS` that a class's labels suggest."""
        finders = self._subjects, self._dates, self._clusters, self._row_order, self._disputed
        return finders[KINDS.index(kind)](positive)

    def change(self, kind: str, columns: tuple[str, ...]) -> Change:
        """What a finding of an earlier fit means for these rows."""
        if kind == "subjects":
            return self._by_id(*columns)
        if kind == "dates":
            return self._by_date(*columns)
        if kind == "row order":
            return self._by_order()
        return self._by_units(self._all_clusters() if kind == "clusters" else self.disputed)

    def _column(self, name: str) -> Array:
        place = self.schema.names.index(name)
        if isinstance(self.source, Table):
            return self.source.columns[place]
        return self.source[:, place].astype(float)

    def _named(self, kind: str) -> list[str]:
        if self.schema.columns:
            return [column.name for column in self.schema.columns if column.kind == kind]
        measured = self.schema.encoding.has_columns and not sparse.issparse(self.source)
        return self.schema.names if kind == "number" and measured else []

    def _some(self, names: list[str], rows: Array) -> Array:
        """Of columns of numbers."""
        place_of = {name: k for k, name in enumerate(self.schema.names)}
        places = [place_of[name] for name in names]
        if isinstance(self.source, Table):
            return np.reshape([self.source.columns[k][rows] for k in places], (-1, len(rows))).T
        return self.source[rows][:, places].astype(float) if names else np.empty((len(rows), 0))

    def _subjects(self, positive: Array) -> Iterator[Proposal]:
        """The likeliest of the columns that have many levels, each of which recurs."""
        index, ranked = self.rows.index, []
        some = self._some(numbers := self._named("number"), index[:: 1 + len(index) // 200])
        whole = ~(some % 1 > 0).any(axis=0) & (np.ptp(np.nan_to_num(some), axis=0) >= _LEVELS - 1)
        for name in [numbers[k] for k in np.flatnonzero(whole)] + self._named("category"):
            codes = _levels(values := self._column(name)[index])
            sizes, ordered = np.bincount(codes), values.dtype.kind == "f" and name in numbers
            many = _LEVELS <= len(sizes) <= 0.75 * len(codes) and sizes.max() <= len(codes) / 5
            named = ID_NAME.fullmatch(name) or PERSON_NAME.fullmatch(name)
            # What recurs often, such as a town or an air pressure, new rows will have too.
            seldom = sizes.mean() <= _ROWS_AN_ID * (3 if ordered else 1)
            likely = many and (named or seldom) and not THING_NAME.search(name)
            if likely and not (ordered and _tells_by_size(codes, positive)):
                strength = np.inf if PERSON_NAME.fullmatch(name) else excess(codes, positive)
                ranked.append((strength, name, codes))
        for strength, name, codes in sorted(ranked, key=lambda entry: -entry[0])[:_TRIED]:
            if PERSON_NAME.fullmatch(name):
                yield Proposal("subjects", codes, partial(self._by_id, name), None)
            elif strength > _SIGNIFICANT:
                yield Proposal("subjects", codes, partial(self._by_id, name))

    def _by_id(self, name: str) -> Change:
        values = self._column(name)
        nobody = values == "" if values.dtype.kind == "O" else np.isnan(values)
        alone = len(values) + np.arange(len(values))
        return Change(
            (name,), groups=np.where(nobody, alone, np.unique(values, return_inverse=True)[1])
        )

    def _in_file_order(self, values: Array) -> Array:
        return values[np.sort(self.rows.index)]

    def _is_sorted_by(self, name: str) -> bool:
        dates = self._in_file_order(self._column(name))
        steps = np.diff(dates[~np.isnan(dates)])
        return bool(
            steps.any() and min((steps < 0).mean(), (steps > 0).mean()) < 0.01 * (steps != 0).mean()
        )

    def _dates(self, positive: Array) -> Iterator[Proposal]:
        """A date by which the file is sorted comes first, and then the latest."""
        index = self.rows.index
        names = [
            k
            for k in self._named("date")
            if np.isnan(self._column(k)[index]).mean() <= _MOST_UNDATED
        ]
        for name in sorted(
            names, key=lambda k: (self._is_sorted_by(k), np.nanmean(self._column(k)))
        )[::-1]:
            change = self._by_date(name)
            dates = np.asarray(change.times)[index]
            if np.ptp(dates) and (strength := _excess_in_time(dates, positive)) > _SIGNIFICANT:
                own = np.ptp(dates) < _MOST_YEARS * 365 * 86_400 and strength > _BEYOND_DOUBT
                least_fall = None if own or self._is_sorted_by(name) else LEAST_FALL_IN_TIME
                yield Proposal(
                    "dates", _blocks(dates, positive), partial(self._by_date, name), least_fall
                )

    def _by_date(self, name: str) -> Change:
        dates = self._column(name)
        return Change((name,), np.nan_to_num(dates, nan=np.nanmedian(dates)), dated=True)

    def _row_order(self, positive: Array) -> Iterator[Proposal]:
        index = self.rows.index
        sorted_by_label = np.count_nonzero(np.diff(positive[index.argsort()])) <= 2
        if not (sorted_by_label or any(map(self._is_sorted_by, self._named("date")))):
            order = index.astype(float)
            if _excess_in_time(order, positive) > _SIGNIFICANT:
                yield Proposal(
                    "row order", _blocks(order, positive), self._by_order, LEAST_FALL_IN_TIME
                )

    def _by_order(self) -> Change:
        """If a column tells the time, the rows go by that."""
        numbers, places = self._named("number"), np.arange(self.source.shape[0])
        some = self._some(numbers, np.sort(self.rows.index)[:: 1 + len(self.rows) // 2000])
        for name, values in zip(numbers, some.T, strict=True):
            if _is_clock(values) and _is_clock(self._in_file_order(clock := self._column(name))):
                return Change((name,), np.lexsort((places, clock)).argsort().astype(float))
        return Change(times=places.astype(float))

    def _found_clusters(self, most: int) -> Array | None:
        codes, possible_copies = np.full(len(self.rows), -1), np.flatnonzero(~self.real)
        if not self.schema.encoding.has_columns:
            return None
        if (found := neighbours.clusters(self.rows.take(possible_copies), most)) is None:
            return None
        codes[possible_copies] = found
        for name in self._named("category"):
            # The levels of a category that recurs often are clusters too, and will come again.
            levels, known = _levels(self._column(name)[self.rows.index]), np.flatnonzero(codes >= 0)
            if levels.max() + 1 < max(_LEVELS, len(codes) / _ROWS_AN_ID):
                pairs, place, sizes = np.unique(
                    np.c_[codes, levels][known], axis=0, return_inverse=True, return_counts=True
                )
                filled = 2 * sizes >= np.bincount(levels[known])[pairs[:, 1]]
                pure = np.bincount(pairs[:, 0])[pairs[:, 0]] == 1
                codes[known[(filled & pure)[place.ravel()]]] = -1
        return codes if (codes >= 0).any() else None

    @lazy
    def _sampled_clusters(self) -> Array | None:
        return self._found_clusters(SAMPLE)

    def _all_clusters(self) -> Array | None:
        return self._found_clusters(len(self.rows))

    def _clusters(self, positive: Array) -> Iterator[Proposal]:
        if (codes := self._sampled_clusters) is not None:
            yield Proposal("clusters", codes, partial(self.change, "clusters", ()))

    def _disputed(self, positive: Array) -> Iterator[Proposal]:
        """Twins that were kept apart because their labels differ."""
        if self.disputed is not None:
            yield Proposal(
                "disputed duplicates", self.disputed, partial(self._by_units, self.disputed)
            )

    def _by_units(self, codes: Array | None) -> Change:
        groups = 2 * len(self.rows) + np.arange(self.source.shape[0])
        if codes is not None:
            groups[self.rows.index[codes >= 0]] = codes[codes >= 0]
        return Change(groups=groups)
