import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC, backtest, plots
from fbeta.errors import InputError
from fbeta.units.calendar import calendar_periods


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
