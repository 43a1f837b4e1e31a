"""How a fit is laid out for its size, and the samples that the larger plans draw."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fbeta.data.splits import positions
from fbeta.errors import InputError, one_of, whole
from fbeta.runtime.arrays import Array
from fbeta.solvers.auto import Auto
from fbeta.svm import primal as lowrank
from fbeta.svm.problem import BinaryProblem

PLANS = ("auto", "exact", "subsample", "low_rank")
#: Beyond this, exact training takes many seconds.
MOST_EXACT_ROWS = 30_000
#: A class is rare if a plain subsample would hold less than this share of it.
_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Plan:
    """How to spend the work.

    Parameters
    ----------
    name : str
        "exact" searches and trains on all rows. "subsample" searches on ``search_rows`` and
        trains on all. "low_rank" searches likewise, and trains a machine on ``landmarks`` rows'
        kernel values. "auto" chooses by size.
    search_rows, landmarks : int
    """

    name: str = "auto"
    search_rows: int = 1200
    landmarks: int = 1000

    def __post_init__(self) -> None:
        one_of("plan", self.name, PLANS)
        whole("search_rows", self.search_rows, 10)
        whole("landmarks", self.landmarks, 2)

    def settled(self, task: BinaryProblem) -> "Plan":
        """This plan with "auto" decided."""
        possible = task.smooth and task.kernel.measure != "given" and isinstance(task.solver, Auto)
        if self.name == "low_rank" and not possible:
            raise InputError(
                'plan "low_rank" needs the squared hinge loss, a definite kernel that is not '
                'precomputed, and solver "auto": use plan "subsample"'
            )
        if self.name != "auto":
            return self
        if len(task) <= 1.25 * self.search_rows:
            return replace(self, name="exact")
        # A few landmarks cannot span wide sparse rows.
        large = len(task) > MOST_EXACT_ROWS and not sparse.issparse(task.points.source)
        low_rank = possible and (large or lowrank.is_exact(task, self.landmarks))
        return replace(self, name="low_rank" if low_rank else "subsample")


def rare_rows(task: BinaryProblem) -> Array:
    """A mask of the smaller class."""
    return task.y == (1 if task.y.sum() <= 0 else -1)


def has_rare_class(task: BinaryProblem) -> bool:
    return bool(rare_rows(task).mean() < _RARE_SHARE)


def _lowest(places: Array, among: Array, count: int) -> Array:
    """A mask of about ``count`` rows with the lowest places. Ties, as in a group, stay together."""
    if count >= among.sum() or count <= 0:
        return among & (count > 0)
    return among & (places <= np.partition(places[among], count - 1)[count - 1])


def subsample(
    task: BinaryProblem, size: int, pilot: Array | None = None
) -> tuple[BinaryProblem, Array]:
    """About ``size`` rows, weighted so that the classes keep their proportions, and their numbers.

    A rare class gets up to half. Given a ``pilot``'s decision values, half of the other class's
    share goes to its rows that look most like the rare one: they place the boundary, and a
    random draw would miss them.
    """
    rare, places = rare_rows(task), positions(task.y, task.groups, task.seed)
    wanted = size // 2 if has_rare_class(task) else round(size * rare.mean())
    if task.groups is not None and np.bincount(task.groups).max() > size // 10:
        # Whole groups would not fit, so each is thinned. They are still left out whole.
        places = positions(task.y, None, task.seed)
    few = _lowest(places, rare, wanted)
    hard = np.zeros(len(task), dtype=bool)
    if pilot is not None:
        hard = _lowest(pilot * task.y + 1e-9 * places, ~rare, (size - few.sum()) // 2)
    common = ~rare & ~hard
    drawn = _lowest(places, common, size - few.sum() - hard.sum())
    weight = task.weight.copy()
    for chosen, stratum in ((few, rare), (drawn, common)):
        if chosen.any():
            weight[chosen] *= task.weight[stratum].sum() / task.weight[chosen].sum()
    weight *= task.weight[few].sum() / task.weight[rare].sum()
    rows = np.flatnonzero(few | hard | drawn)
    return replace(task.take(rows), weight=weight[rows]), rows


def landmarks(task: BinaryProblem, count: int, guess: Array) -> Array:
    """Rows within the margin of the ``guess``, half of each class if there are enough."""
    places = positions(task.y, None, task.seed) + (task.y * guess >= 1)
    rare = rare_rows(task)
    few = _lowest(places, rare, max(count // 2, count - int((~rare).sum())))
    return np.flatnonzero(few | _lowest(places, ~rare, count - few.sum()))
