import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.svm import SVC, LinearSVC

from fbeta import FBetaSVC
from fbeta.errors import InputError, SolverError
from fbeta.kernels import Polynomial, Sigmoid
from fbeta.selection import validation
from support import BACKENDS, blobs, quiet, ring

X, Y = blobs(80)
NEW = blobs(50, seed=1)[0]
PLAIN = {"threshold": 0, "scale": None}


@pytest.mark.parametrize("solver", [name for name in BACKENDS if name != "newton"])
@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        ("linear", {"kernel": "linear"}),
        ("rbf", {"gamma": 1 / 8}),
        (Polynomial(2, 0.5), {"kernel": "poly", "degree": 2, "coef0": 0.5, "gamma": 1 / 4}),
    ],
)
def test_the_hinge_machine_is_scikit_learns(solver, kernel, theirs):
    ours = FBetaSVC(2, C=0.7, sigma=2, kernel=kernel, loss="hinge", solver=solver, **PLAIN).fit(
        X, Y
    )
    svc = SVC(C=0.7, class_weight={1: 4}, tol=1e-8, **theirs).fit(X, Y)
    np.testing.assert_allclose(ours.decision_function(NEW), svc.decision_function(NEW), atol=1e-4)
    assert list(ours.support_) == sorted(svc.support_)


def test_the_weighted_squared_hinge_machine_is_liblinears_at_half_the_c():
    weight = np.linspace(0.2, 3, 80)
    ours = FBetaSVC(2, C=1, kernel="linear", **PLAIN).fit(X, Y, sample_weight=weight)
    theirs = LinearSVC(C=0.5, class_weight={1: 4}, intercept_scaling=1e3, dual=False, tol=1e-12)
    theirs.fit(X, Y, sample_weight=weight)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(NEW), NEW @ ours.coef_ + ours.intercept_)


def test_the_attributes_give_the_decision_function():
    model = FBetaSVC(2, scale=None).fit(X, Y)
    K = rbf_kernel(NEW, X[model.support_], gamma=0.5 / model.sigma_**2)
    expected = K @ model.dual_coef_ + model.intercept_ - model.threshold_
    np.testing.assert_allclose(model.decision_function(NEW), expected, atol=1e-10)


def test_a_precomputed_matrix_gives_the_same_machine():
    direct = FBetaSVC(2, C=3, sigma=2, scale=None).fit(X, Y)
    given = FBetaSVC(2, C=3, kernel="precomputed").fit(rbf_kernel(X, gamma=1 / 8), Y)
    found = given.decision_function(rbf_kernel(NEW, X, gamma=1 / 8))
    np.testing.assert_allclose(found, direct.decision_function(NEW), atol=1e-8)


def test_a_precomputed_matrix_is_examined():
    model = FBetaSVC(kernel="precomputed")
    assert model.fit(rbf_kernel(X).astype(np.float32), Y).selection_.criterion == "span"
    assert model.fit(sigmoid_kernel(X), Y).selection_.criterion == "cv"
    for matrix, cause in ((X, "square"), (np.triu(rbf_kernel(X)), "symmetric")):
        with pytest.raises(InputError, match=cause):
            model.fit(matrix, Y)


@pytest.mark.parametrize(
    ("settings", "criterion"),
    [
        ({"kernel": "laplacian"}, "span"),
        ({"kernel": "polynomial"}, "span"),
        ({"kernel": Polynomial(2, "auto"), "sigma": 1}, "span"),
        ({"loss": "hinge"}, "cv"),
    ],
)
def test_other_machines_select_by_default(settings, criterion):
    model = FBetaSVC(2, **settings).fit(*ring())
    test = model.score(*ring(3000, seed=1))
    assert model.selection_.criterion == criterion and test > 0.8
    assert abs(model.estimate_.fbeta - test) < 0.06


@pytest.mark.parametrize("kernel", ["sigmoid", Sigmoid("auto")])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_sigmoid_kernel_selects_by_cross_validation(kernel, loss):
    model = FBetaSVC(kernel=kernel, loss=loss).fit(*blobs(150, gap=3))
    assert model.selection_.criterion == "cv" and model.score(*blobs(2000, seed=1, gap=3)) > 0.82


@pytest.mark.parametrize("solver", BACKENDS)
def test_an_indefinite_problem_is_refused_with_the_reason(solver):
    with pytest.raises(SolverError, match=r"indefinite.*hinge"):
        FBetaSVC(C=1000, sigma=0.7, kernel="sigmoid", solver=solver, **PLAIN).fit(X, Y)


def test_a_plain_fit_leaves_rows_out_only_when_asked(monkeypatch):
    calls, real = [], validation.leave_out
    monkeypatch.setattr(validation, "leave_out", lambda *args: calls.append(1) or real(*args))
    mine = X.copy()
    model = FBetaSVC(C=1, sigma=2, **PLAIN).fit(mine, Y)
    assert model.selection_ is None and not calls
    mine[:] = 0
    with quiet():
        eager = FBetaSVC(C=1, sigma=2, probability=True, **PLAIN).fit(X, Y)
    assert model.estimate_ == eager.estimate_


@pytest.mark.parametrize("solver", ["osqp", "slsqp"])
def test_every_point_of_a_hinge_search_converges_on_the_other_backends(solver):
    # At a small C nearly every alpha is on a bound, which these backends only approach.
    found, expected = (
        FBetaSVC(loss="hinge", solver=s).fit(*blobs(50, gap=3)) for s in (solver, "smo")
    )
    np.testing.assert_allclose(
        found.decision_function(NEW), expected.decision_function(NEW), atol=1e-3
    )
