"""One suite, with one tolerance, for the whole registry."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.errors import ConvergenceWarning, InputError, LimitError, SolverError
from fbeta.solvers import QP, SMO, Attempt, available_solvers, get_solver, register_solver, solve
from fbeta.solvers.problem import Factor
from fbeta.svm import op3, op4
from support import BACKENDS, blobs, diabetes, interior_point, violation

TOLERANCE = 1e-6
every_backend = pytest.mark.parametrize("solver", BACKENDS)
SETTINGS = {
    "easy": {"C": 1, "sigma": 2},
    "large C": {"C": 1000, "sigma": 2},
    "nearly singular": {"C": 1000, "sigma": 30},
    "nearly diagonal": {"C": 0.001, "sigma": 0.05},
    "low rank": {"C": 100, "kernel": "linear"},
}


def assert_optimal(problem, solution):
    assert solution.converged
    assert violation(problem, solution.x) <= TOLERANCE
    assert solution.x.min() >= 0 and (solution.x <= problem.u).all()
    assert problem.s @ solution.x == pytest.approx(problem.t, abs=1e-10 * solution.x.sum())
    assert solution.objective == pytest.approx(interior_point(problem).obj_val, rel=TOLERANCE)


@every_backend
@pytest.mark.parametrize(
    ("beta", "optimum", "b", "support", "radius2"),
    [(1, 73.794835, 0.058057, 185, 1.580999), (2, 119.667699, 0.176687, 179, 1.537786)],
)
def test_reference_values(solver, beta, optimum, b, support, radius2):
    X, y = diabetes(200)
    machine = solve(op3(X, y, C=1.5, sigma=2, beta=beta), solver)
    assert (-machine.objective, machine.multiplier) == pytest.approx((optimum, b), abs=TOLERANCE)
    assert len(machine.support) == support
    sphere = solve(op4(X, y, C=1.5, sigma=2, beta=beta), solver)
    assert -sphere.objective == pytest.approx(radius2, abs=TOLERANCE)


@every_backend
@pytest.mark.parametrize("build", [op3, op4])
@pytest.mark.parametrize("case", SETTINGS)
def test_agrees_with_an_interior_point_solver(solver, build, case):
    problem = build(*diabetes(90), beta=2, **SETTINGS[case])
    assert_optimal(problem, solve(problem, solver))


@every_backend
@pytest.mark.parametrize("case", SETTINGS)
def test_hinge_loss(solver, case):
    problem = op3(*diabetes(90), beta=2, loss="hinge", **SETTINGS[case])
    if solver == "newton":
        with pytest.raises(SolverError, match=r"hinge.*smo"):
            solve(problem, solver)
    else:
        assert_optimal(problem, solve(problem, solver))


@every_backend
@pytest.mark.parametrize("build", [op3, op4])
def test_a_warm_start_reaches_the_same_answer_sooner(solver, build):
    X, y = diabetes(120)
    start = solve(build(X, y, C=10, sigma=2, beta=2), solver).x
    problem = build(X, y, C=10.1, sigma=2.005, beta=2)
    cold, warm = solve(problem, solver), solve(problem, solver, start)
    assert_optimal(problem, warm)
    assert warm.iterations < cold.iterations


@pytest.mark.parametrize("solver", BACKENDS)
@given(
    n=st.integers(2, 40),
    share=st.floats(0.02, 0.5),
    size=st.sampled_from([1e-6, 1, 1e6]),
    copies=st.booleans(),
    beta=st.floats(0.05, 20),
    log_C=st.floats(-4, 8),
    kernel=st.sampled_from(["rbf", "laplacian", "linear"]),
    kind=st.sampled_from(["op3", "op4", "hinge"]),
)
def test_the_answer_is_optimal_unless_the_problem_is_ill_conditioned_and_it_says_so(
    solver, n, share, size, copies, beta, log_C, kernel, kind
):
    X, y = blobs(n, 3, seed=n, share=share)
    X = size * (X[np.arange(n) // 3] if copies else X)
    settings = {"C": 10**log_C, "sigma": size, "beta": beta, "kernel": kernel}
    loss = "hinge" if kind == "hinge" else "squared_hinge"
    problem = op4(X, y, **settings) if kind == "op4" else op3(X, y, loss=loss, **settings)
    try:
        solution = solve(problem, solver)
    except SolverError:
        hard = np.linalg.cond(problem.Q) > 1e11
        assert hard or (solver, kind) == ("newton", "hinge")
        return
    assert np.isfinite([*solution.x, solution.multiplier, solution.objective]).all()
    rounding = 1e-14 * (np.abs(problem.Q) @ solution.x).max() / problem.unit
    assert solution.residual == pytest.approx(violation(problem, solution.x), abs=rounding + 1e-12)
    assert solution.converged == (solution.residual <= TOLERANCE)
    assert solution.converged or np.linalg.cond(problem.Q) > 1e7 or rounding > TOLERANCE / 1000


@pytest.mark.parametrize("kind", ["op3", "op4", "hinge"])
def test_blocks_on_rows_from_the_cache_agree_with_the_dense_matrix(kind):
    X, y = blobs(1700, 6)
    settings = {"C": 3, "sigma": 1.5, "beta": 2}
    loss = "hinge" if kind == "hinge" else "squared_hinge"
    problem = op4(X, y, **settings) if kind == "op4" else op3(X, y, loss=loss, **settings)
    solution = solve(problem, "smo")
    assert "Q" not in vars(problem)
    assert solution.converged and violation(problem, solution.x) <= TOLERANCE


@given(st.integers(0, 1000))
def test_an_updated_factor_is_a_factor(seed):
    rng, problem = np.random.default_rng(seed), op3(*blobs(50), C=2, sigma=1)
    factor = Factor.of(problem, np.arange(40))
    wanted = np.r_[np.ones(15, bool), rng.random(35) < rng.random()]
    new = factor.updated(problem, wanted, rng.random(50))
    assert sorted(new.rows) == list(np.flatnonzero(wanted))
    np.testing.assert_allclose(
        np.tril(new.L) @ np.tril(new.L).T, problem.block(new.rows), atol=1e-13
    )


def test_a_backend_is_not_taken_at_its_word():
    @dataclass
    class Lazy:
        def minimize(self, problem, start):
            return Attempt(np.ones(len(problem)), 1)

    register_solver("lazy", Lazy())
    assert "lazy" in available_solvers() and get_solver("lazy") == Lazy()
    assert not solve(op3(*blobs(), C=1, sigma=1), "lazy").converged
    with pytest.warns(ConvergenceWarning, match="residual"):
        FBetaSVC(C=1, sigma=1, threshold=0, solver="lazy").fit(*blobs())


def test_running_out_of_iterations_is_reported():
    solution = solve(op3(*blobs(), C=1, sigma=1), SMO(max_iter=5))
    assert solution.iterations == 5 and not solution.converged


def test_unknown_and_taken_names():
    with pytest.raises(InputError, match=r"smo.*osqp.*slsqp"):
        get_solver("cplex")
    with pytest.raises(InputError, match="not free"):
        register_solver("smo", SMO())
    with pytest.raises(InputError, match="minimize"):
        register_solver("mine", object())


@pytest.mark.parametrize("solver", ["osqp", "slsqp"])
def test_too_many_rows_are_refused_before_the_matrix_is_built(solver):
    problem = op3(*blobs(20_000, 2), C=1, sigma=1)
    with pytest.raises(LimitError, match=r"GB.*smo"):
        solve(problem, solver)
    assert "Q" not in vars(problem)


@pytest.mark.parametrize("solver", BACKENDS)
@pytest.mark.parametrize("u", [np.inf, 0.3])
def test_a_problem_from_its_own_matrix(solver, u):
    rng = np.random.default_rng(0)
    A, s = rng.normal(size=(25, 40)), np.resize([1.0, -1, 1], 25)
    problem = QP(Q=A @ A.T / 40, p=rng.normal(size=25), s=s, t=0.7, u=np.full(25, u))
    assert pytest.approx(A @ A.T / 40) == problem.Q
    if solver == "newton" and u < np.inf:
        with pytest.raises(SolverError):
            solve(problem, solver)
        return
    found = solve(problem, solver)
    assert found.converged and found.x == pytest.approx(interior_point(problem).x, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Q": [[1, 1], [0, 1]]}, "symmetric"),
        ({"s": [1, 2]}, "s must"),
        ({"p": [1]}, "each of 2"),
        ({"t": -1}, "no x"),
    ],
)
def test_a_problem_that_is_none(change, message):
    with pytest.raises(InputError, match=message):
        QP(**{"Q": np.eye(2), "p": [1, 1], "s": [1, 1], "t": 1, "u": np.inf} | change)


@pytest.mark.parametrize(
    ("Q", "u", "is_minimum"),
    [
        (-np.eye(2), np.inf, False),  # It falls for ever along x = (a, a).
        (np.array([[1.0, -3], [-3, 1]]), np.inf, False),
        (np.array([[1.0, 3], [3, 1]]), np.inf, True),  # Indefinite, but convex where s'x = 0.
        (-np.eye(2), 1.0, True),
    ],
)
def test_an_indefinite_problem_is_called_solved_only_at_a_minimum(Q, u, is_minimum):
    assert solve(QP(Q, 5.0, np.array([1, -1]), u=u)).converged == is_minimum


def test_a_maximum_is_not_called_solved():
    assert not solve(QP(-np.eye(2), 0.0, np.array([1, -1]), u=10.0), "smo").converged


def test_a_sparse_matrix_is_solved_as_the_dense_one():
    Q, s = (
        sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(6, 6)),
        np.resize([1, -1], 6),
    )
    assert solve(QP(Q, -1.0, s)).x == pytest.approx(solve(QP(Q.toarray(), -1.0, s)).x)
