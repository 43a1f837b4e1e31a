"""Rows that are not data: titles, notes and totals. Labels play no part, so all commands agree."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.io.dialect import is_comment, is_number, is_word
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.lazy import lazy
from fbeta.runtime.notices import notice

_TOTAL = re.compile(
    r"\W*((grand |sub-?)?totals?\b.{0,30}|.{1,30} total|sum|all|mean|average|avg|count|median"
    r"|min(imum)?|max(imum)?|std|st(andar)?d\.? ?dev\w*|variance"
    r"|summe|gesamt\w*|somme|suma|totaal|totale|итого|всего|[合总総][计計])\W*",
    re.IGNORECASE,
)
#: A total is named in one of the first so many columns, and checked on so many of numbers.
_NAMING, _CHECKED = 4, 12
#: Fewer rows show too little of what a row of data looks like.
_FEW_ROWS = 5
#: The most rows below the data that show nothing by themselves.
_LONGEST_FOOT = 10
#: Cells of more words may be prose, which a note is not told from.
_FEW_WORDS = 3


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


def is_thin(row: list[str], width: int) -> bool:
    """Whether a row is empty enough to be a note."""
    return len(row) < width or 2 * row.count("") >= width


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
            if words := {
                k for k in short if _TOTAL.fullmatch(k) and cells.key(k) not in self.known
            }:
                named |= {row: place for row, cell in enumerate(column) if cell in words}
        return named

    def _numbers(self, rows: slice) -> Array:
        def parsed(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column
            mark = cells.decimal_mark(column[:1000]) or "."
            return [*map({cell: cells.number(cell, mark) for cell in set(column)}.get, column)]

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
        """Its numbers are sums, or it is named so and has nothing else that a row of data has."""
        if row < (2 if row in self._named else _FEW_ROWS) or not self.numeric:
            return False
        place = self._named.get(row)
        if place is None:
            first, own = self._numbers(slice(_FEW_ROWS)), self._numbers(slice(row, row + 1))
            if (np.abs(own) > np.abs(np.nan_to_num(first)).max(axis=0)).sum() < 2:
                return False  # Which spares reading every number twice.
        right, wrong = self._sums(row, [k for k in range(row) if k not in self._named])
        if place is None or place in self.numeric or right >= max(1, wrong):
            return place is not None or right > max(1, 2 * wrong)
        others = [own[row] for k, own in enumerate(self.columns) if k != place]
        bare = "" in others and not any(isinstance(k, str) and is_word(k) for k in others)
        return (
            bare and row >= _FEW_ROWS and self.columns[place].count(self.columns[place][row]) == 1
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
