"""Checks of the values read from a model's record, since compiled code trusts their shapes."""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import is_number


def expect(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"bad {what}")


def array(value: Any, kind: str, *shape: int) -> Array:
    """Return a finite array, if it has this kind of dtype and this shape."""
    expect(value.dtype.kind == kind and value.shape == shape and np.isfinite(value).all(), "array")
    return value


def finite(value: Any) -> float:
    expect(is_number(value), "number")
    return float(value)


def vectors(record: Any, count: int, features: int) -> Matrix:
    """Read dense or sparse rows of finite values."""
    if not isinstance(record, dict):
        return array(record, "f", count, features)
    data = array(record["data"], "f", len(record["data"]))
    indices = array(record["indices"], "i", len(data))
    starts = array(record["indptr"], "i", count + 1)
    expect((np.diff(starts) >= 0).all() and starts[-1] == len(data), "sparse rows")
    found = sparse.csr_array((data, indices, starts), (count, features))
    found.check_format(full_check=True)
    return found


def encoded(record: Any, count: int, features: int) -> Matrix:
    """Read rows that may have missing values."""
    if isinstance(record, dict):
        return vectors(record, count, features)
    expect(record.dtype.kind == "f" and not np.isinf(record).any(), "rows")
    return record.reshape(count, features)


def by_feature(values: Array, features: int) -> Array:
    """One number for each feature, or one for all."""
    return array(values, "f", 1 if len(values) == 1 else features)


def of_rows(X: Matrix) -> Any:
    """The record of some rows, for `vectors` or `encoded` to read."""
    return {"data": X.data, "indices": X.indices, "indptr": X.indptr} if sparse.issparse(X) else X
