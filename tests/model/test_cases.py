import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice
from support import ROOT


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 2 + shift, "bad", "ok")


(X, Y), (NEW, NEW_Y) = rows(600), rows(5000, 1)


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, probability=True).fit(X, Y)


def test_left_out_is_in_the_callers_order(tmp_path):
    weight, plain = np.r_[0, np.ones(79)], {"C": 1, "sigma": 2, "scale": None}
    for threshold in (0, "auto"):
        model = FBetaSVC(**plain, threshold=threshold).fit(X[:80], Y[:80], weight)
        model.save(tmp_path / "m")
        found, rest = load(tmp_path / "m").left_out_, FBetaSVC(**plain, threshold=model.threshold_)
        refits = [
            rest.fit(X[:80], Y[:80], weight * (np.arange(80) != k)).decision_function(X[[k]])[0]
            for k in range(1, 80)
        ]
        assert np.isnan(found[0]) and found[1:] == pytest.approx(refits, abs=0.03)


def test_a_copy_has_the_left_out_score_of_its_row():
    with pytest.warns(DataNotice, match="duplicates"):
        found = FBetaSVC().fit(np.r_[X, X[:50]], np.r_[Y, Y[:50]]).left_out_
    assert np.array_equal(found[:50], found[600:]) and not np.isnan(found).any()
    assert not hasattr(load(ROOT / "tests/data/2.0.0/default.fbeta"), "left_out_")


def test_similar_rows_are_the_nearest_support_vectors():
    model = FBetaSVC(scale=None).fit(X, Y)
    found = model.similar(NEW[:20], 3)
    K = rbf_kernel(NEW[:20], X[model.support_], gamma=0.5 / model.sigma_**2)
    assert np.array_equal(found.rows, model.support_[np.argsort(-K)[:, :3]])
    assert found.similarity == pytest.approx(-np.sort(-K)[:, :3])
    assert np.array_equal(found.labels, Y[found.rows])
    three = np.digitize(X[:, 0], [-0.5, 0.5])
    found = (
        FBetaSVC(kernel="learned", plan="low_rank", keep_rows=True).fit(X, three).similar(NEW[:20])
    )
    assert np.array_equal(found.labels, three[found.rows])
