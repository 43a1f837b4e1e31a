"""Rows that fill up a class and were made from its others: on lines as SMOTE's, or with noise."""

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, evenly_spaced
from fbeta.runtime.jit import jit_sum

#: Whether any rows were made is asked of so many, and a yes is checked on so many.
_SEEDS, _MORE_SEEDS = 24, 200
#: The ends of a row's line are looked for among so many neighbours.
_ENDS = 40
#: A class was filled up if this share of it was made. It has at least so many rows.
_SHARE, _LEAST_ROWS = 0.25, 20
#: A line bends by less than this share of the angle that a tenth of real rows stay under.
_STRAIGHT = 0.4
#: It is also held against so many points beside it.
_MOVES = 4
#: A noisy copy is nearer to another than this share of the way between real rows.
_CLOSE = 0.35
#: Copies of one row are linked within so many times their usual way, and no set holds this share.
_LINKED, _LARGEST = 2.2, 0.2
#: A column of fewer values is too coarse to show any of this.
_LEAST_LEVELS = 8
_EQUAL = 1e-6


@jit_sum
def _around(X: Array, seeds: Array, least: float) -> tuple[Array, Array, Array]:
    """For each seed: its nearest rows beyond ``least``, how far they are, and its straightest way.

    That is the angle by which a path between two of them bends at the seed, and its shorter leg.
    """
    count = min(_ENDS, len(X))
    nearest, lengths = np.empty((len(seeds), count), np.int64), np.empty((len(seeds), count))
    bends, squares = np.ones((len(seeds), 2)), np.empty(len(X))
    ways = np.empty((count, X.shape[1]))
    for i, seed in enumerate(seeds):
        for j in range(len(X)):
            total = 0.0
            for k in range(X.shape[1]):
                total += (X[j, k] - seed[k]) ** 2
            squares[j] = total if total > least**2 else 1e300
        for a in range(count):
            near = nearest[i, a] = squares.argmin()
            lengths[i, a], squares[near] = np.sqrt(squares[near]), 1e300
            for k in range(X.shape[1]):
                ways[a, k] = (X[near, k] - seed[k]) / lengths[i, a]
            for b in range(a):
                total = 0.0
                for k in range(X.shape[1]):
                    total += ways[a, k] * ways[b, k]
                if total < bends[i, 0]:
                    bends[i, 0], bends[i, 1] = total, lengths[i, b]
        bends[i, 0] = np.arccos(min(-bends[i, 0], 1.0))
    return nearest, lengths, bends


def _some(X: Array, most: int) -> Array:
    return X[evenly_spaced(len(X), most)]


def _follow_each_other(points: Array, limit: float) -> bool:
    """Whether rows lie between those before and after them, as a sensor's readings do."""
    ways = np.diff(points[:2000], axis=0)
    ways = ways[np.abs(ways).sum(axis=1) > 0]
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    return bool(np.mean((ways[1:] * ways[:-1]).sum(axis=1) > np.cos(max(2 * limit, 0.5))) > _SHARE)


def _lie_on_lines(points: Array, limit: float) -> bool:
    """Whether far more do than if they were moved a little, as their neighbours are spread."""
    nearest, _, bends = _around(points, seeds := _some(points, _MORE_SEEDS), _EQUAL)
    chance = np.full(len(seeds), limit)
    for first in range(_MOVES):
        way = points[nearest[:, first + _MOVES]] - points[nearest[:, first + 2 * _MOVES]]
        chance = np.minimum(chance, _STRAIGHT * _around(points, seeds + way / 2, _EQUAL)[2][:, 0])
    return bool(np.mean(bends[:, 0] < chance) > _SHARE)


def _on_lines(points: Array, limit: float) -> Array:
    """A mask. Once some are gone, the ends of the others' lines are among their neighbours."""
    angles, lengths = _around(points, _some(points, _MORE_SEEDS), _EQUAL)[2].T
    # Rounding hides the line of a row that is within this reach of its end, and leaves a near copy.
    reach = max(3 * np.median((angles * lengths)[angles < limit]) / limit, _EQUAL)
    made = np.zeros(len(points), bool)

    def drop_straight() -> Array:
        while len(rest := np.flatnonzero(~made)) > 2:
            made[rest] = _around(points[rest], points[rest], reach / 2)[2][:, 0] < limit
            if not made[rest].any():
                break
        return rest

    for place, row in enumerate(rest := drop_straight()):
        earlier = points[rest[:place][~made[rest[:place]]]]
        made[row] = (np.linalg.norm(earlier - points[row], axis=1) <= reach).any()
    drop_straight()
    return made


def _noisy_copies(points: Array, close: float) -> Array:
    """A mask of all but the middle row of each knot. Real rows that are so dense hang together."""
    from scipy.sparse.csgraph import connected_components

    nearest, lengths, _ = _around(points, points, _EQUAL)
    usual = np.median(lengths[lengths[:, 0] < close, 0])

    def knots(radius: float) -> Array:
        rows, places = np.nonzero(lengths < radius)
        links = np.ones(len(rows)), (rows, nearest[rows, places])
        return connected_components(sparse.coo_array(links, (len(points),) * 2), directed=False)[1]

    made, sets, wider = (
        np.zeros(len(points), bool),
        knots(_LINKED * usual),
        knots(1.5 * _LINKED * usual),
    )
    if np.bincount(wider).max() < _LARGEST * len(points) and wider.max() > 0.75 * sets.max():
        means = np.transpose([np.bincount(sets, column) / np.bincount(sets) for column in points.T])
        order = np.lexsort((np.linalg.norm(points - means[sets], axis=1), sets))
        made[order[1:]] = np.diff(sets[order]) == 0
    return made


def made_rows(X: Array, members: Array) -> tuple[str, Array]:
    """How some of a class's rows were made, and their numbers. The other classes' are real.

    X holds numbers, in the order of the file.
    """
    nothing, own = ("", np.empty(0, int)), np.flatnonzero(members)
    if min(len(own), len(X) - len(own)) < _LEAST_ROWS:
        return nothing
    some = np.sort(X[_some(own, _MORE_SEEDS)], axis=0)
    varying = np.flatnonzero((np.diff(some, axis=0) > 0).sum(axis=0) >= _LEAST_LEVELS)
    if len(varying) < 2:
        return nothing
    X = X[:, varying] / X[:, varying].std(axis=0)
    points, others = X[own], X[~members]
    (_, lengths, bends), (_, ways, real) = (
        _around(A, _some(A, _SEEDS), _EQUAL) for A in (points, others)
    )
    # In few columns chance makes straight lines too, though not as straight as float32 shows.
    limit, close = _STRAIGHT * np.quantile(real[:, 0], 0.1), _CLOSE * np.median(ways[:, 0])
    straight = np.mean(bends[:, 0] < limit) >= _SHARE
    has_near_copies = (
        np.mean(lengths[:, 0] < close) >= 2 * _SHARE and _SHARE <= len(own) / len(others) < 1.2
    )
    if not (straight or has_near_copies) or _follow_each_other(points, limit):
        return nothing
    if straight and (_lie_on_lines(points, limit) or (has_near_copies and len(varying) > 4)):
        return "interpolated", own[_on_lines(points, limit)]
    return ("noisy copies", own[_noisy_copies(points, close)]) if has_near_copies else nothing
