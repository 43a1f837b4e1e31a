"""Leave-one-out without refitting: the support vector span.

On the support set S, let A = K'[S, S], v = A⁻¹1 and P = A⁻¹ - vv' / sum(v). If S otherwise stays
as it is, leaving out the rows G moves their decision values to y - e, with e = P[G, G]⁻¹ c[G].
For one row, 1 / P[p, p] is its squared span.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.runtime import linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit, jit_sum
from fbeta.selection.base import Loss
from fbeta.svm.dual import DualFit


@jit
def _complete(P: Array, v: Array) -> None:
    """Turn the lower triangle of A⁻¹ into all of P."""
    total = v.sum()
    for i in range(len(P)):
        row, factor = P[i], v[i] / total
        for j in range(i + 1):
            row[j] -= factor * v[j]
    for low in range(0, len(P), 16):  # In strips, which stay in cache.
        for j in range(min(low + 16, len(P))):
            for i in range(max(low, j + 1), min(low + 16, len(P))):
                P[j, i] = P[i, j]


@jit
def _column_squares(L: Array) -> Array:
    out = np.zeros(len(L))
    for i in range(len(L)):
        for j in range(i + 1):
            out[j] += L[i, j] ** 2
    return out


@jit_sum
def _fold(G: Array, u: Array, c: Array) -> None:
    """Given the lower triangle of T, make that of a matrix that acts as T - uc' does on dK'."""
    for i in range(len(G)):
        row = G[i]
        for j in range(i):
            row[j] = 2.0 * row[j] - u[i] * c[j] - u[j] * c[i]
        row[i] -= u[i] * c[i]


def projection(trial: DualFit) -> tuple[Array, Array]:
    """P and v, in the order of the factor's rows."""
    (v,) = trial.factor.solve(np.ones(len(trial.factor.rows)))
    P = linalg.square(linalg.invert(trial.factor.L.copy()))
    _complete(P, v)
    return P, v


def _by_group(P: Array, groups: Array, right: Array) -> Array:
    """P[G, G]⁻¹ right[G] for each group G; groups of one size are solved together."""
    order = np.argsort(groups, kind="stable")
    _, firsts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    out = np.empty(len(right))
    for size in np.unique(sizes):
        members = order[firsts[sizes == size][:, None] + np.arange(size)]
        parts = P[members[:, :, None], members[:, None, :]]
        if size == len(P):  # P is singular, since nothing would be left to train on.
            parts = parts + 1e-9 * P.diagonal().mean() * np.eye(size)
        out[members] = np.linalg.solve(parts, right[members][..., None])[..., 0]
    return out


def left_out_by_span(trial: DualFit) -> Array:
    """The decision value of each row when it is left out, along with its group."""
    rows, groups = trial.factor.rows, trial.task.groups
    c, values = trial.coef[rows], trial.values.copy()
    if groups is None:
        if "errors" not in trial.kept:
            (v,) = trial.factor.solve(np.ones(len(rows)))
            h = _column_squares(linalg.invert(trial.factor.L.copy())) - v * v / v.sum()
            trial.kept["errors"] = c / np.maximum(h, 1e-100)
        values[rows] = trial.y[rows] - trial.kept["errors"]
        return values
    P, v = projection(trial)
    e = _by_group(P, groups[rows], c)
    values[rows] = trial.y[rows] - e
    # A row that is no support vector also moves when those of its group go.
    others = np.setdiff1d(np.flatnonzero(np.isin(groups, groups[rows])), rows)
    E = _spread(e, groups[rows], groups.max() + 1)
    for part in np.array_split(others, 1 + len(others) // 512):
        mine = E[groups[part]]
        values[part] -= (trial.gram.block(part, rows) * (mine @ P)).sum(axis=1) + mine @ v / v.sum()
    return values


def _spread(values: Array, groups: Array, count: int) -> sparse.csr_array:
    """A row for each group, holding its members' values."""
    return sparse.csr_array((values, (groups, np.arange(len(values)))), (count, len(values)))


@dataclass(frozen=True)
class Span:
    """J = sum(w e²): the leave-one-out slack, weighted as training weights slack."""

    has_gradient = True

    def __call__(self, trial: DualFit) -> Loss:
        rows = trial.factor.rows
        c, w = trial.coef[rows], trial.cost[rows]
        P, _ = projection(trial)
        if trial.task.groups is None:
            h = np.maximum(P.diagonal(), 1e-100)
            e = trial.kept["errors"] = c / h
            z = 2 * w * e / h
            u = linalg.matvec(P, z)
            P *= np.sqrt(z * e)
            G = linalg.add_products(np.zeros_like(P), P, 1.0)
            _fold(G, u, c)
        else:
            names, groups = np.unique(trial.task.groups[rows], return_inverse=True)
            e = _by_group(P, groups, c)
            z = _by_group(P, groups, 2 * w * e)
            left, right = (_spread(part, groups, len(names)) @ P for part in (z, e))
            G = left.T @ right - np.outer(linalg.matvec(P, z), c)
        return Loss(float((w * e * e).sum()), trial.derivatives(rows, G))
