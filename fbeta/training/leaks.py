"""What in the caller's data looks like a mistake, before anything is trained."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbeta.data.equality import occur_in
from fbeta.data.labels import Labels
from fbeta.data.table import Table
from fbeta.findings import note
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.training.encode import Encoded
from fbeta.training.settle import Method
from fbeta.units import neighbours

_FAR_COMMONER = 0.75
#: In fewer rows a column can match the label by chance.
_LEAST_ROWS = 20
#: Limits on the search for interpolated rows.
_MOST_VALUES, _MOST_CLASSES = 2e7, 20
#: A fitted kernel has seen these rows if they hold this share of its own.
_SEEN = 0.1


def note_mistakes(data: Encoded, method: Method) -> None:
    table = data.table
    _note_labels(table.labels, table.indicators[table.used], method.config.pos_label is None)
    _note_leaks(data)
    if data.schema.encoding.has_columns and not method.plain:
        _note_interpolation(data)
    seen, metric = method.recipe.seen, method.recipe.metric
    if seen is not None and metric.parameters() and occur_in(seen, data.X).mean() > _SEEN:
        note("seen by the kernel")


def _note_labels(labels: Labels, indicators: Array, guessed: bool) -> None:
    shares = indicators.mean(axis=0)
    if guessed and labels.kind == "binary" and shares[0] >= _FAR_COMMONER:
        note("common positive", label=repr(labels.named[0]), share=float(shares[0]))
    for share, how in ((0, "never"), (1, "always")):
        if flat := [labels.titles[k] for k in np.flatnonzero(shares == share)]:
            note("constant labels", labels=listing(flat), how=how)


def _note_leaks(data: Encoded) -> None:
    """Name the columns that are a label by another name."""
    if len(data.table.used) < _LEAST_ROWS:
        return
    sides = [
        side
        for side in data.table.indicators[data.table.used].T
        if min(side.sum(), (~side).sum()) >= 5
    ]
    if not sides:
        return
    # A symptom may well mark one of several classes. A copy of the label marks them all.
    combined = set.intersection if data.table.labels.kind == "multiclass" else set.union
    for kind, find in (("copy of the label", _copies), ("telling gaps", _telling_gaps)):
        if names := sorted(combined(*find(data, sides))):
            note(kind, *names)


def _copies(data: Encoded, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that have some value in exactly its rows."""
    X, rows, schema = data.X, data.table.used, data.schema
    if sparse.issparse(X):
        return [set()]
    step = 1 + len(rows) // 64
    some = X[rows[::step]]
    ordered = np.sort(some, axis=0)
    few = (ordered[1:] > ordered[:-1]).sum(axis=0) < max(2, data.table.indicators.shape[1])

    def marking(side: Array) -> set[str]:
        value = X[rows[side.argmax()]]
        agree = ((some == value) == side[::step, None]).all(axis=0)
        exact = (
            k for k in np.flatnonzero(few & agree) if np.array_equal(X[rows, k] == value[k], side)
        )
        return {schema.names[schema.owners[k]] for k in exact}

    return list(map(marking, sides))


def _telling_gaps(data: Encoded, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that are missing in exactly its rows, or exactly the others."""
    table, rows = data.table.X, data.table.used
    found: list[set[str]] = [set() for _ in sides]
    if isinstance(table, Table) or data.schema.encoding.keeps_missing:
        columns = table.columns if isinstance(table, Table) else table.T
        for name, column in zip(data.schema.names, columns, strict=True):
            gaps = column[rows] == "" if column.dtype.kind == "O" else np.isnan(column[rows])
            for names, side in zip(found, sides, strict=True) if gaps.any() else ():
                if (gaps == side).all() or (gaps != side).all():
                    names.add(name)
    return found


def _note_interpolation(data: Encoded) -> None:
    """Of a class that was filled up by rows between its own."""
    numbers = np.flatnonzero(np.equal(data.schema.kinds, "number"))
    if sparse.issparse(data.X) or len(data.used) * len(numbers) > _MOST_VALUES:
        return
    points = np.nan_to_num(data.X[np.ix_(data.used, numbers)].astype(float))
    for name, members in list(zip(data.table.labels.titles, data.indicators.T, strict=True))[
        :_MOST_CLASSES
    ]:
        if share := neighbours.interpolated(points, members):
            note("interpolated", label=repr(name), share=float(share))
