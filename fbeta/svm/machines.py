"""Machines: arrays that predict, and know nothing of how they were trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_float, blocks
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.gram import Expansion
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import matvec
from fbeta.svm.partition import PIVOTS, Partition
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

    def values(self, X: Matrix) -> Array:
        """Decision values of new, encoded rows."""
        return self.decide(self.metric.embed_new(X))

    def values_on(self, rows: Rows) -> Array:
        """Decision values of training rows, read block by block."""
        rows = Rows(rows.source, rows.index, self.metric.embed)
        return np.concatenate([self.decide(rows.read(part)) for part in rows.blocks()])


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


def pivots(landmarks: Matrix) -> Matrix:
    return landmarks[:: 1 + (landmarks.shape[0] - 1) // PIVOTS]


@dataclass(frozen=True, eq=False, kw_only=True)
class CellMachine(KernelMachine):
    """The first vectors, the landmarks, count for every row. The others count in one cell each."""

    partition: Partition
    #: Where the landmarks end, and each cell's vectors.
    ends: Array
    intercepts: Array

    @lazy
    def parts(self) -> list[KernelMachine]:
        """The machine on the landmarks, then each cell's."""
        runs = map(slice, [0, *self.ends], self.ends)
        shared = self.kernel, self.metric, self.theta
        return [
            KernelMachine(*shared, self.support[run], self.coef[run], b, self.vectors[run])
            for run, b in zip(runs, [self.intercept, *self.intercepts], strict=True)
        ]

    @lazy
    def _pivots(self) -> Expansion:
        return Expansion(self.kernel, self.metric, self.theta, pivots(self.parts[0].vectors))

    def cells(self, Z: Matrix) -> Array:
        parts = [
            self._pivots.matrix(Z[part]) @ self.partition.components
            for part in blocks(Z.shape[0], PIVOTS)
        ]
        return self.partition.cells(np.vstack(parts))

    def decide(self, Z: Matrix) -> Array:
        values, cells = self.parts[0].decide(Z), self.cells(Z)
        for cell in np.unique(cells):
            rows = np.flatnonzero(cells == cell)
            values[rows] += self.parts[1 + cell].decide(Z[rows])
        return values


@dataclass(frozen=True, eq=False)
class LinearMachine(Machine):
    weights: Array

    def decide(self, Z: Matrix) -> Array:
        sums = Z @ self.weights if sparse.issparse(Z) else matvec(Z, self.weights)
        return sums + self.intercept


class PrecomputedMachine(Machine):
    def decide(self, Z: Matrix) -> Array:
        Z, parts = Z.toarray() if sparse.issparse(Z) else Z, blocks(Z.shape[0], len(self.support))
        sums = [matvec(as_float(Z[part, self.support]), self.coef) for part in parts]
        return np.concatenate(sums) + self.intercept


def machine_of(
    problem: BinaryProblem,
    theta: Theta,
    support: Array,
    coef: Array,
    intercept: float,
    weights: Array | None = None,
    ordered: bool = False,
) -> Machine:
    """The machine with these coefficients on these rows. Linear ``weights`` may be known."""
    order = slice(None) if ordered else np.argsort(problem.rows.index[support])
    kernel, metric = problem.kernel, problem.metric
    rows, coef = problem.rows.take(support[order]), coef[order]
    held = {one.name for one in metric.parameters()}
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
