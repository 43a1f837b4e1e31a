import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binomtest

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from support import blobs, phone_calls

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


def columns(n, seed):
    rng = np.random.default_rng(seed)
    X = {f"of {k}": np.char.add("v", rng.integers(k, size=n).astype(str)) for k in (5, 40, 120)}
    X["few"] = rng.choice([0.1, 0.7, 1.3], n)
    X["day"] = np.datetime64("2021-01-01") + rng.integers(300, size=n)
    return pd.DataFrame(X), rng.random(n) < 0.3


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param).fit(*columns(300, 0), groups=np.arange(300) % 5)


def test_another_beta_keeps_a_tiny_class_and_reaches_the_estimates():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.r_[2, 2, X[2:, 0] > 0]
    X[:2] = [[0, 1], [0, 1.2]]
    model = FBetaSVC(kernel="rbf").fit(X, y)
    assert model.with_threshold(beta=3).threshold_[2] == model.threshold_[2]
    y = X.sum(axis=1) + X[::-1, 0] > 1
    moved = FBetaSVC(kernel="rbf").fit(X, y).with_threshold(beta=3)
    found = moved.compare_estimates(X, y, "span")["span"]
    assert found.fbeta == pytest.approx(moved.estimate_.fbeta, abs=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "learned"])
@pytest.mark.parametrize("seed", range(4))
def test_a_share_holds_on_discrete_columns(kernel, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(900, 3)) * 1.0
    model = FBetaSVC(kernel=kernel).fit(X, X @ [1, 0.7, 0.4] + rng.normal(size=900) > 3.3)
    assert 0 < model.with_threshold(share=0.1).predict(X).mean() <= 0.1


(X, Y), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_a_promise_is_more_careful_than_the_textbook_and_can_be_refused(table_model, measure):
    own = table_model.with_threshold(**{measure: 0.8}, confidence=0.95).estimate_
    trials = own.tp + (own.fn if measure == "recall" else own.fp)
    assert binomtest(int(own.tp), int(trials), 0.8, "greater").pvalue < 0.05
    assert getattr(own, measure) < 0.93
    with pytest.raises(InputError, match=r"cannot promise.*at most 0\.9") as refusal:
        table_model.with_threshold(**{measure: 0.999}, confidence=0.95)
    most = float(str(refusal.value).split("at most ")[1].split(",")[0])
    assert (
        getattr(table_model.with_threshold(**{measure: most}, confidence=0.95).estimate_, measure)
        > most
    )


def test_another_prevalence(table_model, tmp_path):
    keep = (NEW_Y == "ok") | (np.arange(8000) % 10 == 0)
    rows, truth = NEW[keep], NEW_Y[keep]
    table_model.with_threshold(prevalence=(share := np.mean(truth == "fraud"))).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert moved.score(rows, truth) > table_model.score(rows, truth) + 0.08
    low, high = moved.estimate_.interval()
    assert low < moved.score(rows, truth) < high
    assert moved.predict_proba(rows)[:, 0].mean() == pytest.approx(share, rel=0.2)
    back = moved.with_threshold(prevalence=np.mean(Y == "fraud"))
    assert back.threshold_ == pytest.approx(
        table_model.with_threshold(beta=1).with_threshold(beta=2).threshold_
    )


def test_another_beta_and_a_share(table_model, tmp_path):
    table_model.with_threshold(beta=0.5).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert (moved.beta, moved.estimate_.beta, moved.scores(X, Y).beta, table_model.beta) == (
        0.5,
        0.5,
        0.5,
        2,
    )
    assert moved.estimate_.precision > table_model.estimate_.precision + 0.1
    assert np.mean(table_model.with_threshold(share=0.1).predict(NEW) == "fraud") == pytest.approx(
        0.1, abs=0.025
    )
    for wishes in (
        {},
        {"confidence": 0.9},
        {"share": 0.1, "recall": 0.5},
        {"prevalence": 1},
        {"beta": 0},
    ):
        with pytest.raises(InputError):
            table_model.with_threshold(**wishes)


def test_a_left_out_row_counts_for_less_than_a_new_one():
    """It counts as 0.6 of a row, in Jeffreys' interval and in Clopper and Pearson's bound."""
    model = FBetaSVC().fit(*blobs(400, share=0.5))
    own = model.estimate_
    expected = beta.interval(0.9, 0.6 * own.tp + 0.5, 0.6 * own.fn + 0.5)
    assert own.interval(0.9, "recall") == pytest.approx(expected, abs=0.004)
    hits = np.arange(1, 201)
    least = hits[beta.ppf(0.01, 0.6 * hits, 0.6 * (200 - hits) + 1) >= 0.7][0]
    # Any threshold with more hits keeps the promise too, and the most precise of them is taken.
    curve = model.tradeoff_
    best = np.where(curve.recall > (least - 0.5) / 200, curve.precision, 0).argmax()
    assert model.with_threshold(recall=0.7, confidence=0.99).threshold_ == curve.threshold[best]


@pytest.mark.parametrize(("gap", "verdict"), [(2.5, "kept"), (0.5, "missed")])
def test_evaluate_says_whether_the_promise_was_kept(gap, verdict, cli):
    for name, (A, y) in {"a": blobs(500), "b": blobs(500, seed=1, gap=gap)}.items():
        np.savetxt(name, np.c_[A, y], delimiter=",")
    cli("train", "a", "-o", "m")
    cli("threshold", "m", "--recall", 0.8, "--confidence", 0.9, "-o", "n")
    assert "promise" not in json.loads(cli("evaluate", "m", "b", "--json")[0])
    out = cli("evaluate", "n", "b")[0]
    assert f"a recall of at least 0.8: {verdict}, at" in out and "AUC 0." in out
