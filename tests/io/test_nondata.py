"""Rows that are not data."""

from pathlib import Path

import numpy as np
import pytest

from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import blobs

A, Y = blobs(60, 2, gap=5)
VALUES = np.c_[(A + 9).round(2), Y > 0]
HEADER = "town,a,b,label"
ROWS = [
    f"{['Oslo', 'New York', 'Lima'][k % 3]},{a},{b},{y:.0f}" for k, (a, b, y) in enumerate(VALUES)
]


def summed(name, rows=slice(None), how=np.sum):
    return "{},{:.2f},{:.2f},{:g}".format(name, *how(VALUES[rows], axis=0))


def written(lines):
    Path("a.csv").write_text("\n".join(lines) + "\n")
    return "a.csv"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS, summed("Total")],
        [HEADER, *ROWS, summed("")],
        [HEADER, summed("Grand total"), *ROWS],
        [
            HEADER,
            *ROWS,
            summed("Summe"),
            summed("Average", how=np.mean)[:-1].rpartition(",")[0] + ",",
        ],
        [HEADER, *ROWS, "Total,,,"],
        [HEADER, *ROWS, summed("Total"), "Max,20,20,", "Std dev,1.5,1.5,"],
        [HEADER, *ROWS, ",,,", "Notes,,,", "Prepared by,Ann,,", "Exchange rate,1.08,,"],
        [
            HEADER,
            *ROWS[:9],
            summed("Subtotal", slice(9)),
            *ROWS[9:],
            summed("Subtotal", slice(9, 60)),
            summed("TOTAL"),
        ],
        [HEADER, *ROWS, "", "(60 rows affected)"],
        [HEADER, *ROWS, summed("Total"), ",,,", "Source: the CRM, in March", "Rows:,60,,", "Notes"],
        [HEADER, *ROWS, "* provisional figures for March,,,"],
        [HEADER, *ROWS[:30], "Second half", HEADER, "# a comment", *ROWS[30:]],
        [HEADER, "----,-,-,-----", *ROWS],
        ["1,2,3,4", HEADER, *ROWS],
        ["Sales by town,,,", "a,,,", ",,,", "(1),(2),(3),(4)", HEADER, *ROWS],
    ],
    ids=lambda lines: next(line for line in lines if line and line not in [HEADER, *ROWS]),
)
def test_train_and_predict_pass_over_the_same_rows(lines, cli):
    cli("train", written([HEADER, *ROWS]), "--kernel", "linear", "-o", "m")
    expected = cli("predict", "m", "a.csv")[0]
    with pytest.warns(DataNotice, match="passed over line"):
        data = read_data(written(lines))
    assert np.array_equal(np.c_[data.X.columns[1], data.X.columns[2], data.y], VALUES)
    found, said = cli("predict", "m", "a.csv")
    assert found == expected and "passed over line" in said


@pytest.mark.parametrize(
    "last",
    ["Total,9.5,8.5,1", "Total,9.5,8.5,0", "Rio de Janeiro,,8.5,1", "Rome,,,1", "Oslo,900,800,1"],
)
def test_an_odd_row_of_data_stays(last):
    assert len(read_data(written([HEADER, *ROWS, last])).y) == 61


def test_a_category_called_average_stays():
    rng = np.random.default_rng(0)
    grades = rng.choice(
        ["Good", "Fair", "Poor", "Average", "All"], 3000, p=[0.3, 0.3, 0.2, 0.1, 0.1]
    )
    rows = [f"{grade},{rng.integers(4)},{rng.integers(2)}" for grade in grades]
    assert len(read_data(written(["grade,n,label", *rows])).y) == 3000


def test_texts_without_labels_are_no_notes():
    rows = [f"text number {k} of the pile,{k % 2}" for k in range(20)] + [
        "Re: a longer one than any before,"
    ]
    assert len(read_data(written(["text,label", *rows]), label=None).X) == 21


@pytest.mark.parametrize("last", ["Oslo,9.5", "Oslo", "12"])
def test_a_cut_row_is_an_error(last):
    with pytest.raises(InputError, match="line 62: . fields where 4"):
        read_data(written([HEADER, *ROWS, last]))


def test_predict_drops_no_sparse_row(cli):
    cli("train", written([HEADER, *ROWS]), "--kernel", "linear", "-o", "m")
    for last in ["New Customer Ltd,,"], ["", "Oslo,,"]:
        assert (
            len(
                cli("predict", "m", written(["town,a,b", "Oslo,1,2", "Lima,2,3", *last]))[0].split()
            )
            == 4
        )
    lines = ["town,a,b", "Oslo,tbc,", "Lima,2,3", "Lima,3,4"]
    assert "'tbc' is not a number" in cli("predict", "m", written(lines), status=2)[1]


def test_the_guess_can_be_overruled():
    assert len(read_data(written([HEADER, *ROWS, summed("Total")]), every_row=True).y) == 61


@pytest.mark.parametrize("name", ["Min", "Max", "Total Wine", "Count", "Sum", "Average", "Total"])
@pytest.mark.parametrize("cells", ["9.5,8.5,", "9.5,,1", ",8.5,0", "9.5,,"])
def test_a_last_row_named_like_a_total_is_data_unless_its_numbers_are_totals(name, cells):
    lines = [HEADER, *ROWS, f"{name},{cells}"]
    assert len(read_data(written(lines), label=None).X) == 61


@pytest.mark.parametrize(
    ("name", "how"),
    [("Min", np.min), ("Max", np.max), ("Median", np.median), ("Mean", np.mean), ("Std", np.std)],
)
def test_a_last_row_of_the_statistic_that_it_names_is_passed_over(name, how):
    with pytest.warns(DataNotice, match="passed over line"):
        assert len(read_data(written([HEADER, *ROWS, summed(name, how=how)])).y) == 60


def test_a_total_may_include_a_row_that_is_named_like_one():
    a, b, _ = VALUES.sum(axis=0) + 9
    lines = [HEADER, *ROWS, "Total Wine,9,9,1", f"Total,{a:.2f},{b:.2f},"]
    with pytest.warns(DataNotice, match="passed over line"):
        assert len(read_data(written(lines)).y) == 61


@pytest.mark.parametrize("later", [(2, 3), (900, -900)], ids=["positive", "cancelling"])
def test_a_total_without_a_name_below_a_long_table(later):
    values = [1] * 6 + [*later] * 497
    rows = [f"Oslo,{value},{value},{k % 2}" for k, value in enumerate(values)]
    with pytest.warns(DataNotice, match="passed over line.s. 1002"):
        data = read_data(written([HEADER, *rows, f",{sum(values)},{sum(values)},500"]))
    assert len(data.y) == 1000
