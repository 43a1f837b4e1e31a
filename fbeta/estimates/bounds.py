"""Upper bounds on errors at threshold 0, as how much of an error each row may be.

All but `slack` bound the leave-one-out errors. Radii and spans are taken on K'.
"""

from dataclasses import dataclass

import numpy as np

from fbeta.data.rows import blocks
from fbeta.kernels.gram import SubGram
from fbeta.metrics import Scores
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Loss
from fbeta.selection.span import projection
from fbeta.solvers import solve
from fbeta.svm.dual import DualFit


def as_scores(trial: DualFit, errors: Array) -> Scores:
    """The worst contingency matrix that so many errors allow."""
    weight, positive = trial.task.weight, trial.y > 0
    plus, minus = float(weight[positive].sum()), float(weight[~positive].sum())
    fn = min(plus, float((weight * errors)[positive].sum()))
    fp = min(minus, float((weight * errors)[~positive].sum()))
    return Scores(plus - fn, fp, fn, minus - fp, trial.task.beta)


def support_count(trial: DualFit) -> Array:
    """Only a support vector can be a leave-one-out error."""
    return trial.solution.x > 0


def radius_margin(trial: DualFit) -> Array:
    """4 R² alpha, whose sum is 4 R² / margin²."""
    return 4 * trial.radius2 * trial.solution.x


def alpha_radius(trial: DualFit) -> Array:
    """Vapnik's condition for a leave-one-out error, which the paper starts from."""
    return radius_margin(trial) >= 1


def slack(trial: DualFit) -> Array:
    """The paper's Proposition 1: a training error has a slack of 1 or more."""
    xi = np.maximum(1 - trial.y * trial.values, 0)
    return xi if trial.task.loss == "hinge" else xi**2


def xi_alpha(trial: DualFit) -> Array:
    """Joachims' condition 2 alpha R² + xi >= 1, where R² is the range of the values in K'."""
    everything = np.arange(len(trial.y))
    parts = blocks(len(everything), len(everything))
    lowest = min(trial.gram.block(everything[part], everything).min() for part in parts)
    xi = slack(trial) if trial.task.loss == "hinge" else 0.0  # K' separates the rows.
    return 2 * trial.solution.x * (trial.problem.diagonal.max() - lowest) + xi >= 1


def span_bound(trial: DualFit) -> Array:
    """Vapnik and Chapelle's condition alpha S D >= 1, with the diameter D = 2R.

    The span S keeps every alpha positive. Without that constraint it is 1 / sqrt(P[p, p]) and
    no larger, so the constrained problem is solved only where it can change the answer.
    """
    rows, (P, _) = trial.factor.rows, projection(trial)
    c, y, h = trial.coef[rows], trial.y[rows], np.maximum(P.diagonal(), 1e-100)
    limit = 1 / (4 * trial.radius2)
    flagged = c * c / h >= limit
    for p in np.flatnonzero(~flagged):
        rest = np.arange(len(rows)) != p
        unconstrained = (y * (c - P[p] * c[p] / h[p]))[rest]
        if unconstrained.min() < 0:
            # K'c = y - b on S, so the nearest feasible point to c is the machine on S without p.
            problem = trial.task.take(rows[rest]).op3(SubGram(trial.gram, rows[rest]), trial.C)
            without = solve(problem, trial.task.solver, unconstrained)
            flagged[p] = 2 * (without.objective - trial.solution.objective) >= limit
    errors = np.zeros(len(trial.y), dtype=bool)
    errors[rows] = flagged
    return errors


@dataclass(frozen=True)
class XiAlpha:
    """1 - F-beta by Joachims' xi-alpha estimate: one fit a point, but pessimistic."""

    has_gradient = False

    def __call__(self, trial: DualFit) -> Loss:
        return Loss(1 - as_scores(trial, xi_alpha(trial)).fbeta)
