"""Choosing the Nyström centres of an approximate fit: how many, and which points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data.subjects import MIN_SUBJECTS, Subjects, uneven
from fbeta.kernels.base import Theta
from fbeta.runtime.arrays import LARGE_SAMPLE_ROWS, Array, blocks, evenly_spaced
from fbeta.selection import samples
from fbeta.selection.base import Choice
from fbeta.selection.validation import ExactFit, Task
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Centres, Features, PrimalFit

#: The number of centres is this factor times the square root of the SVM's degrees of freedom.
_CENTRES_FACTOR = 18
_MIN_CENTRES, _MAX_CENTRES = 250, 1100
_MAX_NEIGHBOUR_CANDIDATES = 20_000
#: With fewer rows than this, all rows have nearly the same neighbours.
_FEW_ROWS = 3 * MIN_SUBJECTS
_CENTRES_PER_CELL_ROW = 0.4


def centre_count(dof_per_vector: float, rows: int) -> int:
    wanted = _CENTRES_FACTOR * (dof_per_vector * rows) ** 0.5
    limit = max(rows / 2, min(rows, 100))
    return int(min(np.clip(wanted, _MIN_CENTRES, _MAX_CENTRES), limit))


def dof_of(centres: int, rows: int) -> float:
    """Invert `centre_count`, and return the degrees of freedom per support vector."""
    return (centres / _CENTRES_FACTOR) ** 2 / rows


class RowCentres:
    """Uses training rows as centres, for a model that may keep them."""

    #: Whether the exact SVM, whose centres are its support vectors, is ruled out.
    needs_centres = False

    def at(self, problem: Task, seeds: Array) -> Centres:
        """Return a centre at or near each of the problem's rows that ``seeds`` numbers."""
        return Centres(problem.rows.read(seeds), problem.rows.index[seeds])

    def fit(self, problem: Task, theta: Theta, features: Features, guess: Array) -> PrimalFit[Task]:
        """On many rows, start from a sample's weights, which saves most of Newton's passes."""
        if len(problem) <= 2 * LARGE_SAMPLE_ROWS:
            return PrimalFit(problem, theta, features, guess)
        sample, rows = samples.subsample(problem, LARGE_SAMPLE_ROWS // 2)
        start = PrimalFit(sample, theta, features.take(rows), guess[rows]).w
        values = features.times(start) + (0.0 if problem.offset is None else problem.offset)
        return PrimalFit(problem, theta, features, values, start)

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

    #: The subjects of all rows of the source.
    subjects: Subjects
    needs_centres = True

    def _means(self, problem: Task, rows: Array, members: Array, weights: Array) -> Array:
        """Average those of the ``rows`` that each row of ``members`` numbers."""
        subjects, metric = self.subjects.take(problem.rows.index[rows]), problem.metric
        means = subjects.averages(problem.rows.read(rows), members, metric.code_entries, weights)
        return metric.rounded(means)

    def _about_the_mean(self, problem: Task) -> Centres:
        """Return means of all rows, tilted along each column. An SVM on these is nearly linear."""
        rows = np.arange(0, len(problem), 1 + len(problem) // 200)
        Z = problem.rows.read(rows)
        gaps = (Z - Z.mean(axis=0)).T[:_FEW_ROWS]
        tilts = gaps / np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1e-30)
        weights = (1 + 0.8 * np.r_[tilts, -tilts]) * uneven(len(rows))
        members = np.tile(np.arange(len(rows)), (len(weights), 1))
        return Centres(self._means(problem, rows, members, weights))

    def _neighbours(self, problem: Task, seeds: Array) -> Array:
        """Return the distinct sets of a seed and its nearest rows of other subjects.

        The sets mix the classes. So a centre hardly depends on any label, and leverages give
        honest left-out values.
        """
        step = 1 + len(problem) // _MAX_NEIGHBOUR_CANDIDATES
        among = np.union1d(np.arange(0, len(problem), step), seeds)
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
        averaged = problem.rows.read(rows)[places]
        equal: Any = np.isclose(averaged, means[:, None], rtol=1e-3, atol=0).all(axis=2)
        means = means[equal.all(axis=1) | ~equal.any(axis=1)]
        return Centres(means) if len(means) else self._about_the_mean(problem)

    def fit(self, problem: Task, theta: Theta, features: Features, guess: Array) -> PrimalFit[Task]:
        if problem.rows.features < len(problem):
            return super().fit(problem, theta, features, guess)
        return WideFit(self, problem, theta, features, guess)

    def fit_cell(self, cell: Task, theta: Theta) -> PrimalFit[Task] | None:
        assert cell.offset is not None
        if not self.subjects.take(cell.rows.index).share(np.zeros(len(cell), int))[0]:
            return None
        hardest_first = np.argsort(cell.y * cell.offset, kind="stable")
        seeds = np.sort(hardest_first[: int(_CENTRES_PER_CELL_ROW * len(cell))])
        return PrimalFit(cell, theta, Features(cell, theta, self.at(cell, seeds)), cell.offset)

    def shared(self, choices: Sequence[Choice]) -> Sequence[Choice]:
        """Place one set of centres, of which a class gets a share by the root of its size."""
        first, theta = choices[0].problem, choices[0].theta
        sizes = np.array([choice.problem.rare.sum() for choice in choices])
        dof = np.average([choice.dof_per_vector for choice in choices], weights=sizes)
        count = centre_count(dof * len(choices) ** 0.5, len(first))
        shares = np.ceil(count * sizes**0.5 / (sizes**0.5).sum()).astype(int)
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
