"""Which rows to read next: a linear SVM, for which a few positives are enough."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import INDICATORS
from fbeta.data.fitting import prose_columns
from fbeta.data.rows import Rows
from fbeta.data.scaling import Scaler
from fbeta.data.schema import as_input, fit_schema
from fbeta.data.table import Origin, Table
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.runtime.arrays import Array, Matrix
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

_C = 1.0
#: The unread rows count as negatives, together as so many.
_PRESUMED = 100


def as_rows(given: Any) -> Matrix:
    """Sparse rows of about length 1. Any prose counts, since no label can show its worth yet."""
    X = as_input(given, False)
    if isinstance(X, Table):
        X = replace(X, texts=X.texts or frozenset(prose_columns(X)))
    rows = np.arange(X.shape[0])
    X = fit_schema(X, rows, np.zeros_like(rows), Origin(), INDICATORS)[1]
    X = sparse.csr_array(X if sparse.issparse(X) else Scaler.fit("standard", X, rows)(X))
    return X / (np.sqrt((X.data**2).sum() / len(rows)) or 1.0)


def scores(X: Matrix, labels: Array) -> Array:
    """``labels`` are 1, 0, or -1 for an unread row. The two classes weigh alike."""
    positive = labels == 1
    weight = np.where(labels < 0, min(1.0, _PRESUMED / (labels < 0).sum()), 1.0)
    weight[positive] = weight[~positive].sum() / positive.sum()
    rows, y = Rows(X, np.arange(len(labels))), np.where(positive, 1.0, -1.0)
    problem = BinaryProblem(rows, y, weight, Linear(), Scaled("dot"), 1.0)
    return SparseFit(problem, {"C": _C}).refit(np.ones(len(y), bool))
