"""How a fit is laid out for its size, and the samples that the larger plans draw."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.kernels.linear import Linear
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of, whole
from fbeta.solvers import Solver
from fbeta.solvers.auto import Auto
from fbeta.svm import primal
from fbeta.svm.problem import BinaryProblem

PLANS = ("auto", "exact", "subsample", "low_rank", "cells")
APPROXIMATE = ("low_rank", "cells")
#: Beyond either of these, exact training takes many seconds.
MOST_EXACT_ROWS, MOST_EXACT_SUPPORT = 30_000, 6000
#: Without cells, so many landmarks match the exact machine. Larger tables get what costs as much.
_MOST_LANDMARKS = 2500
#: A machine is stiff if it has fewer degrees of freedom than this for each support vector.
_STIFF = 0.16
#: A stiff machine needs this factor times the root of its degrees of freedom in landmarks.
_LANDMARKS = 15
_FEWEST = 300
#: A class is rare if a plain subsample would hold less than this share of it.
_RARE_SHARE = 0.1
#: A search sees so many rows of a unit if they are nearly equal.
_ROWS_A_UNIT = 2


@dataclass(frozen=True)
class Plan:
    """How to spend the work.

    Parameters
    ----------
    name : str
        "exact" searches and trains on all rows. "subsample" searches on ``search_rows`` and
        trains on all. "low_rank" searches likewise, and trains a machine on ``landmarks`` rows'
        kernel values. "cells" adds an exact machine in each cell of ``cell_rows`` rows. "auto"
        chooses by the expected cost.
    search_rows, landmarks, cell_rows : int
    """

    name: str = "auto"
    search_rows: int = 1200
    landmarks: int = 1000
    cell_rows: int = 2000

    def __post_init__(self) -> None:
        one_of("plan", self.name, PLANS)
        whole("search_rows", self.search_rows, 10)
        whole("landmarks", self.landmarks, 2)
        whole("cell_rows", self.cell_rows, 10)

    def __repr__(self) -> str:
        # A sweep knows its jobs by this, so a field that is newer than they are shows only if set.
        shown = {k: v for k, v in vars(self).items() if (k, v) != ("cell_rows", Plan.cell_rows)}
        return f"Plan({', '.join(f'{k}={v!r}' for k, v in shown.items())})"

    def settled(
        self, problem: BinaryProblem, solver: Solver, large: str, support: int = 0
    ) -> "Plan":
        """This plan with "auto" decided, for a machine of about so many ``support`` vectors.

        ``large`` names the plan that suits the kernel on many rows.
        """
        possible = (
            problem.has_span and problem.metric.encoding.has_columns and isinstance(solver, Auto)
        )
        if self.name in APPROXIMATE and not possible:
            raise InputError(
                f'plan "{self.name}" needs the squared hinge loss, a definite kernel that is not '
                'precomputed, and solver "auto": use plan "subsample"'
            )
        if self.name == "cells" and isinstance(problem.kernel, Linear):
            raise InputError('a linear SVM has no cells: use plan "auto"')
        if self.name == "cells" and len(problem) <= self.cell_rows:
            return replace(self, name="exact")  # One cell needs no machine beneath it.
        if self.name != "auto":
            return self
        if len(problem) <= 1.25 * self.search_rows:
            return replace(self, name="exact")
        costly = len(problem) > MOST_EXACT_ROWS or support > MOST_EXACT_SUPPORT
        # A few landmarks cannot span wide sparse rows.
        costly = costly and not sparse.issparse(problem.rows.source)
        if not (possible and (costly or primal.is_exact(problem, self.landmarks))):
            return replace(self, name="subsample")
        if large == "low_rank" and self == Plan() and not isinstance(problem.kernel, Linear):
            more = _MOST_LANDMARKS * min(1, MOST_EXACT_ROWS / len(problem)) ** 0.5
            return replace(self, name=large, landmarks=max(self.landmarks, int(more)))
        return replace(self, name=large)


def for_stiff(plan: Plan, problem: BinaryProblem, solver: Solver, freedom: float) -> Plan | None:
    """What "auto" is if the machine has so little ``freedom`` that a few landmarks span it."""
    if plan.name != "auto" or freedom > _STIFF:
        return None
    if plan.settled(problem, solver, "cells", MOST_EXACT_SUPPORT + 1).name != "cells":
        return None
    landmarks = np.clip(_LANDMARKS * (freedom * len(problem)) ** 0.5, _FEWEST, plan.landmarks)
    name = "cells" if len(problem) > MOST_EXACT_SUPPORT else "low_rank"
    return replace(plan, name=name, landmarks=int(landmarks))


def has_rare_class(problem: BinaryProblem) -> bool:
    return bool(problem.rare.mean() < _RARE_SHARE)


def _places(problem: BinaryProblem) -> Array:
    """A random place for each row, whatever its unit."""
    return Units().positions(problem.y, problem.seed)


def _lowest(places: Array, among: Array, count: int) -> Array:
    """A mask of about ``count`` rows with the lowest places. Ties stay together."""
    if count >= among.sum() or count <= 0:
        return among & (count > 0)
    return among & (places <= np.partition(places[among], count - 1)[count - 1])


def subsample(
    problem: BinaryProblem, size: int, pilot: Array | None = None
) -> tuple[BinaryProblem, Array]:
    """About ``size`` rows, weighted so that the classes keep their proportions, and their numbers.

    A rare class gets up to half. Given a ``pilot``'s decision values, half of the other class's
    share goes to its rows that look most like the rare one: they place the boundary, and a
    random draw would miss them. Rows are drawn one by one, so as to see as many units as can be.
    """
    rare, places = problem.rare, _places(problem)
    wanted = size // 2 if has_rare_class(problem) else round(size * rare.mean())
    few = _lowest(places, rare, wanted)
    hard = np.zeros(len(problem), dtype=bool)
    if pilot is not None:
        hard = _lowest(pilot * problem.y + 1e-9 * places, ~rare, (size - few.sum()) // 2)
    common = ~rare & ~hard
    drawn = _lowest(places, common, size - few.sum() - hard.sum())
    weight = problem.weight.copy()
    for chosen, stratum in ((few, rare), (drawn, common)):
        if chosen.any():
            weight[chosen] *= problem.weight[stratum].sum() / problem.weight[chosen].sum()
    weight *= problem.weight[few].sum() / problem.weight[rare].sum()
    rows = np.flatnonzero(few | hard | drawn)
    return replace(problem.take(rows), weight=weight[rows]), rows


def landmarks(problem: BinaryProblem, count: int, guess: Array) -> Array:
    """Rows within the margin of the ``guess``, half of each class if there are enough."""
    places = _places(problem) + (problem.y * guess >= 1)
    rare = problem.rare
    few = _lowest(places, rare, max(count // 2, count - int((~rare).sum())))
    return np.flatnonzero(few | _lowest(places, ~rare, count - few.sum()))


def _likeness(rows: Rows, first: Array, second: Array) -> float:
    """The correlation between paired rows, as a mean over the columns that vary."""
    step = 1 + len(first) // next(rows.blocks()).stop
    A, B = rows.read(first[::step]), rows.read(second[::step])
    C = B[np.random.default_rng(0).permutation(B.shape[0])]
    within, between = (((A - other) * (A - other)).sum(axis=0) for other in (B, C))
    if sparse.issparse(A):
        within = within.sum(keepdims=True)
        between = between.sum(keepdims=True)
    return float(1 - np.mean(within[between > 0] / between[between > 0])) if between.any() else 0.0


def thinned(problem: BinaryProblem) -> tuple[Array, Array]:
    """Rows of each class in every unit, the fewer the more alike they are, and their weights.

    The span is a poor guide when many near rows leave at once.
    """
    if problem.units.codes is None:
        return np.arange(len(problem)), problem.weight
    unit_and_class = 2 * problem.units.codes + (problem.y > 0)
    _, part, sizes = np.unique(unit_and_class, return_inverse=True, return_counts=True)
    order = np.lexsort((_places(problem), part))
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[part[order]]
    later = np.flatnonzero(rank)
    alike = _likeness(problem.rows, order[later - 1], order[later]) if len(later) else 0.0
    rows = np.sort(order[rank < round(_ROWS_A_UNIT / max(alike, 1e-3) ** 2)])
    scale = np.bincount(part, problem.weight) / np.bincount(part[rows], problem.weight[rows])
    return rows, problem.weight[rows] * scale[part[rows]]
