import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import beta

from fbeta import FBetaSVC, load, metrics
from fbeta.errors import FBetaWarning, InputError
from fbeta.model.attributes import fitted
from fbeta.selection import Adam
from support import blobs, quiet, ring

both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


def wandering(rows, columns, seed, memory=0.98):
    steps = np.random.default_rng(seed).normal(size=(rows + 300, columns))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], steps, axis=0)[300:]


def acted(model, X, y, **declared):
    """Fit, and return the findings of units, each as its kind and columns."""
    with quiet():
        found = model.fit(X, y, **declared).findings_
    return [(one.kind, *one.columns) for one in found if one.action in ("times", "groups")]


def timetable(days, seed):
    """Delays by the hour and by each day's weather, with the date in two columns of numbers."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(days), 30)
    hour = rng.uniform(6, 22, len(day))
    X = pd.DataFrame({"month": day // 30, "day": day % 30, "hour": hour})
    return X, (hour - 14) / 5 + 1.5 * rng.normal(size=days)[day] + rng.logistic(size=len(day)) > 2


def changing_rate(rows, seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) * 6, "h")
    X = pd.DataFrame({"when": days, "x": rng.normal(size=rows)})
    return X, 1.5 * X.x + 2 * wandering(rows, 1, seed + 50)[:, 0] + rng.logistic(size=rows) > 1.5


def customers(count, seed, rows=6):
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(count), rows)
    X = pd.DataFrame(rng.normal(size=(len(who), 3)), columns=["a", "b", "c"])
    y = 0.7 * X.a + 3 * rng.normal(size=count)[who] + rng.logistic(size=len(who)) > 2
    order = rng.permutation(len(who))
    return X.assign(customer_id=who + 10_000 * seed).iloc[order], y.to_numpy()[order]


def width(scores, measure="fbeta"):
    return np.ptp(scores.interval(measure=measure))


@both
def test_the_order_of_the_rows_widens_the_interval_and_holds_back_a_promise(kernel, tmp_path):
    held, promise = [], {"recall": 0.3, "confidence": 0.9}
    for seed in range(4):
        walk, model = wandering(5000, 9, seed), FBetaSVC(kernel=kernel)
        X, y = walk[:, :8], walk[:, 8] > 0.5
        assert not acted(model, X[:1000], y[:1000])
        (found,), (low, high) = model.findings_, model.estimate_.interval()
        assert (found.kind, found.action) == ("row order", "none")
        assert low < found.figures["after"] < model.estimate_.fbeta - 0.1
        held.append(low < model.score(X[1000:], y[1000:]) < high)
    assert sum(held) >= 3
    model.save(tmp_path / "m")
    with quiet():
        for one in model, load(tmp_path / "m"), model.refit(X[:1000], y[:1000]):
            assert one.estimate_.interval()[0] < found.figures["after"]
            with pytest.raises(InputError, match="times= .*assume_independent=True"):
                one.with_threshold(**promise)
    model.fit(X[:1000], y[:1000], times=np.arange(1000)).with_threshold(**promise)
    model.set_params(assume_independent=True).fit(X[:1000], y[:1000]).with_threshold(**promise)


def test_a_file_in_order_with_no_column_of_dates():
    blind, gaps = FBetaSVC(assume_independent=True), []
    for seed in range(3):  # One table's later days may by chance be calmer than its first.
        X, y = timetable(400, seed)
        assert acted(model := FBetaSVC(), X[:2400], y[:2400]) == [("row order", "month")]
        assert not acted(blind, X[:2400], y[:2400])
        gaps.append([k.estimate_.fbeta - k.score(X[2400:], y[2400:]) for k in (blind, model)])
    assert np.mean(gaps, axis=0)[0] > 0.15 and abs(np.mean(gaps, axis=0)[1]) < 0.08


def test_a_date_is_found_and_then_does_no_harm():
    gains, model = [], FBetaSVC()
    for seed in range(4):
        X, y = changing_rate(3000, seed)
        past, later = X[:1000].sample(frac=1, random_state=0), (X[1000:], y[1000:])
        assert acted(model, past, y[past.index]) == [("dates", "when")]
        score = model.score(*later)
        gains.append(score - model.fit(past[["x"]], y[past.index]).score(X[["x"]][1000:], later[1]))
    assert np.mean(gains) > -0.01


def test_a_season_that_nothing_memorises_is_found_too():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=1000)
    heat = 2 * np.sin(np.arange(1000) / 58) + 0.7 * rng.normal(size=1000)
    X, y = pd.DataFrame({"day": days, "heat": heat}), heat + 0.7 * rng.normal(size=1000) > 2.3
    assert acted(FBetaSVC(), X, y) == [("dates", "day")]


@pytest.mark.parametrize("criterion", ["fbeta_bound", "radius_margin"])
def test_the_papers_criteria_are_left_as_published(criterion):
    X, y = changing_rate(400, 0)
    model, plain = (FBetaSVC(criterion=criterion, assume_independent=k) for k in (False, True))
    assert not acted(model, X, y) and not acted(plain, X, y)
    assert np.array_equal(model.decision_function(X), plain.decision_function(X))
    assert "dependent rows" in [one.kind for one in model.findings_]


@both
def test_positives_that_are_all_one_group_cost_nothing(kernel):
    (X, y), new = blobs(400), blobs(3000, seed=1)
    with pytest.warns(FBetaWarning, match="all positive rows are in one group"):
        model = FBetaSVC(kernel=kernel).fit(X, y, groups=np.where(y > 0, -1, np.arange(400) // 4))
    assert model.score(*new) > FBetaSVC(kernel=kernel).fit(X, y).score(*new) - 0.02


@both
@pytest.mark.parametrize("by", ["label", "label in parts", "feature", "other feature"])
@pytest.mark.parametrize("data", [blobs(600, share=0.1), blobs(300, gap=1), ring(500)])
def test_a_sorted_file_sets_nothing_off(data, by, kernel):
    X, y = data
    parts = np.arange(len(y)) * 5 // len(y)
    keys = {"label": [y], "label in parts": [y, parts], "feature": [X[:, 0]]}.get(by, [X[:, 1]])
    order = np.lexsort(keys)
    assert not acted(FBetaSVC(kernel=kernel), X[order], y[order])


@pytest.mark.parametrize("form", [int, "C{}".format])
def test_an_id_is_found_and_as_groups_is_no_feature(form):
    (X, y), (new, truth), model = customers(100, 1), customers(1000, 2), FBetaSVC(kernel="learned")
    X, new = (one.assign(customer_id=one.customer_id.map(form)) for one in (X, new))
    assert acted(model, X, y) == [("subjects", "customer_id")]
    found = model.decision_function(new)
    assert np.array_equal(model.fit(X, y, groups="customer_id").decision_function(new), found)
    assert model.estimate_.fbeta == pytest.approx(model.score(new, truth), abs=0.1)
    plain = FBetaSVC(kernel="learned").fit(X[["a", "b", "c"]], y, groups=X.customer_id)
    expected = plain.decision_function(new[["a", "b", "c"]])
    for rows in new, new[["a", "b", "c"]]:
        assert np.array_equal(model.decision_function(rows), expected)


def test_every_row_of_a_subject_gets_the_kernels_correction():
    """The search sees two rows of each."""
    X, y = blobs(100, 100, share=0.5, gap=1)
    groups = np.arange(1000) // 10
    X, y = np.random.default_rng(1).normal(X[groups], 0.01), y[groups]
    with quiet():
        model = FBetaSVC(kernel="learned", optimizer=Adam(steps=40)).fit(X, y, groups=groups)
    bias = fitted(model).only().outlook.left_out.selection_bias
    assert len(bias) == 1000 and (bias != 0).mean() > 0.9
    # Rows so alike have one value, to the last row of each subject.
    left_out = fitted(model).by_row().only().left_out()
    values = left_out.values[left_out.rows.argsort()].reshape(100, 10)
    assert values.std(axis=1).max() < 0.05 * values.std()


@pytest.mark.parametrize("rare", [499, 501])
def test_many_columns_keep_the_correction_past_500_rare_rows(rare):
    X = np.random.default_rng(0).normal(size=(1100, 200))
    y = np.arange(1100) < rare
    with quiet():
        estimate = FBetaSVC(kernel="learned", C=1, threshold=0).fit(X, y).estimate_
    assert estimate.recall + estimate.specificity == pytest.approx(1, abs=0.06)


def test_groups_of_unrelated_rows_change_little():
    X, y = blobs(1240, share=0.2)
    alone, weekly = (FBetaSVC().fit(X, y, groups=own) for own in (None, np.arange(1240) % 31))
    assert width(alone.estimate_) <= width(weekly.estimate_) < 1.3 * width(alone.estimate_)
    promised = [one.with_threshold(recall=0.9, confidence=0.9) for one in (alone, weekly)]
    assert promised[1].estimate_.recall == pytest.approx(promised[0].estimate_.recall, abs=0.02)


def test_twenty_positives_count_as_twenty_whatever_they_weigh():
    X, y = blobs(1000, share=0.02, gap=3)
    heavy = FBetaSVC().fit(X, y, np.where(y > 0, 0.1, 1))
    found = heavy.estimate_
    for measure, hits, misses in (
        ("recall", found.tp * 10, found.fn * 10),
        ("specificity", found.tn, found.fp),
    ):
        expected = beta(0.6 * hits + 0.5, 0.6 * misses + 0.5).interval(0.9)
        assert found.interval(measure=measure) == pytest.approx(expected, abs=0.015)
    # Twelve hits in twelve show a recall of 0.1 ** (1 / 12), which is 0.825.
    with pytest.raises(InputError, match="at most 0.825"):
        heavy.with_threshold(recall=0.9, confidence=0.9)


def test_a_promise_on_a_few_groups_of_positives_is_kept():
    def draw(cases, rng):
        groups = np.r_[np.repeat(np.arange(cases), 20), cases + np.arange(200)]
        centres = (
            rng.normal(size=(cases + 200, 2)) + 1.5 * (np.arange(cases + 200) < cases)[:, None]
        )
        return rng.normal(centres[groups], 0.1), groups < cases, groups

    kept, (new, truth, _) = [], draw(500, np.random.default_rng(99))
    for seed in range(30):
        X, y, groups = draw(15, np.random.default_rng(seed))
        model = FBetaSVC(C=1, sigma=3).fit(X, y, groups=groups)
        assert model.estimate_.negative_evidence == 1 and model.estimate_.evidence < 0.08
        kept.append(
            model.with_threshold(recall=0.6, confidence=0.9).scores(new, truth).recall >= 0.6
        )
    assert np.mean(kept) >= 0.9


def test_the_unit_of_the_weights_does_not_change_an_interval():
    (X, y), uneven = blobs(200), np.linspace(1, 3, 200)
    model = FBetaSVC().fit(X, y)
    for weight, unweighted in (np.ones(200), None), (uneven, uneven):
        expected = model.scores(X, y, unweighted).interval()
        for unit in 1 / 200, 100:
            assert model.scores(X, y, unit * weight).interval() == pytest.approx(expected)
            found = metrics.scores(y, model.predict(X), sample_weight=unit * weight)
            assert found.interval() == pytest.approx(expected)


@settings(max_examples=settings().max_examples // 2)
@given(
    kernel=st.sampled_from(["rbf", "learned"]),
    memory=st.sampled_from([0, 0.9, 0.97]),
    copies=st.integers(0, 2),
    jitter=st.sampled_from([0, 1e-6, 0.02]),
    grouped=st.booleans(),
    timed=st.booleans(),
    seed=st.integers(0, 99),
)
def test_an_estimate_for_later_rows_is_at_most_0_15_too_good(
    kernel, memory, copies, jitter, grouped, timed, seed
):
    walk, rng = wandering(6500, 6, seed, memory), np.random.default_rng(seed)
    X = np.c_[walk[:, 1:], rng.normal(size=6500)]
    score = X[:, -1] + 1.5 * walk[:, 0]
    # Each stretch has the same share of positives, which luck would otherwise decide.
    y = np.concatenate([part > np.quantile(part, 0.7) for part in np.split(score, 13)])
    rows = np.sort(np.r_[:500, np.tile(np.arange(0, 500, 2), copies)])
    declared = {"groups": rows if grouped else None, "times": rows if timed else None}
    acted(model := FBetaSVC(kernel=kernel), rng.normal(X[rows], jitter), y[rows], **declared)
    # If only the order shows the time, the figure for later rows is the finding's.
    later = [one.figures["after"] for one in model.findings_ if one.kind == "row order"]
    assert min([model.estimate_.fbeta, *later]) < model.score(X[500:], y[500:]) + 0.15
