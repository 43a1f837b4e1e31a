"""The cell-wise and the sparse fit, against the exact dual machine and real refits."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from fbeta.kernels import Learned
from fbeta.kernels.metrics.scaled import Weighted
from fbeta.model.machines.svms import machine_of
from fbeta.selection import Plan, path, plans
from fbeta.selection.units import Units
from fbeta.selection.validation import Task, leave_out
from fbeta.solvers import linear
from fbeta.svm import partition
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import Features, PrimalFit
from fbeta.svm.sparse import SparseFit
from fbeta.training import centres
from fbeta.training.cells import CellFit
from fbeta.training.centres import RowCentres
from support import blobs, quiet, ring

SMALL_CELLS = Plan("cells", landmarks=20, cell_rows=300)


def board(n, seed):
    X = np.random.default_rng(seed).random((n, 2))
    return X, (6 * X).astype(int).sum(axis=1) % 2


def on_landmarks(problem, theta, count):
    features = Features(problem, theta, RowCentres().at(problem, np.arange(count)))
    return PrimalFit(problem, theta, features, np.zeros(len(problem)))


def test_one_cell_is_the_exact_machine():
    X, y = ring(300)
    assert FBetaSVC(plan="cells").fit(X, y).plan_ == "exact"
    problem, theta = Task.from_arrays(X, y, 3, 1, 2, "rbf")
    base = on_landmarks(problem, theta, 9)
    fit = CellFit(base, replace(problem, offset=np.zeros(300)), theta, 300, RowCentres()).trained()
    assert fit.machine().cells[0].values(X) == pytest.approx(
        DualFit(problem, theta).values, abs=1e-5
    )


@pytest.mark.parametrize("C", [1e2, 1e3, 1e6])
def test_landmarks_reach_the_optimum_of_least_squares_under_a_large_c(C):
    X, y = ring(2000)
    learned = FBetaSVC(kernel="learned").fit(X[:300], y[:300]).fitted_kernel_
    with quiet(), mock.patch.object(centres, "PrimalFit", wraps=PrimalFit) as made:
        FBetaSVC(kernel=learned, C=C, plan=Plan("low_rank", landmarks=300)).fit(X, y)
    fit = PrimalFit(*made.call_args.args)
    problem, features, m = fit.problem, fit.features, fit.features.width - 1
    K = features.expansion.matrix(problem.rows.read(slice(None))).astype(float)
    phi = np.c_[K @ features.whitening.T, np.ones(len(K))]
    root = np.sqrt(fit.theta["C"] * problem.cost) * (problem.y * fit.values < 1)
    w = np.linalg.lstsq(
        np.r_[root[:, None] * phi, np.eye(m, m + 1)], np.r_[root * problem.y, np.zeros(m)]
    )[0]
    assert problem.rows.X.dtype == (np.float32 if C <= 1e3 else np.float64) and fit.residual == 0
    assert fit.values[root > 0] == pytest.approx((phi @ w)[root > 0], abs=1e-3)


def test_two_cells_come_far_closer_to_the_exact_machine_than_their_landmarks():
    (X, y), new = ring(600), ring(500, 1)[0]
    names = ["cells", "low_rank", "exact"]
    with quiet():
        models = [
            FBetaSVC(C=1, sigma=0.7, threshold=0, plan=Plan(name, landmarks=8, cell_rows=300)).fit(
                X, y
            )
            for name in names
        ]
    cells, landmarks, exact = (model.decision_function(new) for model in models)
    assert [model.plan_ for model in models] == names
    assert np.abs(cells - exact).mean() < np.abs(landmarks - exact).mean() / 2


@pytest.mark.parametrize("groups", [None, np.arange(600) // 2])
@pytest.mark.parametrize("second", [False, True], ids=["one metric", "two"])
def test_the_left_out_values_of_cells_are_those_of_refits(groups, second):
    X, y = ring(600)
    problem, theta = Task.from_arrays(X, y, 1, 0.7, 1, "rbf")
    problem = replace(problem, units=Units(groups))
    base = on_landmarks(problem, theta, 30)
    local = replace(problem, offset=leave_out(base).values)
    if second:
        stretched = Weighted("sqeuclidean", None, weights=np.array([4.0, 0.5]))
        local = local.under(stretched)
    fit = CellFit(base, local, theta, 150, RowCentres()).trained()
    assert len(fit.members) == 4 and machine_of(base.function()).values(X) + fit.machine().values(
        X
    ) == pytest.approx(fit.values, abs=1e-6)
    rows = np.flatnonzero(y * fit.values < 0.5)[:40]
    units = problem.units.numbers(600)
    real = np.array([fit.refit(units != units[row])[row] for row in rows])
    allowed = 0.15 if groups is None else 1  # With groups, the machine beneath goes by folds.
    assert (
        np.abs(fit.leave_out()[rows] - real).mean()
        < allowed * np.abs(fit.values[rows] - real).mean()
    )


@pytest.mark.parametrize("kernel", ["rbf", "learned"])
def test_cells_add_what_few_landmarks_miss_and_are_stored_whole(kernel, tmp_path):
    (X, y), test = board(2000, 0), board(5000, 1)
    model = FBetaSVC(kernel=kernel, plan=SMALL_CELLS, n_jobs=2).fit(X, y)
    with quiet():
        alone = FBetaSVC(kernel=kernel, plan=replace(SMALL_CELLS, name="low_rank")).fit(X, y)
    assert model.plan_ == "cells" and model.score(*test) > max(0.9, alone.score(*test) + 0.1)
    assert model.estimate_.fbeta == pytest.approx(model.score(*test), abs=0.025)
    model.save(tmp_path / "m")
    values = model.decision_function(test[0])
    assert np.array_equal(load(tmp_path / "m").decision_function(test[0]), values)
    assert model.decision_function(test[0][7:8]) == pytest.approx(values[7])
    again = FBetaSVC(kernel=kernel, plan=SMALL_CELLS, n_jobs=1).fit(X[::-1], y[::-1])
    assert again.decision_function(test[0]) == pytest.approx(values, abs=1e-4)


def test_cells_leave_groups_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(1200) // 4
    X, y = rng.normal(rng.normal(size=(300, 4))[groups], 0.02), (rng.random(300) < 0.3)[groups]
    with quiet():
        found = FBetaSVC(C=10, sigma=0.3, plan=SMALL_CELLS).fit(X, y, groups=groups).estimate_
    assert found.fbeta < found.accept_everything().fbeta + 0.05


@given(st.integers(1, 900), st.integers(1, 900), st.integers(20, 200))
def test_a_partition_has_even_cells_unless_points_are_equal(n, different, size):
    points = np.random.default_rng(n).normal(size=(different, 3))[np.arange(n) % different]
    tree = partition.partition(np.eye(3), points, size)
    sizes = np.bincount(tree.cells(points))
    assert sizes.all() and sizes.max() <= max(1.1 * size, -(-n // different))


def test_auto_goes_by_the_expected_support_vectors(monkeypatch):
    monkeypatch.setattr(plans, "MOST_EXACT_SUPPORT", 1000)
    easy, noisy = blobs(2500, gap=6), blobs(2500, gap=1)
    chosen = [FBetaSVC(kernel="rbf").fit(*data).plan_ for data in (easy, noisy)]
    assert chosen == ["subsample", "low_rank"]
    assert FBetaSVC(kernel="learned").fit(*noisy).plan_ == "low_rank"
    X, y = board(4000, 0)
    flipped = np.random.default_rng(1).random(4000) < 0.1
    monkeypatch.setattr("fbeta.training.svms.centre_count", lambda *_: 20)  # Too few for it.
    auto = replace(SMALL_CELLS, name="auto")
    assert FBetaSVC(kernel="learned", plan=auto).fit(X, y ^ flipped).plan_ == "cells"
    with pytest.raises(InputError, match="no cells"):
        FBetaSVC(kernel="linear", plan="cells").fit(*easy)


def documents(n, seed, size=1.0):
    X = sparse.random_array((n, 300), density=0.04, rng=seed, format="csr")
    field = X @ np.random.default_rng(9).normal(size=300) + np.random.default_rng(seed).normal(
        0, 0.5, n
    )
    return X * np.geomspace(1, size, 300), np.where(field > 1.2, 1, -1)


@pytest.mark.parametrize(("C", "size"), [(0.01, 1), (1, 1), (300, 1), (1, 100)])
def test_the_sparse_fit_is_the_exact_machine_and_its_refits_are_real(C, size, monkeypatch):
    X, y = documents(600, 0, size)
    problem, theta = Task.from_arrays(X, y, C, None, 2, "linear")
    fit, exact, keep = SparseFit(problem, theta), DualFit(problem, theta), np.arange(600) % 5 > 0
    assert not fit.residual and fit.values == pytest.approx(exact.values, abs=5e-3)
    assert machine_of(fit.function()).values(X) == pytest.approx(fit.values, abs=1e-6)
    refitted = DualFit(problem, {"C": C / keep.mean()}).refit(keep)
    assert np.abs(fit.refit(keep) - refitted)[~keep].mean() < 0.1 * exact.values.std()


def test_a_sparse_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(linear, "MAX_NEWTON_STEPS", 1)
    assert SparseFit(*Task.from_arrays(*documents(600, 0, 1000), 100, None, 1, "linear")).residual


def test_c_is_selected_on_all_sparse_rows():
    (X, y), test = documents(2000, 0), documents(5000, 1)
    model = FBetaSVC(kernel="linear").fit(X, y)
    assert (model.plan_, model.selection_.rows, model.selection_.criterion) == ("exact", 2000, "cv")
    others = [FBetaSVC(kernel="linear", C=C).fit(X, y).score(*test) for C in (0.01, 0.3, 3, 100)]
    assert model.score(*test) > max(others) - 0.01 and min(others) < max(others) - 0.05
    assert model.estimate_.fbeta == pytest.approx(model.score(*test), abs=0.04)


def test_with_enough_rows_one_fold_selects_c_and_all_give_the_estimate(monkeypatch):
    X, y = documents(6000, 0)
    monkeypatch.setattr(path, "_ENOUGH_CASES", 100)
    quick, one = (FBetaSVC(kernel="linear", n_jobs=count).fit(X, y) for count in (2, 1))
    assert quick.threshold_ == one.threshold_
    monkeypatch.undo()
    full = FBetaSVC(kernel="linear", C=quick.C_).fit(X, y)
    searched = FBetaSVC(kernel="linear").fit(X, y).selection_
    assert quick.selection_.points[0].iterations < searched.points[0].iterations / 3
    for count in ("precision", "recall"):
        assert getattr(quick.estimate_, count) == pytest.approx(
            getattr(full.estimate_, count), 0.05
        )


@pytest.mark.parametrize("name", ["low_rank", "cells"])
def test_sparse_rows_can_take_these_plans_by_name(name):
    (X, y), plan = ring(900), replace(SMALL_CELLS, name=name)
    dense, found = (FBetaSVC(plan=plan, scale=None).fit(A, y) for A in (X, sparse.csr_array(X)))
    assert found.plan_ == name and found.score(sparse.csr_array(X), y) == pytest.approx(
        dense.score(X, y), abs=0.02
    )


@pytest.mark.parametrize("fine", [0, 1])
def test_cells_are_tried_only_if_neighbours_residuals_agree(fine, monkeypatch):
    monkeypatch.setattr(plans, "MOST_EXACT_SUPPORT", 1000)
    X, squares = board(4000, 0)
    y = 3 * X[:, 0] + 2 * fine * squares + np.random.default_rng(1).logistic(size=4000) > 2
    with mock.patch("fbeta.training.cells.CellFit", wraps=CellFit) as made:
        FBetaSVC(kernel=Learned(pairs=False), plan=replace(SMALL_CELLS, name="auto")).fit(X, y)
    assert made.called == fine


def test_classes_share_their_kernel_values():
    X = blobs(900)[0]
    with mock.patch.object(centres, "Features", wraps=Features) as made:
        model = FBetaSVC().fit(X[:600], X[:600].argmax(axis=1))
    assert made.call_count == 1 and model.score(X[600:], X[600:].argmax(axis=1)) > 0.85
