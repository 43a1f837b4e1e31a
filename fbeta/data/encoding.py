"""From a table with text and missing values to a matrix of numbers."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.random import default_rng
from scipy import sparse

from fbeta.data import cells, identifiers, kinds, words
from fbeta.data.findings import note
from fbeta.data.identifiers import tells_apart
from fbeta.data.kinds import Amounts, in_training_units
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.kernels.metrics import BaseMetric
from fbeta.kernels.scaling import Comparable, comparable
from fbeta.runtime import lazy, notices
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST, unusable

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
            forms = list(type_variants(cell))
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


def type_variants(cell: str) -> Iterator[str]:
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


#: The categories that get an indicator: the commonest, or more if those tell the classes apart.
MOST_CATEGORIES, _MOST_TELLING = 50, 500


def _with_indicators(column: Column, values: Array, classes: Array, counts: Counter[str]) -> Column:
    """With the rarer categories as ``others``."""
    ranked, most = column.categories, MOST_CATEGORIES
    if len(ranked) <= most:
        return column
    codes = column.codes(values, column.exact)
    rarer = (codes >= most) & (codes < _MOST_TELLING)
    most = _MOST_TELLING if tells_apart(codes[rarer], classes[rarer]) else most
    told = min(most, sum(counts[level] > 1 for level in ranked) or most)
    if told < len(ranked):
        note("many categories", column.name, levels=len(ranked), kept=told)
    return replace(column, categories=ranked[:told], others=ranked[told:])


def _fit_numbers(
    name: str, values: Array, classes: Array, table: Table, encoding: Encoding
) -> Column:
    present, its_classes = values[known := np.isfinite(values)], classes[known]
    format = table.dates.get(name)
    only = len(table.names) == 1 and not identifiers.ID_NAME.fullmatch(name)
    certain = name in table.declared or format or only
    if not certain and identifiers.is_row_id(name, present, its_classes):
        note("ids", name)
        return Column(name, "unused")
    if not certain and (
        identifiers.is_person(name, values, classes) or identifiers.is_code(present, its_classes)
    ):
        ids = cells.as_text(["" if value != value else f"{value:.0f}" for value in values.tolist()])
        if (column := _fit_words(name, ids, classes, table, encoding)).kind == "category":
            note("recurring ids", name)
        return column
    middle = float(np.median(present))
    if format:
        return Column(name, "date", middle, date_format=format)
    mark = "," if name in table.commas else "."
    amounts = Amounts(table.symbols.get(name, ""), float(np.abs(present).mean()), mark)
    return Column(name, "number", middle, amounts=amounts)


def prose_columns(table: Table) -> list[str]:
    """Those that would be left out as free text."""
    return [
        name
        for name, values in zip(table.names, table.columns, strict=True)
        if values.dtype.kind == "O" and name not in table.declared
        if words.is_prose(sorted(set(values.tolist())))
    ]


def _fit_words(
    name: str, values: Array, classes: Array, table: Table, encoding: Encoding
) -> Column:
    spelled = Counter(values.tolist()) | Counter(table.levels.get(name))
    exact = name in table.declared
    counts = Counter[str]()
    for cell, count in spelled.items():
        counts[cell if exact else level_key(cell)] += count
    if fault := _fault(counts, exact):
        note(fault, name)
        return Column(name, "unused")
    levels = counts if encoding.keeps_missing else filter(None, counts)
    ranked = tuple(sorted(levels, key=lambda level: (-counts[level], level)))
    spellings = () if exact else tuple(sorted(spelled))
    column = Column(name, "category", categories=ranked, exact=exact, spellings=spellings)
    return column if encoding.keeps_missing else _with_indicators(column, values, classes, counts)


def _fault(counts: Counter[str], exact: bool) -> str:
    """The kind of finding for which words are no categories, or ""."""
    if not any(counts):
        return "empty"
    if not exact and words.is_prose(sorted(counts)):
        return "prose"
    recurring = identifiers.recurs([count for level, count in counts.items() if level])
    return "" if exact or recurring else "names"


def _fit_column(
    name: str, values: Array, classes: Array, table: Table, encoding: Encoding
) -> Column:
    if name in table.texts:
        found, rarity = words.vocabulary(texts_of(values))
        if found:
            return Column(
                name, "text", categories=found, exact=True, factors=rarity, word_rules=words.NEWEST
            )
    elif values.dtype.kind == "f":
        if np.isfinite(values).any():
            return _fit_numbers(name, values, classes, table, encoding)
    else:
        return _fit_words(name, values, classes, table, encoding)
    note("empty", name)
    return Column(name, "unused")


def fit_columns(
    table: Table, classes: Array, encoding: Encoding, unread: Collection[str] = ()
) -> tuple[Column, ...]:
    """Decide how to encode each column. Those that are ``unread`` are no features."""
    with notices.collected() as reasons:
        columns = tuple(
            Column(name, "unused")
            if name in unread
            else _fit_column(name, values, classes, table, encoding)
            for name, values in zip(table.names, table.columns, strict=True)
        )
    if all(column.kind == "unused" for column in columns):
        raise InputError(
            f"no column can be used ({'; '.join(map(str, reasons[:3]))}): "
            "training needs numbers, or categories that recur"
        )
    notices.warn(*reasons)
    has_text = any(column.kind == "text" for column in columns)
    return encoding.beside_text(columns, table) if has_text else columns
