"""Offsets by level, since a few centres cannot span thousands of merchants or streets.

With r = y - p and h = p (1 - p) at the left-out values, a level's offset goes by
sum(r) / (sum(h) + ridge). A training row gets the same from the rows that may be used to score it.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fbeta.estimates.resampling import FOLDS
from fbeta.predict.calibration import Calibration
from fbeta.predict.left_out import LeftOut
from fbeta.predict.machines import Levels
from fbeta.predict.machines.levels import keys_of
from fbeta.runtime.arrays import Array
from fbeta.runtime.linalg import inner
from fbeta.svm.problem import BinaryProblem
from fbeta.units.units import Split

RIDGES = (0.5, 1.5, 4.0, 12.0, 40.0)
#: Offsets are added while they gain so much in the left-out log-likelihood, at most so often.
_LEAST_GAIN, _MOST_TABLES = 5.0, 6
_STEPS = 3
#: The kernel spans a category of no more levels. Pairs are sought among so many others.
_FEW_LEVELS, _PAIRED = 10, 6


class _Table(NamedTuple):
    features: list[int]
    keys: Array
    #: Each row's place among the keys, and whether that level may have an offset.
    places: Array
    allowed: Array
    #: For each row, whether its level would have one without it.
    counts: Array
    #: For each row, the sum of some values over the rows of its level that may score it.
    others: Callable[[Array], Array]


def _table(problem: BinaryProblem, X: Array, features: list[int], splits: list[Split]) -> _Table:
    keys, places = np.unique(keys_of(X, features), return_inverse=True)
    allowed = problem.subjects.share(places)
    allowed[places[(X[:, features] < 0).any(axis=1)]] = False
    without_one = replace(problem.subjects, least=problem.subjects.least + 1).share(places)
    own = problem.units.numbers(len(X))
    if problem.units.codes is not None and not splits:
        own = np.unique(places * (own.max() + 1) + own, return_inverse=True)[1]

    def others(values: Array) -> Array:
        if not splits:
            return np.bincount(places, values)[places] - np.bincount(own, values)[own]
        sums = np.zeros(len(values))
        for train, held in splits:
            sums[held] = np.bincount(places, values * train)[places[held]]
        return sums

    return _Table(features, keys, places, allowed, (allowed & without_one)[places], others)


def _candidates(problem: BinaryProblem, coded: Array) -> list[_Table]:
    X = problem.rows.source[problem.rows.index]
    many = sorted(
        (k for k in coded.tolist() if X[:, k].max() >= _FEW_LEVELS), key=lambda k: -X[:, k].max()
    )
    in_time = many and problem.units.periods
    splits = problem.units.splits(problem.y, problem.seed, FOLDS) if in_time else []
    pairs = map(list, combinations(many[:_PAIRED], 2))
    return [_table(problem, X, features, splits) for features in (*([k] for k in many), *pairs)]


def _most_promising(tables: list[_Table], r: Array, h: Array) -> tuple[_Table, float, Array]:
    """By a Newton step along its left-out offsets. Also its ridge, and those offsets."""
    trials = []
    for table in tables:
        shifts = table.others(r) * table.counts / np.add.outer(RIDGES, table.others(h))
        gains = np.maximum(shifts @ r, 0) ** 2 / (shifts**2 @ h + 1e-12)
        trials.append((gains.max(), table, RIDGES[gains.argmax()], shifts[gains.argmax()]))
    return max(trials, key=lambda trial: trial[0])[1:]


def _mixed(scores: Array, start: Array, positive: Array, weight: Array) -> tuple[Array, float]:
    """The factors of a logistic regression on these rows of scores, and its log-likelihood."""

    def likelihood(factors: Array) -> float:
        return -inner(weight, np.logaddexp(0, np.where(positive, -1, 1) * (factors @ scores)))

    factors = start
    for _ in range(_STEPS):
        p = expit(factors @ scores)
        curvature = scores * (weight * p * (1 - p)) @ scores.T + np.eye(len(start))
        factors = factors + np.linalg.solve(curvature, scores @ (weight * (positive - p)))
    return factors, likelihood(factors) - likelihood(start)


def offsets(
    problem: BinaryProblem, left_out: LeftOut, coded: Array
) -> tuple[list[Levels], LeftOut]:
    """For the ``coded`` features, and the left-out values with them."""
    tables, found = _candidates(problem, coded) if len(coded) else [], list[Levels]()
    weight, positive = left_out.weight / left_out.weight.mean(), left_out.positive
    slope, intercept = Calibration.of(left_out) if tables else (0.0, 0.0)
    values = left_out.values
    while slope and tables and len(found) < _MOST_TABLES:
        p = expit(slope * values + intercept)
        r, h = weight * (positive - p), weight * p * (1 - p)
        table, ridge, shifts = _most_promising(tables, r, h)
        scores, start = np.array([values, np.ones(len(r)), shifts]), np.array([slope, intercept, 0])
        (slope, intercept, factor), gain = _mixed(scores, start, positive, weight)
        if not (gain > _LEAST_GAIN and min(slope, factor) > 0):
            break
        values = values + factor / slope * shifts
        own = factor / slope * np.bincount(table.places, r) / (np.bincount(table.places, h) + ridge)
        own = own[table.allowed].astype(np.float32).astype(float)
        found.append(Levels(np.array(table.features), table.keys[table.allowed], own))
        tables = [other for other in tables if other is not table]
    return found, replace(left_out, values=values)
