"""What a model remembers of its training rows, to explain its answers and to notice drift."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.duplicates import Sketch
from fbeta.data.schema import Schema
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.model.drift import Summary, summarise
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.selection.units import Units

_TYPICAL, SUMMARISED = 96, 5000
_MOST_VALUES = 200_000


@dataclass(frozen=True, eq=False)
class Profile:
    #: A few rows, or averages of near ones, encoded but not scaled.
    typical: Matrix
    #: Of dense rows, for a linear machine that does not scale them.
    mean: Array
    #: By column. A function, since most models are never asked.
    summaries: Callable[[], dict[str, Summary]]
    sketch: Sketch
    #: For each machine, by column or word: the size of its effect, with the sign of its mean.
    relevances: Callable[[], list[dict[str, float]]] = list


def _spread(rows: Array, count: int) -> Array:
    """Evenly through the rows, which are sorted by their content."""
    return rows[np.unique(((np.arange(count) + 0.5) * len(rows) / count).astype(int))]


def _averaged(schema: Schema, rows: Rows, subjects: Subjects, count: int) -> Matrix:
    if sparse.issparse(rows.source):  # Such rows are compared with an empty one.
        return sparse.csr_array((1, rows.features))
    places = _spread(np.arange(len(rows)), 20 * count)
    X, subjects = as_float(rows.source[rows.index[places]]), subjects.take(places)
    Z = schema.encoding.comparable(Rows(X, np.arange(len(X))), schema.kinds).X
    members = subjects.nearest((Z * Z).sum(axis=1) - 2 * Z[_spread(np.arange(len(Z)), count)] @ Z.T)
    coded = np.equal(schema.kinds, "category") & schema.encoding.keeps_missing
    return subjects.averages(X, members, coded)


def profile_of(
    schema: Schema,
    given: Any,
    rows: Rows,
    units: Units,
    subjects: Subjects,
    clocks: Collection[str],
    sketch: Sketch,
) -> Profile:
    """``given`` is X before it was encoded as the source of ``rows``."""
    fitting = max(16, _MOST_VALUES // max(1, rows.width))
    count = min(_TYPICAL, fitting)
    if subjects.private:
        typical = _averaged(schema, rows, subjects, count)
    else:
        typical = as_float(rows.source[_spread(rows.index, count)])
    places = _spread(np.arange(len(rows)), min(SUMMARISED, 20 * fitting))
    some = rows.index[places]
    sample = given[some] if isinstance(given, Table) else rows.source[some]
    centred = rows.origin is None
    sums = (as_float(rows.source[rows.index[part]]).sum(axis=0) for part in rows.blocks())
    mean = np.empty(0) if centred else np.add.reduce(list(sums)) / len(rows)
    summaries = cache(
        partial(summarise, schema, sample, units.take(places), subjects.take(places), clocks)
    )
    return Profile(typical, mean, summaries, sketch)
