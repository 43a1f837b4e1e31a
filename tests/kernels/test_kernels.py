from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

from fbeta import FBetaSVC, load
from fbeta.kernels import KERNELS, Parameter, Polynomial, Sigmoid, register_kernel
from fbeta.kernels.distances import SparseTargets, Targets
from fbeta.kernels.fixed import RBF, decay, ridge, ridge_derivative
from fbeta.kernels.gram import KernelColumns, LazyGram
from fbeta.kernels.learned import unscaled
from fbeta.model.storage import objects
from fbeta.runtime import threads
from fbeta.testing import check_kernel
from support import ring, slope

X = np.random.default_rng(0).normal(size=(37, 5))
THETA = {"sigma2": 2.5}


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(1, 20),
    st.sampled_from(["sqeuclidean", "cityblock", "dot"]),
    st.booleans(),
    st.booleans(),
)
def test_measures_match_scipy(n, m, d, measure, sparse_rows, sparse_targets):
    rng = np.random.default_rng(n * m)
    A, B = (rng.normal(size=(k, d)) * (rng.random((k, d)) < 0.6) for k in (n, m))
    targets = SparseTargets(measure, sparse.csr_array(B)) if sparse_targets else Targets(measure, B)
    found = targets.against(sparse.csr_array(A) if sparse_rows else A)
    expected = A @ B.T if measure == "dot" else cdist(A, B, measure)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_distances_keep_their_digits_far_from_the_origin():
    far = np.round(X * 8) + 1.7e12
    assert np.array_equal(Targets("sqeuclidean", far).against(far), cdist(far, far, "sqeuclidean"))


def test_exp_is_accurate_to_rounding():
    D = np.r_[0, np.geomspace(1e-12, 99, 5000)][None]
    np.testing.assert_allclose(decay(D, 1.0, 1.0, 0.0), np.exp(-D), rtol=1e-15)
    assert not decay(np.array([[101.0, 1e300, np.inf]]), 1.0, 1.0, 0.0).any()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rbf", pairwise.rbf_kernel(X, gamma=1 / 5)),
        ("laplacian", pairwise.laplacian_kernel(X, gamma=2.5**-0.5)),
        ("linear", pairwise.linear_kernel(X)),
        ("polynomial", pairwise.polynomial_kernel(X, degree=3, gamma=1 / 2.5, coef0=1)),
        ("sigmoid", pairwise.sigmoid_kernel(X, gamma=1 / 2.5, coef0=0)),
    ],
)
def test_values_match_scikit_learn(name, expected):
    np.testing.assert_allclose(
        KernelColumns(kernel := KERNELS.get(name), unscaled(kernel), THETA, X).matrix(X),
        expected,
        atol=1e-11,
    )


@pytest.mark.parametrize("kernel", [Polynomial(4, "auto"), Sigmoid("auto")])
def test_a_selected_offset_has_the_right_derivative(kernel):
    assert len(kernel.parameters(1.0)) == 2 and check_kernel(kernel) is None


def test_ridge_derivative_matches_finite_differences():
    cost = np.array([1.0, 4.0])
    np.testing.assert_allclose(ridge(cost, 2.0), [1 / 2, 1 / 8])
    np.testing.assert_allclose(ridge_derivative(cost, 2.0), slope(lambda C: ridge(cost, C), 2.0))


@pytest.mark.parametrize("cache_mb", [1e-6, 0.05, 100])
@pytest.mark.parametrize("count", [1, 3])
def test_cached_and_threaded_rows_agree_with_the_whole_matrix(cache_mb, count, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(150, 60))
    gram, K = (
        LazyGram(
            KernelColumns(rbf := KERNELS.get("rbf"), unscaled(rbf), {"sigma2": 50}, Z), Z, cache_mb
        ),
        pairwise.rbf_kernel(Z, gamma=0.01),
    )
    assert gram.cache.nbytes <= cache_mb * 2**20
    with threads.limit(count):
        for step in range(60):  # The rows in use drift, so that old ones are evicted.
            rows, coef = (rng.permutation(50)[:20] + 2 * step) % 150, rng.normal(size=20)
            np.testing.assert_allclose(gram.block(rows, rows[:9]), K[np.ix_(rows, rows[:9])])
            np.testing.assert_allclose(gram.dot(rows, coef), K[:, rows] @ coef, atol=1e-12)


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mean of Gaussians, each with its own width."""

    units: np.ndarray
    measure, definite = "sqeuclidean", True

    def parameters(self, spread):
        return (Parameter("widths", self.units * spread, 0, -3, 3),)

    def values(self, D, theta):
        return np.exp(-D / theta["widths"][:, None, None]).mean(axis=0)

    def derivative(self, D, theta, name):
        widths = theta["widths"][:, None, None]
        return np.exp(-D / widths) * D / widths**2 / len(widths)


def test_a_kernel_with_vectors_is_searched_and_stored(tmp_path):
    register_kernel("mixture", Mixture(np.ones(2)))
    X, y = ring(100)
    model = FBetaSVC(kernel=Mixture(np.array([0.1, 1, 10]))).fit(X, y)
    assert model.selection_.best.value < model.selection_.points[0].value
    model.save(tmp_path / "m")
    copy = load(tmp_path / "m")
    assert np.array_equal(copy.decision_function(X), model.decision_function(X))
    assert copy.kernel.units.tolist() == [0.1, 1, 10]


def test_a_new_built_in_kernel_keeps_its_settings(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Raised(RBF):
        power: float = 1.0

        def values(self, D, theta):
            return super().values(D, theta) ** self.power

    register_kernel("raised", Raised())
    monkeypatch.setitem(objects.OWN, Raised, "raised")
    FBetaSVC(kernel=Raised(3.0), C=1, sigma=1).fit(*ring(60)).save(tmp_path / "m")
    assert load(tmp_path / "m").kernel == Raised(3.0)
