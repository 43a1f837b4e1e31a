"""Rows that are not data: titles, notes and totals. Labels play no part, so all commands agree."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.io.dialect import is_comment, is_number, is_word
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

#: The names of summary rows, with the statistics that each may hold in place of sums.
_SUMMARIES: dict[str, list[Callable[[Array], Any]]] = {
    r"(grand |sub-?)?totals?\b.{0,30}|.{1,30} total|sum|all|count"
    r"|summe|gesamt\w*|somme|suma|totaal|totale|итого|всего|[合总総][计計]": [len, np.mean],
    r"mean|average|avg": [np.mean],
    r"median": [np.median],
    r"min(imum)?": [np.min],
    r"max(imum)?": [np.max],
    r"std|st(andar)?d\.? ?dev\w*": [np.std, partial(np.std, ddof=1)],
    r"variance": [np.var, partial(np.var, ddof=1)],
}
#: The number of leading columns that may name a total, and of numeric columns that are checked.
_NAMING, _CHECKED = 4, 12
#: Fewer rows show too little of what a row of data looks like.
_FEW_ROWS = 5
#: The most rows below the data that show nothing by themselves.
_LONGEST_FOOT = 10
#: Cells of more words may be prose, which a note is not told from.
_FEW_WORDS = 3


def _is_named(cell: str, names: str = "|".join(_SUMMARIES)) -> bool:
    return bool(re.fullmatch(rf"\W*({names})\W*", cell, re.IGNORECASE))


def _is_rounded(written: float, exact: float) -> bool:
    """Whether they differ by at most half a unit of the last written digit."""
    decimals = len(np.format_float_positional(written).partition(".")[2])
    return bool(np.isclose(written, exact, rtol=1e-9, atol=0.5 * 10.0**-decimals))


def report(name: str, rows: Mapping[int, Sequence[Any]], remedy: str) -> None:
    """Say which lines were passed over."""
    if rows:
        example = next(
            filter(None, (str(k).strip().removesuffix(".0") for k in rows[min(rows)])), ""
        )
        notice(
            f"{name}: passed over line(s) {listing(sorted(rows), 5)}, as titles, notes or totals, "
            f"such as {example[:40]!r}. If they are data, {remedy}",
            "asides",
            name,
        )


def is_remark(row: list[str]) -> bool:
    """Whether a row is a comment, and not one of data that starts with a cell like #12."""
    return is_comment(row) and not (row[0][1:2].strip() and any(map(is_number, row)))


class Asides:
    """Among rows in ``columns``. The ``thin`` ones are also given as they were written.

    Those ``apart`` follow an empty line. ``numeric`` are the columns of numbers, and ``known`` the
    keys of a model's categories.
    """

    def __init__(
        self,
        columns: list[Any],
        thin: Mapping[int, list[str]],
        apart: Collection[int],
        numeric: list[int],
        known: Collection[str],
    ) -> None:
        self.columns, self.thin, self.numeric, self.known = columns, thin, numeric, known
        self.rows, self.width, self.apart = len(columns[0]), len(columns), apart
        self._usual = dict[int, set[str]]()

    def found(self) -> list[int]:
        end = self._end()
        among = [row for row in self.thin if row < end and self._is_note(row, below=False)]
        return sorted({*among, *self._subtotals(end - 1), *range(end, self.rows)})

    def _end(self) -> int:
        """Of the data: at a total, a note or an empty line, below which no row looks like data."""
        end = self.rows
        for row in range(self.rows - 1, 0, -1):
            stray = self._is_stray(row)
            if (
                self._is_note(row, below=True)
                or (stray and row in self.apart)
                or self._is_total(row)
            ):
                end = row
            elif not (stray or row in self._named) or end - row > _LONGEST_FOOT:
                break
        return end

    def _filled(self, row: int) -> list[tuple[int, str]]:
        filled = [(k, cell) for k, cell in enumerate(self.thin.get(row, ())) if cell.strip()]
        return filled or [(0, "")]

    def _is_stray(self, row: int) -> bool:
        """Whether it is thin, and starts with words that its column does not have."""
        place, first = self._filled(row)[0]
        if self.width < 3 or not is_word(first) or cells.key(first) in self.known:
            return False
        return bool(self._usual_in(place)) and first not in self._usual_in(place)

    def _usual_in(self, place: int) -> set[str]:
        if place not in self._usual:
            full = (cell for row, cell in enumerate(self.columns[place]) if row not in self.thin)
            self._usual[place] = set(full)
        return self._usual[place]

    def _is_unlike(self, cell: str, place: int) -> bool:
        """Whether it reads as a sentence, and its column's cells do not."""

        def marks(text: str) -> int:
            return len(text.split()) + (_FEW_WORDS + 1) * bool(re.search(r":( |$)|^[(*]", text))

        most = max(map(marks, self._usual_in(place)), default=np.inf)
        return most <= _FEW_WORDS and marks(cell) > _FEW_WORDS + 1

    def _is_note(self, row: int, below: bool) -> bool:
        """Words that fit nowhere. Among the data, only one cell of them."""
        if not (written := self.thin.get(row)):
            return False
        (place, first), *rest = self._filled(row)
        short, figures = len(written) < self.width, any(is_number(cell) for _, cell in rest)
        if (rest and not below) or not (short or below or place in self.numeric):
            return False
        if not is_word(first) or (figures and not first.rstrip().endswith(":")):
            return False
        misfit = place in self.numeric or (
            short and not rest and first not in self._usual_in(place)
        )
        return (misfit and self.width > 2) or (below and self._is_unlike(first, place))

    @lazy
    def _named(self) -> dict[int, int]:
        """The rows that have a word such as Total, with its column."""
        named = dict[int, int]()
        for place, column in enumerate(self.columns[:_NAMING]):
            short = (k for k in set(column) if len(k) < 50) if isinstance(column, list) else ()
            if words := {k for k in short if _is_named(k) and cells.key(k) not in self.known}:
                named |= {row: place for row, cell in enumerate(column) if cell in words}
        return named

    def _numbers(self, rows: slice) -> Array:
        def parsed(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column
            mark = cells.decimal_mark(column[:1000]) or "."
            return cells.each(partial(cells.number, decimal=mark), column, float)

        found = np.array([parsed(self.columns[k][rows]) for k in self.numeric[:_CHECKED]], float)
        return np.where(np.isfinite(found), found, np.nan).T

    @lazy
    def _values(self) -> Array:
        return self._numbers(slice(None))

    def _sums(self, row: int, rows: Any) -> tuple[int, int]:
        """How many of a row's numbers are the sum of those of these rows, and how many are not."""
        own, others = self._values[row], np.nan_to_num(self._values[rows])
        close = np.isclose(own, others.sum(axis=0), rtol=2e-3) & ((others != 0).sum(axis=0) > 1)
        return int((close & (own != 0)).sum()), int((~close & (np.abs(own) > 0)).sum())

    def _is_total(self, row: int) -> bool:
        """Whether its numbers summarise the rows above. Without a name, they must be sums."""
        place = self._named.get(row)
        if row < (_FEW_ROWS if place is None else 2) or not self.numeric:
            return False
        if place is None:
            first = np.nan_to_num(self._numbers(slice(max(_FEW_ROWS, row // 100))))
            # A sum exceeds each of its terms, unless some are negative: those are tested less.
            first[_FEW_ROWS:, first.min(axis=0) < 0] = 0
            if (np.abs(self._numbers(slice(row, row + 1))) > np.abs(first).max(axis=0)).sum() < 2:
                return False  # This spares parsing every number of an ordinary file twice.
        # The named rows above may be subtotals, or data such as "Total Wine".
        for rows in [k for k in range(row) if k not in self._named], slice(row):
            right, wrong = self._sums(row, rows)
            if place is None:
                if right > max(1, 2 * wrong):
                    return True
            elif right >= max(1, wrong) or self._holds_named_statistic(row, rows):
                return True
        return place in self.numeric

    def _holds_named_statistic(self, row: int, rows: Any) -> bool:
        """Whether each of its numbers is what its name says of ``rows``, such as their mean."""
        place, own = self._named[row], self._values[row]
        name = self.columns[place][row]
        others = [column[row] for k, column in enumerate(self.columns) if k != place]
        if row < _FEW_ROWS or self.columns[place].count(name) > 1:
            return False
        if any(isinstance(cell, str) and is_word(cell) for cell in others):
            return False  # It has a category or a date, as data do.
        # A complete row of data can match by chance on one number, or on zeros and ones.
        if "" not in others and np.isin(np.nan_to_num(own), (0, 1), invert=True).sum() < 2:
            return False
        statistics = next(found for names, found in _SUMMARIES.items() if _is_named(name, names))
        columns = (column[~np.isnan(column)] for column in self._values[rows].T)
        return all(
            len(column) > 1 and any(_is_rounded(cell, of(column)) for of in statistics)
            for cell, column in zip(own, columns, strict=True)
            if not np.isnan(cell)
        )

    def _subtotals(self, last: int) -> Iterator[int]:
        """Named rows that sum the rows before or after them. A category would seldom do so."""
        named = sorted(row for row in self._named if row <= last)
        if not (self.numeric and 0 < 3 * len(named) <= last + 1):
            return
        ends, summing = [-1, *named, last + 1], []
        for before, row, after in zip(ends, named, ends[2:], strict=False):
            counts = (self._sums(row, slice(*k)) for k in ((before + 1, row), (row + 1, after)))
            summing += [row] * any(right >= max(1, wrong) for right, wrong in counts)
        yield from summing if 2 * len(summing) > len(named) else ()
