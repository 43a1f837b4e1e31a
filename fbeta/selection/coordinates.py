"""The learned kernel's hyperparameters as one vector of logarithms."""

import math

import numpy as np

from fbeta.kernels.basis import Basis
from fbeta.kernels.learned import Metric
from fbeta.runtime.arrays import Array

#: For each block of coordinates: its pace, and how hard it is pulled to 0 on few and on many rows.
_BLOCKS = {
    "term": (1.0, 1.5, 0.6),
    "piece": (1.0, 6.0, 2.0),
    "smooth": (0.5, 3.0, 2.4),
    "all terms": (0.7, 0.0, 0.0),
    "all smooth": (0.35, 0.0, 0.0),
    "C": (0.7, 0.0, 0.0),
    "alpha": (0.7, 0.0, 0.0),
}
#: The smooth terms' share of a typical distance at the start, on few and on many rows.
_SMOOTH_SHARE = (0.7, 0.3)
_FEW_ROWS, _MANY_ROWS = 600, 1500
#: Within these limits the kernel matrix stays definite in float32.
_LIMITS = {"C": (-4.0, 6.0), "alpha": (-2.0, 4.0)}
_REACH = 10.0


def by_size(rows: int, few: float, many: float) -> float:
    """A setting that goes from its value for few rows to that for many."""
    return float(np.interp(rows, (_FEW_ROWS, _MANY_ROWS), (few, many)))


class Coordinates:
    """A piece's rise is its base times exp(all terms' + its term's + its own coordinate).

    At the start all terms count alike, and a typical distance is about 1. ``C`` is where C
    starts, or where it stays if it is ``fixed``.
    """

    def __init__(self, basis: Basis, rows: int, rare: float, C: float, fixed: bool) -> None:
        self.basis, (terms, smooth, codes) = basis, basis.measure
        sizes = [terms + codes, basis.rise.size, smooth, 1, 1, 1, 1]
        ends = np.cumsum(sizes)
        self.at = {name: slice(e - n, e) for name, n, e in zip(_BLOCKS, sizes, ends, strict=True)}
        self.blocks = np.repeat(np.arange(len(sizes)), sizes)
        self.pace = np.repeat([pace for pace, *_ in _BLOCKS.values()], sizes)
        # The fewer rows the rarer class has, the more of what they suggest is noise.
        self.pull = np.repeat([by_size(rows, *own) / rare for _, *own in _BLOCKS.values()], sizes)
        share, count = by_size(rows, *_SMOOTH_SHARE), max(1, terms + codes)
        self.size, self.slope = (1 - share) / count, math.sqrt(share / 2 / count)
        limits = _LIMITS | ({"C": (math.log(C),) * 2} if fixed else {})
        ranges = np.repeat([limits.get(name, (-_REACH, _REACH)) for name in _BLOCKS], sizes, axis=0)
        self.low, self.high = ranges.T / self.pace
        start = np.r_[np.zeros(ends[-1] - 2), math.log(C), 1.0]
        self.start = np.clip(start / self.pace, self.low, self.high)

    def narrowed(self, factor: float) -> Array:
        """The start, with every column stretched by the factor."""
        u = self.start.copy()
        for name in ("all terms", "all smooth"):
            u[self.at[name]] += math.log(factor) / _BLOCKS[name][0]
        return u

    def unpacked(self, u: Array) -> tuple[Metric, float, float]:
        """The metric, C and alpha."""
        factors, terms = np.exp(u * self.pace), len(self.basis.rise)
        term, piece, smooth, all_terms, all_smooth, C, alpha = (
            factors[part] for part in self.at.values()
        )
        size = self.size * all_terms * term
        rise = self.basis.rise * piece.reshape(self.basis.rise.shape) * size[:terms, None]
        metric = Metric(self.basis, rise, self.slope * all_smooth * smooth, size[terms:] / 2)
        return metric, float(C[0]), float(alpha[0])

    def gradient(
        self, u: Array, by_metric: tuple[Array, Array, Array], by_C: float, by_alpha: float
    ) -> Array:
        """From derivatives by the logarithms of what is `unpacked`, with the pulls added."""
        by_rise, by_slope, by_weight = by_metric
        by_term = np.concatenate([by_rise.sum(axis=1), by_weight])
        single = [by_term.sum(), by_slope.sum(), by_C, by_alpha]
        slopes = np.concatenate([by_term, by_rise.ravel(), by_slope, single])
        return (slopes + self.pull * self.pace * u) * self.pace
