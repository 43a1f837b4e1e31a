"""The span criterion and its gradient on one batch of the learned kernel's search, in float32.

The support set is taken from the rows' last decision values, and not iterated on, so a batch costs
one inverse. A row whose alpha then comes out negative has no slack, and adds nothing to the loss.
"""

from typing import NamedTuple

import numpy as np

from fbeta.kernels import mixed, rational
from fbeta.kernels.mixed import Mixed, MixedTargets
from fbeta.runtime import symmetric
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.svm.span import by_group, by_member


class Judged(NamedTuple):
    """J, the support rows' left-out slack, all decision values, and the derivatives of log J."""

    loss: float
    slack: Array
    values: Array
    #: By each entry of the support rows; by log C; by log alpha.
    by_entry: Array
    by_C: float
    by_alpha: float


@jit
def _with_ridge(A: Array, K: Array, ridge: Array) -> None:
    for i in range(len(ridge)):
        row, source = A[i], K[i]
        for j in range(i):
            row[j] = source[j]
        row[i] = 1 + ridge[i]


@jit_sum
def _times(A: Array, x: Array) -> Array:
    """Ax, for the first len(x) columns."""
    out, short = np.empty(len(A)), x.astype(np.float32)
    for i in range(len(A)):
        row, total = A[i], np.float32(0)
        for j in range(len(short)):
            total += row[j] * short[j]
        out[i] = total
    return out


@jit
def _subtract_outer(A: Array, u: Array, v: Array, lower: bool) -> None:
    short = v.astype(np.float32)
    for i in range(len(u)):
        row, own = A[i], np.float32(u[i])
        for j in range(i + 1 if lower else len(v)):
            row[j] -= own * short[j]


def projection(A: Array) -> Array | None:
    """The span rule's P for K' on the support set, padded; None if that is singular in float32."""
    n, P = len(A), symmetric.padded(len(A))
    P[:n, :n] = A
    if not symmetric.invert(P, n):
        return None
    v = _times(P[:n], np.ones(n))
    _subtract_outer(P, v, v / v.sum(), True)
    return P


def judge(
    measure: Mixed, rows: Array, y: Array, cost: Array, groups: Array | None, C: float, alpha: float
) -> Judged | None:
    """``rows`` starts with the support set, to which y, ``cost`` and ``groups`` belong.

    None if there is nothing to leave out, or the kernel matrix is singular in float32.
    """
    n, ridge = len(y), 1 / (C * cost)
    D = MixedTargets(measure, rows[:n]).against(rows, lower=n)
    K, P = rational.values(D, alpha, n), symmetric.padded(n)
    _with_ridge(P, K, ridge)
    if not symmetric.invert(P, n) or (groups is not None and groups.min() == groups.max()):
        return None
    v, free = _times(P[:n], np.ones(n)), _times(P[:n], y)
    b = free.sum() / v.sum()
    c = free - b * v
    _subtract_outer(P, v, v / v.sum(), False)
    h = np.maximum(P.diagonal()[:n], 1e-12)
    try:
        e = (c / h if groups is None else by_group(P, groups, c)) * (y * c > 0)
    except np.linalg.LinAlgError:
        return None
    loss, G = float((cost * e * e).sum()), symmetric.padded(n)
    if not 0 < loss < 1e30:
        return None
    if groups is None:
        z = 2 * cost * e / h / loss
        symmetric.add_product(G, P, P, (2 * z * e).astype(np.float32), True)
    else:
        z = by_group(P, groups, 2 * cost * e / loss)
        units = np.unique(groups, return_inverse=True)[1]
        left, right = (
            by_member(part.astype(np.float32), units, units.max() + 1) @ P[:n]
            for part in (z, by_group(P, groups, c))
        )
        for pair in (left, right), (right, left):
            symmetric.add_product(G, *pair, np.ones(len(left), np.float32), True)
    u = _times(P[:n], z)
    _subtract_outer(G, u, c, True)
    _subtract_outer(G, c, u, True)
    by_C = -float((G.diagonal()[:n] * ridge).sum()) / 2
    by_alpha = alpha * rational.chain(G, D[:n], K, alpha)
    symmetric.mirror(G)
    values = np.concatenate([y - ridge * c, _times(K[n:], c) + b])
    return Judged(loss, e, values, mixed.gradient(measure, rows[:n], G), by_C, by_alpha)
