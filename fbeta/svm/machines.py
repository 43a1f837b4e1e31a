"""Machines: arrays that predict, and know nothing of how they were trained."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_float, blocks
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.distances import stretched
from fbeta.kernels.gram import Expansion
from fbeta.kernels.learned import Learned
from fbeta.kernels.linear import Linear
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import matvec
from fbeta.svm.partition import PIVOTS, Partition
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True, eq=False)
class Machine:
    """f(x) = sum(coef * k(x, X[support])) + intercept, where X holds the caller's rows."""

    kernel: Kernel
    theta: dict[str, Any]
    support: Array
    coef: Array
    intercept: float

    def values(self, X: Matrix) -> Array:
        """Decision values of rows that are already scaled."""
        raise NotImplementedError

    def values_on(self, rows: Rows) -> Array:
        """Decision values of training rows, read block by block."""
        rows = Rows(rows.source, rows.index, rows.scaler)
        return np.concatenate([self.values(rows.read(part)) for part in rows.blocks()])


@dataclass(frozen=True, eq=False)
class KernelMachine(Machine):
    vectors: Matrix
    #: For the learned kernel, the vectors as the caller gave them, which take far less room.
    originals: Array | None = None

    @lazy
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.theta, self.vectors)

    def values(self, X: Matrix) -> Array:
        if not len(self.coef):
            return np.full(X.shape[0], self.intercept)
        X = stretched(self.kernel.measure, X, self.theta.get("features"))
        return self._expansion.times(X, self.coef) + self.intercept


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
        return [
            KernelMachine(
                self.kernel, self.theta, self.support[run], self.coef[run], b, self.vectors[run]
            )
            for run, b in zip(runs, [self.intercept, *self.intercepts], strict=True)
        ]

    @lazy
    def _pivots(self) -> Expansion:
        return Expansion(self.kernel, self.theta, pivots(self.parts[0].vectors))

    def cells(self, X: Matrix) -> Array:
        X = stretched(self.kernel.measure, X, self.theta.get("features"))
        parts = [
            self._pivots.matrix(X[part]) @ self.partition.components
            for part in blocks(X.shape[0], PIVOTS)
        ]
        return self.partition.cells(np.vstack(parts))

    def values(self, X: Matrix) -> Array:
        values, cells = self.parts[0].values(X), self.cells(X)
        for cell in np.unique(cells):
            rows = np.flatnonzero(cells == cell)
            values[rows] += self.parts[1 + cell].values(X[rows])
        return values


@dataclass(frozen=True, eq=False)
class LinearMachine(Machine):
    weights: Array

    def values(self, X: Matrix) -> Array:
        sums = X @ self.weights if sparse.issparse(X) else matvec(X, self.weights)
        return sums + self.intercept


class PrecomputedMachine(Machine):
    def values(self, X: Matrix) -> Array:
        X, parts = X.toarray() if sparse.issparse(X) else X, blocks(X.shape[0], len(self.support))
        sums = [matvec(as_float(X[part, self.support]), self.coef) for part in parts]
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
    kernel = problem.kernel
    rows, coef = problem.rows.take(support[order]), coef[order]
    coef = coef.astype(np.float32).astype(float) if isinstance(kernel, Learned) else coef
    shared = kernel, dict(theta), rows.index, coef
    if kernel.measure == "given":
        return PrecomputedMachine(*shared, intercept)
    if not isinstance(kernel, Linear):
        vectors = stretched(kernel.measure, rows.X, theta.get("features"))
        originals = as_float(rows.source[rows.index]) if isinstance(kernel, Learned) else None
        return KernelMachine(*shared, intercept, vectors, originals)
    if weights is None:
        weights = np.zeros(rows.features)
        for part in rows.blocks():
            weights += rows.read(part).T @ coef[part]
    shift = 0.0 if rows.origin is None else float(weights @ rows.origin)
    return LinearMachine(*shared, intercept - shift, weights)
