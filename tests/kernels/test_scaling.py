import numpy as np
import pytest
from scipy import sparse
from scipy.stats import rankdata, zscore

from fbeta import FBetaSVC
from fbeta.kernels.scaling import Scaler
from support import blobs, ring

X = blobs(100, 2)[0]


def scaled(kind, A):
    return Scaler.fit(kind, A, np.arange(len(A)))(A)


def test_scalings_against_scipy():
    tied = np.round(X, 1)
    np.testing.assert_allclose(scaled("standard", X), zscore(X))
    np.testing.assert_allclose(scaled("rank", tied), zscore(rankdata(tied, axis=0)), atol=1e-12)
    low, median, high = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
    np.testing.assert_allclose(
        scaled("asinh", X), zscore(np.arcsinh(2 * (X - median) / (high - low)))
    )


def test_only_gross_outliers_are_clipped_and_rare_flags_are_kept():
    A = np.c_[np.r_[1e6, X[1:, 0]], np.arange(100) == 3]
    low, high = np.quantile(A[:, 0], [0.05, 0.95])
    expected = np.c_[np.minimum(A[:, 0], high + 3 * (high - low)), A[:, 1]]
    np.testing.assert_allclose(scaled("standard", A), zscore(expected))


@pytest.mark.parametrize("kind", ["standard", "rank", "asinh"])
def test_a_constant_column_has_no_effect(kind):
    scaler = Scaler.fit(kind, np.full((9, 1), 0.1), np.arange(9))
    assert not scaler(np.array([[0.1], [50.0]])).any()


def test_wide_data_are_scaled_by_all_their_rows():
    A = np.random.default_rng(0).random((2100, 2000))
    A[:, 0], A[:, 1] = np.arange(2100) % 2, np.arange(2100) == 7
    np.testing.assert_allclose(scaled("standard", A), zscore(A), atol=1e-10)


def test_a_sparse_column_of_large_close_values_is_scaled_as_a_dense_one():
    A, y = ring(200)
    A[:, 0] += 1e7
    found = [
        FBetaSVC(scale="standard").fit(f(A), y).score(f(A), y) for f in (np.array, sparse.csr_array)
    ]
    assert found[1] == pytest.approx(found[0], abs=0.01)
