"""Repeated rows: which are copies, and which are real."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice, FBetaWarning, InputError
from fbeta.metrics import fbeta_score
from support import blobs, diabetes, quiet, ring

X, Y = ring(200)
NEW, NEW_Y = ring(3000, seed=1)


@pytest.mark.parametrize(
    "rows", [np.r_[:200, :200], np.repeat(np.arange(200), np.where(Y > 0, 5, 1))]
)
def test_copies_change_nothing_but_bring_a_notice(rows):
    with pytest.warns(DataNotice, match=f"{len(rows) - 200} of {len(rows)} rows are duplicates"):
        model = FBetaSVC(2, kernel="rbf").fit(X[rows], Y[rows])
    clean = FBetaSVC(2, kernel="rbf").fit(X, Y)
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


both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


def orders(spread, rows=1500):
    """Of 150 products, each with its own rate: the orders, their labels, and the best answers."""
    rng = np.random.default_rng(0)
    products = pd.DataFrame(rng.lognormal(size=(150, 2)), columns=["price", "weight"])
    products["brand"], rates = rng.choice([*"abcdef"], 150), rng.beta(spread, 3 * spread, 150)
    which = rng.integers(150, size=rows + 5000)
    return products.iloc[which], rng.random(len(which)) < rates[which], rates[which] > 0.33


@both
@pytest.mark.parametrize("spread", [0.4, 0.1, 0.002])
def test_real_repeats_are_used_however_well_their_labels_agree(spread, kernel, tmp_path):
    A, y, best = orders(spread)
    with pytest.warns(FBetaWarning) as caught:
        model = FBetaSVC(kernel=kernel).fit(A[:1500], y[:1500])
    assert any('duplicates="merge"' in str(one.message) for one in caught)
    score = model.score(A[1500:], y[1500:])
    assert (
        score > fbeta_score(y[1500:], best[1500:]) - 0.07 and model.estimate_.fbeta < score + 0.05
    )
    model.save(tmp_path / "m")
    values, why = load(tmp_path / "m").decision_function(A[:20]), model.explain(A[:20])
    assert np.array_equal(values, model.decision_function(A[:20]))
    assert why.base + why.contributions.sum(axis=1) == pytest.approx(values)


def test_the_notice_gives_the_score_on_repeats_and_the_estimate_that_on_new_rows():
    A, y, _ = orders(0.05)
    with pytest.warns(FBetaWarning) as caught:
        model = FBetaSVC().fit(A[:1500], y[:1500])
    said = float(re.search(r"an F-beta of (\S+)\.", str(caught[-1].message))[1])
    assert said == pytest.approx(model.score(A[1500:], y[1500:]), abs=0.05)
    assert model.estimate_.fbeta < 0.5 < said


def test_the_caller_can_say_which_they_are():
    A, y = np.r_[X, X], np.r_[Y, Y]
    assert FBetaSVC(duplicates="keep", keep_rows=True).fit(A, y).estimate_.fbeta > 0.97
    with pytest.warns(DataNotice, match='duplicates="keep"'):
        merged = FBetaSVC(duplicates="merge").fit(A, y)
    assert merged.decision_function(X) == pytest.approx(FBetaSVC().fit(X, Y).decision_function(X))
    bits = np.random.default_rng(0).integers(2, size=(200, 5))
    with pytest.warns(DataNotice, match="168 of 200"):
        FBetaSVC(duplicates="merge").fit(bits, bits.sum(axis=1) > 2)
    with pytest.raises(InputError, match="duplicates.*'keep'"):
        FBetaSVC(duplicates="drop").fit(X, Y)


@both
def test_a_redundant_column_does_not_make_discrete_rows_copies(kernel):
    rng = np.random.default_rng(0)
    school, married = rng.geometric(0.25, 3000).clip(1, 16), rng.integers(7, size=3000)
    A = pd.DataFrame({"years": school * 1.0, "school": school, "married": married})
    A = A.assign(role=(married + rng.geometric(0.8, 3000)) % 6).astype(
        dict.fromkeys(A.columns[1:], str)
    )
    A[["school", "married"]] = "level " + A[["school", "married"]]
    y = school / 3 + (married < 2) + rng.logistic(size=3000) > 3
    full, lean = (FBetaSVC(kernel=kernel).fit(B[:1200], y[:1200]) for B in (A, A.iloc[:, 1:]))
    assert full.estimate_.fbeta == pytest.approx(lean.estimate_.fbeta, abs=0.03)
    assert full.with_threshold(share=0.2).predict(A[1200:]).mean() == pytest.approx(0.2, abs=0.04)
    assert not full.drift(A[:1200])


@both
@pytest.mark.parametrize("records", [30, 150])
def test_routine_records_keep_their_counts(records, kernel):
    (A, y), rng = blobs(6000, 5, share=0.1, gap=1.5), np.random.default_rng(1)
    routine = (y < 0) & (rng.random(6000) < 0.8)
    A[routine] = rng.normal(size=(records, 5))[rng.integers(records, size=routine.sum())]
    with quiet():
        model = FBetaSVC(kernel=kernel, probability=True).fit(A[:1000], y[:1000])
    assert model.estimate_.fbeta < model.score(A[1000:], y[1000:]) + 0.07
    assert model.predict_proba(A[1000:])[:, 1].mean() == pytest.approx(0.1, abs=0.04)
    assert model.estimate_.accept_everything().precision == pytest.approx(0.1, abs=0.02)
    assert not model.drift(A[1000:])


def test_log_lines_from_a_few_templates_keep_their_counts():
    rng = np.random.default_rng(0)
    lines = [" ".join(f"w{k}" for k in rng.integers(60, size=6)) for _ in range(2040)]
    y = rng.random(2000) < 0.1
    texts = [lines[40 + k] if rare else lines[k % 40] for k, rare in enumerate(y)]
    with quiet():
        model = FBetaSVC().fit(texts[:1000], y[:1000])
    assert model.estimate_.accept_everything().precision == pytest.approx(y[:1000].mean())
    assert model.score(texts[1000:], y[1000:]) > 0.95


@both
def test_float32_copies_are_found_beside_a_constant_column(kernel):
    A = np.c_[X, np.full(200, -0.0993), np.where(np.arange(200) % 67, 0.3001, 7)]
    with pytest.warns(DataNotice, match="100 of 300"):
        FBetaSVC(kernel=kernel).fit(np.r_[A, A[:100].astype("f")], np.r_[Y, Y[:100]])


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
