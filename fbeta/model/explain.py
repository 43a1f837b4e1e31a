"""Explains a model's scores by the caller's own columns, and ranks the columns by their effect."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.model.machines import Baseline, Expansion, Machine
from fbeta.model.machines.svms import references
from fbeta.model.model import BinaryModel, Model
from fbeta.model.profile import Profile
from fbeta.runtime import memory, notices
from fbeta.runtime.arrays import FEW_ROWS, SMALL_SAMPLE_ROWS, Array, Matrix, as_dense
from fbeta.runtime.checks import whole
from fbeta.runtime.markup import html_table

_MAX_IMPORTANCE_ROWS = 1000
_SHOWN_ROWS, _SHOWN_COLUMNS = 20, 5
_NEGLIGIBLE = 1e-9
_MAX_RELEVANCE_OPERATIONS = 4e8
#: The most columns, words or subgroups that a report lists.
MAX_LISTED = 100


class Reason(NamedTuple):
    """A column, the row's value in it, and how far that pushes the row. A word has no value."""

    column: str
    value: Any
    contribution: float


@dataclass(frozen=True, eq=False)
class Explanation:
    """``base + contributions.sum(axis=1)`` is the decision function.

    Attributes
    ----------
    columns : list of str
        The columns of X. A text column gives the words that occur in these rows.
    contributions : ndarray
        Rows by columns, and by classes if there is a score for each.
    base : float or ndarray
        The score of a typical training row; for sparse rows or text, of an empty one. A model that
        has two fits has a base for each row: that of the fit that answers it.
    towards : label or list
        The class that a positive contribution speaks for; for each score, if there are several.
    """

    columns: list[str]
    contributions: Array
    base: Any
    towards: Any = None
    #: Looks up a row's value in a column.
    _value: Callable[[int, str], Any] = field(default=lambda row, name: None, repr=False)
    #: 1 if ``towards`` is the positive class, and else -1.
    _sign: int = field(default=1, repr=False)

    def top(self, k: int = 3, adverse: bool = True) -> list[list[Reason]]:
        """For each row, up to ``k`` reasons that push it most towards the positive class.

        With several classes, that is the row's likeliest. Unless ``adverse``, reasons against it
        count too, and are negative.
        """
        parts = self._sign * self.contributions.reshape(*self.contributions.shape[:2], -1)
        scores = (self.contributions.sum(axis=1) + self.base).reshape(len(parts), -1)
        effects = parts[np.arange(len(parts)), :, scores.argmax(axis=1)]
        sizes = effects if adverse else np.abs(effects)
        ranked = np.argsort(-sizes, kind="stable")[:, : whole("k", k)]
        return [
            [
                Reason(self.columns[j], self._value(row, self.columns[j]), float(effects[row, j]))
                for j in leading
                if sizes[row, j] > _NEGLIGIBLE
            ]
            for row, leading in enumerate(ranked)
        ]

    def _repr_html_(self) -> str:
        parts = self.contributions.reshape(*self.contributions.shape[:2], -1)
        labels = self.towards if self.contributions.ndim == 3 else [self.towards]
        rows, scores = [], (self.contributions.sum(axis=1) + self.base).reshape(len(parts), -1)
        for row, effects in enumerate(parts[:_SHOWN_ROWS]):
            place = int(scores[row].argmax())
            top = np.argsort(-np.abs(effects[:, place]), kind="stable")[:_SHOWN_COLUMNS]
            reasons = [f"{self.columns[k]} {effects[k, place]:+.3f}" for k in top]
            rows.append([row, labels[place], scores[row, place], *reasons])
        header = ["row", "towards", "score", *(f"reason {k + 1}" for k in range(len(top)))]
        return html_table(header, rows, f"{len(rows):,} of {len(parts):,} rows")


def baseline_of(model: Model, machine: Machine, X: Matrix) -> Baseline:
    """Return what rows are compared with: typical rows, or an empty row if X is sparse."""
    mean = model.profile.mean if model.profile else np.empty(0)
    if sparse.issparse(X) and machine.main.metric.keeps_sparse:
        return Baseline(sparse.csr_array((1, X.shape[1])), mean)
    if model.profile is None:
        return Baseline(None, mean)
    typical = model.profile.typical
    return Baseline(references(typical, machine.values(typical, new=False)), mean)


def _by_feature(model: Model, binary: BinaryModel, X: Matrix, used: Array) -> tuple[Array, float]:
    """Return each feature's part of the machine's values, and its value at the baseline."""
    machine = binary.machine
    found, base = machine.explained(X, baseline_of(model, machine, X), used)
    # Rounding, the offset of a cell and the stored answer for a duplicate belong to no feature, so
    # they are spread in proportion to the features' own contributions.
    sizes = np.abs(found) + ~found.any(axis=1, keepdims=True)
    rest = machine.values(X) - base - found.sum(axis=1)
    return found + sizes / sizes.sum(axis=1, keepdims=True) * rest[:, None], base


def _by_word(model: Model, table: Any, X: Array, found: Array) -> Iterator[tuple[list[str], Array]]:
    """Move the contribution of each text column from ``found`` to its words, and yield those.

    The model reduces a text to a score for each class. A word gets its part of that score, times
    the contribution per unit of the score. The column keeps what an empty text would contribute.
    """
    schema, profile = model.schema, cast(Profile, model.profile)
    for place, column in enumerate(schema.columns):
        if column.weights is None:
            continue
        words = column.tf_idf(table.columns[place])
        features = np.flatnonzero(np.equal(schema.owners, place))
        present = np.unique(words.indices)
        usual = profile.typical[:, features]
        size = len(X) * len(present) * found.shape[2]
        memory.require(3 * size, "explaining these texts", "pass fewer at a time")
        gap = X[:, features] - usual.mean(axis=0)
        per_unit = found[:, features] * (gap / (gap**2 + usual.var(axis=0) / 4 + 1e-300))[..., None]
        parts = words[:, present].toarray()[..., None] * (column.weights[:, present].T @ per_unit)
        found[:, features[0]] -= parts.sum(axis=1)
        prefix = f"{column.name}=" if schema.width > 1 else ""
        yield [prefix + column.categories[k] for k in present], parts


def _columns(schema: Schema, used: Array) -> tuple[list[str], Array]:
    """Return the names to report, and the place among them of each used feature's name."""
    if not schema.has_text or schema.encoding.keeps_missing:
        return list(schema.names), np.array(schema.owners, int)[used]
    outputs = schema.outputs

    def title(feature: int) -> str:
        column = schema.columns[schema.owners[feature]]
        if column.kind != "text":
            return column.name
        word = outputs[feature]
        return word.removeprefix(f"{column.name}=") if schema.width == 1 else word

    names = {column.name: None for column in schema.columns if column.kind != "text"}
    titles = list(map(title, used))
    places = {name: k for k, name in enumerate(names | dict.fromkeys(titles))}
    return list(places), np.array([places[name] for name in titles], int)


def _stored_as_in_training(model: Model, X: Matrix) -> Matrix:
    """Make X sparse or dense, as the training rows were."""
    main = model.binaries[0].machine.main
    held = main.vectors if isinstance(main, Expansion) else X
    held = model.profile.typical if model.profile else held
    return sparse.csr_array(X) if sparse.issparse(held) else as_dense(X)


def _used_features(model: Model, X: Matrix) -> Array:
    """Return the features that can contribute anything in these encoded rows."""
    if model.keeps_sparse and sparse.issparse(X):
        return np.unique(X.indices)
    return np.arange(X.shape[1])


def _summing(places: Array, columns: int) -> Matrix:
    """Return the matrix that adds up features by the ``places`` of their columns."""
    features = np.arange(len(places))
    return sparse.csr_array((np.ones(len(places)), (features, places)), (len(places), columns))


def _value(schema: Schema, X: Any, row: int, name: str) -> Any:
    """Return a cell of X: a number, a ``datetime``, a category or NaN, or None for text."""
    if name not in schema.names:
        return None
    place = schema.names.index(name)
    kind = schema.columns[place].kind if schema.columns else "number"
    value = X.columns[place][row] if isinstance(X, Table) else X[row, place]
    if kind == "text" or isinstance(value, str):
        return None if kind == "text" else value or math.nan
    if kind == "date" and not math.isnan(value):
        return datetime(1970, 1, 1) + timedelta(seconds=float(value))
    return float(value)


def explain(model: Model, given: Any) -> Explanation:
    """Explain the scores as ``decision_function`` gives them."""
    table, positive = model.reader.ordered(model.reader.checked(given)), model.labels.positive
    found = replace(_by_machine(model, table), _value=partial(_value, model.reader, table))
    if positive is None:
        return found
    sign, towards = 1 if positive else -1, model.labels.classes.tolist()[1]
    base = sign * (found.base[..., 0] if found.base.ndim > 1 else float(found.base[0]))
    parts = sign * found.contributions[..., 0]
    return replace(found, contributions=parts, base=base, towards=towards, _sign=sign)


def _by_machine(model: Model, table: Any) -> Explanation:
    """Explain the margins, with a last axis for the machines."""
    if model.route is None:
        return _of_one_fit(model, table)
    split = [(fit, rows) for fit, rows, _ in model.split(table) if len(rows)]
    with notices.collected():  # split has reported the same notices.
        parts = [(rows, _of_one_fit(fit, table[rows])) for fit, rows in split]
    names = dict.fromkeys(name for _, one in parts for name in one.columns)
    places = {name: place for place, name in enumerate(names)}
    base = np.empty((table.shape[0], len(model.binaries)))
    effects = np.zeros((len(base), len(places), base.shape[1]))
    for rows, one in parts:
        base[rows] = one.base
        effects[np.ix_(rows, np.array([places[name] for name in one.columns]))] = one.contributions
    return Explanation(list(places), effects, base, model.labels.titles)


def _of_one_fit(model: Model, given: Any) -> Explanation:
    if not model.binaries[0].machine.main.metric.has_columns:
        raise InputError("a precomputed kernel has no columns to explain: use another kernel")
    table = model.schema.ordered(model.schema.checked(given))
    X = _stored_as_in_training(model, model.schema.matrix(table))
    used = _used_features(model, X)
    names, places = _columns(model.schema, used)
    size = X.shape[0] * (len(used) + len(names) * len(model.binaries))
    memory.require(2 * size, f"explaining {X.shape[0]:,} rows", "pass fewer at a time")
    summing = _summing(places, len(names))
    by_machine = (_by_feature(model, binary, X, used) for binary in model.binaries)
    found, bases = zip(*by_machine, strict=True)
    by_feature = np.stack(found, axis=-1) * model.gains
    words = list(_by_word(model, table, X, by_feature))
    by_column = np.stack([effects.T @ summing for effects in by_feature.T], axis=-1)
    names += [word for vocabulary, _ in words for word in vocabulary]
    effects = np.hstack([by_column, *(parts for _, parts in words)])
    if not np.isfinite(effects).all():
        raise InputError("the kernel overflows on these rows: check their values")
    base = (bases - model.thresholds) * model.gains
    return Explanation(names, effects, base, model.labels.titles)


def importances(model: Model, X: Any) -> dict[str, float]:
    """Return the standard deviation of each column's contributions, largest first."""
    X = model.reader.ordered(model.reader.checked(X))
    found = _by_machine(model, X[:: 1 + (X.shape[0] - 1) // _MAX_IMPORTANCE_ROWS])
    # The mean of a few rows says little, so their deviations are measured from the baseline.
    mean = found.contributions.mean(axis=0) if len(found.contributions) >= FEW_ROWS else 0.0
    sizes = np.sqrt(((found.contributions - mean) ** 2).mean(axis=(0, 2)))
    return {found.columns[k]: float(sizes[k]) for k in np.argsort(-sizes, kind="stable")}


def _relevances(model: Model, X: Matrix, weight: Array) -> list[dict[str, float]]:
    """Return the standard deviations of the columns' contributions to each machine, with signs."""
    vectors = sum(min(binary.machine.size, 4000) for binary in model.binaries)
    used = _used_features(model, X)
    while len(weight) > 16 and len(weight) * len(used) * vectors > _MAX_RELEVANCE_OPERATIONS:
        X, weight = X[::2], weight[::2]
        used = _used_features(model, X)
    names, places = _columns(model.schema, used)
    present, places = np.unique(places, return_inverse=True)
    names = [names[k] for k in present]
    kept = MAX_LISTED if sparse.issparse(X) else None
    found = []
    for binary in model.binaries:
        parts = _by_feature(model, binary, X, used)[0] @ _summing(places, len(names))
        mean = np.average(parts, axis=0, weights=weight)
        sizes = np.sqrt(np.average((parts - mean) ** 2, axis=0, weights=weight))
        order = np.argsort(-sizes, kind="stable")[:kept]
        found.append({names[k]: float(f"{np.copysign(sizes[k], mean[k]):.4g}") for k in order})
    return found


def with_relevances(model: Model, X: Matrix, rows: Array, classes: Array, weight: Array) -> Model:
    """Let the profile measure relevances on demand, on a sample of the ``rows`` of X.

    Each class gives about equally many rows, since a column may matter only for a rare class.
    """
    if model.profile is None:
        return model
    _, place, counts = np.unique(classes, return_inverse=True, return_counts=True)
    steps = np.ceil(counts / max(1, SMALL_SAMPLE_ROWS // len(counts)))
    order = np.argsort(place, kind="stable")
    rank = np.arange(len(order)) - (np.cumsum(counts) - counts)[place[order]]
    some = order[rank % steps[place[order]] == 0]
    some = some[:: 1 + len(some) // (2 * SMALL_SAMPLE_ROWS)]
    sample = X[rows[some]], (weight * steps[place])[some]
    relevances = cache(partial(_relevances, model, *sample))
    return replace(model, profile=replace(model.profile, relevances=relevances))
