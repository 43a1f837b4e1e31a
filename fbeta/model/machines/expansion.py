"""A weighted sum of kernel values with some centres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.kernels.gram import KernelColumns
from fbeta.kernels.learned import unscaled
from fbeta.kernels.metrics import BaseMetric
from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import kernel_values
from fbeta.model.machines.attribution import attribute
from fbeta.model.machines.base import SVM, Baseline, Measures, Record, Shelf
from fbeta.runtime import lazy, threads
from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.records import encoded, of_rows, vectors

_REFERENCES = 16


def references(rows: Matrix, values: Array) -> Matrix:
    """A few of the rows, spread evenly over their decision values."""
    middles = (np.arange(_REFERENCES) + 0.5) * len(values) / _REFERENCES
    return rows[values.argsort(kind="stable")[np.unique(middles.astype(int))]]


@dataclass(frozen=True, eq=False)
class Expansion(SVM, kind="expansion"):
    #: The centres as the metric embeds them.
    vectors: Matrix

    @lazy
    def columns(self) -> KernelColumns:
        return KernelColumns(self.kernel, self.metric, self.theta, self.vectors)

    def decide(self, Z: Matrix) -> Array:
        """The values of embedded rows."""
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
        if (rows := baseline.rows) is None:  # Its own vectors stand in, which are embedded.
            baseline = baseline._replace(rows=references(self.vectors, self.decide(self.vectors)))
            plain = replace(self, metric=unscaled(self.kernel))
            return plain.explained(self.metric.embed(X), baseline, used)
        work = X.shape[0] * len(used) * self.size * 100
        parts = threads.split(
            lambda part: attribute(self.columns, self.dual_coef, self.vectors, X[part], rows, used),
            X.shape[0],
            work,
        )
        return np.vstack(parts), float(self.values(rows, new=False).mean())

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        return exported_sum([self], measures, lambda whole: whole) + self.intercept

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        if self.basis.centres is None:
            return super().fields(shelf) | {"vectors": of_rows(self.vectors)}
        # A column's values resemble each other, and so compress.
        centres = of_rows(self.basis.centres)
        return super().fields(shelf) | {"centres": centres if type(centres) is dict else centres.T}

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Expansion":
        shape = len(record["coef"]), shelf.features
        metric = shelf.get(record)[1]
        if "vectors" in record:
            like = metric.embed(np.zeros((1, shelf.features)))
            Z = vectors(record["vectors"], shape[0], like.shape[1]).astype(like.dtype)
            return cls(*cls.shared_fields(record, shelf), Z)
        stored = record["centres"]
        centres = encoded(stored if type(stored) is dict else stored.T.copy(), *shape)
        return cls(*cls.shared_fields(record, shelf, centres), metric.embed(centres))


def exported_sum(
    machines: Sequence[Expansion], measures: Measures, pick: Callable[[Tensor], Tensor]
) -> Tensor:
    """Over those that are picked of the vectors of machines that share a kernel."""
    first = machines[0]
    D = measures(first.metric)(np.vstack([as_dense(machine.vectors) for machine in machines]), pick)
    K = kernel_values(first.kernel, D, first.theta).to(float)
    coef = np.concatenate([machine.dual_coef for machine in machines])
    return (K * pick(K.like(coef))).sum(keep=True)
