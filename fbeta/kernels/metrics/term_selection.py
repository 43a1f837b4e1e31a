"""Selecting the learned kernel's terms: their first weights, and which to add or to drop."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from fbeta.kernels.metrics import Residuals
from fbeta.kernels.metrics.terms import PRODUCT, RATIO, SUM, Pieces, Term
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

#: A term is cut into this number of bins for its chi-squared test against the labels.
_CHI2_BINS = 8
#: A candidate term is cut into this number of bins to find its best interval.
_BINS = 64
_MAX_NEW_TERMS = 6
#: The gain, in twice the log-likelihood, that a new term needs on a large table.
_MIN_GAIN = 9.0
_ROWS_THAT_DOUBLE_MIN_GAIN = 500
#: Two columns whose spreads are within this ratio are taken to have the same unit.
_SAME_UNIT_RATIO = 5.0
#: No term is dropped from a metric that has only this number.
_MIN_KEPT_TERMS = 48
_MAX_DROPPED_WEIGHT_SHARE = 0.05


def _least_gain(missed: Residuals) -> float:
    """The gain that a new term needs. With few rows, the search cannot undo a false one."""
    return _MIN_GAIN * (1 + _ROWS_THAT_DOUBLE_MIN_GAIN / len(missed.X))


def _candidates(X: Array, numbers: Sequence[int], dates: Sequence[int]) -> Iterator[Term]:
    """The two-column terms. Columns are sorted by their means, so their order changes nothing."""
    known = {k: X[~np.isnan(X[:, k]), k] for k in (*numbers, *dates)}
    rising = sorted((k for k, x in known.items() if len(x)), key=lambda k: known[k].mean())
    for a, b in combinations([k for k in rising if k in dates], 2):
        yield Term(b, a, SUM, -1.0)
    varied = {k: known[k] for k in rising if k in numbers and np.ptp(known[k])}
    spread = {k: np.abs(x - x.mean()).mean() for k, x in varied.items()}
    size = {k: known[k].mean() for k in spread if known[k].min() >= 0}
    for a, b in combinations(spread, 2):
        ratio = spread[a] / spread[b]
        # If two columns have the same unit, their plain difference has a meaning.
        factor = 1.0 if 1 / _SAME_UNIT_RATIO < ratio < _SAME_UNIT_RATIO else ratio
        yield from (Term(b, a, SUM, -1 / factor), Term(a, b, SUM, factor))
        if a in size and b in size:
            yield from (Term(a, b, RATIO, size[a] / size[b]), Term(a, b, PRODUCT))


@jit
def _fill_bins(values: Array, edges: Array, bins: Array) -> None:
    """A binary search without branches. A missing value falls into the last bin."""
    for i in range(len(values)):
        place = np.uint64(0)
        for half in (32, 16, 8, 4, 2, 1):
            place += np.uint64(half * (not values[i] <= edges[place + np.uint64(half - 1)]))
        bins[i] = place


@jit
def _best_interval(
    bins: Array, slope: Array, curvature: Array, G: Array, H: Array
) -> tuple[float, int, int, int]:
    """The gain, the class and the two ends of one term's best interval of bins.

    G and H are workspace for the cumulative slope and curvature, as in gradient boosting.
    """
    best = (0.0, 0, 0, 0)
    for c in range(len(slope)):
        for b in range(_BINS + 1):
            G[b] = H[b] = 0.0
        for i in range(len(bins)):
            G[bins[i] + 1] += slope[c, i]
            H[bins[i] + 1] += curvature[c, i]
        for b in range(_BINS):
            G[b + 1] += G[b]
            H[b + 1] += H[b]
        for low in range(_BINS):
            for high in range(low + 1, _BINS + 1):
                gain = (G[high] - G[low]) ** 2 / (H[high] - H[low] + 2)
                if gain > best[0]:
                    best = (gain, c, low, high)
    return best


def _binned(terms: Sequence[Term], missed: Residuals) -> Array:
    """Each row's bin for each term. The bins are narrow where the SVM is unsure."""
    X = np.asfortranarray(missed.X, float)
    mass = np.cumsum(missed.curvature.sum(axis=0))
    count = 8 * _BINS
    sampled = mass.searchsorted((np.arange(count) + 0.5) / count * mass[-1])
    bins = np.empty((len(terms), len(X)), np.uint8)
    for term, its_bins in zip(terms, bins, strict=True):
        values = term.of(X)
        sample = np.sort(values[sampled])
        edges = sample[np.arange(1, _BINS) * np.count_nonzero(~np.isnan(sample)) // _BINS]
        _fill_bins(values, edges, its_bins)
    return bins


def _kind(term: Term) -> tuple[set[int], bool]:
    return {term.column, term.partner}, term.part == SUM


def paired_terms(missed: Residuals, numbers: Sequence[int], dates: Sequence[int]) -> list[Term]:
    """Choose the best few two-column terms. A pair of columns gets at most one sum and one other.

    A term's gain is what a tree would gain by setting one interval of it apart. The fit of that
    interval is then subtracted from the residuals, so the next term has to find something else.
    """
    terms = list(_candidates(np.asfortranarray(missed.X, float), numbers, dates))
    bins = _binned(terms, missed)
    slope = missed.slope.copy()
    G, H = np.empty((2, _BINS + 1))
    chosen: list[Term] = []
    while terms and len(chosen) < _MAX_NEW_TERMS:
        found = np.array([_best_interval(row, slope, missed.curvature, G, H) for row in bins])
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
    """Sum the products of residuals over all pairs of rows that have the same key.

    Returns that sum, the number of pairs, and the sum's variance if residuals are independent.
    """
    levels = np.unique(keys, return_inverse=True)[1]

    def over_pairs(by_class: Array) -> float:
        return sum(np.square(np.bincount(levels, r)).sum() - r @ r for r in by_class)

    sizes = np.bincount(levels)
    return np.array([over_pairs(slope), sizes @ (sizes - 1.0), 2 * over_pairs(slope**2)])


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
    ranked = sorted(gains, key=gains.__getitem__, reverse=True)[:_MAX_NEW_TERMS]
    return [pair for pair in ranked if gains[pair] > _least_gain(missed)]


def _chi_squared(bins: Array, positive: Array) -> Array:
    """For each column of bins: Pearson's statistic on the labels, and its degrees of freedom."""
    rate = positive.mean()
    if not (0 < rate < 1 and bins.size):
        return np.zeros((2, bins.shape[1]))
    # Number the bins of all columns in turn, so that they can be counted at once.
    sizes = bins.max(axis=0) + 1
    cells = (bins + (np.cumsum(sizes) - sizes)).ravel()
    counts = np.bincount(cells)
    deviations = np.bincount(cells, np.repeat(positive - rate, len(sizes)))
    parts = deviations**2 / (np.maximum(counts, 1) * rate * (1 - rate))
    column = np.repeat(np.arange(len(sizes)), sizes)
    return np.array([np.bincount(column, parts), np.bincount(column, counts > 0) - 1])


def starting_factors(pieces: Pieces, classes: Iterable[tuple[Array, Array]]) -> list[Array]:
    """A factor for each term and category, given each class's placed rows and their labels.

    It is 1 + max(0, chi² - dof) / sqrt(2 dof), divided by the mean of all. Very many useless terms
    would still drown a useful one, so a wide table also gets a start from the significant terms.
    """
    terms, smooth, codes = pieces.measure
    pieces_used = np.count_nonzero(pieces.rise, axis=1)
    found, rows = np.zeros((2, terms + codes)), 0
    for placed, positive in classes:
        bins = np.minimum(placed[:, :terms] * (_CHI2_BINS / pieces_used), _CHI2_BINS - 1)
        levels, rows = placed[:, terms + smooth :] - pieces.first_level, len(placed)
        found += _chi_squared(np.hstack([bins, levels]).astype(np.int64), positive)
    chi2, dof = found[0], np.maximum(found[1], 1)
    # The cap leaves weight for the columns that only matter together with others.
    starts = [1 + np.clip((chi2 - dof) / np.sqrt(2 * dof), 0, len(chi2) / 4)]
    if terms > max(_MIN_KEPT_TERMS, rows / 10):
        significant = chdtrc(dof, chi2) < 0.01 / terms  # Bonferroni's correction.
        starts.append(starts[0] * np.where(significant | ~significant.any(), 1, terms**-2.0))
    return [factors * len(factors) / (factors.sum() or 1) for factors in starts]


def needed_terms(folds: Sequence[Array], terms: int) -> Array:
    """A mask of the terms, without those whose factors are negligible in all of the ``folds``."""
    shares = np.max([factors / factors.sum() for factors in folds], axis=0)[:terms]
    least = np.argsort(shares, kind="stable")[: max(0, terms - _MIN_KEPT_TERMS)]
    return ~np.isin(np.arange(terms), least[np.cumsum(shares[least]) < _MAX_DROPPED_WEIGHT_SHARE])
