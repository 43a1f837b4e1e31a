"""What should not change a model or its answers: rounding, float32, and the order of columns."""

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC, load
from support import diabetes, quiet


def credit(n, seed):
    """A stand-in that neither float32 nor six places can hold tells much of the class."""
    rng = np.random.default_rng(seed)
    X, unknown = rng.random((n, 3)) * [1.2, 1, 1], rng.random(n) < 0.25
    X[unknown, 0] = 0.9999999
    return X, 2 * unknown + X[:, 1] + 0.3 * rng.normal(size=n) > 1.3


@pytest.mark.parametrize("copies", [0, 150])
def test_rounded_rows_get_the_same_scores(copies, tmp_path):
    (X, y), rows = credit(500, 0), np.r_[:500, :copies]
    with quiet():
        FBetaSVC(kernel="learned").fit(X[rows], y[rows]).save(tmp_path / "m")
    model, new = load(tmp_path / "m"), np.r_[X[:100], credit(400, 1)[0]]
    for rounded in (new.astype(np.float32), new.round(6)):
        assert model.decision_function(rounded) == pytest.approx(
            model.decision_function(new), abs=1e-3
        )


def test_small_or_large_values_are_still_told_apart():
    (X, y), new = credit(500, 0), credit(400, 1)[0]
    with quiet():
        found = [
            FBetaSVC(kernel="learned").fit(a * X + b, y).predict(a * new + b)
            for a, b in ((1, 0), (1e-9, 0), (1, 1e9))
        ]
    assert (found[0] != np.array(found[1:])).mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_columns_changes_nothing(seed):
    rng, (X, y) = np.random.default_rng(seed), diabetes(400, standardise=False)
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    for name in ("flag", "other flag"):  # The same values, in other rows.
        table[name] = rng.permutation(np.arange(400) < 40) * 1
    for name in ("town", "shop"):
        table[name] = rng.choice(list("uvwxyz"), 400)
    for name in ("opened", "closed"):
        table[name] = np.datetime64("2020-01-01") + rng.integers(900, size=400)
    y = (y > 0) ^ (table.a / (1 + table.h) > 0.25)
    with quiet():
        found = [
            FBetaSVC(kernel="learned").fit(A[:300], y[:300]).decision_function(A[300:])
            for A in (table, table[rng.permutation(table.columns)])
        ]
    assert found[1] == pytest.approx(found[0], abs=1e-6)
