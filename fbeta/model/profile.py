"""What a model remembers of its training rows, to explain its answers and to notice drift."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.schema import Schema
from fbeta.data.sketch import Sketch
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.model.drift import Summary, summarise
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.selection.units import Units

_MAX_TYPICAL_ROWS = 96
#: Wide data have fewer typical rows, so that these hold about this many values.
_MAX_TYPICAL_VALUES = 200_000
#: The columns are summarised for drift from a sample of this many rows.
SUMMARISED = 5000


@dataclass(frozen=True, eq=False)
class Profile:
    #: A few training rows, or averages of neighbouring ones. They are encoded but not scaled.
    typical: Matrix
    #: The mean row, for a linear machine on dense rows that are not scaled. Otherwise it is empty.
    mean: Array
    #: Gives each column's summary. It is computed on demand, since most models never need it.
    summaries: Callable[[], dict[str, Summary]]
    sketch: Sketch
    #: Gives, for each machine, the size of each column's or word's effect, signed as its mean is.
    relevances: Callable[[], list[dict[str, float]]] = list


def _spread(rows: Array, count: int) -> Array:
    """Pick evenly spaced rows. They are sorted by content, so the order of X does not matter."""
    return rows[np.unique(((np.arange(count) + 0.5) * len(rows) / count).astype(int))]


def _averaged(schema: Schema, rows: Rows, subjects: Subjects, count: int) -> Matrix:
    """Return typical rows that reveal nobody: each is the average of neighbouring subjects."""
    if sparse.issparse(rows.source):  # The baseline of sparse rows is an empty row.
        return sparse.csr_array((1, rows.features))
    places = _spread(np.arange(len(rows)), 20 * count)
    X, subjects = as_float(rows.source[rows.index[places]]), subjects.take(places)
    Z = schema.encoding.comparable(Rows(X, np.arange(len(X))), schema.kinds).X
    seeds = Z[_spread(np.arange(len(Z)), count)]
    members = subjects.nearest((Z * Z).sum(axis=1) - 2 * seeds @ Z.T)
    coded = np.equal(schema.kinds, "category") & schema.encoding.keeps_missing
    return subjects.averages(X, members, coded)


def profile_of(
    schema: Schema,
    given: Any,
    rows: Rows,
    units: Units,
    subjects: Subjects,
    time_columns: Collection[str],
    sketch: Sketch,
) -> Profile:
    """Profile the training rows. ``given`` is X before it was encoded as ``rows.source``."""
    affordable = max(16, _MAX_TYPICAL_VALUES // max(1, rows.width))
    count = min(_MAX_TYPICAL_ROWS, affordable)
    if subjects.private:
        typical = _averaged(schema, rows, subjects, count)
    else:
        typical = as_float(rows.source[_spread(rows.index, count)])
    places = _spread(np.arange(len(rows)), min(SUMMARISED, 20 * affordable))
    some = rows.index[places]
    sample = given[some] if isinstance(given, Table) else rows.source[some]
    centred = rows.origin is None
    sums = (as_float(rows.source[rows.index[part]]).sum(axis=0) for part in rows.blocks())
    mean = np.empty(0) if centred else np.add.reduce(list(sums)) / len(rows)
    units, subjects = units.take(places), subjects.take(places)
    summaries = cache(partial(summarise, schema, sample, units, subjects, time_columns))
    return Profile(typical, mean, summaries, sketch)
