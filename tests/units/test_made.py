import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from fbeta.units.made import made_rows
from support import blobs, diabetes, ring


def smote(rare, count, rng):
    first = rng.integers(len(rare), size=count)
    second = cdist(rare, rare).argsort(axis=1)[first, rng.integers(1, 6, count)]
    return rare[first] + rng.random((count, 1)) * (rare[second] - rare[first])


def jitter(rare, count, rng):
    return rng.normal(rare[rng.integers(len(rare), size=count)], 0.05)


@pytest.mark.parametrize(
    ("make", "columns", "count", "places"),
    [(smote, 2, 300, 12), (smote, 8, 40, 12), (smote, 8, 330, 2), (jitter, 8, 330, 12)],
)
def test_a_class_that_was_filled_up_gives_the_model_of_its_real_rows(make, columns, count, places):
    (X, y), new = blobs(400, columns, share=0.08), blobs(4000, columns, 1, share=0.08)
    X, real = X.round(places), FBetaSVC()
    made = make(X[y > 0], count, np.random.default_rng(0)).round(places)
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
    assert not len(made_rows(X, y == side)[1])
