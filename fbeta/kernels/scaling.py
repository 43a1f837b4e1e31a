"""Putting the columns on one scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fbeta.errors import InputError
from fbeta.runtime.arrays import BLOCK_VALUES, Array, Matrix, Rows, as_dense

SCALES = ("standard", "rank", "asinh")
#: The most rows to sample for the statistics.
_ROWS = 200_000
_KNOTS, _SOME = 129, 50
#: The ratio of sizes beyond which a sparse column is taken to be in other units than the rest.
_ODD_RATIO = 10


class Blur:
    """Changes a column before any of its values become parameters, so that they reveal no row.

    This one changes nothing.
    """

    def take(self, rows: Array | slice) -> "Blur":
        """The same for some of the rows."""
        return self

    def blurred(self, values: Array) -> Array:
        return values

    def blurred_columns(self, X: Array) -> Array:
        return X


@dataclass(frozen=True, eq=False)
class Scaler:
    """Reshape each column as ``kind`` says, then subtract ``centre`` and multiply by ``factor``.

    ``shape`` has a column for each feature. It holds the limits to clip to for "standard"; the
    median and the spread for "asinh"; the knots, then their ranks, for "rank"; nothing for
    "sparse", which only multiplies, so that zeros stay zeros.
    """

    kind: str
    shape: Array
    centre: Array
    factor: Array

    @property
    def name(self) -> str:
        """The ``scale`` that asks for it."""
        return "standard" if self.kind == "sparse" else self.kind

    @classmethod
    def fit(cls, kind: str, X: Matrix, rows: Array, blur: Blur | None = None) -> "Scaler":
        """``blur`` is for all rows of X."""
        if sparse.issparse(X):
            return cls._fit_sparse(kind, X[rows])
        if len(rows) > _ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, _ROWS, replace=False))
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
        (mean, deviation), stored = _moments(X), np.bincount(X.indices, X.data != 0, X.shape[1])
        density = np.maximum(stored, 1) / X.shape[0]
        if not deviation.any():
            return None
        # Dividing by the density measures a column by its non-zeros, however rare they are.
        spread, size = deviation / density**0.5, np.hypot(mean, deviation) / density**0.5
        usual = np.quantile(size[deviation > 0], 0.1)
        unit = max(usual, 1.0)
        # A rare word may be repeated often in one text, but it adds little variance in all.
        large = deviation > _ODD_RATIO * unit
        # Common words are small on purpose, so a small column has to be further off.
        small = (density > 0.5) & (spread > 0) & (spread < usual / _ODD_RATIO**2)
        if not (odd := large | small).any():
            return None
        # A power of two multiplies exactly, and reveals little of any one row.
        return cls._multiplying(2 ** np.round(np.log2(unit / np.where(odd, spread, unit))))

    @classmethod
    def _multiplying(cls, factor: Array) -> "Scaler":
        return cls("sparse", np.empty((0, len(factor))), np.zeros(len(factor)), factor)

    def blind_to(self, columns: Sequence[int] | Array) -> "Scaler":
        """With these columns at 0 in every row."""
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

    The columns come out in an ``order`` that goes by their content, without the constant ones.
    """

    coded: Array
    standard: Scaler
    order: Array

    @classmethod
    def of(cls, rows: Rows, kinds: Sequence[str]) -> "Comparable":
        X, index = rows.source, np.sort(rows.index)
        coded = np.flatnonzero([kind == "category" for kind in kinds])
        sample = _plain(X[index[:: 1 + len(index) // _ROWS]], coded)
        standard = Scaler.fit("standard", sample, np.arange(len(sample)))
        standard = _without_rounding(standard, sample[:: 1 + len(sample) // _SOME])
        # Columns with the same values differ in the rows that those fall on.
        varying = _varying(standard)
        waves = np.sin(standard(sample)[:, varying] + 1)
        marks = (waves * np.cos(waves.sum(axis=1, keepdims=True) / len(varying) ** 0.5)).sum(axis=0)
        return cls(coded, standard, varying[np.argsort(marks, kind="stable")])

    def __call__(self, X: Array) -> Array:
        return np.take(self.standard(_plain(X, self.coded)), self.order, axis=1)


def comparable(rows: Rows) -> Rows:
    """Standardised rows in which copies stay close."""
    X, index = rows.source, np.sort(rows.index)
    some = X[index[:: 1 + len(index) // _SOME]]
    standard = _without_rounding(Scaler.fit("standard", X, index), some)
    if sparse.issparse(X):
        return Rows(X, rows.index, standard)
    return Rows(X, rows.index, Comparable(np.empty(0, int), standard, _varying(standard)))


def _varying(scaler: Scaler) -> Array:
    """The columns that are not constant, or the first if all are."""
    return np.flatnonzero(scaler.factor) if scaler.factor.any() else np.zeros(1, int)


def _without_rounding(scaler: Scaler, some: Matrix) -> Scaler:
    """Blind to a constant that float32 has rounded in some rows, and that would tell them apart."""
    faint = np.flatnonzero(np.abs(scaler.centre) * scaler.factor > 2**24)
    # Its two forms, and the two limits to which outliers are clipped.
    return scaler.blind_to([k for k in faint.tolist() if len(np.unique(scaler(some)[:, k])) <= 4])


def _plain(X: Array, coded: Array) -> Array:
    """Neighbouring codes are scattered, and a missing value is one that no data hold."""
    X = np.nan_to_num(X.astype(float), nan=-np.pi, copy=False)
    X[:, coded] = np.sin(X[:, coded] ** 2)
    return X


def _moments(X: Matrix) -> tuple[Array, Array]:
    """The mean and standard deviation of sparse columns. Mere rounding counts as no deviation."""
    # Squares of large, close values lose their digits, so the mean is subtracted first.
    (n, width), mean = X.shape, X.mean(axis=0)
    stored = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, width)
    variance = (stored + (n - np.bincount(X.indices, minlength=width)) * mean**2) / n
    return mean, np.sqrt(variance * (variance > 1e-24 * mean**2))


def _statistics(kind: str, columns: Array, blur: Blur) -> tuple[Array, Array, Array]:
    """The shape, centre and factor of some columns."""
    ordered = np.sort(np.asarray(columns, dtype=float), axis=0)
    blurred = blur.blurred_columns(columns)
    shape = _SHAPES[kind](ordered if blurred is columns else np.sort(blurred, axis=0))
    reshaped = _reshaped(kind, shape, ordered)
    # A constant column cannot tell classes apart, and must not move new rows either.
    flat = reshaped[0] == reshaped[-1]
    size = np.where(flat, 1.0, reshaped[-1] - reshaped[0])
    spread = size * ((reshaped - reshaped[0]) / size).std(axis=0)
    return shape, reshaped.mean(axis=0), np.where(flat, 0.0, 1 / np.maximum(spread, 1e-300))


def outlier_limits(ordered: Array) -> Array:
    """Far enough out to touch only gross outliers, which would flatten the rest of a column."""
    low, high = np.quantile(ordered, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def _median_and_spread(ordered: Array) -> Array:
    low, median, high = np.quantile(ordered, [0.25, 0.5, 0.75], axis=0)
    spread = np.where(high > low, (high - low) / 2, np.abs(ordered - median).mean(axis=0))
    return np.array([median, np.maximum(spread, 1e-200)])


def _knots(ordered: Array) -> Array:
    knots = ordered[np.unique(np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int))]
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
