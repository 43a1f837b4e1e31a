"""The one quadratic programme that every backend solves, and the check of a backend's answer.

    minimise x'Qx / 2 + p'x   subject to   s'x = t,  0 <= x <= u
    where s is +1 or -1, and  Q = scale ss' * (K + diag(ridge))

In terms of c = s * x, the matrix is the "unsigned Q", scale (K + diag(ridge)), and the constraint
is sum(c) = t. The "pull" -s * (Qx + p) is the negative gradient by c. At the optimum, no c that can
rise has more pull than any that can fall. Those that can do both have the same pull, which is the
constraint's multiplier.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError, LimitError, SolverError
from fbeta.runtime import lazy, linalg, memory
from fbeta.runtime.arrays import Array, as_dense

TOLERANCE = 1e-6


class Gram(Protocol):
    """A symmetric matrix K that need not be held whole."""

    diagonal: Array

    def block(self, rows: Array, columns: Array) -> Array:
        """A new array holding K[rows][:, columns]."""

    def dot(self, rows: Array, coef: Array) -> Array:
        """K[:, rows] coef."""


class _Whole:
    """A `Gram` of the caller's own matrix."""

    def __init__(self, K: Array) -> None:
        self.K, self.diagonal = K, K.diagonal().copy()

    def block(self, rows: Array, columns: Array) -> Array:
        return np.ascontiguousarray(self.K[np.ix_(rows, columns)])

    def dot(self, rows: Array, coef: Array) -> Array:
        return coef @ self.K[rows]


def _checked(Q: ArrayLike, p: ArrayLike, s: ArrayLike, t: float, u: ArrayLike) -> list[Array]:
    """Check a caller's problem, and return Q, p, s and u as arrays."""
    matrix = np.asarray(as_dense(Q), dtype=float)
    square = matrix.ndim == 2 and len(matrix) == matrix.shape[1] > 0 and np.isfinite(matrix).all()
    if not (square and np.allclose(matrix, matrix.T, 0, 1e-6 * np.abs(matrix).max())):
        raise InputError("Q must be a symmetric matrix of finite numbers")
    if any(np.shape(vector) not in ((), matrix.shape[:1]) for vector in (p, s, u)):
        raise InputError(
            f"p, s and u must each hold one value, or one for each of {len(matrix)} rows"
        )
    linear, signs, upper = (np.full(len(matrix), vector, dtype=float) for vector in (p, s, u))
    if not (np.isfinite(linear).all() and (np.abs(signs) == 1).all() and (upper > 0).all()):
        raise InputError("p must be finite, s must hold +1 and -1, and u must be positive")
    if not -upper[signs < 0].sum() <= t <= upper[signs > 0].sum():
        raise InputError(f"no x between 0 and u has s'x = {t}: check s, t and u")
    return [(matrix + matrix.T) / 2, linear, signs, upper]


class QP:
    """Minimise x'Qx / 2 + p'x subject to s'x = t and 0 <= x <= u.

    Parameters
    ----------
    Q : ndarray or sparse matrix
        Symmetric. That of `fbeta.svm.op3` or `fbeta.svm.op4` is built when first asked for.
    p, s : ndarray
        s holds +1 and -1.
    t : float
    u : ndarray or float
        It may be infinite.
    """

    gram: Gram
    ridge: Array
    p: Array
    s: Array
    t: float
    u: Array
    scale: float = 1.0
    #: False when K may be indefinite.
    convex: bool

    def __init__(
        self, Q: ArrayLike, p: ArrayLike, s: ArrayLike, t: float = 0.0, u: ArrayLike = np.inf
    ) -> None:
        matrix, self.p, self.s, self.u = _checked(Q, p, s, t, u)
        lowest, highest = np.linalg.eigvalsh(matrix)[[0, -1]]
        self.t, self.convex = float(t), bool(lowest >= -1e-10 * highest)
        # Without this ridge the matrix is still semi-definite, as a kernel matrix is.
        self.ridge = np.full(len(matrix), lowest if lowest > 1e-10 * highest else 0.0)
        self.gram = _Whole(matrix * self.s * self.s[:, None] - np.diag(self.ridge))

    @classmethod
    def on(cls, gram: Gram, **attributes: Any) -> Self:
        """Make a problem from a kernel matrix, which need not be held whole."""
        problem = cls.__new__(cls)
        vars(problem).update(attributes, gram=gram)
        return problem

    def __len__(self) -> int:
        return len(self.p)

    @lazy
    def Q(self) -> Array:
        memory.require(len(self) ** 2, f"the matrix of {len(self):,} rows", 'use solver="smo"')
        Q = self.block(np.arange(len(self)))
        Q *= self.s
        Q *= self.s[:, None]
        return Q

    @lazy
    def diagonal(self) -> Array:
        """The diagonal of Q."""
        return self.scale * (self.gram.diagonal + self.ridge)

    @lazy
    def box(self) -> tuple[Array, Array]:
        """The limits of c."""
        return np.where(self.s > 0, 0.0, -self.u), np.where(self.s > 0, self.u, 0.0)

    @lazy
    def unit(self) -> float:
        """The size that tolerances are relative to. For OP3 it is the margin."""
        return float(np.abs(self.p).max()) or 1.0

    def block(self, rows: Array, before: Array | None = None) -> Array:
        """Some rows of the unsigned Q, in the columns ``before`` and then in their own."""
        block = self.gram.block(rows, rows if before is None else np.concatenate([before, rows]))
        if self.scale != 1:
            block *= self.scale
        places = np.arange(len(rows))
        block[places, places + block.shape[1] - len(rows)] = self.diagonal[rows]
        return block

    def times(self, rows: Array, coef: Array) -> Array:
        """The unsigned Q times a vector that is zero outside ``rows``."""
        product = self.gram.dot(rows, coef)
        product[rows] += self.ridge[rows] * coef
        return product if self.scale == 1 else product * self.scale

    def pull(self, x: Array) -> Array:
        """-s * (Qx + p)."""
        rows = np.flatnonzero(x)
        return -self.s * self.p - self.times(rows, (self.s * x)[rows])

    def feasible(self, guess: Array | None) -> Array:
        """A point near ``guess`` that meets the constraints and keeps its zeros if it can."""
        x = np.zeros(len(self)) if guess is None else np.clip(guess, 0.0, self.u)
        lack = self.t - (self.s * x).sum()
        if abs(lack) <= 1e-13 * x.sum():
            return x
        against = self.s * lack < 0
        # Rows on a bound stay there if the others can make up the difference.
        room = np.minimum(x, self.u - x)
        if room.sum() >= 2 * abs(lack):
            return x + self.s * room * (lack / room.sum())
        if (mass := x[against].sum()) >= abs(lack):
            x[against] *= 1 - abs(lack) / mass
            return x
        # Empty the rows of the wrong sign, and fill the others in turn, the largest first.
        x[against] = 0.0
        left = abs(lack) - mass
        for row in np.flatnonzero(~against)[np.argsort(-x[~against], kind="stable")]:
            added = min(left, self.u[row] - x[row])
            x[row] += added
            if (left := left - added) <= 0:
                break
        return x


@dataclass(frozen=True, eq=False)
class Factor:
    """The Cholesky factor of the unsigned Q on ``rows``, in L's lower triangle."""

    rows: Array
    L: Array

    @classmethod
    def of(cls, problem: QP, rows: Array) -> "Factor":
        """Factorise afresh. Raises ``LinAlgError`` if the matrix is not positive definite."""
        what = f"factorising {len(rows):,} support vectors"
        memory.require(3 * len(rows) ** 2, what, 'use solver="smo" and plan="auto"')
        return cls(rows, linalg.cholesky(problem.block(rows)))

    def solve(self, *sides: Array) -> list[Array]:
        """(LL')⁻¹ applied to each right-hand side."""
        return [linalg.solve(self.L, side) for side in sides]

    def updated(self, problem: QP, wanted: Array, strength: Array) -> "Factor":
        """The factor on the rows marked ``wanted``.

        The factor is unchanged up to the first row that leaves. So rows are sorted by ``strength``,
        which puts those that are likeliest to leave last.
        """
        stays = wanted[self.rows]
        first = len(stays) if stays.all() else int(stays.argmin())
        if first < len(stays) // 3:
            return Factor.of(problem, strongest_first(wanted, strength))
        fresh = wanted.copy()
        fresh[self.rows] = False
        kept, added = self.rows[stays], strongest_first(fresh, strength)
        k, tail = len(kept), np.flatnonzero(stays)[first:]
        memory.require(3 * (k + len(added)) ** 2, "the factor", 'use solver="smo"')
        L = np.empty((k + len(added),) * 2)
        L[:first, :first] = self.L[:first, :first]
        if len(tail):
            L[first:k, :first] = self.L[tail, :first]
            L[first:k, first:k] = 0.0
            rest = np.tril(self.L[first:, first:])[tail - first]
            linalg.cholesky(linalg.add_products(L[first:k, first:k], rest, 1.0))
        if len(added):
            L[k:] = problem.block(added, before=kept)
            linalg.forward(L[:k, :k], L[k:, :k])
            linalg.cholesky(linalg.add_products(L[k:, k:], L[k:, :k], -1.0))
        return Factor(np.concatenate([kept, added]), L)


def strongest_first(marked: Array, strength: Array) -> Array:
    """The marked rows, in order of decreasing strength."""
    rows = np.flatnonzero(marked)
    return rows[np.argsort(-strength[rows], kind="stable")]


@dataclass(frozen=True, eq=False)
class Attempt:
    """A backend's answer, before it is checked.

    Attributes
    ----------
    x : ndarray
    iterations : int
        In the backend's own unit.
    tol : float
        The residual that the backend aimed for.
    """

    x: Array
    iterations: int
    tol: float = TOLERANCE
    factor: Factor | None = field(default=None, repr=False, kw_only=True)


class Solver(Protocol):
    """The interface of `register_solver`.

    A backend with a size limit may also have ``admit(rows)``, which raises before any work is done.
    One that can put a Cholesky factor in its `Attempt` at some extra cost may have
    ``minimize_with_factor``, which is called in place of ``minimize`` when the factor is needed.
    """

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        """Solve ``problem``, from the feasible point ``start`` if there is one."""


@dataclass(frozen=True, eq=False)
class Solution:
    """A checked answer.

    Attributes
    ----------
    x : ndarray
        Feasible, and exactly zero outside ``support``.
    support : ndarray of int
    multiplier : float
        The multiplier of the equality constraint, which in OP3 is the intercept b.
    objective : float
        The minimum: minus the paper's W for OP3, and -R² for OP4.
    iterations : int
    residual : float
        The largest violation of the optimality conditions, relative to max|p|.
    converged : bool
    """

    x: Array = field(repr=False)
    support: Array = field(repr=False)
    multiplier: float
    objective: float
    iterations: int
    residual: float
    converged: bool
    pull: Array = field(repr=False)
    factor: Factor | None = field(repr=False)


def _measured(problem: QP, x: Array, attempt: Attempt) -> Solution:
    pull, c = problem.pull(x), problem.s * x
    low, high = problem.box
    most = pull.max(where=c < high, initial=-np.inf)
    least = pull.min(where=c > low, initial=np.inf)
    room = np.minimum(x, problem.u - x)
    if room.any():
        multiplier = np.average(pull, weights=room)
    else:
        multiplier = np.mean([end for end in (most, least) if np.isfinite(end)])
    residual = float(max(most - least, 0.0) / problem.unit)
    return Solution(
        x=x,
        support=np.flatnonzero(x),
        multiplier=float(multiplier),
        objective=float((x * (problem.p - problem.s * pull)).sum() / 2),
        iterations=int(attempt.iterations),
        residual=residual,
        converged=residual <= attempt.tol,
        pull=pull,
        factor=attempt.factor,
    )


def check(problem: QP, attempt: Attempt) -> Solution:
    """Make an attempt feasible, find its support set, and measure how far it is from optimal.

    No backend's own status is trusted. OSQP says "solved" with a negative x, and SLSQP reports
    failure at points that are optimal.
    """
    x = np.asarray(attempt.x, dtype=float)
    if x.shape != problem.p.shape or not np.abs(x).max() < 1e100:
        raise SolverError(
            f"the backend did not return {len(problem)} finite values: "
            "scale the features, lower C, or try another solver"
        )
    plain = _measured(problem, problem.feasible(x), attempt)
    if plain.converged:
        return plain
    # Some backends only approach a bound. A variable belongs on it if it is within rounding, or
    # if a step along its own gradient would carry it there.
    step = problem.s * (plain.pull - plain.multiplier) / np.maximum(problem.diagonal, 1e-300)
    x, near = plain.x, 1e-10 * plain.x.max()
    x = np.select(
        [x <= near, x >= problem.u - near, x + step <= 0, x + step >= problem.u],
        [0.0, problem.u] * 2,
        x,
    )
    snapped = _measured(problem, problem.feasible(x), attempt)
    return snapped if snapped.residual < plain.residual else plain


def not_convex(backend: str) -> SolverError:
    """The error of a backend that met a matrix which is not positive definite."""
    return SolverError(
        f"{backend} needs a positive definite kernel matrix. This one is indefinite, or singular "
        'to rounding: scale the features, lower C, or use loss="hinge" with solver="smo"'
    )


def require_rows(backend: str, rows: int, most: int, doubles_per_entry: float) -> None:
    """Refuse more rows than a backend that holds all of Q can take."""
    if rows > most:
        raise LimitError(
            f"{backend} takes at most {most:,} rows; these {rows:,} would need "
            f'{8e-9 * doubles_per_entry * rows**2:,.2f} GB: use solver="auto" or "smo"'
        )


def require_convex(problem: QP, backend: str) -> None:
    """Refuse an indefinite Q, which a backend that assumes otherwise may not notice."""
    if not problem.convex:
        try:
            linalg.cholesky(problem.Q + 1e-10 * abs(problem.diagonal).max() * np.eye(len(problem)))
        except np.linalg.LinAlgError:
            raise not_convex(backend) from None
