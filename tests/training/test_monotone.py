import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import lsq_linear

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError
from fbeta.model.attributes import fitted
from fbeta.selection import Plan
from fbeta.svm.primal import PrimalFit
from fbeta.training import centres
from fbeta.training.cluster import training
from support import DIABETES, quiet

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
RULES = {"income": -1, "late": 1}


def loans(n, seed, weekly=0.0):
    """The true risk breaks both rules in places."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"income": rng.lognormal(size=n), "late": rng.poisson(2, n) * 1.0})
    X["age"], X["town"] = rng.normal(size=n), [f"t{k}" for k in rng.integers(15, size=n)]
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n) * 700 // n, "D")
    risk = np.sin(3 * np.log(X.income)) - 1.5 * np.log(X.income) + X.late * (X.late != 3) + X.age**2
    risk += weekly * np.sin(np.arange(n) * 25 // n * 7)
    X.loc[rng.random(n) < 0.1, "income"] = np.nan
    return X, (risk + rng.logistic(size=n) > 4).to_numpy()


def on_dask(model):
    X, y = loans(4000, 0)
    frame = dd.from_pandas(X.assign(label=y), 3)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "MAX_TRAINING_ROWS": 1500,
            "_PILOT_SHARE": 0.4,
            "_MIN_MINORITY_ROWS_TO_RESAMPLE": 100,
        }.items():
            patch.setattr(training, name, value)
        return model.fit(frame.drop(columns="label"), frame["label"])


def routed(model):
    assert fitted(model.fit(*loans(1200, 0, weekly=4))).route
    return model


def twice(model):
    X, y = loans(300, 0)
    return model.fit(pd.concat([X, X[:100]]), np.r_[y, y[:100]])


def usual(model):
    return model.fit(*loans(700, 0))


WAYS = {
    "default": ({}, usual),
    "rbf": ({"kernel": "rbf", "plan": "exact"}, usual),
    "linear": ({"kernel": "linear"}, usual),
    "cells": ({"kernel": "learned", "plan": Plan("cells", landmarks=30, cell_rows=200)}, usual),
    "copies": ({"keep_rows": True}, twice),
    "routed": ({}, routed),
    "dask": ({}, on_dask),
    "refit": ({}, lambda model: usual(model).refit(*loans(800, 1))),
}


@pytest.fixture(scope="module", params=WAYS)
def scorers(request, tmp_path_factory):
    """Of a stored model, and of its export."""
    params, fit = WAYS[request.param]
    folder = tmp_path_factory.mktemp("ruled")
    with quiet():
        fit(FBetaSVC(monotone=RULES, **params)).save(folder / "m")
    (model := load(folder / "m")).export(folder / "m.onnx", keep_rows=True)
    session = onnxruntime.InferenceSession(folder / "m.onnx")

    def exported(X):
        X = X.assign(day=(X.day - pd.Timestamp(0)).dt.total_seconds())
        feed = {one.name: X[one.name].to_numpy()[:, None] for one in session.get_inputs()}
        return session.run(["score"], feed)[0]

    return model.decision_function, exported


ROWS = pd.concat([loans(300, 0)[0][:10], loans(30, 5)[0]], ignore_index=True)


@given(st.sampled_from([*RULES]), st.floats(-3, 20), st.floats(0, 5) | st.floats(0, 1e9))
def test_no_step_goes_against_a_rule(scorers, name, shift, step):
    low = ROWS.assign(**{name: ROWS[name] + shift * (ROWS.index % 2)})
    high = low.assign(**{name: low[name] + step})
    ours, exported = ([score(rows) for rows in (low, high)] for score in scorers)
    assert exported[0] == pytest.approx(ours[0], abs=1e-3)
    for before, after in ours, exported:
        assert (RULES[name] * (after - before) >= 0).all()


def test_the_rules_cost_little_and_a_free_model_breaks_them():
    (X, y), (new, truth) = loans(1500, 0), loans(5000, 1)
    free, ruled = (FBetaSVC(monotone=rules).fit(X, y) for rules in (None, RULES))
    poorer = new.assign(income=0.8 * new.income)
    assert np.mean(free.decision_function(poorer) < free.decision_function(new)) > 0.05
    assert ruled.score(new, truth) > free.score(new, truth) - 0.07
    fits = [ruled, *(FBetaSVC(monotone=RULES).fit(*loans(1500, seed)) for seed in (2, 3, 4))]
    gaps = [fit.estimate_.fbeta - fit.score(new, truth) for fit in fits]
    assert np.mean(gaps) == pytest.approx(0, abs=0.03)
    why = ruled.explain(new[:50])
    moved = ruled.explain(poorer[:50]).contributions - why.contributions
    assert moved[:, 0].min() > -1e-6 and np.abs(moved).mean(axis=0).argmax() == 0
    titles = [ax.get_title() for ax in plots.report(ruled).axes]
    assert sum("never rises" in title or "never falls" in title for title in titles) == 2


def test_the_fit_is_the_bounded_optimum(monkeypatch):
    fits = []
    monkeypatch.setattr(
        centres, "PrimalFit", lambda *args: fits.append(PrimalFit(*args)) or fits[-1]
    )
    FBetaSVC(kernel="rbf", C=3, sigma=2, monotone=RULES).fit(*loans(200, 0))
    (fit,), y = fits, fits[0].problem.y
    phi, root = fit.features.held, np.sqrt(3 * fit.problem.cost) * (y * fit.values < 1)
    m = phi.shape[1] - 1
    low = np.r_[np.full(fit.features.rank, -np.inf), np.zeros(m - fit.features.rank), -np.inf]
    A, b = np.r_[root[:, None] * phi, np.eye(m, m + 1)], np.r_[root * y, np.zeros(m)]
    w = lsq_linear(A, b, (low, np.inf), "bvls").x
    assert (w == 0).any() and fit.values == pytest.approx(phi @ w, abs=1e-6)


def test_every_column_of_an_array_may_have_a_rule(tmp_path):
    X, y = loans(500, 0)
    A = X[[*RULES]].to_numpy()
    FBetaSVC(monotone={0: -1, 1: 1}, pos_label="bad").fit(A, np.where(y, "bad", "ok")).save(
        tmp_path / "m"
    )
    model = load(tmp_path / "m")
    assert model.monotone == {0: -1, 1: 1}
    assert list(model.predict([[0.05, 8], [20, 0]])) == ["bad", "ok"]


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"monotone": {"town": 1}}, "'town' holds categories"),
        ({"monotone": {"wage": 1}}, "names 'wage'"),
        ({"monotone": {"age": 2}}, "1 or -1"),
        ({"monotone": {"income": 1, 0: -1}}, "opposite"),
        ({"solver": "smo"}, "named solver"),
        ({"loss": "hinge"}, "hinge"),
        ({"scale": None}, "reads column 'income'"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(params, words):
    with pytest.raises(InputError, match=words):
        FBetaSVC(**{"monotone": RULES} | params).fit(*loans(100, 0))


def test_nor_can_it_for_classes_or_sparse_rows():
    A, model = np.random.default_rng(0).random((60, 3)), FBetaSVC(monotone={0: 1})
    with pytest.raises(InputError, match="several classes"):
        model.fit(A, A.argmax(axis=1))
    with pytest.raises(InputError, match="sparse"):
        model.fit(sparse.csr_array(A), A[:, 0] > 0.5)


def test_the_flags(cli):
    out = cli("train", DIABETES, "--increasing", "glucose,bmi", "--decreasing", "3", "-o", "m")[0]
    names = pd.read_csv(DIABETES).columns
    assert load("m").monotone == {"glucose": 1, "bmi": 1, names[2]: -1}
    assert "can only rise with glucose, bmi" in out
    assert "both" in cli("train", DIABETES, "--increasing=2", "--decreasing=glucose", status=2)[1]
