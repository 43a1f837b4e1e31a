"""Metrics, which turn encoded rows into the distances that a kernel is a function of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.kernels.scaling import Blur, Comparable
from fbeta.runtime import lazy, memory
from fbeta.runtime.arrays import (
    LARGE_SAMPLE_ROWS,
    SAMPLE_ROWS,
    Array,
    Matrix,
    Rows,
    as_dense,
    as_float,
    blocks,
)
from fbeta.runtime.linalg import gather

#: `typical_parts` measures each sampled row against this number of others.
_PARTNERS_PER_ROW = 8


@dataclass(frozen=True, eq=False)
class Training:
    """What a metric may know of the training rows before the search."""

    rows: Rows
    kinds: Sequence[str]
    #: Each row's weight in any statistic. The weights sum to 1, and all classes have equal sums.
    share: Array
    #: The columns that only tell the time, so that their later values will all be new.
    clocks: Sequence[int] = ()
    #: It is indexed like ``rows.source``.
    blur: Blur = Blur()
    #: The columns that the metric must not read, since they have monotone constraints.
    ruled: Sequence[int] = ()

    @lazy
    def X(self) -> Array:
        return self.rows.source[self.rows.index]

    @lazy
    def order(self) -> list[int]:
        """The columns, sorted by their content, so that their order in X changes no result."""
        sample = self.rows.take(np.s_[:: 1 + len(self.rows) // LARGE_SAMPLE_ROWS])
        return Comparable.of(sample, self.kinds).order.tolist()


class Residuals(NamedTuple):
    """An SVM's errors on encoded rows X that it was not trained on."""

    X: Array
    #: Each row's weight, as in `Training`.
    share: Array
    #: For each class and row: y - p, and p (1 - p), each times the row's weight.
    slope: Array
    curvature: Array
    blur: Blur = Blur()


class TargetsLike(Protocol):
    """Embedded rows, laid out so that others can be measured against them."""

    def against(self, A: Matrix) -> Array:
        """The distance between each row of A and each target."""


@dataclass(frozen=True, eq=False)
class _ByParts:
    """The default targets, which sum the metric's `parts`."""

    metric: "Metric"
    Z: Array

    def against(self, A: Array) -> Array:
        D = np.empty((len(A), len(self.Z)))
        for part in blocks(len(A), self.Z.size):
            D[part] = self.metric.parts(A[part, None], self.Z).sum(axis=-1)
        return D


class Metric:
    """How rows become distances: the interface of ``Learned(metric=)``.

    Subclass it as a frozen dataclass, with `parameters`, `parts` and `pull_back`. Its fields hold
    numbers or arrays, and are stored with a model. A typical distance should start at about 1.
    """

    def start(self, training: Training) -> "Metric":
        """The metric before the search, given the encoded training rows as ``training.X``."""
        return self

    def parameters(self) -> tuple[Parameter, ...]:
        """What is to be learned. A ``unit`` may be an array."""
        return ()

    def at(self, theta: Theta) -> "Metric":
        """The metric at these parameters. By default each is the field of its name."""
        fields: Any = self
        return replace(fields, **{param.name: theta[param.name] for param in self.parameters()})

    def embed(self, X: Matrix) -> Matrix:
        """Transform encoded rows into the vectors between which distances are measured."""
        return as_float(X)

    def parts(self, A: Array, B: Array) -> Array:
        """Each column's part of the distance between embedded rows, which are broadcast."""
        raise NotImplementedError(f"{type(self).__name__} needs the method parts")

    def targets(self, Z: Matrix) -> TargetsLike:
        """An object whose ``against(A)`` is the distances to Z. By default it sums the `parts`."""
        return _ByParts(self, Z)

    def pull_back(self, X: Array, W: Array) -> dict[str, Any]:
        """The derivative of sum(W * D) by each parameter, where D is among the encoded rows X."""
        raise NotImplementedError(f"{type(self).__name__} needs the method pull_back")


class BaseMetric(Metric):
    """A `Metric` with the further methods that the package needs. These are not public."""

    #: Whether it takes category codes and NaN, in place of indicators and imputed values.
    takes_codes: ClassVar[bool] = False
    #: Whether a row holds features, rather than its kernel values against the training rows.
    has_columns: ClassVar[bool] = True

    def start(self, training: Training) -> "BaseMetric":
        return self

    def at(self, theta: Theta) -> "BaseMetric":
        return self

    @property
    def scale(self) -> str | None:
        """What ``scale_`` reports."""
        return "learned"

    @property
    def keeps_sparse(self) -> bool:
        """Whether sparse rows are still sparse once they are embedded."""
        return False

    def reads(self, feature: int) -> bool:
        """Whether the distances may depend on this feature."""
        return True

    def embed_new(self, X: Matrix) -> Matrix:
        """`embed`, for rows that were not trained on."""
        return self.embed(as_dense(X))

    def distance_factors(self, factor: float, rough: float = 1.0) -> Theta:
        """The factor on each parameter that multiplies all distances by ``factor``.

        The parts of the distance that are not smooth are also multiplied by ``rough``.
        """
        return {}

    def informed(self, classes: Iterable[tuple[Array, Array]]) -> list[Theta]:
        """Candidate starts, as factors on the parameters, from each class's rows and labels."""
        return [{}]

    def following(self, earlier: "BaseMetric") -> "tuple[BaseMetric, Theta] | None":
        """A metric and parameters that continue an ``earlier`` search, or None if it cannot."""
        return None

    @property
    def grows(self) -> bool:
        """Whether `grown` may be called."""
        return False

    def grown(self, thetas: Sequence[Theta], missed: Residuals) -> "tuple[BaseMetric, list[Theta]]":
        """Add the terms that explain the residuals, and drop those that are negligible.

        ``thetas`` holds the mean parameters of the folds, and then those of each fold. Returns
        the new metric, and each fold's parameters for it.
        """
        raise NotImplementedError

    def pairs(self, Z: Array, names: Sequence[str]) -> dict[str, float]:
        """The names of its two-column terms, each with its share of the distances among Z."""
        return {}

    @property
    def code_entries(self) -> slice:
        """The entries of an embedded row that are codes of categories, which have no mean."""
        return slice(0)

    def rounded(self, Z: Array) -> Array:
        """Round embedded rows to the precision that is worth storing."""
        return Z

    def cached(self, X: Array) -> tuple["BaseMetric", Array]:
        """Do the part of `embed` that no parameter affects. Return a metric for the result."""
        return self, X

    def among(self, rows: Rows, some: Array | None = None) -> Array:
        """The distances among ``some`` of the rows, or else among all, which are cached."""
        if some is not None and "among" in rows.shared:
            return gather(rows.shared["among"], some, some)
        if some is not None:
            return self.targets(Z := rows.X[some]).against(Z)
        if "among" not in rows.shared:
            n = len(rows)
            memory.require(2 * n**2, f"the matrix of {n:,} rows", "use fewer rows")
            rows.shared["among"] = self._among(rows)
        return rows.shared["among"]

    def _among(self, rows: Rows) -> Array:
        return self.targets(rows.X).against(rows.X)

    def diagonal(self, Z: Matrix) -> Array:
        """The measure between each row and itself."""
        return np.zeros(Z.shape[0], Z.dtype)

    def spread(self, rows: Rows, kernel: Kernel) -> float:
        """Half of a typical distance, which sets the scale of the kernel's width."""
        return half_typical(self.among(rows)) or 1.0

    def weighted_parts(self, A: Array, Z: Array, W: Array) -> Array:
        """For each row i of A, the sum over j of W[i, j] times its `parts` against Z[j]."""
        return np.array([weights @ self.parts(row, Z) for row, weights in zip(A, W, strict=True)])

    def by_feature(self, parts: Array, features: int) -> Array:
        """Credit each column of ``parts`` to the encoded feature that it comes from."""
        return parts

    def pair_correction(
        self, X: Matrix, reference: Matrix, Z: Array, slopes: Array
    ) -> Array | float:
        """Correct the explanations of rows X, in which `by_feature` halved each two-column term.

        A term's effect is how its distance to each vector of Z changes from the ``reference``
        row to a row of X, weighted by the ``slopes``.
        """
        return 0.0

    def suited_to(self, C: float) -> "BaseMetric":
        """The same metric, in a precision that is high enough for an SVM with this C."""
        return self

    def typical_parts(self, Z: Array) -> Array:
        """The sum of the `parts` over some random pairs of embedded rows."""
        Z = Z[:: 1 + len(Z) // SAMPLE_ROWS]
        others = (np.random.default_rng(k).permutation(Z) for k in range(_PARTNERS_PER_ROW))
        return np.sum([self.parts(Z, other).sum(axis=0, dtype=float) for other in others], axis=0)

    def relevances(self, shares: Array | None, owners: Sequence[int]) -> Array:
        """``relevances_``, given each column's share."""
        if shares is None:
            raise AttributeError("this model has no relevances_: use importances(X)")
        return shares


def half_typical(D: Array) -> float:
    """Half of the mean distance, capped so that a few far rows cannot inflate it."""
    return float(min(D.mean(), 3 * np.median(D[D > 0])) / 2) if D.any() else 0.0


@dataclass(frozen=True, eq=False)
class Outside(BaseMetric):
    """Adapts the caller's own `Metric` to the interface of `BaseMetric`."""

    inner: Metric

    def start(self, training: Training) -> "Outside":
        return Outside(self.inner.start(training))

    def parameters(self) -> tuple[Parameter, ...]:
        return self.inner.parameters()

    def at(self, theta: Theta) -> "Outside":
        return Outside(self.inner.at(theta))

    def embed(self, X: Matrix) -> Array:
        return as_float(self.inner.embed(as_float(X)))

    def parts(self, A: Array, B: Array) -> Array:
        return self.inner.parts(A, B)

    def targets(self, Z: Matrix) -> TargetsLike:
        return self.inner.targets(Z)

    def pull_back(self, X: Array, W: Array) -> dict[str, Any]:
        return self.inner.pull_back(as_float(X), W)
