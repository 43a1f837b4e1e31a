import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbeta import FBetaSVC
from fbeta.errors import InputError, SolverError
from fbeta.kernels import Polynomial
from fbeta.kernels.metrics.scaled import Weighted
from fbeta.selection import evaluate
from fbeta.selection.coordinates import Coordinates
from fbeta.selection.criteria import CRITERIA
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.search import OnAllRows
from fbeta.selection.units import Units
from fbeta.selection.validation import Task
from fbeta.solvers import SMO, Newton
from fbeta.svm.dual import DualFit, Workspace
from support import BACKENDS, ROOT, blobs, diabetes, quiet, slope

SMOOTH = ["span", "fbeta_bound", "radius_margin"]


@pytest.mark.parametrize("solver", BACKENDS)
@pytest.mark.parametrize(
    ("criterion", "beta", "value", "by_C", "by_sigma2"),
    [
        ("fbeta_bound", 1, 933.3566, 234.81, 26.844),
        ("fbeta_bound", 2, 3680.4669, 814.19, 212.00),
        ("span", 1, 145.62734, 3.852, -3.4316),
        ("span", 2, 300.58785, 22.633, -11.1005),
    ],
)
def test_reference_values(solver, criterion, beta, value, by_C, by_sigma2):
    point = evaluate(*diabetes(200), criterion=criterion, beta=beta, C=1.5, sigma=2, solver=solver)
    assert point.value == pytest.approx(value, rel=1e-6)
    assert point.gradient == pytest.approx({"C": by_C, "sigma2": by_sigma2}, rel=2e-4)


@pytest.mark.parametrize("criterion", SMOOTH)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", Polynomial(2, "auto")])
@pytest.mark.parametrize("grouped", [False, True])
def test_gradients_match_finite_differences(criterion, kernel, grouped):
    problem, theta = Task.from_arrays(*blobs(60), C=0.8, sigma=1.7, beta=2, kernel=kernel)
    rng = np.random.default_rng(0)
    groups = rng.integers(25, size=60) if grouped else None
    problem, loss = (
        replace(problem, weight=rng.uniform(0.5, 2, 60), units=Units(groups)),
        CRITERIA.get(criterion),
    )
    gradient = loss(DualFit(problem, theta)).gradient
    assert gradient.keys() == theta.keys()
    for name, value in theta.items():
        expected = slope(
            lambda v, name=name: loss(DualFit(problem, theta | {name: v})).value, value
        )
        assert gradient[name] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("criterion", SMOOTH)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_per_feature_gradients_match_finite_differences(criterion, kernel):
    problem, theta = Task.from_arrays(*blobs(60, 3), C=0.8, sigma=1.7, beta=2, kernel=kernel)
    weights = np.array([0.5, 1, 2])
    metric = Weighted(problem.metric.measure, weights=weights)
    trials = OnAllRows(problem.under(metric), CRITERIA.get(criterion), Workspace(reuse=False))
    trials.coordinates = Coordinates(metric.parameters(), theta, 10)
    gradient = trials.at(theta | {"features": weights}).gradient["features"]
    for k in range(3):

        def value(weight, k=k):
            moved = np.where(np.arange(3) == k, weight, weights)
            return trials.at(theta | {"features": moved}).value

        assert gradient[k] == pytest.approx(slope(value, weights[k]), rel=1e-5)


@given(st.floats(0.05, 50), st.floats(0.3, 10), st.floats(0.05, 20))
def test_radius_margin_is_the_papers_loss_at_beta_one(C, sigma, beta):
    X, y = blobs(40)
    ours = evaluate(X, y, criterion="fbeta_bound", beta=1, C=C, sigma=sigma)
    baseline = evaluate(X, y, criterion="radius_margin", beta=beta, C=C, sigma=sigma)
    assert (ours.value, ours.gradient) == (baseline.value, baseline.gradient)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_span_equals_solving_again_on_the_rest_of_the_support_set(grouped):
    problem, theta = Task.from_arrays(*blobs(60, gap=3), C=3, sigma=2, beta=2, kernel="rbf")
    units = np.arange(60) // 3 if grouped else np.arange(60)
    fit = DualFit(replace(problem, units=Units(units if grouped else None)), theta)
    found, K, support = fit.left_out, fit.gram.K, fit.solution.support
    assert len(support) < 50
    expected = np.empty(60)
    for unit in np.unique(units):
        S = support[units[support] != unit]
        A = np.ones((len(S) + 1, len(S) + 1))
        A[:-1, :-1], A[-1, -1] = K[np.ix_(S, S)] + np.diag(fit.qp.ridge[S]), 0
        *c, b = np.linalg.solve(A, np.r_[problem.y[S], 0])
        expected[units == unit] = K[units == unit][:, S] @ c + b
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_evaluate_refuses_what_it_cannot_answer():
    X, y = blobs()
    with pytest.raises(InputError, match=r"-1 or \+1"):
        evaluate(X, y > 0, C=1, sigma=1)
    with pytest.raises(SolverError, match="residual"):
        evaluate(X, y, C=1, sigma=1, solver=SMO(max_iter=3))


@given(st.integers(0, 99), st.sampled_from([1, 3]), st.sampled_from(["rbf", "linear"]))
def test_the_gradient_of_any_function_of_the_left_out_values(seed, size, kernel):
    problem, theta = Task.from_arrays(*blobs(45, 3, seed, gap=3), 4, 1.7, 2, kernel)
    problem = replace(problem, units=Units(None if size == 1 else 2 * (np.arange(45) // size)))
    slopes = np.random.default_rng(seed).normal(size=45)

    def fit(**moved):
        return DualFit(problem, theta | moved, Workspace(Newton(1e-12), reuse=False))

    assert len(fit().solution.support) < 45
    for name, found in fit().left_out_gradient(slopes).items():
        expected = slope(lambda v, k=name: slopes @ fit(**{k: v}).left_out, theta[name], 1e-6)
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("criterion", ["span_bound", "vc"])
def test_the_bounds_as_criteria_select_the_least_of_their_estimates(criterion, loss):
    X, y = blobs(60, 2, gap=4)
    options = {"loss": loss, "threshold": 0, "kernel": "linear", "pos_label": 1}
    model = FBetaSVC(2, criterion=criterion, **options).fit(X, y)

    def estimate(C):
        with quiet():
            found = FBetaSVC(2, C=C, **options).fit(X, y).compare_estimates(X, y, criterion)
        return found["vc"].error if criterion == "vc" else 1 - found[criterion].fbeta

    tried = [estimate(point.C) for point in model.selection_.points]
    assert len(set(tried)) > 1 and estimate(model.C_) == pytest.approx(min(tried))
    assert model.score(*blobs(500, 2, 1, gap=4)) > 0.9
    with pytest.raises(InputError, match="definite"):
        FBetaSVC(criterion=criterion, kernel="sigmoid").fit(X, y)
    with pytest.raises(InputError, match="whole groups"):
        FBetaSVC(criterion=criterion).fit(X, y, groups=np.arange(60) // 2)


def test_the_gradients_of_the_radius_and_of_any_function_of_alpha():
    problem, theta = Task.from_arrays(*blobs(50), C=0.8, sigma=1.7, beta=2, kernel="rbf")
    factors = np.random.default_rng(0).normal(size=50)

    def fit(**moved):
        return DualFit(problem, theta | moved, Workspace(Newton(1e-11), reuse=False))

    of_alpha = fit().alpha_gradient(2 * factors * fit().alpha)
    for name, value in theta.items():
        by_alpha = slope(lambda x, name=name: factors @ fit(**{name: x}).alpha ** 2, value)
        by_radius = slope(lambda x, name=name: fit(**{name: x}).radius2, value)
        assert of_alpha[name] == pytest.approx(by_alpha, rel=1e-5)
        assert fit().radius2_gradient()[name] == pytest.approx(by_radius, rel=1e-5)


@pytest.mark.parametrize("name", list(CRITERIA.entries))
def test_the_built_in_criteria_use_only_what_is_documented(name):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page[page.index("| Part of the fit |") :].split("\n\n")[0]
    documented = {
        word for line in table.splitlines() for word in re.findall(r"`(\w+)", line.split("|")[1])
    }
    fit = CriterionFit(*Task.from_arrays(*blobs(40), C=0.8, sigma=1.7, beta=2, kernel="rbf"))
    public = SimpleNamespace(**{word: getattr(fit, word) for word in documented})
    assert CRITERIA.get(name)(public).value == pytest.approx(CRITERIA.get(name)(fit).value)
