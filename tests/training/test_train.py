import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning
from support import BACKENDS, blobs, diabetes, quiet, ring

X, Y = ring(200)


NEW, NEW_Y = ring(3000, seed=1)


def values(*data, on=NEW, **settings):
    return FBetaSVC(2, **settings).fit(*data).decision_function(on)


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


def test_features_spanning_ten_orders_of_magnitude():
    np.testing.assert_allclose(
        values(X * [1e-5, 1e5], Y, on=NEW * [1e-5, 1e5]), values(X, Y), atol=1e-6
    )
    with pytest.warns(FBetaWarning, match="did not converge|one answer"):
        FBetaSVC(C=1e3, kernel="linear", scale=None, threshold=0, keep_rows=True).fit(
            X * [1e-2, 1e8], Y
        )


def test_gross_outliers_do_little_harm():
    (A, y), rng = diabetes(standardise=False), np.random.default_rng(0)
    spoiled = A[:400].copy()
    spoiled[rng.integers(400, size=16), np.arange(16) % 8] *= 1000
    clean, dirty = (FBetaSVC().fit(B, y[:400]).score(A[400:], y[400:]) for B in (A[:400], spoiled))
    assert dirty > clean - 0.03


def test_many_more_features_than_rows():
    model = FBetaSVC(kernel="rbf").fit(*blobs(60, 1000, gap=9))
    assert model.selection_.points[0].C > 1000
    assert model.score(*blobs(500, 1000, seed=1, gap=9)) > 0.9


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
