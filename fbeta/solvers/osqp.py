"""The OSQP backend."""

import ctypes
import threading
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.solvers.problem import (
    QP,
    TOLERANCE,
    Attempt,
    check,
    not_convex,
    require_convex,
    require_rows,
)

MAX_ROWS = 3000
#: OSQP swaps the process's Ctrl-C handler while it solves; two at once would lose Python's.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class OSQP:
    """The operator-splitting solver OSQP, for up to 3,000 rows.

    Parameters
    ----------
    tol : float
    max_iter : int
    """

    tol: float = TOLERANCE
    max_iter: int = 50_000

    def __post_init__(self) -> None:
        positive("tol", self.tol)
        whole("max_iter", self.max_iter)

    def admit(self, rows: int) -> None:
        require_rows("osqp", rows, MAX_ROWS, 8)

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        self.admit(len(problem))
        require_convex(problem, "osqp")
        import osqp

        # OSQP's tolerances are partly absolute, so it gets a problem whose sizes are near 1.
        size = problem.unit / (float(np.abs(problem.diagonal).mean()) or 1.0)
        # Set up afresh each time: update() fails silently when underflow changes the pattern.
        solver = osqp.OSQP()
        try:
            solver.setup(
                P=sparse.csc_matrix(np.triu(problem.Q) * (size / problem.unit)),
                q=problem.p / problem.unit,
                A=sparse.csc_matrix(sparse.vstack([problem.s[None], sparse.eye(len(problem))])),
                l=np.r_[problem.t / size, np.zeros(len(problem))],
                u=np.r_[problem.t, problem.u] / size,
                verbose=False,
                polishing=True,
                polish_refine_iter=10,
                warm_starting=True,
                eps_prim_inf=1e-15,
                eps_dual_inf=1e-15,
                check_termination=5,
                adaptive_rho_interval=25,
                max_iter=min(2000, self.max_iter),
            )
        except osqp.OSQPException:
            raise not_convex("osqp") from None
        if start is not None:  # A warm start helps only if it includes the multipliers.
            known = check(problem, Attempt(start, 0, np.inf))
            bound = (start <= 0) | (start >= problem.u)
            dual = np.r_[known.multiplier, bound * problem.s * (known.pull - known.multiplier)]
            solver.warm_start(x=start / size, y=dual / problem.unit)
        # A Ctrl-C during polishing shows in no status, only in this flag of the C library.
        interrupted = getattr(ctypes.CDLL(solver.ext.__file__), "osqp_is_interrupted", bool)
        iterations, eps = 0, 1e-3
        while True:
            progress.pulse()
            solver.update_settings(eps_abs=eps, eps_rel=eps)
            with _one_at_a_time:
                result = solver.solve(raise_error=False)
                if result.info.status_val == osqp.SolverStatus.OSQP_SIGINT or interrupted():
                    raise KeyboardInterrupt
            iterations += max(1, result.info.iter)
            attempt = Attempt(result.x * size, iterations, self.tol)
            if check(problem, attempt).converged or iterations >= self.max_iter or eps < 1e-14:
                return attempt
            if result.info.status_val == osqp.SolverStatus.OSQP_SOLVED:
                eps /= 30
