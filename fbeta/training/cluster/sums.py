"""Residuals summed by level, in each part of a table, so that a row can be left out of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array
from fbeta.training.offsets import Candidate


class Sums(NamedTuple):
    """For each pair of a key and a part: its rows, their weight, each class's r, and then its h."""

    features: list[int]
    keys: Array
    parts: Array
    values: Array

    @classmethod
    def of(cls, features: list[int], keys: Array, parts: Array, values: Array) -> "Sums":
        order = np.lexsort((parts, keys))
        keys, parts = keys[order], parts[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(parts, prepend=-1))
        return cls(features, keys[firsts], parts[firsts], np.add.reduceat(values[order], firsts))

    @classmethod
    def added(cls, some: Sequence["Sums"]) -> "Sums":
        _, *columns = zip(*some, strict=True)
        return cls.of(some[0].features, *map(np.concatenate, columns))

    def candidate(self, place: int, own: Array, parts: Array, may: Array) -> Candidate:
        """For a class, and rows with their ``own`` keys. Part i is scored from j if may[i, j]."""
        keys, level = np.unique(self.keys, return_inverse=True)
        rows, weight, *sums = self.values.T
        r, h = (sums[k] * rows.sum() / weight.sum() for k in (place, place + len(sums) // 2))
        allowed = keys > 0
        places = np.minimum(keys.searchsorted(own), len(keys) - 1)

        def others(values: Array) -> Array:
            by_part = sparse.csr_array((values, (level, self.parts)), (len(keys), len(may)))
            return by_part[places].multiply(may[parts]).sum(axis=1)

        known = (keys[places] == own) & (own > 0)
        by_key = np.bincount(level, r)[allowed], np.bincount(level, h)[allowed]
        by_row = others(r) * known, others(h)
        return Candidate(self.features, keys[allowed], lambda *_: by_key, lambda *_: by_row)
