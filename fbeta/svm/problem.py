"""A two-class problem, and the paper's OP3 and OP4 on it."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.distances import among, from_origin, stretched, targets
from fbeta.kernels.gram import DenseGram, LazyGram, gather
from fbeta.kernels.ridge import ridge
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy
from fbeta.solvers import QP
from fbeta.solvers.problem import Gram

LOSSES = ("squared_hinge", "hinge")
#: Above this many rows no n x n matrix is held.
DENSE_ROWS = 1500


@dataclass(frozen=True, eq=False)
class BinaryProblem:
    """Everything that stays the same while the hyperparameters change."""

    rows: Rows
    #: +1.0 or -1.0.
    y: Array
    weight: Array
    kernel: Kernel
    beta: float
    loss: str = "squared_hinge"
    #: What is left out together.
    units: Units = Units()
    #: What a positive row's slack costs beside a negative one's, if not beta².
    positive_cost: float | None = None
    #: Where left-out values are cut when they are scored, if not at their best threshold.
    threshold: float | None = None
    #: Fixes the folds and subsamples.
    seed: int = 0
    #: Values that the rows already have from another machine, to which this one's are added.
    offset: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    @lazy
    def cost(self) -> Array:
        """w: what a row's slack costs."""
        return self.weight * np.where(self.y > 0, self.positive_cost or self.beta**2, 1.0)

    @property
    def smooth(self) -> bool:
        """Whether the machine is a hard margin on a definite K', as the span formulas assume."""
        return self.loss == "squared_hinge" and self.kernel.definite

    @lazy
    def rare(self) -> Array:
        """A mask of the smaller class."""
        return self.y == (1 if self.y.sum() <= 0 else -1)

    @lazy
    def rare_cases(self) -> float:
        """How many independent cases the rows of the smaller class amount to."""
        effect = self.units.design_effect(self.rare, np.ones(len(self)))
        return max(self.units.count(self.rare), self.rare.sum() / effect)

    @property
    def blind_loss(self) -> float:
        """sum(w slack²) of the best constant."""
        plus, total = self.cost[self.y > 0].sum(), self.cost.sum()
        return float(4 * plus * (total - plus) / total)

    @property
    def luck(self) -> float:
        """The factor by which the best of a few alternatives may lower a loss by chance."""
        return float(np.exp(-0.3 / self.rare.sum() ** 0.5))

    def spread(self) -> float:
        """V: half a typical distance, which a few far rows cannot inflate."""
        measure = self.kernel.measure
        sample = self.rows.take(np.unique(np.linspace(0, len(self) - 1, 160).astype(int)))
        if measure == "given":
            K = among("given", sample)
            D = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
        elif measure == "dot" and self.kernel.parameters(1.0):
            D = 2 * from_origin("dot", sample.X)  # Such a kernel depends on where the origin is.
        else:
            D = among("sqeuclidean" if measure == "dot" else measure, sample)
        if not D.any():  # All rows are equal, and only a dot product still has a size.
            return float(measure == "dot" and from_origin("dot", sample.X).max()) or 1.0
        return float(min(D.mean(), 3 * np.median(D[D > 0])) / 2)

    def take(self, rows: Array) -> "BinaryProblem":
        return replace(
            self,
            rows=self.rows.take(rows),
            y=self.y[rows],
            weight=self.weight[rows],
            units=self.units.take(rows),
            offset=None if self.offset is None else self.offset[rows],
        )

    def measures(self, theta: Theta, rows: Array | None = None) -> Array:
        """The measure among all rows, or some, under the per-feature weights if there are any."""
        name = self.kernel.measure
        if "features" not in theta and (rows is None or name == "given"):
            D = among(name, self.rows)
            return D if rows is None else gather(D, rows, rows)
        X = stretched(name, self.rows.X, theta.get("features"))
        X = X if rows is None else X[rows]
        return targets(name, X).against(X)

    def gram(self, theta: Theta, cache_mb: float) -> DenseGram | LazyGram:
        memory.keep_freed_pages()
        gram: DenseGram | LazyGram
        if len(self) <= DENSE_ROWS or self.kernel.measure == "given":
            gram = DenseGram(self.kernel.values(self.measures(theta), theta))
        else:
            X = stretched(self.kernel.measure, self.rows.X, theta.get("features"))
            gram = LazyGram(self.kernel, theta, X, cache_mb)
        if not float(np.abs(gram.diagonal).max()) < 1e120:
            raise InputError("the kernel's values overflow: scale the features, or raise sigma")
        return gram

    def op3(self, gram: Gram, C: float) -> QP:
        """The dual of the machine: x is alpha."""
        n, hinge = len(self), self.loss == "hinge"
        return QP(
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
        return replace(dual, p=-dual.diagonal, s=np.ones(n), t=1.0, u=np.full(n, np.inf), scale=2.0)
