"""A two-class problem, and the paper's OP3 and OP4 on it."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.distances import Targets, stretched
from fbeta.kernels.gram import DenseGram, LazyGram
from fbeta.kernels.ridge import ridge
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy
from fbeta.solvers import QP, Solver
from fbeta.solvers.problem import Gram

LOSSES = ("squared_hinge", "hinge")
#: Above this many rows no n x n matrix is held.
DENSE_ROWS = 1500
CACHE_MB = 1024.0


@dataclass(frozen=True, eq=False)
class BinaryProblem:
    """Everything that stays the same while the hyperparameters change."""

    points: Rows
    #: +1.0 or -1.0.
    y: Array
    weight: Array
    kernel: Kernel
    beta: float
    solver: Solver
    loss: str = "squared_hinge"
    groups: Array | None = None
    #: None when it is to be chosen.
    threshold: float | None = None
    #: True for the standard machine, which treats both classes alike whatever beta is.
    standard: bool = False
    #: False for a plain fit, whose solution nobody will factorise.
    spanned: bool = True
    cache_mb: float = CACHE_MB
    seed: int = 0

    def __len__(self) -> int:
        return len(self.y)

    @lazy
    def cost(self) -> Array:
        """w: what a row's slack costs."""
        return self.weight * np.where((self.y > 0) & (not self.standard), self.beta**2, 1.0)

    @property
    def smooth(self) -> bool:
        """Whether the machine is a hard margin on a definite K', as the span formulas assume."""
        return self.loss == "squared_hinge" and self.kernel.definite

    def take(self, rows: Array) -> "BinaryProblem":
        return replace(
            self,
            points=self.points.take(rows),
            y=self.y[rows],
            weight=self.weight[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def measures(self, theta: Theta, rows: Array | None = None) -> Array:
        """The measure among all rows, or some, under the per-feature weights if there are any."""
        name = self.kernel.measure
        if rows is None and "features" not in theta:
            return self.points.measures(name)
        if name == "given":
            return DenseGram(self.points.measures(name)).block(*[np.asarray(rows)] * 2)
        X = stretched(name, self.points.X, theta.get("features"))
        X = X if rows is None else X[rows]
        return Targets(name, X).against(X)

    def gram(self, theta: Theta) -> DenseGram | LazyGram:
        memory.keep_freed_pages()
        gram: DenseGram | LazyGram
        if len(self) <= DENSE_ROWS or self.kernel.measure == "given":
            gram = DenseGram(self.kernel.values(self.measures(theta), theta))
        else:
            X = stretched(self.kernel.measure, self.points.X, theta.get("features"))
            gram = LazyGram(self.kernel, theta, X, self.cache_mb)
        if not np.abs(gram.diagonal).max() < 1e120:
            raise InputError("the kernel's values overflow: scale the features, or raise sigma")
        return gram

    def op3(self, gram: Gram, C: float) -> QP:
        """The dual of the machine: x is alpha."""
        n, hinge = len(self), self.loss == "hinge"
        return QP(
            gram,
            ridge=np.zeros(n) if hinge else ridge(self.cost, C),
            p=np.full(n, -1.0),
            s=self.y,
            t=0.0,
            u=C * self.cost if hinge else np.full(n, np.inf),
            convex=self.kernel.definite,
        )

    def op4(self, gram: Gram, C: float) -> QP:
        """The dual of the smallest sphere around the rows under K': x is lambda."""
        n, dual = len(self), self.op3(gram, C)
        return replace(dual, p=-dual.diagonal, s=np.ones(n), t=1.0, u=np.full(n, np.inf), scale=2.0)
