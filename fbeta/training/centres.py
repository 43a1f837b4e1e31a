"""Choosing the Nyström centres of an approximate fit: how many, and which points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data.subjects import Subjects, uneven
from fbeta.kernels.base import Theta
from fbeta.runtime.arrays import Array, blocks, evenly_spaced
from fbeta.selection import samples
from fbeta.selection.base import Choice
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Centres, Features, PrimalFit

#: The number of centres is this factor times the root of the SVM's degrees of freedom.
_CENTRES_FACTOR, _FEWEST_CENTRES, _MOST_CENTRES = 18, 250, 1100
#: The most rows among which a centre's neighbours are sought.
_CANDIDATES = 20_000
#: With fewer rows than this, all rows have nearly the same neighbours.
_FEW_ROWS = 15
#: A cell has an averaged centre for this share of its rows.
_CENTRES_PER_CELL_ROW = 0.4


def centre_count(dof_per_vector: float, rows: int) -> int:
    wanted = _CENTRES_FACTOR * (dof_per_vector * rows) ** 0.5
    return int(min(np.clip(wanted, _FEWEST_CENTRES, _MOST_CENTRES), max(rows / 2, min(rows, 100))))


def dof_of(centres: int, rows: int) -> float:
    """The degrees of freedom per support vector for which these rows get this many centres."""
    return (centres / _CENTRES_FACTOR) ** 2 / rows


class RowCentres:
    """Uses training rows as centres, for a model that may keep them."""

    #: Whether the exact SVM, whose centres are its support vectors, is ruled out.
    needs_centres = False

    def at(self, problem: Task, seeds: Array) -> Centres:
        """Return a centre at or near each of the problem's rows that ``seeds`` numbers."""
        return Centres(problem.rows.read(seeds), problem.rows.index[seeds])

    def fit(self, problem: Task, theta: Theta, features: Features, guess: Array) -> PrimalFit[Task]:
        return PrimalFit(problem, theta, features, guess)

    def fit_cell(self, cell: Task, theta: Theta) -> ExactFit | PrimalFit[Task] | None:
        """Train the SVM of one cell, on top of its offset. None means that it adds nothing."""
        fit = DualFit(cell, theta)
        return fit if len(fit.solution.support) else None

    def shared(self, choices: Sequence[Choice]) -> Sequence[Choice]:
        """Give the classes of one kernel the same centres, where that is possible."""
        return choices


@dataclass(frozen=True, eq=False)
class AveragedCentres(RowCentres):
    """Uses means of five subjects as centres, for a model that must not reveal any row.

    The rows are averaged as the metric has embedded them. So a weekday or a ratio is the rows'
    mean too, and not that of their mean date or amounts.
    """

    #: Those of all rows of the source.
    subjects: Subjects
    needs_centres = True

    def _means(self, problem: Task, rows: Array, members: Array, weights: Array) -> Array:
        """Average those of the ``rows`` that each row of ``members`` numbers."""
        subjects, metric = self.subjects.take(problem.rows.index[rows]), problem.metric
        means = subjects.averages(problem.rows.read(rows), members, metric.code_entries, weights)
        return metric.rounded(means)

    def _about_the_mean(self, problem: Task) -> Centres:
        """Means of all rows, tilted along each column. An SVM on these is nearly linear."""
        rows = np.arange(0, len(problem), 1 + len(problem) // 200)
        Z = problem.rows.read(rows)
        gaps = (Z - Z.mean(axis=0)).T[:_FEW_ROWS]
        tilts = gaps / np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1e-30)
        weights = (1 + 0.8 * np.r_[tilts, -tilts]) * uneven(len(rows))
        members = np.tile(np.arange(len(rows)), (len(weights), 1))
        return Centres(self._means(problem, rows, members, weights))

    def _neighbours(self, problem: Task, seeds: Array) -> Array:
        """The distinct sets of a seed and its nearest rows of other subjects, of either class.

        Centres that mix the classes owe little to any label, so leverages can leave rows out.
        """
        among = np.union1d(np.arange(0, len(problem), 1 + len(problem) // _CANDIDATES), seeds)
        Z, subjects = problem.rows.read(among), self.subjects.take(problem.rows.index[among])
        targets, lengths, found = problem.metric.targets(Z), problem.metric.diagonal(Z), []
        for part in blocks(len(seeds), 4 * len(among)):
            D = targets.against(Z[among.searchsorted(seeds[part])])
            found.append(
                subjects.nearest(lengths - 2 * D if problem.kernel.measure == "dot" else D)
            )
        return among[np.unique(np.vstack(found), axis=0)]

    def at(self, problem: Task, seeds: Array) -> Centres:
        if len(problem) < _FEW_ROWS:
            return self._about_the_mean(problem)
        members = self._neighbours(problem, seeds)
        rows, places = np.unique(members, return_inverse=True)
        places = places.reshape(members.shape)
        means = self._means(problem, rows, places, uneven(places.size).reshape(places.shape))
        # A mean may equal one of its rows, as a vote on categories does. Drop it, unless all do.
        equal: Any = np.isclose(problem.rows.read(rows)[places], means[:, None], 1e-3, 0).all(
            axis=2
        )
        means = means[equal.all(axis=1) | ~equal.any(axis=1)]
        return Centres(means) if len(means) else self._about_the_mean(problem)

    def fit(self, problem: Task, theta: Theta, features: Features, guess: Array) -> PrimalFit[Task]:
        if problem.rows.features < len(problem):
            return PrimalFit(problem, theta, features, guess)
        return WideFit(self, problem, theta, features, guess)

    def fit_cell(self, cell: Task, theta: Theta) -> PrimalFit[Task] | None:
        assert cell.offset is not None
        if not self.subjects.take(cell.rows.index).share(np.zeros(len(cell), int))[0]:
            return None
        hardest_first = np.argsort(cell.y * cell.offset, kind="stable")
        seeds = np.sort(hardest_first[: int(_CENTRES_PER_CELL_ROW * len(cell))])
        return PrimalFit(cell, theta, Features(cell, theta, self.at(cell, seeds)), cell.offset)

    def shared(self, choices: Sequence[Choice]) -> Sequence[Choice]:
        first, theta = choices[0].problem, choices[0].theta
        cases = np.array([choice.problem.rare.sum() for choice in choices])
        dof = np.average([choice.dof_per_vector for choice in choices], weights=cases)
        count = centre_count(dof * len(choices) ** 0.5, len(first))
        shares = np.ceil(count * cases**0.5 / (cases**0.5).sum()).astype(int)
        by_class = [
            samples.of_rare_class(choice.problem, share)
            for choice, share in zip(choices, shares, strict=True)
        ]
        seeds = np.unique(np.concatenate(by_class))
        others = samples.subsample(first, max(count - len(seeds), 2))[1]
        features = Features(first, theta, self.at(first, np.union1d(seeds, others)))
        return [replace(choice, features=features) for choice in choices]


class WideFit(PrimalFit[Task]):
    """A fit on averaged centres, for data with more columns than rows.

    There an average is far nearer to its members than to any new row. So a row is only left out
    if the centres are placed again without it.
    """

    def __init__(self, selector: AveragedCentres, *fit: Any) -> None:
        super().__init__(*fit)
        self.selector = selector

    def leave_out(self, exact: bool = False) -> None:
        return None

    def refit(self, keep: Array, key: Any = None) -> Array:
        fewer, old = self.problem.take(np.flatnonzero(keep)), self.features
        centres = self.selector.at(fewer, evenly_spaced(len(fewer), old.width))
        features = Features(fewer, self.theta, centres, old.monotone)
        fit = PrimalFit(fewer, self.theta, features, self.values[keep])
        return features.evaluated(self.problem.rows, fit.w)
