"""Find the rows that were computed from other rows: rounded copies, and SMOTE's synthetic rows.

SMOTE puts each new row on the line between two neighbouring rows of its class. Here a row z is on
the line from a to b if it lies between them in every column, and some t brings a + t (b - a) within
each column's resolution of z. Rounding and truncating preserve both conditions. An array of
``lines`` has one row of numbers (z, a, b) for each such case.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fbeta.data.identifiers import MIN_ID_LEVELS
from fbeta.runtime.arrays import SMALL_SAMPLE_ROWS, Array, Matrix, as_dense
from fbeta.runtime.jit import jit

#: A pattern is evidence only if at least this share of the rows that could show it do so.
_MIN_SHARE = 0.15
#: Rounded copies keep their label, and are clearly more numerous than chance would make them.
_MIN_SAME_LABEL, _MIN_COPIES, _MIN_TIMES_CHANCE = 0.85, 4, 2.0
#: The neighbours among which the ends of a line are sought: at first, and in the last round.
_NEIGHBOURS, _LAST_NEIGHBOURS = 40, 14
#: Distances are computed for batches of this many rows. One batch screens a class for SMOTE.
_BATCH_ROWS = 64


def rounded_copies(X: Array, classes: Array) -> Array:
    """Return pairs of a rounded copy and its original."""
    sample = X[np.random.default_rng(0).permutation(len(X))[:SMALL_SAMPLE_ROWS]]
    fractional = np.flatnonzero((sample % 1 > 0).any(axis=0))
    sample, pairs = sample[:, fractional], np.empty((0, 2), int)
    # Any finer rounding than these leaves near-duplicates, which are merged later.
    roundings: list[Callable[[Array], Any]] = [partial(np.round, decimals=k) for k in range(8)]
    roundings += [partial(_to_significant_digits, digits=k) for k in range(2, 7)]
    for rounding in roundings if len(fractional) else ():
        if 0 < _is_unchanged(sample, rounding(sample)).sum() < len(sample):
            # Zero looks round at every precision, and real columns are often exactly zero.
            is_candidate = np.count_nonzero(np.abs(X[:, fractional]) > 0, axis=1) > 0
            is_candidate[pairs[:, 0]] = False
            rows = np.flatnonzero(is_candidate)
            rounded = X[rows].astype(float)
            exact = rounded[:, fractional]
            rounded[:, fractional] = rounding(exact)
            is_round = _is_unchanged(exact, rounded[:, fractional])
            if 0 < is_round.sum() < len(rows):
                pairs = np.r_[pairs, rows[_with_originals(rounded, is_round, classes[rows])]]
    return pairs


def _to_significant_digits(X: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(np.abs(X))) + 1 - digits)
        return np.where(X == 0, 0.0, np.round(X / unit) * unit)


def _is_unchanged(X: Array, rounded: Array) -> Array:
    """Compare each row, allowing for a cast to float32 after the rounding."""
    return ~(np.abs(rounded - X) > 1e-7 * np.abs(X)).any(axis=1)


def _with_originals(rounded: Array, is_round: Array, classes: Array) -> Array:
    """Pair each round row with a precise row that rounds to it, unless chance explains them."""
    keys = np.nan_to_num(rounded, nan=np.pi).astype(np.float32) + np.float32(0)
    as_bytes = np.ascontiguousarray(keys).view(f"V{4 * keys.shape[1]}")
    sets = np.unique(as_bytes, return_inverse=True)[1].ravel()
    precise, round_rows = np.flatnonzero(~is_round), np.flatnonzero(is_round)
    sizes = np.bincount(sets[precise], minlength=len(sets))
    copies = round_rows[sizes[sets[round_rows]] > 0]
    # By chance, round rows would match a precise row as often as those match each other.
    by_chance = np.mean(sizes[sets[precise]] > 1) * len(round_rows)
    # On coarse columns that is often, and then it is enough that nearly all round rows match.
    if len(copies) <= min(_MIN_TIMES_CHANCE * by_chance, 0.98 * len(round_rows)):
        return np.empty((0, 2), int)
    # If few round rows have an original, they are round by nature, as values at a limit are.
    enough = max(by_chance + 3 * by_chance**0.5 + _MIN_COPIES, _MIN_SHARE * len(round_rows))
    by_class = np.full((len(sets), classes.max() + 1), -1)
    by_class[sets[precise], classes[precise]] = precise
    same_class = by_class[sets[copies], classes[copies]]
    if len(copies) < enough or np.mean(same_class >= 0) < _MIN_SAME_LABEL:
        return np.empty((0, 2), int)
    any_class = by_class[sets[copies]].max(axis=1)
    return np.c_[copies, np.where(same_class >= 0, same_class, any_class)]


class _View(NamedTuple):
    """The rows as SMOTE may have seen them."""

    #: The coordinates in which neighbours are sought.
    points: Array
    #: The same rows in units of each column's resolution, in which lines are tested.
    steps: Array


def synthetic_rows(X: Array, members: Array) -> Array:
    """Return the rows that SMOTE added to the class ``members``. X holds finite floats."""
    nothing = np.empty(0, int)
    # Oversampling brings a class up to the size of the others, and not far beyond it.
    if not 0 < members.sum() <= 2 * (~members).sum():
        return nothing
    varied = np.not_equal(X, X[0]).any(axis=0)
    X, in_class, numbers = _in_canonical_order(X.compress(varied, axis=1), members)
    if X.shape[1] < 2 or in_class.sum() < MIN_ID_LEVELS:
        return nothing
    views = _views(X)
    scores = np.array([_screen(view, in_class) for view in views])
    best = scores.sum(axis=1).argmax()
    if scores[best].max() < _MIN_SHARE:
        return nothing
    found = _rows_on_lines(_View(views[best].points[in_class], views[best].steps[in_class]))
    # Rounding makes some synthetic rows equal to real ones, so one of each set of equal rows stays.
    real = np.delete(numbers[in_class], found)
    return np.setdiff1d(np.flatnonzero(members), real) if len(found) else nothing


def _in_canonical_order(X: Array, members: Array) -> tuple[Array, Array, Array]:
    """Return the distinct rows, their membership of the class, and their numbers in X.

    Rows and columns are sorted by hashes of their values, so that their given order cannot matter.
    """
    bits = (X + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    bits = (bits ^ bits >> 32) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 32
    salts: Array = np.random.default_rng(0).bit_generator.random_raw((X.shape[1],)) | 1
    _, distinct = np.unique(bits @ salts + members, return_index=True)
    bits, in_class = bits[distinct], members[distinct]
    # Sums wrap around exactly, so neither of these hashes depends on any order.
    row_hashes = bits @ bits.sum(axis=0) + in_class
    columns = np.argsort(row_hashes @ bits)
    rows = distinct[np.argsort(bits @ salts[np.argsort(columns)] + in_class)]
    return X[rows].take(columns, axis=1), members[rows], rows


def _views(X: Array) -> list[_View]:
    """SMOTE may have seen raw or standardised columns, and SMOTENC skips the categorical ones."""
    ordered = np.sort(X.T.copy())
    # SMOTE may have computed in float32, so smaller gaps than its rounding error do not count.
    noise = 2 * np.finfo(np.float32).eps * np.maximum(-ordered[:, :1], ordered[:, -1:])
    gaps = np.diff(ordered)
    is_gap = gaps > noise
    X = X - ordered[:, len(X) // 2]
    steps = X / gaps.min(axis=1, where=is_gap, initial=np.inf)
    views = [_View(X, steps), _View(X / ordered.std(axis=1), steps)]
    numeric = is_gap.sum(axis=1) >= MIN_ID_LEVELS
    if 2 <= numeric.sum() < len(numeric):
        views.append(_View(X[:, numeric], steps.compress(numeric, axis=1)))
    return views


def _screen(view: _View, in_class: Array) -> tuple[float, float]:
    """Return how far the class's share of rows on lines exceeds chance, and the others' share."""
    rows = np.flatnonzero(in_class)
    share, by_chance = _share_on_lines(view, rows)
    if share < _MIN_SHARE:
        return -1, -1
    others = np.flatnonzero(~in_class)[: len(rows)]
    return share - by_chance, share - _share_on_lines(view, others)[0]


def _share_on_lines(view: _View, rows: Array) -> tuple[float, float]:
    """Return the share of a batch of these rows that lies on lines, and the share by chance."""
    batch = rows[:_BATCH_ROWS]
    lines, by_chance = _lines(view, batch, rows)
    return float(np.isin(batch, lines[:, 0]).mean()), float(by_chance.clip(max=1).mean())


def _rows_on_lines(view: _View) -> Array:
    """Return the synthetic rows of a class. Each is on a line between two rows that stay."""
    rows = np.arange(len(view.points))
    kept, on_lattice = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    # First thin each leaf of a tree by itself, which takes linear time.
    for leaf in projection_leaves(view.points, rows, _NEIGHBOURS**2, np.random.default_rng(0)):
        lines, by_chance = _lines(view, leaf, leaf)
        kept &= _rows_to_keep(lines, leaf, len(rows))
        on_lattice[leaf] = np.isinf(by_chance)
    # Then seek the ends among the rows that are left, until a round removes under 5% of them.
    before = np.inf
    while kept.sum() < 0.95 * before:
        before = kept.sum()
        lines, by_chance = _lines(view, rows, rows[kept])
        kept = _rows_to_keep(lines, rows[kept], len(rows))
    # SMOTE joins close neighbours. So the last round takes fewer, and a row comes back if it lies
    # only on a long line that may be an accident.
    certain = lines[kept[lines[:, 1:]].all(axis=1) & (by_chance[lines[:, 0]] < 1)]
    lines, by_chance = _lines(view, rows, rows[kept], _LAST_NEIGHBOURS)
    lines = np.r_[lines, certain]
    kept = _rows_to_keep(lines, rows[kept], len(rows))
    share_beyond_chance = np.mean((~kept & ~on_lattice) * (1 - by_chance.clip(max=1)))
    is_smote = share_beyond_chance >= _MIN_SHARE and _lines_branch(lines, kept)
    return np.flatnonzero(~kept & is_smote)


def _lines_branch(lines: Array, kept: Array) -> bool:
    """Whether many lines share their ends, as SMOTE's do and the segments of a path do not."""
    lines = lines[~kept[lines[:, 0]] & kept[lines[:, 1:]].all(axis=1)]
    one_for_each_row = np.unique(lines[:, 0], return_index=True)[1]
    ends = np.sort(lines[one_for_each_row, 1:])
    # In the graph of the distinct lines, no node of a path has a degree above 2.
    degrees = np.bincount(np.unique(ends, axis=0).ravel())[ends]
    branches = (degrees.min(axis=1) >= 2) & (degrees.max(axis=1) >= 3)
    return bool(branches.sum() >= _MIN_SHARE * len(ends))


def projection_leaves(X: Matrix, rows: Array, size: int, rng: np.random.Generator) -> list[Array]:
    """Split the rows by a random projection tree, which seldom separates near neighbours."""
    if len(rows) <= size:
        return [rows]
    a, b = as_dense(X[rng.choice(rows, 2, replace=False)])
    halves = np.array_split(rows[np.argsort(X[rows] @ (a - b))], 2)
    return [leaf for half in halves for leaf in projection_leaves(X, half, size, rng)]


def _lines(view: _View, rows: Array, pool: Array, count: int = _NEIGHBOURS) -> tuple[Array, Array]:
    """Return the lines through the ``rows``, and how many each row would lie on by chance.

    The ends of a row's lines are among its ``count`` nearest rows of the ``pool``.
    """
    lines, by_chance = [np.empty((0, 3), np.int32)], np.zeros(len(rows))
    others, count = view.points[pool], min(count, len(pool) - 1)
    half_norms = np.einsum("ij,ij->i", others, others) / 2
    for start in range(0, len(rows) if count > 0 else 0, _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        nearest = np.argpartition(half_norms - view.points[batch] @ others.T, count)[:, : count + 1]
        lines.append(_lines_among(view.steps, batch, pool[nearest], by_chance[start:]))
    return np.vstack(lines), by_chance


@jit
def _lines_among(steps: Array, rows: Array, neighbours: Array, by_chance: Array) -> Array:
    """Test each row against all pairs of its neighbours, and add to its count ``by_chance``."""
    lines, count = np.empty((neighbours.size * neighbours.shape[1] // 2, 3), np.int32), 0
    for i, z in enumerate(rows):
        for place, a in enumerate(neighbours[i]):
            for b in neighbours[i, :place]:
                if z in (a, b):
                    continue
                for k in range(steps.shape[1]):
                    if (steps[z, k] - steps[a, k]) * (steps[b, k] - steps[z, k]) < 0:
                        break
                else:  # z lies between a and b in every column.
                    is_on_line, chance = _test_line(steps[z], steps[a], steps[b])
                    by_chance[i] += chance
                    if is_on_line:
                        lines[count, 0], lines[count, 1], lines[count, 2] = z, a, b
                        count += 1
    return lines[:count].copy()


@jit
def _test_line(z: Array, a: Array, b: Array) -> tuple[bool, float]:
    """Return whether z is on the line, and the chance of that for any row between a and b."""
    lowest_t, highest_t = 0.0, 1.0
    chance, best_odds, is_midpoint = 1.0, 1.0, True
    for k in range(len(z)):
        part, span = abs(z[k] - a[k]), abs(b[k] - a[k])
        lowest_t = max(lowest_t, (part - 1) / span)
        highest_t = min(highest_t, (part + 1) / span)
        # These are the odds against a match in this column. They are low near an end, because a
        # near-duplicate of an end is on every line from it.
        odds = max(1.0, min((span + 1) / 2, 2 * part, 2 * (span - part)))
        chance /= odds
        best_odds = max(best_odds, odds)
        is_midpoint &= abs(2 * part - span) <= 2
    # An exact midpoint is the mark of a lattice, and no evidence at all. Otherwise the most precise
    # column only determines t, so its odds do not count.
    on_lattice = is_midpoint and best_odds > _NEIGHBOURS**2
    return lowest_t <= highest_t, np.inf if on_lattice else chance * best_odds


def _rows_to_keep(lines: Array, pool: Array, size: int) -> Array:
    """Return a mask of few rows, such that every other row is on a line between two of them."""
    middles, ends = lines[:, 0].copy(), lines[:, 1:]
    # SMOTE's real rows end many lines, so they are tried last. Each row has one vote, and shares
    # it among its lines in proportion to their ends' votes, as in the EM algorithm.
    votes: Array = np.ones(size)
    for _ in range(5):
        shares = votes[ends[:, 0]] * votes[ends[:, 1]]
        shares /= np.bincount(middles, shares)[middles]
        votes = np.bincount(ends.ravel(), shares.repeat(2), size) + 1e-3
    kept = np.bincount(middles, minlength=size) == 0
    kept[pool] = True
    by_end = ends.argsort(axis=None) // 2
    starts = np.r_[0, np.bincount(ends.ravel(), minlength=size).cumsum()]
    _drop(pool[votes[pool].argsort(kind="stable")], middles, by_end, starts, kept)
    return kept


@jit
def _drop(candidates: Array, middles: Array, by_end: Array, starts: Array, kept: Array) -> None:
    """Clear ``kept`` for each candidate on a line, unless a dropped row would lose its last line.

    Row ``middles[k]`` is on line k, and row c ends the lines ``by_end[starts[c] : starts[c + 1]]``.
    """
    line_counts, intact = np.zeros(len(kept), np.int64), np.ones(len(middles), np.bool_)
    for z in middles:
        line_counts[z] += 1
    for c in candidates:
        ended, needed = by_end[starts[c] : starts[c + 1]], line_counts[c] == 0
        for k in ended:  # Take away the lines that end at c.
            line_counts[middles[k]] -= intact[k]
            needed |= line_counts[middles[k]] == 0 and not kept[middles[k]]
        kept[c] = needed
        for k in ended:  # Put them back if c stays.
            line_counts[middles[k]] += intact[k] and needed
            intact[k] &= needed
