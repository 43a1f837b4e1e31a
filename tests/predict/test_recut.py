import numpy as np
import pytest
from sklearn.metrics import precision_score

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from support import quiet


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 2 + shift, "bad", "ok")


(X, Y), (NEW, NEW_Y) = rows(600), rows(5000, 1)


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, probability=True, keep_rows=True).fit(X, Y)


def test_fresh_rows_recalibrate(model, tmp_path):
    (fresh, y), (later, later_y) = rows(3000, 2, -1.5), rows(5000, 3, -1.5)
    model.with_threshold(X=fresh, y=y).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert moved.score(later, later_y) > model.score(later, later_y) + 0.1
    assert moved.estimate_.fbeta == pytest.approx(moved.score(fresh, y))
    assert moved.predict_proba(fresh)[:, 0].mean() == pytest.approx(np.mean(y == "bad"), abs=0.005)
    assert np.array_equal(moved.similar(fresh[:9]).labels, model.similar(fresh[:9]).labels)
    careful = model.with_threshold(X=fresh, y=y, precision=0.9)
    assert precision_score(y, careful.predict(fresh), pos_label="bad") >= 0.9
    with pytest.raises(InputError, match="give only new ones"):
        model.with_threshold(X=X, y=Y)
    with pytest.raises(InputError, match="both X and y"):
        model.with_threshold(X=fresh)
    with pytest.raises(InputError, match="tell nothing of 'bad'"):
        model.with_threshold(X=fresh[y == "ok"], y=y[y == "ok"])


@pytest.mark.parametrize("costs", [(10, 1), (1, 3)])
def test_costs_give_the_cheapest_cut(model, costs):
    values, bad = model.threshold_ - model.decision_function(NEW), NEW_Y == "bad"

    def cost(cut):
        return costs[0] * np.sum(bad & (values <= cut)) + costs[1] * np.sum(~bad & (values > cut))

    assert cost(model.with_threshold(costs=costs).threshold_) < 1.12 * min(map(cost, values[::10]))
    with pytest.raises(InputError, match="two positive numbers"):
        model.with_threshold(costs=(0, 1))


def test_fresh_rows_of_one_period_keep_the_spread_between_periods():
    rng = np.random.default_rng(0)
    month = np.repeat(np.arange(13), [150] * 12 + [3000])
    A = rng.normal(size=(len(month), 2))
    y = 2 * A[:, 0] + rng.normal(0, 1.2, 13)[month] + rng.normal(size=len(month)) > 1
    past, day = month < 12, month + rng.random(len(month))
    with quiet():
        timed = FBetaSVC(kernel="rbf").fit(A[past], y[past], times=day[past])
        plain = FBetaSVC(kernel="rbf").fit(A[past], y[past])
    fresh = {"X": A[~past], "y": y[~past]}
    before, alone, *after = (
        np.ptp(model.estimate_.interval())
        for model in (
            timed,
            plain.with_threshold(**fresh),
            timed.with_threshold(**fresh),
            timed.with_threshold(**fresh, times=day[~past]),
        )
    )
    assert min(after) > max(0.6 * before, 2 * alone)
