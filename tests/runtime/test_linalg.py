import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fbeta.runtime import linalg


@pytest.mark.parametrize("n", [1, 333])
def test_the_inverse_of_a_triangle(n):
    L = np.random.default_rng(n).random((n, n)) + n * np.eye(n)
    found = np.tril(linalg.invert_triangle(L.copy()))
    assert np.abs(found - np.linalg.inv(np.tril(L))).max() <= 1e-14


@given(st.integers(1, 150))
@example(700)
def test_the_inverse(n):
    half = np.random.default_rng(n).normal(size=(n, n))
    exact, A = half @ half.T / n + np.eye(n), linalg.padded(n)
    A[:n, :n] = np.tril(exact)
    linalg.invert(A, n)
    assert np.abs(A[:n, :n] - np.linalg.inv(exact)).max() <= 1e-5
    A[:n, :n] = -np.eye(n)
    with pytest.raises(np.linalg.LinAlgError):
        linalg.invert(A, n)
