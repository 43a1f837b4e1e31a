"""The learned kernel: k = (1 + D / alpha)^-alpha, where the search shapes the distance D."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.kernels import rational
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.basis import PIECES, Basis, Placed
from fbeta.kernels.mixed import Mixed
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit


@dataclass(frozen=True)
class Learned:
    """The kernel on rows that a `Metric` has mapped."""

    measure: Mixed = Mixed(0, 0, 0)
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return (Parameter("alpha", 1.0, start=1.0, low=-2.0, high=4.0),)

    def values(self, D: Array, theta: Theta) -> Array:
        return rational.values(np.asarray(D, np.float32), theta["alpha"], 0)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        base = 1 + D / theta["alpha"]
        factor = -1 / base if name == "measure" else 1 - 1 / base - np.log(base)
        return self.values(D, theta) * factor


@jit
def _mapped(
    placed: tuple[Array, ...], rows: Array, rise: Array, slope: Array, weight: Array
) -> Array:
    position, standard, level = placed
    terms, smooth, codes = position.shape[1], standard.shape[1], level.shape[1]
    below = np.zeros(rise.shape)
    for k in range(terms):
        for step in range(1, PIECES):
            below[k, step] = below[k, step - 1] + rise[k, step - 1]
    out = np.empty((len(rows), terms + smooth + 2 * codes), np.float32)
    for i, row in enumerate(rows):
        for k in range(terms):
            piece = np.uint64(min(int(position[row, k]), PIECES - 1))
            out[i, k] = below[k, piece] + rise[k, piece] * (position[row, k] - piece)
        for k in range(smooth):
            out[i, terms + k] = slope[k] * standard[row, k]
        for k in range(codes):
            out[i, terms + smooth + k] = level[row, k]
            out[i, terms + smooth + codes + k] = weight[k]
    return out


@jit
def _pulled_back(
    placed: tuple[Array, ...], rows: Array, by_entry: Array
) -> tuple[Array, Array, Array]:
    position, standard, level = placed
    terms, smooth, codes = position.shape[1], standard.shape[1], level.shape[1]
    by_rise, whole = np.zeros((terms, PIECES)), np.zeros((terms, PIECES))
    by_slope, by_weight = np.zeros(smooth), np.zeros(codes)
    for i, row in enumerate(rows):
        for k in range(terms):
            piece = np.uint64(min(int(position[row, k]), PIECES - 1))
            whole[k, piece] += by_entry[i, k]
            by_rise[k, piece] += by_entry[i, k] * (position[row, k] - piece)
        for k in range(smooth):
            by_slope[k] += by_entry[i, terms + k] * standard[row, k]
        for k in range(codes):
            by_weight[k] += by_entry[i, terms + smooth + codes + k]
    for k in range(terms):
        above = 0.0
        for step in range(PIECES - 1, -1, -1):
            by_rise[k, step] += above
            above += whole[k, step]
    return by_rise, by_slope, by_weight


@dataclass(frozen=True, eq=False)
class Metric:
    """A learned distance, as a map from rows to the entries that `Mixed` measures."""

    basis: Basis
    #: Of each piece of u; of each smooth term's v; half of what a category adds where it differs.
    rise: Array
    slope: Array
    weight: Array

    #: It takes the place of a `Scaler`.
    name = kind = "learned"

    @classmethod
    def even(cls, basis: Basis) -> "Metric":
        """The metric before anything is learned."""
        return cls(basis, basis.rise, np.ones(len(basis.standard)), np.ones(len(basis.coded)))

    def __call__(self, X: Array) -> Array:
        return self.mapped(self.basis.place(X), np.arange(len(X)))

    def on_new(self, X: Matrix) -> Array:
        X = X.toarray() if sparse.issparse(X) else X
        return self.mapped(self.basis.place(X, new=True), np.arange(len(X)))

    def parts(self, A: Array, B: Array) -> Array:
        """Each term's part of the distance between mapped rows, which are broadcast."""
        terms, smooth, codes = self.basis.measure
        gaps = (A - B)[..., : terms + smooth + codes]
        gaps[..., :terms] = np.abs(gaps[..., :terms])
        gaps[..., terms : terms + smooth] **= 2
        gaps[..., terms + smooth :] = (gaps[..., terms + smooth :] != 0) * 2 * self.weight
        return gaps

    @property
    def owners(self) -> Array:
        """The column of each of the `parts`."""
        basis = self.basis
        return np.r_[basis.column, basis.column[: len(basis.standard)], basis.coded].astype(int)

    def mapped(self, placed: Placed, rows: Array) -> Array:
        return _mapped(tuple(placed), rows, self.rise, self.slope, self.weight)

    def gradient(self, placed: Placed, rows: Array, by_entry: Array) -> tuple[Array, Array, Array]:
        """From derivatives by the entries of these rows, to those by the logs of the three."""
        by_rise, by_slope, by_weight = _pulled_back(tuple(placed), rows, by_entry)
        return by_rise * self.rise, by_slope * self.slope, by_weight * self.weight
