"""The learned kernel, as a user meets it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import brier_score_loss
from sklearn.utils import estimator_checks

from fbeta import FBetaSVC, load, plots
from fbeta.errors import DataNotice, InputError
from fbeta.model.attributes import fitted
from fbeta.selection import Adam
from fbeta.sweep import sweep
from support import DIABETES, blobs, quiet, ring


def learned(beta=1.0, **params):
    return FBetaSVC(beta, kernel="learned", **params)


def table(n, seed):
    """Each of a heavy tail, a missing value, a weekday and a town tells part of the class."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "id": np.arange(n),
            "amount": rng.lognormal(0, 3, n),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 10, n)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "town": [f"t{k}" for k in rng.integers(70, size=n)],
            "noise": rng.normal(size=n),
        }
    )
    causes = [X.amount < 0.03, X.age.isna(), X.day.dt.day_of_week == 6, X.town.str.endswith("7")]
    return X, np.any(causes, axis=0)


TABLE, NEW = table(900, 0), table(3000, 1)


@pytest.fixture(scope="module")
def model():
    with pytest.warns(DataNotice, match="'id'"):
        return learned(probability=True, assume_independent=True).fit(*TABLE)


def test_a_table_is_used_as_it_is(model):
    with quiet():
        assert model.score(*NEW) > 0.95 > 0.8 > FBetaSVC(kernel="rbf").fit(*TABLE).score(*NEW)
    shares = dict(zip(TABLE[0], model.relevances_, strict=True))
    assert shares["id"] == 0 and sum(shares.values()) == pytest.approx(1)
    assert 3 * shares["noise"] < min(shares[name] for name in ("amount", "age", "day", "town"))
    assert brier_score_loss(NEW[1], model.predict_proba(NEW[0])[:, 1]) < 0.04


def test_the_record_of_the_search(model):
    search = model.selection_
    assert (search.optimizer, search.criterion, search.rows) == ("adam", "span", 900)
    assert search.best.value < search.points[0].value / 2
    assert model.sigma_ is None and model.kernel_ == "learned"


def test_it_is_stored_whole(model, tmp_path):
    model.save(tmp_path / "m")
    new = NEW[0][:50].assign(town=["Lima", None] * 25)
    for copy in load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        with pytest.warns(DataNotice, match="Lima"):
            assert np.array_equal(copy.predict_proba(new), model.predict_proba(new))
        assert np.array_equal(copy.relevances_, model.relevances_)
        assert copy.estimate_ == model.estimate_


def test_the_curves():
    with quiet():
        model = learned(assume_independent=True).fit(*NEW)
    axes = plots.learned_curves(model, plots.panels(6))
    curves = {ax.get_xlabel(): ax.lines[0].get_data() for ax in axes}
    assert set(curves) == {"amount", "age", "day", "noise"}
    below, above = np.diff(np.interp([0.005, 0.1, 1, 20], *curves["amount"]))[::2]
    assert below > 3 * above
    assert len(plots.overview(model, *NEW).axes) == 7
    with pytest.raises(InputError, match="learned"):
        plots.learned_curves(FBetaSVC(kernel="rbf").fit(*blobs()))


def test_row_order_and_threads_change_nothing():
    X, y = ring(5000, extra=20)
    order, quick = np.random.default_rng(0).permutation(5000), Adam(steps=12)
    one = learned(n_jobs=1, optimizer=quick).fit(X, y).decision_function(X)
    two = learned(n_jobs=2, optimizer=quick).fit(X[order], y[order]).decision_function(X)
    other = learned(random_state=1, optimizer=quick).fit(X, y).decision_function(X)
    assert one == pytest.approx(two, abs=1e-9) and np.abs(one - other).max() > 1e-3


def test_noise_is_not_mistaken_for_signal():
    gaps = []
    for seed in range(4):
        X, y = blobs(200, 60, seed, share=0.15, gap=0)
        with quiet():
            estimate = learned().fit(X, y).estimate_
        gaps.append(estimate.fbeta - estimate.accept_everything().fbeta)
    assert np.mean(gaps) < 0.02


def test_it_stops_early_where_there_is_nothing_to_learn():
    X, y = blobs(1200, 2, share=0.5, gap=0)
    with quiet():
        search = learned(optimizer=Adam(steps=300, batch_rows=200)).fit(X, y).selection_
    assert search.evaluations < 300 and "gained under" in search.reason


def test_groups_keep_siblings_from_flattering_it():
    rng, groups = np.random.default_rng(0), np.arange(400) // 5
    X = rng.normal(size=(80, 4))[groups] + 0.05 * rng.normal(size=(400, 4))
    y = (rng.random(80) < 0.3)[groups]
    with quiet():
        assert learned().fit(X, y, groups=groups).estimate_.fbeta < 0.6
        assert learned(assume_independent=True).fit(X, y).estimate_.fbeta > 0.9


def test_weights_decide_between_two_rules_whatever_their_unit():
    X = np.random.default_rng(0).normal(size=(400, 2))
    first = np.arange(400) < 200
    y, weight = np.where(first, X[:, 0], X[:, 1]) > 0, np.where(first, 1, 0.01)
    found = [learned().fit(X, y, weight * unit) for unit in (1, 1e6)]
    assert found[0].score(X, X[:, 0] > 0) > 0.95
    assert found[0].decision_function(X) == pytest.approx(found[1].decision_function(X), abs=1e-3)


def test_classes_and_labels_share_one_metric(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 3))
    labels = learned().fit(X, X[:, :2] > 0.5)
    assert [own.argmax() for own in labels.relevances_ if own[2] < own.max() / 5] == [0, 1]
    assert len({one.machine.main.metric for one in fitted(labels).binaries}) == 1
    labels.save(tmp_path / "m")
    assert np.array_equal(load(tmp_path / "m").decision_function(X), labels.decision_function(X))
    assert learned().fit(X, X.argmax(1)).estimate_.fbeta > 0.85


@pytest.mark.parametrize("solver", ["smo", "newton", "osqp", "slsqp"])
def test_a_backend_by_name(solver):
    X, y = ring(100)
    expected = learned(keep_rows=True).fit(X, y).decision_function(X)
    assert learned(solver=solver).fit(X, y).decision_function(X) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize(
    "params", [{"C": 3}, {"threshold": 0}, {"reuse_solutions": False}, {"plan": "low_rank"}]
)
def test_other_settings(params):
    fit = learned(**params).fit(*ring(300, extra=6))
    assert fit.score(*ring(2000, 1, extra=6)) > 0.75
    tried = {point.C for point in fit.selection_.points}
    if "C" in params:
        assert tried == {fit.C_} == {params["C"]}
    else:
        assert min(tried) < fit.C_ / 1.4 < max(tried)
    if "threshold" in params:
        assert fit.threshold_ == params["threshold"]
    else:
        assert fit.threshold_ == pytest.approx(fit.with_threshold(beta=1).threshold_)
        assert fit.with_threshold(beta=2).threshold_ < fit.threshold_ != 0


@pytest.mark.parametrize(
    "params",
    [
        {"sigma": 1},
        {"loss": "hinge"},
        {"optimizer": "grid"},
        {"criterion": "cv"},
        {"scale": "best"},
    ],
)
def test_what_cannot_work_is_refused_with_what_can(params):
    with pytest.raises(InputError, match=f"leave {next(iter(params))} at .* or use kernel="):
        learned(**params).fit(*blobs())


def test_sparse_rows_are_refused():
    X, y = blobs()
    with pytest.raises(InputError, match='sparse X: use kernel="linear"'):
        learned().fit(sparse.csr_array(X), y)


def test_the_estimates_can_be_compared():
    X, y = ring(200)
    found = learned().fit(X, y).compare_estimates(X, y, ["span", "loo"])
    assert found["span"].fbeta == pytest.approx(found["loo"].fbeta, abs=0.02)


def test_adam_also_serves_other_kernels():
    X, y = ring(150)
    best = [FBetaSVC(optimizer=name).fit(X, y).selection_.best.value for name in ("adam", "bfgs")]
    assert best[0] == pytest.approx(best[1], rel=0.02)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    excused = {"check_sample_weight_equivalence_on_dense_data": "as SVC"}
    results = estimator_checks.check_estimator(
        learned(), expected_failed_checks=excused, on_fail=None
    )
    assert len(results) > 50
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_a_sweep_takes_missing_values():
    X, y = ring(600)
    X[::9, 0] = np.nan
    rows = sweep({"ring": (X, y)}, grid={"kernel": ["learned", "rbf"]})
    assert rows[0]["test_fbeta"] > 0.6 and 'kernel="learned"' in rows[1]["error"]


def test_the_command_line(cli):
    out, err = cli("train", DIABETES, "--json", "-o", "m")
    shares = json.loads(out)["relevances"]
    assert len(shares) == 8 and shares["glucose"] > 2 * shares["blood_pressure"] and not err
    assert cli("predict", "m", DIABETES)[0].count("\n") == 769


def discrete_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(600, 4))
    return X, X[:, 0] + 0.3 * rng.normal(size=600) > 1.3


def test_a_c_that_float32_cannot_bear_gives_the_right_values(tmp_path):
    X, y = discrete_rows()
    FBetaSVC(kernel="learned", C=1e5, threshold=0, duplicates="keep", keep_rows=True).fit(
        X, y
    ).save(tmp_path / "m")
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
