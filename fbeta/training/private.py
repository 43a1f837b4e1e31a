"""Remove what a model must not reveal: people, and any level, word or value of too few subjects."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from fbeta.data.encoding import NUMERIC, Column
from fbeta.data.findings import Finding, finding, note
from fbeta.data.identifiers import groups_by, is_person
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.model.model import Model
from fbeta.runtime.arrays import Array, Matrix, blocks, stacked
from fbeta.runtime.checks import listing
from fbeta.selection.outlook import Outlook
from fbeta.training.encode import EncodedData, LabelledData
from fbeta.training.proposals import Declaration
from fbeta.training.settle import Settings


def without_people(
    table: LabelledData, settings: Settings
) -> tuple[LabelledData, list[Declaration]]:
    """Turn the columns that identify people into groups, unless rows are kept."""
    if settings.keeps_rows or not isinstance(X := table.X, Table):
        return table, []
    used, declared = table.used, list[Declaration]()
    for name, values in zip(X.names, X.columns, strict=True):
        is_exempt = name in {*table.unread, *settings.texts, *X.dates}
        if is_exempt or not is_person(name, values[used], table.classes):
            continue
        groups = groups_by(values)
        people = Declaration((name,), groups=groups, people=True)
        grouped = table.declaring(people)
        largest = np.bincount(groups).max()
        # Chains through other groups can link most rows, and then nothing could be left out.
        linked = np.bincount(Subjects.of(grouped.units, used, True).numbers(len(X))).max()
        if largest > 1 and linked <= max(largest, len(X) / 2) and not settings.single_rows:
            table = grouped
            declared.append(people)
        else:
            table = replace(table, unread=grouped.unread)
            note("people", name)
    if table.unread >= set(X.names):
        raise InputError(
            f"the only columns, {listing(X.names)}, identify people: add others, or use "
            "keep_rows=True"
        )
    return table, declared


def finding_of_people(people: Declaration, model: Model) -> Finding:
    """Report the F-beta that an offset for each person would reach, for people who come again."""
    gains = []
    for binary in model.by_row().binaries:
        rows, outlook = binary.left_out(), binary.outlook
        groups, p = np.asarray(people.groups)[rows.rows], outlook.probability(rows.values)
        # These are sums over each person's other rows, as for any offset.
        r, h = (np.bincount(groups, x)[groups] - x for x in (rows.positive - p, p - p * p))
        known = replace(rows, values=outlook.sigmoid.logits(rows.values) + r / (h + 1))
        gains.append(Outlook(known, model.beta).expected_fbeta() - outlook.expected_fbeta())
    after = model.estimate().fbeta
    before = min(1.0, after + max(0.0, float(np.mean(gains))))
    return finding("subjects", *people.columns, before=before, after=after, routed=False)


def _shared_features(X: Matrix, subjects: Subjects) -> Array:
    """Mask the columns of a sparse matrix that are non-zero for enough subjects."""
    X = sparse.csr_array(X)
    rows, stored = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), X.data != 0
    return subjects.take(rows[stored]).share(X.indices[stored], X.shape[1])


def _with_shared_words(column: Column, words: Matrix, subjects: Subjects) -> Column:
    kept = np.flatnonzero(_shared_features(words, subjects))
    weights = None if column.weights is None else column.weights[:, np.r_[kept, -1]]
    categories = tuple(column.categories[k] for k in kept)
    factors = tuple(column.factors[k] for k in kept)
    return replace(column, categories=categories, factors=factors, weights=weights)


def _with_shared_levels(
    column: Column, values: Array, subjects: Subjects, known: Collection[str]
) -> Column:
    """Keep the levels and spellings that enough subjects have, or are ``known`` to have."""
    levels, codes = column.categories + column.others, column.codes(values, False)
    shared = subjects.take(codes >= 0).share(codes[codes >= 0], len(levels))
    elsewhere = column.codes(np.array(list(known), object), False)
    shared[elsewhere[elsewhere >= 0]] = True
    kept, distinct = np.flatnonzero(shared), len(column.categories)
    column = replace(
        column,
        categories=tuple(levels[k] for k in kept[kept < distinct]),
        others=tuple(levels[k] for k in kept[kept >= distinct]),
        pooled=not shared.all(),
    )
    if len(column.spellings) > len(levels):
        cells = Column("", "category", categories=column.spellings, exact=True).codes(values, True)
        common = subjects.take(cells >= 0).share(cells[cells >= 0], len(column.spellings))
    else:
        common = column.codes(np.array(column.spellings, object), False) >= 0
    spellings = {cell for cell, is_kept in zip(column.spellings, common, strict=True) if is_kept}
    spellings |= {*column.categories[:1], *set(known) & set(column.spellings)}
    return replace(column, spellings=tuple(sorted(spellings)))


def _shared_column(place: int, values: Array, data: EncodedData, subjects: Subjects) -> Column:
    """Restrict a column to what is shared. ``values`` are of the rows in use, numbers blurred."""
    column, table = data.schema.columns[place], cast(Table, data.table.X)
    if column.kind in NUMERIC:
        amounts = column.amounts and column.amounts._replace(size=float(np.nanmean(abs(values))))
        return replace(column, fill=float(np.nanmedian(values)), amounts=amounts)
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


def _may_have_exceptions(X: Matrix, subjects: Subjects) -> Array:
    """Screen a CSC matrix in parts, to save memory. Strides spread the common words evenly."""
    flagged, parts = np.empty(X.shape[1], bool), min(len(list(blocks(X.nnz + 1, 1))), X.shape[1])
    for first in range(parts):
        flagged[first::parts] = subjects.may_have_exceptions(X[:, first::parts])
    return flagged


def _without_exceptions(data: EncodedData, subjects: Subjects) -> Matrix:
    """Replace exceptional values before the fit, so that no scale, weight or mean shows them."""
    X, duplicates = data.X, data.duplicates
    numeric = np.isin(data.schema.kinds, NUMERIC)
    if sparse.issparse(X):
        shared = _shared_features(X[data.used], subjects)
        kept = X.data * shared[X.indices]
        X = sparse.csr_array((kept, X.indices.copy(), X.indptr.copy()), X.shape)
        X.eliminate_zeros()
        old = X[data.used].tocsc()
        new = old.copy()
        for k in np.flatnonzero(numeric & _may_have_exceptions(old, subjects)):
            own = slice(*new.indptr[k : k + 2])
            new.data[own] = subjects.take(new.indices[own]).without_exceptions(new.data[own])
    else:
        old, new = X[data.used], X[data.used]
        # In a refit, an indicator may be rare too.
        for k in np.flatnonzero(numeric | (not data.schema.encoding.keeps_missing)):
            new[:, k] = subjects.without_exceptions(old[:, k])
    if not (moved := (abs(new - old) > 0).sum(axis=1) > 0).any():
        return X
    # A merged copy follows the row that stands for it.
    places = np.arange(len(data.used))
    originals, source = np.empty(len(duplicates.sizes), int), np.full(X.shape[0], -1)
    originals[duplicates.sets[duplicates.merged[0]]] = places
    source[duplicates.rows] = originals[duplicates.sets]
    source[data.used] = places
    replaced = (source >= 0) & moved[source]
    order = np.where(replaced, X.shape[0] + np.cumsum(replaced) - 1, np.arange(X.shape[0]))
    new = new[source[replaced]]
    del old  # It is as large as X, of which two more copies follow.
    return stacked([X, new])[order]


def without_individuals(data: EncodedData) -> EncodedData:
    """Encode the data again by what enough subjects share. Copies must be merged already."""
    schema, X, subjects = data.schema, data.X, data.subjects(True).take(data.used)
    if not schema.private and schema.columns:
        table = cast(Table, data.table.X)[data.used]
        shown = tuple(
            subjects.blurred(values) if column.kind in NUMERIC else values
            for column, values in zip(schema.columns, table.columns, strict=True)
        )
        columns = tuple(_shared_column(k, values, data, subjects) for k, values in enumerate(shown))
        if all(column.kind == "unused" for column in columns):
            raise InputError(
                f"no category or word is shared by {subjects.least} rows or groups, so a model "
                "would single them out: add rows, or use keep_rows=True"
            )
        pairs = zip(columns, schema.columns, strict=True)
        changed = any(new.categories != old.categories for new, old in pairs)
        schema = replace(schema, columns=columns)
        if schema.has_text:
            columns = schema.encoding.beside_text(columns, replace(table, columns=shown))
            schema = replace(schema, columns=columns)
        if changed or not schema.encoding.keeps_missing:  # The old fill may be one row's value.
            X = schema.matrix(data.table.X, training=True)
        schema = schema.with_complete_features(X)
    data = data.encoded_as(replace(schema, private=True), X)
    return replace(data, X=_without_exceptions(data, subjects))
