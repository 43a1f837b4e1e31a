"""The three kinds of SVM that predict: kernel expansions, linear ones and precomputed ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import Linear as LinearKernel
from fbeta.kernels.gram import KernelColumns
from fbeta.kernels.learned import unscaled
from fbeta.kernels.metrics import BaseMetric
from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import everything, kernel_values, scaled
from fbeta.model.fields import (
    Record,
    array,
    encoded,
    expect,
    of_rows,
    vectors,
)
from fbeta.model.machines.base import SVM, Baseline, Basis, Measures, SharedMetrics
from fbeta.runtime import lazy, progress, threads
from fbeta.runtime.arrays import Array, Matrix, as_dense, as_float, blocks
from fbeta.runtime.jit import jit
from fbeta.runtime.linalg import matvec
from fbeta.svm.function import DecisionFunction
from fbeta.svm.problem import BinaryProblem

_REFERENCE_ROWS = 16


def references(rows: Matrix, values: Array) -> Matrix:
    """Pick a few of the rows, spread evenly over their decision values."""
    middles = (np.arange(_REFERENCE_ROWS) + 0.5) * len(values) / _REFERENCE_ROWS
    return rows[values.argsort(kind="stable")[np.unique(middles.astype(int))]]


@dataclass(frozen=True, eq=False)
class Expansion(SVM, kind="expansion"):
    """A weighted sum of kernel values with some centres."""

    #: The centres as the metric embeds them.
    vectors: Matrix

    @lazy
    def columns(self) -> KernelColumns:
        return KernelColumns(self.kernel, self.metric, self.theta, self.vectors)

    def decide(self, Z: Matrix) -> Array:
        """Return the decision values of embedded rows."""
        if not self.size:
            return np.full(Z.shape[0], self.intercept)
        return self.columns.times(Z, self.dual_coef) + self.intercept

    def values(self, X: Matrix, new: bool = True) -> Array:
        return self.decide(self.embedded(X, new))

    def under(self, metric: BaseMetric, theta: dict[str, Any]) -> "Expansion":
        embedded = self.vectors if metric is self.metric else metric.embed(self.basis.centres)
        return replace(self, metric=metric, theta=theta, vectors=embedded)

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        if not self.size:
            return np.zeros((X.shape[0], len(used))), self.intercept
        if (rows := baseline.rows) is None:  # Use its own vectors, which are embedded already.
            baseline = baseline._replace(rows=references(self.vectors, self.decide(self.vectors)))
            unembedded = replace(self, metric=unscaled(self.kernel))
            return unembedded.explained(self.metric.embed(X), baseline, used)
        work = X.shape[0] * len(used) * self.size * 100
        parts = threads.split(
            lambda part: attribute(self.columns, self.dual_coef, self.vectors, X[part], rows, used),
            X.shape[0],
            work,
        )
        return np.vstack(parts), float(self.values(rows, new=False).mean())

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        return exported_sum([self], measures, everything) + self.intercept

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        if self.basis.centres is None:
            return super().fields(shared) | {"vectors": of_rows(self.vectors)}
        # Dense centres are stored transposed, since the values of a column compress well.
        centres = of_rows(self.basis.centres)
        return super().fields(shared) | {"centres": centres if type(centres) is dict else centres.T}

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Expansion":
        shape = len(record["coef"]), shared.features
        metric = shared.get(record)[1]
        if "vectors" in record:
            like = metric.embed(np.zeros((1, shared.features)))
            Z = vectors(record["vectors"], shape[0], like.shape[1]).astype(like.dtype)
            return cls(*cls.common_fields(record, shared), Z)
        stored = record["centres"]
        centres = encoded(stored if type(stored) is dict else stored.T.copy(), *shape)
        return cls(*cls.common_fields(record, shared, centres), metric.embed(centres))


def exported_sum(
    machines: Sequence[Expansion], measures: Measures, pick: Callable[[Tensor], Tensor]
) -> Tensor:
    """Sum coef * kernel over the picked vectors of some machines that share a kernel."""
    first = machines[0]
    D = measures(first.metric)(np.vstack([as_dense(machine.vectors) for machine in machines]), pick)
    K = kernel_values(first.kernel, D, first.theta).to(float)
    coef = np.concatenate([machine.dual_coef for machine in machines])
    return (K * pick(K.like(coef))).sum(keep=True)


def _dense(X: Matrix, columns: Any) -> Array:
    return X[:, columns].toarray() if sparse.issparse(X) else X


@jit
def _secants(
    D: Array, K: Array, start: Array, height: Array, tangent: Array, least: float, coef: Array
) -> Array:
    """Multiply each coefficient by the slope of the kernel from (start, height) to (D, K).

    Where D is within ``least`` of the start, the slope is the ``tangent``.
    """
    slopes = np.empty(D.shape)
    for i in range(len(D)):
        for j in range(len(coef)):
            change = D[i, j] - start[j]
            secant = (K[i, j] - height[j]) / change
            slopes[i, j] = coef[j] * (secant if abs(change) > least else tangent[j])
    return slopes


def attribute(
    columns: KernelColumns, coef: Array, vectors: Matrix, X: Matrix, typical: Matrix, used: Any
) -> Array:
    """Divide f(x) - f(r) among the ``used`` features, averaged over the ``typical`` rows r.

    Every kernel here is a function of a sum over features, D = sum(D_j). From r to x, each kernel
    value changes by the slope of its secant times the sum of the changes in D_j. So if each
    feature gets its own change times that slope, the parts add up exactly.
    """

    def kernel(D: Array) -> Array:
        return columns.kernel.values(D, columns.theta)

    metric, Z = columns.metric, _dense(vectors, used)
    embedded, references = metric.embed_new(X), metric.embed(typical)
    # Slopes need more digits than float32 has.
    starts = columns.targets.against(references).astype(float)
    least = 1e-7 * (np.abs(starts).mean() or 1.0)
    heights, found = kernel(starts), []
    tangents = (kernel(starts + least) - heights) / least
    for run in blocks(X.shape[0], 4 * len(Z)):
        D = columns.targets.against(embedded[run]).astype(float)
        K, weights, total = kernel(D), np.zeros(D.shape), 0.0
        correction: Array | float = 0.0
        for r, row in enumerate(_dense(references, used)):
            progress.pulse()
            slopes = _secants(D, K, starts[r], heights[r], tangents[r], least, coef)
            weights += slopes
            total = total - slopes @ metric.parts(row, Z)
            correction = correction + metric.pair_correction(X[run], typical[r : r + 1], Z, slopes)
        of_rows = metric.weighted_parts(_dense(embedded[run], used), Z, weights)
        found.append((metric.by_feature(total + of_rows, len(used)) + correction) / len(starts))
    return np.vstack(found)


@dataclass(frozen=True, eq=False)
class Linear(SVM, kind="linear"):
    """An SVM with the linear kernel, which needs only a weight for each feature."""

    weights: Array

    @property
    def size(self) -> int:
        return 1

    def _decide(self, Z: Matrix) -> Array:
        sums = Z @ self.weights if sparse.issparse(Z) else matvec(Z, self.weights)
        return sums + self.intercept

    def values(self, X: Matrix, new: bool = True) -> Array:
        return self._decide(self.embedded(X, new))

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        Z, centre = self.embedded(X), np.zeros(X.shape[1])
        if sparse.issparse(Z):
            Z = Z[:, used].toarray()
        elif len(baseline.mean):
            centre = baseline.mean
        return (Z - centre[used]) * self.weights[used], float(self._decide(centre[None])[0])

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        return (scaled(row, self.metric) * self.weights).sum(keep=True) + self.intercept

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        return super().fields(shared) | {"weights": self.weights}

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Linear":
        expect(shared.get(record)[0].measure == "dot", "kernel")
        return cls(
            *cls.common_fields(record, shared), array(record["weights"], "f", shared.features)
        )


class Precomputed(SVM, kind="precomputed"):
    """An SVM whose input is kernel values with all training rows. It has no columns to explain."""

    def values(self, X: Matrix, new: bool = True) -> Array:
        K, parts = as_dense(X), blocks(X.shape[0], self.size)
        sums = [matvec(as_float(K[part, self.basis.rows]), self.dual_coef) for part in parts]
        return np.concatenate(sums) + self.intercept

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Precomputed":
        expect(((record["support"] >= 0) & (record["support"] < shared.features)).all(), "support")
        return cls(*cls.common_fields(record, shared))


def machine_of(f: DecisionFunction, private: bool = False) -> SVM:
    """Turn a fitted function into a machine, with its support vectors in the caller's order.

    A ``private`` linear machine keeps only its weights.
    """
    if f.rows is not None:
        order = np.argsort(f.rows)
        f = replace(f, rows=f.rows[order], coef=f.coef[order], known_vectors=None)
    kernel, metric, rows = f.problem.kernel, f.problem.metric, f.problem.rows
    of_metric = {param.name for param in metric.parameters()}
    common = kernel, metric, {k: value for k, value in f.theta.items() if k not in of_metric}
    if not metric.has_columns:
        return Precomputed(*common, Basis(None, f.rows), f.coef, f.intercept)
    if isinstance(kernel, LinearKernel):
        intercept = f.intercept - (0.0 if rows.origin is None else float(f.weights @ rows.origin))
        support, coef = (None, np.empty(0)) if private else (f.rows, f.coef)
        return Linear(*common, Basis(None, support), coef, intercept, f.weights)
    basis = Basis(None if f.rows is None else as_float(rows.source[f.rows]), f.rows)
    # More digits than the kernel has would only make the model's file larger.
    coef = f.coef.astype(f.vectors.dtype).astype(float)
    return Expansion(*common, basis, coef, f.intercept, f.vectors)


def constant_machine(
    problem: BinaryProblem, theta: Theta, value: float = 0.0, private: bool = False
) -> SVM:
    f = DecisionFunction(problem, theta, np.empty(0, int), np.empty(0), value)
    return machine_of(f, private)
