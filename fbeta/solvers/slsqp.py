"""The SLSQP backend."""

import warnings
from dataclasses import dataclass

import numpy as np

from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.runtime.linalg import matvec
from fbeta.solvers.problem import (
    QP,
    TOLERANCE,
    Attempt,
    Solution,
    check,
    require_convex,
    require_rows,
)

#: Each iteration costs O(n³), and cannot be interrupted.
MAX_ROWS = 1000
_MAX_RESTARTS = 12


@dataclass(frozen=True)
class SLSQP:
    """scipy's general-purpose SLSQP, for up to 1,000 rows. It is slow.

    Parameters
    ----------
    tol : float
    max_iter : int
    """

    tol: float = TOLERANCE
    max_iter: int = 3000

    def __post_init__(self) -> None:
        positive("tol", self.tol)
        whole("max_iter", self.max_iter)

    def admit(self, rows: int) -> None:
        require_rows("slsqp", rows, MAX_ROWS, 10.5)

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        self.admit(len(problem))
        require_convex(problem, "slsqp")
        best = check(problem, Attempt(problem.feasible(start), 0, self.tol))
        iterations = 0
        # SLSQP stops on changes in the objective, which rounding hides long before the gradient
        # is small. So it is restarted on the remaining error, magnified. The units change between
        # restarts, since it can stall in any one choice of them.
        for restart in range(_MAX_RESTARTS):
            if best.converged or iterations >= self.max_iter:
                break
            # The objective's error is the square of the gradient's. Asking for no more than is
            # needed is what lets a good start save iterations.
            ftol = np.clip((self.tol / best.residual) ** 2, 1e-13, 1e-4)
            options = {"maxiter": self.max_iter - iterations, "ftol": ftol}
            x, taken = _correct(problem, best, 0.03 ** (restart % 3), options)
            iterations += taken
            best = check(problem, Attempt(x, iterations, self.tol))
        return Attempt(best.x, iterations, self.tol)


def _correct(
    problem: QP, now: Solution, softness: float, options: dict[str, float]
) -> tuple[Array, int]:
    """Minimise over the step from ``now``, in units in which the gradient is about 1."""
    from scipy.optimize import Bounds, minimize

    error = now.residual * problem.unit
    # SLSQP starts from a unit Hessian, which serves best when it lies among Q's small eigenvalues.
    curvature = max(problem.scale * problem.ridge.mean(), 0.02 * problem.diagonal.mean()) or 1.0
    curvature *= softness
    size = error / curvature
    # Only a variable held on a bound has a larger gradient, and its size would drown the rest.
    linear = np.clip(problem.s * (now.multiplier - now.pull) / error, -30, 30)

    def objective(step: Array) -> tuple[float, Array]:
        progress.pulse()
        product = matvec(problem.Q, step) / curvature
        return (step * (product / 2 + linear)).sum(), product + linear

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Values in x were outside bounds", RuntimeWarning)
        result = minimize(
            objective,
            np.zeros(len(problem)),
            jac=True,
            method="SLSQP",
            bounds=Bounds(*np.clip(np.array([-now.x, problem.u - now.x]) / size, -1e6, 1e6)),
            constraints={
                "type": "eq",
                "fun": lambda step: (problem.s * step).sum(),
                "jac": lambda _: problem.s,
            },
            options=options,
        )
    return now.x + size * result.x, max(1, result.nit)
