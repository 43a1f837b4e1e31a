import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.svm import SVC

from fbeta import FBetaSVC
from fbeta.errors import InputError
from fbeta.selection import error_bounds
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import Units
from fbeta.selection.validation import Task
from fbeta.solvers import SMO
from fbeta.svm.dual import DualFit, Workspace
from support import blobs, diabetes, quiet

PLAIN = {"threshold": 0, "scale": None, "pos_label": 1}


@pytest.mark.parametrize(("beta", "fn", "fp"), [(1, 30, 22), (2, 14, 49)])
def test_reference_counts(beta, fn, fp):
    X, y = diabetes(200)
    model = FBetaSVC(beta, C=1.5, sigma=2, **PLAIN).fit(X, y)
    assert (model.estimate_.fn, model.estimate_.fp) == (fn, fp)
    for estimate in model.compare_estimates(X, y, ["loo", "span"]).values():
        assert (estimate.error, estimate.recall) == pytest.approx(((fn + fp) / 200, 1 - fn / 80))


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_exact_leave_one_out_equals_cold_refits(loss):
    X, y = blobs(50, gap=3)
    fit = DualFit(*Task.from_arrays(X, y, 5, 2, 2, "rbf", loss))
    model = FBetaSVC(2, C=5, sigma=2, loss=loss, **PLAIN)
    cold = [
        model.fit(np.delete(X, k, 0), np.delete(y, k)).decision_function(X[[k]])[0]
        for k in range(50)
    ]
    assert len(fit.solution.support) < 50
    np.testing.assert_allclose(fit.refit_each(), cold, atol=1e-5)


def test_cross_validation_pools_what_scikit_learn_predicts_for_each_fold():
    X, y = blobs(90)
    expected = np.empty(90)
    for held in Units().folds(y, 0, 5):
        svc = SVC(C=2, gamma=1 / 8, class_weight={1: 4}, tol=1e-8).fit(X[~held], y[~held])
        expected[held] = svc.decision_function(X[held])
    fit = CriterionFit(*Task.from_arrays(X, y, 2, 2, 2, "rbf", "hinge"))
    np.testing.assert_allclose(fit.cross_validated(5), expected, atol=1e-4)


@given(
    st.integers(12, 45),
    st.floats(0.5, 6),
    st.floats(0.3, 3),
    st.floats(-1, 3),
    st.floats(0.5, 5),
    st.sampled_from(["rbf", "linear"]),
)
def test_bounds_bound(n, gap, beta, log_C, sigma, kernel):
    X, y = blobs(n, seed=n, gap=gap)
    with quiet():
        model = FBetaSVC(beta, C=10**log_C, sigma=sigma, kernel=kernel, **PLAIN).fit(X, y)
    found = model.compare_estimates(X, y)
    for name in ("support_count", "radius_margin", "alpha_radius", "span_bound", "xi_alpha"):
        assert found[name].error >= found["loo"].error, name
        assert found[name].recall <= found["loo"].recall, name
    assert found["slack"].error >= found["training"].error
    assert found["slack"].recall <= found["training"].recall
    assert found["slack"].precision <= found["training"].precision


@given(st.integers(20, 45), st.floats(1, 6), st.floats(0, 3))
def test_bounds_on_the_hinge_machine(n, gap, log_C):
    X, y = blobs(n, seed=n, gap=gap)
    with quiet():
        found = (
            FBetaSVC(C=10**log_C, sigma=2, loss="hinge", **PLAIN).fit(X, y).compare_estimates(X, y)
        )
    for name in ("xi_alpha", "support_count", "span_bound"):
        assert found[name].error >= found["loo"].error, name
    assert found["radius_margin"].error is None and "squared" in found["radius_margin"].note


@pytest.mark.parametrize(("kernel", "C"), [("rbf", 3), ("rbf", 30), ("linear", 0.3)])
def test_the_hinge_span_is_exact_where_the_other_vectors_keep_their_kind(kernel, C):
    problem, theta = Task.from_arrays(
        *blobs(70, 6 if kernel == "rbf" else 30), C, 2, 1.5, kernel, "hinge"
    )
    fit, stayed = DualFit(problem, theta, Workspace(SMO(1e-10))), []

    def kinds(fit):
        return np.sign(fit.solution.x) + (fit.solution.x == fit.qp.u)

    for p in fit.solution.support:
        rest = np.delete(np.arange(70), p)
        without = DualFit(problem.take(rest), theta, Workspace(SMO(1e-10)))
        if np.array_equal(kinds(without), kinds(fit)[rest]):
            stayed.append(p)
            real = without.function().values_on(problem.rows)[p]
            assert error_bounds.hinge_span_rule(fit)[p] == pytest.approx(real, abs=1e-5)
    assert (
        stayed and np.mean((error_bounds.hinge_span_rule(fit) > 0) == (fit.refit_each() > 0)) > 0.9
    )


def test_the_hinge_span_bound_is_the_slides():
    fit = DualFit(*Task.from_arrays(*blobs(60, gap=3), 4, 1.5, 1, "rbf", "hinge"))
    alpha, y, K = fit.solution.x, fit.y, fit.gram.K
    free, expected = np.flatnonzero((alpha > 0) & (alpha < 4)), alpha == 4
    for p in free:
        rest = free[free != p]

        def moved(lam, r=rest, p=p):
            return alpha[r] + y[r] * y[p] * alpha[p] * lam

        span2 = minimize(
            lambda lam, p=p, r=rest: K[p, p] - 2 * lam @ K[p, r] + lam @ K[np.ix_(r, r)] @ lam,
            np.full(len(rest), 1 / len(rest)),
            constraints=[
                {"type": "eq", "fun": lambda lam: lam.sum() - 1},
                {"type": "ineq", "fun": lambda lam: np.r_[moved(lam), 4 - moved(lam)]},
            ],
        ).fun
        expected[p] = alpha[p] * span2**0.5 * max(2 * fit.radius2**0.5, 4**-0.5) >= 1
    assert 0 < expected[free].sum() < len(free) < np.count_nonzero(alpha)
    assert np.array_equal(error_bounds.span_bound(fit), expected)


def test_the_span_bound_uses_the_constrained_span():
    fit = DualFit(*Task.from_arrays(*blobs(40, gap=3), 30, 2, 1, "rbf"))
    S, alpha, y = fit.solution.support, fit.solution.x, fit.y
    K = fit.gram.K + np.diag(fit.qp.ridge)
    expected = np.zeros(40, dtype=bool)
    for p in S:
        rest = S[p != S]
        signs = y[rest] * y[p] * alpha[p]
        span2 = minimize(
            lambda lam, p=p, r=rest: K[p, p] - 2 * lam @ K[p, r] + lam @ K[np.ix_(r, r)] @ lam,
            np.full(len(rest), 1 / len(rest)),
            constraints=[
                {"type": "eq", "fun": lambda lam: lam.sum() - 1},
                {"type": "ineq", "fun": lambda lam, r=rest, s=signs: alpha[r] + s * lam},
            ],
        ).fun
        expected[p] = alpha[p] * np.sqrt(span2 * 4 * fit.radius2) >= 1
    assert 0 < expected.sum() < len(S)
    assert np.array_equal(error_bounds.span_bound(fit), expected)


def test_the_vc_bound_of_a_line_in_the_plane():
    X, y = blobs(400, 2)
    found = (
        FBetaSVC(C=1, kernel="linear", **PLAIN)
        .fit(X, y)
        .compare_estimates(X, y, ["vc", "training"])
    )
    penalty = 2 * math.sqrt((3 * (math.log(800 / 3) + 1) - math.log(0.05 / 4)) / 400)
    assert found["vc"].error == pytest.approx(found["training"].error + penalty)
    assert found["vc"].note == "dimension 3, confidence 95%" and found["vc"].fbeta is None


@given(
    st.integers(2, 3000), st.sampled_from([0.002, 0.1, 0.5]), st.floats(0, 200), st.integers(0, 9)
)
def test_the_sigmoid_is_the_optimum_however_well_the_classes_separate(n, share, gap, seed):
    positive = np.arange(n) < share * n
    values = gap * positive + np.random.default_rng(seed).standard_t(1 + seed, n)
    outlook, plus = Outlook(LeftOut.plain(values, positive), 1.0), positive.sum()
    miss = outlook.probability(values) - np.where(
        positive, (plus + 1) / (plus + 2), 1 / (n - plus + 2)
    )
    slope = miss @ (values - values.mean()) / values.std()
    assert abs(miss.sum()) < 1e-4 and (abs(slope) < 1e-4 if outlook.sigmoid[0] else slope > -1e-4)


ALL, LABELS = diabetes(standardise=False)


X, Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


def test_a_low_rank_model_is_not_described_as_an_exact_one():
    found = FBetaSVC(plan="low_rank").fit(X, Y).compare_estimates(X, Y)
    assert all(one.fbeta is None and "exact SVM" in one.note for one in found.values())


def test_xi_alpha_refuses_groups():
    with pytest.raises(InputError, match="groups"):
        FBetaSVC(criterion="xi_alpha").fit(X, Y, groups=np.arange(384) // 2)


def test_xi_alpha_refuses_an_svm_without_a_free_support_vector():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.resize([1, -1], 40)
    with quiet():
        model = FBetaSVC(C=1e-3, sigma=1, loss="hinge", **PLAIN).fit(X, y)
    assert np.abs(model.dual_coef_) == pytest.approx(np.full(40, 1e-3))
    estimate = model.compare_estimates(X, y, "xi_alpha")["xi_alpha"]
    assert estimate.error is None and "raise C" in estimate.note


def test_a_holdout_is_scored_by_an_svm_of_the_other_rows():
    X, y = blobs(100, gap=3)
    fit = CriterionFit(*Task.from_arrays(X, y, 2, 2, 2, "rbf", "hinge"))
    held = ~np.isnan(values := fit.held_out(0.3))
    svc = SVC(C=2, gamma=1 / 8, class_weight={1: 4}, tol=1e-7).fit(X[~held], y[~held])
    assert held.sum() == 30 and values[held] == pytest.approx(
        svc.decision_function(X[held]), abs=1e-4
    )
    assert fit.estimate("holdout").error == pytest.approx(1 - svc.score(X[held], y[held]))
    assert fit.estimate("training").error == pytest.approx(1 - svc.fit(X, y).score(X, y))


@given(st.floats(-2, 4), st.floats(0.3, 6), st.sampled_from([1, 3, 20]), st.booleans())
def test_pivoting_gives_what_training_again_does(log_C, sigma, size, linear):
    X, y = blobs(60, seed=size, gap=3)
    problem, theta = Task.from_arrays(X, y, 10**log_C, sigma, 2, "linear" if linear else "rbf")
    units = np.arange(60) // size
    fit = DualFit(replace(problem, units=Units(units)), theta)
    again = [fit.refit(units != unit)[units == unit] for unit in np.unique(units)]
    assert fit.refit_each() == pytest.approx(np.concatenate(again), rel=1e-4, abs=1e-4)
    assert not fit.residual
