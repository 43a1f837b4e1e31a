"""What a job trains on, and what its row says."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fbeta import FBetaSVC
from fbeta.selection import BFGS, select
from fbeta.sweep import Dataset, Thresholded, read_results, sweep
from support import blobs

pytestmark = pytest.mark.usefixtures("jobs_in_a_thread")
X, Y = blobs()
DATA = {"blobs": (X, Y)}


def trained_on(X, y):
    """The rows that another library's classifier is given, and the name of the split."""
    seen = []

    class Spy(DummyClassifier):
        def fit(self, X, y):
            seen.extend(X.index)
            return super().fit(X, y)

    (row,) = sweep({"a": (X, y)}, methods={"spy": Spy})
    assert not row["error"]
    return seen, row["split"]


@pytest.mark.parametrize(
    ("how", "noise"), [("copies", 0), ("clusters", 0.02), ("patient", 0.3), ("src", 3)]
)
def test_nobody_is_on_both_sides(how, noise):
    rng, who = np.random.default_rng(0), np.random.default_rng(1).permutation(900) // 6
    X = pd.DataFrame(rng.normal(rng.normal(size=(150, 5))[who], noise), columns=[*"abcde"])
    if how in ("patient", "src"):
        X[how] = [f"P{k}" for k in who]
    rows, split = trained_on(X, (rng.random(150) < 0.4)[who])
    assert set(np.bincount(who[rows], minlength=150)) == {0, 6}
    assert split == "0.3 by units"


def test_only_units_that_were_found_and_kept_whole_change_the_name_of_a_split():
    def name(data, **options):
        return sweep({"a": data}, methods={"m": DummyClassifier}, **options)[0]["split"]

    def halves(X, y, seed):
        return X[::2], y[::2], X[1::2], y[1::2]

    who, times = np.arange(len(Y)) // 4, np.arange(len(Y))
    copies = X[who], Y[who]
    assert name((X, Y)) == name(Dataset(X, Y, who)) == name(Dataset(*copies, who)) == "0.3"
    assert name(Dataset(X, Y, times=times)) == "latest 0.3 in 1 from seed 0"
    assert name(copies) == "0.3 by units"
    assert name(Dataset(*copies, test=(X, Y))) == "test"
    assert not name(copies, split=halves).endswith("by units")


def test_data_that_fbeta_refuses_are_still_split_for_other_methods():
    X = pd.DataFrame({"patient": [f"P{k}" for k in range(100)]})
    rows, split = trained_on(X, np.arange(100) % 2)
    assert (len(rows), split) == (70, "0.3")


def test_a_precomputed_kernel_is_split_by_rows_and_columns():
    ours = sweep({"a": (X @ X.T, Y)}, grid={"kernel": "precomputed"})[0]
    assert (
        ours["test_fbeta"] == sweep(DATA, grid={"kernel": "linear", "scale": None})[0]["test_fbeta"]
    )


def test_the_new_columns_and_a_fixed_test_set():
    (X, y), test = blobs(), blobs(seed=1)
    (row,) = sweep({"a": Dataset(X, y, test=test)}, grid={"widths": "per_feature"})
    model = FBetaSVC(widths="per_feature").fit(X, y)
    assert row["test_average_precision"] == pytest.approx(
        average_precision_score(test[1], model.decision_function(test[0]))
    )
    assert (row["split"], row["train_rows"], row["stop_reason"]) == (
        "test",
        120,
        model.selection_.reason,
    )
    weights = np.array(json.loads(row["selected_other"])["features"])
    assert 0 < row["residual"] < 1e-6 and weights == pytest.approx(
        model.selection_.best.parameters["features"]
    )


def test_the_command_runs_the_papers_algorithm_as_written(cli):
    X, Y = blobs(60)
    np.savetxt("a.csv", np.c_[X, Y], delimiter=",")
    flags = "--beta 2 --criterion fbeta_bound --start 1 1 --epsilon 1e-3 --threshold 0 --scale none"
    sets = ["--set", "duplicates=keep", "--set", "plan=exact"]
    cli("sweep", "a.csv", "--test", "a.csv", *flags.split(), *sets, "-o", "r")
    best, (row,) = select(X, Y, beta=2, optimizer=BFGS(epsilon=1e-3)).best, read_results("r")
    assert (row["selected_C"], row["selected_sigma"]) == pytest.approx((best.C, best.sigma), 1e-3)


def test_text_left_to_fbeta_keeps_the_kernel(tmp_path):
    (row,) = sweep({"a": blobs(80)}, tmp_path / "a.csv", grid={"text": ["auto"]}, repeats=1)
    assert row["selected_kernel"] == "rbf"


def logistic(beta, random_state):
    return LogisticRegression(random_state=random_state)


def test_a_peer_gets_the_frames_rows():
    def make(random_state):
        encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
        return make_pipeline(encoder, LogisticRegression())

    frame = pd.DataFrame({"a": X[:, 0], "town": pd.Categorical(["xy"[int(k > 0)] for k in Y])})
    assert sweep({"a": (frame, Y)}, methods={"peer": make})[0]["test_fbeta"] == 1


def test_a_peer_can_be_given_fbetas_threshold():
    methods = {"plain": logistic, "tuned": Thresholded(logistic), "fbeta": {"kernel": "linear"}}
    data = {"blobs": blobs(3000, share=0.08, gap=1.5)}
    plain, tuned, own = (r["test_fbeta"] for r in sweep(data, methods=methods, grid={"beta": [2]}))
    assert plain + 0.15 < tuned == pytest.approx(own, abs=0.04)
