"""Offsets by level, since a few centres cannot span thousands of merchants or streets.

With r = y - p and h = p (1 - p) at the left-out values, a level's offset goes by
sum(r) / (sum(h) + ridge). A training row gets the same from the rows that may be used to score it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fbeta.data.subjects import Subjects
from fbeta.model.machines import Levels
from fbeta.model.machines.additive import keys_of
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, Task

RIDGES = (0.5, 1.5, 4.0, 12.0, 40.0)
#: Offsets are added while they gain so much in the left-out log-likelihood, at most so often.
_LEAST_GAIN, _MOST_TABLES = 5.0, 6
_STEPS = 3
#: The kernel spans a category of no more levels. Pairs are sought among so many others.
_FEW_LEVELS, _PAIRED = 10, 6

#: Given the training rows' r and h, sums of both.
Summing = Callable[[Array, Array], tuple[Array, Array]]


class Candidate(NamedTuple):
    """A column or a pair of them, and the ``keys`` of its levels that may have an offset."""

    features: list[int]
    keys: Array
    #: For each key; and for each training row, over the rows of its level that may score it.
    by_key: Summing
    by_row: Summing


def candidates(levels: Mapping[int, int]) -> list[list[int]]:
    """The features and pairs of features to try, given each feature's number of levels."""
    many = sorted((k for k in levels if levels[k] > _FEW_LEVELS), key=lambda k: -levels[k])
    return [*([k] for k in many), *map(list, combinations(many[:_PAIRED], 2))]


def _among(
    problem: Task, X: Array, features: list[int], splits: list[Split], subjects: Subjects
) -> Candidate:
    keys, places = np.unique(keys_of(X, features), return_inverse=True)
    allowed = subjects.share(places)
    allowed[places[(X[:, features] < 0).any(axis=1)]] = False
    without_one = replace(subjects, least=subjects.least + 1).share(places)
    # A training row gets an offset only if its level has enough subjects besides its own.
    counts, own = (allowed & without_one)[places], problem.units.numbers(len(X))
    if problem.units.codes is not None and not splits:
        own = np.unique(places * (own.max() + 1) + own, return_inverse=True)[1]

    def others(values: Array) -> Array:
        if not splits:
            return np.bincount(places, values)[places] - np.bincount(own, values)[own]
        sums = np.zeros(len(values))
        for train, held in splits:
            sums[held] = np.bincount(places, values * train)[places[held]]
        return sums

    return Candidate(
        features,
        keys[allowed],
        lambda r, h: (np.bincount(places, r)[allowed], np.bincount(places, h)[allowed]),
        lambda r, h: (others(r) * counts, others(h)),
    )


def candidates_among(problem: Task, coded: Array, subjects: Subjects) -> list[Candidate]:
    """The candidates among the ``coded`` features. ``subjects`` are those of the source's rows."""
    if not len(coded):
        return []
    X, subjects = problem.rows.source[problem.rows.index], subjects.take(problem.rows.index)
    found = candidates({k: int(X[:, k].max()) + 1 for k in coded.tolist()})
    in_time = found and problem.units.periods
    splits = problem.units.splits(problem.y, problem.seed, FOLDS) if in_time else []
    return [_among(problem, X, features, splits, subjects) for features in found]


def _most_promising(tried: list[Candidate], r: Array, h: Array) -> tuple[Candidate, float, Array]:
    """By a Newton step along its left-out offsets. Also its ridge, and those offsets."""
    trials = []
    for candidate in tried:
        above, below = candidate.by_row(r, h)
        shifts = above / np.add.outer(RIDGES, below)
        gains = np.maximum(shifts @ r, 0) ** 2 / (shifts**2 @ h + 1e-12)
        trials.append((gains.max(), candidate, RIDGES[gains.argmax()], shifts[gains.argmax()]))
    return max(trials, key=lambda trial: trial[0])[1:]


def _logistic_fit(
    scores: Array, start: Array, positive: Array, weight: Array
) -> tuple[Array, float]:
    """The coefficients on these rows of scores, and the log-likelihood gained over ``start``."""

    def likelihood(factors: Array) -> float:
        return -inner(weight, np.logaddexp(0, np.where(positive, -1, 1) * (factors @ scores)))

    factors = start
    for _ in range(_STEPS):
        p = expit(factors @ scores)
        curvature = scores * (weight * p * (1 - p)) @ scores.T + np.eye(len(start))
        step = np.linalg.solve(curvature, scores @ (weight * (positive - p)))
        factors = max((factors + step / 2**k for k in range(4)), key=likelihood)
    return factors, likelihood(factors) - likelihood(start)


def offsets(left_out: LeftOut, tried: list[Candidate]) -> tuple[list[Levels], LeftOut]:
    """Return the offsets of the candidates that gain, and the left-out values with them."""
    found = list[Levels]()
    weight, positive = left_out.weight / left_out.weight.mean(), left_out.positive
    slope, intercept = Calibration.of(left_out) if tried else (0.0, 0.0)
    values = left_out.values
    while slope and tried and len(found) < _MOST_TABLES:
        p = expit(slope * values + intercept)
        r, h = weight * (positive - p), weight * p * (1 - p)
        best, ridge, shifts = _most_promising(tried, r, h)
        scores, start = np.array([values, np.ones(len(r)), shifts]), np.array([slope, intercept, 0])
        (slope, intercept, factor), gain = _logistic_fit(scores, start, positive, weight)
        if not (gain > _LEAST_GAIN and min(slope, factor) > 0):
            break
        values, (above, below) = values + factor / slope * shifts, best.by_key(r, h)
        own = (factor / slope * above / (below + ridge)).astype(np.float32).astype(float)
        found.append(Levels(np.array(best.features), best.keys, own))
        tried = [other for other in tried if other.features != best.features]
    return found, replace(left_out, values=values)
