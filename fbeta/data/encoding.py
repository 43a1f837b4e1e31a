"""Fitting an encoding to each column of a table, and turning the table into a matrix."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.random import default_rng
from scipy import sparse

from fbeta.data import cells, identifiers, kinds, words
from fbeta.data.amounts import Amounts, in_training_units
from fbeta.data.findings import note
from fbeta.data.identifiers import tells_apart
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.kernels.metrics import BaseMetric
from fbeta.kernels.scaling import Comparable, comparable
from fbeta.runtime import lazy, notices
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST, unusable

#: The kinds whose values are numbers. A date is given in seconds since 1970.
NUMERIC = ("number", "date")
_UNSEEN, _MISSING = -1, -2


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    ``kind`` is "number", "date", "category", "text" or "unused". Under `INDICATORS`, a missing
    number or date becomes ``fill``. Each of the ``categories`` gets an indicator, and a missing one
    counts as the first, which is the commonest. For text, ``categories`` is the vocabulary.
    """

    name: str
    kind: str
    fill: float = 0.0
    categories: tuple[str, ...] = ()
    #: Categories that training saw, but that were too rare for an indicator.
    others: tuple[str, ...] = ()
    #: Whether the categories were declared, so that different spellings are different categories.
    exact: bool = False
    date_format: str | None = None
    #: For text, each word's inverse document frequency. For a column beside text, its scale.
    factors: tuple[float, ...] = ()
    #: For text that becomes scores: a row for each class, of the words' weights and an intercept.
    weights: Array | None = field(default=None, compare=False)
    #: The spellings that training saw, unless ``exact``. An export lists them.
    spellings: tuple[str, ...] = field(default=(), compare=False)
    #: The version of `words.RULES` that splits the texts.
    word_rules: int = 1
    #: How the numbers were written in training, if that is known.
    amounts: Amounts | None = field(default=None, compare=False)
    #: Whether rare categories were dropped from the lists, so that an unseen one needs no notice.
    pooled: bool = False

    @property
    def reading(self) -> tuple[str, str | None]:
        """The kind for `kinds.typed`, and the decimal mark of numbers or the format of dates."""
        kind = self.kind if self.kind in NUMERIC else "levels" if self.exact else "words"
        return kind, self.amounts.decimal if self.amounts else self.date_format

    @lazy
    def _codes(self) -> dict[str, int]:
        return {"": _MISSING} | {level: k for k, level in enumerate(self.categories + self.others)}

    @lazy
    def _normalised_codes(self) -> dict[str, int]:
        """The codes by `level_key`, without the keys that several categories share."""
        counts = Counter(map(level_key, self._codes))
        codes = {level_key(level): code for level, code in self._codes.items()}
        return {"": _MISSING} | {key: code for key, code in codes.items() if counts[key] == 1}

    @lazy
    def _idf(self) -> Array:
        return np.array(self.factors)

    def tf_idf(self, values: Array) -> Matrix:
        return words.tf_idf(texts_of(values), self._codes, self._idf, self.word_rules)

    def rare_words(self, values: Array) -> Array:
        """Return each text's share of words outside the commonest twentieth of the vocabulary."""
        is_common = set(self.categories[: 1 + len(self.categories) // 20]).__contains__
        texts = map(words.RULES[self.word_rules].split, texts_of(values))
        shares = [sum(map(is_common, text)) / len(text) if text else np.nan for text in texts]
        return 1 - np.array(shares)

    def missing(self, values: Array) -> Array:
        return self.codes(values, False) == self._codes[""]

    def codes(self, values: Array, declared: bool) -> Array:
        """Return each value's index among the categories, or a negative code if it has none.

        If the values are ``declared`` categorical, as the column was, their spelling must match.
        """
        trained_on_bytes = any(level.startswith("b'") for level in self.categories[:2])

        def look_up(cell: str) -> int:
            if not self.exact:
                return self._codes.get(level_key(cell), _UNSEEN)
            if cell in self._codes or declared:
                return self._codes.get(cell, _UNSEEN)
            return self._normalised_codes.get(level_key(cell), _UNSEEN)

        def code(cell: str) -> int:
            for variant in type_variants(cell):
                if (found := look_up(variant)) != _UNSEEN:
                    return found
            return look_up(repr(cell.encode())) if trained_on_bytes else _UNSEEN

        return cells.each(code, texts_of(values), int)


class Encoding:
    """The one-hot encoding, with missing values filled in. Most kernels take this one."""

    keeps_missing = False
    #: Whether the matrix's columns are the rows' features.
    has_columns = True

    def outputs(self, column: Column) -> list[str]:
        """Name the features that a column becomes."""
        if column.kind in NUMERIC:
            return [column.name]
        return [f"{column.name}={category}" for category in column.categories]

    def levels(self, column: Column, codes: Array) -> Array:
        """Encode categories, given their codes."""
        return np.where(codes == _MISSING, 0, codes)[:, None] == np.arange(len(column.categories))

    def words(self, column: Column, values: Array) -> Matrix:
        """Encode texts."""
        return column.tf_idf(values)

    def beside_text(self, columns: Sequence[Column], table: Table) -> tuple[Column, ...]:
        """Scale the other columns to half of a text's norm, as sparse rows are not scaled later."""
        result = list(columns)
        others = [k for k, column in enumerate(columns) if column.kind not in ("text", "unused")]
        for k in others:
            spread = np.nanstd(table.columns[k]) if columns[k].kind in NUMERIC else 1.0
            scale = 0.5 / len(others) ** 0.5 / (spread or np.inf)
            result[k] = replace(columns[k], factors=(scale,))
        return tuple(result)

    def comparable(self, rows: Rows, kinds: Sequence[str] = ()) -> Rows:
        """Put the rows on a scale that does not depend on the kernel."""
        return comparable(rows)

    def copied(self, X: Matrix, rows: Array) -> Matrix:
        """Return the training matrix of these rows alone."""
        return as_float(X[rows])


class _Codes(Encoding):
    """The learned kernel's encoding, which keeps missing values.

    A category becomes its code, and "missing" is a level. A text becomes a linear score of its
    words for each class.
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
        """Give the words random weights, which are enough to find equal texts before training."""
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
    """For a precomputed kernel: a row holds its kernel values against all training rows."""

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
    """Yield the cell, and then its spellings in other types, such as 1, 1.0 and True."""
    yield cell
    whole = {"true": "1", "false": "0"}.get(cell.lower(), cell.removesuffix(".0"))
    if whole.removeprefix("-").isdecimal():
        yield from (whole, f"{whole}.0", {"1": "True", "0": "False"}.get(whole, whole))


@lru_cache(2**17)
def level_key(cell: str) -> str:
    """Normalise the spelling of a category. A missing value becomes ""."""
    if (cell := cell.strip()).lower() in cells.MISSING:
        return ""
    # Single letters are often codes in which the case matters.
    return cell if len(cell) == 1 and cell.isascii() else cells.key(cell).rstrip(".") or cell


def encode(columns: Sequence[Column], table: Table, training: bool, encoding: Encoding) -> Matrix:
    """Build the matrix for a table that has each of the ``columns`` under its name."""
    parts = list[Matrix]()
    filled = {}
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
            is_unseen = (codes == _UNSEEN) | (missing & encoding.keeps_missing)
            if is_unseen.any() and not (training or column.pooled):
                unseen = sorted({cell or "(missing)" for cell in set(map(str, values[is_unseen]))})
                notice(
                    f"column {column.name!r} has unseen categories, which count as none "
                    f"of those from training: {listing(unseen, 5)}",
                    "unseen",
                    column.name,
                )
        if not encoding.keeps_missing and missing.any():
            filled[column.name] = int(missing.sum())
    if filled:
        notice(
            f"filled {sum(filled.values())} missing value(s) in {listing(filled, 5)} with the "
            "training rows' median or commonest category"
        )
    if any(map(sparse.issparse, parts)):
        blocks = [sparse.csr_array(part.reshape(len(table), -1), dtype=float) for part in parts]
        return sparse.hstack(blocks, format="csr")
    return np.column_stack(parts).astype(float, copy=False)


def numbers(column: Column, values: Array, symbol: str = "") -> Array:
    """Return a column's values as floats, in the unit of training."""
    name = column.name
    if values.dtype.kind != "f":
        mark = column.amounts.decimal if column.amounts else "."
        coded = cells.coded(values.tolist())
        values, _, symbol, _ = kinds.typed(*coded, name, column.kind, mark, column.date_format)
    if (bad := np.abs(values) > LARGEST).any():
        raise unusable(values[bad][0], int(bad.argmax()), repr(name))
    return in_training_units(name, column.amounts, symbol, values) if column.amounts else values


#: The commonest categories get an indicator, and ten times as many do if the rarer ones predict y.
MAX_CATEGORIES = 50
_MAX_PREDICTIVE_CATEGORIES = 10 * MAX_CATEGORIES


def _left_out(name: str, finding: str) -> Column:
    note(finding, name)
    return Column(name, "unused")


def _with_indicators(column: Column, values: Array, y: Array, counts: Counter[str]) -> Column:
    """Move the categories that are too rare for an indicator to ``others``."""
    ranked = column.categories
    if len(ranked) <= MAX_CATEGORIES:
        return column
    codes = column.codes(values, column.exact)
    rarer = (codes >= MAX_CATEGORIES) & (codes < _MAX_PREDICTIVE_CATEGORIES)
    limit = _MAX_PREDICTIVE_CATEGORIES if tells_apart(codes[rarer], y[rarer]) else MAX_CATEGORIES
    kept = min(limit, sum(counts[level] > 1 for level in ranked) or limit)
    if kept < len(ranked):
        note("many categories", column.name, levels=len(ranked), kept=kept)
    return replace(column, categories=ranked[:kept], others=ranked[kept:])


def _fit_numbers(name: str, values: Array, y: Array, table: Table, encoding: Encoding) -> Column:
    known = np.isfinite(values)
    if not len(present := values[known]):
        return _left_out(name, "empty")
    median = float(np.median(present))
    if format := table.dates.get(name):
        return Column(name, "date", median, date_format=format)
    is_only_feature = len(table.names) == 1 and not identifiers.ID_NAME.fullmatch(name)
    if not (name in table.declared or is_only_feature):
        if identifiers.is_row_id(name, present, y[known]):
            return _left_out(name, "ids")
        if identifiers.is_person(name, values, y) or identifiers.is_code(present, y[known]):
            ids = cells.as_text([f"{value:.0f}" for value in values.tolist()])  # "nan" becomes "".
            if (column := _fit_categories(name, ids, y, table, encoding)).kind == "category":
                note("recurring ids", name)
            return column
    mark = "," if name in table.commas else "."
    amounts = Amounts(table.symbols.get(name, ""), float(np.abs(present).mean()), mark)
    return Column(name, "number", median, amounts=amounts)


def prose_columns(table: Table) -> list[str]:
    """Name the columns that look like free text."""
    return [
        name
        for name, values in zip(table.names, table.columns, strict=True)
        if values.dtype.kind == "O" and name not in table.declared
        if words.is_prose(sorted(set(values.tolist())))
    ]


def _fit_categories(name: str, values: Array, y: Array, table: Table, encoding: Encoding) -> Column:
    spelled = Counter(values.tolist()) | Counter(table.levels.get(name))
    exact = name in table.declared
    counts = Counter[str]()
    for cell, count in spelled.items():
        counts[cell if exact else level_key(cell)] += count
    if not any(counts):
        return _left_out(name, "empty")
    if not exact and words.is_prose(sorted(counts)):
        return _left_out(name, "prose")
    if not exact and not identifiers.recurs([count for level, count in counts.items() if level]):
        return _left_out(name, "names")
    levels = counts if encoding.keeps_missing else filter(None, counts)
    ranked = tuple(sorted(levels, key=lambda level: (-counts[level], level)))
    spellings = () if exact else tuple(sorted(spelled))
    column = Column(name, "category", categories=ranked, exact=exact, spellings=spellings)
    return column if encoding.keeps_missing else _with_indicators(column, values, y, counts)


def _fit_text(name: str, values: Array) -> Column:
    found, idf = words.vocabulary(texts_of(values))
    if not found:
        return _left_out(name, "empty")
    return Column(name, "text", categories=found, exact=True, factors=idf, word_rules=words.NEWEST)


def fit_columns(
    table: Table, classes: Array, encoding: Encoding, unread: Collection[str] = ()
) -> tuple[Column, ...]:
    """Decide how to encode each column. The ``unread`` ones are not used as features."""

    def fit(name: str, values: Array) -> Column:
        if name in unread:
            return Column(name, "unused")
        if name in table.texts:
            return _fit_text(name, values)
        fitter = _fit_numbers if values.dtype.kind == "f" else _fit_categories
        return fitter(name, values, classes, table, encoding)

    with notices.collected() as reasons:
        columns = tuple(map(fit, table.names, table.columns))
    if all(column.kind == "unused" for column in columns):
        raise InputError(
            f"no column can be used ({'; '.join(map(str, reasons[:3]))}): "
            "training needs numbers, or categories that recur"
        )
    notices.warn(*reasons)
    has_text = any(column.kind == "text" for column in columns)
    return encoding.beside_text(columns, table) if has_text else columns
