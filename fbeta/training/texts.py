"""Text beside columns: a linear SVM on the words gives each text a score, which is a number."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from fbeta.data.rows import Rows
from fbeta.data.table import Table
from fbeta.estimates.resampling import by_folds
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.runtime.arrays import Array, Matrix
from fbeta.selection.path import search_path
from fbeta.svm.problem import BinaryProblem
from fbeta.training.encode import Encoded
from fbeta.training.settle import Method

#: With five, the scores would be clearly weaker than those that new texts get.
_FOLDS = 20


def _trained(words: Rows, data: Encoded, positive: Array, seed: int) -> tuple[Array, Array]:
    """The weights with the constant last, and the left-out scores."""
    if min(map(data.units.count, (positive, ~positive))) < 2:  # Nothing could be left out.
        return np.zeros(words.features + 1), np.zeros(len(words))
    y = np.where(positive, 1.0, -1.0)
    problem = BinaryProblem(words, y, data.weight, Linear(), Scaled("dot"), 1.0, units=data.units)
    choice: Any = search_path(replace(problem, seed=seed), {})
    machine = choice.fit.machine()
    return np.r_[machine.weights, machine.intercept], by_folds(choice.fit, _FOLDS).values


def score_texts(data: Encoded, method: Method) -> tuple[Encoded, Matrix]:
    """The data with trained weights for their words, and the X that a kernel may learn from.

    There a text's score is from a machine that never saw it, or the kernel would trust it too far.
    """
    if method.recipe.schema:  # The words' weights belong to a kernel that is already fitted.
        return data, data.X
    columns, table = list(data.schema.columns), cast(Table, data.table.X)
    left_out = list[Array]()
    for place, column in enumerate(columns):
        if column.weights is not None:
            words = Rows(column.tf_idf(table.columns[place]), data.used)
            found = [_trained(words, data, positive, method.seed) for positive in data.indicators.T]
            columns[place] = replace(column, weights=np.array([weights for weights, _ in found]))
            left_out += [scores for _, scores in found]
    if not left_out:
        return data, data.X
    schema = replace(data.schema, columns=tuple(columns))
    scored = schema.matrix(table, training=True)
    # The other features stay as they are, since their exceptional values have been replaced.
    others = data.X[:, np.not_equal(data.schema.kinds, "text")]
    scored[:, np.not_equal(schema.kinds, "text")] = others
    data = replace(data, schema=schema, X=scored)
    X = data.X.copy()
    X[np.ix_(data.used, np.equal(schema.kinds, "text"))] = np.transpose(left_out)
    return data, X
