"""A two-class problem, and the paper's OP3 and OP4 on it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data.rows import Rows
from fbeta.data.subjects import Subjects
from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.gram import DenseGram, KernelColumns, LazyGram
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.kernels.ridge import ridge
from fbeta.predict.left_out import LeftOut
from fbeta.predict.machines import Curves
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix, evenly_spaced
from fbeta.runtime.lazy import lazy
from fbeta.solvers import QP
from fbeta.solvers.problem import Gram
from fbeta.units.units import Units

LOSSES = ("squared_hinge", "hinge")
#: Above this many rows no n x n matrix is held.
DENSE_ROWS = 1500
#: With so many features for each row, all rows are about equally far apart.
WIDE = 10


@dataclass(frozen=True, eq=False)
class BinaryProblem:
    """Everything that stays the same while the hyperparameters change."""

    #: Embedded by the ``metric``.
    rows: Rows
    #: +1.0 or -1.0.
    y: Array
    weight: Array
    kernel: Kernel
    metric: BaseMetric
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
    subjects: Subjects = Subjects()
    #: The features that are codes of levels.
    coded: tuple[int, ...] = ()
    #: Of the features with monotone rules. A fit multiplies each weight by something at least 0.
    curves: Curves | None = None
    #: The class weight within each row's ``weight``. Scores do not count it.
    emphasis: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    @lazy
    def cost(self) -> Array:
        """w: what a row's slack costs."""
        return self.weight * np.where(self.y > 0, self.positive_cost or self.beta**2, 1.0)

    @property
    def counted_weight(self) -> Array:
        """What each row counts for in a score."""
        return self.weight if self.emphasis is None else self.weight / self.emphasis

    @property
    def has_span(self) -> bool:
        """Whether the machine is a hard margin on a definite K', as the span formulas assume."""
        return self.loss == "squared_hinge" and self.kernel.definite

    @property
    def is_on_averages(self) -> bool:
        """Whether the machine must keep no rows, and cannot do without centres either."""
        return self.subjects.private and not isinstance(self.kernel, Linear)

    @property
    def is_wide(self) -> bool:
        return self.rows.features >= WIDE * len(self)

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
    def null_loss(self) -> float:
        """sum(w slack²) of the best constant."""
        plus, total = self.cost[self.y > 0].sum(), self.cost.sum()
        return float(4 * plus * (total - plus) / total)

    def loss_of(self, values: Array) -> float:
        """sum(w slack²) at these decision values."""
        return float(self.cost @ np.maximum(1 - self.y * values, 0) ** 2)

    @property
    def chance_ratio(self) -> float:
        """The factor by which the best of a few alternatives may lower a loss by chance."""
        return float(np.exp(-0.3 / self.rare.sum() ** 0.5))

    def spread(self) -> float:
        """V: half a typical distance."""
        sample = self.rows.take(evenly_spaced(len(self), 160))
        return self.metric.spread(sample, self.kernel)

    def under(self, metric: BaseMetric) -> "BinaryProblem":
        if metric is self.metric:  # Its rows may hold their distances.
            return self
        rows = Rows(self.rows.source, self.rows.index, metric.embed)
        return replace(self, rows=rows, metric=metric)

    def at(self, theta: Theta) -> "BinaryProblem":
        """With the metric at these hyperparameters, if they include its own."""
        searched = any(param.name in theta for param in self.metric.parameters())
        return self.under(self.metric.at(theta)) if searched else self

    def take(self, rows: Array) -> "BinaryProblem":
        return replace(
            self,
            rows=self.rows.take(rows),
            y=self.y[rows],
            weight=self.weight[rows],
            units=self.units.take(rows),
            subjects=self.subjects.take(rows),
            offset=None if self.offset is None else self.offset[rows],
            emphasis=None if self.emphasis is None else self.emphasis[rows],
        )

    def left_out(self, values: Array, part: Any = slice(None)) -> LeftOut:
        """These ``values`` as the left-out ones of its rows, or of a ``part`` of them."""
        found = values[part], self.y[part] > 0, self.counted_weight[part], self.rows.index[part]
        return LeftOut.among(self.units.take(part), *found)

    def expansion(self, theta: Theta, vectors: Matrix) -> KernelColumns:
        return KernelColumns(self.kernel, self.metric, theta, vectors)

    def gram(self, theta: Theta, cache_mb: float) -> DenseGram | LazyGram:
        memory.keep_freed_pages()
        gram: DenseGram | LazyGram
        if len(self) <= DENSE_ROWS or not self.metric.encoding.has_columns:
            gram = DenseGram(self.kernel.values(self.metric.among(self.rows), theta))
        else:
            gram = LazyGram(self.expansion(theta, self.rows.X), self.rows.X, cache_mb)
        if not float(np.abs(gram.diagonal).max()) < 1e120:
            raise InputError("the kernel's values overflow: scale the features, or raise sigma")
        return gram

    def op3(self, gram: Gram, C: float) -> QP:
        """The dual of the machine: x is alpha."""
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
