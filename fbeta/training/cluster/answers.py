"""A fitted model's answers for a Dask DataFrame, a partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fbeta.data.labels import Given
from fbeta.errors import InputError
from fbeta.metrics import MacroScores, Scores
from fbeta.model.model import Model, Prediction
from fbeta.model.storage import pickles
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import import_extra
from fbeta.training.cluster import samples, tasks


def _answer(method: Callable[[Any], Any], meta: Any, X: Any, partition_info: Any = None) -> Any:
    if not len(X):
        return meta
    with samples.in_partition(partition_info["number"]):
        values = method(X)
    if meta.ndim == 1:
        return type(meta)(values, X.index, dtype=meta.dtype)
    return type(meta)(values, X.index, meta.columns)


def lazily(method: Callable[[Any], Any], X: Any, dtype: Any, columns: Any = None) -> Any:
    """A Dask Series with X's index, or a DataFrame if the answer has these ``columns``."""
    pandas, index = import_extra("pandas", "cluster"), X._meta.index
    if columns is None:
        # Dask cannot derive a Parquet schema from a column of objects.
        meta = pandas.Series([], index, "string" if np.dtype(dtype).kind == "U" else dtype)
    else:
        meta = pandas.DataFrame(np.empty((0, len(columns)), dtype), index, columns)
    # Bound to the function, where Dask takes neither for a task or a frame of its own.
    return X.map_partitions(partial(_answer, method, meta), meta=meta)


def scored(model: Model, given: Given) -> Scores | MacroScores:
    """Of any X. From a Dask DataFrame only decision values, labels and weights are fetched."""
    if not tasks.is_distributed(given.X):
        return model.predict(given.X).scores(given.y, given.sample_weight)
    packed = tasks.opaque(pickles.packed_model(model))
    parts = samples.partitions(given)
    jobs = [tasks.task(_labelled, k, packed, *part) for k, part in enumerate(parts)]
    found = [arrays for arrays in tasks.Runner().results("scoring", jobs) if arrays]
    if not found:
        raise InputError("X has no rows")
    values, y, *weight = map(np.concatenate, zip(*found, strict=True))
    return Prediction(model, values).scores(y, *weight)


def _labelled(number: int, packed: Any, *part: Any) -> list[Array]:
    """In one task, since a shuffle may order the rows in another way each time that it is run."""
    with samples.in_partition(number):
        given = samples.aligned(Given(*part))
        if not len(given.X):
            return []
        values = pickles.unpacked_model(packed).predict(given.X).values
    return [values, *(np.asarray(series) for series in given[1:3] if series is not None)]


def in_memory(given: Given) -> Given:
    """For what does not run on a cluster."""
    if tasks.is_distributed(given.X):
        raise InputError(
            "this needs rows in memory: compute() a sample, and take X and y from that"
        )
    return given
