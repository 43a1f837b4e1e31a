"""The default: SMO for as long as it is the faster, then Newton."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partialmethod

import numpy as np

from fbeta.errors import SolverError
from fbeta.runtime.arrays import Array
from fbeta.solvers.newton import Newton, has_ridge
from fbeta.solvers.problem import QP
from fbeta.solvers.smo import SMO
from fbeta.solvers.solution import TOLERANCE, Attempt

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
