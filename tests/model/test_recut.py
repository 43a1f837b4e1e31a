from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import precision_score

from fbeta import FBetaSVC, load
from fbeta.errors import FBetaWarning, InputError
from fbeta.model.attributes import fitted
from fbeta.model.model import Route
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


@pytest.mark.parametrize("positive", ["bad", "ok"])
def test_the_tradeoff_gives_each_cut_as_a_score_and_a_probability(positive):
    model = FBetaSVC(kernel="rbf", pos_label=positive, probability=True).fit(X, Y)
    curve, place = model.tradeoff_, list(model.classes_).index(positive)
    scores, chances = model.decision_function(NEW), model.predict_proba(NEW)[:, place]
    for k in (30, 150, 400):
        moved = model.with_threshold(curve.threshold[k]).predict(NEW)
        assert np.array_equal(scores > curve.score[k], moved == model.classes_[1])
        assert np.array_equal(chances > curve.probability[k], moved == positive)


def test_the_tradeoffs_scores_allow_for_the_gains_of_competing_classes():
    y = np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 2])
    model = FBetaSVC(kernel="rbf").fit(X, y)
    for place, curve in enumerate(model.tradeoff_):
        flagged = model.left_out_[:, place] > curve.score[99]
        assert np.mean(flagged[y == place]) == pytest.approx(curve.recall[99])


@pytest.mark.parametrize("more", [{}, {"prevalence": 0.02}, {"X": NEW, "y": NEW_Y}])
def test_a_threshold_may_be_given_as_a_probability(model, more):
    moved = model.with_threshold(probability=0.1, **more)
    assert np.array_equal(moved.predict(NEW) == "bad", moved.predict_proba(NEW)[:, 0] > 0.1)
    for wrong in ({"probability": 1}, {"probability": 0.1, "recall": 0.5}):
        with pytest.raises(InputError, match="probability"):
            model.with_threshold(**wrong)


def test_each_fit_of_a_routed_model_is_cut_at_the_probability(model):
    other = fitted(FBetaSVC(kernel="rbf", C=0.01).fit(X, Y))
    gate = fitted(FBetaSVC(kernel="linear", keep_rows=True).fit(X, X[:, 2] > 0)).only().machine
    routed = copy(model)._adopt(replace(fitted(model), route=Route(gate, other)))
    moved = routed.with_threshold(probability=0.1)
    assert np.array_equal(moved.predict(NEW) == "bad", moved.predict_proba(NEW)[:, 0] > 0.1)
    again = moved.with_threshold(X=NEW, y=NEW_Y)
    assert np.array_equal(again.predict(NEW) == "bad", again.predict_proba(NEW)[:, 0] > 0.1)


def test_a_refit_keeps_the_probability(model):
    new = model.with_threshold(probability=0.1).refit(*rows(600, 2, -1))
    assert np.array_equal(new.predict(NEW) == "bad", new.predict_proba(NEW)[:, 0] > 0.1)


@pytest.mark.parametrize(("threshold", "flags"), [(50, "no row"), (-50, "every row")])
def test_a_threshold_beyond_all_values_names_the_scale(model, threshold, flags):
    with pytest.warns(FBetaWarning, match=f"flags {flags}.*raw.*probability="):
        model.with_threshold(threshold)
