"""A function that never falls, or never rises, with each of some columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.machines.base import Baseline, Machine, Measures, Record, Shelf
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.linalg import matvec
from fbeta.runtime.records import array, expect


@dataclass(frozen=True, eq=False)
class Curves(Machine, kind="curves"):
    """A sum of ramps, and of products of two.

    A ramp goes from 0 at its start to 1 at its end, which may be the lower of the two.
    """

    #: For each ramp: its feature, its start and end, and its height where the value is missing.
    features: Array
    starts: Array
    ends: Array
    gaps: Array
    #: For each term: two ramps, of which the second may be -1 for none; and its coefficient.
    factors: Array
    weights: Array

    def _ramps(self, X: Array) -> Array:
        """And last a column of ones."""
        along = (X[:, self.features] - self.starts) / (self.ends - self.starts)
        return np.c_[np.where(np.isnan(along), self.gaps, along.clip(0, 1)), np.ones(len(X))]

    def terms(self, X: Array) -> Array:
        ramps = self._ramps(X)
        return np.multiply(*(ramps[:, own] for own in self.factors.T), order="C")

    def weighted_terms(self, X: Array) -> Array:
        return self.terms(X) * self.weights

    def values(self, X: Matrix, new: bool = True) -> Array:
        return matvec(self.terms(X), self.weights)

    def times(self, multiples: Array) -> "Curves":
        return replace(self, weights=self.weights * multiples)

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        """A product is divided by Shapley's rule."""
        assert baseline.rows is not None
        own, usual = self._ramps(X), self._ramps(baseline.rows).mean(axis=0)
        both, found = self.terms(baseline.rows).mean(axis=0), np.zeros((len(X), len(used)))
        for side, other in self.factors.T, self.factors.T[::-1]:
            gain = (
                own[:, side] * (own[:, other] + usual[other]) - usual[side] * own[:, other] - both
            )
            np.add.at(found.T, self.features[side], (gain * self.weights / 2 * (side >= 0)).T)
        return found, float(both @ self.weights)

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        x = row[np.r_[self.features, 0]]
        along = ((x - np.r_[self.starts, 0]) / np.r_[self.ends - self.starts, 1]).clip(0, 1)
        ramps = along.replaced(x.test("IsNaN"), np.r_[self.gaps, 1])
        ramps = ramps.op("Max", np.arange(len(self.features) + 1) == len(self.features))
        first, second = (ramps[own] for own in self.factors.T)
        return (first * second * self.weights).sum(keep=True)

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Curves":
        ramps, terms = len(record["features"]), len(record["weights"])
        features, factors = array(record["features"], "i", ramps), record["factors"]
        starts, ends, gaps = (array(record[k], "f", ramps) for k in ("starts", "ends", "gaps"))
        expect(np.isin(features, range(shelf.features)).all() and (starts != ends).all(), "curves")
        expect(ramps and np.isin(array(factors, "i", terms, 2), range(-1, ramps)).all(), "curves")
        return cls(features, starts, ends, gaps, factors, array(record["weights"], "f", terms))


#: No column has so many levels.
_BASE = 2**26


def keys_of(X: Array, features: Array | list[int]) -> Array:
    """One number for each row's codes. Those of unseen or missing levels are all 0."""
    codes = np.maximum(X[:, features], -1).astype(np.int64) + 1
    return codes @ _BASE ** np.arange(len(features))


@dataclass(frozen=True, eq=False)
class Levels(Machine, kind="levels"):
    """A row whose key is none of the ``keys``, which are in order, gets 0."""

    features: Array
    keys: Array
    offsets: Array

    def values(self, X: Matrix, new: bool = True) -> Array:
        keys = keys_of(X, self.features)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.offsets[places], 0.0)

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        found = np.zeros((X.shape[0], len(used)))
        found[:, self.features] = self.values(X)[:, None] / len(self.features)
        return found, 0.0

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        codes = row[self.features].op("Max", -1) + 1
        key = (codes * float(_BASE) ** np.arange(len(self.features))).sum(keep=True).to(np.int64)
        return row.like(np.r_[self.offsets, 0])[row.graph.places(key, self.keys.tolist())]

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Levels":
        features, count = (
            array(record["features"], "i", len(record["features"])),
            len(record["keys"]),
        )
        expect(count and len(features) in (1, 2), "levels")
        expect(np.isin(features, range(shelf.features)).all(), "levels")
        return cls(
            features, array(record["keys"], "i", count), array(record["offsets"], "f", count)
        )
