import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import nnls

from fbeta import FBetaSVC
from fbeta.errors import ConvergenceWarning, FBetaWarning, InputError
from fbeta.metrics import scores
from fbeta.selection import BFGS, GradientSteps, evaluate, select
from fbeta.solvers import SMO, Newton
from support import BACKENDS, blobs, diabetes, ring, slope

X, Y = blobs(40, 3)
D = ((X[:, None] - X) ** 2).sum(axis=2)


def minimise(Q, p, s, t):
    """By least squares over x >= 0, with a heavy row for s'x = t; then exactly on that support."""
    L = np.linalg.cholesky(Q)
    S = nnls(np.vstack([L.T, 1e5 * s]), np.r_[-np.linalg.solve(L, p), 1e5 * t])[0] > 0
    x, system = np.zeros(len(p)), np.block([[Q[np.ix_(S, S)], s[S, None]], [s[S], 0]])
    *x[S], multiplier = np.linalg.solve(system, np.r_[-p[S], t])
    return x, multiplier


def papers_step(C, sigma2, beta):
    """Sections 4.1 to 4.3, in the paper's letters: L, its gradient, alpha, b, lambda and R²."""
    y, w, K = Y.astype(float), np.where(Y > 0, beta**2, 1), np.exp(-D / 2 / sigma2)
    K1, ones = K + np.diag(1 / (C * w)), np.ones(len(y))
    alpha, b = minimise(np.outer(y, y) * K1, -ones, y, 0)
    lam = minimise(2 * K1, -K1.diagonal(), ones, 1)[0]
    R2, S, gradient = lam @ K1.diagonal() - lam @ K1 @ lam, alpha > 0, []
    signs = np.outer(y[S], y[S])
    H = np.block([[signs * K1[np.ix_(S, S)], y[S, None]], [y[S], 0]])
    for dK in np.diag(-1 / (C**2 * w)), K * D / (2 * sigma2**2):
        d_alpha = -np.linalg.solve(H, np.r_[signs * dK[np.ix_(S, S)] @ alpha[S], 0])[:-1]
        dR2 = lam @ dK.diagonal() - lam @ dK @ lam
        gradient.append(4 * dR2 * (w @ alpha) + 4 * R2 * (w[S] @ d_alpha))
    return 4 * R2 * (w @ alpha), np.array(gradient), alpha, b, lam, R2


@pytest.mark.parametrize("reuse", [True, False])
@pytest.mark.parametrize("solver", BACKENDS)
def test_select_is_the_papers_loop(solver, reuse):
    theta, steps = np.ones(2), [papers_step(1, 1, 2)]
    path = [theta]
    while len(steps) < 2 or abs(steps[-1][0] - steps[-2][0]) >= 0.2:
        path.append(theta := theta - 0.003 * steps[-1][1])
        steps.append(papers_step(*theta, 2))
    plain = GradientSteps(0.003, epsilon=0.2, logarithmic=False)
    found = select(X, Y, beta=2, optimizer=plain, solver=solver, reuse_solutions=reuse)
    assert found.converged and 5 < len(steps) == len(found.points)
    for point, theta, (L, gradient, alpha, b, lam, R2) in zip(
        found.points, path, steps, strict=True
    ):
        assert (point.C, point.sigma**2, point.value) == pytest.approx((*theta, L), rel=1e-4)
        assert list(point.gradient.values()) == pytest.approx(gradient, rel=1e-3)
        ours = np.r_[point.alpha, point.intercept, point.sphere, point.radius2]
        assert ours == pytest.approx(np.r_[alpha, b, lam, R2], abs=1e-4)


def test_bfgs_ends_where_the_papers_gradient_vanishes_or_says_that_it_met_a_bound():
    found = select(X, Y, beta=2, bounds={"C": (0.5, 3)})
    assert found.points[0].parameters == pytest.approx({"C": 1, "sigma2": 1})
    L, gradient, *_ = papers_step(found.best.C, found.best.sigma**2, 2)
    assert found.best.value == pytest.approx(L) and abs(gradient[1]) < 1e-4 < -gradient[0]
    assert pytest.approx(3) == found.best.C and "C at its upper" in found.reason


def test_all_rows_are_used_as_given_and_the_estimator_can_do_likewise():
    A, y = ring(800)
    A, y = np.r_[A, A] * [1, 3], np.r_[y, y]
    steps = BFGS(epsilon=1e6)
    found = select(A, y, beta=2, optimizer=steps)
    assert found.rows == len(found.best.alpha) == 1600
    options = {"scale": None, "duplicates": "keep", "plan": "exact", "start": {"C": 1, "sigma": 1}}
    model = FBetaSVC(2, criterion="fbeta_bound", optimizer=steps, threshold=0, **options).fit(A, y)
    assert (model.C_, model.sigma_) == pytest.approx((found.best.C, found.best.sigma), rel=1e-2)


@pytest.mark.parametrize("criterion", ["fbeta_bound", "span"])
def test_each_problem_is_solved_once_a_point(criterion):
    class Counting:
        calls = 0

        def minimize(self, problem, start):
            self.calls += 1
            return Newton().minimize(problem, start)

    found = select(X, Y, criterion=criterion, solver=(solver := Counting()), optimizer="bfgs")
    assert solver.calls == 2 * len(found.points) > 4


def test_a_search_that_does_not_converge_says_so():
    with pytest.warns(ConvergenceWarning, match="max_evaluations"):
        assert not select(X, Y, optimizer=BFGS(max_evaluations=2)).converged
    with pytest.warns(ConvergenceWarning, match="solver|search"):
        assert not select(X, Y, solver=SMO(max_iter=30), optimizer="bfgs").converged


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": {"gamma": (1, 2)}}, "'C', 'sigma'"),
        ({"bounds": {"C": (3, 2)}}, "low, high"),
        ({"bounds": {"C": 3}}, "low, high"),
        ({"bounds": {"sigma": (2, 3)}, "start": {"sigma": 1}}, "outside the bounds"),
        ({"start": {"C": -1}}, "positive"),
        ({"loss": "hinge"}, "squared hinge"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        select(X, Y, **settings)


@pytest.mark.parametrize("solver", BACKENDS)
def test_evaluate_starts_from_an_earlier_point(solver):
    at = {"C": 2, "sigma": 1.5, "criterion": "fbeta_bound", "solver": solver}
    cold = evaluate(X, Y, **at)
    warm = evaluate(X, Y, **at, start=cold)
    assert warm.iterations < cold.iterations and warm.value == pytest.approx(cold.value)
    with pytest.raises(InputError, match="these rows"):
        evaluate(X[:30], Y[:30], **at, start=cold)


@pytest.mark.parametrize("criterion", ["fbeta_bound", "span"])
def test_evaluate_takes_a_kernel_matrix_and_its_derivatives(criterion):
    def at(width, **more):
        options = {"kernel": "precomputed", "criterion": criterion, "solver": Newton(1e-11)}
        return evaluate(1 / (1 + D / width), Y, C=2, beta=2, **options, **more)

    found = at(3, derivatives={"width": D / (3 + D) ** 2})
    assert found.gradient["width"] == pytest.approx(slope(lambda w: at(w).value, 3), rel=1e-5)
    with pytest.raises(InputError, match="symmetric"):
        at(3, derivatives={"width": np.triu(D)})
    with pytest.raises(InputError, match="precomputed"):
        evaluate(X, Y, C=1, sigma=1, derivatives={"width": D})


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", "sparse"])
def test_a_point_answers_by_its_alpha_and_intercept(kernel):
    new = blobs(25, 3, seed=1)[0]
    rbf = np.exp(-((new[:, None] - X) ** 2).sum(axis=2) / 8)
    train, rows, K = {
        "rbf": (X.copy(), new, rbf),
        "linear": (X.copy(), new, new @ X.T),
        "precomputed": (np.exp(-D / 8), rbf, rbf),
        "sparse": (sparse.csr_array(X), new, rbf),
    }[kernel]
    point = evaluate(train, Y, C=2, sigma=2, beta=2, kernel=kernel.replace("sparse", "rbf"))
    train *= 0  # The caller's array may change afterwards.
    point = pickle.loads(pickle.dumps(point))
    assert point.decision_function(rows) == pytest.approx(K @ (Y * point.alpha) + point.intercept)
    assert point.criterion == "span"
    with pytest.raises(InputError, match="has 2 columns"):
        point.decision_function(rows[:, :2])


def test_a_models_points_name_their_criterion_but_do_not_answer():
    point = FBetaSVC(criterion="radius_margin").fit(*blobs(60, gap=3)).selection_.points[0]
    assert point.criterion == "radius_margin"
    with pytest.raises(InputError, match="model's own"):
        point.decision_function(X)


def test_select_warns_of_the_corner_that_memorises_and_bounds_avoid_it():
    A, y = diabetes(768)
    with pytest.warns(FBetaWarning, match="degenerate.*bounds"):
        found = select(A[:100], y[:100], beta=2)
    assert (np.sign(found.best.decision_function(A[:100])) == y[:100]).all()
    best = select(A[:100], y[:100], beta=2, bounds={"sigma": (2, 10)}).best
    tested = scores(y[100:], np.where(best.decision_function(A[100:]) > 0, 1, -1), beta=2)
    assert tested.fbeta > tested.accept_everything().fbeta


@given(st.floats(0.1, 10), st.floats(0.1, 100), st.floats(0.3, 5))
def test_the_class_weights_cancel_in_the_papers_loss(beta, C, sigma):
    point = evaluate(X, Y, C=C, sigma=sigma, beta=beta, criterion="fbeta_bound")
    assert point.value == pytest.approx(2 * (1 + beta**2) * point.radius2 * point.alpha.sum())


def test_a_criterion_that_counts_scores_the_threshold_at_which_the_point_answers():
    point = evaluate(X, Y, C=0.01, sigma=2, criterion="cv")
    assert (point.decision_function(X) < 0).all() and point.value == pytest.approx(1)


def test_a_point_refuses_columns_in_another_order():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    point = evaluate(frame, Y, C=1, sigma=2)
    assert point.decision_function(frame) == pytest.approx(point.decision_function(X))
    with pytest.raises(InputError, match="'a', 'b', 'c', in that order"):
        point.decision_function(frame[["c", "b", "a"]])
