from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from fbeta.metrics import MacroScores
from support import blobs, diabetes, quiet

both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


ALL, LABELS = diabetes(standardise=False)


X, Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


@cache
def clean(kernel):
    """Copies change the order of the rows, which acts as another seed."""
    return [FBetaSVC(kernel=kernel, random_state=seed).fit(X, Y) for seed in range(3)]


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
def test_duplicates(how, kernel):
    with pytest.warns(DataNotice, match="duplicates"):
        models = [FBetaSVC(kernel=kernel, random_state=k).fit(*copied(how)) for k in range(2)]
    assert np.mean([one.score(*TEST) for one in models]) == pytest.approx(
        np.mean([one.score(*TEST) for one in clean(kernel)]), abs=0.03
    )
    # The estimate is for labels like the training rows', of which 4% may be flipped.
    counts, flipped = (
        MacroScores([one.estimate_ for one in clean(kernel)]).micro,
        0.04 * (how == "flipped"),
    )
    hits = counts.tp + flipped * (counts.fp - counts.tp)
    positives = counts.tp + counts.fn + flipped * (3 * len(Y) - 2 * (counts.tp + counts.fn))
    expected = 2 * hits / (positives + counts.tp + counts.fp)
    assert np.mean([one.estimate_.fbeta for one in models]) == pytest.approx(expected, abs=0.03)


@both
def test_discrete_data_are_not_duplicates(kernel):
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
def test_an_estimate_is_at_most_0_15_too_good(kernel, share, copies, jitter, flips, grouped, seed):
    (A, y), rng = blobs(250, 6, seed, gap=1.5), np.random.default_rng(seed)
    rows = np.r_[:250, np.tile(np.arange(int(share * 250)), copies)]
    A, y = rng.normal(A[rows], jitter), y[rows] * np.where(rng.random(len(rows)) < flips, -1, 1)
    with quiet():
        model = FBetaSVC(kernel=kernel).fit(A, y, groups=rows if grouped else None)
    gap = model.estimate_.fbeta - model.score(*blobs(4000, 6, 100, gap=1.5))
    assert gap < 0.15


@both
@pytest.mark.parametrize("how", ["noise", "one more column"])
def test_copies_of_all_rows_that_are_not_duplicates_leave_together(kernel, how):
    A = np.tile(X, (3, 1))
    if how == "noise":
        A = np.random.default_rng(0).normal(A, 0.02 * X.std(axis=0))
    else:
        A = np.c_[A, np.repeat([0, 1, 2], len(X))]
    with pytest.warns(DataNotice, match="is for new clusters"):
        estimate = FBetaSVC(kernel=kernel).fit(A, np.tile(Y, 3)).estimate_.fbeta
    assert estimate == pytest.approx(clean(kernel)[0].estimate_.fbeta, abs=0.06)


def test_a_few_rows_that_are_copied_often_are_duplicates():
    rows = np.r_[:384, np.repeat(np.flatnonzero(Y > 0)[:5], 40)]
    with pytest.warns(DataNotice, match="200 of 584"):
        FBetaSVC().fit(X[rows], Y[rows])
