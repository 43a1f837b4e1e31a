"""A two-class problem, and the paper's OP3 and OP4 on it."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.fixed import ridge
from fbeta.kernels.gram import DenseGram, KernelColumns, LazyGram
from fbeta.kernels.learned import fixed_kernel, unscaled
from fbeta.kernels.metrics import BaseMetric
from fbeta.kernels.metrics.scaled import checked_kernel
from fbeta.runtime import lazy, memory
from fbeta.runtime.arrays import Array, Matrix, Rows, evenly_spaced
from fbeta.runtime.checks import one_of, positive
from fbeta.runtime.validation import as_matrix
from fbeta.solvers import EXACT_ROWS, QP
from fbeta.solvers.problem import Gram

LOSSES = ("squared_hinge", "hinge")
#: The default budget for cached kernel rows.
CACHE_MB = 1024.0


@dataclass(frozen=True, eq=False)
class BinaryProblem:
    """Everything that stays the same while the hyperparameters change."""

    #: The rows, as the ``metric`` embeds them.
    rows: Rows
    #: +1.0 or -1.0.
    y: Array
    weight: Array
    kernel: Kernel
    metric: BaseMetric
    beta: float
    loss: str = "squared_hinge"
    #: What a positive row's slack costs beside a negative one's, if not beta².
    positive_cost: float | None = None
    #: Rows with the same code are left out together.
    groups: Array | None = None
    #: Decision values that the rows already have from another model, to which this one's add.
    offset: Array | None = None

    @classmethod
    def from_arrays(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        C: float,
        sigma: float | None,
        beta: float,
        kernel: str | Kernel,
        loss: str = "squared_hinge",
    ) -> tuple[Self, dict[str, Any]]:
        """Return a problem on X as it is, and its hyperparameters. Others are at their start."""
        X, signs = as_matrix(X), np.asarray(y)
        if signs.shape != X.shape[:1] or set(signs.tolist()) != {-1, 1}:
            raise InputError("y must hold -1 or +1 for each row of X, and both must occur")
        rows = Rows(X, np.arange(len(signs)))
        chosen = checked_kernel(fixed_kernel(kernel), rows)
        theta = {"C": positive("C", C)} | {k.name: k.first for k in chosen.parameters(1.0)}
        if "sigma2" in theta:
            theta["sigma2"] = positive("sigma", sigma) ** 2
        settings = chosen, unscaled(chosen), positive("beta", beta), one_of("loss", loss, LOSSES)
        return cls(rows, signs.astype(float), np.ones(len(signs)), *settings), theta

    def __len__(self) -> int:
        return len(self.y)

    @lazy
    def cost(self) -> Array:
        """w: what a row's slack costs."""
        return self.weight * np.where(self.y > 0, self.positive_cost or self.beta**2, 1.0)

    @property
    def has_span(self) -> bool:
        """Whether the SVM is a hard margin on a definite K', as the span formulas assume."""
        return self.loss == "squared_hinge" and self.kernel.definite

    @property
    def null_loss(self) -> float:
        """sum(w slack²) of the best constant."""
        plus, total = self.cost[self.y > 0].sum(), self.cost.sum()
        return float(4 * plus * (total - plus) / total)

    def loss_of(self, values: Array) -> float:
        """sum(w slack²) at these decision values."""
        return float(self.cost @ np.maximum(1 - self.y * values, 0) ** 2)

    def spread(self) -> float:
        """V: half a typical distance."""
        sample = self.rows.take(evenly_spaced(len(self), 160))
        return self.metric.spread(sample, self.kernel)

    def under(self, metric: BaseMetric) -> Self:
        if metric is self.metric:  # Its rows may hold their distances.
            return self
        rows = Rows(self.rows.source, self.rows.index, metric.embed)
        return replace(self, rows=rows, metric=metric)

    def at(self, theta: Theta) -> Self:
        """Return the problem with its metric at these hyperparameters, if they include its own."""
        searched = any(param.name in theta for param in self.metric.parameters())
        return self.under(self.metric.at(theta)) if searched else self

    def _by_row(self, rows: Array) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("y", "weight", "groups", "offset")}
        return {name: values[rows] for name, values in fields.items() if values is not None}

    def take(self, rows: Array) -> Self:
        return replace(self, rows=self.rows.take(rows), **self._by_row(rows))

    def group_numbers(self) -> Array:
        """Each row's group. Without ``groups``, each row is its own."""
        return np.arange(len(self)) if self.groups is None else self.groups

    def expansion(self, theta: Theta, vectors: Matrix) -> KernelColumns:
        return KernelColumns(self.kernel, self.metric, theta, vectors)

    def gram(self, theta: Theta, cache_mb: float) -> DenseGram | LazyGram:
        memory.keep_freed_pages()
        gram: DenseGram | LazyGram
        if len(self) <= EXACT_ROWS or not self.metric.has_columns:
            gram = DenseGram(self.kernel.values(self.metric.among(self.rows), theta))
        else:
            gram = LazyGram(self.expansion(theta, self.rows.X), self.rows.X, cache_mb)
        if not float(np.abs(gram.diagonal).max()) < 1e120:
            raise InputError("the kernel's values overflow: scale the features, or raise sigma")
        return gram

    def op3(self, gram: Gram, C: float) -> QP:
        """The dual of the SVM: x is alpha."""
        n, hinge = len(self), self.loss == "hinge"
        return QP.on(
            gram,
            ridge=np.zeros(n) if hinge else ridge(self.cost, C),
            p=np.full(n, -1.0) if self.offset is None else self.y * self.offset - 1,
            s=self.y,
            t=0.0,
            u=C * self.cost if hinge else np.full(n, np.inf),
            convex=self.kernel.definite,
        )

    def op4(self, gram: Gram, C: float) -> QP:
        """The dual of the smallest sphere around the rows under K': x is lambda."""
        n, dual = len(self), self.op3(gram, C)
        return QP.on(
            gram,
            ridge=dual.ridge,
            p=-dual.diagonal,
            s=np.ones(n),
            t=1.0,
            u=np.full(n, np.inf),
            scale=2.0,
            convex=dual.convex,
        )


#: Any kind of problem. A fit keeps the one that it was given.
Problem = TypeVar("Problem", bound=BinaryProblem)


def op3(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    kernel: str | Kernel = "rbf",
    loss: str = "squared_hinge",
) -> QP:
    """The dual of the F-beta SVM, for `fbeta.solvers.solve`. Its x is alpha.

    X is used as given, and y holds -1 and +1. The rest is as in `fbeta.FBetaSVC`.
    """
    problem, theta = BinaryProblem.from_arrays(X, y, C, sigma, beta, kernel, loss)
    return problem.op3(problem.gram(theta, CACHE_MB), theta["C"])


def op4(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    kernel: str | Kernel = "rbf",
) -> QP:
    """The dual of the smallest sphere around the rows under K'. Its minimum is -R².

    The parameters are those of `op3`.
    """
    problem, theta = BinaryProblem.from_arrays(X, y, C, sigma, beta, kernel)
    return problem.op4(problem.gram(theta, CACHE_MB), theta["C"])
