"""Synthetic rows, which SMOTE puts on the line between two neighbouring rows of a class.

A row z is on the line from a to b if it lies between them in every column, and some t brings
a + t (b - a) within each column's resolution of z. Rounding and truncating preserve both.
Neighbours are sought in ``points``, and ``steps`` holds the same rows in units of the resolution.
"""

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

#: The neighbours among which a line's ends are sought: of all rows, and then of the real rows.
_NEIGHBOURS, _REAL_NEIGHBOURS = 40, 14
#: The smallest share of a class that counts as evidence of oversampling.
_LEAST_SHARE = 0.15
#: Fewer distinct rows prove nothing, and a column with fewer values may hold categories.
_LEAST_DISTINCT = 20
#: Distances are computed for batches of this many rows. One batch screens a class.
_BATCH = 64


@jit
def _write_lines(steps: Array, rows: Array, neighbours: Array, lines: Array) -> None:
    for i, z in enumerate(rows):
        for place, a in enumerate(neighbours[i]):
            for b in neighbours[i, :place]:
                if z in (a, b):
                    continue
                for k in range(steps.shape[1]):
                    if (steps[z, k] - steps[a, k]) * (steps[b, k] - steps[z, k]) < 0:
                        break
                else:
                    low, high, length, chance, best, midway = 0.0, 1.0, 0.0, 1.0, 1.0, True
                    for k in range(steps.shape[1]):
                        part, span = abs(steps[z, k] - steps[a, k]), abs(steps[b, k] - steps[a, k])
                        low, high = max(low, (part - 1) / span), min(high, (part + 1) / span)
                        # A near-duplicate of one end is on any line from it, which proves nothing.
                        odds = max(1.0, min((span + 1) / 2, 2 * part, 2 * (span - part)))
                        length += np.log((1 + span) * odds)
                        chance, best = chance / odds, max(best, odds)
                        midway &= abs(2 * part - span) <= 2
                    # The best column only determines t. Exact midpoints are a lattice's mark.
                    lines[i, 3] += 1 if midway and best > _NEIGHBOURS**2 else chance * best
                    if low <= high and length > lines[i, 2]:
                        lines[i, 0], lines[i, 1], lines[i, 2] = a, b, length


def _lines(points: Array, steps: Array, rows: Array, pool: Array, count: int) -> tuple[Array, ...]:
    """For each row: its longest line's ends and length, and the chance of any line by accident.

    The ends are among its ``count`` nearest rows of the pool. A length is 0 if there is no line.
    It is a sum of logarithms, so that no column dominates, and counts less near an end.
    """
    lines, count, others = np.zeros((len(rows), 4)), min(count, len(pool) - 1), points[pool]
    squares = np.einsum("ij,ij->i", others, others) / 2
    for start in range(0, len(rows) if count > 1 else 0, _BATCH):
        batch = rows[start : start + _BATCH]
        distances = squares - points[batch] @ others.T
        _write_lines(
            steps, batch, pool[np.argpartition(distances, count)[:, : count + 1]], lines[start:]
        )
    return lines[:, :2].astype(int), lines[:, 2], np.minimum(lines[:, 3], 1)


def _blocks(points: Array, rows: Array, rng: np.random.Generator) -> list[Array]:
    """The leaves of a random projection tree. Searching only within them takes linear time."""
    if len(rows) <= _NEIGHBOURS**2:
        return [rows]
    a, b = points[rng.choice(rows, 2, replace=False)]
    halves = np.array_split(rows[np.argsort(points[rows] @ (a - b))], 2)
    return [block for half in halves for block in _blocks(points, half, rng)]


def _on_lines(points: Array, steps: Array) -> Array:
    """A class's synthetic rows. A row stays if it ends a line as long as any that it lies on."""
    rest = rows = np.arange(len(points))
    (length, chance, ended), rng = np.zeros((3, len(rows))), np.random.default_rng(0)
    before, ends, corners = np.inf, np.zeros((len(rows), 2), int), np.ones(len(rows), bool)
    # Crowded lines are thinned in rounds, until a round removes under 1% of the rows.
    while len(rest) < 0.99 * before:
        ended[rest] = 0
        for k in _blocks(points, rest, rng):
            ends[k], length[k], chance[k] = _lines(points, steps, k, k, _NEIGHBOURS)
            np.maximum.at(ended, ends[k], length[k, None])
        corners = length == 0 if len(rest) == len(rows) else corners
        before, rest = len(rest), rest[length[rest] <= ended[rest]]
    # Rows are then tested against the real ones: at first the corners, which lie on no line.
    thinned, rest = length > ended, rest[corners[rest]]
    certain = thinned & (chance < 1)
    for k in rows, rows[~certain], rows:
        ends[k], length[k], chance[k] = _lines(points, steps, k, rest, _REAL_NEIGHBOURS)
        np.maximum.at(ended := np.zeros(len(rows)), ends, length[:, None])
        rest = rows[kept := ~((found := length > ended) | certain)]
    # SMOTE's lines branch at their ends, unlike a trajectory's.
    ends = ends[found & corners[ends].all(axis=1)]
    degrees = np.sort(np.bincount(np.unique(np.sort(ends), axis=0).ravel())[ends])
    branch = (degrees >= (2, 3)).all(axis=1).sum() >= _LEAST_SHARE * found.sum()
    # Rows that only the thinning found are kept, unless they are enough to inflate the estimate.
    kept &= ~thinned | (4 * (kept & thinned).sum() < kept.sum())
    return rows[~kept & branch & (np.mean(found * (1 - chance)) >= _LEAST_SHARE)]


def _canonical(X: Array, members: Array) -> tuple[Array, Array, Array]:
    """The distinct rows, their membership and their numbers, with both axes sorted by a hash."""
    bits = (X + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits = (bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 32
    columns = np.argsort((bits @ bits.sum(axis=0) + members) @ bits)
    salts = np.random.default_rng(0).bit_generator.random_raw(len(columns)) | 1
    _, first = np.unique(bits @ salts[np.argsort(columns)] + members, return_index=True)
    return X[first].take(columns, axis=1), members[first], first


def synthetic_rows(X: Array, members: Array) -> Array:
    """The numbers of the rows that SMOTE added to the class ``members``. X holds finite floats."""
    nothing = np.empty(0, int)
    # Oversampling brings a class up to the size of the others, and not far beyond it.
    if not 0 < members.sum() <= 2 * (~members).sum():
        return nothing
    # In a canonical order, the order in which rows and columns came cannot matter.
    X, own, first = _canonical(X.compress(np.not_equal(X, X[0]).any(axis=0), axis=1), members)
    if X.shape[1] < 2 or len(rows := np.flatnonzero(own)) < _LEAST_DISTINCT:
        return nothing
    values = np.sort(X.T.copy())
    # SMOTE may have computed in float32, so smaller gaps than its rounding error do not count.
    noise = 2 * np.finfo(np.float32).eps * np.maximum(-values[:, :1], values[:, -1:])
    distinct = (gaps := np.diff(values)) > noise
    X -= values[:, len(X) // 2]
    steps = X / gaps.min(axis=1, where=distinct, initial=np.inf)
    # SMOTE may have seen raw or standardised columns, and SMOTENC does not interpolate categories.
    views = [(X, steps), (X / values.std(axis=1), steps)]
    if 2 <= (fine := distinct.sum(axis=1) >= _LEAST_DISTINCT).sum() < len(fine):
        views.append((X[:, fine], steps.compress(fine, axis=1)))

    def excess(view: tuple[Array, Array]) -> tuple[float, float]:
        """By how much the share of rows on lines exceeds chance, and the other classes' share."""
        _, length, chance = _lines(*view, rows[:_BATCH], rows, _NEIGHBOURS)
        if (share := np.mean(length > 0)) < _LEAST_SHARE:
            return -1, -1
        others = np.flatnonzero(~own)[: len(rows)]
        usual = np.mean(_lines(*view, others[:_BATCH], others, _NEIGHBOURS)[1] > 0)
        return float(share - chance.mean()), float(share - usual)

    scores = np.array([excess(view) for view in views])
    if scores[best := scores.sum(axis=1).argmax()].max() < _LEAST_SHARE:
        return nothing
    found = _on_lines(*(A[own] for A in views[best]))
    # Rounding makes some synthetic rows equal to real ones, so one of each set of equal rows stays.
    real = np.delete(first[own], found)
    return np.setdiff1d(np.flatnonzero(members), real) if len(found) else nothing
