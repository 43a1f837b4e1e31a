"""Units that the caller did not declare, but that the columns or the rows' order suggest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.data.kinds import ID_NAME
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.units import neighbours
from fbeta.units.times import BLOCKS, PERIODS
from fbeta.units.units import Units, spread_between

#: Suspects are tried on a sample of so many rows.
SAMPLE = 1200
#: Falls in F-beta that are clear. Blocks of time show only a part of what later rows will lose.
CLEAR, CLEAR_IN_TIME = 0.08, 0.035
#: Labels go together within units if their spread is so many standard errors above chance.
_SIGNIFICANT = 3.0
#: A block of time has no more rows, so that a sample holds several whole.
_BLOCK_ROWS = 125
#: An id has at least so many levels. So many of the likeliest columns are tried.
_LEVELS, _TRIED = 20, 2
#: Text is like an id if it has no more rows a level than this, or such a name.
_ROWS_AN_ID = 10
_PERSON = re.compile("account|client|cust|device|patient|subject|user", re.IGNORECASE)
#: What a number says through its size also shows in so many neighbouring levels together.
_NEIGHBOURS = 5


@dataclass(frozen=True, eq=False)
class Suspect:
    """Each row's unit, or -1; the finding that it would be; and the fall that would count."""

    codes: Array
    kind: str
    columns: tuple[str, ...] = ()
    clear: float = CLEAR

    @property
    def size(self) -> float:
        """The rows of an average unit."""
        return (self.codes >= 0).sum() / Units(self.codes).count(self.codes >= 0)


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


@dataclass(frozen=True, eq=False)
class Suspects:
    """Those of the training ``rows``, whose numbers are places in the caller's ``source``."""

    schema: Schema
    source: Table | Matrix
    #: On a scale that owes nothing to the kernel, which makes clusters itself where they are real.
    rows: Rows
    #: As in `Twins`.
    real: Array
    disputed: Array | None

    def _columns(self, kind: str) -> Iterator[tuple[str, Array]]:
        source, index = self.source, self.rows.index
        if isinstance(source, Table):
            for column, values in zip(self.schema.columns, source.columns, strict=True):
                if column.kind == kind:
                    yield column.name, values[index]
        elif kind == "number" and not sparse.issparse(source):
            some = source[index[:: 1 + len(index) // 50]].astype(float)
            whole = ~(some % 1 > 0).any(axis=0) & (np.ptp(np.nan_to_num(some), axis=0) > 1)
            for k in np.flatnonzero(whole):
                yield self.schema.names[k], source[index, k].astype(float)

    @lazy
    def dates(self) -> dict[str, Array]:
        """The columns that have a date in every row, and not always the same."""
        return {name: dates for name, dates in self._columns("date") if np.ptp(dates) > 0}

    @lazy
    def _ids(self) -> list[tuple[str, Array, bool]]:
        """Columns of many levels that recur: the name, the levels, and whether they are ordered."""
        whole = ((k, v) for k, v in self._columns("number") if not (v[:200] % 1 > 0).any())
        found = []
        for name, values in (*whole, *self._columns("category")):
            codes, ordered = _levels(values), values.dtype.kind == "f"
            sizes = np.bincount(codes)
            named = ID_NAME.fullmatch(name) or _PERSON.search(name)
            many = _LEVELS <= len(sizes) <= 0.75 * len(codes) and sizes.max() <= len(codes) / 5
            # Words that recur often are categories, such as towns, which new rows will have too.
            if many and (ordered or named or sizes.mean() <= _ROWS_AN_ID):
                found.append((name, codes, ordered))
        return found

    @lazy
    def _clusters(self) -> Suspect | None:
        codes = np.full(len(self.rows), -1)
        doubted = np.flatnonzero(~self.real)
        if (found := neighbours.clusters(self.rows.take(doubted), SAMPLE)) is None:
            return None
        codes[doubted] = found
        for _, values in self._columns("category"):
            # The levels of a category that recurs often are clusters too, and will come again.
            levels, known = _levels(values), np.flatnonzero(codes >= 0)
            if levels.max() + 1 < max(_LEVELS, len(codes) / _ROWS_AN_ID):
                pairs, place, sizes = np.unique(
                    np.c_[codes, levels][known], axis=0, return_inverse=True, return_counts=True
                )
                most = 2 * sizes >= np.bincount(levels[known])[pairs[:, 1]]
                pure = np.bincount(pairs[:, 0])[pairs[:, 0]] == 1
                codes[known[(most & pure)[place.ravel()]]] = -1
        if (codes < 0).all():
            return None
        return Suspect(codes, "clusters")

    def in_time(self, positive: Array) -> Iterator[Suspect]:
        """Blocks of each date, then runs of rows, if the labels go together in them."""
        index = self.rows.index
        orders = {("dates", name): dates for name, dates in self.dates.items()}
        in_file = index.argsort()
        by_date = any((np.diff(dates[in_file]) >= 0).all() for dates in orders.values())
        by_label = np.count_nonzero(np.diff(positive[in_file])) <= 2
        if not (by_date or by_label):
            orders["row order", ""] = index.astype(float)
        for (kind, name), order in orders.items():
            level, rows = _levels(order), len(order)
            ranks = np.cumsum(np.bincount(level))[level] - 1
            counts = PERIODS, BLOCKS, 4 * BLOCKS, rows // 8 + 2
            if max(excess(ranks * count // rows, positive) for count in counts) > _SIGNIFICANT:
                # So cut that no block holds much of either class.
                mass = np.bincount(level, 0.5 / np.bincount(positive)[positive.astype(int)])
                places = (np.cumsum(mass) - mass / 2) * max(BLOCKS, rows // _BLOCK_ROWS)
                yield Suspect(
                    places.astype(int)[level], kind, (name,) if name else (), CLEAR_IN_TIME
                )

    def in_groups(self, positive: Array, measurable: bool) -> Iterator[Suspect]:
        """The likeliest ids, and clusters if the rows are ``measurable``; the finest first."""
        ranked = []
        for name, codes, ordered in self._ids:
            labels, near = positive.astype(float), codes // _NEIGHBOURS
            if ordered:
                labels -= (np.bincount(near, labels) / np.bincount(near))[near]
            ranked.append((excess(codes, labels), name, codes))
        found = [
            Suspect(codes, "subjects", (name,))
            for strength, name, codes in sorted(ranked, key=lambda entry: -entry[0])[:_TRIED]
            if strength > _SIGNIFICANT
        ]
        if measurable and (clusters := self._clusters):
            # A level that holds several clusters fails because they do, and is not to blame.
            found.append(clusters)
            found.sort(key=lambda suspect: suspect.size > 1.5 * clusters.size)
        yield from found

    def repeated(self) -> Iterator[Suspect]:
        """Twins that were kept apart because their labels differ."""
        if self.disputed is not None:
            yield Suspect(self.disputed, "disputed duplicates")
