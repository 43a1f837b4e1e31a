"""From the caller's data to two-class problems."""

import secrets
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.declared import declared_units
from fbeta.data.labels import Labels, as_targets, as_weights, column_names
from fbeta.data.rows import Rows, as_float
from fbeta.data.scaling import Scaler, comparable
from fbeta.data.schema import Schema, as_input, fit_schema, origin_of
from fbeta.data.suspects import Suspects
from fbeta.data.twins import Twins
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.kernels import Kernel
from fbeta.kernels.basis import fit_basis
from fbeta.kernels.distances import among
from fbeta.kernels.learned import Learned, Metric
from fbeta.kernels.linear import Linear
from fbeta.model import doubts
from fbeta.model.config import UNNAMED_KERNEL, Config
from fbeta.model.model import Model
from fbeta.model.profile import Profile, profile_of
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.selection.criteria import XiAlpha
from fbeta.selection.methods import positive_cost
from fbeta.svm.builders import checked_kernel
from fbeta.svm.problem import BinaryProblem


class Given(NamedTuple):
    """The arguments of ``fit``, as they came."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    times: Any = None


class Prepared:
    """The data, checked, encoded and scaled; ``like`` a model's, if they are its training data.

    ``used`` numbers the caller's rows that are trained on. ``weight`` and ``units`` are theirs.
    """

    X: Matrix
    schema: Schema
    labels: Labels
    indicators: Array
    used: Array

    def __init__(self, config: Config, given: Given, like: Model | None = None) -> None:
        self.config, self.like = config, like
        self.seed = secrets.randbits(32) if config.random_state is None else config.random_state
        weight = self._encode(given)
        self.declared = declared_units(given.X, len(weight), given.groups, given.times)
        self.clocks = self.declared.clocks(self.X)
        if self.schema.has_text and config.kernel is UNNAMED_KERNEL:
            self.config = replace(config, kernel="linear").checked()
        kernels = [like.only().machine.kernel] if like else self.config.kernels()
        self.kernels = [checked_kernel(kernel, Rows(self.X, self.used)) for kernel in kernels]
        self.scales = self.config.scales(sparse.issparse(self.X))
        if not like:
            doubts.about_labels(self.labels, self.indicators[self.used], config.pos_label is None)
            doubts.about_columns(self.schema, self.X, self.indicators, self.used)
        self.twins = self._twins(weight[self.used])
        kept, self.weight = self.twins.merged
        self.used, self.units = self.twins.rows[kept], self.twins.whole(self.declared, kept)
        if isinstance(self.config.methods(self.kernels[0])[0], XiAlpha):
            self.units = self.declared.take(self.used)  # It can leave out single rows only.
        if self.units.count(self.weight > 0) < 2:
            raise InputError(f"all rows are in one {self.units.noun}: give two or more")
        if not (like or self.config.plain or self.kernels[0].measure == "given"):
            doubts.about_rows(self.schema, self.X, self.labels, self.indicators, self.used)
        #: The rows under each scaling. The classes share them, and with them the distances.
        self.views = [self._view(scaler) for scaler in self._scalers()]

    def _encode(self, given: Given) -> Array:
        """Find the labels and the schema, and return the weights of all rows."""
        like, coded = self.like, self.config.learned
        unread = {given.groups} if isinstance(given.groups, str) else set()
        X = like.schema.matrix(given.X, True) if like else as_input(given.X, coded, unread)
        weight = as_weights(given.sample_weight, X.shape[0])
        y = (like.labels.targets if like else as_targets)(given.y, X.shape[0])
        self.used, self.table = np.flatnonzero(weight), X
        if like:
            self.labels, self.schema, self.X = like.labels, like.schema, X
        else:
            self.labels = Labels.of(y, weight, self.config.pos_label, column_names(given.y))
            self.schema, self.X = fit_schema(X, self.used, origin_of(given.X), coded, unread)
        self.indicators = self.labels.indicators(y)
        if like and len(np.unique(self.indicators[self.used])) < 2:
            raise InputError("y has only one class: pass the rows that the model was trained on")
        return weight

    def _scalers(self) -> list[Any]:
        if self.config.learned:  # Each class gets a metric of its own.
            return [None]
        if self.like:
            return [self.like.only().scaler]
        rows = np.sort(self.used)
        return [s and Scaler.fit(s, self.X, rows).blind_to(self.clocks) for s in self.scales]

    def _view(self, scaler: Scaler | None) -> Rows:
        origin = None
        if scaler is None and isinstance(self.kernels[0], Linear) and not sparse.issparse(self.X):
            # Dot products of large, close values lose their digits.
            origin = np.median(as_float(self.X[self.used[:100]]), axis=0)
        return Rows(self.X, self.used, scaler, origin)

    @lazy
    def _comparable(self) -> Rows:
        """The rows in use, on a scale that owes nothing to the kernel."""
        rows = Rows(self.X, self.used)
        if self.kernels[0].measure == "given":
            return rows
        return comparable(rows, self.schema.kinds if self.schema.coded else None)

    def _twins(self, weight: Array) -> Twins:
        """The sets of rows that are to count as one each."""
        config, classes = self.config, self.indicators[self.used]
        if classes.shape[1] > 1:
            classes = np.unique(classes, axis=0, return_inverse=True)[1]
        classes = classes.ravel().astype(int)
        if config.plain and config.duplicates != "merge":
            return Twins(self.used, np.arange(len(weight)), classes, weight)
        rows = self._comparable
        twins = Twins.of(rows, classes, weight, self.declared.take(self.used).ties())
        if config.duplicates == "auto":
            return twins.doubtful(rows, None if self.labels.positive is None else 0)
        return twins if config.duplicates == "merge" else twins.apart()

    @lazy
    def suspects(self) -> Suspects:
        rows, twins = Rows(self.X, self.used, self._comparable.scaler), self.twins
        real = np.broadcast_to(twins.real, twins.rows.shape)[twins.merged[0]]
        return Suspects(self.schema, self.table, rows, real, twins.disputed)

    def profile(self) -> Profile | None:
        if self.kernels[0].measure == "given":
            return None
        counted = self.twins.counted()
        rows = Rows(self.X, self.twins.rows[counted], origin=self.views[0].origin)
        units = self.declared.take(rows.index)
        if units.codes is None and len(counted) > len(self.twins.sizes):
            units = Units(self.twins.sets[counted])
        clocks = {self.schema.names[self.schema.owners[k]] for k in self.clocks}
        return profile_of(self.schema, self.table, rows, units, clocks)

    def candidates(self, place: int) -> list[BinaryProblem]:
        """One class against the rest, under each scaling and kernel."""
        if self.config.learned:
            metric: Any = self.like.only().scaler if self.like else self._even_metric(place)
            return [self._problem(place, self._view(metric), Learned(metric.basis.measure))]
        return [
            self._problem(place, rows, kernel) for rows in self.views for kernel in self.kernels
        ]

    def _even_metric(self, place: int) -> Any:
        """Its pieces are cut with the two classes weighted equally."""
        side = self.indicators[self.used, place].astype(int)
        share = self.weight / np.bincount(side, self.weight)[side] / 2
        return Metric.even(fit_basis(self.X[self.used], self.schema.kinds, share, self.clocks))

    def _problem(self, place: int, rows: Rows, kernel: Kernel) -> BinaryProblem:
        config, positive = self.config, self.indicators[self.used, place]
        cost = positive_cost(config.methods(kernel)[0])
        if config.learned and config.fixed_threshold is None and positive.any():
            # The threshold serves beta. Costs that lean to the rarer class rank its rows better.
            cost = float(np.divide(*np.bincount(positive, self.weight)) ** (1 / 3))
        return BinaryProblem(
            rows,
            y=np.where(positive, 1.0, -1.0),
            weight=self.weight,
            kernel=kernel,
            beta=float(config.beta),
            loss=config.loss,
            units=self.units,
            positive_cost=cost,
            threshold=config.fixed_threshold,
            seed=int(self.seed),
        )


def detached(problem: BinaryProblem) -> BinaryProblem:
    """The problem on a copy of its rows, which the caller's array cannot change."""
    given = problem.kernel.measure == "given"
    source: Array = among("given", problem.rows) if given else problem.rows.X
    return replace(problem, rows=Rows(source, np.arange(len(problem))))


def with_copies_grouped(problem: BinaryProblem) -> BinaryProblem:
    """A `detached` problem with each row's copies as its unit, if it has no other units."""
    if problem.units.codes is not None:
        return problem
    rows = problem.rows if problem.kernel.measure == "given" else comparable(problem.rows)
    twins = Twins.of(rows, (problem.y > 0).astype(int), problem.weight).doubtful(rows, 0)
    units = Units(twins.sets[twins.rows.argsort()], "different row")
    return replace(problem, units=units) if twins.extra else problem
