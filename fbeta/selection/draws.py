"""Where a search's batches come from: rows near the boundary, or rows near each other."""

import math

import numpy as np

from fbeta.errors import SolverError
from fbeta.kernels.base import Theta
from fbeta.runtime.arrays import Array
from fbeta.selection.constants import SEARCH
from fbeta.selection.task import Task
from fbeta.svm import partition


def largest_batch(rows: int, limit: int) -> int:
    return min(limit, math.ceil(SEARCH.batch_share * rows))


class Draws:
    """Batches of the ``rows`` of a problem, which favour the rarer class and the hard rows."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        self.problem, self.rows, self.rng = problem, rows, rng
        self.rare, self.common = rows[problem.rare[rows]], rows[~problem.rare[rows]]
        #: Each row's last decision value and left-out slack, and its cost once it has those.
        self.values, self.slack, self.seen = np.zeros((3, len(problem)))
        #: Of the last batch, as in `BatchFit`.
        self.dof_per_vector = 1.0

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        """A batch's rows, and their problem."""
        problem, rare, common = self.problem, self.rare, self.common
        size = largest_batch(len(self.rows), limit)
        share = max(SEARCH.rare_share, len(rare) / len(self.rows))
        few = min(round(SEARCH.batch_share * len(rare)), max(1, int(size * share)))
        if not few * (many := min(size - few, len(common))):
            raise SolverError("a batch needs rows of both classes")
        # Waiting times, of which the shortest are a sample by these chances.
        margin = (problem.y[common] * self.values[common]).clip(0, 30)
        wait = self.rng.standard_exponential(len(common)) * (1 + np.exp(SEARCH.hardness * margin))
        hard = common[np.argpartition(wait, many - 1)[:many]]
        rows = np.sort(np.r_[self.rng.choice(rare, few, replace=False), hard])
        batch = problem.take(rows)
        # Weighting by all of the undersampling would drown the rare class again.
        batch.weight[~problem.rare[rows]] *= math.sqrt(len(common) / many / (len(rare) / few))
        return rows, batch

    def mean_loss(self, rows: Array, slack: Array) -> float:
        """Over all rows that were seen, given a batch's left-out slack."""
        self.slack[rows], self.seen[rows] = slack, self.problem.cost[rows]
        return float(self.seen @ self.slack**2 / self.seen.sum())


class Neighbourhoods(Draws):
    """Each batch is a cell. Half way through the search they are cut anew, by the new metric."""

    def __init__(self, problem: Task, rows: Array, rng: np.random.Generator) -> None:
        super().__init__(problem, rows, rng)
        self.waiting: list[Array] = []
        self.values[:] = problem.offset

    def draw(self, limit: int, theta: Theta) -> tuple[Array, Task]:
        if not self.waiting:
            problem = self.problem.take(self.rows).at(theta)
            pivots = problem.rows.read(partition.pivots(len(problem)))
            cells = partition.cut(problem, theta, limit, pivots)[1]
            order = np.resize(self.rng.permutation(len(cells)), SEARCH.local_steps // 2)
            self.waiting = [self.rows[cells[k][: 2 * limit]] for k in order]
        rows = self.waiting.pop()
        return rows, self.problem.take(rows)
