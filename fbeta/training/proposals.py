"""Units that the caller did not declare, but that the columns or the rows' order suggest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data import duplicates
from fbeta.data.identifiers import (
    MIN_ID_LEVELS,
    SIGNIFICANT,
    agreement_within,
    depends_on_size,
    groups_by,
    is_person,
    level_codes,
)
from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.runtime.jit import jit_sum
from fbeta.selection.units import BLOCKS, PERIODS

#: The kinds of units, in the order in which they are tried. Those that may replace the first fit
#: come first. Ids come last, so that a later row with a known id gets a fit that has the id.
KINDS = ("clusters", "disputed duplicates", "dates", "row order", "subjects")
#: The number of rows on which a proposal is tested.
SAMPLE = 1200
#: Falls in F-beta that are clear. Blocks of time show only a part of what later rows will lose.
LEAST_FALL, LEAST_FALL_IN_TIME = 0.08, 0.035
#: The most rows in a block of time, so that a sample holds several whole blocks.
_BLOCK_ROWS = 125
#: Dates that span more than 25 years are likely to be births, and not the rows' own times.
_LONGEST_SPAN = 25 * 365 * 86_400


class Declaration(NamedTuple):
    """What the caller would have declared, for each of the caller's rows."""

    #: The columns that it is about.
    columns: tuple[str, ...] = ()
    times: Array | None = None
    dated: bool = False
    groups: Array | None = None
    #: Whether the groups are taken for people, whom a model must not single out.
    people: bool = False


class Proposal(NamedTuple):
    #: For the test: the unit of each row in use, or -1.
    codes: Array
    columns: tuple[str, ...] = ()
    #: The fall in F-beta that counts. None if the proposal needs no test.
    least_fall: float | None = LEAST_FALL


def _in_time(times: Array, positive: Array) -> Array | None:
    """Blocks of time, none with much of either class. None unless the labels change with time."""
    level, rows = level_codes(times), len(times)
    ranks = np.cumsum(np.bincount(level))[level] - 1
    counts = PERIODS, BLOCKS, 4 * BLOCKS, rows // 8 + 2
    if max(agreement_within(ranks * count // rows, positive) for count in counts) <= SIGNIFICANT:
        return None
    mass = np.bincount(level, 0.5 / np.bincount(positive)[positive.astype(int)])
    return ((np.cumsum(mass) - mass / 2) * max(BLOCKS, rows // _BLOCK_ROWS)).astype(int)[level]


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
    #: As in `Duplicates`.
    real: Array
    disputed: Array | None

    def of(self, kind: str, positive: Array) -> Iterator[Proposal]:
        """Those of one of the `KINDS` that a class's labels suggest."""
        finders = {"dates": self._dates, "row order": self._row_order, "subjects": self._subjects}
        if kind in finders:
            yield from finders[kind](positive)
        elif (codes := self._sampled_clusters if kind == "clusters" else self.disputed) is not None:
            yield Proposal(codes)

    def change(self, kind: str, columns: tuple[str, ...]) -> Declaration:
        """What a proposal, or a finding of an earlier fit, means for these rows."""
        places = np.arange(self.source.shape[0])
        values = self._column(*columns) if columns else places
        if kind == "subjects":
            people = is_person(columns[0], values[self.rows.index], self.classes)
            return Declaration(columns, groups=groups_by(values), people=people)
        if kind == "dates":
            return Declaration(columns, np.nan_to_num(values, nan=np.nanmedian(values)), dated=True)
        if kind == "row order":
            return Declaration(columns, np.lexsort((places, values)).argsort().astype(float))
        codes = self._clusters(len(self.rows)) if kind == "clusters" else self.disputed
        groups = 2 * len(self.rows) + places
        if codes is not None:
            groups[self.rows.index[codes >= 0]] = codes[codes >= 0]
        # A few large clusters are kinds of rows. The count is weighted by their sizes.
        sizes = np.bincount(groups)[np.bincount(groups) > 1]
        return Declaration(
            groups=groups, people=sizes.sum() ** 2 >= MIN_ID_LEVELS * (sizes**2).sum()
        )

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

    @lazy
    def _whole_numbers(self) -> dict[str, Array]:
        """By name, some rows of each column of whole numbers, in the order of the file."""
        if not (numbers := {*self._named("number")}):
            return {}
        some = self.source[np.sort(self.rows.index)[:: 1 + len(self.rows) // SAMPLE]]
        columns = some.columns if isinstance(some, Table) else some.T
        pairs = zip(self.schema.names, columns, strict=True)
        return {k: x for k, x in pairs if k in numbers and not (np.floor(x) < x).any()}

    def _subjects(self, positive: Array) -> Iterator[Proposal]:
        """People, and then the two columns of many recurring levels that tell most of the label."""
        index, ranked = self.rows.index, []
        numbers = [k for k, x in self._whole_numbers.items() if len(np.unique(x)) >= MIN_ID_LEVELS]
        for name in numbers + self._named("category"):
            codes = level_codes(values := self._column(name)[index])
            if is_person(name, values, self.classes):
                yield Proposal(codes, (name,), None)
            recurring = MIN_ID_LEVELS <= codes.max() + 1 <= 0.75 * len(codes)
            if recurring and not (name in numbers and depends_on_size(codes, positive)):
                ranked.append((agreement_within(codes, positive), name))
        for strength, name in sorted(ranked, reverse=True)[:2]:
            groups = groups_by(self._column(name)[index])
            # A level that holds a large part of the rows cannot be left out.
            if strength > SIGNIFICANT and np.bincount(groups).max() <= len(groups) / 5:
                yield Proposal(groups, (name,))

    def _dates(self, positive: Array) -> Iterator[Proposal]:
        """The columns of dates with which the labels change, the latest first."""
        columns = {name: self._column(name)[self.rows.index] for name in self._named("date")}
        for name in sorted(columns, key=lambda name: -np.nanmean(columns[name])):
            dates = np.asarray(self.change("dates", (name,)).times)[self.rows.index]
            usable = np.isnan(columns[name]).mean() <= 0.1 and np.ptp(dates)
            if usable and (blocks := _in_time(dates, positive)) is not None:
                least_fall = LEAST_FALL_IN_TIME if np.ptp(dates) > _LONGEST_SPAN else None
                yield Proposal(blocks, (name,), least_fall)

    def _row_order(self, positive: Array) -> Iterator[Proposal]:
        """With the column of whole numbers that follows the order, if there is one."""
        index = np.sort(self.rows.index)
        by_label = np.count_nonzero(np.diff(positive[self.rows.index.argsort()])) <= 2
        if by_label or (blocks := _in_time(self.rows.index, positive)) is None or self._is_grid():
            return
        likely = [name for name, some in self._whole_numbers.items() if _is_clock(some)]
        clocks = [name for name in likely if _is_clock(self._column(name)[index])]
        yield Proposal(blocks, tuple(clocks[:1]), LEAST_FALL_IN_TIME)

    def _is_grid(self) -> bool:
        """Whether the rows are every combination of some values, which no later rows extend."""
        names, combinations = self._named("number") + self._named("category"), 1
        for name in names:
            combinations *= int(level_codes(self._column(name)).max()) + 1
            if combinations > self.source.shape[0]:
                return False
        return len(names) > 1 and combinations == self.source.shape[0]

    @lazy
    def _sampled_clusters(self) -> Array | None:
        return self._clusters(SAMPLE)

    def _clusters(self, most: int) -> Array | None:
        codes, possible_copies = np.full(len(self.rows), -1), np.flatnonzero(~self.real)
        if not self.schema.encoding.has_columns:
            return None
        if (found := tight_clusters(self.rows.take(possible_copies), most)) is None:
            return None
        codes[possible_copies] = found
        for name in self._named("category"):
            # A cluster that is just one level of a category is tested as that category.
            levels, known = (
                level_codes(self._column(name)[self.rows.index]),
                np.flatnonzero(codes >= 0),
            )
            pairs, place, sizes = np.unique(
                np.c_[codes, levels][known], axis=0, return_inverse=True, return_counts=True
            )
            filled = 2 * sizes >= np.bincount(levels[known])[pairs[:, 1]]
            pure = np.bincount(pairs[:, 0])[pairs[:, 0]] == 1
            codes[known[(filled & pure)[place.ravel()]]] = -1
        return codes if (codes >= 0).any() else None


#: A cluster ends where the next row is this many times further away, and holds at most such a part.
_GAP, _LARGEST = 3.0, 1 / 15
#: They count if they hold this share of a sample of rows.
_SHARE, _SAMPLE = 0.25, 32
_LEAST_ROWS, _MOST_VALUES = 40, 2e7
#: Clusters are sought within parts of so many rows, which keeps the time linear.
_PART = 8000


@jit_sum
def _root_sums(seeds: Array, X: Array) -> Array:
    """sum(sqrt|x - z|), by which copies stay near although one column tells them apart."""
    out = np.empty((len(seeds), len(X)))
    for i in range(len(seeds)):
        for j in range(len(X)):
            total = np.float32(0)
            for k in range(X.shape[1]):
                total += np.sqrt(np.float32(abs(seeds[i, k] - X[j, k])))
            out[i, j] = total
    return out


def _around(rows: Rows, seeds: Array) -> Array:
    """For each seed, a mask of the rows in its cluster."""
    if sparse.issparse(X := rows.X):
        squares = (X * X).sum(axis=1)
        D = squares[seeds, None] + squares - 2 * (X @ X[seeds].T).toarray().T
        D = np.where(1e-12 * squares.max() < D, D, 0) ** 0.25
    else:
        D = _root_sums(X[seeds], X)
    most = min(200, int(_LARGEST * len(rows)))
    near = np.sort(np.partition(D, most, axis=1)[:, : most + 1], axis=1)
    ends = near[:, 1:] > _GAP**0.5 * near[:, :-1]
    return np.where(ends, near[:, :-1], -1).max(axis=1, keepdims=True) >= D


def _parts(rows: Rows) -> list[Array]:
    """Halved again and again across random directions, which seldom part near rows."""
    rng, parts = np.random.default_rng(0), [np.arange(len(rows))]
    while len(parts[0]) > _PART:
        heights = rows.X @ rng.normal(size=rows.X.shape[1])
        parts = [
            half for part in parts for half in np.array_split(part[heights[part].argsort()], 2)
        ]
    return parts


def _cluster_codes(rows: Rows, most: int) -> Array:
    """Each is numbered by one of its rows."""
    seeds, codes = np.random.default_rng(0).permutation(len(rows)), np.full(len(rows), -1)
    while len(free := seeds[codes[seeds] < 0][:_SAMPLE]) and (codes >= 0).sum() < most:
        for seed, members in zip(free, _around(rows, free), strict=True):
            if codes[seed] < 0 and (codes >= 0).sum() < most:
                codes[members & (codes < 0)] = codes[seed] = seed
    return codes


def tight_clusters(rows: Rows, most: int) -> Array | None:
    """Cluster numbers for about ``most`` rows, and -1 for the rest. None unless many have one."""
    if len(rows) < _LEAST_ROWS or len(rows) * rows.width > _MOST_VALUES:
        return None
    seeds = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]
    if (_around(rows, seeds).sum(axis=1) > 1).mean() < _SHARE:
        return None
    if most < len(rows):
        codes = _cluster_codes(rows, most)
    else:
        codes = np.empty(len(rows), int)
        for part in _parts(rows):
            codes[part] = part[_cluster_codes(rows.take(part), len(part))]
    # On a lattice, the clusters are all the cases that there can be.
    return None if duplicates.chance(rows.take(np.unique(codes[codes >= 0]))) > 0.7 else codes
