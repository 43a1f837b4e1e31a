"""Inputs that trip similar tools."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning, InputError, NotFittedError
from support import BACKENDS, blobs, diabetes, quiet, ring

X, Y = ring(200)
NEW, NEW_Y = ring(3000, seed=1)


def values(*data, on=NEW, **settings):
    return FBetaSVC(2, **settings).fit(*data).decision_function(on)


@pytest.mark.parametrize("name", ["beta", "C", "sigma"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "high", None, 1e300])
def test_bad_numbers_are_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"^{name} must"):
        FBetaSVC(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    "name",
    [
        "kernel",
        "criterion",
        "optimizer",
        "solver",
        "threshold",
        "scale",
        "loss",
        "widths",
        "start",
        "plan",
        "cache_mb",
        "n_jobs",
        "random_state",
    ],
)
def test_other_bad_settings_are_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        FBetaSVC(**{name: "nonsense"}).fit(X, Y)


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        (2, -2, 2),
        ("ham", "spam", "ham"),
        (True, False, True),
        (0, 1, 1),
        ("no", "YES", "YES"),
        (-1.0, 1.0, 1.0),
    ],
)
def test_labels(rare, common, positive):
    model = FBetaSVC().fit(X, np.where(Y > 0, rare, common))
    assert model.pos_label_ == positive
    predicted = model.predict(NEW)
    assert (predicted == np.where(NEW_Y > 0, rare, common)).mean() > 0.8
    assert np.array_equal(predicted, model.classes_[(model.decision_function(NEW) > 0).astype(int)])


def test_unknown_labels_are_listed():
    with pytest.raises(InputError, match=r"'eggs'.*'ham', 'spam'"):
        FBetaSVC(pos_label="eggs").fit(X, np.where(Y > 0, "ham", "spam"))
    with pytest.raises(InputError, match="does not know"):
        FBetaSVC().fit(X, Y).score(X, Y + 1)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_row_order_does_not_matter(loss):
    order = np.random.default_rng(0).permutation(200)
    np.testing.assert_allclose(
        values(X[order], Y[order], loss=loss), values(X, Y, loss=loss), atol=1e-6
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial"])
def test_sigma_scales_with_unscaled_data(kernel):
    small, large = (FBetaSVC(kernel=kernel, scale=None).fit(k * X, Y) for k in (1, 1000))
    assert large.sigma_ == pytest.approx(1000 * small.sigma_, rel=1e-6)
    assert np.array_equal(large.predict(1000 * NEW), small.predict(NEW))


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
    found = values(given, Y, on=given, scale=scale)
    np.testing.assert_allclose(found, values(whole, Y, on=whole, scale=scale), atol=1e-5)


@pytest.mark.parametrize("scale", ["standard", "rank", "asinh", None])
def test_the_callers_arrays_are_never_changed(scale):
    mine, weight = X.copy(), np.linspace(1, 2, 200)
    FBetaSVC(scale=scale).fit(mine, Y, weight).predict(mine)
    assert np.array_equal(mine, X) and np.array_equal(weight, np.linspace(1, 2, 200))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "1e")])
def test_unusable_values_are_located(value, word):
    bad = X.copy()
    bad[17, 1] = value
    for use in (lambda: FBetaSVC().fit(bad, Y), lambda: FBetaSVC().fit(X, Y).predict(bad)):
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


@pytest.mark.parametrize("solver", BACKENDS)
def test_equal_rows_warn_of_one_answer(solver):
    with pytest.warns(FBetaWarning, match="one answer"):
        FBetaSVC(solver=solver).fit(np.ones((40, 3)), Y[:40])


@pytest.mark.parametrize("solver", BACKENDS)
def test_contradictions_at_a_huge_c_end_with_a_warning(solver):
    model = FBetaSVC(C=1e12, sigma=1, threshold=0, solver=solver)
    with pytest.warns(FBetaWarning, match="did not converge|one answer"):
        model.fit(np.r_[X[:20], X[:20]], np.r_[Y[:20], -Y[:20]])


def test_features_spanning_ten_orders_of_magnitude():
    np.testing.assert_allclose(
        values(X * [1e-5, 1e5], Y, on=NEW * [1e-5, 1e5]), values(X, Y), atol=1e-6
    )
    with pytest.warns(FBetaWarning, match="did not converge|one answer"):
        FBetaSVC(C=1e3, kernel="linear", scale=None, threshold=0).fit(X * [1e-2, 1e8], Y)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"criterion": "holdout"}])
def test_a_handful_of_positives(count, settings):
    few, y = blobs(100, share=count / 100 - 1e-9, gap=6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = FBetaSVC(2, **settings).fit(few, y)
    assert any("unreliable" in str(one.message) for one in caught)
    assert np.isfinite(model.decision_function(few)).all()
    assert model.scores(few, y).recall == 1
    # With one positive, no split has one on each side, so a count cannot tell points apart.
    assert model.score(few, y) > (0.8 if count > 1 or not settings else 0.049)


def test_gross_outliers_do_little_harm():
    (A, y), rng = diabetes(standardise=False), np.random.default_rng(0)
    spoiled = A[:400].copy()
    spoiled[rng.integers(400, size=16), np.arange(16) % 8] *= 1000
    clean, dirty = (FBetaSVC().fit(B, y[:400]).score(A[400:], y[400:]) for B in (A[:400], spoiled))
    assert dirty > clean - 0.03


def test_many_more_features_than_rows():
    model = FBetaSVC().fit(*blobs(60, 1000, gap=9))
    assert model.selection_.points[0].C > 1000
    assert model.score(*blobs(500, 1000, seed=1, gap=9)) > 0.9


def test_a_weight_of_zero_drops_the_row():
    keep = np.arange(200) % 4 > 0
    weighted = FBetaSVC().fit(np.where(keep[:, None], X, 1e6), Y, keep * 1.0)
    dropped = FBetaSVC().fit(X[keep], Y[keep])
    assert np.array_equal(weighted.decision_function(NEW), dropped.decision_function(NEW))
    assert np.array_equal(weighted.support_, np.flatnonzero(keep)[dropped.support_])


@given(
    n=st.integers(2, 60),
    share=st.floats(0.01, 0.5),
    size=st.sampled_from([1e-9, 1, 1e9]),
    copies=st.integers(1, 3),
    beta=st.floats(0.05, 20),
    solver=st.sampled_from(BACKENDS),
    scale=st.sampled_from(["auto", "best", None]),
    kernel=st.sampled_from(["rbf", "laplacian", "linear", "polynomial"]),
)
def test_any_small_problem_gives_a_finite_model(
    n, share, size, copies, beta, solver, scale, kernel
):
    n = min(n, 25) if solver == "slsqp" else n
    A, y = blobs(n, 3, seed=n, share=share)
    A = size * A[np.arange(n) // copies]
    with quiet():
        model = FBetaSVC(beta, solver=solver, scale=scale, kernel=kernel, probability=True).fit(
            A, y
        )
    numbers = [model.C_, model.threshold_, model.estimate_.fbeta, *model.estimate_.interval()]
    assert np.isfinite(
        [*numbers, *model.decision_function(A), *model.predict_proba(A).ravel()]
    ).all()


@pytest.mark.parametrize(("kernel", "form"), [("linear", np.asarray), ("rbf", sparse.csr_array)])
def test_large_close_values_without_scaling(kernel, form):
    A, y = blobs()
    near, far = (np.round(A * 64) / 64 + [shift, 0, 0, 0] for shift in (0, 1.7e9))
    found, expected = (
        values(form(B), y, on=form(B), kernel=kernel, scale=None) for B in (far, near)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_class_of_one_row_does_not_take_the_doubtful_rows():
    y = np.digitize(X[:, 0] + X[:, 1] * 0.5 * (np.arange(200) % 2), [-0.5, 0.5])
    with pytest.warns(FBetaWarning, match="class 9"):
        model = FBetaSVC().fit(np.r_[X, [[0, 5]]], np.r_[y, 9])
    assert (model.predict(NEW) == 9).mean() < 0.005
