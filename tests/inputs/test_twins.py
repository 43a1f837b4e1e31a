"""Repeated rows: which are copies, and which are real."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from support import ring

X, Y = ring(200)
NEW, NEW_Y = ring(3000, seed=1)


@pytest.mark.parametrize(
    "rows", [np.r_[:200, :200], np.repeat(np.arange(200), np.where(Y > 0, 5, 1))]
)
def test_copies_change_nothing_but_bring_a_notice(rows):
    with pytest.warns(DataNotice, match=f"{len(rows) - 200} of {len(rows)} rows are duplicates"):
        model = FBetaSVC(2).fit(X[rows], Y[rows])
    clean = FBetaSVC(2).fit(X, Y)
    assert model.score(NEW, NEW_Y) == pytest.approx(clean.score(NEW, NEW_Y), abs=0.005)
    assert model.estimate_.fbeta == pytest.approx(clean.estimate_.fbeta, abs=0.005)


@pytest.mark.parametrize("flips", [0, 0.1])
def test_discrete_data_keep_their_repeats(flips):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(200, 2))
    truth = bits[:, 0] ^ bits[:, 1]
    model = FBetaSVC().fit(bits, truth ^ (rng.random(200) < flips))
    assert np.array_equal(model.predict(bits), truth)


def test_a_common_record_keeps_its_mass_and_does_not_hide_copies():
    A, y = np.r_[X, X, np.zeros((70, 2))], np.r_[Y, Y, 1, -np.ones(69)]
    with pytest.warns(DataNotice, match="200 of 470"):
        model = FBetaSVC().fit(A, y)
    assert abs(model.estimate_.fbeta - model.score(NEW, NEW_Y)) < 0.08
    A, y = np.r_[X, np.full((200, 2), 1.3)], np.r_[Y, -np.ones(200)]
    assert FBetaSVC().fit(A, y).predict([[1.3, 1.3]]) == -1


@pytest.mark.parametrize("form", [sparse.csr_array, lambda A: pd.DataFrame(A).map("v{}".format)])
def test_discrete_data_in_other_forms(form):
    bits = np.random.default_rng(0).integers(2, size=(300, 4))
    assert FBetaSVC().fit(form(bits), bits.all(axis=1)).estimate_.fbeta == 1


def test_a_plain_fit_leaves_copies_out_together():
    model = FBetaSVC(C=100, sigma=0.1, threshold=0).fit(np.r_[X, X], np.r_[Y, Y])
    assert abs(model.estimate_.fbeta - model.score(NEW, NEW_Y)) < 0.1 < 1 - model.estimate_.fbeta
