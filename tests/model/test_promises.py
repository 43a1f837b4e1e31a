"""Watching a model in use."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from fbeta import FBetaSVC
from fbeta.metrics import count
from support import blobs


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3), st.integers(1, 9)), min_size=1))
def test_ranking_measures_are_scikit_learns(rows):
    actual, values, weight = map(np.array, zip(*rows, strict=True))
    found = count(actual, values > 0, 1.0).ranked(actual, values, weight)
    if actual.all() or not actual.any():
        assert found.auc is found.average_precision is None
    else:
        theirs = (
            f(actual, values, sample_weight=weight)
            for f in (roc_auc_score, average_precision_score)
        )
        assert (found.auc, found.average_precision) == pytest.approx(tuple(theirs))


def test_models_give_them_for_their_positive_class():
    (X, y), (new, truth) = (
        (A, np.where(b > 0, "bad", "ok")) for A, b in (blobs(400), blobs(900, seed=1))
    )
    model = FBetaSVC().fit(X, y)
    expected = average_precision_score(truth == "bad", -model.decision_function(new))
    assert model.scores(new, truth).average_precision == pytest.approx(expected)
    assert model.estimate_.auc == pytest.approx(
        roc_auc_score(y == "bad", -model.left_out_), abs=1e-3
    )
    three = FBetaSVC().fit(X, X[:, :3].argmax(axis=1))
    expected = roc_auc_score(np.eye(3)[new[:, :3].argmax(axis=1)], three.decision_function(new))
    assert three.scores(new, new[:, :3].argmax(axis=1)).auc == pytest.approx(expected)


def test_drift_sees_a_scrambled_join():
    def rows(n, seed):
        rng = np.random.default_rng(seed)
        limit = rng.normal(size=n)
        X = pd.DataFrame({"limit": limit, "debt": limit + 0.4 * rng.normal(size=n)})
        return X, X.debt - X.limit + 0.2 * rng.normal(size=n) > 0.5

    model, (new, _) = FBetaSVC().fit(*rows(1000, 0)), rows(1000, 1)
    assert not model.drift(new)
    moved = model.drift(new.assign(limit=new.limit.to_numpy()[::-1]))
    assert "(share flagged)" in moved and not set(moved) & set(new)


@pytest.mark.parametrize(("gap", "verdict"), [(2.5, "kept"), (0.5, "missed")])
def test_evaluate_says_whether_the_promise_was_kept(gap, verdict, cli):
    for name, (A, y) in {"a": blobs(500), "b": blobs(500, seed=1, gap=gap)}.items():
        np.savetxt(name, np.c_[A, y], delimiter=",")
    cli("train", "a", "-o", "m")
    cli("threshold", "m", "--recall", 0.8, "--confidence", 0.9, "-o", "n")
    assert "promise" not in json.loads(cli("evaluate", "m", "b", "--json")[0])
    out = cli("evaluate", "n", "b")[0]
    assert f"a recall of at least 0.8: {verdict}, at" in out and "AUC 0." in out
