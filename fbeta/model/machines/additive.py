"""Simple terms that are added to an SVM: monotone curves, and offsets for categories."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fbeta.model.export.graph import Tensor
from fbeta.model.fields import (
    feature_numbers,
    shaped,
)
from fbeta.model.machines.base import Baseline, Machine, Measures
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.linalg import matvec

#: This exceeds any number of levels, so that the codes of two columns fit in one key.
_KEY_BASE = 2**26


@dataclass(frozen=True, eq=False)
class Curves(Machine, kind="curves"):
    """A sum of ramps and of products of two ramps, which is monotone in each of its features.

    A ramp goes from 0 at its start to 1 at its end, which may be the lower of the two.
    """

    #: For each ramp: its feature, its start and end, and its height where the value is missing.
    features: Array
    starts: Array
    ends: Array
    gaps: Array
    #: For each term: the numbers of its two ramps, with -1 for the constant 1, and its coefficient.
    factors: Array
    weights: Array

    stored: ClassVar = {
        "features": feature_numbers("ramps"),
        **dict.fromkeys(("starts", "ends", "gaps"), shaped("f", "ramps")),
        "factors": shaped("i", "terms", 2),
        "weights": shaped("f", "terms"),
    }

    def is_valid(self, features: int) -> bool:
        has_ramps = np.isin(self.factors, range(-1, len(self.starts))).all()
        return bool(len(self.starts) and has_ramps and (self.starts != self.ends).all())

    def _ramps(self, X: Array) -> Array:
        """Return the height of each ramp, and a last column of ones."""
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
        """A product is divided between its two features by their Shapley values."""
        assert baseline.rows is not None
        own, usual = self._ramps(X), self._ramps(baseline.rows).mean(axis=0)
        usual_terms = self.terms(baseline.rows).mean(axis=0)
        found = np.zeros((len(X), len(used)))
        for side, other in self.factors.T, self.factors.T[::-1]:
            with_side = own[:, side] * (own[:, other] + usual[other])
            gain = with_side - usual[side] * own[:, other] - usual_terms
            np.add.at(found.T, self.features[side], (gain * self.weights / 2 * (side >= 0)).T)
        return found, float(usual_terms @ self.weights)

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        x = row[np.r_[self.features, 0]]
        along = ((x - np.r_[self.starts, 0]) / np.r_[self.ends - self.starts, 1]).clip(0, 1)
        ramps = along.replaced(x.test("IsNaN"), np.r_[self.gaps, 1])
        ramps = ramps.op("Max", np.arange(len(self.features) + 1) == len(self.features))
        first, second = (ramps[own] for own in self.factors.T)
        return (first * second * self.weights).sum(keep=True)


def keys_of(X: Array, features: Array | list[int]) -> Array:
    """Combine each row's category codes into one number. An unseen level counts as 0."""
    codes = np.maximum(X[:, features], -1).astype(np.int64) + 1
    return codes @ _KEY_BASE ** np.arange(len(features))


@dataclass(frozen=True, eq=False)
class Levels(Machine, kind="levels"):
    """An offset for each level of a category, or pair of levels of two. Other levels get 0."""

    features: Array
    #: The `keys_of` the levels, in ascending order.
    keys: Array
    offsets: Array

    stored: ClassVar = {
        "features": feature_numbers("columns"),
        "keys": shaped("i", "levels"),
        "offsets": shaped("f", "levels"),
    }

    def is_valid(self, features: int) -> bool:
        return len(self.keys) > 0 and len(self.features) in (1, 2)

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
        key = (
            (codes * float(_KEY_BASE) ** np.arange(len(self.features))).sum(keep=True).to(np.int64)
        )
        return row.like(np.r_[self.offsets, 0])[row.graph.places(key, self.keys.tolist())]
