"""Levels, words and columns that describe too few subjects to be in a model that keeps no rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from fbeta.data.encoding import NUMERIC, Column
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.findings import note
from fbeta.runtime.arrays import Array, Matrix
from fbeta.training.encode import Encoded


def _shared_features(X: Matrix, subjects: Subjects) -> Array:
    """Of sparse rows."""
    rows, features = X.nonzero()
    return subjects.take(rows).share(features.astype(np.int64), X.shape[1])


def _with_shared_words(column: Column, words: Matrix, subjects: Subjects) -> Column:
    kept = np.flatnonzero(_shared_features(words, subjects))
    weights = None if column.weights is None else column.weights[:, np.r_[kept, -1]]
    categories = tuple(column.categories[k] for k in kept)
    factors = tuple(column.factors[k] for k in kept)
    return replace(column, categories=categories, factors=factors, weights=weights)


def _with_shared_levels(
    column: Column, values: Array, subjects: Subjects, known: Collection[str]
) -> Column:
    """Some cells may be ``known`` to be shared."""
    levels, codes = column.categories + column.others, column.codes(values, False)
    shared = subjects.take(codes >= 0).share(codes[codes >= 0], len(levels))
    elsewhere = column.codes(np.array(list(known), object), False)
    shared[elsewhere[elsewhere >= 0]] = True
    kept, told = np.flatnonzero(shared), len(column.categories)
    column = replace(
        column,
        categories=tuple(levels[k] for k in kept[kept < told]),
        others=tuple(levels[k] for k in kept[kept >= told]),
        pooled=not shared.all(),
    )
    if len(column.spellings) > len(levels):
        cells = Column("", "category", categories=column.spellings, exact=True).codes(values, True)
        common = subjects.take(cells >= 0).share(cells[cells >= 0], len(column.spellings))
    else:
        common = column.codes(np.array(column.spellings, object), False) >= 0
    spellings = {cell for cell, is_kept in zip(column.spellings, common, strict=True) if is_kept}
    return replace(
        column,
        spellings=tuple(
            sorted({*spellings, *column.categories[:1], *set(known) & set(column.spellings)})
        ),
    )


def _shared(place: int, data: Encoded, subjects: Subjects) -> Column:
    column, table = data.schema.columns[place], cast(Table, data.table.X)
    values = table.columns[place][data.used]
    if column.kind in NUMERIC:
        return replace(column, fill=float(np.nanmedian(subjects.blurred(values))))
    if column.kind == "unused":
        return column
    if column.kind == "category":
        column = _with_shared_levels(column, values, subjects, table.levels.get(column.name, ()))
    elif sparse.issparse(data.X):
        words = data.X[data.used][:, np.equal(data.schema.owners, place)]
        column = _with_shared_words(column, words, subjects)
    else:
        column = _with_shared_words(column, column.tf_idf(values), subjects)
    if any(column.categories):
        return column
    note("rare levels", column.name)
    return Column(column.name, "unused")


def _without_rare_features(X: Matrix, used: Array, subjects: Subjects) -> Matrix:
    """A column that is 0 but for a few subjects would show their values in its weight or scale."""
    if sparse.issparse(X):
        shared = _shared_features(X[used], subjects)
        return X if shared[X.indices].all() else sparse.csr_array(X * shared)
    some = X[used[:: 1 + len(used) // 200]]
    likely = np.flatnonzero(np.count_nonzero(some, axis=0) <= len(some) // 4)
    rare = likely[~_shared_features(sparse.csr_array(X[:, likely][used]), subjects)]
    return X * ~np.isin(np.arange(X.shape[1]), rare) if X[:, rare].any() else X


def without_individuals(data: Encoded) -> Encoded:
    """The data encoded by what enough subjects share. Copies of a row have been merged by now."""
    schema, X, subjects = data.schema, data.X, data.subjects(True).take(data.used)
    if not schema.private and schema.columns:
        columns = tuple(_shared(place, data, subjects) for place in range(schema.width))
        if all(column.kind == "unused" for column in columns):
            raise InputError(
                f"no category or word is shared by {subjects.least} rows or groups, so a model "
                "would single them out: add rows, or use keep_rows=True"
            )
        pairs = zip(columns, schema.columns, strict=True)
        changed = any(new.categories != old.categories for new, old in pairs)
        schema = replace(schema, columns=columns)
        X = schema.matrix(data.table.X, training=True) if changed else X
        schema = schema.knowing_gaps(X)
    if not schema.encoding.keeps_missing:
        X = _without_rare_features(X, data.used, subjects)
    return data.encoded_as(replace(schema, private=True), X)
