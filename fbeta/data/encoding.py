"""From a table with text and missing values to a matrix of numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.random import default_rng
from scipy import sparse

from fbeta.data import cells, kinds, words
from fbeta.data.amounts import Amounts, in_training_units
from fbeta.data.table import Table
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.kernels.scaling import Comparable, comparable
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.runtime.checks import listing
from fbeta.runtime.lazy import lazy
from fbeta.runtime.matrices import LARGEST, unusable
from fbeta.runtime.notices import notice

#: The kinds whose values are numbers. A date is its seconds since 1970.
NUMERIC = ("number", "date")
_UNSEEN, _MISSING = -1, -2


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    ``kind`` is "number" or "date" (a missing value becomes ``fill``), "category" (one indicator
    for each of ``categories``; a missing value becomes the first, the commonest), "text" (the
    tf-idf of each word in ``categories``) or "unused".
    That is under `INDICATORS`; another `Encoding` may keep missing values and categories whole.
    """

    name: str
    kind: str
    fill: float = 0.0
    categories: tuple[str, ...] = ()
    #: Categories that training saw, but that were too rare for an indicator.
    others: tuple[str, ...] = ()
    #: Whether the categories were declared, so that every spelling is one of its own.
    exact: bool = False
    date_format: str | None = None
    #: Each word's inverse document frequency. Or, for a column beside text, its scale.
    factors: tuple[float, ...] = ()
    #: Of a text that becomes a score for each class: a row of the words' weights, then a constant.
    weights: Array | None = field(default=None, compare=False)
    #: The cells that training saw, of categories that are not ``exact``. An export lists them.
    spellings: tuple[str, ...] = field(default=(), compare=False)
    #: Which of `words.RULES` cuts its texts into words.
    word_rules: int = 1
    #: Of numbers, if it is known how they were written.
    amounts: Amounts | None = field(default=None, compare=False)
    #: Whether training saw rare categories that are not listed, so that an unseen one is no news.
    pooled: bool = False

    @property
    def reading(self) -> tuple[str, str | None]:
        """The ``kind`` and the ``date_format`` or decimal mark with which its cells are `typed`."""
        kind = self.kind if self.kind in NUMERIC else "levels" if self.exact else "words"
        return kind, self.amounts.decimal if self.amounts else self.date_format

    @lazy
    def _places(self) -> dict[str, int]:
        return {"": _MISSING} | {level: k for k, level in enumerate(self.categories + self.others)}

    @lazy
    def _loose_places(self) -> dict[str, int]:
        counts = Counter(map(level_key, self._places))
        return {"": _MISSING} | {
            level_key(k): v for k, v in self._places.items() if counts[level_key(k)] == 1
        }

    @lazy
    def _rarity(self) -> Array:
        return np.array(self.factors)

    def tf_idf(self, values: Array) -> Matrix:
        return words.tf_idf(texts_of(values), self._places, self._rarity, self.word_rules)

    def rare_words(self, values: Array) -> Array:
        """For each text, the share of its words that were not among the commonest twentieth."""
        usual = set(self.categories[: 1 + len(self.categories) // 20])
        texts = map(words.RULES[self.word_rules], texts_of(values))
        return np.array(
            [
                1 - sum(map(usual.__contains__, text)) / len(text) if text else np.nan
                for text in texts
            ]
        )

    def missing(self, values: Array) -> Array:
        return self.codes(values, False) == self._places[""]

    def codes(self, values: Array, declared: bool) -> Array:
        """Each value's place. Values that are ``declared`` too must match exactly."""

        def place(cell: str) -> int:
            if not self.exact:
                return self._places.get(level_key(cell), _UNSEEN)
            if cell in self._places or declared:
                return self._places.get(cell, _UNSEEN)
            return self._loose_places.get(level_key(cell), _UNSEEN)

        def first_place(cell: str) -> int:
            forms = list(alike(cell))
            if any(level.startswith("b'") for level in self.categories[:2]):  # Trained on bytes.
                forms.append(repr(cell.encode()))
            return next((k for k in map(place, forms) if k != _UNSEEN), _UNSEEN)

        return cells.each(first_place, texts_of(values), int)


class Encoding:
    """What a metric is given: an indicator for each category, and no missing value."""

    keeps_missing = False
    #: Whether the matrix's columns are the rows' features.
    has_columns = True

    def outputs(self, column: Column) -> list[str]:
        """The names of the features that a column becomes."""
        if column.kind in NUMERIC:
            return [column.name]
        return [f"{column.name}={category}" for category in column.categories]

    def levels(self, column: Column, codes: Array) -> Array:
        """The features of categories with these places."""
        return np.where(codes == _MISSING, 0, codes)[:, None] == np.arange(len(column.categories))

    def words(self, column: Column, values: Array) -> Matrix:
        """The features of texts."""
        return column.tf_idf(values)

    def beside_text(self, columns: Sequence[Column], table: Table) -> tuple[Column, ...]:
        """Sparse rows are not scaled later, so the others together get half a text's length."""
        others = (*NUMERIC, "category")
        share = 0.5 / max(1, sum(column.kind in others for column in columns)) ** 0.5

        def scaled(column: Column, values: Array) -> Column:
            spread = np.nanstd(values) if column.kind in NUMERIC else 1.0
            return replace(column, factors=(share / (spread or np.inf),))

        pairs = zip(columns, table.columns, strict=True)
        return tuple(
            scaled(column, values) if column.kind in others else column for column, values in pairs
        )

    def comparable(self, rows: Rows, kinds: Sequence[str] = ()) -> Rows:
        """The rows on a scale that owes nothing to the kernel."""
        return comparable(rows)

    def copied(self, X: Matrix, rows: Array) -> Matrix:
        """Training data of these rows alone."""
        return as_float(X[rows])


class _Codes(Encoding):
    """A category becomes its place, with missing as a level. Missing numbers stay NaN.

    A text becomes a linear score of its words for each class.
    """

    keeps_missing = True

    def outputs(self, column: Column) -> list[str]:
        if column.weights is not None and len(column.weights) > 1:
            return [f"{column.name}, score {k}" for k in range(len(column.weights))]
        return [] if column.kind == "unused" else [column.name]

    def words(self, column: Column, values: Array) -> Matrix:
        assert column.weights is not None
        return column.tf_idf(values) @ column.weights[:, :-1].T + column.weights[:, -1]

    def beside_text(self, columns: Sequence[Column], table: Table) -> tuple[Column, ...]:
        """Until the weights are trained they are random, which is enough to find equal texts."""
        return tuple(
            replace(column, weights=default_rng(0).normal(size=(1, len(column.categories) + 1)))
            if column.kind == "text"
            else column
            for column in columns
        )

    def levels(self, column: Column, codes: Array) -> Array:
        return codes

    def comparable(self, rows: Rows, kinds: Sequence[str] = ()) -> Rows:
        return Rows(rows.source, rows.index, Comparable.of(rows, kinds))


class _KernelValues(Encoding):
    """A row holds its kernel values against all training rows."""

    has_columns = False

    def comparable(self, rows: Rows, kinds: Sequence[str] = ()) -> Rows:
        return Rows(rows.source, rows.index)

    def copied(self, X: Matrix, rows: Array) -> Matrix:
        return as_float(X[np.ix_(rows, rows)])


INDICATORS = Encoding()
CODES = _Codes()
KERNEL_VALUES = _KernelValues()


def encoding_for(metric: BaseMetric) -> Encoding:
    return CODES if metric.takes_codes else INDICATORS if metric.has_columns else KERNEL_VALUES


def texts_of(values: Array) -> list[str]:
    if values.dtype.kind == "O":
        return values.tolist()
    return ["" if value != value else str(value) for value in values.tolist()]


def alike(cell: str) -> Iterator[str]:
    """The cell, and what a change of type would have made of it, as of 1 or 1.0 or True."""
    yield cell
    whole = {"true": "1", "false": "0"}.get(cell.lower(), cell.removesuffix(".0"))
    if whole.removeprefix("-").isdecimal():
        yield from (whole, f"{whole}.0", {"1": "True", "0": "False"}.get(whole, whole))


@lru_cache(2**17)
def level_key(cell: str) -> str:
    if (cell := cell.strip()).lower() in cells.MISSING:
        return ""
    # Single letters are often codes in which the case matters.
    return cell if len(cell) == 1 and cell.isascii() else cells.key(cell).rstrip(".") or cell


def encode(columns: Sequence[Column], table: Table, training: bool, encoding: Encoding) -> Matrix:
    """The matrix for a table that has each of the ``columns`` under its name."""
    parts = list[Matrix]()
    absent = {}
    by_name = dict(zip(table.names, table.columns, strict=True))
    for column in columns:
        values = by_name[column.name]
        if column.kind == "text":
            parts.append(encoding.words(column, values))
            continue
        if column.kind in NUMERIC:
            values = numbers(column, values, table.symbols.get(column.name, ""))
            missing = np.isnan(values)
            values = values if encoding.keeps_missing else np.where(missing, column.fill, values)
            parts.append((values - column.fill) * column.factors[0] if column.factors else values)
        else:
            codes = column.codes(values, column.name in table.declared)
            missing = codes == _MISSING
            levels = encoding.levels(column, codes)
            parts.append(levels * column.factors[0] if column.factors else levels)
            strange = (codes == _UNSEEN) | (missing & encoding.keeps_missing)
            if not (training or column.pooled) and (
                unseen := sorted({cell or "(missing)" for cell in set(map(str, values[strange]))})
            ):
                notice(
                    f"column {column.name!r} has unseen categories, which count as none "
                    f"of those from training: {listing(unseen, 5)}",
                    "unseen",
                    column.name,
                )
        if not encoding.keeps_missing and missing.any():
            absent[column.name] = int(missing.sum())
    if absent:
        notice(
            f"filled {sum(absent.values())} missing value(s) in {listing(absent, 5)} with the "
            "training rows' median or commonest category"
        )
    if any(map(sparse.issparse, parts)):
        blocks = [sparse.csr_array(part.reshape(len(table), -1), dtype=float) for part in parts]
        return sparse.hstack(blocks, format="csr")
    return np.column_stack(parts).astype(float, copy=False)


def numbers(column: Column, values: Array, symbol: str = "") -> Array:
    """A column's values, checked against those of training."""
    name = column.name
    if values.dtype.kind != "f":
        mark = column.amounts.decimal if column.amounts else "."
        coded = cells.coded(values.tolist())
        values, _, symbol, _ = kinds.typed(*coded, name, column.kind, mark, column.date_format)
    if (bad := np.abs(values) > LARGEST).any():
        raise unusable(values[bad][0], int(bad.argmax()), repr(name))
    return in_training_units(name, column.amounts, symbol, values) if column.amounts else values
