import json
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fbeta import FBetaSVC, backtest, plots
from fbeta.backtesting import calendar_periods
from fbeta.errors import InputError


def year(n=1800):
    """From October on, the positives lie elsewhere."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=n), "D")
    return X, np.where(X.day.dt.month >= 10, X.b, X.a) + 0.3 * rng.normal(size=n) > 0.8


X, Y = year()


def test_each_period_is_scored_by_its_own_past():
    model = FBetaSVC().fit(X, Y, times="day").with_threshold(recall=0.75, confidence=0.9)
    with (
        mock.patch.object(FBetaSVC, "fit", autospec=True, side_effect=FBetaSVC.fit) as fit,
        mock.patch.object(FBetaSVC, "refit", autospec=True, side_effect=FBetaSVC.refit) as refit,
    ):
        found = backtest(model, X, Y, "day", "month", window=4, gap=1)
    months = [
        sorted(set(call.args[1].day.dt.month)) for call in fit.call_args_list + refit.call_args_list
    ]
    assert sorted(months) == [[*range(max(1, m - 5), m - 1)] for m in range(3, 13)] and refit.called
    by_name = {one.name: one for one in found.periods}
    assert by_name["2024-09"].rows == (X.day.dt.month == 9).sum()
    assert by_name["2024-09"].promise.verdict != "missed" == by_name["2024-10"].promise.verdict
    assert by_name["2024-10"].scores.auc < 0.65 < 0.9 < by_name["2024-10"].estimate.auc
    assert "recall 0.75 missed" in str(found) and "2024-10" in found._repr_html_()
    drawn = plots.backtest(found).axes[0].lines[1].get_ydata()
    assert drawn[-1] == found.periods[-1].scores.fbeta


def test_the_first_period_is_a_plain_fit():
    early, next_ = X.day.dt.quarter == 1, X.day.dt.quarter == 2
    first = backtest(FBetaSVC(2), X, Y, "day", "quarter").periods[0]
    assert first.scores == FBetaSVC(2).fit(X[early], Y[early], times="day").scores(
        X[next_], Y[next_]
    )


@pytest.mark.parametrize("every", ["day", "week", "month", "quarter", "year"])
def test_periods_are_those_of_pandas(every):
    days = pd.Series(pd.date_range("1969-03-05 17:00", periods=700, freq="29h"))
    numbers, names = calendar_periods(
        (days - pd.Timestamp(0)).dt.total_seconds().to_numpy(), True, every
    )
    starts = days.dt.to_period(every[0].upper()).dt.start_time
    assert [pd.Timestamp(names[number]) for number in numbers] == list(starts)


def test_what_is_refused():
    with pytest.raises(InputError, match="times are numbers, so every must be a number"):
        backtest(FBetaSVC(), X, Y, np.arange(len(Y)))
    with pytest.raises(InputError, match="no period can be tested"):
        backtest(FBetaSVC(), X, Y, "day", "year")


def test_the_command(cli):
    X.assign(label=Y).to_csv("a.csv", index=False)
    flags = "backtest", "a.csv", "--time", "day", "--every", "quarter"
    found = json.loads(cli(*flags, "--json", "--plot", "p.png")[0])["periods"]
    assert [one["name"] for one in found] == ["2024-04", "2024-07", "2024-10"]
    assert found[2]["scores"]["fbeta"] < 0.4 < 0.7 < found[1]["scores"]["fbeta"]
    assert "--time" in cli("backtest", "a.csv", status=2)[1]


def months(count=5, rows=120):
    """Each month has one date, its first."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2023-11-01", periods=count, freq="MS").repeat(rows)})
    X["a"] = rng.normal(size=len(X))
    return X, np.array(X.a + 0.3 * rng.normal(size=len(X)) > 0.4)


NAMES = ["2023-12", "2024-01", "2024-02", "2024-03"]


def periods(cli, file, *flags):
    return json.loads(cli("backtest", file, "--time", "day", "--json", *flags)[0])["periods"]


@pytest.mark.parametrize("how", ["pandas", "polars", "arrow", "csv", "parquet"])
def test_periods_follow_the_local_calendar(how, cli):
    A, y = months(3)
    A["day"] = A.day.dt.tz_localize("Europe/Berlin")
    if how in ("csv", "parquet"):
        getattr(A.assign(label=y), f"to_{how}")("a", index=False)
        names = [one["name"] for one in periods(cli, "a")]
    else:
        A = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}[how](A)
        names = [one.name for one in backtest(FBetaSVC(), A, y, "day").periods]
    assert names == NAMES[:2]


@pytest.mark.parametrize(
    ("format", "flags"),
    [
        ("%Y%m", ["--every", 1]),
        ("%Y%m", []),
        ("%Y%m%d", ["--every", 100]),
        ("%Y%m%d", ["--date-format", "%Y%m%d"]),
        ("%d%m%y", ["--date-format", "%d%m%y"]),
    ],
)
def test_a_gap_holds_at_the_turn_of_the_year(format, flags, cli):
    A, y = months(4)
    A.assign(day=A.day.dt.strftime(format).astype(int), label=y).to_csv("a.csv", index=False)
    found = periods(cli, "a.csv", "--gap", 1, *flags)
    assert [one["training_rows"] for one in found] == [120, 240]
    assert "--every" in flags or [one["name"] for one in found] == NAMES[1:3]


def test_one_date_to_train_on_and_a_month_without_positives(cli):
    A, y = months()
    y[-120:] = False
    model = FBetaSVC(assume_independent=True).fit(A, y).with_threshold(recall=0.8)
    found = backtest(model, A, y, "day", window=1)
    assert [one.name for one in found.periods] == NAMES
    assert all(one.scores.fbeta > 0.7 for one in found.periods[:-1])
    last = dict(zip(found.cells()[0], found.cells()[-1], strict=True))
    assert last["recall"] is last["F1"] is found.periods[-1].promise.seen is None
    assert np.isnan(plots.backtest(found).axes[1].lines[1].get_ydata()[-1])
    A.assign(label=y).to_csv("a.csv", index=False)
    scores = periods(cli, "a.csv", "--window", 1)[-1]["scores"]
    assert scores["recall"] is scores["recall_interval"] is scores["fbeta"] is None


def test_the_kernel_is_learned_anew_when_a_column_comes_alive():
    A, y = months(6)
    A["b"] = np.where(np.arange(720) < 480, 0, y + 0.1 * A.a + 1)
    A.loc[480:, "a"] = 0.0
    assert backtest(FBetaSVC(), A, y, "day").periods[-1].scores.fbeta > 0.9


def test_a_class_that_comes_later_is_learned():
    A, y = months(6)
    A.loc[480::4, "a"] += 9
    y = np.digitize(A.a, [-0.6, 0.2, 5])
    assert backtest(FBetaSVC(), A, y, "day").periods[-1].scores.per_class[3].recall > 0.9
