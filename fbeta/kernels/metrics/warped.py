"""The learned kernel's metric: a curve and a squared term for each number, a weight a category."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import CODES
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.metrics import mixed
from fbeta.kernels.metrics.base import BaseMetric, Training
from fbeta.kernels.metrics.basis import PIECES, Basis, fit_basis
from fbeta.kernels.metrics.mixed import MixedTargets
from fbeta.kernels.tuning import TUNING
from fbeta.runtime import symmetric
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit
from fbeta.runtime.lazy import lazy


@jit
def _embedded(placed: Array, rise: Array, slope: Array, weight: Array) -> Array:
    terms, smooth, codes = len(rise), len(slope), len(weight)
    below = np.zeros(rise.shape)
    for k in range(terms):
        for step in range(1, PIECES):
            below[k, step] = below[k, step - 1] + rise[k, step - 1]
    out = np.empty((len(placed), terms + smooth + 2 * codes), np.float32)
    for i in range(len(placed)):
        for k in range(terms):
            piece = np.uint64(min(int(placed[i, k]), PIECES - 1))
            out[i, k] = below[k, piece] + rise[k, piece] * (placed[i, k] - piece)
        for k in range(smooth):
            out[i, terms + k] = slope[k] * placed[i, terms + k]
        for k in range(codes):
            out[i, terms + smooth + k] = placed[i, terms + smooth + k]
            out[i, terms + smooth + codes + k] = weight[k]
    return out


@jit
def _by_rise(placed: Array, by_entry: Array, terms: int) -> Array:
    """A row's height is the rises below its piece, and its part of that piece's."""
    by_rise, whole = np.zeros((terms, PIECES)), np.zeros((terms, PIECES))
    for i in range(len(placed)):
        for k in range(terms):
            piece = np.uint64(min(int(placed[i, k]), PIECES - 1))
            whole[k, piece] += by_entry[i, k]
            by_rise[k, piece] += by_entry[i, k] * (placed[i, k] - piece)
    for k in range(terms):
        above = 0.0
        for step in range(PIECES - 1, -1, -1):
            by_rise[k, step] += above
            above += whole[k, step]
    return by_rise


@dataclass(frozen=True, eq=False)
class Warping(BaseMetric):
    """A `Warped` metric that has yet to see its rows."""

    curves: bool = True
    smooth: bool = True
    encoding = CODES

    def start(self, training: Training) -> "Warped":
        """All terms count alike, and a typical distance is about 1."""
        basis, rows = fit_basis(training, self.curves, self.smooth), len(training.rows)
        terms, smooth, codes = basis.measure
        share = TUNING.smooth_share if self.smooth else 0.0
        size, slope = np.array([1 - share, share / 2]) / max(1, terms + codes)
        even = basis.rise * size, np.full(smooth, slope**0.5), np.full(codes, size / 2)
        return Warped(basis, *even, self.curves, rows)


@dataclass(frozen=True, eq=False)
class Warped(BaseMetric):
    """Embeds rows as the entries that `mixed` measures.

    Its parameters are factors on parts of the distance: one for each piece, each term or category
    and each smooth term, one on all terms, and one on all smooth terms.
    """

    basis: Basis
    #: Of each piece of u; of each smooth term's v; half of what a category adds where it differs.
    rise: Array
    slope: Array
    weight: Array
    curves: bool = True
    #: How many it was started on. The fewer, the more of what they suggest is noise.
    rows: int = 1
    #: The factors that are already in it.
    theta: Theta = field(default_factory=dict)

    encoding = CODES
    widths = ("all terms", "all smooth")

    def parameters(self) -> tuple[Parameter, ...]:
        return self._parameters

    @lazy
    def _parameters(self) -> tuple[Parameter, ...]:
        (terms, smooth, codes), box = self.basis.measure, (0.0, -TUNING.reach, TUNING.reach)
        pull = TUNING.pull / self.rows**TUNING.pull_power
        found = (
            Parameter("term", np.ones(terms + codes), *box, pull=pull),
            Parameter("smooth", np.ones(smooth), *box, pull=pull),
            Parameter("all terms", 1.0, *box, TUNING.shared_pace),
            Parameter("all smooth", 1.0, *box, TUNING.shared_pace),
            Parameter("piece", np.ones(self.rise.shape), *box, pull=pull * TUNING.piece_pull),
        )
        return found if self.curves else found[:-1]

    def at(self, theta: Theta) -> "Warped":
        term, smooth, all_terms, all_smooth, piece = (
            theta.get(name, 1.0) / self.theta.get(name, 1.0)
            for name in ("term", "smooth", "all terms", "all smooth", "piece")
        )
        term, terms = all_terms * term, len(self.rise)
        rise, weight = self.rise * piece * term[:terms, None], self.weight * term[terms:]
        slope = self.slope * np.sqrt(all_smooth * smooth)
        return type(self)(self.basis, rise, slope, weight, self.curves, self.rows, theta)

    def _placed(self, X: Array) -> Array:
        return self.basis.place(X)

    def embed(self, X: Matrix) -> Array:
        return _embedded(self._placed(X), self.rise, self.slope, self.weight)

    def embed_new(self, X: Matrix) -> Array:
        placed = self.basis.place(X.toarray() if sparse.issparse(X) else X, new=True)
        return _embedded(placed, self.rise, self.slope, self.weight)

    def cached(self, X: Array) -> tuple["Warped", Array]:
        return _OnPlaced(*(getattr(self, one.name) for one in fields(self))), self._placed(X)

    def targets(self, Z: Matrix) -> MixedTargets:
        return MixedTargets(self.basis.measure, Z)

    def parts(self, A: Array, B: Array) -> Array:
        """By term, for `by_feature` to gather."""
        terms, smooth, codes = self.basis.measure
        gaps = (A - B)[..., : terms + smooth + codes]
        gaps[..., :terms] = np.abs(gaps[..., :terms])
        gaps[..., terms : terms + smooth] **= 2
        gaps[..., terms + smooth :] = (gaps[..., terms + smooth :] != 0) * 2 * self.weight
        return gaps

    def by_feature(self, parts: Array, features: int) -> Array:
        basis = self.basis
        owners = np.r_[basis.column, basis.column[: len(basis.standard)], basis.coded]
        ones = np.ones(len(owners)), (np.arange(len(owners)), owners)
        return parts @ sparse.csr_array(ones, (len(owners), features))

    def pull_back(self, X: Array, W: Array) -> dict[str, Any]:
        # In float32, so at a size that cannot overflow.
        size, padded = np.abs(W).max() or 1.0, symmetric.padded(len(W))
        padded[: len(W), : len(W)] = (W + W.T) / size
        return {k: size * v for k, v in self.pull_back_halved(X, self.embed(X), padded).items()}

    def pull_back_halved(self, X: Array, Z: Array, W: Array) -> dict[str, Any]:
        """Half of `pull_back`, for a symmetric, padded W, given the rows embedded too."""
        (terms, smooth, codes), by_entry = (
            self.basis.measure,
            mixed.gradient(self.basis.measure, Z, W),
        )
        by_piece = _by_rise(self._placed(X), by_entry, terms) * self.rise
        by_rest = np.einsum("ij,ij->j", by_entry[:, terms:], Z[:, terms:], dtype=float)
        by_term = np.concatenate([by_piece.sum(axis=1), by_rest[smooth + codes :]])
        by_smooth = by_rest[:smooth] / 2
        by_log = {"term": by_term, "smooth": by_smooth, "piece": by_piece}
        by_log |= {"all terms": by_term.sum(), "all smooth": by_smooth.sum()}
        return {name: slope / self.theta.get(name, 1.0) for name, slope in by_log.items()}


class _OnPlaced(Warped):
    def _placed(self, X: Array) -> Array:
        return X
