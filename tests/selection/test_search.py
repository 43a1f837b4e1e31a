import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fbeta import FBetaSVC
from fbeta.errors import ConvergenceWarning, FBetaWarning, InputError
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.selection import BFGS, CrossValidation, GradientSteps, Grid, evaluate
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import Units
from fbeta.svm.problem import BinaryProblem
from support import BACKENDS, blobs, diabetes, quiet, ring

PUBLISHED = {"criterion": "fbeta_bound", "start": {"C": 1, "sigma": 1}, "threshold": 0}


@pytest.mark.parametrize(
    "optimizer", [BFGS(epsilon=1e-12), GradientSteps(0.5, epsilon=1e-12), Grid(1, 9)]
)
def test_optimisers_find_the_minimum_of_a_bowl_within_the_box(optimizer):
    tried = []

    def bowl(u):
        gap = (u - [1.3, 9]) * [1, 0.2]
        tried.append((np.exp((gap**2).sum() / 2), tuple(u)))
        return tried[-1][0], tried[-1][0] * gap * [1, 0.2]

    stop = optimizer.minimize(bowl, np.zeros(2), np.full(2, -3.0), np.full(2, 3.0))
    assert stop.converged
    assert min(tried)[1] == pytest.approx((1.3, 3), abs=2e-3)


def test_bfgs_steps_back_from_a_failed_point():
    tried = []

    def cliff(u):
        tried.append(np.inf if u[0] > 1 else 1 + (u[0] - 0.8) ** 2)
        return tried[-1], 2 * (u - 0.8)

    BFGS().minimize(cliff, np.zeros(1), np.array([-5.0]), np.array([5.0]))
    assert np.inf in tried and min(tried) < 1.01


@pytest.mark.parametrize("solver", BACKENDS)
@pytest.mark.parametrize("optimizer", ["bfgs", "gradient"])
@pytest.mark.parametrize("criterion", ["span", "fbeta_bound", "radius_margin"])
def test_every_combination_descends(criterion, optimizer, solver):
    X, y = ring(50)
    with quiet():
        model = FBetaSVC(
            1.5, criterion=criterion, optimizer=optimizer, solver=solver, scale=None
        ).fit(X, y)
    search = model.selection_
    assert search.best.value < search.points[0].value
    again = evaluate(X, y, criterion=criterion, beta=1.5, C=model.C_, sigma=model.sigma_)
    assert search.best.value == pytest.approx(again.value, rel=1e-4)


def test_the_default_comes_close_to_a_grid_over_its_criterion_in_a_dozen_fits():
    X, y = diabetes(300)
    model, brute = FBetaSVC(2, kernel="rbf").fit(X, y), FBetaSVC(2, optimizer=Grid(1, 1)).fit(X, y)
    assert len(model.selection_.points) <= 15
    assert model.selection_.best.value < 1.01 * brute.selection_.best.value


def test_the_papers_start_and_stopping_rule():
    model = FBetaSVC(**PUBLISHED, optimizer=GradientSteps(1, epsilon=0.5)).fit(*ring())
    points = model.selection_.points
    assert (points[0].C, points[0].sigma) == pytest.approx((1, 1))
    changes = np.abs(np.diff([point.value for point in points]))
    assert changes[-1] < 0.5 <= changes[:-1].min() and "epsilon" in model.selection_.reason
    step = -points[0].gradient["C"] * points[0].C / points[0].value
    assert np.log(points[1].C) == pytest.approx(step)


def test_the_papers_loss_warns_of_its_degenerate_model():
    with pytest.warns(FBetaWarning, match=r"degenerate.*span"):
        FBetaSVC(2, **PUBLISHED, optimizer=BFGS(epsilon=1e-6)).fit(*diabetes(384))


@pytest.mark.parametrize("optimizer", [BFGS(max_evaluations=2), GradientSteps(500)])
def test_an_unfinished_search_warns(optimizer):
    with pytest.warns(ConvergenceWarning, match="search did not converge"):
        assert not FBetaSVC(optimizer=optimizer).fit(*ring()).selection_.converged


@pytest.mark.parametrize("criterion", ["span", "fbeta_bound"])
def test_warm_starts_save_iterations(criterion):
    settings = {"criterion": criterion, "solver": "smo", "optimizer": GradientSteps(1)}
    warm, cold = (FBetaSVC(**settings, reuse_solutions=r).fit(*ring()) for r in (True, False))
    assert (warm.C_, warm.sigma_) == pytest.approx((cold.C_, cold.sigma_), rel=1e-4)
    assert warm.selection_.iterations < cold.selection_.iterations


def test_a_number_holds_a_parameter_fixed():
    assert {p.C for p in FBetaSVC(C=3).fit(*ring()).selection_.points} == {3}
    assert {p.sigma for p in FBetaSVC(sigma=2).fit(*ring()).selection_.points} == {2}


@pytest.mark.parametrize("criterion", ["cv", "holdout", "loo", "xi_alpha", CrossValidation(3)])
def test_counting_criteria_select_on_a_grid(criterion):
    model = FBetaSVC(criterion=criterion).fit(*ring(80, noise=0.1))
    assert model.selection_.optimizer == "grid"
    assert model.score(*ring(2000, seed=1, noise=0.1)) > 0.75


def test_the_grid_computes_distances_once_and_a_kernel_once_along_c(monkeypatch):
    sizes, kernels, real, gram = [], [], Scaled.targets, BinaryProblem.gram
    monkeypatch.setattr(Scaled, "targets", lambda self, X: sizes.append(len(X)) or real(self, X))
    monkeypatch.setattr(BinaryProblem, "gram", lambda *args: kernels.append(1) or gram(*args))
    model = FBetaSVC(criterion="holdout", optimizer=Grid(refinements=0)).fit(*ring(200))
    assert sizes.count(200) == 1
    assert (
        len(kernels)
        == len({p.sigma for p in model.selection_.points})
        < model.selection_.evaluations
    )


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"criterion": "cv", "optimizer": "bfgs"}, "grid"),
        ({"criterion": "span", "loss": "hinge"}, "'cv', 'holdout'"),
        ({"criterion": "fbeta_bound", "kernel": "sigmoid"}, "'cv', 'holdout'"),
        ({"widths": "per_feature", "kernel": "linear"}, "rbf"),
        ({"plan": "low_rank", "loss": "hinge"}, "subsample"),
    ],
)
def test_impossible_combinations_name_the_possible_ones(settings, remedy):
    with pytest.raises(InputError, match=remedy):
        FBetaSVC(**settings).fit(*blobs())


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # Its successor is too new to ask for.
def test_the_sigmoid_is_logistic_regression_on_platts_targets():
    rng = np.random.default_rng(0)
    g = rng.normal(size=300)
    positive = rng.random(300) < expit(2 * g - 1)
    plus, minus = positive.sum(), (~positive).sum()
    target = np.where(positive, (plus + 1) / (plus + 2), 1 / (minus + 2))
    reference = LogisticRegression(C=1e12, tol=1e-12)
    reference.fit(np.r_[g, g][:, None], np.arange(600) < 300, np.r_[target, 1 - target])
    expected = reference.coef_[0, 0], reference.intercept_[0]
    assert Calibration.of(LeftOut.plain(g, positive)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("beta", [0.3, 1, 3])
def test_the_threshold_is_as_good_as_the_best_by_brute_force(beta):
    rng = np.random.default_rng(0)
    g = rng.normal(size=50_000)
    outlook = Outlook(LeftOut.plain(g, rng.random(len(g)) < expit(2 * g - 2)), beta)
    best = max(outlook.scores(cut).fbeta for cut in np.linspace(-2, 3, 100))
    assert outlook.scores(outlook.best_threshold()).fbeta > best - 0.003


@given(st.integers(2, 60), st.integers(2, 200), st.integers(2, 7))
def test_folds_are_stratified(plus, minus, count):
    y = np.r_[np.ones(plus), -np.ones(minus)]
    folds = np.array(Units().folds(y, 0, count))
    assert (folds.sum(axis=0) == 1).all()
    assert all(np.ptp(folds[:, y == sign].sum(axis=1)) <= 1 for sign in (1, -1))


@given(st.integers(0, 1000))
def test_splits_keep_groups_together(seed):
    rng = np.random.default_rng(seed)
    y, groups = rng.choice([-1, 1], 90, p=[0.8, 0.2]), rng.integers(30, size=90)
    for held in [*Units(groups).folds(y, seed, 5), Units(groups).held_out(y, seed, 0.3).held]:
        assert held.any() and not set(groups[held]) & set(groups[~held])


both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


@both
def test_a_boundary_far_finer_than_the_start_is_found(kernel):
    A = np.random.default_rng(0).random((4000, 2))
    y = (8 * A).astype(int).sum(axis=1) % 2
    assert FBetaSVC(kernel=kernel).fit(A[:900], y[:900]).score(A[900:], y[900:]) > 0.8


def test_a_large_column_does_not_hide_the_indicators_from_the_path():
    rng = np.random.default_rng(0)
    levels = rng.integers(20, size=(2000, 4))
    X = sparse.csr_array(np.c_[np.hstack(np.eye(20)[levels.T]), rng.normal(2e5, 1e5, 2000)])
    y = rng.normal(size=20)[levels].sum(axis=1) + rng.normal(size=2000) > 1.5
    with quiet():
        found, good = (
            FBetaSVC(kernel="linear", C=C).fit(X[:1000], y[:1000]) for C in ("auto", 0.3)
        )
    assert found.score(X[1000:], y[1000:]) > good.score(X[1000:], y[1000:]) - 0.03 > 0.6
