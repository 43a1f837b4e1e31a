"""``--holdout`` keeps whole the units that a fit finds."""

import json

import numpy as np
import pandas as pd
import pytest


def visits(how):
    """150 people of four rows each, whose labels are random."""
    rng, who = np.random.default_rng(0), np.random.default_rng(1).permutation(600) // 4
    noise = {"copies": 0, "clusters": 0.02, "src": 3}.get(how, 0.3)
    table = pd.DataFrame(rng.normal(rng.normal(size=(150, 5))[who], noise), columns=[*"abcde"])
    if how in ("patient", "src"):
        table[how] = [f"P{k}" for k in who]
    return table.assign(label=(rng.random(150) < 0.4)[who].astype(int)), who


@pytest.mark.parametrize(
    ("how", "flags"),
    [
        ("copies", []),
        ("clusters", []),
        ("patient", []),
        ("patient", ["--assume-independent"]),
        ("patient", ["--like", "m"]),
        ("patient", ["--kernel", "rbf"]),
        ("src", ["--keep-rows"]),
    ],
)
def test_nobody_is_on_both_sides(how, flags, cli):
    table, who = visits(how)
    table.to_csv("a.csv", index=False)
    if "--like" in flags:
        cli("train", "a.csv", "-o", "m")
    out, _ = cli("train", "a.csv", "--holdout", 0.3, "--left-out", "l.csv", "--json", *flags)
    trained = np.bincount(who[pd.read_csv("l.csv").line - 2], minlength=150)
    assert set(trained) == {0, 4} and np.mean(trained == 0) == pytest.approx(0.3, abs=0.02)
    assert json.loads(out)["test"]["auc"] < 0.7


def test_synthetic_rows_are_on_neither_side(cli):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    near = np.linalg.norm(X[:60, None] - X[:60], axis=2).argsort()[:, 1:6]
    first = rng.integers(60, size=380)
    second = near[first, rng.integers(5, size=380)]
    table = pd.DataFrame(np.r_[X, X[first] + rng.random((380, 1)) * (X[second] - X[first])])
    table.add_prefix("x").assign(label=np.r_[[1] * 60, [0] * 440, [1] * 380]).to_csv(
        "a.csv", index=False
    )
    out, err = cli("train", "a.csv", "--holdout", 0.3, "--json")
    assert "SMOTE" in err and json.loads(out)["test"]["fbeta"] < 0.4
