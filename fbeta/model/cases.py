"""The training rows behind a model: the left-out score of each, and those most like a new row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.gram import KernelColumns
from fbeta.model.machines import Expansion
from fbeta.model.model import Model, Prediction
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, blocks, stacked
from fbeta.runtime.checks import whole


@dataclass(frozen=True, eq=False)
class Similar:
    """For each row, the training rows that the kernel finds most like it, the nearest first.

    Attributes
    ----------
    rows : ndarray
        Their row numbers in the X of ``fit``.
    labels, similarity : ndarray
        Their labels, and the kernel's values.
    """

    rows: Array
    labels: Array
    similarity: Array


def _numbered_rows(model: Model) -> tuple[Array, Array]:
    """Return the sorted numbers of the rows that have a left-out value, and where that value is."""
    if (rows := model.by_row().binaries[0].left_out().rows) is None or not model.training_rows:
        raise InputError(
            "this model has no record of its single training rows: train it again, and ask before "
            "it is stored, or use keep_rows=True"
        )
    return np.unique(rows, return_index=True)


def left_out(model: Model) -> Prediction:
    """Return each training row's left-out value, or NaN. A duplicate has that of its original."""
    rows, places = _numbered_rows(model)
    memory.require(model.training_rows * len(model.binaries), "left_out_", "fit on fewer rows")
    values = np.full((model.training_rows, len(model.binaries)), np.nan)
    values[rows] = model.by_row().left_out().values[places]
    for _ in range(2):  # The original of a near-duplicate may be a duplicate itself.
        values[model.copies[:, 0]] = values[model.copies[:, 1]]
    return Prediction(model, values)


def similar(model: Model, given: Any, k: int) -> Similar:
    """Rank the rows that any machine holds, by the kernel of the largest machine."""
    main = model.largest.main
    held = [
        svm.under(main.metric, main.theta)
        for binary in model.binaries
        for svm in binary.machine.svms
        if isinstance(svm, Expansion) and svm.basis.rows is not None and svm.size
    ]
    if not held:
        raise InputError(
            "this model holds no rows to compare with: train with keep_rows=True, and a kernel "
            "that is neither linear nor precomputed"
        )
    rows, places = _numbered_rows(model)
    support, unique = np.unique(
        np.concatenate([np.asarray(svm.basis.rows) for svm in held]), return_index=True
    )
    vectors = stacked([svm.vectors for svm in held])[unique]
    expansion = KernelColumns(main.kernel, main.metric, main.theta, vectors)
    X = model.schema.matrix(given)
    k = min(whole("k", k), len(support))
    nearest = []
    values = []
    for part in blocks(X.shape[0], len(support)):
        K = expansion.matrix(main.metric.embed_new(X[part]))
        unsorted = np.sort(np.argpartition(-K, k - 1)[:, :k])
        order = np.argsort(-np.take_along_axis(K, unsorted, 1), kind="stable")
        nearest.append(np.take_along_axis(unsorted, order, 1))
        values.append(np.take_along_axis(K, nearest[-1], 1))
    of_support = places[np.minimum(rows.searchsorted(support), len(rows) - 1)]
    positive = [binary.in_training().positive[of_support] for binary in model.binaries]
    labels = model.labels.decode(np.transpose(positive))
    found = np.vstack(nearest)
    return Similar(support[found], labels[found], np.vstack(values))
