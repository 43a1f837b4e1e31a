import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.errors import InputError, NotFittedError
from support import blobs, diabetes, ring

X, Y = ring(200)


NEW, NEW_Y = ring(3000, seed=1)


def values(*data, on=NEW, **settings):
    return FBetaSVC(2, **settings).fit(*data).decision_function(on)


@pytest.mark.parametrize("scale", ["auto", None])
@pytest.mark.parametrize(
    "form",
    [
        lambda A: A + [1.7e12, 0],
        lambda A: A.astype(np.float32),
        lambda A: A.astype(np.int16),
        np.asfortranarray,
        lambda A: np.repeat(A, 2, axis=1)[:, ::2],
        lambda A: A.astype(">f8"),
    ],
)
def test_the_form_of_the_array_does_not_matter(form, scale):
    whole = np.round(1000 * X)
    given = form(whole)
    given.flags.writeable = False
    found = values(given, Y, on=given, kernel="rbf", scale=scale)
    np.testing.assert_allclose(
        found, values(whole, Y, on=whole, kernel="rbf", scale=scale), atol=1e-5
    )


@pytest.mark.parametrize("scale", ["standard", "rank", "asinh", None])
def test_the_callers_arrays_are_never_changed(scale):
    mine, weight = X.copy(), np.linspace(1, 2, 200)
    FBetaSVC(scale=scale).fit(mine, Y, weight).predict(mine)
    assert np.array_equal(mine, X) and np.array_equal(weight, np.linspace(1, 2, 200))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "1e")])
def test_unusable_values_are_located(value, word):
    bad = X.copy()
    bad[17, 1] = value
    for use in (
        lambda: FBetaSVC(kernel="rbf").fit(bad, Y),
        lambda: FBetaSVC(kernel="rbf").fit(X, Y).predict(bad),
    ):
        with pytest.raises(InputError, match=f"{word}.*row 17, column 1"):
            use()


def test_unusable_shapes():
    for data, cause in [
        ((X[:0], Y[:0]), "no rows"),
        ((X, np.ones(200)), "one class"),
        ((X, Y[:-1]), "200 rows"),
        ((X[:, 0], Y), "Reshape"),
        ((X, np.where(Y > 0, 1, np.nan)), "NaN"),
        ((X, ["a", "b"] * 99 + [np.nan] * 2), "NaN"),
        ((X[:2], [[0], [0, 1]]), "differ in length"),
        ((X, Y, np.full(200, 1e200)), "rescale"),
        ((X, Y, -np.ones(200)), "sample_weight"),
        ((X, Y, None, np.zeros(200)), "one group"),
    ]:
        with pytest.raises(InputError, match=cause):
            FBetaSVC().fit(*data)
    with pytest.raises(InputError, match=r"3 features.*expecting 2"):
        FBetaSVC().fit(X, Y).predict(np.ones((1, 3)))
    with pytest.raises(NotFittedError):
        FBetaSVC().predict(X)


def test_a_weight_of_zero_drops_the_row():
    keep = np.arange(200) % 4 > 0
    weighted = FBetaSVC(keep_rows=True).fit(np.where(keep[:, None], X, 1e6), Y, keep * 1.0)
    dropped = FBetaSVC(keep_rows=True).fit(X[keep], Y[keep])
    assert np.array_equal(weighted.decision_function(NEW), dropped.decision_function(NEW))
    assert np.array_equal(weighted.support_, np.flatnonzero(keep)[dropped.support_])


both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


ALL, LABELS = diabetes(standardise=False)


PIMA, PIMA_Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


def test_masked_values_are_missing():
    hidden = np.random.default_rng(0).random(PIMA.shape) < 0.1
    masked, gaps = np.ma.array(PIMA, mask=hidden), np.where(hidden, np.nan, PIMA)
    found = [FBetaSVC(kernel="learned").fit(A, PIMA_Y).decision_function(A) for A in (masked, gaps)]
    assert np.array_equal(*found)
    for data in (masked, PIMA_Y), (PIMA, np.ma.array(PIMA_Y, mask=hidden[:, 0])):
        with pytest.raises(InputError, match="NaN"):
            FBetaSVC(kernel="rbf").fit(*data)


@both
def test_columns_and_labels_go_by_name(kernel):
    frame = pd.DataFrame(blobs(150, 2)[0], columns=[2019, 2020])
    labels = pd.DataFrame({"early": frame[2019] > 0, "late": frame[2020] > 0})
    model = FBetaSVC(kernel=kernel).fit(frame, labels)
    assert model.score(frame[[2020, 2019]], labels[["late", "early"]]) > 0.95
    with pytest.raises(InputError, match="'early', 'late'"):
        model.score(frame, labels.set_axis(["a", "b"], axis=1))
