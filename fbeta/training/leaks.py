"""What in the caller's data looks like a mistake, before anything is trained."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbeta.data.labels import Labels
from fbeta.data.rows import Rows
from fbeta.data.table import Table
from fbeta.findings import note
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.training.encode import Encoded
from fbeta.training.settle import Method

_FAR_COMMONER = 0.75
#: In fewer rows a column can match the label by chance.
_LEAST_ROWS = 20
#: A column that gives the label away may be wrong for this share of the rarer class, or one row.
_EXCEPTIONS = 0.02
#: A fitted kernel has seen these rows if this share of them are its own.
_SEEN = 0.1


def note_mistakes(data: Encoded, method: Method) -> None:
    table = data.table
    _note_labels(table.labels, table.indicators[table.used], method.config.pos_label is None)
    _note_leaks(data)
    sketch, metric = method.recipe.sketch, method.recipe.metric
    if sketch and metric.parameters() and sketch.overlap(Rows(data.X, data.used)) > _SEEN:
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
    """For each class, the columns that have one value in just its rows, or just the others."""
    X, rows, schema = data.X, data.table.used, data.schema
    if sparse.issparse(X) or not schema.encoding.has_columns:
        return [set()]

    def marking(side: Array) -> set[str]:
        allowed = max(_EXCEPTIONS * min(side.sum(), (~side).sum()), side.sum() >= _LEAST_ROWS)
        found = set()
        for marked in (side, ~side):
            own, other = (X[part[:: 1 + len(part) // 32]] for part in (rows[marked], rows[~marked]))
            value = np.sort(own, axis=0)[len(own) // 2]
            likely = np.minimum((own == value).mean(axis=0), (other != value).mean(axis=0)) > 0.8
            for k in np.flatnonzero(likely):
                if np.count_nonzero((X[rows, k] == value[k]) != marked) <= allowed:
                    found.add(schema.names[schema.owners[k]])
        return found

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
