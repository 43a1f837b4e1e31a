import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from fbeta.training.derived import rounded_copies
from support import diabetes

ROUNDINGS = {
    **{f"{k} places": lambda X, k=k: X.round(k) for k in range(1, 6)},
    **{f"{k} digits": np.vectorize(lambda x, k=k: float(f"{x:.{k}g}")) for k in range(2, 5)},
}


def standardised(levels, seed, rows=350):
    """Columns of so many values each, or of any for 0."""
    rng = np.random.default_rng(seed)
    X = np.transpose([rng.integers(k, size=rows) if k else rng.normal(size=rows) for k in levels])
    return (X - X.mean(axis=0)) / X.std(axis=0), (rng.random(rows) < 0.3).astype(int)


columns = st.lists(st.sampled_from([0, 3, 12, 40]), min_size=2, max_size=6).map(
    lambda k: [*k, 30, 12]
)


@given(columns, st.sampled_from([*ROUNDINGS]), st.floats(0.1, 1), st.integers(0, 99))
def test_any_rounding_of_any_share_is_found(levels, rounding, share, seed):
    X, y = standardised(levels, seed)
    count = int(share * len(y))
    pairs = rounded_copies(np.r_[X, ROUNDINGS[rounding](X[:count])], np.r_[y, y[:count]])
    assert sorted(pairs[:, 0]) == [*range(len(y), len(y) + count)]


@given(columns, st.sampled_from([*ROUNDINGS]), st.floats(0, 1), st.integers(0, 99))
def test_other_rows_that_were_saved_with_fewer_digits_are_no_copies(levels, rounding, share, seed):
    X, y = standardised(levels, seed)
    count = max(1, int(share * len(y)))
    X[:count] = ROUNDINGS[rounding](X[:count])
    assert not len(rounded_copies(X, y))


@pytest.mark.parametrize(("limit", "counts"), [(0, 3), (0, 40), (1, 40)])
def test_real_rows_at_a_limit_are_no_copies(limit, counts):
    """Idle accounts have a ratio of exactly 0 or 1, and are alike in their other columns too."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(0, 1, 3000), rng.integers(1000, size=(3000, 2))]
    X[:300] = np.c_[np.full(300, limit), rng.integers(counts, size=(300, 2))]
    X[300:330] = np.c_[np.abs(limit - rng.uniform(0, 0.04, 30)), X[:30, 1:]]
    X = np.unique(X, axis=0) if limit else X
    assert not len(rounded_copies(X, np.zeros(len(X), int)))


@pytest.mark.parametrize("places", [2, 3, 5])
def test_the_model_is_that_of_the_originals(places):
    X, y = diabetes(350)
    X = X[:, [0, 2, 7]]  # Coarse ones.
    with pytest.warns(DataNotice, match="175 of 525 rows are duplicates"):
        model = FBetaSVC().fit(np.r_[X, X[:175].round(places)], np.r_[y, y[:175]])
    assert model.estimate_ == FBetaSVC().fit(X, y).estimate_
    assert np.isin(model.left_out_[350:], model.left_out_[:350]).all()
