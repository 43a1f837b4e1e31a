"""The active-set Newton backend.

It solves on the support set, adds the rows that violate the margin, drops those with a negative x,
and repeats. That could cycle, so each step must lower the primal objective

    c'Kc / 2 + sum(max(z, 0)² / ridge) / 2 + t b

where z = s * (-s * p - Kc - b) is the slack, and K and the ridge are scaled as in Q.
"""

from dataclasses import dataclass

import numpy as np

from fbeta.errors import SolverError
from fbeta.runtime import memory, progress
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import positive, whole
from fbeta.solvers.problem import QP, TOLERANCE, Attempt, Factor, not_convex, strongest_first

#: Where the active set changes by whole blocks, this limit is reached only if it cycles.
MAX_NEWTON_STEPS = 100


@dataclass(frozen=True)
class Newton:
    """Exact in a few factorisations whatever the conditioning, but not for the hinge loss.

    Parameters
    ----------
    tol : float
    max_iter : int
    """

    tol: float = TOLERANCE
    max_iter: int = 300

    def __post_init__(self) -> None:
        positive("tol", self.tol)
        whole("max_iter", self.max_iter)

    def admit(self, rows: int) -> None:
        memory.require(3 * rows**2, f"newton on {rows:,} rows", 'use solver="auto" or "smo"')

    def minimize(self, problem: QP, start: Array | None) -> Attempt:
        if not has_ridge(problem):
            raise SolverError(
                "newton needs a definite Q and no upper bounds, so it cannot solve the hinge loss: "
                'use solver="auto" or "smo"'
            )
        try:
            return self._iterate(problem, start)
        except np.linalg.LinAlgError:
            raise not_convex("newton") from None

    def _iterate(self, problem: QP, start: Array | None) -> Attempt:
        s, ridge = problem.s, problem.scale * problem.ridge
        strength = np.ones(len(problem)) if start is None or not start.any() else start * ridge
        factor = Factor.of(problem, strongest_first(strength > 0, strength))
        state = None
        for iteration in range(1, self.max_iter + 1):
            progress.pulse()
            rows = factor.rows
            free, level = factor.solve(-(s * problem.p)[rows], np.ones(len(rows)))
            b = (free.sum() - problem.t) / level.sum()
            x = np.zeros(len(problem))
            x[rows] = s[rows] * (free - b * level)
            slack = s * (problem.pull(x) - b)
            slack[rows] = 0.0
            if x.min() >= 0 and slack.max() <= self.tol * problem.unit / 2:
                return Attempt(x, iteration, self.tol, factor=factor)
            target = np.array([x, slack + ridge * x, np.full(len(x), b)])
            state = target if state is None else _damped(problem, state, target)
            wanted = state[1] > 0
            wanted[state[1].argmax()] = True
            if wanted.sum() == len(rows) and wanted[rows].all() and state is not target:
                state = target  # Rounding has stalled the line search.
                wanted = state[1] >= min(state[1].max(), np.finfo(float).tiny)
            factor = factor.updated(problem, wanted, state[1])
        return Attempt(x, self.max_iter, self.tol)


def has_ridge(problem: QP) -> bool:
    """Whether the problem is of the kind that `Newton` solves."""
    return bool((problem.ridge > 0).all() and np.isinf(problem.u).all())


def _damped(problem: QP, state: Array, target: Array) -> Array:
    """The target if its objective is lower than the state's, or else the best point between them.

    Both are arrays with the three rows x, z and b, all of which change linearly along a step.
    """
    ridge = problem.scale * problem.ridge

    def objective(x: Array, z: Array, b: Array) -> float:
        quadratic = x * (-problem.p - z - problem.s * b)
        return (quadratic + np.maximum(z, 0) ** 2 / ridge).sum() / 2 + problem.t * b[0]

    if objective(*target) < objective(*state):
        return target
    (x, z, _), (dx, dz, db) = state, target - state
    curve = -dz - problem.s * db
    constant = (x * curve).sum() + problem.t * db[0]
    linear = (dx * curve).sum()
    return state + step_size(constant, linear, z, dz, 1 / ridge) * (target - state)


def step_size(constant: float, linear: float, slack: Array, change: Array, cost: Array) -> float:
    """The fraction of a Newton step, at most 1, that minimises a squared-hinge objective.

    The objective's other terms have the slope ``constant + linear * step``.
    """
    from scipy.optimize import brentq

    def slope(step: float) -> float:
        hinge = cost * np.maximum(slack + step * change, 0) * change
        return constant + linear * step + hinge.sum()

    if slope(1.0) <= 0:
        return 1.0
    return brentq(slope, 0.0, 1.0, xtol=1e-14, rtol=1e-3, disp=False) if slope(0.0) < 0 else 1e-14
