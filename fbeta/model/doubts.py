"""What in the caller's data looks like a mistake, before anything is trained."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbeta.data import neighbours
from fbeta.data.equality import occur_in
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.errors import FBetaWarning
from fbeta.model.prepare import Prepared
from fbeta.model.resolved import Resolved
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice, warn

_FAR_COMMONER = 0.75
#: In fewer rows a column can match the label by chance.
_LEAST_ROWS = 20
#: Limits on the search for interpolated rows.
_MOST_VALUES, _MOST_CLASSES = 2e7, 20
#: A fitted kernel has seen these rows if they hold this share of its own.
_SEEN = 0.1


def about_data(resolved: Resolved, given: Prepared, merged: Prepared) -> None:
    """Every doubt, of the rows before their twins were merged and after."""
    schema, X, labels, indicators = given.schema, given.X, given.labels, given.indicators
    about_labels(labels, indicators[given.used], resolved.config.pos_label is None)
    about_leaks(given)
    if schema.encoding.has_columns and not resolved.plain:
        about_rows(schema, X, labels, indicators, merged.used)
    seen = resolved.recipe.seen
    if (
        seen is not None
        and resolved.recipe.metric.parameters()
        and occur_in(seen, X).mean() > _SEEN
    ):
        warn(
            FBetaWarning(
                "the estimate may be too good, since the fitted kernel was learned on some of "
                "these rows: score the model on others"
            )
        )


def about_labels(labels: Labels, indicators: Array, guessed: bool) -> None:
    shares = indicators.mean(axis=0)
    if guessed and labels.kind == "binary" and shares[0] >= _FAR_COMMONER:
        notice(
            f"the positive class is taken to be {labels.named[0]!r}, although {shares[0]:.0%} of "
            "the rows have it: name the class to find with pos_label. Some of scikit-learn's "
            "wrappers renumber the labels, so give those a y in which 1 is that class"
        )
    for share, how in ((0, "never"), (1, "always")):
        if flat := [labels.titles[k] for k in np.flatnonzero(shares == share)]:
            notice(f"the label(s) {listing(flat)} {how} occur, so they are {how} predicted")


def about_leaks(data: Prepared) -> None:
    """Name the columns that are a label by another name."""
    if len(data.used) < _LEAST_ROWS:
        return
    sides = [side for side in data.indicators[data.used].T if min(side.sum(), (~side).sum()) >= 5]
    if not sides:
        return
    # A symptom may well mark one of several classes. A copy of the label marks them all.
    combined = set.intersection if data.labels.kind == "multiclass" else set.union
    for by_side, how in (
        (_copies(data, sides), "as a copy of it would"),
        (_telling_gaps(data, sides), "since it is missing for exactly one class"),
    ):
        if names := sorted(combined(*by_side)):
            notice(
                f"column {listing(names)} gives the label away, {how}: drop it (--ignore), "
                "unless new rows will have it before their label is known"
            )


def _copies(data: Prepared, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that have some value in exactly its rows."""
    X, rows, schema = data.X, data.used, data.schema
    if sparse.issparse(X):
        return [set()]
    step = 1 + len(rows) // 64
    some = X[rows[::step]]
    ordered = np.sort(some, axis=0)
    few = (ordered[1:] > ordered[:-1]).sum(axis=0) < max(2, data.indicators.shape[1])

    def marking(side: Array) -> set[str]:
        value = X[rows[side.argmax()]]
        agree = ((some == value) == side[::step, None]).all(axis=0)
        exact = (
            k for k in np.flatnonzero(few & agree) if np.array_equal(X[rows, k] == value[k], side)
        )
        return {schema.names[schema.owners[k]] for k in exact}

    return list(map(marking, sides))


def _telling_gaps(data: Prepared, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that are missing in exactly its rows, or exactly the others."""
    table, rows = data.table, data.used
    found: list[set[str]] = [set() for _ in sides]
    if isinstance(table, Table) or data.schema.encoding.keeps_missing:
        columns = table.columns if isinstance(table, Table) else table.T
        for name, column in zip(data.schema.names, columns, strict=True):
            gaps = column[rows] == "" if column.dtype.kind == "O" else np.isnan(column[rows])
            for names, side in zip(found, sides, strict=True) if gaps.any() else ():
                if (gaps == side).all() or (gaps != side).all():
                    names.add(name)
    return found


def about_rows(schema: Schema, X: Matrix, labels: Labels, indicators: Array, rows: Array) -> None:
    """Warn of a class that was filled up by interpolation."""
    numbers = np.flatnonzero(np.equal(schema.kinds, "number"))
    if sparse.issparse(X) or len(rows) * len(numbers) > _MOST_VALUES:
        return
    points = np.nan_to_num(X[np.ix_(rows, numbers)].astype(float))
    for name, members in list(zip(labels.titles, indicators[rows].T, strict=True))[:_MOST_CLASSES]:
        if share := neighbours.interpolated(points, members):
            warn(
                FBetaWarning(
                    f"the estimate may be far too good, since about {share:.0%} of the rows of "
                    f"class {name!r} lie exactly between two others, as SMOTE's do: train on the "
                    "real rows alone, since beta and the threshold do the job of oversampling"
                )
            )
