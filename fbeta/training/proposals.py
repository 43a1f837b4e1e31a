"""Propose units that the caller did not declare, from the columns and from the rows' order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.duplicates import chance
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
from fbeta.kernels.metrics.terms import SECONDS_PER_DAY
from fbeta.runtime import lazy
from fbeta.runtime.arrays import MEDIUM_SAMPLE_ROWS, Array, Matrix, Rows
from fbeta.runtime.jit import jit_sum
from fbeta.selection.degenerate import CLEAR_DIFFERENCE
from fbeta.selection.units import BLOCKS, PERIODS
from fbeta.training.derived import projection_leaves

#: The kinds of units, in the order in which they are tried. Those that may replace the first fit
#: come first. Ids come last, so that a later row with a known id gets a fit that has the id.
KINDS = ("clusters", "disputed duplicates", "dates", "row order", "subjects")
#: The number of rows on which a proposal is tested.
TEST_ROWS = 1200
#: Falls in F-beta that are no noise. Blocks of time show only a part of what later rows will lose.
MIN_FALL, MIN_FALL_IN_TIME = CLEAR_DIFFERENCE, 0.035
#: A larger matrix is not searched for clusters, rounded copies or synthetic rows.
MAX_SEARCHED_VALUES = 2e7
#: Blocks of time are small, so that the test's sample holds several whole ones.
_MAX_BLOCK_ROWS = 125
#: Dates that span more than 25 years are likely to be births, and not the rows' own times.
_MAX_SPAN_SECONDS = 25 * 365 * SECONDS_PER_DAY
#: A cluster ends where the next row is this many times further away.
_CLUSTER_GAP = 3.0
_MAX_SHARE_PER_CLUSTER = 1 / 15
#: Clusters grow from batches of seed rows. They count if this share of the first batch has one.
_SEEDS_PER_BATCH, _MIN_CLUSTERED_SHARE = 32, 0.25
#: Fewer rows could not form enough clusters to be taken for subjects.
_MIN_ROWS_FOR_CLUSTERS = 2 * MIN_ID_LEVELS


class Declaration(NamedTuple):
    """The times or groups that the caller could have declared, for each of the caller's rows."""

    #: The columns that they come from.
    columns: tuple[str, ...] = ()
    times: Array | None = None
    dated: bool = False
    groups: Array | None = None
    #: Whether the groups are taken for people, whom a model must not reveal.
    people: bool = False


class Proposal(NamedTuple):
    """Units that are yet to be tested."""

    #: The unit of each row in use, or -1 for a row that the test must skip.
    codes: Array
    columns: tuple[str, ...] = ()
    #: The fall in F-beta that confirms the units. None if they need no test.
    min_fall: float | None = MIN_FALL


@dataclass(frozen=True, eq=False)
class Proposals:
    """The source of proposals for the training ``rows``, which index the caller's ``source``."""

    schema: Schema
    source: Table | Matrix
    #: Standardised without the kernel, since a learned kernel pulls similar rows into clusters.
    rows: Rows
    classes: Array
    #: These two are as in `Duplicates`.
    real: Array
    disputed: Array | None

    def of(self, kind: str, positive: Array) -> Iterator[Proposal]:
        """Yield the proposals of one of the `KINDS` that a class's labels suggest."""
        finders = {"dates": self._dates, "row order": self._row_order, "subjects": self._subjects}
        if kind in finders:
            yield from finders[kind](positive)
        elif (codes := self._sampled_clusters if kind == "clusters" else self.disputed) is not None:
            yield Proposal(codes)

    def declaration(self, kind: str, columns: tuple[str, ...]) -> Declaration:
        """Turn a proposal, or a finding of an earlier fit, into times or groups for these rows."""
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
        groups = 2 * len(self.rows) + places  # A row in no cluster is a group of its own.
        if codes is not None:
            groups[self.rows.index[codes >= 0]] = codes[codes >= 0]
        # Many small clusters may be people, but a few large ones are kinds of rows.
        sizes = np.bincount(groups)[np.bincount(groups) > 1]
        are_many = sizes.sum() ** 2 >= MIN_ID_LEVELS * (sizes**2).sum()
        return Declaration(groups=groups, people=are_many)

    def _column(self, name: str) -> Array:
        place = self.schema.names.index(name)
        if isinstance(self.source, Table):
            return self.source.columns[place]
        return self.source[:, place].astype(float)

    def _names_of(self, kind: str) -> list[str]:
        if self.schema.columns:
            return [column.name for column in self.schema.columns if column.kind == kind]
        is_dense = self.schema.encoding.has_columns and not sparse.issparse(self.source)
        return self.schema.names if kind == "number" and is_dense else []

    @lazy
    def _whole_numbers(self) -> dict[str, Array]:
        """A sample of each column of whole numbers, by its name and in the order of the file."""
        if not (numbers := {*self._names_of("number")}):
            return {}
        sample = self.source[np.sort(self.rows.index)[:: 1 + len(self.rows) // TEST_ROWS]]
        columns = sample.columns if isinstance(sample, Table) else sample.T
        pairs = zip(self.schema.names, columns, strict=True)
        return {name: x for name, x in pairs if name in numbers and not (np.floor(x) < x).any()}

    def _subjects(self, positive: Array) -> Iterator[Proposal]:
        """Yield people, and then the two columns of recurring ids that best predict the label."""
        index, ranked = self.rows.index, []
        numbers = [k for k, x in self._whole_numbers.items() if len(np.unique(x)) >= MIN_ID_LEVELS]
        for name in numbers + self._names_of("category"):
            values = self._column(name)[index]
            codes = level_codes(values)
            if is_person(name, values, self.classes):
                yield Proposal(codes, (name,), None)
            recurring = MIN_ID_LEVELS <= codes.max() + 1 <= 0.75 * len(codes)
            if recurring and not (name in numbers and depends_on_size(codes, positive)):
                ranked.append((agreement_within(codes, positive), name))
        for agreement, name in sorted(ranked, reverse=True)[:2]:
            groups = groups_by(self._column(name)[index])
            # A level that holds a large part of the rows cannot be left out.
            if agreement > SIGNIFICANT and np.bincount(groups).max() <= len(groups) / 5:
                yield Proposal(groups, (name,))

    def _dates(self, positive: Array) -> Iterator[Proposal]:
        """Yield the columns of dates with which the labels change, the latest first."""
        columns = {name: self._column(name)[self.rows.index] for name in self._names_of("date")}
        for name in sorted(columns, key=lambda name: -np.nanmean(columns[name])):
            dates = np.asarray(self.declaration("dates", (name,)).times)[self.rows.index]
            usable = np.isnan(columns[name]).mean() <= 0.1 and np.ptp(dates)
            if usable and (blocks := _time_blocks(dates, positive)) is not None:
                min_fall = MIN_FALL_IN_TIME if np.ptp(dates) > _MAX_SPAN_SECONDS else None
                yield Proposal(blocks, (name,), min_fall)

    def _row_order(self, positive: Array) -> Iterator[Proposal]:
        """Yield runs of rows, with a column of whole numbers that follows them if there is one."""
        is_sorted_by_label = np.count_nonzero(np.diff(positive[self.rows.index.argsort()])) <= 2
        blocks = None if is_sorted_by_label else _time_blocks(self.rows.index, positive)
        if blocks is None or self._is_grid():
            return
        likely = [name for name, sample in self._whole_numbers.items() if _is_clock(sample)]
        index = np.sort(self.rows.index)
        clocks = [name for name in likely if _is_clock(self._column(name)[index])]
        yield Proposal(blocks, tuple(clocks[:1]), MIN_FALL_IN_TIME)

    def _is_grid(self) -> bool:
        """Whether the rows are every combination of some values, so that their order is no time."""
        names, combinations = self._names_of("number") + self._names_of("category"), 1
        for name in names:
            combinations *= int(level_codes(self._column(name)).max()) + 1
            if combinations > self.source.shape[0]:
                return False
        return len(names) > 1 and combinations == self.source.shape[0]

    @lazy
    def _sampled_clusters(self) -> Array | None:
        return self._clusters(TEST_ROWS)

    def _clusters(self, wanted: int) -> Array | None:
        """Number the clusters of about ``wanted`` rows, with -1 for the other rows."""
        if not self.schema.encoding.has_columns:
            return None
        codes, possible_copies = np.full(len(self.rows), -1), np.flatnonzero(~self.real)
        if (found := _tight_clusters(self.rows.take(possible_copies), wanted)) is None:
            return None
        codes[possible_copies] = found
        for name in self._names_of("category"):
            # A cluster that is just one level of a category is tested as that category.
            levels = level_codes(self._column(name)[self.rows.index])
            clustered = np.flatnonzero(codes >= 0)
            pairs, place, sizes = np.unique(
                np.c_[codes, levels][clustered], axis=0, return_inverse=True, return_counts=True
            )
            fills_level = 2 * sizes >= np.bincount(levels[clustered])[pairs[:, 1]]
            has_one_level = np.bincount(pairs[:, 0])[pairs[:, 0]] == 1
            codes[clustered[(fills_level & has_one_level)[place.ravel()]]] = -1
        return codes if (codes >= 0).any() else None


def _time_blocks(times: Array, positive: Array) -> Array | None:
    """Cut time into blocks, none with much of a class. None unless the labels change with time."""
    moment, rows = level_codes(times), len(times)
    ranks = np.cumsum(np.bincount(moment))[moment] - 1
    counts = PERIODS, BLOCKS, 4 * BLOCKS, rows // 8 + 2
    if max(agreement_within(ranks * count // rows, positive) for count in counts) <= SIGNIFICANT:
        return None
    # Each class has half of the total mass.
    mass = np.bincount(moment, 0.5 / np.bincount(positive)[positive.astype(int)])
    middles = np.cumsum(mass) - mass / 2
    return (middles * max(BLOCKS, rows // _MAX_BLOCK_ROWS)).astype(int)[moment]


def _is_clock(values: Array) -> bool:
    """Whether, in the order of the file, a value never comes back once it has passed."""
    runs = values[np.r_[True, values[1:] != values[:-1]]]
    is_monotone = (runs[1:] > runs[:-1]).all() or (runs[1:] < runs[:-1]).all()
    return len(runs) >= 3 and bool(
        is_monotone or len(np.unique(runs)) == len(runs) < len(values) / 10
    )


def _tight_clusters(rows: Rows, wanted: int) -> Array | None:
    """Find clusters that may be one subject's rows, or noisy copies. None if few rows have one."""
    if len(rows) < _MIN_ROWS_FOR_CLUSTERS or len(rows) * rows.width > MAX_SEARCHED_VALUES:
        return None
    seeds = np.random.default_rng(0).permutation(len(rows))[:_SEEDS_PER_BATCH]
    if (_cluster_members(rows, seeds).sum(axis=1) > 1).mean() < _MIN_CLUSTERED_SHARE:
        return None
    if wanted < len(rows):
        codes = _grow_clusters(rows, wanted)
    else:
        codes, rng = np.empty(len(rows), int), np.random.default_rng(0)
        for leaf in projection_leaves(rows.X, np.arange(len(rows)), MEDIUM_SAMPLE_ROWS, rng):
            codes[leaf] = leaf[_grow_clusters(rows.take(leaf), len(leaf))]
    # On a lattice the clusters are just all the possible cases, so new rows will fall into them.
    is_lattice = chance(rows.take(np.unique(codes[codes >= 0]))) > 0.7
    return None if is_lattice else codes


def _grow_clusters(rows: Rows, wanted: int) -> Array:
    """Give about ``wanted`` rows the number of their cluster's seed row, and the others -1."""
    seeds, codes = np.random.default_rng(0).permutation(len(rows)), np.full(len(rows), -1)
    while len(free := seeds[codes[seeds] < 0][:_SEEDS_PER_BATCH]) and (codes >= 0).sum() < wanted:
        for seed, members in zip(free, _cluster_members(rows, free), strict=True):
            if codes[seed] < 0 and (codes >= 0).sum() < wanted:
                codes[members & (codes < 0)] = codes[seed] = seed
    return codes


def _cluster_members(rows: Rows, seeds: Array) -> Array:
    """For each seed, mask the rows that are nearer than the last wide gap in their distances."""
    # D grows as the square root of a distance.
    if sparse.issparse(X := rows.X):
        squares = (X * X).sum(axis=1)
        D = squares[seeds, None] + squares - 2 * (X @ X[seeds].T).toarray().T
        D = np.where(1e-12 * squares.max() < D, D, 0) ** 0.25
    else:
        D = _sums_of_roots(X[seeds], X)
    max_size = min(200, int(_MAX_SHARE_PER_CLUSTER * len(rows)))
    nearest = np.sort(np.partition(D, max_size, axis=1)[:, : max_size + 1], axis=1)
    before_gap = nearest[:, 1:] > _CLUSTER_GAP**0.5 * nearest[:, :-1]
    radius = np.where(before_gap, nearest[:, :-1], -1).max(axis=1, keepdims=True)
    return radius >= D


@jit_sum
def _sums_of_roots(seeds: Array, X: Array) -> Array:
    """Compute sum(sqrt|x - z|), by which copies stay near even if one column tells them apart."""
    out = np.empty((len(seeds), len(X)))
    for i in range(len(seeds)):
        for j in range(len(X)):
            total = np.float32(0)
            for k in range(X.shape[1]):
                total += np.sqrt(np.float32(abs(seeds[i, k] - X[j, k])))
            out[i, j] = total
    return out
