"""Checks of X, labels and sample weights, and the convention for the positive class."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.errors import InputError, LimitError
from fbeta.runtime.arrays import BLOCK_VALUES, Array, Matrix
from fbeta.runtime.checks import listing

#: Up to this value, squared differences stay finite when they are summed and squared again.
LARGEST = 1e60
#: Some arrays have an entry for every column, even if X is sparse.
MOST_FEATURES = 20_000_000
#: A minority class with this share of the rows may be the smaller one by chance.
_NEAR_BALANCE_SHARE = 0.45
_POSITIVE_WORDS = {"true", "yes", "positive"}
_NEGATIVE_WORDS = {"false", "no", "negative"}
#: These short labels mean yes and no only if they come as a pair.
_PAIRS = {("y", "n"), ("t", "f"), ("p", "n"), ("pos", "neg"), ("+", "-")}
_NEGATION = r"(not|non|no)[ _-]?"


def unmasked(X: Any) -> Any:
    """X with NaN for any masked values."""
    if not np.ma.is_masked(X):
        return X
    return X.astype(float if X.dtype.kind in "biuf" else object).filled(np.nan)


def feature_names(X: Any) -> tuple[str, ...]:
    """The names of a table's columns, or nothing for an array."""
    for attribute in ("names", "column_names", "columns"):
        names = getattr(X, attribute, [None])
        if all(isinstance(name, str) for name in names):
            return tuple(names)
    return ()


def as_matrix(X: Any, missing: bool = False) -> Matrix:
    """X as a CSR array, or as a 2-D array in its own numeric type, which is not copied.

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
    if X.dtype.kind != "f":
        return X
    step = max(1, BLOCK_VALUES // X.shape[1])
    for low in range(0, len(X), step):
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
            f"X contains NaN or a masked value {where}: fill it in, or drop the row. FBetaSVC "
            'takes missing values in a DataFrame, or in a dense array with kernel="learned"'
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


def _number(label: Any) -> float | None:
    try:
        return float(label)
    except (TypeError, ValueError):
        return None


def is_negative(label: Any) -> bool:
    """Whether a label is one that by convention means "no"."""
    return _number(label) in (0, -1) or str(label).strip().lower() in _NEGATIVE_WORDS


def as_array(y: Any, name: str) -> Array:
    try:
        array = np.asarray(unmasked(y))
    except ValueError:
        raise InputError(
            f"the rows of {name} differ in length: give each one value, or a 0/1 for every label"
        ) from None
    # numpy turns a list of words and numbers, NaN among them, into words.
    mixed = array.dtype.kind == "U" and isinstance(y, list) and len(set(map(type, y))) > 1
    return np.array(y, dtype=object) if mixed else array


def is_continuous(classes: Array) -> bool:
    """Whether sorted labels are measurements rather than classes."""
    return len(classes) > 2 and any(isinstance(v, float) and v % 1 for v in classes.tolist())


def as_labels(y: Any, name: str = "y") -> Array:
    """y as an array with one label for each row, none of them missing."""
    y = as_array(y, name)
    if y.ndim != 1:
        raise InputError(f"{name} should be a 1d array with one value a row, not shape {y.shape}")
    if y.dtype.kind == "O":
        # pandas' NA compares to itself as NA, which is neither True nor False.
        absent = np.array([v is None or str(v == v) != "True" for v in y], dtype=bool)
    else:
        absent = ~np.isfinite(y) if y.dtype.kind in "fc" else np.zeros(len(y), dtype=bool)
    if absent.any():
        raise InputError(
            f"{name} contains NaN, infinity or None in row {absent.argmax()}: drop that row"
        )
    return y


def distinct(y: Array) -> tuple[Array, Array]:
    """The sorted distinct values, and each row's index among them."""
    try:
        return np.unique(y, return_inverse=True)
    except TypeError:
        kinds = listing(sorted({type(value).__name__ for value in y}))
        raise InputError(f"Unknown label type: {kinds} are mixed; make them all one type") from None


def as_weights(sample_weight: Any, n: int) -> Array:
    """One finite weight for each row. None is negative, and not all are zero."""
    if sample_weight is None:
        return np.ones(n)
    try:
        weight = np.array(np.asarray(unmasked(sample_weight)), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if weight.shape != (n,):
        raise InputError(f"sample_weight has shape {weight.shape}: give one for each of {n} rows")
    if (bad := ~np.isfinite(weight) | (weight < 0)).any():
        raise InputError(
            f"sample_weight is {weight[bad][0]} in row {bad.argmax()}: it must be finite, 0 or more"
        )
    if not weight.any():
        raise InputError("every sample weight is zero: at least one must be positive")
    if not 1e-30 <= weight[weight > 0].min() <= weight.max() <= 1e30:
        raise InputError("sample weights must be 0, or lie between 1e-30 and 1e30: rescale them")
    return weight


def conventional(labels: Sequence[Any]) -> int | None:
    """The index of the one label that means "yes", if there is one."""
    numbers = [_number(label) for label in labels]
    if set(numbers) in ({0, 1}, {-1, 1}):
        return numbers.index(1)
    words = [str(label).strip().lower() for label in labels]

    def is_yes(word: str, other: str) -> bool:
        negated = re.fullmatch(_NEGATION + re.escape(word), other)
        return word in _POSITIVE_WORDS or (word, other) in _PAIRS or bool(negated)

    found = [k for k, pair in enumerate(zip(words, reversed(words), strict=True)) if is_yes(*pair)]
    return found[0] if len(found) == 1 else None


def is_near_balance(counts: Array) -> bool:
    return len(counts) == 2 and counts.min() >= _NEAR_BALANCE_SHARE * counts.sum()


def positive_index(classes: Array, counts: Array, pos_label: Any) -> int:
    """The index of the positive class: ``pos_label``, else by convention, else the minority."""
    found = classes.tolist()
    if pos_label is not None:
        if np.ndim(pos_label) or pos_label not in found:
            raise InputError(
                f"pos_label={pos_label!r} is not among the labels found: {listing(found, 20)}"
            )
        return found.index(pos_label)
    if (place := conventional(found)) is not None:
        return place
    return 1 if is_near_balance(counts) else len(found) - 1 - int(counts[::-1].argmin())
