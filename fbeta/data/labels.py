"""Checking the arguments of ``fit`` other than X: labels, weights, groups and times."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.findings import note
from fbeta.data.frames import as_column, is_frame, names_of, series_of
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.errors import InputError, LimitError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.validation import (
    as_array,
    as_labels,
    distinct,
    is_continuous,
    positive_index,
    unmasked,
)
from fbeta.selection.units import Times, Units, grouped

MAX_CLASSES = 1000


def without_class_weights(weight: Array, indicators: Array) -> tuple[Array, Array]:
    """Split sample weights into each row's frequency weight and its class weight.

    Weights that depend only on the class, and favour the minority classes, say what to stress in
    training. They do not say that new rows will have more positives.
    """
    used = weight > 0
    if np.ptp(weights := weight[used]) > 0:
        classes = np.unique(indicators[used], axis=0, return_inverse=True)[1].ravel()
        sizes = np.bincount(classes)
        means = np.bincount(classes, weights) / sizes
        favours_rare = means[sizes.argmax()] <= means.min() * 1.001 and np.ptp(sizes)
        if favours_rare and np.allclose(weights, means[classes], rtol=1e-3, atol=0):
            note("class weights")
            return used.astype(float), np.where(used, weight, 1.0)
    return weight, np.ones(len(weight))


def without_rare_weights(weight: Array, units: Units, private: bool) -> Array:
    """Treat the weights as a column, since any mean of them would reveal a single unusual one."""
    used = np.flatnonzero(weight)
    if not (private and np.ptp(given := weight[used])):
        return weight
    usual = Subjects.of(units, used, True).take(used).without_exceptions(given)
    if np.array_equal(usual, given):
        return weight
    note("rare weights")
    return np.bincount(used, usual if usual.all() else np.ones(len(used)), len(weight))


@dataclass(frozen=True, eq=False)
class Labels:
    """How labels map to machines.

    ``kind`` is "binary" (one machine, for ``classes[positive]``), "rest" (the same, but any other
    label counts as ``classes[0]``), "multiclass" or "multilabel" (a machine for each class).
    """

    kind: str
    classes: Array
    positive: int | None = None
    #: The names of several labels, if they came as the columns of a DataFrame.
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, y: Array, weight: Array, pos_label: Any, names: tuple[str, ...] = ()) -> "Labels":
        """Find the classes among the rows of non-zero weight."""
        if y.ndim == 2:
            if pos_label is not None:
                raise InputError("pos_label has no meaning for multi-label y: pass one column")
            if not np.ptp(y[weight > 0].view(np.int8), axis=0).any():
                raise InputError("each column of y has only one class: training needs both")
            return cls("multilabel", np.arange(y.shape[1]), None, names)
        classes, codes = distinct(y[weight > 0])
        if len(classes) < 2:
            raise InputError(
                f"y has only one class, {listing(classes)}: training needs rows of two or more"
            )
        if is_continuous(classes):
            raise InputError("Unknown label type: continuous. Turn these numbers into classes")
        if len(classes) > 2 and pos_label is None:
            if len(classes) > MAX_CLASSES:
                raise LimitError(
                    f"y has {len(classes):,} classes and the limit is {MAX_CLASSES:,}: "
                    "check that it holds the labels, or name one as pos_label"
                )
            return cls("multiclass", classes)
        positive = positive_index(classes, np.bincount(codes), pos_label)
        if len(classes) == 2:
            return cls("binary", classes, positive)
        label = classes.tolist()[positive]
        return cls("rest", np.array([f"not {label}", label], dtype=object), 1)

    @property
    def named(self) -> list[Any]:
        """The positive class of each machine."""
        found = self.classes.tolist()
        return found if self.positive is None else [found[self.positive]]

    @property
    def titles(self) -> list[Any]:
        """The name to show for each machine's class."""
        return list(self.names) or self.named

    def targets(self, y: Any, n: int) -> Array:
        """Check new labels for a fitted model, and put several columns in the model's order."""
        given, y = column_names(y), as_targets(y, n)
        self._require_known(y)
        if not (self.names and given and y.ndim == 2):
            return y
        if sorted(given) != sorted(self.names):
            raise InputError(f"y has the labels {listing(given)}, not {listing(self.names)}")
        return y[:, [given.index(name) for name in self.names]]

    def indicators(self, y: Array) -> Array:
        """Return a column for each machine, which is true where the row is of its class."""
        if y.shape[1:] != ((len(self.named),) if self.kind == "multilabel" else ()):
            raise InputError(f"y has shape {y.shape}, unlike the {self.kind} y of training")
        if y.ndim == 2:
            return y
        found, codes = distinct(y)
        named = self.named
        return np.array([[label == wanted for wanted in named] for label in found.tolist()])[codes]

    def _require_known(self, y: Array) -> None:
        """Refuse labels that training never saw, which would silently count as negative."""
        if self.kind == "rest" and isinstance(y.flat[0], str) != isinstance(self.named[0], str):
            raise InputError(f"y has labels of another type than the model's {self.named[0]!r}")
        if self.kind in ("binary", "multiclass") and y.ndim == 1:
            known = self.classes.tolist()
            unknown = [label for label in distinct(y)[0].tolist() if label not in known]
            # A training fold may lack one of many classes, which is not an error.
            if unknown and (self.kind == "binary" or not self.indicators(y).any()):
                raise InputError(
                    f"y has labels that the model does not know, {listing(unknown)}: "
                    f"it was trained on {listing(known)}"
                )

    def accepted(self, margins: Array) -> Array:
        """Return the predicted `indicators`, given each machine's distance past its threshold."""
        if self.kind == "multiclass":
            return margins.argmax(axis=1)[:, None] == np.arange(margins.shape[1])
        return margins >= 0 if self.positive == 0 else margins > 0

    def decode(self, accepted: Array) -> Array:
        """Turn `indicators` back into labels."""
        if self.kind == "multilabel":
            return accepted.astype(int)
        if self.positive is None:
            return self.classes[accepted.argmax(axis=1)]
        return self.classes[np.where(accepted[:, 0], self.positive, 1 - self.positive)]


def column_names(y: Any) -> tuple[str, ...]:
    names = tuple(map(str, names_of(y))) if is_frame(y) else ()
    return names if len(set(names)) == len(names) else ()


def as_targets(y: Any, n: int) -> Array:
    """Check y, and return a vector, or a boolean matrix if each row has several labels."""
    if y is None:
        raise InputError("FBetaSVC requires y to be passed, but the target y is None")
    y = y.toarray() if sparse.issparse(y) else as_array(y, "y")
    if y.ndim == 2 and y.shape[1] > 1:
        as_labels(y.ravel() if y.dtype.kind == "O" else y[:0, 0], "y, counted cell by cell,")
        if y.dtype.kind in "SU" or not ((y == 0) | (y == 1)).all():
            raise InputError("Unknown label type: a y of several columns must hold only 0 and 1")
        y = y.astype(bool)
    else:
        y = as_labels(y[:, 0] if y.ndim == 2 and y.shape[1] else y)
    if len(y) != n:
        raise InputError(f"X has {n} rows but y has {len(y)}: give one label for each row")
    return y


class Given(NamedTuple):
    """The arguments of ``fit``, unchecked."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    times: Any = None


def values_of(X: Any, argument: str, given: Any) -> Any:
    """Return the ``given`` values, or the column of X if ``given`` is its name."""
    if not isinstance(given, str):
        return given
    names = X.names if isinstance(X, Table) else [*map(str, names_of(X))] if is_frame(X) else []
    if given not in names:
        remedy = f"name one of {listing(names, 10)}" if names else "give a value for each row"
        raise InputError(f"{argument} names the column {given!r}, which X does not have: {remedy}")
    return list(X.columns if isinstance(X, Table) else series_of(X))[names.index(given)]


def as_times(X: Any, given: Any, rows: int) -> tuple[Any, bool]:
    """Return the times as numbers, and whether they stand for dates."""
    values = np.asarray(unmasked(values_of(X, "times", given)))
    if values.shape != (rows,):
        raise InputError(f"times has shape {values.shape}: give one for each of {rows} rows")
    times, date_format, *_ = as_column(values, "times", None, None)
    if times.dtype.kind != "f":
        raise InputError(
            f"times must be dates or numbers, not text such as {max(times)[:40]!r}: convert them"
        )
    if (absent := ~np.isfinite(times)).any():
        raise InputError(f"times is missing in row {absent.argmax()}: fill it in, or drop that row")
    return times, bool(date_format)


def _group_codes(X: Any, groups: Any, n: int) -> Array | None:
    if (values := values_of(X, "groups", groups)) is None:
        return None
    if isinstance(groups, str) and isinstance(X, Table) and values.dtype.kind == "O":
        values = np.where(values == "", None, values)
    names, codes = distinct(as_labels(values, "groups"))
    if len(codes) != n:
        raise InputError(f"groups has {len(codes)} values: give one for each of {n} rows")
    if len(names) < 2:
        raise InputError("all rows are in one group, so none can be left out: give two or more")
    return codes


def declared_units(X: Any, rows: int, groups: Any, times: Any) -> Units:
    """Return the units that ``groups`` and ``times`` declare, for X as the caller gave it."""
    units = grouped(_group_codes(X, groups, rows))
    if times is None:
        return units
    seconds, dated = as_times(X, times, rows)
    if isinstance(X, Table):  # A file's dates arrive as numbers, so look for the same column.
        columns = dict(zip(X.names, X.columns, strict=True))
        dated |= any(np.array_equal(columns.get(name, ()), seconds) for name in X.dates)
    return in_time(seconds, units, dated)


def _blurred_times(groups: Array | None, times: Array) -> Array:
    return Subjects.of(grouped(groups), np.arange(len(times)), True).blurred(times)


def in_time(times: Array, groups: Units, dated: bool = False) -> Times:
    """Return the units of rows with these times and groups."""
    return Times.of(times, groups, dated, _blurred_times)
