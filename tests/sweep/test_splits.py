"""A sweep's own splits keep whole the units that ``train --holdout`` does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from fbeta.sweep import sweep


def trained_on(X, y, path):
    """The rows that another library's classifier is given."""
    seen = []

    class Spy(DummyClassifier):
        def fit(self, X, y):
            seen.extend(X.index)
            return super().fit(X, y)

    with ThreadPoolExecutor(1) as pool:
        (row,) = sweep({"a": (X, y)}, path, methods={"spy": Spy}, repeats=1, executor=pool)
    assert not row["error"]
    return seen


@pytest.mark.parametrize(
    ("how", "noise"), [("copies", 0), ("clusters", 0.02), ("patient", 0.3), ("src", 3)]
)
def test_nobody_is_on_both_sides(how, noise, tmp_path):
    rng, who = np.random.default_rng(0), np.random.default_rng(1).permutation(900) // 6
    X = pd.DataFrame(rng.normal(rng.normal(size=(150, 5))[who], noise), columns=[*"abcde"])
    if how in ("patient", "src"):
        X[how] = [f"P{k}" for k in who]
    rows = trained_on(X, (rng.random(150) < 0.4)[who], tmp_path / "r.csv")
    assert set(np.bincount(who[rows], minlength=150)) == {0, 6}


def test_data_that_fbeta_refuses_are_still_split_for_other_methods(tmp_path):
    X = pd.DataFrame({"patient": [f"P{k}" for k in range(100)]})
    assert len(trained_on(X, np.arange(100) % 2, tmp_path / "r.csv")) == 70
