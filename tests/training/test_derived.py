import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from fbeta.training.derived import rounded_copies, synthetic_rows
from support import blobs, diabetes, ring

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


def smote(rare, count, rng):
    first = rng.integers(len(rare), size=count)
    second = cdist(rare, rare).argsort(axis=1)[first, rng.integers(1, 6, count)]
    return rare[first] + rng.random((count, 1)) * (rare[second] - rare[first])


@pytest.mark.parametrize(("columns", "count", "places"), [(2, 300, 12), (8, 40, 12), (8, 330, 2)])
def test_an_oversampled_class_gives_the_model_of_its_real_rows(columns, count, places):
    (X, y), new = blobs(400, columns, share=0.08), blobs(4000, columns, 1, share=0.08)
    X, real = X.round(places), FBetaSVC()
    made = smote(X[y > 0], count, np.random.default_rng(0)).round(places)
    with pytest.warns(DataNotice, match="class 1.* so they are left out"):
        model = FBetaSVC().fit(np.r_[X, made], np.r_[y, np.ones(count, int)])
    assert model.findings_[0].figures["made"] == pytest.approx(count, abs=8)
    assert model.score(*new) == pytest.approx(real.fit(X, y).score(*new), abs=0.05)
    assert model.estimate_.fbeta == pytest.approx(real.estimate_.fbeta, abs=0.08)


def test_assume_independent_keeps_them():
    X, y = blobs(400, 8, share=0.08)
    made = smote(X[y > 0], 300, np.random.default_rng(0))
    model = FBetaSVC(assume_independent=True).fit(np.r_[X, made], np.r_[y, np.ones(300)])
    assert model.estimate_.tp + model.estimate_.fn == 332


def oversampled(X, y, cast=np.asarray):
    """The synthetic rows come last."""
    made = cast(smote(X[y > 0], -y.sum(), np.random.default_rng(0)))
    return np.r_[X, made], np.r_[y > 0, np.ones(len(made), bool)]


def records(floats=0):
    """Integer columns on very different scales, after any floats and before a one-hot category."""
    X, y = blobs(1000, 5, share=0.15)
    X = (X + 5) * [1000, 200, 30, 10, 10]
    X[:, floats:] = X[:, floats:].round()
    return np.c_[X, np.eye(4)[np.random.default_rng(1).integers(4, size=len(X))]], y


def assert_found(X, members, real):
    """A real row that is within rounding of a synthetic one can be taken for it."""
    found = synthetic_rows(X, members)
    assert (found >= real).sum() >= 0.95 * (len(X) - real)
    assert (found < real).sum() <= 0.1 * members[:real].sum()


@pytest.mark.parametrize("floats", [0, 1, 2])
@pytest.mark.parametrize("cast", [np.trunc, np.round])
def test_rows_that_were_cast_back_to_integers_are_found(cast, floats):
    X, members = oversampled(*records(floats), lambda Z: np.c_[Z[:, :floats], cast(Z[:, floats:])])
    assert_found(X, members, 1000)


def test_real_rows_that_lie_on_lines_by_accident_stay():
    """As in a census, one column decides who is a neighbour, and the others have usual values."""
    rng = np.random.default_rng(0)
    usual = np.where(rng.random((3200, 3)) < 0.6, 40, rng.integers(20, 60, (3200, 3)))
    X = np.c_[rng.lognormal(12, 0.5, 3200), rng.normal(44, 10, 3200), usual].round()
    X, members = oversampled(X, np.where(np.arange(3200) < 700, 1, -1), np.trunc)
    assert_found(X, members, 3200)


def test_categories_need_not_lie_on_the_line():
    X, members = oversampled(*records(), np.trunc)
    X[1000:, 5:] = np.random.default_rng(2).permutation(X[:700, 5:])
    assert_found(X, members, 1000)


def test_columns_may_have_been_standardised_for_smote():
    X, members = oversampled(*blobs(2000, 6, share=0.2))
    assert_found(X * [1e4, 1, 1, 1, 1, 1], members, 2000)


@pytest.mark.parametrize(("rows", "share"), [(4000, 0.01), (5000, 0.3)])
def test_a_large_class_of_floats_loses_its_synthetic_rows_only(rows, share):
    X, members = oversampled(*blobs(rows, 6, share=share))
    found = synthetic_rows(X, members)
    assert found.min() >= rows
    assert len(found) >= 0.99 * (len(X) - rows)


def test_one_of_several_oversampled_classes_is_found():
    X, members = oversampled(*blobs(600, 6, share=0.1))
    X, members = np.r_[X[members] + 9, X], np.r_[np.zeros(members.sum(), bool), members]
    assert_found(X, members, len(X) - 480)


def test_order_copies_and_constant_columns_change_nothing():
    X, members = oversampled(*records(), np.round)
    found, rng = synthetic_rows(X, members), np.random.default_rng(0)
    rows = rng.permutation(np.r_[: len(X), 900:1100])
    other = rng.permutation(np.c_[X[rows], np.full(len(rows), 7)], axis=1)
    assert len(found)
    kept = np.delete(X[rows], synthetic_rows(other, members[rows]), axis=0)
    assert np.array_equal(np.unique(kept, axis=0), np.unique(np.delete(X, found, axis=0), axis=0))


def among_diffuse_rows(rare):
    others = np.random.default_rng(1).normal(0, rare.std(), rare.shape)
    return np.r_[rare, others], np.repeat([1, -1], len(rare))


def clusters(count, spread, places=12):
    rng = np.random.default_rng(0)
    rare = rng.normal(rng.normal(0, 2, (count, 5))[rng.integers(count, size=400)], spread)
    X, y = among_diffuse_rows(rare)
    return X.round(places), y


def trajectory():
    """It runs straight from each waypoint to the next, and is read at irregular times."""
    rng = np.random.default_rng(0)
    times, waypoints = rng.uniform(0, 59, 600), rng.normal(size=(3, 60)).cumsum(axis=1)
    return among_diffuse_rows(np.transpose([np.interp(times, range(60), w) for w in waypoints]))


def rotated_lattice(size, columns):
    lattice = np.indices((size,) * columns).reshape(columns, -1).T
    return among_diffuse_rows(lattice @ np.random.default_rng(0).normal(size=(columns, columns)))


def counts():
    y = blobs(600, share=0.4)[1]
    return np.random.default_rng(0).poisson(np.where(y > 0, 2, 30), (5, 600)).T.astype(float), y


def sensor():
    steps = np.random.default_rng(0).normal(size=(2000, 4))
    X = lfilter([1], [1, -0.99], lfilter([1], [1, -0.99], steps, axis=0), axis=0)
    return X[:, 1:], np.where(X[:, 0] > np.median(X[:, 0]), 1, -1)


def tight_class(columns):
    X, y = blobs(600, columns, share=0.4)
    return np.where(y[:, None] > 0, X / 10, X), y


def stand_in():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(0, 3, 900), rng.normal(size=(900, 2))]
    X[rng.random(900) < 0.15, 1] = 0
    return X, np.where((X[:, 0] < 0.03) | (X[:, 1] == 0) | (rng.random(900) < 0.2), 1, -1)


GRID = np.indices((20, 20)).reshape(2, -1).T.astype(float)
REAL = {
    "grid": (GRID, np.sign(GRID.sum(axis=1) - 25.5)),
    "sensor": sensor(),
    "trajectory": trajectory(),
    "rotated lattice": rotated_lattice(10, 3),
    "rotated factorial design": rotated_lattice(3, 6),
    "small counts": counts(),
    "a few tight kinds": clusters(4, 0.15),
    "repeated rows": clusters(30, 0),
    "constant": clusters(1, 0, -3),
    **{f"jitter of {sd} to {k} places": clusters(30, sd, k) for sd in (0.01, 0.2) for k in (1, 12)},
    "ring": ring(4000),
    "heavy tails": (np.exp(4 * blobs(300)[0]), blobs(300)[1]),
    "a stand-in and a tail": stand_in(),
    "diabetes": diabetes(),
    **{f"tight class in {k}": tight_class(k) for k in (2, 3, 8)},
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("side", [1, -1])
def test_real_rows_stay(name, side):
    X, y = REAL[name]
    assert not len(synthetic_rows(X, y == side))
