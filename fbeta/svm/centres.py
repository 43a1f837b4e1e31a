"""The points that a primal fit expands in: rows as landmarks, or averages of several subjects."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from fbeta.data.rows import Rows, blocks
from fbeta.data.subjects import uneven
from fbeta.kernels.base import Theta
from fbeta.predict.machines import SVM, Basis
from fbeta.runtime.arrays import Array, Matrix
from fbeta.svm.machines import machine_of, support_of
from fbeta.svm.problem import BinaryProblem

#: Neighbours are sought among so many rows.
_CANDIDATES = 20_000
#: Fewer rows have no neighbourhoods that differ.
_FEW_ROWS = 15


class Centres(Protocol):
    def __len__(self) -> int: ...

    def take(self, part: Array | slice) -> Self: ...

    def embedded(self, problem: BinaryProblem) -> Matrix:
        """As the kernel of a problem on the same source sees them."""

    def machine(
        self, problem: BinaryProblem, theta: Theta, coef: Array, intercept: float
    ) -> SVM: ...


def _view(problem: BinaryProblem, index: Array) -> Rows:
    return Rows(problem.rows.source, index, problem.rows.embed, problem.rows.origin)


@dataclass(frozen=True, eq=False)
class Landmarks:
    #: Their numbers among the caller's rows.
    index: Array

    def __len__(self) -> int:
        return len(self.index)

    def take(self, part: Array | slice) -> Self:
        return replace(self, index=self.index[part])

    def embedded(self, problem: BinaryProblem) -> Matrix:
        return _view(problem, self.index).read(slice(None))

    def machine(self, problem: BinaryProblem, theta: Theta, coef: Array, intercept: float) -> SVM:
        basis = support_of(replace(problem, rows=_view(problem, self.index)), np.arange(len(self)))
        return machine_of(problem, theta, basis, coef, intercept)


@dataclass(frozen=True, eq=False)
class Kept:
    """Weighted means of rows, as the metric has embedded them.

    So a weekday or a ratio is the rows' mean too, and not that of their mean date or amounts.
    """

    vectors: Array

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, part: Array | slice) -> Self:
        return replace(self, vectors=self.vectors[part])

    def embedded(self, problem: BinaryProblem) -> Array:
        return self.vectors

    def machine(self, problem: BinaryProblem, theta: Theta, coef: Array, intercept: float) -> SVM:
        return machine_of(problem, theta, Basis(None, None), coef, intercept, vectors=self.vectors)


def _means(problem: BinaryProblem, members: Array, weights: Array) -> Kept:
    """Average the problem's rows that each row of ``members`` numbers.

    A mean that equals one of its rows, as a vote on categories may, is dropped unless all do.
    """
    rows, places = np.unique(members, return_inverse=True)
    Z, places = problem.rows.read(rows), places.reshape(members.shape)
    means = problem.metric.averaged(Z, problem.subjects.take(rows), places, weights)
    equal: Any = np.isclose(Z[places], means[:, None], 1e-3, 0).all(axis=2)
    return Kept(means[equal.all(axis=1) | ~equal.any(axis=1)])


def _about_the_mean(problem: BinaryProblem) -> Kept:
    """Means of all rows, tilted along each column. A machine on these is nearly linear."""
    rows = np.arange(0, len(problem), 1 + len(problem) // 200)
    Z = problem.rows.read(rows)
    gaps = (Z - Z.mean(axis=0)).T[:_FEW_ROWS]
    tilts = gaps / np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1e-30)
    weights = (1 + 0.8 * np.r_[tilts, -tilts]) * uneven(len(rows))
    members = np.tile(np.arange(len(rows)), (len(weights), 1))
    return Kept(problem.metric.averaged(Z, problem.subjects.take(rows), members, weights))


def _averages(problem: BinaryProblem, seeds: Array) -> Kept:
    """Of each seed and its nearest rows of other subjects and any class.

    Centres that mix the classes owe little to any label, so leverages can leave rows out.
    """
    if len(problem) < _FEW_ROWS:
        return _about_the_mean(problem)
    among = np.union1d(np.arange(0, len(problem), 1 + len(problem) // _CANDIDATES), seeds)
    candidates, subjects = problem.rows.read(among), problem.subjects.take(among)
    targets, lengths = problem.metric.targets(candidates), problem.metric.diagonal(candidates)
    found = []
    for part in blocks(len(seeds), 4 * len(among)):
        D = targets.against(candidates[among.searchsorted(seeds[part])])
        found.append(subjects.nearest(lengths - 2 * D if problem.kernel.measure == "dot" else D))
    members = among[np.unique(np.vstack(found), axis=0)]
    centres = _means(problem, members, uneven(members.size).reshape(members.shape))
    return centres if len(centres) else _about_the_mean(problem)


def centres_at(problem: BinaryProblem, seeds: Array) -> Centres:
    """These of the problem's rows, or averages about them if it must not keep any."""
    if problem.is_on_averages:
        return _averages(problem, seeds)
    return Landmarks(problem.rows.index[seeds])
