"""One quadratic programme, its backends by name, and the default that combines two of them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partialmethod

import numpy as np

from fbeta.errors import InputError, SolverError
from fbeta.runtime.arrays import Array
from fbeta.runtime.registry import Registry
from fbeta.solvers.newton import Newton, has_ridge
from fbeta.solvers.osqp import OSQP
from fbeta.solvers.problem import QP, TOLERANCE, Attempt, Solution, Solver, check
from fbeta.solvers.slsqp import SLSQP
from fbeta.solvers.smo import SMO

__all__ = [
    "OSQP",
    "QP",
    "SLSQP",
    "SMO",
    "Attempt",
    "Newton",
    "Solution",
    "Solver",
    "available_solvers",
    "get_solver",
    "register_solver",
    "solve",
]

#: Up to here a factorisation costs little.
EXACT_ROWS = 1500
#: LIBSVM's tolerance, for larger problems.
LOOSE = 1e-3
_MOST_FACTORED = 5000


@dataclass(frozen=True)
class Auto:
    """SMO finds the support set cheaply but converges slowly at a large C; Newton the reverse."""

    def minimize(self, problem: QP, start: Array | None, factorise: bool = False) -> Attempt:
        """``factorise`` if the factor is needed anyway, which makes Newton's steps nearly free."""
        n = len(problem)
        tol = TOLERANCE if n <= EXACT_ROWS else LOOSE
        if not (problem.convex and has_ridge(problem)):
            return SMO(tol).minimize(problem, start)
        newton_next = factorise and n <= EXACT_ROWS
        steps = n * (4 if newton_next else 15 if n <= EXACT_ROWS else 60)
        rough = SMO(0.02 if newton_next else tol, steps).minimize(problem, start)
        if not newton_next and rough.iterations < steps:
            return rough
        final = None
        if np.count_nonzero(rough.x) <= _MOST_FACTORED:
            with suppress(SolverError):  # Singular to rounding, which SMO does not mind.
                final = Newton().minimize(problem, rough.x)
        if final is None or final.factor is None:
            final = SMO(tol).minimize(problem, rough.x)
        return replace(final, iterations=rough.iterations + final.iterations)

    minimize_with_factor = partialmethod(minimize, factorise=True)


SOLVERS: Registry[Solver] = Registry(
    "solver",
    ("minimize",),
    {"auto": Auto(), "smo": SMO(), "newton": Newton(), "osqp": OSQP(), "slsqp": SLSQP()},
    admit=lambda rows: None,
    minimize_with_factor=None,
)


def available_solvers() -> list[str]:
    """The names of the backends. "auto" is not one: it combines two of them."""
    return [name for name in SOLVERS.entries if name != "auto"]


def get_solver(name: str) -> Solver:
    """The backend of that name."""
    return SOLVERS.get(name)


def register_solver(name: str, solver: Solver) -> None:
    """Make ``solver=name`` mean this `Solver`."""
    SOLVERS.register(name, solver)


def solve(problem: QP, solver: str | Solver = "auto", start: Array | None = None) -> Solution:
    """Hand a problem to a backend, and check its answer.

    Parameters
    ----------
    problem : QP
        From `fbeta.svm.op3` or `fbeta.svm.op4`.
    solver : str or Solver
    start : ndarray, optional
        The ``x`` of a similar problem's solution. It need not be feasible.

    Returns
    -------
    Solution
        See its ``converged`` before you use it.
    """
    if start is not None:
        start = np.asarray(start, dtype=float)
        if start.shape != problem.p.shape or not np.isfinite(start).all():
            raise InputError(f"start must hold {len(problem)} finite values, one for each row")
        start = problem.feasible(start)
    return check(problem, SOLVERS.get(solver).minimize(problem, start))
