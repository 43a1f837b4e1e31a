"""One quadratic programme, and the backends that solve it."""

import numpy as np

from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.registry import Registry
from fbeta.solvers.auto import Auto
from fbeta.solvers.newton import Newton
from fbeta.solvers.osqp import OSQP
from fbeta.solvers.problem import QP
from fbeta.solvers.slsqp import SLSQP
from fbeta.solvers.smo import SMO
from fbeta.solvers.solution import Attempt, Solution, Solver, check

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
