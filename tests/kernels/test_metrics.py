"""The learned kernel's float32 arithmetic, against plain float64 and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbeta.data.subjects import Subjects
from fbeta.kernels import Learned, Parameter
from fbeta.kernels.distances import Mixed, Targets
from fbeta.kernels.metrics import Training
from fbeta.kernels.metrics.terms import (
    COUNT,
    HOUR,
    MONTH,
    PRODUCT,
    RATIO,
    SPECIAL,
    SUM,
    WEEKDAY,
    Term,
)
from fbeta.kernels.metrics.warped import Warping
from fbeta.runtime.arrays import Rows
from fbeta.selection import Adam
from fbeta.selection.batches import BatchFit
from fbeta.selection.coordinates import Coordinates
from fbeta.svm.problem import BinaryProblem


def distances(measure, A, B):
    gaps = A[:, None].astype(float) - B
    u, v, codes, _ = np.split(gaps, np.cumsum(measure), axis=2)
    weights = (A[:, None] + B)[..., sum(measure) :]
    return np.abs(u).sum(2) + (v**2).sum(2) + (weights * (codes != 0)).sum(2)


def metric_of(X, kinds):
    return Warping().start(Training(Rows(X, np.arange(len(X))), kinds, np.full(len(X), 1 / len(X))))


@given(st.integers(1, 70), st.integers(1, 70), st.tuples(*[st.integers(0, 5)] * 3))
def test_distances(n, m, sizes):
    rng, measure = np.random.default_rng(n), Mixed(*sizes)
    A, B = (rng.integers(3, size=(k, sum(sizes) + sizes[2])).astype("f") / 3 for k in (n, m))
    found = Targets(measure, B, np.float32).against(A)
    np.testing.assert_allclose(found, distances(measure, A, B), rtol=1e-5)


@pytest.mark.parametrize("alpha", [0.14, 1, 2.7, 54])
def test_the_profile(alpha):
    D = np.r_[0, np.geomspace(1e-6, 1e6, 500)][None].astype("f")
    exact = (1 + D.astype(float) / alpha) ** -alpha
    assert Learned().values(D, {"alpha": alpha}) == pytest.approx(exact, abs=1e-7 * (3 + alpha))


@pytest.mark.parametrize("guess", [np.zeros(60), None], ids=["float32", "exact"])
@pytest.mark.parametrize("groups", [None, np.arange(60) // 3])
@pytest.mark.parametrize("second", [False, True], ids=["first", "with pairs and an offset"])
def test_the_loss_is_that_of_refits_and_its_gradient_that_of_finite_differences(
    groups, guess, second
):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(60, 2)), rng.integers(12, size=60)]
    X[:5, 0] = np.nan
    y, cost = np.where(X[:, 1] + rng.normal(size=60) > 0, 1.0, -1.0), rng.uniform(1, 2, 60)
    first, rows = metric_of(X, ["number", "number", "category"]), np.arange(60)
    offset = second * rng.uniform(-0.1, 0.1, 60)
    if second:
        X = np.c_[X, rng.integers(3, size=60)]
        first = metric_of(X, ["number", "number", "category", "category"])
        terms = [Term(0, 1, part, 1.5) for part in (SUM, RATIO, PRODUCT)]
        pieces = first.pieces.with_terms(terms, X, np.ones(60), Subjects(), True, True)
        first = first.made.even(replace(pieces, crossed=np.array([[2, 3]])))
    pieces, kernel = first.pieces, Learned()
    free = [*first.parameters(), Parameter("C", 0.2, 0, -9, 9), *kernel.parameters(1.0)]
    coordinates = Coordinates(free, {})
    position, standard, level = np.split(pieces.place(X), np.cumsum(pieces.measure)[:2], axis=1)
    u = coordinates.start + 0.2 * rng.normal(size=len(coordinates.start))

    def by_refits(u):
        theta = coordinates.theta(u)
        metric, C, alpha = first.at(theta), theta["C"], theta["alpha"]
        along = np.clip(position[..., None] - np.arange(metric.rise.shape[1]), 0, 1)
        weights = np.tile(metric.weight, (60, 1))
        A = np.c_[(along * metric.rise).sum(2), standard * metric.slope, level, weights]
        K = (1 + distances(pieces.measure, A, A) / alpha) ** -alpha
        system = np.block([[K + np.diag(1 / (C * cost)), np.ones((60, 1))], [np.ones(60), 0]])
        units, slack = rows if groups is None else groups, np.empty(60)
        for unit in np.unique(units):
            kept, held = np.r_[rows[units != unit], 60], rows[units == unit]
            solution = np.linalg.solve(system[np.ix_(kept, kept)], np.r_[y - offset, 0][kept])
            slack[held] = (y - offset)[held] - system[np.ix_(held, kept)] @ solution
        return np.log(cost @ slack**2)

    theta = coordinates.theta(u)
    problem = BinaryProblem(Rows(X, rows), y, cost, kernel, first, 1.0, groups=groups)
    problem = replace(problem, offset=offset) if second else problem
    fit = BatchFit(problem.at(theta), theta, guess)
    loss, slopes = fit.span_loss()
    assert (fit.iterations == 0) == (guess is not None)
    assert np.log(loss) == pytest.approx(by_refits(u), abs=1e-5)
    gradient = coordinates.slope(theta, slopes) / loss
    for name, part in coordinates.at.items():
        step = np.zeros(len(u))
        step[part] = 1e-4 * rng.normal(size=len(step[part]))
        expected = (by_refits(u + step) - by_refits(u - step)) / 2
        assert gradient @ step == pytest.approx(expected, rel=2e-3), name


def test_the_terms_of_each_kind_of_column():
    rng = np.random.default_rng(0)
    stamps = np.datetime64("2021-01-01T00") + rng.integers(20_000, size=300)
    seconds = stamps.astype("datetime64[s]").astype(float)
    amounts = np.where(np.arange(300) < 60, 999.0, rng.normal(1000, 50, 300))
    X = np.c_[seconds, amounts, np.where(amounts > 1050, np.nan, 1), np.arange(300) % 20 // 1.5]
    pieces = metric_of(X, ["date", "number", "number", "category"]).pieces
    terms = set(zip(pieces.column, pieces.part, strict=True))
    assert terms >= {(0, WEEKDAY), (0, MONTH), (0, HOUR), (1, SPECIAL), (2, SPECIAL), (3, COUNT)}
    position, dates = pieces.place(X)[:, : len(pieces.part)], stamps.astype(object)
    for part, truth in ((WEEKDAY, "isoweekday"), (MONTH, "month"), (HOUR, "hour")):
        own = [v() if callable(v := getattr(date, truth)) else v for date in dates]
        assert position[:, pieces.part == part][:, 0] == pytest.approx(np.subtract(own, min(own)))


@given(st.integers(0, 1000))
def test_a_curve_rises_and_the_parts_add_up(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.sort(rng.lognormal(0, 3, 80).round(seed % 4)), rng.integers(3, size=80)]
    metric = metric_of(X, ["number", "category"])
    A = metric.embed(X)
    assert (np.diff(A[:, 0]) >= 0).all() and A[0, 0] < A[-1, 0]
    expected = distances(metric.pieces.measure, A, A)
    np.testing.assert_allclose(metric.parts(A[:, None], A).sum(2), expected, rtol=1e-5)


def test_adam_finds_a_minimum_within_its_box_and_then_stops():
    tried = []

    def bowl(u):
        tried.append(u)
        return 1 + ((u - [1, 5]) ** 2).sum(), 2 * (u - [1, 5])

    stop = Adam(steps=600).minimize(bowl, np.zeros(2), np.full(2, -3.0), np.full(2, 3.0))
    assert stop.converged and len(tried) < 600 and tried[-1] == pytest.approx([1, 3], abs=0.05)
    assert not Adam(steps=5).minimize(bowl, np.zeros(2), -np.ones(2), np.ones(2)).converged
