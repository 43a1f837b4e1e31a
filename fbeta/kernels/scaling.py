"""Scaling the columns, for the fixed kernels and for comparing rows with each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fbeta.errors import InputError
from fbeta.runtime.arrays import BLOCK_VALUES, LARGE_SAMPLE_ROWS, Array, Matrix, Rows, as_dense

SCALES = ("standard", "rank", "asinh")
_RANK_KNOTS = 129
_ROWS_TESTED_FOR_ROUNDING = 50
#: The ratio of sizes beyond which a sparse column is taken to be in other units than the rest.
_OTHER_UNITS_RATIO = 10


class Blur:
    """Alters a column before any of its values are stored in a model, so that they reveal no row.

    This base class alters nothing.
    """

    def take(self, rows: Array | slice) -> "Blur":
        """The `Blur` for a subset of the rows."""
        return self

    def blurred(self, values: Array) -> Array:
        return values

    def blurred_columns(self, X: Array) -> Array:
        return X


@dataclass(frozen=True, eq=False)
class Scaler:
    """Transform each column as ``kind`` says, subtract ``centre``, and multiply by ``factor``.

    ``shape`` has a column for each feature. For "standard" it holds the limits to clip to, for
    "asinh" the median and the spread, and for "rank" the knots followed by their ranks. It is
    empty for "sparse", which only multiplies, so that zeros stay zeros.
    """

    kind: str
    shape: Array
    centre: Array
    factor: Array

    @property
    def name(self) -> str:
        """The value of the ``scale`` parameter that gives this scaler."""
        return "standard" if self.kind == "sparse" else self.kind

    @classmethod
    def fit(cls, kind: str, X: Matrix, rows: Array, blur: Blur | None = None) -> "Scaler":
        """Fit to the given rows of X. ``blur`` is indexed like X."""
        if sparse.issparse(X):
            return cls._fit_sparse(kind, X[rows])
        if len(rows) > LARGE_SAMPLE_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, LARGE_SAMPLE_ROWS, replace=False))
        step = max(1, BLOCK_VALUES // len(rows))
        columns = (X[:, k : k + step][rows] for k in range(0, X.shape[1], step))
        parts = [_statistics(kind, some, (blur or Blur()).take(rows)) for some in columns]
        return cls(kind, *(np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)))

    @classmethod
    def _fit_sparse(cls, kind: str, X: Matrix) -> "Scaler":
        if kind != "standard":
            raise InputError(f'scale={kind!r} would fill a sparse X: use "auto" or "standard"')
        deviation = _moments(X)[1]
        return cls._multiplying((deviation > 0) / np.where(deviation > 0, deviation, 1.0))

    @classmethod
    def for_odd_columns(cls, X: Matrix) -> "Scaler | None":
        """Rescale only the columns of a sparse X that are in other units. None if there are none.

        Indicators, counts and tf-idf stay as they are, since standardising them would inflate
        the rare ones.
        """
        X = sparse.csr_array(X)
        mean, deviation = _moments(X)
        stored = np.bincount(X.indices, X.data != 0, X.shape[1])
        density = np.maximum(stored, 1) / X.shape[0]
        if not deviation.any():
            return None
        # Dividing by the density measures a column by its non-zeros, however rare they are.
        spread, size = deviation / density**0.5, np.hypot(mean, deviation) / density**0.5
        usual = np.quantile(size[deviation > 0], 0.1)
        unit = max(usual, 1.0)
        # A rare word may be repeated often in one text, but it adds little variance in all.
        large = deviation > _OTHER_UNITS_RATIO * unit
        # Common words are small on purpose, so a small column has to be further off.
        small = (density > 0.5) & (spread > 0) & (spread < usual / _OTHER_UNITS_RATIO**2)
        if not (odd := large | small).any():
            return None
        # A power of two multiplies exactly, and reveals little of any one row.
        return cls._multiplying(2 ** np.round(np.log2(unit / np.where(odd, spread, unit))))

    @classmethod
    def _multiplying(cls, factor: Array) -> "Scaler":
        return cls("sparse", np.empty((0, len(factor))), np.zeros(len(factor)), factor)

    def blind_to(self, columns: Sequence[int] | Array) -> "Scaler":
        """A copy that maps these columns to 0 in every row."""
        return replace(self, factor=self.factor * ~np.isin(np.arange(len(self.factor)), columns))

    def __call__(self, X: Matrix) -> Matrix:
        if self.kind == "sparse":
            X = sparse.csr_array(X)
            return sparse.csr_array((X.data * self.factor[X.indices], X.indices, X.indptr), X.shape)
        dense = np.asarray(as_dense(X), dtype=float, order="C")
        out = _reshaped(self.kind, self.shape, dense)
        out -= self.centre
        out *= self.factor
        return out


@dataclass(frozen=True, eq=False)
class Comparable:
    """The standard scaling, for rows with missing values and category codes.

    It drops the constant columns, and sorts the others by their content.
    """

    coded: Array
    standard: Scaler
    order: Array

    @classmethod
    def of(cls, rows: Rows, kinds: Sequence[str]) -> "Comparable":
        X, index = rows.source, np.sort(rows.index)
        coded = np.flatnonzero([kind == "category" for kind in kinds])
        sample = _as_numbers(X[index[:: 1 + len(index) // LARGE_SAMPLE_ROWS]], coded)
        standard = Scaler.fit("standard", sample, np.arange(len(sample)))
        standard = _ignoring_rounded_constants(
            standard, sample[:: 1 + len(sample) // _ROWS_TESTED_FOR_ROUNDING]
        )
        # Sort by a fingerprint that depends on which values share a row, since two columns may
        # hold the same values in another order.
        varying = _varying(standard)
        waves = np.sin(standard(sample)[:, varying] + 1)
        row_marks = np.cos(waves.sum(axis=1, keepdims=True) / len(varying) ** 0.5)
        fingerprints = (waves * row_marks).sum(axis=0)
        return cls(coded, standard, varying[np.argsort(fingerprints, kind="stable")])

    def __call__(self, X: Array) -> Array:
        return np.take(self.standard(_as_numbers(X, self.coded)), self.order, axis=1)


def comparable(rows: Rows) -> Rows:
    """Standardise the rows in such a way that near-duplicates stay close."""
    X, index = rows.source, np.sort(rows.index)
    some = X[index[:: 1 + len(index) // _ROWS_TESTED_FOR_ROUNDING]]
    standard = _ignoring_rounded_constants(Scaler.fit("standard", X, index), some)
    if sparse.issparse(X):
        return Rows(X, rows.index, standard)
    return Rows(X, rows.index, Comparable(np.empty(0, int), standard, _varying(standard)))


def _varying(scaler: Scaler) -> Array:
    """The columns that are not constant, or the first if all are."""
    return np.flatnonzero(scaler.factor) if scaler.factor.any() else np.zeros(1, int)


def _ignoring_rounded_constants(scaler: Scaler, some: Matrix) -> Scaler:
    """Ignore a constant column that was rounded to float32 in only some of the rows."""
    faint = np.flatnonzero(np.abs(scaler.centre) * scaler.factor > 2**24)
    # It has at most four values: the exact one, the rounded one, and the two limits of clipping.
    return scaler.blind_to([k for k in faint.tolist() if len(np.unique(scaler(some)[:, k])) <= 4])


def _as_numbers(X: Array, coded: Array) -> Array:
    """Scatter neighbouring category codes, and replace NaN by a value that no data hold."""
    X = np.nan_to_num(X.astype(float), nan=-np.pi, copy=False)
    X[:, coded] = np.sin(X[:, coded] ** 2)
    return X


def _moments(X: Matrix) -> tuple[Array, Array]:
    """The mean and standard deviation of sparse columns. Mere rounding counts as no deviation."""
    # Squares of large, close values lose their digits, so the mean is subtracted first.
    n, width = X.shape
    mean = X.mean(axis=0)
    stored = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, width)
    variance = (stored + (n - np.bincount(X.indices, minlength=width)) * mean**2) / n
    return mean, np.sqrt(variance * (variance > 1e-24 * mean**2))


def _statistics(kind: str, columns: Array, blur: Blur) -> tuple[Array, Array, Array]:
    """The shape, centre and factor of some columns."""
    ordered = np.sort(np.asarray(columns, dtype=float), axis=0)
    blurred = blur.blurred_columns(columns)
    shape = _SHAPES[kind](ordered if blurred is columns else np.sort(blurred, axis=0))
    return shape, *centre_and_factor(_reshaped(kind, shape, ordered))


def centre_and_factor(ordered: Array) -> tuple[Array, Array]:
    """The mean of each sorted column, and the inverse of its standard deviation."""
    # A constant column cannot tell classes apart, and must not move new rows either.
    flat = ordered[0] == ordered[-1]
    size = np.where(flat, 1.0, ordered[-1] - ordered[0])
    spread = size * ((ordered - ordered[0]) / size).std(axis=0)
    return ordered.mean(axis=0), np.where(flat, 0.0, 1 / np.maximum(spread, 1e-300))


def outlier_limits(ordered: Array) -> Array:
    """Limits that clip only gross outliers, which would flatten the rest of a column."""
    low, high = np.quantile(ordered, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def _median_and_spread(ordered: Array) -> Array:
    low, median, high = np.quantile(ordered, [0.25, 0.5, 0.75], axis=0)
    spread = np.where(high > low, (high - low) / 2, np.abs(ordered - median).mean(axis=0))
    return np.array([median, np.maximum(spread, 1e-200)])


def _knots(ordered: Array) -> Array:
    knots = ordered[np.unique(np.linspace(0, len(ordered) - 1, _RANK_KNOTS).round().astype(int))]
    ranks = [
        (column.searchsorted(ends, "left") + column.searchsorted(ends, "right")) / (2 * len(column))
        for column, ends in zip(ordered.T, knots.T, strict=True)
    ]
    return np.vstack([knots, np.transpose(ranks)])


_SHAPES = {"standard": outlier_limits, "asinh": _median_and_spread, "rank": _knots}


def _reshaped(kind: str, shape: Array, X: Array) -> Array:
    if kind == "standard":
        return np.clip(X, shape[0], shape[1])
    if kind == "asinh":
        return np.arcsinh((X - shape[0]) / shape[1])
    knots, ranks = np.split(shape, 2)
    return np.column_stack([np.interp(*curve) for curve in zip(X.T, knots.T, ranks.T, strict=True)])
