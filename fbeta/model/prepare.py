"""From the caller's data to the rows that are trained on. Nothing here knows the kernel."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fbeta.data.declared import declared_units
from fbeta.data.encoding import Encoding
from fbeta.data.labels import Labels, as_targets, as_weights, column_names
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema, as_input, fit_schema, origin_of
from fbeta.data.sketch import Sketch
from fbeta.data.suspects import Suspects
from fbeta.data.table import Table
from fbeta.data.twins import Twins
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.model.config import Config
from fbeta.model.profile import Profile, profile_of
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy

#: A fit holds about so many numbers for each column, however sparse the rows are.
_PER_COLUMN = 16


class Given(NamedTuple):
    """The arguments of ``fit``, as they came."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    times: Any = None


@dataclass(frozen=True, eq=False)
class Prepared:
    """``used`` numbers the caller's rows that are trained on; ``weight`` and ``units`` are theirs.

    The other fields are of all rows. ``table`` is X before it was encoded.
    """

    table: Table | Matrix
    X: Matrix
    schema: Schema
    labels: Labels
    indicators: Array
    declared: Units
    used: Array
    weight: Array
    units: Units
    twins: Twins

    @lazy
    def clocks(self) -> list[int]:
        return self.declared.clocks(self.X)

    @lazy
    def comparable(self) -> Rows:
        rows = Rows(self.X, np.sort(self.twins.rows))
        return self.schema.encoding.comparable(rows, self.schema.kinds)

    @property
    def classes(self) -> Array:
        """For each row in use, the number of its class or set of labels."""
        return self.twins.classes[self.twins.merged[0]]

    def merged(self, duplicates: str) -> "Prepared":
        """With each set of twins as one row, and the rows in the order of their content."""
        twins = Twins.of(self.comparable, self.classes, self.weight, self.units.ties())
        if duplicates == "auto":
            twins = twins.doubtful(self.comparable, None if self.labels.positive is None else 0)
        elif duplicates == "keep":
            twins = twins.apart()
        kept, weight = twins.merged
        units = twins.whole(self.declared, kept)
        merged = replace(self, used=twins.rows[kept], weight=weight, units=units, twins=twins)
        vars(merged)["comparable"] = self.comparable
        return merged

    @lazy
    def suspects(self) -> Suspects:
        rows = Rows(self.X, self.used, self.comparable.embed)
        twins = self.twins
        real = np.broadcast_to(twins.real, twins.rows.shape)[twins.merged[0]]
        return Suspects(self.schema, self.table, rows, real, twins.disputed)

    def profile(self, origin: Array | None) -> Profile | None:
        if not self.schema.encoding.has_columns:
            return None
        counted = self.twins.counted()
        rows = Rows(self.X, self.twins.rows[counted], origin=origin)
        units = self.declared.take(rows.index)
        if units.codes is None and len(counted) > len(self.twins.sizes):
            units = Units(self.twins.sets[counted])
        clocks = {self.schema.names[self.schema.owners[k]] for k in self.clocks}
        sketch = Sketch.of(Rows(self.X, self.twins.rows))
        return profile_of(self.schema, self.table, rows, units, clocks, sketch)


def prepare(
    given: Given, encoding: Encoding, config: Config, schema: Schema | None, labels: Labels | None
) -> Prepared:
    """The data, checked and encoded: by a ``schema`` and ``labels`` that are known, if they are."""
    unread = {given.groups} if isinstance(given.groups, str) else set()
    table = (
        schema.checked(given.X)
        if schema
        else as_input(given.X, encoding.keeps_missing, unread, config.texts)
    )
    width = table.shape[1]
    memory.require(_PER_COLUMN * width, f"X, with {width:,} columns,", "drop those that are empty")
    weight = as_weights(given.sample_weight, table.shape[0])
    y = (labels.targets if labels else as_targets)(given.y, len(weight))
    used = np.flatnonzero(weight)
    if labels and len(np.unique(labels.indicators(y)[used])) < 2:
        raise InputError("y has only one class: pass the rows that the model was trained on")
    labels = labels or Labels.of(y, weight, config.pos_label, column_names(given.y))
    if schema:
        X = schema.matrix(table, training=True)
        table = schema.ordered(table)
    else:
        schema, X = fit_schema(table, used, origin_of(given.X), encoding, unread)
    indicators = labels.indicators(y)
    declared = declared_units(given.X, len(y), *given[3:])
    classes = indicators[used]
    if classes.shape[1] > 1:
        classes = np.unique(classes, axis=0, return_inverse=True)[1]
    alone = Twins(used, np.arange(len(used)), classes.ravel().astype(int), weight[used])
    units = declared.take(used)
    return Prepared(
        table, X, schema, labels, indicators, declared, used, weight[used], units, alone
    )
