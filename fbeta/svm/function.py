"""The result of any fit: points, coefficients and an intercept."""

from dataclasses import dataclass

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import Linear
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """f(x) = sum(coef * k(x, point)) + intercept, under the problem's kernel and metric."""

    problem: BinaryProblem
    theta: Theta
    #: The points, as row numbers in the problem's source. None if they are not training rows.
    rows: Array | None
    coef: Array
    intercept: float
    #: The embedded points, and the linear kernel's weight vector, if the fit already has them.
    known_vectors: Matrix | None = None
    known_weights: Array | None = None

    def _embedded(self, source: Matrix, index: Array | None) -> Rows:
        return Rows(source, np.asarray(index), self.problem.rows.embed, self.problem.rows.origin)

    @lazy
    def vectors(self) -> Matrix:
        """The points, as the metric embeds them."""
        if self.known_vectors is not None:
            return self.known_vectors
        return self._embedded(self.problem.rows.source, self.rows).X

    @lazy
    def weights(self) -> Array:
        """The weight of each feature, under the linear kernel."""
        if self.known_weights is not None:
            return self.known_weights
        points = self._embedded(self.problem.rows.source, self.rows)
        parts = (points.read(part).T @ self.coef[part] for part in points.blocks())
        return sum(parts, np.zeros(points.features))

    def values_on(self, rows: Rows) -> Array:
        """Return f(x) for some rows, which are read block by block."""
        rows = self._embedded(rows.source, rows.index)
        blocks = map(rows.read, rows.blocks())
        if not self.problem.metric.has_columns:
            sums = [K[:, self.rows] @ self.coef for K in blocks]
        elif isinstance(self.problem.kernel, Linear):
            sums = [Z @ self.weights for Z in blocks]
        else:
            columns = self.problem.expansion(self.theta, self.vectors)
            sums = [columns.times(Z, self.coef) for Z in blocks]
        return np.concatenate(sums) + self.intercept
