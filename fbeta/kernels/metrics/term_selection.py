"""Finding the terms of two columns that a kernel has missed, from what it gets wrong."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from fbeta.kernels.base import TUNING
from fbeta.kernels.metrics import Residuals
from fbeta.kernels.metrics.terms import PRODUCT, RATIO, SUM, Pieces, Term
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

_BINS = 64
#: The bins' edges come from so many rows.
_SAMPLED = 512


def _least_gain(missed: Residuals) -> float:
    """A false term costs the more, the fewer rows there are to unlearn it."""
    return TUNING.pair_gain * (1 + TUNING.few_rows / len(missed.X))


def _candidates(X: Array, numbers: Sequence[int], dates: Sequence[int]) -> Iterator[Term]:
    """In the order of the columns' means, so that their places decide nothing."""
    known = {k: X[~np.isnan(X[:, k]), k] for k in (*numbers, *dates)}
    rising = sorted((k for k, x in known.items() if len(x)), key=lambda k: known[k].mean())
    yield from (
        Term(b, a, SUM, -1.0) for a, b in combinations([k for k in rising if k in dates], 2)
    )
    varied = {k: known[k] for k in rising if k in numbers and np.ptp(known[k])}
    spread = {k: np.abs(x - x.mean()).mean() for k, x in varied.items()}
    size = {k: known[k].mean() for k in spread if known[k].min() >= 0}
    for a, b in combinations(spread, 2):
        ratio = spread[a] / spread[b]
        # Columns of like spread may have one unit, and then their plain difference has a meaning.
        factor = 1.0 if 1 / TUNING.like_spread < ratio < TUNING.like_spread else ratio
        yield from (Term(b, a, SUM, -1 / factor), Term(a, b, SUM, factor))
        if a in size and b in size:
            yield from (Term(a, b, RATIO, size[a] / size[b]), Term(a, b, PRODUCT))


@jit
def _binned(values: Array, edges: Array) -> Array:
    """A missing value falls into the last bin."""
    bins = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        place = np.uint64(0)
        for half in (32, 16, 8, 4, 2, 1):  # A binary search without branches.
            place += np.uint64(half * (not values[i] <= edges[place + np.uint64(half - 1)]))
        bins[i] = place
    return bins


@jit
def _best_intervals(bins: Array, slope: Array, curvature: Array) -> Array:
    """For each term, the gain, class and two ends of its best run of bins."""
    found = np.zeros((len(bins), 4))
    for k in range(len(bins)):
        for c in range(len(slope)):
            G, H = np.zeros(_BINS + 1), np.zeros(_BINS + 1)
            for i in range(bins.shape[1]):
                G[bins[k, i] + 1] += slope[c, i]
                H[bins[k, i] + 1] += curvature[c, i]
            for b in range(_BINS):
                G[b + 1], H[b + 1] = G[b + 1] + G[b], H[b + 1] + H[b]
            for low in range(_BINS):
                for high in range(low + 1, _BINS + 1):
                    gain = (G[high] - G[low]) ** 2 / (H[high] - H[low] + 2)
                    if gain > found[k, 0]:
                        found[k, 0], found[k, 1], found[k, 2], found[k, 3] = gain, c, low, high
    return found


def _uncertain_rows(missed: Residuals) -> Array:
    """A sample by curvature, so that bins are narrow where the machine is unsure."""
    mass = np.cumsum(missed.curvature.sum(axis=0))
    return mass.searchsorted((np.arange(_SAMPLED) + 0.5) / _SAMPLED * mass[-1])


def _bins(values: Array, sampled: Array) -> Array:
    sample = np.sort(values[sampled])
    edges = sample[np.arange(1, _BINS) * np.count_nonzero(~np.isnan(sample)) // _BINS]
    return _binned(np.ascontiguousarray(values), edges)


def _kind(term: Term) -> tuple[set[int], bool]:
    return {term.column, term.partner}, term.part == SUM


def paired_terms(missed: Residuals, numbers: Sequence[int], dates: Sequence[int]) -> list[Term]:
    """The best few terms of two of these columns, for a pair at most one sum and one other.

    A term gains what a tree would by setting one interval of it apart. That much is then taken
    from the residuals, so that the next term has to find something else.
    """
    X = np.asfortranarray(missed.X, float)
    terms = list(_candidates(X, numbers, dates))
    slope = missed.slope.copy()
    chosen = list[Term]()
    sampled = _uncertain_rows(missed)
    bins = np.array([_bins(term.of(X), sampled) for term in terms], np.uint8).reshape(
        len(terms), len(X)
    )
    while terms and len(chosen) < TUNING.most_pairs:
        found = _best_intervals(bins, slope, missed.curvature)
        gain, c, low, high = found[best := found[:, 0].argmax()]
        if gain < _least_gain(missed):
            break
        inside = (bins[best] >= low) & (bins[best] < high)
        c = int(c)
        curvature = missed.curvature[c, inside]
        slope[c, inside] -= curvature * slope[c, inside].sum() / (curvature.sum() + 2)
        chosen.append(terms[best])
        others = np.array([_kind(term) != _kind(terms[best]) for term in terms])
        left = np.flatnonzero(others & (found[:, 0] >= _least_gain(missed)))
        terms, bins = [terms[k] for k in left], bins[left]
    return chosen


def _agreement(keys: Array, slope: Array) -> Array:
    """Over pairs of rows with one key: the sums of their residuals' products, sizes and squares."""
    levels = np.unique(keys, return_inverse=True)[1]
    powers = slope, slope**2
    sums = [sum(np.square(np.bincount(levels, r)).sum() - r @ r for r in power) for power in powers]
    sizes = np.bincount(levels)
    return np.array([sums[0], sizes @ (sizes - 1.0), 2 * sums[1]])


def crossed_categories(missed: Residuals, columns: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of categories on which residuals agree more than on either alone."""
    codes = {k: missed.X[:, k].astype(np.int64) for k in columns}
    alone = {k: _agreement(keys, missed.slope) for k, keys in codes.items()}
    gains = {}
    for a, b in combinations(codes, 2):
        total, pairs, variance = _agreement(codes[a] * 2**31 + codes[b], missed.slope)
        usual = max(0, *(alone[k][0] / max(alone[k][1], 1) for k in (a, b)))
        if (excess := total - pairs * usual) > 0:
            gains[a, b] = excess**2 / max(variance, 1e-12)
    ranked = sorted(gains, key=gains.__getitem__, reverse=True)[: TUNING.most_pairs]
    return [pair for pair in ranked if gains[pair] > _least_gain(missed)]


#: The number of bins in which a term is compared with the labels.
_CHI2_BINS = 8
#: Beyond this number of terms, the least are dropped while their share of the weight is small.
_KEPT_TERMS, _NEGLIGIBLE = 48, 0.05


@jit
def _chi_squared(bins: Array, positive: Array) -> Array:
    """For each column of bins: Pearson's statistic on the labels, and its degrees of freedom."""
    found, share = np.zeros((2, bins.shape[1])), positive.mean()
    for k in range(bins.shape[1] if 0 < share < 1 else 0):
        counts = np.zeros((bins[:, k].max() + 1, 2))
        for i in range(len(bins)):
            counts[bins[i, k], 0] += 1
            counts[bins[i, k], 1] += positive[i] - share
        for rows, deviation in counts:
            found[0, k] += deviation**2 / (max(rows, 1) * share * (1 - share))
            found[1, k] += rows > 0
        found[1, k] -= 1
    return found


def starting_factors(pieces: Pieces, classes: Iterable[tuple[Array, Array]]) -> list[Array]:
    """A factor for each term and category, given each class's placed rows and their labels.

    It is 1 + max(0, chi² - dof) / sqrt(2 dof), over the mean of all. Very many useless terms would
    still drown a useful one, so there a second start has only the clearly significant terms.
    """
    terms, smooth, codes = pieces.measure
    used, found, rows = np.count_nonzero(pieces.rise, axis=1), np.zeros((2, terms + codes)), 0
    for placed, positive in classes:
        bins = np.minimum(placed[:, :terms] * (_CHI2_BINS / used), _CHI2_BINS - 1)
        levels, rows = placed[:, terms + smooth :] - pieces.first_level, len(placed)
        found += _chi_squared(np.hstack([bins, levels]).astype(np.int64), positive)
    chi2, dof = found[0], np.maximum(found[1], 1)
    # The cap leaves weight for the columns that only matter together with others.
    starts = [1 + np.clip((chi2 - dof) / np.sqrt(2 * dof), 0, len(chi2) / 4)]
    if terms > max(_KEPT_TERMS, rows / 10):
        significant = chdtrc(dof, chi2) < 0.01 / terms  # Bonferroni's correction.
        starts.append(starts[0] * np.where(significant | ~significant.any(), 1, terms**-2.0))
    return [factors * len(factors) / (factors.sum() or 1) for factors in starts]


def needed_terms(folds: Sequence[Array], terms: int) -> Array:
    """A mask of the terms, without those whose factors are negligible in all of the ``folds``."""
    shares = np.max([factors / factors.sum() for factors in folds], axis=0)[:terms]
    least = np.argsort(shares, kind="stable")[: max(0, terms - _KEPT_TERMS)]
    return ~np.isin(np.arange(terms), least[np.cumsum(shares[least]) < _NEGLIGIBLE])
