"""Checks of a numeric X. It is neither changed nor, if it is large, copied."""

from typing import Any

import numpy as np
from scipy import sparse

from fbeta.errors import InputError, LimitError
from fbeta.runtime.arrays import BLOCK_VALUES, Array, Matrix

#: Squares of differences must stay finite when they are summed and squared again.
LARGEST = 1e60
#: Sparse columns have an index each.
MOST_FEATURES = 20_000_000


def unmasked(X: Any) -> Any:
    """X with NaN for any masked values."""
    if not np.ma.is_masked(X):
        return X
    return X.astype(float if X.dtype.kind in "biuf" else object).filled(np.nan)


def as_matrix(X: Any, missing: bool = False) -> Matrix:
    """X as a CSR array, or as a 2-D array in its own numeric type.

    Every value is finite, except that a dense X may have NaN if values may be ``missing``.
    """
    try:
        X = X if sparse.issparse(X) else np.asarray(unmasked(X))
    except ValueError:
        raise InputError("the rows of X differ in length: give each the same features") from None
    if X.dtype.kind == "c":
        raise InputError("Complex data not supported: give the real and imaginary parts as columns")
    if X.ndim != 2:
        raise InputError(
            f"X must have rows and columns, not shape {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row"
        )
    for size, name in zip(X.shape, ("sample(s)", "feature(s)"), strict=True):
        if not size:
            raise InputError(
                f"X has 0 {name} (shape={X.shape}) while a minimum of 1 is required: it is empty, "
                "with no rows or no columns"
            )
    if X.shape[1] > MOST_FEATURES:
        raise LimitError(f"X has {X.shape[1]:,} features: drop or hash them to {MOST_FEATURES:,}")
    if sparse.issparse(X):
        return _as_csr(X)
    if X.dtype.kind not in "biuf":
        try:
            X = X.astype(float)
        except ValueError as error:
            raise InputError(
                f"X must hold numbers ({error}): pass a DataFrame to have text columns encoded"
            ) from None
    step = max(1, BLOCK_VALUES // X.shape[1])
    for low in range(0, len(X), step) if X.dtype.kind == "f" else ():
        block = X[low : low + step]
        if not -LARGEST <= float(block.min()) <= float(block.max()) <= LARGEST:
            size = np.abs(block.astype(float))
            for row, column in np.argwhere(size > LARGEST if missing else ~(size <= LARGEST))[:1]:
                raise unusable(block[row, column], low + row, column)
    return X


def _as_csr(X: Any) -> Matrix:
    X = sparse.csr_array(X, dtype=float, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    if (bad := ~(np.abs(X.data) <= LARGEST)).any():
        entry = int(bad.argmax())
        raise unusable(X.data[entry], X.indptr.searchsorted(entry, "right") - 1, X.indices[entry])
    return X


def unusable(value: float, row: int, column: Any) -> InputError:
    """The error for a value that is not finite, or too large."""
    where = f"in row {row}, column {column}"
    if np.isnan(value):
        return InputError(
            f'X contains NaN or a masked value {where}: fill or drop it, use kernel="learned", '
            "which takes missing values as they are, or pass a DataFrame to have them filled"
        )
    what = "infinity" if np.isinf(value) else f"{value:g}"
    return InputError(f"X contains {what} {where}: values must lie within ±{LARGEST:g}")


def require_gram(K: Array) -> None:
    """Refuse a precomputed matrix that is not dense, square and symmetric."""
    if sparse.issparse(K) or K.shape[0] != K.shape[1]:
        raise InputError(
            "a precomputed kernel must be a dense square matrix of every training row against "
            f"every other, not {'sparse ' * sparse.issparse(K)}shape {K.shape}"
        )
    allowed = 1e-5 * max(float(K.max()), -float(K.min()))
    for low in range(0, len(K), 256):
        if np.abs(K[low : low + 256].astype(float) - K[:, low : low + 256].T).max() > allowed:
            raise InputError("the precomputed kernel is not symmetric: use (K + K.T) / 2")
