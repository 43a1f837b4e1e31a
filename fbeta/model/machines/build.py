"""From a fitted decision function to the machine that is stored, and predicts."""

from dataclasses import replace

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import Linear
from fbeta.model import machines
from fbeta.model.machines import SVM, Basis
from fbeta.runtime.arrays import as_float
from fbeta.svm.function import DecisionFunction
from fbeta.svm.problem import BinaryProblem


def machine_of(f: DecisionFunction, private: bool = False) -> SVM:
    """With its rows in the caller's order. A ``private`` linear machine keeps only its weights."""
    if f.rows is not None:
        order = np.argsort(f.rows)
        f = replace(f, rows=f.rows[order], coef=f.coef[order], known_vectors=None)
    kernel, metric, rows = f.problem.kernel, f.problem.metric, f.problem.rows
    of_metric = {param.name for param in metric.parameters()}
    shared = kernel, metric, {k: value for k, value in f.theta.items() if k not in of_metric}
    if not metric.has_columns:
        return machines.Precomputed(*shared, Basis(None, f.rows), f.coef, f.intercept)
    if isinstance(kernel, Linear):
        intercept = f.intercept - (0.0 if rows.origin is None else float(f.weights @ rows.origin))
        support, coef = (None, np.empty(0)) if private else (f.rows, f.coef)
        return machines.Linear(*shared, Basis(None, support), coef, intercept, f.weights)
    basis = Basis(None if f.rows is None else as_float(rows.source[f.rows]), f.rows)
    # More digits than the kernel has would only make the model's file larger.
    coef = f.coef.astype(f.vectors.dtype).astype(float)
    return machines.Expansion(*shared, basis, coef, f.intercept, f.vectors)


def constant_machine(
    problem: BinaryProblem, theta: Theta, value: float = 0.0, private: bool = False
) -> SVM:
    f = DecisionFunction(problem, theta, np.empty(0, int), np.empty(0), value)
    return machine_of(f, private)
