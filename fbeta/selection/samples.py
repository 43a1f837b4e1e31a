"""Stratified samples of a problem's rows. Each ranks the rows, and takes each class's first."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Rows
from fbeta.selection.units import Units
from fbeta.selection.validation import Task

#: A class is rare if a plain subsample would hold less than this share of it.
_RARE_SHARE = 0.1
#: A search sees only this many rows of a unit whose rows are nearly equal.
_ROWS_A_UNIT = 2


def has_rare_class(problem: Task) -> bool:
    return bool(problem.rare.mean() < _RARE_SHARE)


def _places(problem: Task) -> Array:
    """A random place for each row, whatever its unit."""
    return Units().positions(problem.y, problem.seed)


def _lowest(places: Array, among: Array, count: int) -> Array:
    """A mask of about ``count`` rows with the lowest places. Ties stay together."""
    if count >= among.sum() or count <= 0:
        return among & (count > 0)
    return among & (places <= np.partition(places[among], count - 1)[count - 1])


def draw(rare: Array, priority: Array, few: int, size: int) -> Array:
    """Return about ``size`` rows by their priority, of which up to ``few`` are ``rare``."""
    chosen = _lowest(priority, rare, few)
    return np.flatnonzero(chosen | _lowest(priority, ~rare, size - chosen.sum()))


def subsample(problem: Task, size: int, pilot: Array | None = None) -> tuple[Task, Array]:
    """Return a problem of about ``size`` rows with the classes' weights kept, and their numbers.

    A rare class gets up to half. Given a ``pilot``'s decision values, half of the other class's
    share goes to its rows that look most like the rare one: they place the boundary, and a
    random draw would miss them. Rows are drawn one by one, so as to see as many units as can be.
    """
    rare, places = problem.rare, _places(problem)
    wanted = size // 2 if has_rare_class(problem) else round(size * rare.mean())
    hard = np.zeros(len(problem), dtype=bool)
    if pilot is not None:
        hard = _lowest(
            pilot * problem.y + 1e-9 * places, ~rare, (size - min(wanted, rare.sum())) // 2
        )
    rows = draw(rare, np.where(hard, -1, places), wanted, size)
    few, common = (chosen := np.isin(np.arange(len(problem)), rows)) & rare, ~rare & ~hard
    drawn = chosen & common
    weight = problem.weight.copy()
    for chosen, stratum in ((few, rare), (drawn, common)):
        if chosen.any():
            weight[chosen] *= problem.weight[stratum].sum() / problem.weight[chosen].sum()
    weight *= problem.weight[few].sum() / problem.weight[rare].sum()
    return replace(problem.take(rows), weight=weight[rows]), rows


def landmarks(problem: Task, count: int, guess: Array) -> Array:
    """Choose Nyström centres within the margin of the ``guess``, up to half from each class."""
    places = _places(problem) + (problem.y * guess >= 1)
    return draw(problem.rare, places, max(count // 2, count - int((~problem.rare).sum())), count)


def of_rare_class(problem: Task, count: int) -> Array:
    return np.flatnonzero(_lowest(_places(problem), problem.rare, count))


def boundary_rows(problem: Task, values: Array, count: int) -> Array:
    """The rows that place the boundary: the rare class, and the hardest of the other."""
    priority = np.where(
        problem.rare, _places(problem), values * problem.y + 1e-9 * _places(problem)
    )
    return draw(problem.rare, priority, count // 2, count)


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


def thinned(problem: Task) -> tuple[Array, Array]:
    """Return a few rows of each class in every unit, and weights that make up for the rest.

    The more alike a unit's rows are, the fewer are kept. The span rule is a poor estimate when many
    similar rows leave at once.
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
