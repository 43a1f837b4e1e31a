"""Searches and sweeps that once went wrong without saying so."""

import errno
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from fbeta import FBetaSVC, load, plots
from fbeta.kernels import Parameter, register_kernel
from fbeta.kernels.rbf import RBF
from fbeta.solvers import SMO
from fbeta.storage import objects
from fbeta.sweep import Thresholded, compare, read_results, sweep
from fbeta.sweep.results import as_row
from support import blobs, quiet, ring


def discrete_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(600, 4))
    return X, X[:, 0] + 0.3 * rng.normal(size=600) > 1.3


def test_a_c_that_float32_cannot_bear_gives_the_right_values(tmp_path):
    X, y = discrete_rows()
    FBetaSVC(kernel="learned", C=1e5, threshold=0, duplicates="keep").fit(X, y).save(tmp_path / "m")
    model, sign = load(tmp_path / "m"), 2.0 * y - 1
    # At the optimum the slacks of the two classes balance, and are the coefficients over C.
    slack = sign * np.maximum(1 - sign * model.decision_function(X), 0)
    assert abs(slack.sum()) < 1e-4 * np.abs(slack).sum()
    again = model.kernel_matrix(X) @ (1e5 * slack) + model.intercept_
    assert again == pytest.approx(model.decision_function(X), abs=0.01)


def test_a_huge_c_on_discrete_rows_still_learns():
    X, y = discrete_rows()
    model = FBetaSVC(kernel="learned", C=1e4).fit(X, y)
    assert np.isfinite([point.value for point in model.selection_.points]).all()
    # With no regularisation left, each of the 81 cases goes by the vote of its rows.
    case = X @ 3 ** np.arange(4)
    vote = (np.bincount(case, y) / np.maximum(np.bincount(case), 1))[case]
    assert model.selection_.converged
    assert np.mean((model.predict(X) == (vote > 0.5))[vote != 0.5]) > 0.95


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


def texts(n):
    rng = np.random.default_rng(0)
    y = rng.random(n) < 0.3
    words = rng.integers(60, size=(n, 8)) + 15 * y[:, None]
    return pd.Series([" ".join(f"w{k}" for k in own) for own in words]), y


def test_on_text_the_default_kernel_and_rbf_are_two_jobs(tmp_path):
    data, path = {"texts": texts(1000)}, tmp_path / "r.csv"
    (default,) = sweep(data, path)
    (named,) = sweep(data, path, grid={"kernel": ["rbf"]})
    (auto,) = sweep(data, grid={"solver": ["auto"]})
    assert len(read_results(path)) == 2
    assert (default["kernel"], default["selected_kernel"]) == ("linear", "linear")
    assert (named["kernel"], named["selected_kernel"]) == ("rbf", "rbf")
    assert (auto["selected_C"], auto["stop_reason"]) == (
        default["selected_C"],
        default["stop_reason"],
    )


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mean of Gaussians, each with its own width."""

    units: np.ndarray
    measure, definite = "sqeuclidean", True

    def parameters(self, spread):
        return (Parameter("widths", self.units * spread, 0, -3, 3),)

    def values(self, D, theta):
        return np.exp(-D / theta["widths"][:, None, None]).mean(axis=0)

    def derivative(self, D, theta, name):
        widths = theta["widths"][:, None, None]
        return np.exp(-D / widths) * D / widths**2 / len(widths)


def test_a_kernel_with_vectors_is_searched_and_stored(tmp_path):
    register_kernel("mixture", Mixture(np.ones(2)))
    X, y = ring(100)
    model = FBetaSVC(kernel=Mixture(np.array([0.1, 1, 10]))).fit(X, y)
    assert model.selection_.best.value < model.selection_.points[0].value
    model.save(tmp_path / "m")
    copy = load(tmp_path / "m")
    assert np.array_equal(copy.decision_function(X), model.decision_function(X))
    assert copy.kernel.units.tolist() == [0.1, 1, 10]


def test_a_new_built_in_kernel_keeps_its_settings(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Raised(RBF):
        power: float = 1.0

        def values(self, D, theta):
            return super().values(D, theta) ** self.power

    register_kernel("raised", Raised())
    monkeypatch.setitem(objects._OWN, Raised, "raised")
    FBetaSVC(kernel=Raised(3.0), C=1, sigma=1).fit(*ring(60)).save(tmp_path / "m")
    assert load(tmp_path / "m").kernel == Raised(3.0)


def test_a_solver_that_gives_up_does_not_win():
    methods = {"hasty": {"solver": SMO(max_iter=5)}, "smo": {"solver": "smo"}}
    grid = {"C": [10], "sigma": [1], "threshold": [0]}
    rows = sweep({"ring": ring(200)}, methods=methods, grid=grid, repeats=2)
    assert all(row["iterations"] > 0 for row in rows)
    axes = plots.performance_profile(rows, plots.panels(1)[0], by="method", measure="iterations")
    assert [line.get_ydata().max() for line in axes.lines] == [0, 1]
    rows[0]["warnings"] = ""
    assert "1 job(s) unsolved for 'hasty'" in compare(rows, measure="seconds").notes[0]


def rows_of(scores, measure="test_fbeta"):
    shared = {"train_rows": 80, "test_rows": 20, "beta": 1}
    return [
        as_row(shared | {"data": f"d{data}", "seed": seed, "method": f"m{k}", measure: value})
        for (data, seed, k), value in np.ndenumerate(scores)
    ]


def test_ties_do_not_make_few_wins_significant_and_a_small_p_shows():
    scores = np.full((14, 1, 2), 0.5)
    scores[:5, 0, 1] += [0.01, 0.02, 0.03, 0.04, 0.05]
    assert compare(rows_of(scores)).wilcoxon == {"m1": pytest.approx(2 / 2**5)}
    scores[:, 0, 1] = np.linspace(0.6, 0.7, 14)
    assert f"{2 / 2**14:.3g}" in compare(rows_of(scores)).table()
    assert "under 7 data sets" in compare(rows_of(np.arange(18).reshape(6, 1, 3) / 20)).table()


def test_times_are_compared_by_their_ratios_and_latex_is_a_float():
    found = compare(rows_of([[[1, 2]] * 2, [[1000, 8000]] * 2], "seconds"), measure="seconds")
    assert found.ratios["m1"]["d1"].mean == pytest.approx(8)
    assert found.overall_ratios["m1"].mean == pytest.approx(4) and "m1 over m0" in found.table()
    lines = found.table("latex").splitlines()
    assert (lines[0], lines[-1]) == (r"\begin{table}", r"\end{table}")
    assert r"d1 & \textbf{1000} & 8000 \\" in lines


def test_many_sets_and_methods_give_a_line_for_each_method():
    scores = np.random.default_rng(0).normal(np.arange(7)[:, None, None] / 10, 0.01, (7, 3, 5))
    rows = [row | {"beta": beta} for row in rows_of(scores) for beta in (1, 2)]
    ax = plots.measure_by_setting(rows, plots.panels(1)[0], setting="beta")
    assert len(ax.containers) == 5 and "7 data sets" in ax.get_ylabel()
    assert np.ptp(ax.get_ylim()) < 0.05


def test_the_plot_of_the_loss_marks_the_point_that_is_used():
    model = FBetaSVC(kernel="learned").fit(*ring(100))
    star = plots.loss_by_iteration(model, plots.panels(1)[0]).lines[-1]
    assert model.selection_.points[star.get_xdata()[0] - 1].C == model.C_


def logistic(beta, random_state):
    return LogisticRegression(random_state=random_state)


def test_a_peer_can_be_given_fbetas_threshold():
    methods = {"plain": logistic, "tuned": Thresholded(logistic), "fbeta": {"kernel": "linear"}}
    data = {"blobs": blobs(3000, share=0.08, gap=1.5)}
    plain, tuned, own = (r["test_fbeta"] for r in sweep(data, methods=methods, grid={"beta": [2]}))
    assert plain + 0.15 < tuned == pytest.approx(own, abs=0.04)


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    rows = sweep({"blobs": blobs()}, tmp_path / "r.csv")
    assert read_results(tmp_path / "r.csv") == rows and not rows[0]["error"]
