"""A fitted model's answers for a Dask DataFrame, a partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fbeta.cluster import samples, tasks
from fbeta.model.model import Model, Prediction
from fbeta.runtime.checks import import_extra
from fbeta.storage import pickles


def _answer(X: Any, method: Callable[[Any], Any], meta: Any, partition_info: Any = None) -> Any:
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
        meta = pandas.Series(np.empty(0, dtype), index)
    else:
        meta = pandas.DataFrame(np.empty((0, len(columns)), dtype), index, columns)
    return X.map_partitions(_answer, tasks.opaque(method), tasks.opaque(meta), meta=meta)


def prediction(model: Model, X: Any) -> Prediction:
    """Of any X. From a Dask DataFrame only the decision values come to the client."""
    if not tasks.is_distributed(X):
        return model.predict(X)
    packed = pickles.packed({"_model": model})
    values = lazily(partial(_values, packed), X, float, range(len(model.binaries)))
    return Prediction(model, values.compute().to_numpy())


def _values(packed: Any, X: Any) -> Any:
    return pickles.unpacked(packed)["_model"].predict(X).values
