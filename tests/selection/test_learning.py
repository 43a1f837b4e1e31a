"""The rules of the learned and the sparse search, each on data where breaking it shows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import chi2_contingency

from fbeta import FBetaSVC
from fbeta.kernels import Learned
from fbeta.kernels.metrics import Training
from fbeta.kernels.metrics.term_selection import starting_factors
from fbeta.kernels.metrics.warped import Warping
from fbeta.model.attributes import fitted
from fbeta.runtime.arrays import Rows
from fbeta.selection import Adam
from fbeta.selection.batches import BatchFit
from fbeta.selection.validation import Task
from support import blobs, quiet, ring
from training.test_gates import days


def learned(X, y, groups=None, **params):
    with quiet():
        return FBetaSVC(kernel="learned", keep_rows=True, **params).fit(X, y, groups=groups)


@pytest.mark.parametrize("size", [1, 2], ids=["rows", "groups"])
def test_the_estimate_gives_back_what_the_kernel_learned_of_noise(size, monkeypatch):
    """`compare_estimates` leaves rows out of the machine alone, and not out of the kernel.

    Folds that split the pairs would find under half of the difference.
    """
    monkeypatch.setattr(
        "fbeta.kernels.metrics.warped._PULL", 20
    )  # So that there is much to give back.
    units, gaps = np.arange(300 * size) // size, []
    groups = units if size > 1 else None
    for seed in range(3):
        X, y = blobs(300, 200, seed, share=0.5, gap=1)
        X, y = np.random.default_rng(seed + 99).normal(X[units], 0.05), y[units]
        model = learned(X, y, groups, C=1, threshold=0)
        flattered = model.compare_estimates(X, y, "span", groups=groups)["span"]
        gaps.append(model.estimate_.error - flattered.error)
    assert 0.045 < np.mean(gaps) < 0.12


def test_a_long_search_on_noise_singles_out_no_column():
    X, y = blobs(100, 10, 0, share=0.15, gap=0)
    shares = learned(X, y, optimizer=Adam(steps=150)).relevances_
    assert 0.05 < shares.min() < shares.max() < 0.2


def test_small_batches_find_the_few_negatives_that_look_like_positives():
    """Columns 1 and 2 matter only in the ninth of the rows where column 0 is large."""

    def data(n, seed):
        X = np.random.default_rng(seed).normal(size=(n, 12))
        return X, (X[:, 0] > 1.2) & (X[:, 1] * X[:, 2] > 0)

    small = Adam(steps=60, batch_rows=100)
    models = [learned(*data(2000, 0), optimizer=small, random_state=seed) for seed in range(3)]
    shares = np.mean([model.relevances_ for model in models], axis=0)
    assert shares[1:3].min() > 5 * shares[3:].max()
    assert np.mean([model.score(*data(3000, 99)) for model in models]) > 0.9


def test_the_result_is_the_mean_of_the_last_steps(monkeypatch):
    monkeypatch.setattr("fbeta.selection.learning._rounded", float)
    model = learned(*ring(150, 0), optimizer=Adam(steps=10))
    steps = np.log([point.C for point in model.selection_.points[:-1]])
    assert len(steps) == 10 and np.ptp(steps[-3:]) > 1e-4
    assert np.log(model.C_) == pytest.approx(steps[-3:].mean(), abs=1e-9)


def test_a_row_beyond_the_margin_adds_nothing_to_a_batchs_loss():
    X, y = blobs(60, 2, 0, share=0.5, gap=4)
    rows, theta = Rows(X, np.arange(60)), {"C": 1.0, "alpha": 1.0}
    metric = Warping().start(Training(rows, ["number"] * 2, np.full(60, 1 / 60)))
    problem = Task(rows, 1.0 * y, np.ones(60), Learned(), None, 1.0).under(metric)
    K = 1 / (1 + metric.among(problem.rows).astype(float))
    system = np.block([[K + np.eye(60), np.ones((60, 1))], [np.ones(60), 0]])
    margins = np.empty(60)
    for row in range(60):
        kept = np.delete(np.arange(61), row)
        refit = np.linalg.solve(system[np.ix_(kept, kept)], np.r_[y, 0][kept])
        margins[row] = y[row] * system[row, kept] @ refit
    fit, hinge = BatchFit(problem, theta, np.zeros(60)), np.maximum(1 - margins, 0)
    loss = fit.span_loss()[0]
    assert margins.max() > 1.01 and fit.slack == pytest.approx(hinge, abs=1e-4)
    assert loss == pytest.approx(hinge @ hinge, rel=1e-4)


@pytest.mark.parametrize(("share", "ratio"), [(1 / 9, 2), (8 / 9, 1 / 2)])
def test_the_rarer_class_costs_more_by_the_cube_root_of_the_odds(share, ratio):
    """At the squared hinge's optimum, a row's coefficient is its cost times its slack."""
    X, y = blobs(180, 3, 0, share=share, gap=1.5)
    model = learned(X, y)
    rows = model.support_
    slack = y[rows] - (model.decision_function(X[rows]) + model.threshold_)
    plus, minus = (
        model.dual_coef_[own].sum() / slack[own].sum() for own in (y[rows] > 0, y[rows] < 0)
    )
    assert plus / minus == pytest.approx(ratio, rel=1e-3)


def test_a_new_row_counts_among_the_rows_of_its_level():
    """The positives are the cards that occur once. One that comes back has occurred twice."""
    rng = np.random.default_rng(0)
    cards = np.repeat(np.arange(145), [1] * 60 + [2] * 80 + [20] * 5)
    X = pd.DataFrame({"card": pd.Categorical([f"c{k}" for k in cards]), "x": rng.normal(size=320)})
    model, again = learned(X, cards < 60, cards), X[:60].assign(x=rng.normal(size=60))
    with quiet():
        assert model.predict(again).mean() < 0.1
        assert model.predict(again.assign(card="unseen")).mean() > 0.9


def test_the_path_finds_the_same_c_from_above_and_from_below():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((1000, 200)) * (rng.random((1000, 200)) < 0.05))
    y = X @ rng.normal(size=200) + rng.normal(size=1000) > 1
    with quiet():
        below, above = (
            FBetaSVC(kernel="linear", start={"C": C}).fit(X, y).C_ for C in (1 / 81, 27)
        )
    assert 1 / 81 < below < 27 and 1 / 81 < above < 27 and 1 / 3.1 < above / below < 3.1


@pytest.mark.parametrize(("noise", "sizes"), [(3.0, range(200, 300)), (0.0, range(300, 900))])
def test_noisy_rows_get_fewer_centres_which_lose_nothing(noise, sizes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = X[:, 0] + np.sin(3 * X[:, 1]) + noise * rng.normal(size=6000) > 1
    model, exact = (
        FBetaSVC(kernel="learned", plan=one).fit(X[:2000], y[:2000]) for one in ("auto", "exact")
    )
    assert model.plan_ == "compact" and len(model.dual_coef_) in sizes
    assert model.score(X[2000:], y[2000:]) > exact.score(X[2000:], y[2000:]) - 0.005


def test_paired_batches_give_one_model_on_any_number_of_threads():
    X = np.random.default_rng(0).normal(size=(1400, 2))
    one, two = (FBetaSVC(kernel="learned", n_jobs=k).fit(X, X[:, 0] * X[:, 1] > 0) for k in (1, 2))
    assert np.array_equal(one.dual_coef_, two.dual_coef_)


def test_one_telling_column_is_found_among_nine_times_as_many_as_rows():
    X = np.random.default_rng(0).normal(size=(1100, 900))
    y = X[:, 7] > 0.3
    model = learned(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.9
    assert len(fitted(model).only().machine.main.metric.pieces.column) < 60


def test_the_start_goes_by_each_terms_chi_squared():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice([*"abcd"], (400, 3)), columns=[*"xyz"])
    y = np.asarray(rng.random(400) < np.where(X.x == "a", 0.6, 0.2) + 0.09 * (X.y == "b"))
    model = fitted(learned(X, y))
    metric = model.only().machine.main.metric
    pieces = replace(metric.pieces, crossed=np.empty((0, 2), int))
    (start,) = starting_factors(pieces, [(pieces.place(model.schema.matrix(X)), y)])
    chi2 = np.array([chi2_contingency(pd.crosstab(X.iloc[:, k], y))[0] for k in pieces.coded])
    expected = 1 + np.clip((chi2 - 3) / 6**0.5, 0, 3 / 4)
    assert start == pytest.approx(expected / expected.mean())


def test_a_second_fit_goes_on_from_the_first_without_its_date():
    X, y, known = days(1600, 1)
    model = fitted(learned(X[known], y[known]))
    second, first = (fit.only() for fit in model.fits)
    assert second.selection.evaluations < first.selection.evaluations / 2
    late = X[~known][:50]
    weeks_later = late.assign(when=late.when + pd.Timedelta(weeks=520))
    assert np.array_equal(model.predict(late).values, model.predict(weeks_later).values)


def test_several_classes_give_one_model_on_any_number_of_threads(monkeypatch):
    """Threads may take the classes in any order."""
    X = np.random.default_rng(0).normal(size=(2500, 4))
    y = np.digitize(X[:, 0] + X[:, 2] * (X[:, 0] * X[:, 1] + X[:, 3] < 1), [0, 2])
    expected = FBetaSVC(n_jobs=1).fit(X, y).decision_function(X)

    def backwards(function, items):
        return [function(item) for item in items[::-1]][::-1]

    monkeypatch.setattr("fbeta.runtime.threads.each", backwards)
    assert (FBetaSVC(n_jobs=1).fit(X, y).decision_function(X) == expected).all()
