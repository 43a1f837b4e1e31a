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
from fbeta.runtime.linalg import gather
from fbeta.solvers.problem import QP, TOLERANCE, Attempt

_BLOCK_ROWS = 384
#: A problem up to this size is solved as one block.
_MAX_WHOLE_ROWS = 2 * _BLOCK_ROWS
#: A block is solved until its gap is this share of the whole problem's.
_BLOCK_GAP_SHARE = 0.1
#: Python sees Ctrl-C only between jitted calls.
_MAX_STEPS_PER_CALL = 50_000
_INDEX_MASK = (1 << _MAX_WHOLE_ROWS.bit_length()) - 1
#: Subtracting this keeps a row that is on its bound from being chosen, without a branch.
_BARRED = 1e300


@jit
def _key(value: float, index: int) -> Any:
    """An integer that sorts as ``value`` does, and has ``index`` in its lowest bits.

    LLVM vectorises a maximum of integers, but not an argmax.
    """
    bits = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~_INDEX_MASK) | index


@jit
def _move_pairs(
    M: Array, c: Array, pull: Array, low: Array, high: Array, goal: float, most: int, work: Array
) -> int:
    """Improve c and its pull in place until the gap is ``goal``, and return the steps taken.

    Each step raises c[i] and lowers c[j] by the same amount. ``work`` has three rows to write in.
    """
    n = len(c)
    diagonal, no_rise, no_fall = work[0], work[1], work[2]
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
        i, j = top & _INDEX_MASK, bottom & _INDEX_MASK
        highest = pull[i] - no_rise[i]
        if steps == most or not highest - pull[j] - no_fall[j] > goal:
            return steps
        k_ii, row_i = diagonal[i], M[i]
        least_curvature = 1e-12 * abs(k_ii) + 1e-100
        best = -(2**63)
        for k in range(n):
            gap = highest - pull[k]
            curvature = max(k_ii + diagonal[k] - 2.0 * row_i[k], least_curvature)
            best = max(best, _key(gap * abs(gap) / curvature - no_fall[k], k))
        j = best & _INDEX_MASK
        curvature = max(k_ii + diagonal[j] - 2.0 * row_i[j], least_curvature)
        room_i, room_j = high[i] - c[i], c[j] - low[j]
        step = min((highest - pull[j]) / curvature, room_i, room_j)
        c[i] = high[i] if step == room_i else c[i] + step
        c[j] = low[j] if step == room_j else c[j] - step
        for k in (i, j):
            no_rise[k] = 0.0 if c[k] < high[k] else _BARRED
            no_fall[k] = 0.0 if c[k] > low[k] else _BARRED
    return most


def _next_block(pull: Array, rising: Array, falling: Array, kept: Array) -> Array:
    """Some rows of the last block, which stop zigzagging, and then the worst violators.

    ``rising`` and ``falling`` mark the rows that would gain by moving against some other row.
    """
    free = np.ones(len(pull), dtype=bool)
    free[kept] = False
    chosen, each = [kept], (_BLOCK_ROWS - len(kept)) // 2
    for sign, violating in ((-1, rising), (1, falling)):
        rows = np.flatnonzero(violating & free)
        if len(rows) > each:
            rows = rows[np.argpartition(sign * pull[rows], each)[:each]]
        free[rows] = False
        chosen.append(rows)
    return np.concatenate(chosen)


def _next_matrix(problem: QP, rows: Array, old: Array, kept: Array) -> Array:
    """The matrix of a block, whose first rows were at the positions ``kept`` in the old one."""
    k = len(kept)
    M = np.empty((len(rows), len(rows)))
    M[:k, :k] = gather(old, kept, kept)
    M[k:] = fresh = problem.block(rows[k:], before=rows[:k])
    M[:k, k:] = fresh[:, :k].T
    return M


@dataclass(frozen=True)
class SMO:
    """The numba backend: any size, any loss, and a local optimum on an indefinite kernel.

    Parameters
    ----------
    tol : float
        The residual at which to stop; it means what LIBSVM's ``-e`` does.
    max_iter : int, optional
        The most pairs to move. By default 3 million, or 1,000 for each row if that is more.
    """

    tol: float = TOLERANCE
    max_iter: int | None = None

    def __post_init__(self) -> None:
        positive("tol", self.tol)
        if self.max_iter is not None:
            whole("max_iter", self.max_iter)

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        n = len(problem)
        low, high = problem.box
        most = self.max_iter or max(3_000_000, 1000 * n)
        goal = 0.99 * self.tol * problem.unit  # The final check rounds differently.
        c, pull = _first_point(problem, start)
        in_blocks = n > _MAX_WHOLE_ROWS
        rows = np.arange(0 if in_blocks else n)
        M = np.empty((0, 0)) if in_blocks else problem.block(rows)
        steps, kept = 0, np.arange(0)
        while steps < most:
            can_rise, can_fall = c < high, c > low
            highest = np.where(can_rise, pull, -np.inf).max()
            lowest = np.where(can_fall, pull, np.inf).min()
            if not (gap := highest - lowest) > goal:
                break
            progress.pulse(f"residual {gap / problem.unit:.1e}")
            aim, allowed = goal, _MAX_STEPS_PER_CALL
            if in_blocks:
                rising, falling = can_rise & (pull > lowest), can_fall & (pull < highest)
                rows = _next_block(pull, rising, falling, rows[kept])
                M = _next_matrix(problem, rows, M, kept)
                aim, allowed = max(goal, _BLOCK_GAP_SHARE * gap), 10 * _BLOCK_ROWS
            moved, block_pull, work = c[rows], pull[rows], np.empty((3, len(rows)))
            allowed = min(allowed, most - steps)
            taken = _move_pairs(M, moved, block_pull, low[rows], high[rows], aim, allowed, work)
            changed = np.flatnonzero(moved != c[rows])
            if not len(changed):  # Rounding hides what is left of the gap.
                break
            if not problem.convex:
                _require_bounded(problem, moved)
            if in_blocks:
                pull -= problem.times(rows[changed], (moved - c[rows])[changed])
                free = (moved > low[rows]) & (moved < high[rows])
                kept = np.flatnonzero(free)[-(_BLOCK_ROWS // 2) :]
            else:
                pull = block_pull
            c[rows] = moved
            steps += taken
        return Attempt(problem.s * c, steps, self.tol)


def _first_point(problem: QP, start: Array | None) -> tuple[Array, Array]:
    """The c to start from, and its pull."""
    x = problem.feasible(start)
    pull = problem.pull(x)
    if problem.t == 0 and x.any():
        # Rescale a warm start by a line search, so that it is never worse than starting from zero.
        product = -problem.s * problem.p - pull
        curvature = (problem.s * x * product).sum()
        size = -(problem.p * x).sum() / curvature if curvature > 0 else 1.0
        if size >= 0 and (size < 0.5 or np.isinf(problem.u).all()):
            x, pull = size * x, pull + (1 - size) * product
    return problem.s * x, pull


def _require_bounded(problem: QP, c: Array) -> None:
    """Stop once c is so large that the ridge alone would outweigh any convex optimum."""
    with np.errstate(divide="ignore"):  # Without a ridge, only an overflow shows it.
        limit = 100 * (1 / problem.ridge).sum()
    if np.isinf(problem.u).any() and not np.abs(c).max() < limit:
        raise SolverError(
            "the kernel is indefinite, and at this C the squared hinge loss has no optimum: "
            'lower C, or use loss="hinge"'
        )
