"""Reasons against brute-force Shapley values, and the ranking of columns."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC, load, plots
from fbeta.kernels.metrics import term_selection
from fbeta.model.attributes import fitted
from fbeta.model.explain import baseline_of
from fbeta.selection import Plan
from support import quiet, ring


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
