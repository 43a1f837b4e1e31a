"""An offset to the score for each level of a category, such as a merchant or a street.

A few centres cannot span thousands of levels. With the residual r = y - p and the curvature
h = p (1 - p) at the left-out values, a level's offset is proportional to sum(r) / (sum(h) + ridge).
A training row's left-out offset takes those sums over the rows that may be used to score it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fbeta.data.subjects import Subjects
from fbeta.kernels.metrics.terms import FEW_LEVELS
from fbeta.model.machines import Levels
from fbeta.model.machines.additive import keys_of
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.units import Split
from fbeta.selection.validation import FOLDS, Task

#: Levels may differ little or greatly, so each table takes the ridge that gains most.
_RIDGES = (0.5, 1.5, 4.0, 12.0, 40.0)
#: Tables of offsets are added for as long as each gains this much in the left-out log-likelihood.
_MIN_LOG_LIKELIHOOD_GAIN = 5.0
_MAX_TABLES = 6
_NEWTON_STEPS = 3
#: Pairs are formed among this many columns, which bounds their number. Monotone rules share it.
MAX_PAIRED_COLUMNS = 6

#: A function from the training rows' r and h to sums of both.
Summing = Callable[[Array, Array], tuple[Array, Array]]


class Candidate(NamedTuple):
    """A column or a pair of them, and the ``keys`` of its levels that may have an offset."""

    features: list[int]
    keys: Array
    by_key: Summing
    #: For each training row, the sums over the rows of its level that may score it.
    by_row: Summing


def candidates(levels: Mapping[int, int]) -> list[list[int]]:
    """Return the features and pairs of features to try, given each feature's number of levels."""
    many = sorted((k for k in levels if levels[k] > FEW_LEVELS), key=lambda k: -levels[k])
    return [*([k] for k in many), *map(list, combinations(many[:MAX_PAIRED_COLUMNS], 2))]


def _candidate(
    problem: Task, X: Array, features: list[int], splits: list[Split], subjects: Subjects
) -> Candidate:
    keys, places = np.unique(keys_of(X, features), return_inverse=True)
    allowed = subjects.share(places)
    allowed[places[(X[:, features] < 0).any(axis=1)]] = False
    without_one = replace(subjects, least=subjects.least + 1).share(places)
    # A training row gets an offset only if its level has enough subjects besides its own.
    has_offset, own = (allowed & without_one)[places], problem.units.numbers(len(X))
    if problem.units.codes is not None and not splits:
        own = np.unique(places * (own.max() + 1) + own, return_inverse=True)[1]

    def sums_of_others(values: Array) -> Array:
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
        lambda r, h: (sums_of_others(r) * has_offset, sums_of_others(h)),
    )


def candidates_among(problem: Task, coded: Array, subjects: Subjects) -> list[Candidate]:
    """Return the candidates among the ``coded`` features. ``subjects`` cover the whole source."""
    if not len(coded):
        return []
    X, subjects = problem.rows.source[problem.rows.index], subjects.take(problem.rows.index)
    found = candidates({k: int(X[:, k].max()) + 1 for k in coded.tolist()})
    in_time = found and problem.units.periods
    splits = problem.units.splits(problem.y, problem.seed, FOLDS) if in_time else []
    return [_candidate(problem, X, features, splits, subjects) for features in found]


def _most_promising(tried: list[Candidate], r: Array, h: Array) -> tuple[Candidate, float, Array]:
    """Return the candidate that gains most in a Newton step, its ridge and left-out offsets."""
    trials = []
    for candidate in tried:
        r_sums, h_sums = candidate.by_row(r, h)
        shifts = r_sums / np.add.outer(_RIDGES, h_sums)
        gains = np.maximum(shifts @ r, 0) ** 2 / (shifts**2 @ h + 1e-12)
        trials.append((gains.max(), candidate, _RIDGES[gains.argmax()], shifts[gains.argmax()]))
    return max(trials, key=lambda trial: trial[0])[1:]


def _logistic_fit(
    scores: Array, start: Array, positive: Array, weight: Array
) -> tuple[Array, float]:
    """Fit a factor to each row of ``scores``. Also return the log-likelihood that they gain."""

    def likelihood(factors: Array) -> float:
        return -inner(weight, np.logaddexp(0, np.where(positive, -1, 1) * (factors @ scores)))

    factors = start
    for _ in range(_NEWTON_STEPS):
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
    while slope and tried and len(found) < _MAX_TABLES:
        p = expit(slope * values + intercept)
        r, h = weight * (positive - p), weight * p * (1 - p)
        best, ridge, shifts = _most_promising(tried, r, h)
        scores, start = np.array([values, np.ones(len(r)), shifts]), np.array([slope, intercept, 0])
        (slope, intercept, factor), gain = _logistic_fit(scores, start, positive, weight)
        if not (gain > _MIN_LOG_LIKELIHOOD_GAIN and min(slope, factor) > 0):
            break
        values, (r_sums, h_sums) = values + factor / slope * shifts, best.by_key(r, h)
        own = (factor / slope * r_sums / (h_sums + ridge)).astype(np.float32).astype(float)
        found.append(Levels(np.array(best.features), best.keys, own))
        tried = [other for other in tried if other.features != best.features]
    return found, replace(left_out, values=values)
