"""Finding non-data rows: notes and totals. Labels play no part, so all commands agree."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
_COLUMNS_SEARCHED_FOR_NAMES = 4
_MAX_COLUMNS_SUMMED = 12
_MIN_ROWS_ABOVE_TOTAL = 5
_MAX_UNEXPLAINED_FOOTER_ROWS = 10
#: A column with longer cells may be free text, and then a note cannot be told from its cells.
_MAX_WORDS_IN_CATEGORY = 3


def _is_summary_name(cell: str, names: str = "|".join(_SUMMARIES)) -> bool:
    return bool(re.fullmatch(rf"\W*({names})\W*", cell, re.IGNORECASE))


def _is_rounded(written: float, exact: float) -> bool:
    """Whether they differ by at most half a unit of the last written digit."""
    decimals = len(np.format_float_positional(written).partition(".")[2])
    return bool(np.isclose(written, exact, rtol=1e-9, atol=0.5 * 10.0**-decimals))


def report(name: str, rows: Mapping[int, Sequence[Any]], remedy: str) -> None:
    """Give a notice of the skipped ``rows``, whose keys are line numbers."""
    if rows:
        texts = (str(cell).strip().removesuffix(".0") for cell in rows[min(rows)])
        notice(
            f"{name}: passed over line(s) {listing(sorted(rows), 5)}, as titles, notes or totals, "
            f"such as {next(filter(None, texts), '')[:40]!r}. If they are data, {remedy}",
            "non-data rows",
            name,
        )


def is_remark(row: list[str]) -> bool:
    """Whether a row is a comment, and not one of data that starts with a cell like #12."""
    return is_comment(row) and not (row[0][1:2].strip() and any(map(is_number, row)))


@dataclass
class Finder:
    """Finds the notes and totals among the rows of a table."""

    columns: list[Any]
    #: The rows that are short or at least half empty, as they were written.
    incomplete: Mapping[int, list[str]]
    #: Those of them that follow a blank line.
    after_blank: Collection[int]
    numeric: list[int]
    #: The keys of a model's categories, which are data whatever they look like.
    known: Collection[str]
    _usual: dict[int, set[str]] = field(default_factory=dict)

    def rows(self) -> list[int]:
        end = self._footer_start()
        among = [row for row in self.incomplete if row < end and self._is_note(row, below=False)]
        return sorted({*among, *self._subtotals(end - 1), *range(end, len(self.columns[0]))})

    def _footer_start(self) -> int:
        """Return the row at which the footer of totals and notes starts, searching upward."""
        end = len(self.columns[0])
        for row in range(end - 1, 0, -1):
            stray = self._is_stray(row)
            set_apart = stray and row in self.after_blank
            if self._is_note(row, below=True) or set_apart or self._is_total(row):
                end = row
            elif not (stray or row in self._named_rows) or end - row > _MAX_UNEXPLAINED_FOOTER_ROWS:
                break
        return end

    def _filled_cells(self, row: int) -> list[tuple[int, str]]:
        filled = [(k, cell) for k, cell in enumerate(self.incomplete.get(row, ())) if cell.strip()]
        return filled or [(0, "")]

    def _is_stray(self, row: int) -> bool:
        """Whether a row is incomplete, and starts with words that no complete row has there."""
        index, first = self._filled_cells(row)[0]
        if len(self.columns) < 3 or not is_word(first) or cells.key(first) in self.known:
            return False
        return bool(self._usual_in(index)) and first not in self._usual_in(index)

    def _usual_in(self, index: int) -> set[str]:
        """Return the cells that the complete rows have in a column."""
        if index not in self._usual:
            numbered = enumerate(self.columns[index])
            self._usual[index] = {cell for row, cell in numbered if row not in self.incomplete}
        return self._usual[index]

    def _is_lone_sentence(self, cell: str, index: int) -> bool:
        """Whether a cell reads as a sentence, and the other cells of its column do not."""
        limit = _MAX_WORDS_IN_CATEGORY

        def length(text: str) -> int:
            has_note_punctuation = bool(re.search(r":( |$)|^[(*]", text))
            return len(text.split()) + (limit + 1) * has_note_punctuation

        longest = max(map(length, self._usual_in(index)), default=np.inf)
        return longest <= limit and length(cell) > limit + 1

    def _is_note(self, row: int, below: bool) -> bool:
        """Whether a row has words that fit no column. Only ``below`` the data may it fill two."""
        if not (written := self.incomplete.get(row)):
            return False
        (index, first), *rest = self._filled_cells(row)
        short = len(written) < len(self.columns)
        has_numbers = any(is_number(cell) for _, cell in rest)
        if (rest and not below) or not (short or below or index in self.numeric):
            return False
        if not is_word(first) or (has_numbers and not first.rstrip().endswith(":")):
            return False
        alone = short and not rest
        misfit = index in self.numeric or (alone and first not in self._usual_in(index))
        return (misfit and len(self.columns) > 2) or (
            below and self._is_lone_sentence(first, index)
        )

    @lazy
    def _named_rows(self) -> dict[int, int]:
        """For each row that has a word such as Total, the column of that word."""
        named = dict[int, int]()
        for index, column in enumerate(self.columns[:_COLUMNS_SEARCHED_FOR_NAMES]):
            short = (k for k in set(column) if len(k) < 50) if isinstance(column, list) else ()
            if words := {
                k for k in short if _is_summary_name(k) and cells.key(k) not in self.known
            }:
                named |= {row: index for row, cell in enumerate(column) if cell in words}
        return named

    def _numbers(self, rows: slice) -> Array:
        def parsed(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column
            mark = cells.decimal_mark(column[:1000]) or "."
            return cells.each(partial(cells.number, decimal=mark), column, float)

        found = np.array(
            [parsed(self.columns[k][rows]) for k in self.numeric[:_MAX_COLUMNS_SUMMED]], float
        )
        return np.where(np.isfinite(found), found, np.nan).T

    @lazy
    def _values(self) -> Array:
        return self._numbers(slice(None))

    def _count_sums(self, row: int, rows: Any) -> tuple[int, int]:
        """Count the numbers in ``row`` that are column sums of ``rows``, and those that are not."""
        own, others = self._values[row], np.nan_to_num(self._values[rows])
        close = np.isclose(own, others.sum(axis=0), rtol=2e-3) & ((others != 0).sum(axis=0) > 1)
        return int((close & (own != 0)).sum()), int((~close & (np.abs(own) > 0)).sum())

    def _is_total(self, row: int) -> bool:
        """Whether a row summarises the rows above it. Without a name, it must hold their sums."""
        index = self._named_rows.get(row)
        if row < (_MIN_ROWS_ABOVE_TOTAL if index is None else 2) or not self.numeric:
            return False
        if index is None:
            first = np.nan_to_num(self._numbers(slice(max(_MIN_ROWS_ABOVE_TOTAL, row // 100))))
            # A sum exceeds each of its terms. With negative terms it may not, so compare fewer.
            first[_MIN_ROWS_ABOVE_TOTAL:, first.min(axis=0) < 0] = 0
            if (np.abs(self._numbers(slice(row, row + 1))) > np.abs(first).max(axis=0)).sum() < 2:
                return False  # This spares parsing every number of an ordinary file twice.
        # The named rows above may be subtotals, or data such as "Total Wine".
        for rows in [k for k in range(row) if k not in self._named_rows], slice(row):
            right, wrong = self._count_sums(row, rows)
            if index is None:
                if right > max(1, 2 * wrong):
                    return True
            elif right >= max(1, wrong) or self._holds_named_statistic(row, rows):
                return True
        return index in self.numeric

    def _holds_named_statistic(self, row: int, rows: Any) -> bool:
        """Whether each number in ``row`` is the statistic of ``rows`` that the row names."""
        index, own = self._named_rows[row], self._values[row]
        name = self.columns[index][row]
        others = [column[row] for k, column in enumerate(self.columns) if k != index]
        if row < _MIN_ROWS_ABOVE_TOTAL or self.columns[index].count(name) > 1:
            return False
        if any(isinstance(cell, str) and is_word(cell) for cell in others):
            return False  # It has a category or a date, as data do.
        # A complete row of data can match by chance on one number, or on zeros and ones.
        if "" not in others and np.isin(np.nan_to_num(own), (0, 1), invert=True).sum() < 2:
            return False
        statistics = next(
            found for names, found in _SUMMARIES.items() if _is_summary_name(name, names)
        )
        columns = (column[~np.isnan(column)] for column in self._values[rows].T)
        return all(
            len(column) > 1 and any(_is_rounded(cell, of(column)) for of in statistics)
            for cell, column in zip(own, columns, strict=True)
            if not np.isnan(cell)
        )

    def _subtotals(self, last: int) -> Iterator[int]:
        """Yield named rows that sum the block above or below them, if most named rows do so."""
        named = sorted(row for row in self._named_rows if row <= last)
        if not (self.numeric and 0 < 3 * len(named) <= last + 1):
            return
        ends, summing = [-1, *named, last + 1], []
        for before, row, after in zip(ends, named, ends[2:], strict=False):
            counts = (
                self._count_sums(row, slice(*k)) for k in ((before + 1, row), (row + 1, after))
            )
            if any(right >= max(1, wrong) for right, wrong in counts):
                summing.append(row)
        yield from summing if 2 * len(summing) > len(named) else ()
