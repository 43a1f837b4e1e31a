"""Upper bounds on errors at threshold 0, as how much of an error each row may be.

All but `slack` bound the leave-one-out errors. Radii and spans are taken on K'.
"""

import math

import numpy as np

from fbeta.data.rows import blocks
from fbeta.errors import InputError
from fbeta.estimates import hinge
from fbeta.kernels.gram import SubGram
from fbeta.kernels.linear import Linear
from fbeta.metrics import Scores
from fbeta.runtime.arrays import Array
from fbeta.solvers import solve
from fbeta.svm.dual import DualFit

VC_CONFIDENCE = 0.95


def require(fit: DualFit, *, squared: bool = False, single_rows: bool = True) -> None:
    """Refuse a machine for which a bound does not hold."""
    if not fit.problem.kernel.definite:
        raise InputError("needs a definite kernel")
    if squared and not fit.problem.has_span:
        raise InputError("needs the squared hinge loss")
    if single_rows and fit.problem.units.codes is not None:
        raise InputError(f"cannot leave out whole {fit.problem.units.noun}s")


def as_scores(fit: DualFit, errors: Array) -> Scores:
    """The worst contingency matrix that so many errors allow."""
    weight, positive = fit.problem.counted_weight, fit.y > 0
    plus = float(weight[positive].sum())
    minus = float(weight[~positive].sum())
    fn = min(plus, float((weight * errors)[positive].sum()))
    fp = min(minus, float((weight * errors)[~positive].sum()))
    return Scores(plus - fn, fp, fn, minus - fp, fit.problem.beta)


def support_count(fit: DualFit) -> Array:
    """Only a support vector can be a leave-one-out error."""
    return fit.solution.x > 0


def radius_margin(fit: DualFit) -> Array:
    """4 R² alpha, whose sum is 4 R² / margin²."""
    return 4 * fit.radius2 * fit.solution.x


def alpha_radius(fit: DualFit) -> Array:
    """Vapnik's condition for a leave-one-out error, which the paper starts from."""
    return radius_margin(fit) >= 1


def slack(fit: DualFit) -> Array:
    """The paper's Proposition 1: a training error has a slack of 1 or more."""
    xi = np.maximum(1 - fit.y * fit.values, 0)
    return xi if fit.problem.loss == "hinge" else xi**2


def xi_alpha(fit: DualFit) -> Array:
    """Joachims' condition 2 alpha R² + xi >= 1, where R² is the range of the values in K'."""
    everything = np.arange(len(fit.y))
    parts = blocks(len(everything), len(everything))
    lowest = min(fit.gram.block(everything[part], everything).min() for part in parts)
    xi = slack(fit) if fit.problem.loss == "hinge" else 0.0  # K' separates the rows.
    return 2 * fit.solution.x * (fit.qp.diagonal.max() - lowest) + xi >= 1


def span_bound(fit: DualFit) -> Array:
    """Vapnik and Chapelle's condition alpha S D >= 1, with the diameter D = 2R.

    The span S keeps every alpha positive. Without that constraint it is 1 / sqrt(P[p, p]) and
    no larger, so the constrained problem is solved only where it can change the answer.
    """
    if fit.problem.loss == "hinge":
        return hinge.span_bound(fit)
    rows, P = fit.spans().rows, fit.spans().projection()
    c, y, h = fit.coef[rows], fit.y[rows], fit.spans().h()
    limit = 1 / (4 * fit.radius2)
    flagged = c * c / h >= limit
    for p in np.flatnonzero(~flagged):
        rest = np.arange(len(rows)) != p
        unconstrained = (y * (c - P[p] * c[p] / h[p]))[rest]
        if unconstrained.min() < 0:
            # K'c = y - b on S, so the nearest feasible point to c is the machine on S without p.
            qp = fit.problem.take(rows[rest]).op3(SubGram(fit.gram, rows[rest]), fit.C)
            without = solve(qp, fit.work.solver, unconstrained)
            flagged[p] = 2 * (without.objective - fit.solution.objective) >= limit
    errors = np.zeros(len(fit.y), dtype=bool)
    errors[rows] = flagged
    return errors


def vc_dimension(fit: DualFit) -> int:
    """Of the hyperplanes that have this machine's margin."""
    inverse_margin2 = float((fit.coef * (fit.y - fit.solution.pull)).sum())
    most = fit.problem.rows.features + 1 if isinstance(fit.problem.kernel, Linear) else len(fit.y)
    return min(math.ceil(fit.radius2 * inverse_margin2) + 1, len(fit.y), most)


def vc(fit: DualFit, threshold: float) -> float:
    """The slides' bound on the true error rate, from that of training."""
    n, h = len(fit.y), vc_dimension(fit)
    error = np.average((fit.values > threshold) != (fit.y > 0), weights=fit.problem.counted_weight)
    capacity = h * (math.log(2 * n / h) + 1) - math.log((1 - VC_CONFIDENCE) / 4)
    return float(error) + 2 * math.sqrt(capacity / n)
