"""From a solved problem to the machine that predicts."""

from dataclasses import replace

import numpy as np

from fbeta.data.rows import Rows
from fbeta.kernels.base import Theta
from fbeta.kernels.linear import Linear
from fbeta.predict import machines
from fbeta.predict.machines import SVM, Basis
from fbeta.runtime.arrays import Array
from fbeta.svm.problem import BinaryProblem


def support_of(problem: BinaryProblem, places: Array) -> Basis:
    """Some of a problem's rows. Those of a linear or precomputed kernel need only their numbers."""
    rows = problem.rows.take(places)
    has_centres = problem.metric.encoding.has_columns and not isinstance(problem.kernel, Linear)
    return Basis.of(rows) if has_centres else Basis(None, rows.index)


def as_rows(problem: BinaryProblem, basis: Basis) -> Rows:
    """The centres, as the problem's kernel sees them."""
    rows = problem.rows
    if basis.centres is None:
        return Rows(rows.source, np.asarray(basis.rows), rows.embed, rows.origin)
    return Rows(basis.centres, np.arange(basis.centres.shape[0]), rows.embed, rows.origin)


def machine_of(
    problem: BinaryProblem,
    theta: Theta,
    basis: Basis,
    coef: Array,
    intercept: float,
    weights: Array | None = None,
    vectors: Array | None = None,
) -> SVM:
    """With its rows in the caller's order. Linear ``weights`` or embedded centres may be known."""
    if basis.rows is not None:
        order = np.argsort(basis.rows)
        basis, coef = basis.take(order), coef[order]
    held = {param.name for param in problem.metric.parameters()}
    theta = {name: value for name, value in theta.items() if name not in held}
    shared = problem.kernel, problem.metric, theta, basis
    if not problem.metric.encoding.has_columns:
        return machines.Precomputed(*shared, coef, intercept)
    if not isinstance(problem.kernel, Linear):
        # More digits than the kernel has would only make the model's file larger.
        Z = as_rows(problem, basis).X if vectors is None else vectors
        return machines.Expansion(*shared, coef.astype(Z.dtype).astype(float), intercept, Z)
    rows = as_rows(problem, basis)
    if weights is None:
        weights = np.zeros(rows.features)
        for part in rows.blocks():
            weights += rows.read(part).T @ coef[part]
    shift = 0.0 if rows.origin is None else float(weights @ rows.origin)
    machine = machines.Linear(*shared, coef, intercept - shift, weights)
    if problem.subjects.private:
        return replace(machine, basis=Basis(None, None), dual_coef=np.empty(0))
    return machine


def constant_machine(problem: BinaryProblem, theta: Theta, value: float = 0.0) -> SVM:
    return machine_of(problem, theta, support_of(problem, np.empty(0, int)), np.empty(0), value)
