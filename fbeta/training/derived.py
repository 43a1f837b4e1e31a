"""Rows that are rounded copies of others."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

#: Whether any rows are round is judged on so many.
_SAMPLE = 256
#: Copies keep their label, and are at least so many, and so many times what chance would make.
_SAME_LABEL, _FEWEST_COPIES, _BEYOND_CHANCE = 0.85, 4, 2.0


def _significant(X: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(np.abs(X))) + 1 - digits)
        return np.where(X == 0, 0.0, np.round(X / unit) * unit)


def _roundings() -> Iterator[Callable[[Array], Any]]:
    """From the coarsest. Anything finer is within the radius of duplicates."""
    yield from (partial(np.round, decimals=places) for places in range(8))
    yield from (partial(_significant, digits=digits) for digits in range(2, 7))


def _is_unchanged(X: Array, rounded: Array) -> Array:
    """For each row. A cast to float32 may have followed the rounding."""
    return ~(np.abs(rounded - X) > 1e-7 * np.abs(X)).any(axis=1)


def _originals(rounded: Array, is_round: Array, classes: Array) -> Array:
    """Pairs of a round row and another that rounds to it, unless chance explains them."""
    keys = np.nan_to_num(rounded, nan=np.pi).astype(np.float32) + np.float32(0)
    as_bytes = np.ascontiguousarray(keys).view(f"V{4 * keys.shape[1]}")
    sets = np.unique(as_bytes, return_inverse=True)[1].ravel()
    fine, copies = np.flatnonzero(~is_round), np.flatnonzero(is_round)
    sizes = np.bincount(sets[fine], minlength=len(sets))
    chance = np.mean(sizes[sets[fine]] > 1) * len(copies)
    copies = copies[sizes[sets[copies]] > 0]
    by_class = np.full((len(sets), classes.max() + 1), -1)
    by_class[sets[fine], classes[fine]] = fine
    alike = by_class[sets[copies], classes[copies]]
    # Most round rows have an original if they are copies, however coarse the columns are.
    likely = len(copies) > min(_BEYOND_CHANCE * chance, 0.98 * is_round.sum())
    likely &= len(copies) >= chance + 3 * chance**0.5 + _FEWEST_COPIES
    if not (likely and np.mean(alike >= 0) >= _SAME_LABEL):
        return np.empty((0, 2), int)
    return np.c_[copies, np.where(alike >= 0, alike, by_class[sets[copies]].max(axis=1))]


def rounded_copies(X: Array, classes: Array) -> Array:
    """Pairs of a copy and its original. Chance makes equal rows, but never nearly equal ones."""
    some = X[np.random.default_rng(0).permutation(len(X))[:_SAMPLE]]
    fine = np.flatnonzero((some % 1 > 0).any(axis=0))
    found, left = [np.empty((0, 2), int)], np.arange(len(X))
    for rounding in _roundings() if len(fine) else ():
        if 0 < _is_unchanged(some[:, fine], rounding(some[:, fine])).sum() < len(some):
            rounded = X[left].astype(float)
            rounded[:, fine] = rounding(exact := rounded[:, fine])
            is_round = _is_unchanged(exact, rounded[:, fine])
            if 0 < is_round.sum() < len(left):
                found.append(left[_originals(rounded, is_round, classes[left])])
                left = np.setdiff1d(left, found[-1][:, 0])
    return np.vstack(found)


#: The neighbours among which a line's ends are sought: while thinning, and in the last round.
_NEIGHBOURS, _REAL_NEIGHBOURS = 40, 14
#: The smallest share of a class that counts as evidence of oversampling.
_LEAST_SHARE = 0.15
#: Fewer distinct rows prove nothing, and a column with fewer values may hold categories.
_LEAST_DISTINCT = 20
#: Distances are computed for batches of this many rows. One batch screens a class.
_BATCH = 64


@jit
def _lines_among(steps: Array, rows: Array, neighbours: Array, chances: Array) -> Array:
    lines, count = np.empty((neighbours.size * neighbours.shape[1] // 2, 3), np.int32), 0
    for i, z in enumerate(rows):
        for place, a in enumerate(neighbours[i]):
            for b in neighbours[i, :place]:
                if z in (a, b):
                    continue
                for k in range(steps.shape[1]):
                    if (steps[z, k] - steps[a, k]) * (steps[b, k] - steps[z, k]) < 0:
                        break
                else:
                    low, high, chance, best, midway = 0.0, 1.0, 1.0, 1.0, True
                    for k in range(steps.shape[1]):
                        part, span = abs(steps[z, k] - steps[a, k]), abs(steps[b, k] - steps[a, k])
                        low, high = max(low, (part - 1) / span), min(high, (part + 1) / span)
                        # A near-duplicate of one end is on any line from it, which proves nothing.
                        odds = max(1.0, min((span + 1) / 2, 2 * part, 2 * (span - part)))
                        chance, best = chance / odds, max(best, odds)
                        midway &= abs(2 * part - span) <= 2
                    # The best column only determines t. Exact midpoints are a lattice's mark.
                    chances[i] += np.inf if midway and best > _NEIGHBOURS**2 else chance * best
                    if low <= high:
                        lines[count, 0], lines[count, 1], lines[count, 2] = z, a, b
                        count += 1
    return lines[:count].copy()


def _lines(
    points: Array, steps: Array, rows: Array, pool: Array, count: int = _NEIGHBOURS
) -> tuple[Array, Array]:
    """Every (z, a, b) with z on the line from a to b, and how many each z would have by chance.

    z is one of the ``rows``, and a and b are among its ``count`` nearest rows of the ``pool``.
    """
    lines, chances, others = [np.empty((0, 3), np.int32)], np.zeros(len(rows)), points[pool]
    squares, count = np.einsum("ij,ij->i", others, others) / 2, min(count, len(pool) - 1)
    for start in range(0, len(rows) if count > 0 else 0, _BATCH):
        batch = rows[start : start + _BATCH]
        nearest = np.argpartition(squares - points[batch] @ others.T, count)[:, : count + 1]
        lines.append(_lines_among(steps, batch, pool[nearest], chances[start:]))
    return np.vstack(lines), chances


def _blocks(points: Array, rows: Array, rng: np.random.Generator) -> list[Array]:
    """The leaves of a random projection tree. Searching only within them takes linear time."""
    if len(rows) <= _NEIGHBOURS**2:
        return [rows]
    a, b = points[rng.choice(rows, 2, replace=False)]
    halves = np.array_split(rows[np.argsort(points[rows] @ (a - b))], 2)
    return [block for half in halves for block in _blocks(points, half, rng)]


@jit
def _drop(candidates: Array, on: Array, by_end: Array, starts: Array, kept: Array) -> None:
    """Drop each candidate that is on a line, unless a dropped row would lose its last line.

    Row ``on[k]`` lies on line k, and row c ends the lines ``by_end[starts[c] : starts[c + 1]]``.
    """
    counts, intact = np.zeros(len(kept), np.int64), np.ones(len(on), np.bool_)
    for z in on:
        counts[z] += 1
    for c in candidates:
        ended, needed = by_end[starts[c] : starts[c + 1]], counts[c] == 0
        for k in ended:
            counts[on[k]] -= intact[k]
            needed |= counts[on[k]] == 0 and not kept[on[k]]
        kept[c] = needed
        for k in ended:
            counts[on[k]] += intact[k] and needed
            intact[k] &= needed


def _needed(lines: Array, pool: Array, size: int) -> Array:
    """A mask of few rows, such that every other row is on a line between two of them."""
    on, ends = lines[:, 0].copy(), lines[:, 1:]
    # SMOTE's real rows end many lines, so they are tried last. Each row has one vote, and shares
    # it among its lines in proportion to their ends' votes, as in the EM algorithm.
    votes: Array = np.ones(size)
    for _ in range(5):
        shares = votes[ends[:, 0]] * votes[ends[:, 1]]
        shares /= np.bincount(on, shares)[on]
        votes = np.bincount(ends.ravel(), shares.repeat(2), size) + 1e-3
    kept = np.bincount(on, minlength=size) == 0
    kept[pool] = True
    starts = np.r_[0, np.bincount(ends.ravel(), minlength=size).cumsum()]
    _drop(pool[votes[pool].argsort(kind="stable")], on, ends.argsort(axis=None) // 2, starts, kept)
    return kept


def _on_lines(points: Array, steps: Array) -> Array:
    """A class's synthetic rows. Each is on a line between two rows that stay."""
    rows, kept = np.arange(len(points)), np.ones(len(points), bool)
    on_lattice = ~kept
    for block in _blocks(points, rows, np.random.default_rng(0)):
        lines, chances = _lines(points, steps, block, block)
        kept &= _needed(lines, block, len(rows))
        on_lattice[block] = np.isinf(chances)
    before = np.inf
    # Crowded lines are thinned in rounds, until a round removes under 5% of the rows.
    while kept.sum() < 0.95 * before:
        lines, chances = _lines(points, steps, rows, pool := rows[kept])
        before, kept = len(pool), _needed(lines, pool, len(rows))
    # SMOTE joins close neighbours, so a row comes back if only a long line that may be an
    # accident explains it.
    certain = lines[kept[lines[:, 1:]].all(axis=1) & (chances[lines[:, 0]] < 1)]
    lines, chances = _lines(points, steps, rows, rows[kept], _REAL_NEIGHBOURS)
    kept = _needed(lines := np.r_[lines, certain], rows[kept], len(rows))
    lines = lines[(kept[lines] == (False, True, True)).all(axis=1)]
    ends = np.sort(lines[np.unique(lines[:, 0], return_index=True)[1], 1:])
    # SMOTE's lines branch at their ends, unlike a trajectory's.
    degrees = np.sort(np.bincount(np.unique(ends, axis=0).ravel())[ends])
    branch = (degrees >= (2, 3)).all(axis=1).sum() >= _LEAST_SHARE * len(ends)
    beyond_chance = np.mean((~kept & ~on_lattice) * (1 - chances.clip(max=1)))
    return np.flatnonzero(~kept & branch & (beyond_chance >= _LEAST_SHARE))


def _canonical(X: Array, members: Array) -> tuple[Array, Array, Array]:
    """The distinct rows, their membership and their numbers, with both axes sorted by a hash."""
    bits = (X + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits = (bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 32
    salts: Array = np.random.default_rng(0).bit_generator.random_raw((X.shape[1],)) | 1
    _, first = np.unique(bits @ salts + members, return_index=True)
    bits, own = bits[first], members[first]
    columns = np.argsort((bits @ bits.sum(axis=0) + own) @ bits)
    first = first[np.argsort(bits @ salts[np.argsort(columns)] + own)]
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
        lines, chances = _lines(*view, rows[:_BATCH], rows)
        if (share := np.isin(rows[:_BATCH], lines[:, 0]).mean()) < _LEAST_SHARE:
            return -1, -1
        others = np.flatnonzero(~own)[: len(rows)]
        usual = np.isin(others[:_BATCH], _lines(*view, others[:_BATCH], others)[0][:, 0]).mean()
        return float(share - chances.clip(max=1).mean()), float(share - usual)

    scores = np.array([excess(view) for view in views])
    if scores[best := scores.sum(axis=1).argmax()].max() < _LEAST_SHARE:
        return nothing
    found = _on_lines(*(A[own] for A in views[best]))
    # Rounding makes some synthetic rows equal to real ones, so one of each set of equal rows stays.
    real = np.delete(first[own], found)
    return np.setdiff1d(np.flatnonzero(members), real) if len(found) else nothing
