"""The default: SMO for as long as it is the faster, then Newton."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.arrays import Array
from fbeta.errors import SolverError
from fbeta.solvers.newton import Newton, has_ridge
from fbeta.solvers.problem import QP
from fbeta.solvers.smo import SMO
from fbeta.solvers.solution import TOLERANCE, Attempt

#: Up to here a factorisation costs little, and a search needs one anyway.
EXACT_ROWS = 1500
#: LIBSVM's tolerance, for larger problems.
LOOSE = 1e-3
_MOST_FACTORED = 5000


@dataclass(frozen=True)
class Auto:
    """SMO finds the support set cheaply but converges slowly at a large C; Newton the reverse."""

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        n = len(problem)
        tol = TOLERANCE if n <= EXACT_ROWS else LOOSE
        if not (problem.convex and has_ridge(problem)):
            return SMO(tol).minimize(problem, start)
        steps = 4 * n if n <= EXACT_ROWS else 60 * n
        rough = SMO(0.02 if n <= EXACT_ROWS else tol, steps).minimize(problem, start)
        if n > EXACT_ROWS and rough.iterations < steps:
            return rough
        final = None
        if np.count_nonzero(rough.x) <= _MOST_FACTORED:
            try:
                final = Newton().minimize(problem, rough.x)
            except SolverError:  # Singular to rounding, which SMO does not mind.
                pass
        if final is None or final.factor is None:
            final = SMO(tol).minimize(problem, rough.x)
        return replace(final, iterations=rough.iterations + final.iterations)
