"""Deciding from the training rows how each column is encoded."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fbeta.data import cells, identifiers, words
from fbeta.data.amounts import Amounts
from fbeta.data.association import tells_apart
from fbeta.data.encoding import Column, Encoding, level_key, texts_of
from fbeta.data.findings import note
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array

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
