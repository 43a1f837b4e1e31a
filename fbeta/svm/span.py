"""Leave-one-out without refitting: the support vector span.

On the support set S, let A = K'[S, S], v = A⁻¹1 and P = A⁻¹ - vv' / sum(v). If S otherwise stays
as it is, leaving out the rows G moves their decision values to y - e, with e = P[G, G]⁻¹ c[G].
For one row, 1 / P[p, p] is its squared span.
"""

import copy
from contextlib import suppress

import numpy as np
from scipy import sparse

from fbeta.runtime import lazy, linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit
from fbeta.solvers.newton import MAX_NEWTON_STEPS
from fbeta.solvers.problem import Factor, Gram


@jit
def _complete(P: Array, v: Array, total: float) -> None:
    """Turn the lower triangle of A⁻¹ into all of P."""
    for i in range(len(P)):
        row, factor = P[i], v[i] / total
        for j in range(i + 1):
            row[j] -= factor * v[j]
    for low in range(0, len(P), 16):  # In strips, which stay in cache.
        for j in range(min(low + 16, len(P))):
            for i in range(max(low, j + 1), min(low + 16, len(P))):
                P[j, i] = P[i, j]


@jit
def _solve_blocks(P: Array, order: Array, ends: Array, right: Array) -> Array:
    """By Gaussian elimination. Pivots are kept positive, which rounding could otherwise undo."""
    out, low = np.empty(len(right)), 0
    for high in ends:
        members, size, low = order[low:high], high - low, high
        A = np.empty((size, size + 1))
        for i in range(size):
            for j in range(i, size):
                A[i, j] = P[members[i], members[j]]
            A[i, size] = right[members[i]]
        for k in range(size):
            A[k, k] = max(A[k, k], 1e-9 * P[members[k], members[k]], 1e-100)
            for i in range(k + 1, size):
                row, pivot, factor = A[i, i:], A[k, i:], A[k, i] / A[k, k]
                for j in range(len(row)):
                    row[j] -= factor * pivot[j]
        for k in range(size - 1, -1, -1):
            for j in range(k + 1, size):
                A[k, size] -= A[k, j] * A[j, size]
            out[members[k]] = A[k, size] = A[k, size] / A[k, k]
    return out


def by_group(P: Array, groups: Array, right: Array) -> Array:
    """P[G, G]⁻¹ right[G] for each group G."""
    order = np.argsort(groups, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(groups[order])) + 1, len(order))
    return _solve_blocks(P, order, ends, right)


def by_member(values: Array, groups: Array, count: int) -> sparse.csr_array:
    """A row for each group, holding its members' values."""
    return sparse.csr_array((values, (groups, np.arange(len(values)))), (count, len(values)))


#: A constant in the kernel changes nothing, since the coefficients sum to 0. It keeps a narrow
#: kernel's inverse from denormal numbers, which are 30 times slower.
_LIFT = 2.0**-12


@jit
def _with_ridge(A: Array, K: Array, ridge: Array) -> None:
    for i in range(len(ridge)):
        row, source = A[i], K[i]
        for j in range(i):
            row[j] = source[j] + np.float32(_LIFT)
        row[i] = source[i] + _LIFT + ridge[i]


def single_projection(K: Array, ridge: Array) -> tuple[Array, Array]:
    """Return P, padded, and v, in float32, from the lower triangle of a float32 kernel matrix.

    Raises ``LinAlgError`` if the matrix is singular in float32.
    """
    n, P = len(ridge), linalg.padded(len(ridge))
    _with_ridge(P, K, ridge)
    linalg.invert(P, n)
    v = P[:n, :n] @ np.ones(n, np.float32)
    linalg.add_outer(P[:n, :n], v, -1 / v.sum(dtype=float))
    return P, v.astype(float)


def span_loss(
    P: Array, c: Array, y: Array, cost: Array, groups: Array | None, G: Array | None = None
) -> tuple[float, Array]:
    """Return J = sum(cost e²) and e, for rows of the support set, and add J's slopes to G.

    G gets the lower triangle of the symmetric matrix by which a change dK' adds
    sum(G * dK') / 2 to log J. If the support set is only a guess, some alpha may be negative. Such
    a row has no slack. With G, P is overwritten.
    """
    n, digits = len(c), P.dtype
    h = np.maximum(P.diagonal()[:n], np.finfo(digits).tiny ** 0.3).astype(float)
    moved = c / h if groups is None else by_group(P, groups, c)
    e = np.where(y * c > 0, moved, 0.0)
    loss = float((cost * e * e).sum())
    if G is None or not 0 < loss < np.finfo(digits).max:
        return loss, e
    P, z = P[:n, :n], 2 * cost * e / loss
    z = z / h if groups is None else by_group(P, groups, z)
    linalg.add_cross_products(G, z[None].astype(digits) @ P, c[None].astype(digits), -1.0)
    if groups is None:
        scaled = P if e.all() else P[e != 0]
        scaled *= np.sqrt(2 * z * e)[e != 0, None].astype(digits)
        linalg.add_products(G, scaled, 1.0, of_columns=True)
    else:
        names, groups = np.unique(groups, return_inverse=True)
        left, right = (by_member(k.astype(digits), groups, len(names)) @ P for k in (z, moved))
        linalg.add_cross_products(G, left, right, 1.0)
    return loss, e


class Spans:
    """The span rule for the SVM with coefficients ``coef``. ``rows`` is its support set."""

    def __init__(self, factor: Factor, coef: Array, groups: Array | None) -> None:
        self.factor, self.rows, self.c, self.groups = factor, factor.rows, coef[factor.rows], groups
        (self.v,) = factor.solve(np.ones(len(self.rows)))
        self._h: Array | None = None

    def leaving(self, groups: Array | None) -> "Spans":
        """Return the rule for other groups. It shares the matrices that are already computed."""
        other = copy.copy(self)
        other.groups = groups
        if groups is not None:
            other._shared = self._shared
        return other

    @lazy
    def _shared(self) -> Array:
        """P, which callers must not overwrite."""
        return self.projection()

    def projection(self) -> Array:
        """P, in a new array."""
        P = linalg.square(linalg.invert_triangle(self.factor.L.copy()))
        _complete(P, self.v, self.v.sum())
        self._h = P.diagonal().copy()
        return P

    def h(self) -> Array:
        """The diagonal of P, which alone costs half as much."""
        if self._h is None:
            inverse = linalg.invert_triangle(np.tril(self.factor.L))
            self._h = np.einsum("ij,ij->j", inverse, inverse) - self.v**2 / self.v.sum()
        return np.maximum(self._h, 1e-100)

    def loss(self, y: Array, cost: Array) -> tuple[float, Array]:
        """J = sum(w e²), and the G for which a change dK' on the support set adds sum(G * dK')."""
        rows, G = self.rows, np.zeros((len(self.rows),) * 2)
        groups = None if self.groups is None else self.groups[rows]
        loss = span_loss(self.projection(), self.c, y[rows], cost[rows], groups, G)[0]
        G *= loss
        G[np.diag_indices(len(G))] /= 2
        return loss, G

    def left_out(self, y: Array, values: Array, gram: Gram) -> Array:
        """The decision value of each row when it is left out, along with its group."""
        rows, groups, values = self.rows, self.groups, values.copy()
        if groups is None:
            values[rows] = y[rows] - self.c / self.h()
            return values
        P, v = self._shared, self.v
        e = by_group(P, groups[rows], self.c)
        values[rows] = y[rows] - e
        # A row that is no support vector also moves when those of its group go.
        others = np.setdiff1d(np.flatnonzero(np.isin(groups, groups[rows])), rows)
        E = by_member(e, groups[rows], groups.max() + 1)
        for part in np.array_split(others, 1 + len(others) // 512):
            present, places = np.unique(groups[part], return_inverse=True)
            moves, shifts = E[present] @ P, E[present] @ v / v.sum()
            values[part] -= (
                np.einsum("ij,ij->i", gram.block(part, rows), moves[places]) + shifts[places]
            )
        return values

    def exact_left_out(self, y: Array, values: Array, K: Array, units: Array) -> Array:
        """Exact leave-one-out, without training again. It is NaN where the pivoting fails.

        K is all of K'. Let g hold c on S and f - y elsewhere, and let u hold the same two the other
        way round. At the optimum u = 0, and any other u moves g by T u. So a change of the support
        set solves a system as small as that change, which is repeated until no sign is wrong.
        """
        S, N = self.rows, np.setdiff1d(np.arange(len(y)), self.rows)
        K_NS, total = K[np.ix_(N, S)], self.v.sum()
        B = K_NS @ self._shared + self.v / total
        schur = K[np.ix_(N, N)] - B @ K_NS.T - (K_NS @ self.v - 1)[:, None] / total
        order = np.r_[S, N]
        T_transposed = np.block([[self._shared, B.T], [-B, schur]])
        start, signs, units = np.r_[self.c, (values - y)[N]], y[order], units[order]
        found, in_S = values.copy(), np.arange(len(y)) < len(S)
        for unit in np.unique(units[in_S]):
            held = units == unit
            found[order[held]], changed = np.nan, held & in_S
            with suppress(np.linalg.LinAlgError):
                for _ in range(MAX_NEWTON_STEPS):
                    moves, u = T_transposed[changed], np.zeros(len(y))
                    u[changed] = np.linalg.solve(moves[:, changed].T, -start[changed])
                    g = start + u[changed] @ moves
                    wrong = (signs * np.where(changed, u, g) < -1e-10) & ~held
                    if not wrong.any():
                        found[order[held]] = (signs + np.where(in_S, u, g))[held]
                        break
                    changed ^= wrong
        return found

    def left_out_slopes(self, slopes: Array, gram: Gram) -> Array:
        """The G, on all rows, for which dK' adds sum(G * dK') to sum(slopes * `left_out`).

        Without its unit, row i has the value K[i] c + b. That moves by (dK[i] - a dK') c, where
        a is the affine combination of the remaining support vectors that is nearest to row i.
        """
        rows, P, every = self.rows, self._shared, np.arange(len(slopes))
        units = every if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        own, count = units[rows], units.max() + 1

        def without_own(M: Array) -> Array:
            """Each unit's row of coefficients, once its own support vectors have gone."""
            return M - by_member(by_group(P, own, M[own, np.arange(len(rows))]), own, count) @ P

        nearest = gram.block(every, rows) @ P + self.v / self.v.sum()
        nearest[rows] = np.eye(len(rows))
        coef = without_own(np.tile(self.c, (count, 1)))
        G = np.zeros((len(slopes), len(slopes)))
        G[:, rows] = slopes[:, None] * coef[units]
        G[np.ix_(rows, rows)] -= without_own(by_member(slopes, units, count) @ nearest).T @ coef
        return G
