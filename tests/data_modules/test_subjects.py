import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fbeta.data.subjects import Subjects

rows = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 11)), min_size=1, max_size=60)


@given(rows)
def test_a_key_is_shared_by_five_different_subjects(pairs):
    keys, codes = np.transpose(pairs)
    expected = [len(set(codes[keys // 6 == key])) >= 5 for key in range(6)]
    assert Subjects(codes, 5).share(keys // 6, 6).tolist() == expected


@given(rows)
def test_runs_have_five_subjects_and_keep_equal_keys_together(pairs):
    keys, codes = np.transpose(sorted(pairs))
    runs = Subjects(codes, 5).runs(keys)
    assert all(len(set(codes[runs == run])) >= min(5, len(set(codes))) for run in runs)
    assert not np.diff(runs)[np.diff(keys) == 0].any()


@given(rows)
def test_the_nearest_are_of_five_different_subjects(pairs):
    ways, codes = np.transpose(pairs)
    (found,) = Subjects(codes, 5).nearest(ways[None])
    expected = sorted(ways[codes == code].min() for code in set(codes))[:5]
    assert sorted(ways[found]) == expected and len(set(codes[found])) == len(found)


@given(rows)
def test_blurring_leaves_only_shared_values(pairs):
    values, codes = np.transpose(pairs)
    values = np.exp(values / 7) + np.pi
    blurred = Subjects(codes, 5).blurred(values)
    shared = np.array([len(set(codes[values == value])) >= 5 for value in values])
    assert np.array_equal(blurred[shared], values[shared])
    assert len(set(values[~shared])) < 2 or not np.isin(values[~shared], blurred).any()


def test_exceptions_become_the_nearest_common_value_and_gross_outliers_are_clipped():
    tamed = Subjects(None, 5).without_exceptions
    usual = np.repeat([0.0, 10.0], 5)
    assert tamed(np.r_[usual, 1, 9, 1e6]).tolist() == [*usual, 0, 10, 10]
    assert np.array_equal(tamed(np.r_[np.nan, 7.0, 7.0]), [np.nan, 0, 0], equal_nan=True)
    spread = np.arange(100.0)
    assert np.array_equal(tamed(spread), spread)
    assert np.array_equal(tamed(np.r_[spread, 1e6]), tamed(np.r_[spread, 1e9]))
