"""The Cholesky factor of a problem's matrix on its support set, kept up as that set changes."""

from dataclasses import dataclass

import numpy as np

from fbeta.runtime import linalg, memory
from fbeta.runtime.arrays import Array
from fbeta.solvers.problem import QP


@dataclass(frozen=True, eq=False)
class Factor:
    """LL' is the unsigned Q on ``rows``, in that order. Only L's lower triangle has meaning."""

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

        What stands before the first leaving row is kept. So rows are ordered by ``strength``,
        and those likeliest to leave come last.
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
    """The marked rows, by falling strength."""
    rows = np.flatnonzero(marked)
    return rows[np.argsort(-strength[rows], kind="stable")]
