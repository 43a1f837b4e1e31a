"""What a metric is: the way from encoded rows to the distances that a kernel is a function of."""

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

#: For typical parts of the distance, each sampled row is measured against this many others.
_PARTNERS = 8


@dataclass(frozen=True, eq=False)
class Training:
    """What a metric may know of the training rows before the search."""

    rows: Rows
    kinds: Sequence[str]
    #: Each row's part in any statistic. The classes weigh alike, and all sum to 1.
    share: Array
    #: The columns that only tell the time, so that their later values will all be new.
    clocks: Sequence[int] = ()
    #: For all rows of the source.
    blur: Blur = Blur()
    #: The columns that the metric must not read, since they have monotone rules.
    ruled: Sequence[int] = ()

    @lazy
    def X(self) -> Array:
        return self.rows.source[self.rows.index]

    @lazy
    def order(self) -> list[int]:
        """The columns, ordered by their content, so that their places decide nothing."""
        return Comparable.of(
            self.rows.take(np.s_[:: 1 + len(self.rows) // LARGE_SAMPLE_ROWS]), self.kinds
        ).order.tolist()


class Residuals(NamedTuple):
    """What a machine gets wrong on encoded rows X that it has not seen."""

    X: Array
    #: As in `Training`.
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
        """What is measured of encoded rows."""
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
    """A `Metric` with all else that the package asks of one, which is not public."""

    #: Whether it takes categories as codes and missing values as NaN, and not indicators and fills.
    takes_codes: ClassVar[bool] = False
    #: Whether a row holds features, and not its kernel values against the training rows.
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
        return False

    def reads(self, feature: int) -> bool:
        """Whether the distances may depend on it."""
        return True

    def embed_new(self, X: Matrix) -> Matrix:
        """`embed`, for rows that were not trained on."""
        return self.embed(as_dense(X))

    def distance_factors(self, factor: float, rough: float = 1.0) -> Theta:
        """By parameter, the factors that make all distances so many times as long.

        The parts that are not smooth are multiplied by ``rough`` as well.
        """
        return {}

    def informed(self, classes: Iterable[tuple[Array, Array]]) -> list[Theta]:
        """Starts to choose from, as factors by parameter, given each class's rows and labels."""
        return [{}]

    def following(self, earlier: "BaseMetric") -> "tuple[BaseMetric, Theta] | None":
        """A metric and its parameters that go on from one learned on the same rows, if it can."""
        return None

    @property
    def grows(self) -> bool:
        """Whether it has a use for `grown`."""
        return False

    def grown(self, thetas: Sequence[Theta], missed: Residuals) -> "tuple[BaseMetric, list[Theta]]":
        """A metric with parts for what this one missed, and without those that it does not need.

        ``thetas`` are the folds' mean parameters and then each fold's. The latter are returned as
        those of the new metric.
        """
        raise NotImplementedError

    def pairs(self, Z: Array, names: Sequence[str]) -> dict[str, float]:
        """Its parts that are of two columns, each with its share of the distances among Z."""
        return {}

    @property
    def code_entries(self) -> slice:
        """The entries of an embedded row that are codes of categories, which have no mean."""
        return slice(0)

    def rounded(self, Z: Array) -> Array:
        """Embedded rows, with no more digits than are worth storing."""
        return Z

    def cached(self, X: Array) -> tuple["BaseMetric", Array]:
        """The same distances, from rows on which the work that no parameter changes is done."""
        return self, X

    def among(self, rows: Rows, some: Array | None = None) -> Array:
        """The distances among ``some`` of the rows; or among all, which is computed once."""
        if some is not None:
            return self.targets(Z := rows.X[some]).against(Z)
        if "among" not in rows.shared:
            memory.require(
                2 * len(rows) ** 2, f"the matrix of {len(rows):,} rows", "use fewer rows"
            )
            rows.shared["among"] = self._among(rows)
        return rows.shared["among"]

    def _among(self, rows: Rows) -> Array:
        return self.targets(rows.X).against(rows.X)

    def depth(self, targets: Any, Z: Matrix) -> int:
        """The multiply-adds of one distance to the `targets` of Z."""
        return Z.shape[1]

    def diagonal(self, Z: Matrix) -> Array:
        """Each row against itself."""
        return np.zeros(Z.shape[0], Z.dtype)

    def spread(self, rows: Rows, kernel: Kernel) -> float:
        """V: half a typical distance."""
        return half_typical(self.among(rows)) or 1.0

    def weighted_parts(self, A: Array, Z: Array, W: Array) -> Array:
        """For each row i of A, the sum over j of W[i, j] times its `parts` against Z[j]."""
        return np.array([weights @ self.parts(row, Z) for row, weights in zip(A, W, strict=True)])

    def by_feature(self, parts: Array, features: int) -> Array:
        """Sums of `parts`, each moved to the encoded feature that it comes from."""
        return parts

    def pair_correction(
        self, X: Matrix, reference: Matrix, Z: Array, slopes: Array
    ) -> Array | float:
        """What to add to `by_feature`'s halves of two-column parts, in the reasons of rows X.

        Such a part's change from the ``reference`` to each vector of Z counts by its ``slopes``.
        """
        return 0.0

    def suited_to(self, C: float) -> "BaseMetric":
        """With digits enough for a machine whose slack costs this much."""
        return self

    def typical_parts(self, Z: Array) -> Array:
        """The sum of the `parts` over some random pairs of embedded rows."""
        Z = Z[:: 1 + len(Z) // SAMPLE_ROWS]
        others = (np.random.default_rng(k).permutation(Z) for k in range(_PARTNERS))
        return np.sum([self.parts(Z, other).sum(axis=0, dtype=float) for other in others], axis=0)

    def relevances(self, shares: Array | None, owners: Sequence[int]) -> Array:
        """``relevances_``, given each column's share."""
        if shares is None:
            raise AttributeError("this model has no relevances_: use importances(X)")
        return shares


def half_typical(D: Array) -> float:
    """Half of a mean that a few far rows cannot inflate."""
    return float(min(D.mean(), 3 * np.median(D[D > 0])) / 2) if D.any() else 0.0


@dataclass(frozen=True, eq=False)
class Outside(BaseMetric):
    """The caller's own metric."""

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
