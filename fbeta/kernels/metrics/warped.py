"""The learned kernel's metric. Each term gets a curve and a square, and each category a weight."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.kernels import distances
from fbeta.kernels.base import Parameter, Theta
from fbeta.kernels.distances import Targets
from fbeta.kernels.metrics import BaseMetric, Residuals, Training
from fbeta.kernels.metrics.term_selection import (
    crossed_categories,
    needed_terms,
    paired_terms,
    starting_factors,
)
from fbeta.kernels.metrics.terms import PIECES, VALUE, Pieces, embedded, fit_pieces
from fbeta.runtime import lazy, linalg
from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.jit import jit

#: A larger C multiplies float32's rounding until it shows in the decision values.
_MAX_C_IN_FLOAT32 = 1000
#: Within this limit on the log of each factor, the kernel matrix stays definite in float32.
_MAX_LOG_FACTOR = 10.0
#: The smooth terms' share of a typical distance at the start.
_SMOOTH_SHARE = 0.6
#: The penalty on a term's factor is _PULL / rows^_PULL_POWER.
_PULL = 85.0
_PULL_POWER = 2 / 3
_PIECE_TO_TERM_PULL_RATIO = 4.0
#: Two-column terms are sought among this number of the columns that count most in the distance.
_MAX_PAIRED_COLUMNS = 14


@jit
def _sum_by_piece(placed: Array, by_entry: Array, whole: Array, partial: Array) -> None:
    """Sum the rows' derivatives on each piece, also weighted by how far along it they lie."""
    for i in range(len(placed)):
        for k in range(len(whole)):
            piece = np.uint64(min(int(placed[i, k]), PIECES - 1))
            whole[k, piece] += by_entry[i, k]
            partial[k, piece] += by_entry[i, k] * (placed[i, k] - piece)


def _by_rise(placed: Array, by_entry: Array, terms: int) -> Array:
    """Turn derivatives by the rows' heights on each curve into derivatives by the pieces' rises."""
    whole, by_rise = np.zeros((2, terms, PIECES))
    _sum_by_piece(placed, np.ascontiguousarray(by_entry), whole, by_rise)
    # A piece's rise also lifts every row that lies on a later piece.
    by_rise[:, :-1] += np.cumsum(whole[:, :0:-1], axis=1)[:, ::-1]
    return by_rise


@dataclass(frozen=True, eq=False)
class Warping(BaseMetric):
    """Holds the settings of a `Warped` metric, which `start` fits to the training rows."""

    curves: bool = True
    smooth: bool = True
    paired: bool = True
    #: Whether distances and kernel values are float64.
    precise: bool = False
    #: `start` sets the rest: the number of training rows, and the dates that may be paired.
    rows: int = 1
    dates: tuple[int, ...] = ()
    #: The number of terms and categories at the start, which share a distance of about 1.
    entries: int = 1
    takes_codes = True

    def start(self, training: Training) -> "Warped":
        """All terms count alike, and a typical distance is about 1."""
        pieces = fit_pieces(training, self.curves, self.smooth)
        kinds = training.kinds
        dates = tuple(k for k in training.order if kinds[k] == "date" and k not in training.ruled)
        entries = max(1, pieces.measure.absolute + pieces.measure.codes)
        return replace(self, rows=len(training.rows), dates=dates, entries=entries).even(pieces)

    def even(self, pieces: Pieces) -> "Warped":
        """The metric in which all of these terms and categories count alike."""
        share = _SMOOTH_SHARE if self.smooth else 0.0
        size = (1 - share) / self.entries
        slope = np.full(pieces.measure.squared, (share / 2 / self.entries) ** 0.5)
        weight = np.full(pieces.measure.codes, size / 2)
        return Warped(pieces, pieces.rise * size, slope, weight, self)


@dataclass(frozen=True, eq=False)
class Warped(BaseMetric):
    """Embeds rows for a `Mixed` distance: u is each term's curve, and v its standardised value.

    Its parameters are factors on parts of the distance. There is one for each piece, for each term
    or category, and for each smooth term. One more scales all terms, and one all smooth terms.
    """

    pieces: Pieces
    #: How far u rises on each piece, and the slope of each v.
    rise: Array
    slope: Array
    #: Half of what each category adds to the distance between rows that differ in it.
    weight: Array
    made: Warping = Warping()
    #: The factors that those three arrays already include.
    theta: Theta = field(default_factory=dict)

    takes_codes = True

    def parameters(self) -> tuple[Parameter, ...]:
        return self._parameters

    @lazy
    def _parameters(self) -> tuple[Parameter, ...]:
        terms, smooth, codes = self.pieces.measure
        box = 0.0, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR
        pull = _PULL / self.made.rows**_PULL_POWER
        found = (
            Parameter("term", np.ones(terms + codes), *box, pull=pull),
            Parameter("smooth", np.ones(smooth), *box, pull=pull),
            Parameter("all terms", 1.0, *box),
            Parameter("all smooth", 1.0, *box),
            Parameter(
                "piece", np.ones(self.rise.shape), *box, pull=pull * _PIECE_TO_TERM_PULL_RATIO
            ),
        )
        return found if self.made.curves else found[:-1]

    def at(self, theta: Theta) -> "Warped":
        term, smooth, all_terms, all_smooth, piece = (
            theta.get(name, 1.0) / self.theta.get(name, 1.0)
            for name in ("term", "smooth", "all terms", "all smooth", "piece")
        )
        term, terms = all_terms * term, len(self.rise)
        rise = self.rise * piece * term[:terms, None]
        weight = self.weight * term[terms:]
        slope = self.slope * np.sqrt(all_smooth * smooth)
        return type(self)(self.pieces, rise, slope, weight, self.made, theta)

    @property
    def dtype(self) -> type:
        return np.float64 if self.made.precise else np.float32

    def reads(self, feature: int) -> bool:
        return feature in self.pieces.owners

    def suited_to(self, C: float) -> "Warped":
        precise = C > _MAX_C_IN_FLOAT32
        return replace(self, made=replace(self.made, precise=True)) if precise else self

    def distance_factors(self, factor: float, rough: float = 1.0) -> Theta:
        return {"all terms": factor * rough, "all smooth": factor}

    def informed(self, classes: Iterable[tuple[Array, Array]]) -> list[Theta]:
        placed = ((self._placed(X), positive) for X, positive in classes)
        starts = starting_factors(self.pieces, placed)
        return [{"term": factors, "smooth": factors[: len(self.slope)]} for factors in starts]

    @property
    def grows(self) -> bool:
        return self.made.paired and len(np.unique(self.pieces.owners)) > 1

    def grown(self, thetas: Sequence[Theta], missed: Residuals) -> tuple["Warped", list[Theta]]:
        old, made, X = self.pieces, self.made, missed.X
        current = self.at(thetas[0])
        sample = current.embed(X[:: 1 + len(X) // 256])
        shares = self.by_feature(current.typical_parts(sample), X.shape[1])

        def leading(columns: Any) -> list[int]:
            return sorted(columns, key=lambda k: -shares[k])[:_MAX_PAIRED_COLUMNS]

        curved = old.column[(old.part == VALUE) & (old.rise[:, 1] > 0)].tolist()
        numbers = [k for k in curved if k not in made.dates]
        terms = paired_terms(missed, leading(numbers), leading(made.dates))
        known = {frozenset(pair) for pair in old.owners.tolist()}
        terms = [term for term in terms if frozenset(term[:2]) not in known]
        crossed = np.array(crossed_categories(missed, leading(old.coded)), int).reshape(-1, 2)
        kept = old.only(needed_terms([theta["term"] for theta in thetas], len(self.rise)))
        pieces = kept.with_terms(terms, X, missed.share, missed.blur, made.curves, made.smooth)
        metric = made.even(replace(pieces, crossed=crossed))
        return metric, [metric._carried_over(old, theta) for theta in thetas[1:]]

    def _carried_over(self, old: Pieces, theta: Theta) -> Theta:
        """Translate parameters for the ``old`` pieces into parameters for this metric's."""
        # A new term has the index -1, which picks the value that is appended below.
        source = np.array([old.places.get(key, -1) for key in self.pieces.places], int)
        codes = np.arange(self.pieces.measure.codes)
        codes = np.where(codes < old.measure.codes, len(old.column) + codes, -1)
        moved = {"piece": source, "smooth": source[: len(self.slope)], "term": np.r_[source, codes]}
        carried = dict(theta)
        for name in moved.keys() & theta.keys():
            new = np.ones((1, *theta[name].shape[1:]))
            carried[name] = np.concatenate([theta[name], new])[moved[name]]
        return carried

    def following(self, earlier: BaseMetric) -> tuple["Warped", Theta] | None:
        if not isinstance(earlier, Warped):
            return None
        old, new = earlier.pieces, self.pieces
        plain = new.column[new.part == VALUE]
        paired = (old.column != old.partner) & np.isin([old.column, old.partner], plain).all(axis=0)
        kept = paired | np.array([key in new.places for key in old.places], bool)
        # A date's gap to the row's own time is new, unless the earlier search had found it.
        unknown = np.array([key not in old.places for key in new.places], bool)
        gaps = unknown & (new.column != new.partner)
        metric = replace(earlier.made, paired=False).even(old.only(kept).joined(new.only(gaps)))
        return metric, metric._carried_over(old, earlier.theta)

    def pairs(self, Z: Array, names: Sequence[str]) -> dict[str, float]:
        pieces, parts = self.pieces, self.typical_parts(Z)
        terms, smooth, _ = pieces.measure
        found: dict[str, float] = {}
        for k in np.flatnonzero(pieces.owners[:, 0] != pieces.owners[:, 1]).tolist():
            if k < terms + smooth:
                title = pieces.term(k if k < terms else k - terms).title(names)
            else:
                title = " & ".join(names[column] for column in sorted(pieces.owners[k]))
            found[title] = found.get(title, 0.0) + float(parts[k] / (parts.sum() or 1.0))
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))

    def _placed(self, X: Array) -> Array:
        return self.pieces.place(X)

    def _embedded(self, placed: Array) -> Array:
        return embedded(placed, self.rise, self.slope, self.weight).astype(self.dtype, copy=False)

    def embed(self, X: Matrix) -> Array:
        return self._embedded(self._placed(X))

    def embed_new(self, X: Matrix) -> Array:
        return self._embedded(self.pieces.place(as_dense(X), new=True))

    @property
    def code_entries(self) -> slice:
        return slice(self.pieces.measure.absolute + len(self.slope), sum(self.pieces.measure))

    def rounded(self, Z: Array) -> Array:
        terms, smooth, _ = self.pieces.measure
        Z[:, : terms + smooth] = Z[:, : terms + smooth].clip(-6e4, 6e4).astype(np.float16)
        return Z

    def cached(self, X: Array) -> tuple["Warped", Array]:
        return _OnPlaced(*(getattr(self, entry.name) for entry in fields(self))), self._placed(X)

    def targets(self, Z: Matrix) -> Targets:
        return Targets(self.pieces.measure, Z, self.dtype)

    def parts(self, A: Array, B: Array) -> Array:
        """There is a part for each term and category, which `by_feature` credits to columns."""
        terms, smooth, codes = self.pieces.measure
        gaps = (A - B)[..., : terms + smooth + codes]
        gaps[..., :terms] = np.abs(gaps[..., :terms])
        gaps[..., terms : terms + smooth] **= 2
        gaps[..., terms + smooth :] = (gaps[..., terms + smooth :] != 0) * 2 * self.weight
        return gaps

    def weighted_parts(self, A: Array, Z: Array, W: Array) -> Array:
        entries = np.arange(sum(self.pieces.measure))
        return distances.weighted_parts(self.pieces.measure, entries, A[:, entries], Z, W)

    def by_feature(self, parts: Array, features: int) -> Array:
        """Each column of a two-column term gets half, which `pair_correction` then adjusts."""
        owners = self.pieces.owners
        halves = np.full(owners.size, 0.5), (np.arange(owners.size) // 2, owners.ravel())
        return parts @ sparse.csr_array(halves, (len(owners), features))

    def pair_correction(
        self, X: Matrix, reference: Matrix, Z: Array, slopes: Array
    ) -> Array | float:
        """By Shapley's rule, the two columns' shares differ as their separate effects do."""
        owners = self.pieces.owners
        if not len(entries := np.flatnonzero(owners[:, 0] != owners[:, 1])):
            return 0.0
        columns, places = np.unique(owners[entries], return_inverse=True)
        # For each of those columns, copy the reference row with only that column taken from X.
        alone = np.tile(reference, (len(columns), len(X), 1))
        alone[np.arange(len(columns)), :, columns] = X[:, columns].T
        paired = self._paired_terms
        moved = paired.embed(alone.reshape(-1, X.shape[1])).astype(float)
        moved = moved.reshape(len(columns), len(X), -1)
        own = np.flatnonzero(np.diff(paired.pieces.owners))
        first, second = (
            distances.weighted_parts(self.pieces.measure, entries, moved[side, :, own].T, Z, slopes)
            for side in places.reshape(-1, 2).T
        )
        sides = np.eye(X.shape[1])[owners[entries].T]
        return (first - second) @ (sides[0] - sides[1]) / 2

    @lazy
    def _paired_terms(self) -> "Warped":
        """This metric without the terms of single columns, which makes it quicker to embed."""
        kept = self.pieces.column != self.pieces.partner
        slope = self.slope[kept[: len(self.slope)]]
        return replace(self, pieces=self.pieces.only(kept), rise=self.rise[kept], slope=slope)

    def pull_back(self, X: Array, W: Array) -> dict[str, Any]:
        # W is rescaled, so that it cannot overflow in float32.
        size, padded = np.abs(W).max() or 1.0, linalg.padded(len(W))
        padded[: len(W), : len(W)] = (W + W.T) / size
        return {k: size * v for k, v in self.pull_back_halved(X, self.embed(X), padded).items()}

    def pull_back_halved(self, X: Array, Z: Array, W: Array) -> dict[str, Any]:
        """Half of `pull_back`, for a symmetric and padded W. Z holds the rows X, embedded."""
        terms, smooth, codes = self.pieces.measure
        by_entry = distances.gradient(self.pieces.measure, Z, W)
        by_piece = _by_rise(self._placed(X), by_entry, terms) * self.rise
        by_rest = np.einsum("ij,ij->j", by_entry[:, terms:], Z[:, terms:], dtype=float)
        by_term = np.concatenate([by_piece.sum(axis=1), by_rest[smooth + codes :]])
        by_smooth = by_rest[:smooth] / 2
        by_log = {"term": by_term, "smooth": by_smooth, "piece": by_piece}
        by_log |= {"all terms": by_term.sum(), "all smooth": by_smooth.sum()}
        return {name: slope / self.theta.get(name, 1.0) for name, slope in by_log.items()}


class _OnPlaced(Warped):
    """The same metric, for rows that `Pieces.place` has already transformed."""

    def _placed(self, X: Array) -> Array:
        return X
