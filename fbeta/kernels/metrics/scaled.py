"""The fixed kernels' metrics: scaled rows, scaled and weighted rows, and precomputed values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.kernels.distances import SparseTargets, Targets, from_origin, weighted_parts
from fbeta.kernels.fixed import Precomputed
from fbeta.kernels.metrics import BaseMetric, TargetsLike, Training, half_typical
from fbeta.kernels.scaling import Scaler
from fbeta.runtime import linalg
from fbeta.runtime.arrays import SAMPLE_ROWS, Array, Matrix, Rows, as_dense, as_float, evenly_spaced
from fbeta.runtime.linalg import gather
from fbeta.runtime.validation import require_gram

DISTANCES = ("sqeuclidean", "cityblock")
MEASURES = (*DISTANCES, "dot")


@dataclass(frozen=True, eq=False)
class Scaling(BaseMetric):
    """Holds the settings of a `Scaled` metric, which `start` fits to the training rows."""

    measure: str
    #: One of the `SCALES`, or None; or "auto", which is for sparse rows.
    kind: str | None

    def start(self, training: Training) -> "Scaled":
        X, rows = training.rows.source, np.sort(training.rows.index)
        if self.kind == "auto":
            scaler = Scaler.for_odd_columns(X[rows])
        else:
            scaler = Scaler.fit(self.kind, X, rows, training.blur) if self.kind else None
        return Scaled(self.measure, scaler and scaler.blind_to([*training.clocks, *training.ruled]))


@dataclass(frozen=True, eq=False)
class Scaled(BaseMetric):
    """One of the `MEASURES`, between rows that the ``scaler`` has transformed."""

    measure: str
    scaler: Scaler | None = None

    @property
    def scale(self) -> str | None:
        return self.scaler.name if self.scaler else None

    @property
    def keeps_sparse(self) -> bool:
        return self.scaler is None or self.scaler.kind == "sparse"

    def reads(self, feature: int) -> bool:
        return self.scaler is None or bool(self.scaler.factor[feature])

    def embed(self, X: Matrix) -> Matrix:
        return (self.scaler or as_float)(X)

    def embed_new(self, X: Matrix) -> Matrix:
        return self.embed(X)

    def parts(self, A: Array, B: Array) -> Array:
        if self.measure == "dot":
            return A * B
        return (A - B) ** 2 if self.measure == "sqeuclidean" else np.abs(A - B)

    def targets(self, Z: Matrix) -> TargetsLike:
        return SparseTargets(self.measure, Z) if sparse.issparse(Z) else Targets(self.measure, Z)

    def diagonal(self, Z: Matrix) -> Array:
        return from_origin("dot", Z) if self.measure == "dot" else super().diagonal(Z)

    def spread(self, rows: Rows, kernel: Kernel) -> float:
        if self.measure != "dot":
            return super().spread(rows, kernel)
        lengths = from_origin("dot", rows.X)
        # A kernel that is not the dot product itself depends on where the origin is.
        D = 2 * lengths if kernel.parameters(1.0) else Scaled("sqeuclidean").among(rows)
        return half_typical(D) or float(lengths.max()) or 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Scaled):
    """One of the `DISTANCES`, with each feature's part multiplied by its weight."""

    weights: Array

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("features", np.ones(len(self.weights)), 0.0, -7.0, 5.0, pull=2.0),)

    def at(self, theta: Theta) -> "Weighted":
        return Weighted(self.measure, self.scaler, weights=theta["features"])

    def embed(self, X: Matrix) -> Array:
        X = super().embed(as_dense(X))
        return X * (np.sqrt(self.weights) if self.measure == "sqeuclidean" else self.weights)

    def pull_back(self, X: Array, W: Array) -> dict[str, Any]:
        Z = super().embed(X)
        parts = weighted_parts(self.measure, np.arange(Z.shape[1]), Z, Z, W)
        return {"features": parts.sum(axis=0)}

    def relevances(self, shares: Array | None, owners: Sequence[int]) -> Array:
        """A column's share is divided among its indicators, in proportion to their weights."""
        if shares is None:
            return self.weights / self.weights.sum()
        owners = list(owners)
        return shares[owners] * self.weights / np.bincount(owners, self.weights)[owners]


@dataclass(frozen=True, eq=False)
class KernelValues(Scaled):
    """A precomputed kernel's metric, whose rows hold their values against all training rows."""

    measure: str = "given"
    has_columns = False

    def embed(self, X: Matrix) -> Matrix:
        return X

    def among(self, rows: Rows, some: Array | None = None) -> Array:
        K = super().among(rows)
        return K if some is None else gather(K, some, some)

    def _among(self, rows: Rows) -> Array:
        return as_float(rows.source[np.ix_(rows.index, rows.index)])

    def spread(self, rows: Rows, kernel: Kernel) -> float:
        K = self.among(rows)
        return half_typical(np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)) or 1.0


def checked_kernel(kernel: Kernel, rows: Rows) -> Kernel:
    """Return the kernel. If it is precomputed, check the matrix and note whether it is definite."""
    if not isinstance(kernel, Precomputed):
        return kernel
    require_gram(rows.source)
    sample = evenly_spaced(len(rows), SAMPLE_ROWS)
    K = KernelValues().among(rows.take(sample))
    try:  # The ridge allows for a matrix that was rounded to float32.
        linalg.cholesky(K + (1e-5 * np.abs(K.diagonal()).mean() + 1e-300) * np.eye(len(K)))
    except np.linalg.LinAlgError:
        return replace(kernel, definite=False)
    return kernel
