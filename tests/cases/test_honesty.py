"""Data on which a model could be confident and wrong."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice, FBetaWarning, InputError
from fbeta.io import read_data
from fbeta.metrics import MacroScores, Scores
from support import blobs, diabetes, quiet, ring

both = pytest.mark.parametrize("kernel", ["rbf", "learned"])
ALL, LABELS = diabetes(standardise=False)
X, Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


def copied(how):
    rng, n = np.random.default_rng(0), len(Y)
    rows = {
        "drawn": rng.integers(n, size=3 * n),
        "joined": np.repeat(np.arange(n), rng.integers(1, 6, n)),
        "positives": np.r_[:n, np.tile(np.flatnonzero(Y > 0)[::3], 10)],
        "some": np.r_[:n, : int(0.3 * n)],
        "flipped": np.r_[:n, :n, :n],
    }.get(how, np.r_[:n, :n])
    A, y = X[rows], Y[rows]
    if how == "flipped":
        y[n:] *= np.where(rng.random(2 * n) < 0.06, -1, 1)
    if how in ("float32", "noise", "some"):
        A[n:] = A[n:].astype("f") if how == "float32" else rng.normal(A[n:], 1e-6)
    return A, y


@both
@pytest.mark.parametrize(
    "how", ["drawn", "joined", "positives", "float32", "noise", "some", "flipped"]
)
def test_twins(how, kernel):
    clean = FBetaSVC(kernel=kernel).fit(X, Y)
    with pytest.warns(DataNotice, match="duplicates"):
        model = FBetaSVC(kernel=kernel).fit(*copied(how))
    assert model.score(*TEST) == pytest.approx(clean.score(*TEST), abs=0.03)
    # The estimate is for labels like the training rows', of which 4% may be flipped.
    counts, flipped = clean.estimate_, 0.04 * (how == "flipped")
    hits = counts.tp + flipped * (counts.fp - counts.tp)
    positives = counts.tp + counts.fn + flipped * (len(Y) - 2 * (counts.tp + counts.fn))
    expected = 2 * hits / (positives + counts.tp + counts.fp)
    assert model.estimate_.fbeta == pytest.approx(expected, abs=0.03)


@both
def test_discrete_data_are_not_twins(kernel):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(600, 3))
    truth = bits.sum(axis=1) % 2
    model = FBetaSVC(kernel=kernel).fit(bits, truth ^ (rng.random(600) < 0.1))
    assert np.array_equal(model.predict(bits), truth) and 0.85 < model.estimate_.fbeta < 0.95


@settings(max_examples=settings().max_examples * 3 // 4)
@given(
    kernel=st.sampled_from(["rbf", "learned"]),
    share=st.sampled_from([0.2, 0.5, 1]),
    copies=st.integers(1, 6),
    jitter=st.sampled_from([0, 1e-6, 1e-3, 0.01, 0.05]),
    flips=st.sampled_from([0, 0.05]),
    grouped=st.booleans(),
    seed=st.integers(0, 99),
)
def test_an_estimate_is_at_most_0_15_too_good_or_comes_with_a_warning(
    kernel, share, copies, jitter, flips, grouped, seed
):
    (A, y), rng = blobs(250, 6, seed, gap=1.5), np.random.default_rng(seed)
    rows = np.r_[:250, np.tile(np.arange(int(share * 250)), copies)]
    A, y = rng.normal(A[rows], jitter), y[rows] * np.where(rng.random(len(rows)) < flips, -1, 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = FBetaSVC(kernel=kernel).fit(A, y, groups=rows if grouped else None)
    gap = model.estimate_.fbeta - model.score(*blobs(4000, 6, 100, gap=1.5))
    assert gap < 0.15 or any(one.category is FBetaWarning for one in caught)


@both
def test_noisy_copies_bring_a_warning(kernel):
    A = np.random.default_rng(0).normal(np.tile(X, (3, 1)), 0.02 * X.std(axis=0))
    with pytest.warns(FBetaWarning, match="memorises tight clusters.*groups"):
        FBetaSVC(kernel=kernel).fit(A, np.tile(Y, 3))


@both
def test_a_boundary_far_finer_than_the_start_is_found(kernel):
    A = np.random.default_rng(0).random((4000, 2))
    y = (8 * A).astype(int).sum(axis=1) % 2
    assert FBetaSVC(kernel=kernel).fit(A[:900], y[:900]).score(A[900:], y[900:]) > 0.8


def test_a_class_that_could_not_be_estimated_does_not_outbid_the_others():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(400, 0.3), 15)

    def documents(y):
        return sparse.csr_array(np.array([rng.multinomial(12, topics[k]) for k in y]) / 12)

    y, new = np.r_[np.repeat(np.arange(8), 15), 8:15], np.repeat(np.arange(8), 50)
    with quiet():
        model = FBetaSVC(kernel="linear").fit(A := documents(y), y)
    assert (model.predict(documents(new)) >= 8).mean() < 0.01
    assert np.array_equal(model.predict(A[-7:]), y[-7:])


def test_a_wrapper_that_makes_the_common_class_positive_brings_a_notice():
    A, y = blobs(200, share=0.1)
    with pytest.warns(DataNotice) as caught:
        BaggingClassifier(FBetaSVC(3), 1, random_state=0).fit(A, np.where(y > 0, "fraud", "ok"))
    assert any("pos_label" in str(one.message) for one in caught)
    assert FBetaSVC(pos_label=1).fit(A, -y).pos_label_ == 1


def test_a_low_rank_model_is_not_described_as_an_exact_one():
    found = FBetaSVC(plan="low_rank").fit(X, Y).compare_estimates(X, Y)
    assert all(one.fbeta is None and "exact SVM" in one.note for one in found.values())


def test_a_fitted_model_keeps_its_settings(tmp_path):
    model = FBetaSVC(2).fit(X, Y)
    before = model.compare_estimates(X, Y, "span")["span"].fbeta
    model.set_params(beta=0.5, kernel="linear").save(tmp_path / "m")
    assert model.compare_estimates(X, Y, "span")["span"].fbeta == before
    assert (load(tmp_path / "m").beta, load(tmp_path / "m").kernel) == (2, "rbf")


def test_xi_alpha_refuses_groups():
    with pytest.raises(InputError, match="groups"):
        FBetaSVC(criterion="xi_alpha").fit(X, Y, groups=np.arange(384) // 2)


def test_a_macro_interval_lies_around_its_score():
    scores = MacroScores((Scores(3, 0, 0, 300, 1),) * 30 + (Scores(2, 1, 1, 300, 1),) * 10)
    low, high = scores.interval()
    assert low + 0.01 < scores.fbeta < high - 0.01


def test_a_sparse_column_of_large_close_values_is_scaled_as_a_dense_one():
    A, y = ring(200)
    A[:, 0] += 1e7
    found = [
        FBetaSVC(scale="standard").fit(f(A), y).score(f(A), y) for f in (np.array, sparse.csr_array)
    ]
    assert found[1] == pytest.approx(found[0], abs=0.01)


def test_sliced_rows_keep_their_index_base(tmp_path):
    (tmp_path / "a").write_text("".join(f"{c} 0:{a} 1:{b}\n" for a, b, c in np.c_[ring(100)]))
    (tmp_path / "b").write_text("1 1:3\n")
    data = read_data(tmp_path / "a", sparse=True)
    model = FBetaSVC().fit(data.X[:80], data.y[:80])
    assert read_data(tmp_path / "b", like=model.layout_).X.toarray().tolist() == [[0, 3]]


def test_masked_values_are_missing():
    hidden = np.random.default_rng(0).random(X.shape) < 0.1
    masked, gaps = np.ma.array(X, mask=hidden), np.where(hidden, np.nan, X)
    found = [FBetaSVC(kernel="learned").fit(A, Y).decision_function(A) for A in (masked, gaps)]
    assert np.array_equal(*found)
    for data in (masked, Y), (X, np.ma.array(Y, mask=hidden[:, 0])):
        with pytest.raises(InputError, match="NaN"):
            FBetaSVC().fit(*data)


@both
def test_columns_and_labels_go_by_name(kernel):
    frame = pd.DataFrame(blobs(150, 2)[0], columns=[2019, 2020])
    labels = pd.DataFrame({"early": frame[2019] > 0, "late": frame[2020] > 0})
    model = FBetaSVC(kernel=kernel).fit(frame, labels)
    assert model.score(frame[[2020, 2019]], labels[["late", "early"]]) > 0.95
    with pytest.raises(InputError, match="'early', 'late'"):
        model.score(frame, labels.set_axis(["a", "b"], axis=1))


@both
def test_a_label_that_never_occurs_is_never_predicted(kernel, tmp_path):
    labels = pd.DataFrame({"ill": Y > 0, "rare": False, "rarer": False})
    with pytest.warns(FBetaWarning, match="'rare', 'rarer' never") as caught:
        FBetaSVC(kernel=kernel).fit(X, labels).save(tmp_path / "m")
    assert len(caught) == 1
    assert load(tmp_path / "m").predict(X).any(axis=0).tolist() == [True, False, False]


def test_feature_elimination_with_three_classes():
    A = np.random.default_rng(0).normal(size=(150, 5))
    found = RFE(FBetaSVC(kernel="linear"), n_features_to_select=3).fit(A, A[:, 2:].argmax(axis=1))
    assert found.support_.tolist() == [False, False, True, True, True]


@both
def test_copies_that_one_more_column_tells_apart_bring_a_warning(kernel):
    with pytest.warns(FBetaWarning, match="tight clusters"):
        FBetaSVC(kernel=kernel).fit(
            np.c_[np.tile(X, (2, 1)), np.repeat([0, 1], 384)], np.tile(Y, 2)
        )


def test_a_few_rows_that_are_copied_often_are_twins():
    rows = np.r_[:384, np.repeat(np.flatnonzero(Y > 0)[:5], 40)]
    with pytest.warns(DataNotice, match="200 of 584"):
        FBetaSVC().fit(X[rows], Y[rows])
