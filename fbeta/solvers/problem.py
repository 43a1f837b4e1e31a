"""The one quadratic programme that every backend solves.

    minimise x'Qx / 2 + p'x   subject to   s'x = t,  0 <= x <= u
    where s is +1 or -1, and  Q = scale ss' * (K + diag(ridge))

In c = s * x the signs leave Q, the constraint is sum(c) = t, and the "pull" -s * (Qx + p) says
how much each c wants to grow. At the optimum no c that can grow has more pull than any that can
shrink; those that can do both all have the same pull, the multiplier.
"""

from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import InputError
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.lazy import lazy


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
    """Q, p, s and u."""
    matrix = np.asarray(Q, dtype=float)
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
    Q : ndarray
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
        # What is left beside this ridge is still semi-definite, as a kernel matrix is.
        self.ridge = np.full(len(matrix), lowest if lowest > 1e-10 * highest else 0.0)
        self.gram = _Whole(matrix * self.s * self.s[:, None] - np.diag(self.ridge))

    @classmethod
    def on(cls, gram: Gram, **attributes: Any) -> Self:
        """From a kernel matrix, which need not be held whole."""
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
        """The size against which a tolerance is read: the margin for OP3."""
        return float(np.abs(self.p).max()) or 1.0

    def block(self, rows: Array, before: Array | None = None) -> Array:
        """The unsigned Q on ``rows``; its columns are the rows ``before``, then ``rows``."""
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
        x[against] = 0.0
        left = abs(lack) - mass
        for row in np.flatnonzero(~against)[np.argsort(-x[~against], kind="stable")]:
            added = min(left, self.u[row] - x[row])
            x[row] += added
            if (left := left - added) <= 0:
                break
        return x
