"""The fitted machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_float, blocks
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.distances import stretched
from fbeta.kernels.gram import Expansion
from fbeta.kernels.linear import Linear
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.lazy import lazy
from fbeta.runtime.linalg import matvec
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True, eq=False)
class Machine:
    """f(x) = sum(coef * k(x, vectors)) + intercept, where ``support`` numbers the caller's rows.

    ``vectors`` is one weight vector for the linear kernel, and empty for a precomputed one.
    """

    kernel: Kernel
    theta: dict[str, Any]
    support: Array
    coef: Array
    intercept: float
    vectors: Matrix

    @classmethod
    def of(
        cls, task: BinaryProblem, theta: Theta, rows: Array, coef: Array, intercept: float
    ) -> "Machine":
        """The machine with these coefficients on these rows of the task."""
        order = np.argsort(task.points.rows[rows])
        points, coef = task.points.take(rows[order]), coef[order]
        if task.kernel.measure == "given":
            vectors = np.empty(0)
        elif isinstance(task.kernel, Linear):
            vectors = np.zeros(points.features)
            for part in points.blocks():
                vectors += points.read(part).T @ coef[part]
        else:
            vectors = stretched(task.kernel.measure, points.X, theta.get("features"))
        return cls(task.kernel, dict(theta), points.rows, coef, intercept, vectors)

    @lazy
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.theta, self.vectors)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_expansion"}

    def values(self, X: Matrix) -> Array:
        """Decision values of rows that are already scaled."""
        if isinstance(self.kernel, Linear):
            sums = X @ self.vectors if sparse.issparse(X) else matvec(X, self.vectors)
        elif self.kernel.measure == "given":
            parts = blocks(len(X), len(self.support))
            sums = np.concatenate([matvec(as_float(X[p, self.support]), self.coef) for p in parts])
        else:
            X = stretched(self.kernel.measure, X, self.theta.get("features"))
            sums = self._expansion.times(X, self.coef)
        return sums + self.intercept

    def values_on(self, points: Rows) -> Array:
        """Decision values of training rows, read block by block."""
        return np.concatenate([self.values(points.read(part)) for part in points.blocks()])
