"""OP3 and OP4 straight from arrays, for scripts that compare backends."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.data.matrices import as_matrix
from fbeta.data.rows import Rows
from fbeta.errors import InputError
from fbeta.kernels import KERNELS, Kernel
from fbeta.kernels.metrics.given import checked_kernel
from fbeta.kernels.recipes import unscaled
from fbeta.runtime.checks import one_of, positive
from fbeta.solvers import QP
from fbeta.svm.dual import CACHE_MB
from fbeta.svm.problem import LOSSES, BinaryProblem


def plain_problem(
    X: ArrayLike,
    y: ArrayLike,
    C: float,
    sigma: float | None,
    beta: float,
    kernel: str | Kernel,
    loss: str = "squared_hinge",
) -> tuple[BinaryProblem, dict[str, Any]]:
    """A problem on X as given, and its hyperparameters. Those not given are at their start."""
    X, signs = as_matrix(X), np.asarray(y)
    if signs.shape != X.shape[:1] or set(signs.tolist()) != {-1, 1}:
        raise InputError("y must hold -1 or +1 for each row of X, and both must occur")
    rows = Rows(X, np.arange(len(signs)))
    chosen = checked_kernel(KERNELS.get(kernel), rows)
    theta = {"C": positive("C", C)}
    for parameter in chosen.parameters(1.0):
        theta[parameter.name] = parameter.first
    if "sigma2" in theta:
        theta["sigma2"] = positive("sigma", sigma) ** 2
    beta = positive("beta", beta)
    loss = one_of("loss", loss, LOSSES)
    weight = np.ones(len(signs))
    return BinaryProblem(
        rows, signs.astype(float), weight, chosen, unscaled(chosen), beta, loss
    ), theta


def op3(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    kernel: str | Kernel = "rbf",
    loss: str = "squared_hinge",
) -> QP:
    """The dual of the F-beta machine, for `fbeta.solvers.solve`. Its x is alpha.

    X is used as given, and y holds -1 and +1. The rest is as in `fbeta.FBetaSVC`.
    """
    problem, theta = plain_problem(X, y, C, sigma, beta, kernel, loss)
    return problem.op3(problem.gram(theta, CACHE_MB), theta["C"])


def op4(
    X: ArrayLike,
    y: ArrayLike,
    *,
    C: float,
    sigma: float | None = None,
    beta: float = 1.0,
    kernel: str | Kernel = "rbf",
) -> QP:
    """The dual of the smallest sphere around the rows under K'. Its minimum is -R².

    The parameters are those of `op3`.
    """
    problem, theta = plain_problem(X, y, C, sigma, beta, kernel)
    return problem.op4(problem.gram(theta, CACHE_MB), theta["C"])
