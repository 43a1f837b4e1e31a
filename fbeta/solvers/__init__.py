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

#: Up to this size a factorisation costs little, so problems are solved exactly.
EXACT_ROWS = 1500
#: Larger problems are solved to LIBSVM's default tolerance.
LOOSE = 1e-3
_MAX_FACTORISED_ROWS = 5000


@dataclass(frozen=True)
class Auto:
    """The default backend: SMO for as long as it is the faster, and then Newton.

    SMO finds the support set cheaply, but converges slowly at a large C. Newton does the reverse.
    """

    exact_rows = EXACT_ROWS

    def minimize(self, problem: QP, start: Array | None, factorise: bool = False) -> Attempt:
        """Pass ``factorise`` if the factor is needed anyway. Newton's steps are then cheap."""
        n = len(problem)
        tol = TOLERANCE if n <= self.exact_rows else LOOSE
        if not (problem.convex and has_ridge(problem)):
            return SMO(tol).minimize(problem, start)
        newton_next = factorise and n <= self.exact_rows
        steps_per_row = 15 if n <= self.exact_rows else 60
        steps = n * (4 if newton_next else steps_per_row)
        rough = SMO(0.02 if newton_next else tol, steps).minimize(problem, start)
        if not newton_next and rough.iterations < steps:
            return rough
        final = None
        if np.count_nonzero(rough.x) <= _MAX_FACTORISED_ROWS:
            with suppress(SolverError):  # SMO can still solve a nearly singular problem.
                final = Newton().minimize(problem, rough.x)
        if final is None or final.factor is None:
            final = SMO(tol).minimize(problem, rough.x)
        return replace(final, iterations=rough.iterations + final.iterations)

    minimize_with_factor = partialmethod(minimize, factorise=True)


class ExactAuto(Auto):
    """For a search that compares losses closely, and would chase a loose solve's noise."""

    exact_rows = _MAX_FACTORISED_ROWS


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
        See its ``converged`` before you use it. If Q is indefinite, that means a local minimum
        of a problem that is bounded below.
    """
    if start is not None:
        start = np.asarray(start, dtype=float)
        if start.shape != problem.p.shape or not np.isfinite(start).all():
            raise InputError(f"start must hold {len(problem)} finite values, one for each row")
        start = problem.feasible(start)
    solution = check(problem, SOLVERS.get(solver).minimize(problem, start))
    if problem.convex or _curves_upwards(problem, solution):
        return solution
    return replace(solution, converged=False)


def _curves_upwards(problem: QP, solution: Solution) -> bool:
    """Whether an indefinite Q is convex wherever x is free to move, or could run off for ever.

    If it is not, a point that meets the first-order conditions need not be a minimum.
    """
    unbounded = np.isinf(problem.u)
    if len(np.unique(problem.s[unbounded])) < 2:  # Then s'x = t bounds them all.
        unbounded[:] = False
    # A variable on a bound is free too, if the slope does not hold it there.
    level = np.abs(solution.pull - solution.multiplier) <= TOLERANCE * problem.unit
    inside = (solution.x > 0) & (solution.x < problem.u)
    if len(rows := np.flatnonzero(unbounded | level | inside)) < 2:
        return True
    # Centring keeps to the directions in which s'x stays the same.
    K = problem.block(rows)
    curvatures = np.linalg.eigvalsh(K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean())
    return bool(curvatures[0] >= -TOLERANCE * np.abs(K).max())
