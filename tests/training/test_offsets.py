import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from fbeta import FBetaSVC, load
from fbeta.model.attributes import fitted
from fbeta.selection import Plan
from model.test_export import agrees
from support import quiet

FEW_LANDMARKS = {"kernel": "learned", "plan": Plan("low_rank", landmarks=40)}


def payments(n, seed, spread=2.0, merchants=300):
    rng, risk = np.random.default_rng(seed), np.random.default_rng(9).normal(0, spread, merchants)
    merchant, amount = rng.integers(merchants, size=n), rng.normal(size=n)
    X = pd.DataFrame({"amount": amount, "merchant": [f"m{k}" for k in merchant]})
    return X, risk[merchant] + amount + rng.logistic(size=n) > 2


def kinds(model):
    machine = fitted(model).only().machine
    return [part.kind for part in getattr(machine, "parts", [machine])]


def test_levels_count_without_being_centres(tmp_path):
    (X, y), (new, truth) = payments(4000, 0), payments(8000, 1)
    FBetaSVC(**FEW_LANDMARKS, assume_independent=True).fit(X, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert kinds(model) == ["expansion", "levels"]
    A, B = (pd.get_dummies(rows) for rows in (X, new))
    # Doubled columns mean C = 4, which scikit-learn's releases name differently.
    best = LogisticRegression().fit(2 * A, y).predict_proba(2 * B)[:, 1] > 0.33
    assert model.score(new, truth) > f1_score(truth, best) - 0.015
    assert model.estimate_.fbeta == pytest.approx(model.score(new, truth), abs=0.03)
    why = model.explain(new[:50])
    assert why.base + why.contributions.sum(1) == pytest.approx(model.decision_function(new[:50]))
    with quiet():
        agrees(model, new[:200].replace({"m1": "unseen", "m2": None}), tmp_path)


def test_cells_do_not_take_the_place_of_offsets():
    """They would seem to gain on merchants, and then score 0.02 less than offsets alone."""
    model = FBetaSVC(assume_independent=True).fit(*payments(9000, 0, 3.0, 1500))
    assert kinds(model) == ["expansion", "levels"]


def test_levels_that_tell_nothing_get_none():
    assert kinds(FBetaSVC(**FEW_LANDMARKS).fit(*payments(3000, 0, 0.0))) == ["expansion"]


def test_a_group_gets_nothing_from_its_own_rows():
    """Each customer's rows have one merchant and one label, and new customers tell nothing."""
    X, y = payments(1800, 0, 0.0)
    again = np.repeat(np.arange(1800), 3)
    X = X.iloc[again].assign(noise=np.random.default_rng(1).normal(size=len(again)))
    with quiet():
        assert kinds(FBetaSVC(**FEW_LANDMARKS).fit(X, y[again], groups=again)) == ["expansion"]
