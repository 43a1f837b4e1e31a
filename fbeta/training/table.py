"""Reading the caller's data, once, from whatever holds them."""

from dataclasses import dataclass, field, replace

import numpy as np

from fbeta.data.given import Given
from fbeta.data.labels import Labels, as_targets, as_weights, column_names, without_class_weights
from fbeta.data.schema import Schema, as_input, origin_of
from fbeta.data.table import Origin, Table
from fbeta.errors import InputError
from fbeta.kernels.recipes import Fitted
from fbeta.predict.config import Config, is_auto
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.units.declared import declared_units
from fbeta.units.proposals import Change
from fbeta.units.times import Times
from fbeta.units.units import Units

#: A fit holds about so many numbers for each column, however sparse the rows are.
_PER_COLUMN = 16


@dataclass(frozen=True, eq=False)
class Labelled:
    """The caller's rows, checked but not yet encoded."""

    X: Table | Matrix
    origin: Origin
    #: The columns that are no features.
    unread: frozenset[str]
    labels: Labels
    indicators: Array
    weight: Array
    #: As the caller declared them, or would have.
    units: Units
    #: Each row's class weight, which weighs in training alone.
    emphasis: Array
    #: Pairs of a row that was left out as a copy, and its original.
    copies: Array = field(default_factory=lambda: np.empty((0, 2), int))

    @property
    def used(self) -> Array:
        return np.flatnonzero(self.weight)

    def without(self, rows: Array) -> "Labelled":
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

    def declaring(self, change: Change) -> "Labelled":
        """A column of groups is no feature."""
        if change.times is not None:
            return replace(self, units=Times.of(change.times, self.units, change.dated))
        assert change.groups is not None
        unread = self.unread | {*change.columns}
        # Their subjects were counted by other groups.
        X = replace(self.X, levels={}) if isinstance(self.X, Table) else self.X
        return replace(self, X=X, units=self.units.joined(change.groups), unread=unread)


def named_texts(config: Config) -> list[str]:
    if config.text is None or is_auto(config.text):
        return []
    given = [config.text] if isinstance(config.text, str) else config.text
    if not isinstance(given, list | tuple):
        raise InputError(f"text must be a list of the names of columns, not {given!r}")
    return [*map(str, given)]


def read_table(given: Given, config: Config, labels: Labels | None = None) -> Labelled:
    """A fitted kernel knows the columns already, and a refit the ``labels`` too."""
    unread = frozenset({given.groups} if isinstance(given.groups, str) else ())
    schema: Schema | None = config.kernel.schema if isinstance(config.kernel, Fitted) else None
    X = schema.checked(given.X) if schema else as_input(given.X, True, unread, named_texts(config))
    width = X.shape[1]
    memory.require(_PER_COLUMN * width, f"X, with {width:,} columns,", "drop those that are empty")
    weight = as_weights(given.sample_weight, X.shape[0])
    y = (labels.targets if labels else as_targets)(given.y, len(weight))
    if labels and len(np.unique(labels.indicators(y)[weight > 0])) < 2:
        raise InputError("y has only one class: pass the rows that the model was trained on")
    labels = labels or Labels.of(y, weight, config.pos_label, column_names(given.y))
    units = declared_units(given.X, len(y), given.groups, given.times)
    weight, emphasis = without_class_weights(weight, indicators := labels.indicators(y))
    return Labelled(X, origin_of(given.X), unread, labels, indicators, weight, units, emphasis)
