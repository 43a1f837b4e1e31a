"""Check the caller's rows and labels, and encode them as the matrix that is trained on."""

from dataclasses import dataclass, field, replace

import numpy as np

from fbeta.data.duplicates import Duplicates
from fbeta.data.encoding import encoding_for
from fbeta.data.labels import (
    Given,
    Labels,
    as_targets,
    column_names,
    declared_units,
    in_time,
    without_class_weights,
)
from fbeta.data.schema import Schema, as_input, fit_schema, origin_of
from fbeta.data.sketch import Sketch
from fbeta.data.subjects import Subjects
from fbeta.data.table import Origin, Table
from fbeta.errors import InputError
from fbeta.model.config import Config, Fitted, Recipe, is_auto
from fbeta.model.profile import Profile, profile_of
from fbeta.runtime import lazy, memory
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.runtime.validation import as_matrix, as_weights
from fbeta.selection.units import Units
from fbeta.training.proposals import Declaration, Proposals

#: A fit needs this much memory for each column, however sparse the rows are.
_VALUES_PER_COLUMN = 16


@dataclass(frozen=True, eq=False)
class LabelledData:
    """The caller's rows, checked but not yet encoded."""

    X: Table | Matrix
    origin: Origin
    #: The columns that are not features, such as those that give the groups.
    unread: frozenset[str]
    labels: Labels
    #: A boolean column for each two-class problem.
    indicators: Array
    weight: Array
    #: The declared units, and any that were found since.
    units: Units
    #: Each row's class weight, which counts in training but not in the estimate.
    class_weight: Array
    #: Pairs of a row that was dropped as a rounded copy, and its original.
    copies: Array = field(default_factory=lambda: np.empty((0, 2), int))

    @property
    def used(self) -> Array:
        return np.flatnonzero(self.weight)

    def without(self, rows: Array) -> "LabelledData":
        weight = self.weight.copy()
        weight[rows] = 0
        return replace(self, weight=weight)

    @lazy
    def classes(self) -> Array:
        """For each row in use, the number of its class or set of labels."""
        classes = self.indicators[self.used]
        if classes.shape[1] > 1:
            classes = np.unique(classes, axis=0, return_inverse=True)[1]
        return classes.ravel().astype(int)

    def declaring(self, found: Declaration) -> "LabelledData":
        """Add times or groups to the units. A column that gives groups stops being a feature."""
        if found.times is not None:
            return replace(self, units=in_time(found.times, self.units, found.dated))
        assert found.groups is not None
        unread = self.unread | {*found.columns}
        # The subjects of each level were counted by the old groups, so those counts are void.
        X = replace(self.X, levels={}) if isinstance(self.X, Table) else self.X
        return replace(self, X=X, units=self.units.joined(found.groups), unread=unread)


def named_texts(config: Config) -> list[str]:
    if config.text is None or is_auto(config.text):
        return []
    given = [config.text] if isinstance(config.text, str) else config.text
    if not isinstance(given, list | tuple):
        raise InputError(f"text must be a list of the names of columns, not {given!r}")
    return [*map(str, given)]


def read_table(given: Given, config: Config, labels: Labels | None = None) -> LabelledData:
    """Check the input. A fitted kernel dictates the columns, and a refit the ``labels`` too."""
    unread = frozenset({given.groups} if isinstance(given.groups, str) else ())
    schema: Schema | None = config.kernel.schema if isinstance(config.kernel, Fitted) else None
    X = schema.checked(given.X) if schema else as_input(given.X, True, unread, named_texts(config))
    width = X.shape[1]
    memory.require(
        _VALUES_PER_COLUMN * width, f"X, with {width:,} columns,", "drop those that are empty"
    )
    weight = as_weights(given.sample_weight, X.shape[0])
    y = (labels.targets if labels else as_targets)(given.y, len(weight))
    if labels and len(np.unique(labels.indicators(y)[weight > 0])) < 2:
        raise InputError("y has only one class: pass the rows that the model was trained on")
    labels = labels or Labels.of(y, weight, config.pos_label, column_names(given.y))
    units = declared_units(given.X, len(y), given.groups, given.times)
    weight, class_weight = without_class_weights(weight, indicators := labels.indicators(y))
    return LabelledData(
        X, origin_of(given.X), unread, labels, indicators, weight, units, class_weight
    )


@dataclass(frozen=True, eq=False)
class EncodedData:
    """X encodes all of the ``table``'s rows, and ``used`` numbers those that are trained on.

    ``weight`` and ``units`` have one entry for each row in use.
    """

    table: LabelledData
    schema: Schema
    X: Matrix
    used: Array
    weight: Array
    units: Units
    duplicates: Duplicates
    #: For each row in use, the number of its set of equal rows, if duplicates were sought.
    equal_sets: Array | None = None
    #: The same rows before the levels and values of too few subjects were removed.
    unredacted: "EncodedData | None" = None

    @classmethod
    def of(cls, table: LabelledData, schema: Schema, X: Matrix) -> "EncodedData":
        """Use every row that has weight, without merging any."""
        weight = table.weight[used := table.used]
        alone = Duplicates(used, np.arange(len(used)), table.classes, weight)
        return cls(table, schema, X, used, weight, table.units.take(used), alone)

    def encoded_as(self, schema: Schema, X: Matrix) -> "EncodedData":
        return replace(self, schema=schema, X=X, unredacted=self)

    def with_table(self, table: LabelledData) -> "EncodedData":
        """Reuse the encoded rows for a table that differs only in its units or weights."""
        data = self.unredacted or self
        return EncodedData.of(table, data.schema, data.X)

    def subjects(self, private: bool) -> Subjects:
        """Return the subjects of all of the table's rows."""
        return Subjects.of(self.table.units, self.used, private)

    @lazy
    def clocks(self) -> list[int]:
        """The features whose values new rows will not share: times, and an array's groups."""
        unread = [] if self.schema.columns else map(self.schema.names.index, self.table.unread)
        return [*self.table.units.clocks(self.X), *unread]

    @lazy
    def comparable(self) -> Rows:
        """The rows on a standard scale, on which duplicates and clusters are sought."""
        rows = Rows(self.X, self.table.used)
        return self.schema.encoding.comparable(rows, self.schema.kinds)

    @property
    def classes(self) -> Array:
        """For each row in use, the number of its class or set of labels."""
        return self.duplicates.classes[self.duplicates.merged[0]]

    @property
    def indicators(self) -> Array:
        """The table's indicators for the rows in use."""
        return self.table.indicators[self.used]

    def merge_duplicates(self, setting: str) -> "EncodedData":
        """Make each set of duplicates one row, and sort the rows by their content."""
        duplicates = equal = Duplicates.of(
            self.comparable, self.classes, self.weight, self.units.sort_keys()
        )
        if setting == "auto":
            two_classes = self.table.labels.positive is not None
            duplicates = duplicates.possible_copies(self.comparable, 0 if two_classes else None)
        elif setting == "keep":
            duplicates = duplicates.apart()
        kept, weight = duplicates.merged
        units, used = duplicates.units_at(self.table.units, kept), duplicates.rows[kept]
        merged = EncodedData(
            self.table, self.schema, self.X, used, weight, units, duplicates, equal.sets[kept]
        )
        vars(merged)["comparable"] = self.comparable
        return merged

    @lazy
    def proposals(self) -> Proposals:
        if self.unredacted:
            return self.unredacted.proposals
        rows, duplicates = Rows(self.X, self.used, self.comparable.embed), self.duplicates
        real = np.broadcast_to(duplicates.real, duplicates.rows.shape)[duplicates.merged[0]]
        return Proposals(self.schema, self.table.X, rows, self.classes, real, duplicates.disputed)

    def profile(self, origin: Array | None) -> Profile | None:
        """Summarise the training rows, for drift and for explanations."""
        if not self.schema.encoding.has_columns:
            return None
        counted = self.duplicates.counted()
        rows = Rows(self.X, self.duplicates.rows[counted], origin=origin)
        units = self.table.units.take(rows.index)
        if units.codes is None and len(counted) > len(self.duplicates.sizes):
            units = Units(self.duplicates.sets[counted])
        subjects = Subjects.of(units, np.arange(len(rows)), self.schema.private)
        clocks = {self.schema.names[self.schema.owners[k]] for k in self.clocks}
        sketch = Sketch.of(Rows(self.X, self.duplicates.rows), self.schema.private)
        return profile_of(self.schema, self.table.X, rows, units, subjects, clocks, sketch)


def encode(table: LabelledData, recipe: Recipe, texts: frozenset[str]) -> EncodedData:
    """Encode the table by the schema of a fitted kernel, or else by one that is fitted here."""
    schema, encoding = recipe.schema, encoding_for(recipe.metric)
    used, source = table.used, table.X
    if schema:
        X, source = schema.matrix(source, training=True), schema.ordered(source)
    else:
        if isinstance(source, Table):
            source = replace(source, texts=texts)
        elif not encoding.keeps_missing:
            source = as_matrix(source)
        schema, X = fit_schema(source, used, table.classes, table.origin, encoding, table.unread)
    return EncodedData.of(replace(table, X=source), schema, X)
