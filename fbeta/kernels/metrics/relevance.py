"""How much each term counts when the search starts, and which terms it can do without."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import chdtrc

from fbeta.kernels.metrics.pieces import Pieces
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import jit

#: The number of bins in which a term is compared with the labels.
_BINS = 8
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
        bins = np.minimum(placed[:, :terms] * (_BINS / used), _BINS - 1)
        levels, rows = placed[:, terms + smooth :] - pieces.first_level, len(placed)
        found += _chi_squared(np.hstack([bins, levels]).astype(np.int64), positive)
    chi2, dof = found[0], np.maximum(found[1], 1)
    # The cap leaves weight for the columns that only matter together with others.
    starts = [1 + np.clip((chi2 - dof) / np.sqrt(2 * dof), 0, len(chi2) / 4)]
    if terms > max(_KEPT_TERMS, rows / 10):
        significant = chdtrc(dof, chi2) < 0.01 / terms  # Bonferroni's correction.
        starts.append(starts[0] * np.where(significant | ~significant.any(), 1, terms**-2.0))
    return [factors * len(factors) / (factors.sum() or 1) for factors in starts]


def needed(folds: Sequence[Array], terms: int) -> Array:
    """A mask of the terms, without those whose factors are negligible in all of the ``folds``."""
    shares = np.max([factors / factors.sum() for factors in folds], axis=0)[:terms]
    least = np.argsort(shares, kind="stable")[: max(0, terms - _KEPT_TERMS)]
    return ~np.isin(np.arange(terms), least[np.cumsum(shares[least]) < _NEGLIGIBLE])
