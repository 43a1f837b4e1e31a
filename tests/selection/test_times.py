"""``times``: what it takes, how it splits, and what a model for later rows stores and shows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fbeta import FBetaSVC, load, plots
from fbeta.data.labels import in_time
from fbeta.errors import InputError
from fbeta.selection import Plan
from fbeta.selection.units import grouped
from fbeta.sweep import Dataset, read_results, sweep
from support import blobs, polars, quiet

X, Y = blobs(360, 3)
DAYS = pd.date_range("2021-03-01", periods=360)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(day=DAYS)


@given(seed=st.integers(0, 999), moments=st.integers(2, 200), customers=st.sampled_from([0, 5, 80]))
def test_every_row_is_scored_once_by_other_times_and_other_groups(seed, moments, customers):
    rng = np.random.default_rng(seed)
    times, y = rng.permutation(np.arange(200) % moments) * 1.0, rng.choice([-1, 1], 200)
    groups = rng.integers(customers, size=200) if customers else None
    units = in_time(times, grouped(groups))
    splits = units.splits(y, seed, 5)
    assert (np.sum([held for _, held in splits], axis=0) == 1).all()
    for train, held in splits:
        assert train.any() and not set(times[train]) & set(times[held])
        assert groups is None or not set(groups[train]) & set(groups[held])
        # An early period may have too short a past.
        assert (times < times[held].min()).mean() < 0.25 or times[train].max() < times[held].min()
    for whole in [times] if groups is None else [groups]:
        assert len(set(zip(whole, units.codes, strict=True))) == len(set(whole))


def test_the_estimate_is_that_of_models_trained_on_each_periods_past():
    fixed, accepted = {"C": 1, "sigma": 2, "threshold": 0, "scale": None}, []
    final = FBetaSVC(**fixed).fit(X, Y).decision_function(X)
    for start in range(0, 360, 60):
        past = slice(0, start) if start else slice(60, None)
        values = FBetaSVC(**fixed).fit(X[past], Y[past]).decision_function(X)
        accepted += list(values[start:][:60] + (final - values)[past].mean() > 0)
    found = FBetaSVC(**fixed).fit(X, Y, times=DAYS).estimate_
    assert (found.tp, found.fp) == (sum(accepted & (Y > 0)), sum(accepted & (Y < 0)))


@pytest.mark.parametrize(
    ("form", "params"),
    [
        (np.array, {}),
        (np.array, {"kernel": "learned"}),
        (np.array, {"kernel": "learned", "plan": Plan("cells", landmarks=30, cell_rows=200)}),
        (np.array, {"plan": Plan("low_rank", search_rows=300, landmarks=30)}),
        (np.array, {"plan": Plan("subsample", search_rows=300)}),
        (np.array, {"loss": "hinge", "sigma": 2}),
        (np.array, {"criterion": "holdout", "sigma": 2}),
        (sparse.csr_array, {"kernel": "linear"}),
    ],
)
def test_no_kernel_or_plan_learns_from_the_period_that_it_scores(form, params):
    """Each period has columns of its own, which tell its classes apart and no others."""
    y, period = blobs(600)[1], np.arange(600) // 100
    A = np.random.default_rng(0).normal(0, 0.05, (600, 6))
    A[np.arange(600), period] += y
    with quiet():
        blind, timed = (FBetaSVC(**params).fit(form(A), y, times=t) for t in (None, period))
    assert blind.estimate_.fbeta > 0.95 and timed.estimate_.fbeta < 0.6


def test_every_form_of_time_gives_one_model_in_any_order():
    expected = FBetaSVC().fit(X, Y, times=np.arange(360))
    order = np.random.default_rng(0).permutation(360)
    for times in (
        DAYS,
        pd.Series(DAYS.tz_localize("Asia/Tokyo")),
        polars().Series(DAYS.date.tolist()),
        DAYS.strftime("%Y-%m-%d").to_numpy(),
        DAYS.strftime("%d/%m/%Y"),
        DAYS.to_pydatetime(),
    ):
        found = FBetaSVC().fit(X[order], Y[order], times=times[order])
        assert found.estimate_ == expected.estimate_
        assert found.threshold_ == pytest.approx(expected.threshold_)


@pytest.mark.parametrize("kernel", ["rbf", "learned"])
def test_the_time_itself_is_no_feature_but_its_weekday_is(kernel):
    y = np.where(DAYS.day_of_week == 6, 1, Y)
    model = FBetaSVC(kernel=kernel).fit(FRAME, y, times="day")
    values = [
        model.decision_function(FRAME.assign(day=DAYS + pd.Timedelta(days=days)))
        for days in (0, 140, 1)
    ]
    assert np.array_equal(values[0], values[1])
    assert np.array_equal(values[0], values[2]) == (kernel == "rbf")


def test_another_date_counts_by_how_far_it_is_from_the_time():
    wait = np.random.default_rng(0).integers(20, size=360)
    frame, y = FRAME.assign(booked=DAYS - pd.to_timedelta(wait, "D")), wait > 12
    model = FBetaSVC(kernel="learned").fit(frame[:240], y[:240], times="day")
    assert model.score(frame[240:], y[240:]) > 0.95


@pytest.mark.parametrize(
    ("data", "declared", "message"),
    [
        (FRAME, {"times": "date"}, "'date', which X does not have: name one of 'a'"),
        (X, {"groups": "who"}, "does not have: give a value for each row"),
        (X, {"times": DAYS[:9]}, "one for each of 360"),
        (X, {"times": DAYS.where(DAYS[4] != DAYS)}, "missing in row 4"),
        (X, {"times": ["early", "late"] * 180}, "dates or numbers"),
        (X, {"times": np.ones(360)}, "the same time"),
        (FRAME.assign(who=["a", "b", None] * 120), {"groups": "who"}, "None in row 2"),
    ],
)
def test_what_cannot_be_used_is_named(data, declared, message):
    with pytest.raises(InputError, match=message):
        FBetaSVC().fit(data, Y, **declared)


def test_it_is_stored_whole(tmp_path):
    frame = FRAME.assign(booked=DAYS - pd.to_timedelta(np.arange(360) % 17, "D"))
    model = FBetaSVC(kernel="learned").fit(frame, Y, times="day")
    model.save(tmp_path / "m")
    for copy in load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.decision_function(frame), model.decision_function(frame))
        assert copy.estimate_.interval() == model.estimate_.interval()
        assert plots.report(copy).axes[2].get_xticklabels()[1].get_text() == "2021-05-01"


def test_changes_between_periods_widen_the_interval_and_are_no_drift():
    rng, period = np.random.default_rng(0), np.arange(2400) // 50
    A, y = blobs(2400, 3)
    A[:, 0] += 2 * rng.normal(size=48)[period]
    A[:, 1] *= rng.choice([0.1, 1], 48)[period] ** (y > 0)
    A = np.c_[A, np.arange(2400)]
    with quiet():
        blind, timed = (FBetaSVC().fit(A[:1200], y[:1200], times=t) for t in (None, period[:1200]))
    assert np.ptp(timed.estimate_.interval()) > 1.3 * np.ptp(blind.estimate_.interval())
    assert {"x0", "x3"} <= set(blind.drift(A[1200:1300])) and not timed.drift(A[1200:1300])
    assert list(timed.drift(A[1200:1300] * [1, 1, 9, 1])) == ["x2"]


def test_the_command_shows_the_periods_and_its_page_the_held_out_score(cli):
    FRAME.assign(label=Y).to_csv("a.csv", index=False)
    flags = "--time", "day", "--holdout", 0.25, "--report", "p.svg", "-o", "m"
    record = json.loads(cli("train", "a.csv", *flags, "--json")[0])
    model = FBetaSVC().fit(FRAME[:270], Y[:270], times="day")
    assert record["estimate"]["fbeta"] == pytest.approx(model.estimate_.fbeta)
    # A period begins at a mean of its first five rows' times.
    starts = pd.to_datetime([own["from"] for own in record["periods"]])
    assert (DAYS[:270:45] <= starts).all() and (starts <= DAYS[5:270:45]).all()
    with open("p.svg", encoding="utf-8") as page:
        assert f"On held-out rows it found {record['test']['recall']:.0%}" in page.read()
    assert json.loads(cli("inspect", "m", "--json")[0])["periods"] == record["periods"]


def test_a_sweep_rolls_its_origin(cli, jobs_in_a_thread):
    FRAME.assign(label=Y).to_csv("a.csv", index=False)
    cli("sweep", "a.csv", "--time", "day", "--repeats", 3, "--holdout", 0.5, "-o", "r")
    rows = sorted(read_results("r"), key=lambda row: row["seed"])
    for row, end in zip(rows, (180, 240, 300), strict=True):
        model = FBetaSVC(random_state=row["seed"], kernel="rbf").fit(
            FRAME[:end], Y[:end], times="day"
        )
        score = model.score(FRAME[end : end + 60], Y[end : end + 60])
        assert (row["train_rows"], row["test_rows"]) == (end, 60)
        assert (row["test_fbeta"], row["estimated_fbeta"]) == pytest.approx(
            (score, model.estimate_.fbeta)
        )
    # Other origins are other jobs.
    cli("sweep", "a.csv", "--time", "day", "--repeats", 2, "--holdout", 0.5, "-o", "r")
    assert len(read_results("r")) == 5
    (named,) = sweep({"a": Dataset(FRAME, Y, times="day")}, holdout=0.5)
    assert named["estimated_fbeta"] == pytest.approx(rows[0]["estimated_fbeta"])
