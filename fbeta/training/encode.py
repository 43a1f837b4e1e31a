"""From the caller's rows to the matrix that is trained on."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.data.matrices import as_matrix
from fbeta.data.rows import Rows
from fbeta.data.schema import Schema, fit_schema
from fbeta.data.sketch import Sketch
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.predict.profile import Profile, profile_of
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.training.settle import Method
from fbeta.training.table import Labelled
from fbeta.units.duplicates import Twins
from fbeta.units.proposals import Change, Proposals
from fbeta.units.units import Units


@dataclass(frozen=True, eq=False)
class Encoded:
    """X has all of the ``table``'s rows. ``used`` numbers those that are trained on.

    ``weight`` and ``units`` are theirs.
    """

    table: Labelled
    schema: Schema
    X: Matrix
    used: Array
    weight: Array
    units: Units
    twins: Twins
    #: For each row in use, a number that it shares with its equals, if those were sought.
    equals: Array | None = None
    #: The same rows before what describes too few subjects was taken out.
    whole: "Encoded | None" = None

    @classmethod
    def of(cls, table: Labelled, schema: Schema, X: Matrix) -> "Encoded":
        """With each row that has weight on its own."""
        weight = table.weight[used := table.used]
        alone = Twins(used, np.arange(len(used)), table.classes, weight)
        return cls(table, schema, X, used, weight, table.units.take(used), alone)

    def encoded_as(self, schema: Schema, X: Matrix) -> "Encoded":
        return replace(self, schema=schema, X=X, whole=self)

    def subjects(self, private: bool) -> Subjects:
        """Of all of the table's rows."""
        return self.table.units.subjects(self.used, private)

    @lazy
    def clocks(self) -> list[int]:
        """The features whose values new rows will not share: times, and an array's groups."""
        unread = [] if self.schema.columns else map(self.schema.names.index, self.table.unread)
        return [*self.table.units.clocks(self.X), *unread]

    @lazy
    def comparable(self) -> Rows:
        rows = Rows(self.X, self.table.used)
        return self.schema.encoding.comparable(rows, self.schema.kinds)

    @property
    def classes(self) -> Array:
        """For each row in use, the number of its class or set of labels."""
        return self.twins.classes[self.twins.merged[0]]

    @property
    def indicators(self) -> Array:
        """Of the rows in use."""
        return self.table.indicators[self.used]

    def merge_duplicates(self, duplicates: str) -> "Encoded":
        """With each set of twins as one row, and the rows in the order of their content."""
        twins = equal = Twins.of(self.comparable, self.classes, self.weight, self.units.sort_keys())
        if duplicates == "auto":
            two_classes = self.table.labels.positive is not None
            twins = twins.possible_copies(self.comparable, 0 if two_classes else None)
        elif duplicates == "keep":
            twins = twins.apart()
        kept, weight = twins.merged
        units, used = twins.units_at(self.table.units, kept), twins.rows[kept]
        merged = Encoded(
            self.table, self.schema, self.X, used, weight, units, twins, equal.sets[kept]
        )
        vars(merged)["comparable"] = self.comparable
        return merged

    @lazy
    def proposals(self) -> Proposals:
        if self.whole:
            return self.whole.proposals
        rows, twins = Rows(self.X, self.used, self.comparable.embed), self.twins
        real = np.broadcast_to(twins.real, twins.rows.shape)[twins.merged[0]]
        return Proposals(self.schema, self.table.X, rows, self.classes, real, twins.disputed)

    def profile(self, origin: Array | None) -> Profile | None:
        if not self.schema.encoding.has_columns:
            return None
        counted = self.twins.counted()
        rows = Rows(self.X, self.twins.rows[counted], origin=origin)
        units = self.table.units.take(rows.index)
        if units.codes is None and len(counted) > len(self.twins.sizes):
            units = Units(self.twins.sets[counted])
        subjects = units.subjects(np.arange(len(rows)), self.schema.private)
        clocks = {self.schema.names[self.schema.owners[k]] for k in self.clocks}
        sketch = Sketch.of(Rows(self.X, self.twins.rows), self.schema.private)
        return profile_of(self.schema, self.table.X, rows, units, subjects, clocks, sketch)


def encode(table: Labelled, method: Method) -> Encoded:
    """By the schema of a fitted kernel, or else by one that is fitted here."""
    schema, encoding = method.recipe.schema, method.recipe.metric.encoding
    used, source = table.used, table.X
    if schema:
        X, source = schema.matrix(source, training=True), schema.ordered(source)
    else:
        if isinstance(source, Table):
            source = replace(source, texts=method.texts)
        elif not encoding.keeps_missing:
            source = as_matrix(source)
        schema, X = fit_schema(source, used, table.classes, table.origin, encoding, table.unread)
    return Encoded.of(replace(table, X=source), schema, X)


def declaring(data: Encoded, change: Change, method: Method) -> Encoded:
    """The same rows in other units. New groups may take columns and levels away."""
    table, whole = data.table.declaring(change), data.whole or data
    if change.groups is not None:
        return encode(table, method)
    return Encoded.of(table, whole.schema, whole.X)
