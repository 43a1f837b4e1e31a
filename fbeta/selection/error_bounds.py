"""Upper bounds on the errors at threshold 0. Each function gives every row's part of its bound.

All but `slack` bound the leave-one-out errors. Radii and spans are taken on K'.
"""

import math

import numpy as np

from fbeta.errors import InputError, SolverError
from fbeta.kernels.fixed import Linear
from fbeta.kernels.gram import SubGram
from fbeta.metrics import Scores
from fbeta.runtime.arrays import Array, blocks
from fbeta.selection.validation import ExactFit
from fbeta.solvers import QP, solve

VC_CONFIDENCE = 0.95


def require(fit: ExactFit, *, squared: bool = False, single_rows: bool = True) -> None:
    """Refuse an SVM for which a bound does not hold."""
    if not fit.problem.kernel.definite:
        raise InputError("needs a definite kernel")
    if squared and not fit.problem.has_span:
        raise InputError("needs the squared hinge loss")
    if single_rows and fit.problem.units.codes is not None:
        raise InputError(f"cannot leave out whole {fit.problem.units.noun}s")


def as_scores(fit: ExactFit, errors: Array) -> Scores:
    """Return the worst contingency matrix that a bound on each row's error allows."""
    weight, positive = fit.problem.counted_weight, fit.y > 0
    plus = float(weight[positive].sum())
    minus = float(weight[~positive].sum())
    fn = min(plus, float((weight * errors)[positive].sum()))
    fp = min(minus, float((weight * errors)[~positive].sum()))
    return Scores(plus - fn, fp, fn, minus - fp, fit.problem.beta)


def support_count(fit: ExactFit) -> Array:
    """Only a support vector can be a leave-one-out error."""
    return fit.solution.x > 0


def radius_margin(fit: ExactFit) -> Array:
    """4 R² alpha, whose sum is 4 R² / margin²."""
    return 4 * fit.radius2 * fit.solution.x


def alpha_radius(fit: ExactFit) -> Array:
    """Vapnik's condition for a leave-one-out error, which the paper starts from."""
    return radius_margin(fit) >= 1


def slack(fit: ExactFit) -> Array:
    """The paper's Proposition 1: a training error has a slack of 1 or more."""
    xi = np.maximum(1 - fit.y * fit.values, 0)
    return xi if fit.problem.loss == "hinge" else xi**2


def xi_alpha(fit: ExactFit) -> Array:
    """Joachims' condition 2 alpha R² + xi >= 1, where R² is the range of the values in K'."""
    if not len(_free(fit)):  # Joachims' proof needs one, to fix the intercept.
        raise SolverError("xi-alpha needs a support vector below its bound: raise C")
    everything = np.arange(len(fit.y))
    parts = blocks(len(everything), len(everything))
    lowest = min(fit.gram.block(everything[part], everything).min() for part in parts)
    xi = slack(fit) if fit.problem.loss == "hinge" else 0.0  # K' separates the rows.
    return 2 * fit.solution.x * (fit.qp.diagonal.max() - lowest) + xi >= 1


def span_bound(fit: ExactFit) -> Array:
    """Vapnik and Chapelle's condition alpha S D >= 1, with the diameter D = 2R.

    The span S keeps every alpha positive. Without that constraint it is 1 / sqrt(P[p, p]) and
    no larger, so the constrained problem is solved only where it can change the answer.
    """
    if fit.problem.loss == "hinge":
        return hinge_span_bound(fit)
    rows, P = fit.spans().rows, fit.spans().projection()
    c, y, h = fit.coef[rows], fit.y[rows], fit.spans().h()
    limit = 1 / (4 * fit.radius2)
    flagged = c * c / h >= limit
    for p in np.flatnonzero(~flagged):
        rest = np.arange(len(rows)) != p
        unconstrained = (y * (c - P[p] * c[p] / h[p]))[rest]
        if unconstrained.min() < 0:
            # K'c = y - b on S, so the nearest feasible point to c is the SVM on S without p.
            qp = fit.problem.take(rows[rest]).op3(SubGram(fit.gram, rows[rest]), fit.C)
            without = solve(qp, fit.work.solver, unconstrained)
            flagged[p] = 2 * (without.objective - fit.solution.objective) >= limit
    errors = np.zeros(len(fit.y), dtype=bool)
    errors[rows] = flagged
    return errors


def vc_dimension(fit: ExactFit) -> int:
    """The VC dimension of the hyperplanes that have this SVM's margin."""
    inverse_margin2 = float((fit.coef * (fit.y - fit.solution.pull)).sum())
    most = fit.problem.rows.features + 1 if isinstance(fit.problem.kernel, Linear) else len(fit.y)
    return min(math.ceil(fit.radius2 * inverse_margin2) + 1, len(fit.y), most)


def vc(fit: ExactFit, threshold: float) -> float:
    """The bound on the true error rate in Fehr's survey, from the training error."""
    n, h = len(fit.y), vc_dimension(fit)
    error = np.average((fit.values > threshold) != (fit.y > 0), weights=fit.problem.counted_weight)
    capacity = h * (math.log(2 * n / h) + 1) - math.log((1 - VC_CONFIDENCE) / 4)
    return float(error) + 2 * math.sqrt(capacity / n)


# Under the hinge loss, only the free support vectors, whose alpha is below its bound, can make up
# for one that is left out. A row's span S is its distance from their affine hull. See Vapnik and
# Chapelle (2000).

#: Equal rows, or more of them than a linear kernel has features, would make the matrix singular.
_JITTER = 1e-10


def _free(fit: ExactFit) -> Array:
    support = fit.solution.support
    return support[fit.solution.x[support] < fit.qp.u[support] * (1 - 1e-9)]


def _squared_spans(fit: ExactFit) -> Array:
    """Return each row's S²: 0 if it is no support vector, and infinite if no other is free."""
    spans, free = np.zeros(len(fit.y)), _free(fit)
    bounded = np.setdiff1d(fit.solution.support, free)
    spans[fit.solution.support] = np.inf
    if not len(free):
        return spans
    K = fit.kernel_block(free) + _JITTER * fit.gram.diagonal.mean() * np.eye(len(free))
    inverse = np.linalg.inv(np.block([[K, np.ones((len(free), 1))], [np.ones(len(free)), 0]]))
    if len(free) > 1:
        spans[free] = 1 / inverse.diagonal()[:-1]
    edges = np.c_[fit.kernel_block(bounded, free), np.ones(len(bounded))]
    spans[bounded] = fit.gram.diagonal[bounded] - ((edges @ inverse) * edges).sum(axis=1)
    return np.maximum(spans, 0)


def hinge_span_rule(fit: ExactFit) -> Array:
    """Left-out values, if the others stay free or bounded: a margin shrinks by alpha S²."""
    return fit.values - fit.y * np.minimum(fit.solution.x * _squared_spans(fit), 1e6)


def hinge_span_bound(fit: ExactFit) -> Array:
    """A bounded vector may be an error, and a free one only if alpha S max(D, C^-1/2) >= 1.

    Here S also keeps every alpha in its box. That can only lengthen it, so the constrained
    problem is solved only where it can change the answer.
    """
    free, alpha, box = _free(fit), fit.solution.x, fit.qp.u
    limit = 1 / max(4 * fit.radius2, 1 / box.min())
    errors = alpha > 0
    errors[free] = (alpha**2 * _squared_spans(fit))[free] >= limit
    pull = fit.kernel_block(free) @ fit.coef[free]
    total, length2 = fit.coef[free].sum(), fit.coef[free] @ pull
    for p in free[~errors[free]]:
        rest, y = free[free != p], fit.y[free[free != p]]
        if not -box[rest][y < 0].sum() <= total <= box[rest][y > 0].sum():
            errors[p] = True
            continue
        # The nearest point to the free vectors' weighted sum, from the rest of them.
        shape = {"p": -y * pull[free != p], "s": y, "t": total, "u": box[rest], "convex": True}
        qp = QP.on(SubGram(fit.gram, rest), ridge=np.zeros(len(rest)), **shape)
        errors[p] = 2 * solve(qp, fit.work.solver, alpha[rest]).objective + length2 >= limit
    return errors
