import itertools
import json
import math
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError
from fbeta.kernels.metrics import term_selection
from fbeta.model.attributes import fitted
from fbeta.model.explain import baseline_of
from fbeta.model.machines import svms
from fbeta.model.machines.svms import attribute
from fbeta.selection import Plan
from support import DATA, blobs, phone_calls, quiet, ring

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


def test_an_explanation_names_its_class():
    X = np.random.default_rng(0).normal(size=(100, 2))
    why = FBetaSVC().fit(X, np.where(X[:, 0] > 1, "fraud", "ok")).explain([[1.5, 0]])
    assert why.towards == "ok" and why.contributions[0, 0] < 0


(X, Y), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


@pytest.fixture
def model(table_model):
    return table_model


def checked_shares(columns, coef, vectors, rows, references, used):
    """`attribute`, whose shares must lack no more than rounding."""
    shares, metric = attribute(columns, coef, vectors, rows, references, used), columns.metric

    def exactly(Z):
        D = metric.targets(vectors).against(Z).astype(float)
        return columns.kernel.values(D, columns.theta) @ coef

    rise = exactly(metric.embed_new(rows)) - exactly(metric.embed(references)).mean()
    assert shares.sum(axis=1) == pytest.approx(rise, abs=2e-4)
    return shares


def assert_adds_up(model, rows):
    # explain spreads whatever the shares lack, so they are also checked before that.
    with mock.patch.object(svms, "attribute", side_effect=checked_shares) as checked:
        found = model.explain(rows)
    assert checked.called or hasattr(model, "coef_")
    assert found.contributions.sum(axis=1) + found.base == pytest.approx(
        model.decision_function(rows)
    )
    return found


def test_contributions_add_up_and_an_irrelevant_column_gets_about_none(model):
    found, sizes = assert_adds_up(model, NEW[:200]), model.importances(NEW[:200])
    assert found.columns == list(X) and list(sizes)[:2] == ["minutes", "town"]
    learned = clone(model).fit(*phone_calls(1400, 0)).importances(NEW[:200])
    assert learned["noise"] < 0.12 * learned["minutes"]
    # Long calls speak for "fraud", and the decision function is positive for "ok".
    assert np.corrcoef(found.contributions[:, 0], NEW.minutes[:200])[0, 1] < -0.8


@pytest.mark.parametrize(
    "params",
    [{"kernel": k} for k in ("learned", "rbf", "laplacian", "polynomial")]
    + [{"widths": "per_feature"}],
)
def test_the_shares_are_exact_before_rounding_is_spread(params):
    A, y = ring(150, extra=1)
    svm = fitted(FBetaSVC(**params).fit(A, y)).only().machine

    def shares(rows):
        return attribute(svm.columns, svm.dual_coef, svm.vectors, rows, A[:1], np.arange(3))

    rise = svm.values(A[:20]) - svm.values(A[:1])
    assert shares(A[:20]).sum(axis=1) == pytest.approx(rise, abs=2e-4)
    assert shares(A[:1] + [0, 1, 0])[0, ::2] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("scale", ["auto", None])
def test_a_linear_contribution_is_the_weight_times_the_centred_value(scale):
    A, y = blobs()
    model = FBetaSVC(kernel="linear", scale=scale).fit(A + 5, y)
    expected = model.coef_ * (A - A.mean(axis=0)) / (A.std(axis=0) if scale else 1)
    assert assert_adds_up(model, A + 5).contributions == pytest.approx(expected)


def test_other_models_are_explained_too():
    A, y = ring(900, extra=1)
    assert_adds_up(FBetaSVC(plan=Plan("cells", landmarks=30, cell_rows=300)).fit(A, y), A[:50])
    assert_adds_up(FBetaSVC(kernel="rbf").fit(B := sparse.csr_array(A * (A > -0.5)), y), B[:50])
    assert assert_adds_up(FBetaSVC().fit(A[:200], A[:200].argmax(1)), A[:5]).base.shape == (3,)
    for name in ("default", "per_feature", "sparse", "linear_unscaled", "classes"):
        assert_adds_up(load(DATA / "1.0.0" / f"{name}.fbeta"), A[:5])
    with pytest.raises(InputError, match="precomputed"), quiet():
        FBetaSVC(kernel="precomputed").fit(K := A[:99] @ A[:99].T, y[:99]).explain(K)


def test_the_reasons_of_a_text_are_its_words():
    texts = [f"w{k % 17} w{k % 23 + 20} {'prize' if k % 4 == 0 else 'hello'}" for k in range(100)]
    model = FBetaSVC().fit(texts, np.arange(100) % 4 == 0)
    found = assert_adds_up(model, ["A prize, w3!", "w3"])
    assert (
        sorted(found.columns) == ["prize", "w3"]
        and found.contributions[1, found.columns.index("prize")] == 0
    )
    assert set(list(model.importances(texts))[:2]) == {"prize", "hello"}


@pytest.mark.parametrize("labels", [("ok", "risky"), ("ok", "bad")])
def test_adverse_reasons_push_towards_the_positive_class(labels, cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=300), "job": rng.choice(["none", "paid"], 300)})
    y = np.where(table.debt + 2 * (table.job == "none") > 2, labels[1], labels[0])
    (model := FBetaSVC().fit(table, y)).save("m")
    rows = pd.DataFrame({"debt": [-1.0, 2.5, -1.0], "job": ["none", "none", "paid"]})
    found = model.explain(rows).top(2)
    assert [{one[:2] for one in own} for own in found] == [
        {("job", "none")},
        {("debt", 2.5), ("job", "none")},
        set(),
    ]
    assert found[1][0].contribution > found[1][1].contribution > 0
    rows.to_csv("new.csv", index=False)
    lines = cli("predict", "m", "new.csv", "--reasons", 1, "--adverse")[0].splitlines()
    assert ",job,none," in lines[1] and lines[3].endswith(",,,")


def shapley(model, X):
    """Against the model's typical rows, over every set of columns."""
    background = baseline_of(fitted(model), fitted(model).only().machine, X).rows
    width = X.shape[1]
    found = np.zeros(X.shape)
    for known in map(np.array, itertools.product([False, True], repeat=width)):
        mixed = np.where(known, X[:, None], background).reshape(-1, width)
        worth = model.decision_function(mixed).reshape(len(X), -1).mean(axis=1)
        for column, is_known in enumerate(known):
            ways = width * math.comb(width - 1, known.sum() - is_known)
            found[:, column] += (worth if is_known else -worth) / ways
    return found


FIELDS = {
    "sum": lambda a, b: a + b - 1.5,
    "gap": lambda a, b: a - b - 0.5,
    "ratio": lambda a, b: 2 * np.log((a + 0.01) / (b + 0.01)),
}


@pytest.mark.parametrize("seed", range(6))
def test_reasons_agree_in_sign_with_shapleys_on_models_with_pairs(seed, monkeypatch):
    monkeypatch.setattr(term_selection, "_least_gain", lambda missed: 0.0)
    rng, kind = np.random.default_rng(seed), sorted(FIELDS)[seed % 3]
    X = rng.lognormal(size=(900, 4)) * (rng.random((900, 4)) < (1 if kind == "ratio" else 0.5))
    y = FIELDS[kind](X[:, 0], X[:, 1]) + 0.1 * rng.normal(size=900) > 0
    with quiet():
        model = FBetaSVC(kernel="learned").fit(X, y)
    assert model.pairs_
    exact, found = shapley(model, X[:300]), model.explain(X[:300]).contributions
    agree, sizes = np.sign(found) == np.sign(exact), np.abs([exact, found])
    assert agree[sizes.min(axis=0) > 0.1].all() and agree[sizes.max(axis=0) > 0.1].mean() > 0.97
    assert np.abs(found - exact).mean() < 0.15 * np.abs(exact).mean()


def test_cells_give_reasons_as_true_as_an_exact_machines():
    X, y = ring(600, 0, extra=1)

    def error(plan):
        with quiet():
            model = FBetaSVC(C=1, sigma=1, plan=plan).fit(X, y)
        exact = shapley(model, X[:100])
        return np.abs(model.explain(X[:100]).contributions - exact).mean() / np.abs(exact).mean()

    # So few landmarks leave most of the work to the cells.
    assert error(Plan("cells", landmarks=5, cell_rows=300)) < error("exact") + 0.05 < 0.35


def test_a_rare_flag_that_is_the_only_signal_leads_everywhere(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 4)), columns=list("abcd"))
    table["flag"] = (rng.random(2000) < 0.015) * 1
    table.assign(label=table.flag * (rng.random(2000) < 0.8) | (rng.random(2000) < 0.005)).astype(
        {"label": int}
    ).to_csv("t.csv", index=False)
    out = json.loads(cli("train", "t.csv", "--kernel", "learned", "-o", "m", "--json")[0])
    model = load("m")
    assert model.relevances_[-1] > 0.5
    order = list(table.columns[np.argsort(-model.relevances_)])
    assert list(out["importances"]) == order
    assert f"leading columns: {', '.join(order)}" in cli("inspect", "m")[0]
    (bars,) = (ax for ax in plots.report(model).axes if ax.get_title() == "What it goes by")
    assert [label.get_text() for label in bars.get_yticklabels()] == order
