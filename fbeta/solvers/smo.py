"""Sequential minimal optimisation on blocks.

The outer loop picks the rows that most violate the optimality conditions. The jitted inner loop
moves pairs of them, chosen by the second-order rule of Fan, Chen and Lin (2005), on that block's
small matrix. One weighted sum of kernel rows then brings every other row up to date.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.errors import SolverError
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.runtime.jit import jit
from fbeta.solvers.problem import QP, TOLERANCE, Attempt

#: A problem up to this size is one block; a larger one is cut into blocks of `BLOCK` rows.
WHOLE = 768
BLOCK = 384
#: A block is solved until its gap is this share of the whole problem's.
_BLOCK_GOAL = 0.1
#: Python sees Ctrl-C only between jitted calls.
_STEPS_A_CALL = 50_000
_INDEX_BITS = 1023
_BARRED = 1e300


@jit
def _key(value: float, index: int) -> Any:
    """An integer that sorts as ``value`` does and ends in ``index``.

    LLVM vectorises a maximum of integers, but not a search for the place of one.
    """
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_INDEX_BITS) | index


@jit
def _unkey(key: int) -> float:
    return np.int64(key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)).view(np.float64)


@jit
def _move_pairs(
    M: Array, c: Array, pull: Array, low: Array, high: Array, goal: float, most: int
) -> int:
    """Improve c and its pull in place until the gap is ``goal``; return the steps taken."""
    n = len(c)
    diagonal = np.empty(n)
    no_rise = np.empty(n)
    no_fall = np.empty(n)
    for k in range(n):
        diagonal[k] = M[k, k]
        no_rise[k] = 0.0 if c[k] < high[k] else _BARRED
        no_fall[k] = 0.0 if c[k] > low[k] else _BARRED
    i, j, step = 0, 0, 0.0
    for steps in range(most + 1):
        top = bottom = -(2**63)
        row_i, row_j = M[i], M[j]
        for k in range(n):
            value = pull[k] - step * (row_i[k] - row_j[k])
            pull[k] = value
            top = max(top, _key(value - no_rise[k], k))
            bottom = max(bottom, _key(-value - no_fall[k], k))
        i, j = top & _INDEX_BITS, bottom & _INDEX_BITS
        highest, k_ii, row_i = pull[i] - no_rise[i], diagonal[i], M[i]
        if steps == most or not highest - pull[j] - no_fall[j] > goal:
            return steps
        best = -(2**63)
        for k in range(n):
            gap = highest - pull[k]
            curvature = max(k_ii + diagonal[k] - 2.0 * row_i[k], 1e-12 * abs(k_ii) + 1e-100)
            best = max(best, _key(gap * abs(gap) / curvature - no_fall[k], k))
        j = best & _INDEX_BITS
        curvature = max(k_ii + diagonal[j] - 2.0 * row_i[j], 1e-12 * abs(k_ii) + 1e-100)
        room_i, room_j = high[i] - c[i], c[j] - low[j]
        step = min((highest - pull[j]) / curvature, room_i, room_j)
        c[i] = high[i] if step == room_i else c[i] + step
        c[j] = low[j] if step == room_j else c[j] - step
        for k in (i, j):
            no_rise[k] = 0.0 if c[k] < high[k] else _BARRED
            no_fall[k] = 0.0 if c[k] > low[k] else _BARRED
    return most


@jit
def _violators(c: Array, pull: Array, low: Array, high: Array) -> tuple[float, Array, Array]:
    """The gap, and the rows that would gain by rising, and by falling, against some other row."""
    top = bottom = -(2**63)
    for k in range(len(c)):
        top = max(top, _key(pull[k] - (0.0 if c[k] < high[k] else _BARRED), 0))
        bottom = max(bottom, _key(-pull[k] - (0.0 if c[k] > low[k] else _BARRED), 0))
    most, least = _unkey(top), -_unkey(bottom)
    rising = np.empty(len(c), np.int64)
    falling = np.empty(len(c), np.int64)
    ups = downs = 0
    for k in range(len(c)):  # Without branches, which could not be predicted.
        rising[ups] = falling[downs] = k
        ups += (c[k] < high[k]) & (pull[k] > least)
        downs += (c[k] > low[k]) & (pull[k] < most)
    return most - least, rising[:ups], falling[:downs]


def _next_block(pull: Array, rising: Array, falling: Array, previous: Array) -> Array:
    """Some of the previous block, which stops zigzagging, then the worst violators."""
    taken = np.zeros(len(pull), dtype=bool)
    taken[previous] = True
    chosen, each = [previous], (BLOCK - len(previous)) // 2
    for sign, rows in ((-1, rising), (1, falling)):
        rows = rows[~taken[rows]]
        if len(rows) > each:
            rows = rows[np.argpartition(sign * pull[rows], each)[:each]]
        taken[rows] = True
        chosen.append(rows)
    return np.concatenate(chosen)


@jit
def _joined(old: Array, kept: Array, fresh: Array) -> Array:
    """The next block's matrix, from the last one's ``kept`` rows and the new rows' own."""
    k, size = len(kept), fresh.shape[1]
    M = np.empty((size, size))
    for i in range(k):
        row, source = M[i], old[kept[i]]
        for j in range(k):
            row[j] = source[np.uint64(kept[j])]
    for i in range(size - k):
        row, source = M[k + i], fresh[i]
        for j in range(size):
            row[j] = source[j]
    for low in range(0, size - k, 8):  # In strips, so that each line of memory is used whole.
        strip = fresh[low : low + 8]
        for i in range(k):
            row = M[i, k + low :]
            for j in range(len(strip)):
                row[j] = strip[j, i]
    return M


@dataclass(frozen=True)
class SMO:
    """The numba backend: any size, any loss, and a local optimum on an indefinite kernel.

    Parameters
    ----------
    tol : float
        The residual at which to stop; it means what LIBSVM's ``-e`` does.
    max_iter : int, optional
        The most pairs to move. By default 3 million, or 1,000 a row if that is more.
    """

    tol: float = TOLERANCE
    max_iter: int | None = None

    def __post_init__(self) -> None:
        positive("tol", self.tol)
        if self.max_iter is not None:
            whole("max_iter", self.max_iter)

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        n, (low, high) = len(problem), problem.box
        most = self.max_iter or max(3_000_000, 1000 * n)
        goal = 0.99 * self.tol * problem.unit  # The check sums in another order.
        c, pull = _first_point(problem, start)
        steps, recent = 0, np.arange(0)
        rows = np.arange(n if n <= WHOLE else 0)
        M = problem.block(rows) if n <= WHOLE else np.empty((0, 0))
        while steps < most:
            gap, rising, falling = _violators(c, pull, low, high)
            if not gap > goal:
                break
            progress.pulse(f"residual {gap / problem.unit:.1e}")
            aim, allowed = goal, _STEPS_A_CALL
            if n > WHOLE:
                rows = _next_block(pull, rising, falling, rows[recent])
                M = _joined(M, recent, problem.block(rows[len(recent) :], rows[: len(recent)]))
                aim, allowed = max(goal, _BLOCK_GOAL * gap), 10 * BLOCK
            moved = c[rows]
            local = pull[rows]
            allowed = min(allowed, most - steps)
            taken = _move_pairs(M, moved, local, low[rows], high[rows], aim, allowed)
            changed = np.flatnonzero(moved != c[rows])
            if not len(changed):  # Rounding hides what is left of the gap.
                break
            if not problem.convex:
                _require_bounded(problem, moved)
            if n > WHOLE:
                pull -= problem.times(rows[changed], (moved - c[rows])[changed])
                free = (moved > low[rows]) & (moved < high[rows])
                recent = np.flatnonzero(free)[-(BLOCK // 2) :]
            else:
                pull = local
            c[rows] = moved
            steps += taken
        return Attempt(problem.s * c, steps, self.tol)


def _first_point(problem: QP, start: Array | None) -> tuple[Array, Array]:
    x = problem.feasible(start)
    pull = problem.pull(x)
    if problem.t == 0 and x.any():
        # The best multiple of a start is never worse than a cold one, however far it came from.
        product = -problem.s * problem.p - pull
        curvature = (problem.s * x * product).sum()
        size = min(-(problem.p * x).sum() / curvature, np.inf) if curvature > 0 else 1.0
        if size >= 0 and (size < 0.5 or np.isinf(problem.u).all()):
            x, pull = size * x, pull + (1 - size) * product
    return problem.s * x, pull


def _require_bounded(problem: QP, c: Array) -> None:
    """Stop once c is so large that the ridge alone would outweigh any convex optimum."""
    if np.isinf(problem.u).any() and not np.abs(c).max() < 100 * (1 / problem.ridge).sum():
        raise SolverError(
            "the kernel is indefinite, and at this C the squared hinge loss has no optimum: "
            'lower C, or use loss="hinge"'
        )
