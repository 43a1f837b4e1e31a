"""The linear SVM with the squared hinge loss, which reads only the non-zeros of sparse rows.

Both methods keep the weight vector w = X'c, so neither needs a kernel value. Coordinate descent is
the faster on text. If it does not converge, Newton's method on the primal takes over.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from fbeta.runtime import progress
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit_sum
from fbeta.runtime.lanes import prefetch
from fbeta.solvers.newton import MAX_NEWTON_STEPS, step_size

_MAX_PASSES = 60
#: Rows are visited in random order, so they are fetched from memory before they are needed.
_PREFETCH_ROWS = 4


class Rowwise:
    """XX' as a `Gram`, for a sparse X. Its empty columns are dropped."""

    def __init__(self, X: Matrix) -> None:
        filled = np.bincount(X.indices, minlength=1) > 0
        indices = (np.cumsum(filled, dtype=X.indices.dtype) - 1)[X.indices]
        self.X = type(X)((X.data, indices, X.indptr), (X.shape[0], max(1, filled.sum())))
        self.parts = X.data, indices.astype(np.uint32), X.indptr.astype(np.uint64)
        squares = np.add.reduceat(np.r_[X.data**2, 0], X.indptr[:-1])
        self.diagonal = np.where(np.diff(X.indptr) > 0, squares, 0)

    def block(self, rows: Array, columns: Array) -> Array:
        return (self.X[rows] @ self.X[columns].T).toarray()

    def dot(self, rows: Array, coef: Array) -> Array:
        return self.X @ (self.X[rows].T @ coef)


class Iterate(NamedTuple):
    """The dual variables, the intercept, and every row's decision value."""

    x: Array
    b: float
    values: Array
    passes: int


@jit_sum
def _descend(
    X: tuple[Array, ...],
    squares: Array,
    y: Array,
    Cw: Array,
    x: Array,
    b: float,
    width: int,
    tol: float,
) -> tuple[float, Array, float, bool]:
    """Improve x in place. Return the intercept, the values, the passes, and whether it converged.

    An augmented Lagrangian, whose multiplier is the intercept, enforces sum(c) = 0. Rows beyond
    the margin are visited again only once the others have converged.
    """
    data, columns, starts = X
    n = len(y)
    w = np.zeros(width)
    total = 0.0
    penalty = 0.1 * squares.mean() + 1e-300
    for i in range(n):
        total += y[i] * x[i]
        for k in range(starts[i], starts[i + 1] if x[i] else starts[i]):
            w[columns[k]] += y[i] * x[i] * data[k]
    values, work, state = np.empty(n), 0, np.uint64(1)
    active, worst = np.flatnonzero(x), 1.0
    while True:
        goal = max(tol / 2, worst / 10)
        while len(active) and worst > goal and work < _MAX_PASSES * n:
            worst, kept, work = 0.0, 0, work + len(active) + 1
            # Shuffle by a linear congruential generator. A fixed order converges far more slowly.
            for place in range(len(active)):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                draw = (state >> np.uint64(32)) * np.uint64(len(active) - place)
                other = place + np.int64(draw >> np.uint64(32))
                active[place], active[other] = active[other], active[place]
            for place in range(len(active)):
                far = int(active[min(place + 2 * _PREFETCH_ROWS, len(active) - 1)])
                for array in (squares, y, Cw, x):
                    prefetch(array, far)
                prefetch(starts, far)
                near = int(active[min(place + _PREFETCH_ROWS, len(active) - 1)])
                for k in range(starts[near], starts[near + 1], 8):
                    prefetch(data, k)
                    prefetch(columns, k)

                i = int(active[place])
                value = b + penalty * total
                for k in range(starts[i], starts[i + 1]):
                    value += w[columns[k]] * data[k]
                slope = 1 - y[i] * value - x[i] / Cw[i]
                if x[i] > 0 or slope > 0:
                    step = max(slope / (squares[i] + penalty + 1 / Cw[i]), -x[i])
                    x[i] = x[i] + step
                    total = total + y[i] * step
                    worst = max(worst, abs(slope))
                    for k in range(starts[i], starts[i + 1]):
                        w[columns[k]] += y[i] * step * data[k]
                    active[kept], kept = i, kept + 1
            active, b = active[:kept], b + penalty * total
        worst, work = abs(penalty * total), work + n
        for i in range(n):
            value = b
            for k in range(starts[i], starts[i + 1]):
                value += w[columns[k]] * data[k]
            values[i] = value
            if Cw[i] > 0 and (x[i] > 0 or y[i] * value < 1):
                worst = max(worst, abs(1 - y[i] * value - x[i] / Cw[i]))
        if worst <= tol or work >= _MAX_PASSES * n:
            return b, values, work / n, worst <= tol
        active = np.flatnonzero((Cw > 0) & ((x > 0) | (y * values < 1)))


def _newton(gram: Rowwise, y: Array, Cw: Array, x: Array, b: float, tol: float) -> Iterate:
    """Newton's method with conjugate gradients. The last entry of w is the intercept."""
    X, w = gram.X, np.r_[gram.X.T @ (y * x), b]
    ridge = np.r_[np.ones(len(w) - 1), 0.0]
    values = X @ w[:-1] + b
    for steps in range(MAX_NEWTON_STEPS):
        progress.pulse()
        x = Cw * np.maximum(1 - y * values, 0)
        rows = np.flatnonzero(x)
        A, weight = X[rows], Cw[rows]

        def summed(c: Array, A: Matrix = A) -> Array:
            return np.r_[A.T @ c, c.sum()]

        def hessian(v: Array, A: Matrix = A, weight: Array = weight) -> Array:
            return ridge * v + summed(weight * (A @ v[:-1] + v[-1]))

        descent = summed((y * x)[rows]) - ridge * w
        if steps and np.abs(X @ descent[:-1]).max() + abs(descent[-1]) * gram.diagonal.max() <= tol:
            break
        scale = np.maximum(ridge + summed(weight, A * A), 1e-12)
        shape = (len(w),) * 2
        M = LinearOperator(shape, lambda v, scale=scale: v / scale, dtype=float)
        H = LinearOperator(shape, hessian, dtype=float)
        turn = cg(H, descent, rtol=0.02, maxiter=300, M=M)[0]
        change = X @ turn[:-1] + turn[-1]
        size = step_size(w[:-1] @ turn[:-1], turn[:-1] @ turn[:-1], 1 - y * values, -y * change, Cw)
        w, values = w + size * turn, values + size * change
    return Iterate(Cw * np.maximum(1 - y * values, 0), float(w[-1]), values, _MAX_PASSES + steps)


def minimize(gram: Rowwise, y: Array, Cw: Array, start: Iterate | None, tol: float) -> Iterate:
    """Solve the SVM. ``Cw`` is C times each row's cost, and 0 for a row that is left out."""
    progress.pulse()
    x = np.zeros(len(y)) if start is None else np.where(Cw > 0, start.x, 0.0)
    b = float(np.average(y, weights=Cw)) if start is None else start.b
    b, values, passes, done = _descend(gram.parts, gram.diagonal, y, Cw, x, b, gram.X.shape[1], tol)
    return Iterate(x, b, values, round(passes)) if done else _newton(gram, y, Cw, x, b, tol)
