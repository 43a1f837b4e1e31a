"""The span of a support vector under the hinge loss, as in Vapnik and Chapelle (2000).

Only the free support vectors, whose alpha is below its bound, can make up for one that is left
out. A row's span S is its distance from their affine hull.
"""

import numpy as np

from fbeta.kernels.gram import SubGram
from fbeta.runtime.arrays import Array
from fbeta.solvers import QP, solve
from fbeta.svm.dual import DualFit

#: Equal rows, or more of them than a linear kernel has features, would make the matrix singular.
_JITTER = 1e-10


def _free(fit: DualFit) -> Array:
    support = fit.solution.support
    return support[fit.solution.x[support] < fit.qp.u[support] * (1 - 1e-9)]


def _squared_spans(fit: DualFit) -> Array:
    """Of the support vectors. Without other free ones a span is infinite; other rows have 0."""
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


def span_rule(fit: DualFit) -> Array:
    """Left-out values, if the others stay free or bounded: a margin shrinks by alpha S²."""
    return fit.values - fit.y * np.minimum(fit.solution.x * _squared_spans(fit), 1e6)


def span_bound(fit: DualFit) -> Array:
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
