"""What a backend returns, and the shared check that decides whether it is a solution.

No backend's own status is trusted: OSQP says "solved" with negative x, and SLSQP reports failure
at points that are optimal.
"""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fbeta.errors import LimitError, SolverError
from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array
from fbeta.solvers.factor import Factor
from fbeta.solvers.problem import QP

TOLERANCE = 1e-6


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

    A backend with a size limit may also have ``admit(rows)``, which raises before any work. One
    that can leave its factor in the `Attempt` at a price may have ``minimize_with_factor``, which
    is called in place of ``minimize`` when the factor is what is wanted.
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
        Of the equality constraint: the intercept b in OP3.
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
    """Make an attempt feasible, find its support set, and measure how far it is from optimal."""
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
