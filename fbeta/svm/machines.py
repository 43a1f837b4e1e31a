"""Machines: arrays that predict, and know nothing of how they were trained."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_dense, as_float, blocks
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.gram import Expansion
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import matvec
from fbeta.svm.partition import Partition
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True, eq=False)
class Machine:
    """f(x) = sum(coef * k(x, X[support])) + intercept, where X holds the caller's rows."""

    kernel: Kernel
    metric: BaseMetric
    theta: dict[str, Any]
    support: Array
    coef: Array
    intercept: float

    def decide(self, Z: Matrix) -> Array:
        """Decision values of embedded rows."""
        raise NotImplementedError

    def summands(self, X: Matrix, new: bool = True) -> Iterator["Summand"]:
        """The machines whose sum this is, on encoded rows. The first counts for all of them."""
        yield Summand(self, slice(None), self.metric.embed_new(X) if new else self.metric.embed(X))

    @property
    def pieces(self) -> list[Any]:
        """Every machine that `summands` can give, in the order of ``support``."""
        return [self]

    @property
    def cost(self) -> int:
        """About how many vectors a row is measured against."""
        return min(len(self.coef), 4000)

    def values(self, X: Matrix, new: bool = True) -> Array:
        """Decision values of encoded rows, which are ``new`` or were trained on."""
        values = np.zeros(X.shape[0])
        for machine, rows, Z in self.summands(X, new):
            values[rows] += machine.decide(Z)
        return values

    def values_on(self, rows: Rows) -> Array:
        """Decision values of training rows, read block by block."""
        parts = (rows.source[rows.index[part]] for part in rows.blocks())
        return np.concatenate([self.values(X, new=False) for X in parts])


class Summand(NamedTuple):
    """A machine, the rows for which it counts, and those rows as it embeds them."""

    machine: Machine
    rows: Array | slice
    Z: Matrix


@dataclass(frozen=True, eq=False)
class KernelMachine(Machine):
    vectors: Matrix
    #: The vectors before they were embedded, unless a file held only those after.
    originals: Matrix | None = None

    @lazy
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.metric, self.theta, self.vectors)

    def decide(self, Z: Matrix) -> Array:
        if not len(self.coef):
            return np.full(Z.shape[0], self.intercept)
        return self._expansion.times(Z, self.coef) + self.intercept

    def take(self, part: slice) -> "KernelMachine":
        """With only these of its vectors."""
        fields = ("support", "coef", "vectors", "originals")
        held = {name: array[part] for name in fields if (array := getattr(self, name)) is not None}
        return replace(self, **held)

    def under(self, metric: BaseMetric, theta: dict[str, Any]) -> "KernelMachine":
        vectors = self.vectors if metric is self.metric else metric.embed(self.originals)
        return replace(self, metric=metric, theta=theta, vectors=vectors)


@dataclass(frozen=True, eq=False)
class CellMachine(Machine):
    """A machine on landmarks, plus that of a row's cell. The cells may have a second metric.

    The support is that of the landmarks, and then of each cell.
    """

    base: KernelMachine
    partition: Partition
    cells: list[KernelMachine]

    @classmethod
    def of(cls, base: KernelMachine, tree: Partition, cells: list[KernelMachine]) -> "CellMachine":
        support = np.concatenate([piece.support for piece in (base, *cells)])
        coef = np.concatenate([piece.coef for piece in (base, *cells)])
        shared = base.kernel, base.metric, base.theta, support, coef, base.intercept
        return cls(*shared, base, tree, cells)

    @property
    def pieces(self) -> list[Any]:
        return [self.base, *self.cells]

    @lazy
    def _pivots(self) -> Expansion:
        cell = self.cells[0]
        Z = self.base.under(cell.metric, cell.theta).vectors
        return Expansion(cell.kernel, cell.metric, cell.theta, Z[self.partition.pivots])

    def summands(self, X: Matrix, new: bool = True) -> Iterator[Summand]:
        yield (first := next(self.base.summands(X, new)))
        same = self.cells[0].metric is self.metric
        Z = first.Z if same else next(self.cells[0].summands(X, new)).Z
        cells = self.partition.place(self._pivots, Z)
        for cell in np.unique(cells):
            rows = np.flatnonzero(cells == cell)
            yield Summand(self.cells[cell], rows, Z[rows])


@dataclass(frozen=True, eq=False)
class LinearMachine(Machine):
    weights: Array
    cost = 1

    def decide(self, Z: Matrix) -> Array:
        sums = Z @ self.weights if sparse.issparse(Z) else matvec(Z, self.weights)
        return sums + self.intercept


class PrecomputedMachine(Machine):
    def decide(self, Z: Matrix) -> Array:
        Z, parts = as_dense(Z), blocks(Z.shape[0], len(self.support))
        sums = [matvec(as_float(Z[part, self.support]), self.coef) for part in parts]
        return np.concatenate(sums) + self.intercept


def machine_of(
    problem: BinaryProblem,
    theta: Theta,
    support: Array,
    coef: Array,
    intercept: float,
    weights: Array | None = None,
) -> Machine:
    """The machine with these coefficients on these rows. Linear ``weights`` may be known."""
    order = np.argsort(problem.rows.index[support])
    kernel, metric = problem.kernel, problem.metric
    rows, coef = problem.rows.take(support[order]), coef[order]
    held = {param.name for param in metric.parameters()}
    shared = kernel, metric, {k: v for k, v in theta.items() if k not in held}, rows.index
    if not metric.encoding.has_columns:
        return PrecomputedMachine(*shared, coef, intercept)
    if not isinstance(kernel, Linear):
        # More digits than the kernel has would only make the model's file larger.
        coef = coef.astype(rows.X.dtype).astype(float)
        return KernelMachine(*shared, coef, intercept, rows.X, as_float(rows.source[rows.index]))
    if weights is None:
        weights = np.zeros(rows.features)
        for part in rows.blocks():
            weights += rows.read(part).T @ coef[part]
    shift = 0.0 if rows.origin is None else float(weights @ rows.origin)
    return LinearMachine(*shared, coef, intercept - shift, weights)
