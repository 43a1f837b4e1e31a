"""When to sample at random, and what the samples say of the total number of positives.

Suppose that M positives are unread, and a round draws a share f of the unread rows at random. For
0 < r < 1, its count k of positives has E[r^k] <= (1 - f (1 - r))^M (Hoeffding 1963, theorem 4). So
the product of r^k / (1 - f (1 - r))^M over the random rounds is a supermartingale, whatever was
read between them. By Ville's inequality, the chance that it ever reaches 1 / (1 - confidence) is at
most 1 - confidence, and a total for which it does is rejected. This is a confidence sequence, as in
Waudby-Smith and Ramdas (2020).
"""

from bisect import bisect_left

import numpy as np
from scipy.special import logsumexp

from fbeta.runtime.arrays import Array

#: The product grows fastest if r times M positives are really unread, so several r are averaged.
_RATIOS = np.array([[0.05], [0.2], [0.5]])
#: Ranking is dry if it yields positives at a rate that would add under this share to those found.
_DRY_GAIN = 0.1


def is_dry(read: Array, hits: Array, found: int, unread: int) -> bool:
    """Whether the latest ranked rounds, which ``read`` rows and had ``hits``, found too few."""
    # The test uses the fewest latest rounds in which that rate would give one positive.
    allowed = np.cumsum(read[::-1]) * _DRY_GAIN * found / unread
    return bool((np.cumsum(hits[::-1]) <= allowed)[allowed >= 1][:1].any())


def largest_total(
    shares: Array, hits: Array, before: Array, totals: range, confidence: float
) -> int:
    """An upper bound on the number of positives, among the ``totals`` that are possible.

    Each random round drew a share of the unread rows, and had ``hits`` positives. ``before`` is the
    number of positives that had been found until then.
    """
    slopes = -np.log1p(-shares * (1 - _RATIOS))

    def is_rejected(total: int) -> bool:
        logs = np.cumsum(hits * np.log(_RATIOS) + (total - before) * slopes, axis=1)
        return bool((logsumexp(logs, axis=0) >= np.log(len(_RATIOS) / (1 - confidence))).any())

    return totals[bisect_left(totals, True, lo=1, key=is_rejected) - 1]
