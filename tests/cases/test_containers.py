"""One table gives one answer, whichever library or file holds it."""

import datetime
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fbeta import FBetaSVC, load
from fbeta.data import cells
from fbeta.errors import DataNotice, InputError, LimitError, MissingExtraError
from fbeta.io import read_data
from support import peak_memory

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.DataNotice")
KERNELS = pytest.mark.parametrize("kernel", ["rbf", "learned"])


def visits(n, seed=0):
    rng = np.random.default_rng(seed)
    gaps = rng.random((n, 3)) < 0.1
    X = pd.DataFrame(
        {
            "amount": np.where(gaps[:, 0], np.nan, rng.normal(size=n).round(3)),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h"),
            "wait": pd.to_timedelta(rng.integers(900, size=n), "s"),
            "grade": pd.Categorical(rng.integers(1, 4, n)),
            "town": np.where(gaps[:, 1], None, rng.choice(["Oslo", "São Paulo", "東京"], n)),
            "member": rng.random(n) < 0.4,
        }
    )
    field = X.amount.fillna(0) + X.wait.dt.seconds / 400 + (X.grade == 2) + X.day.dt.month / 9
    return X, np.where(field + X.member + (X.town == "Oslo") > 3.5, "late", "fine")


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param).fit(*visits(300))


def as_files(X, folder):
    X.to_parquet(folder / "a.parquet")
    pa.feather.write_feather(X.reset_index(drop=True), folder / "a.feather")
    X.assign(wait=X.wait.dt.total_seconds()).to_csv(folder / "a.csv", index=False)
    X.assign(wait=X.wait.dt.total_seconds()).to_excel(folder / "a.xlsx", index=False)
    return [folder / f"a.{ending}" for ending in ("parquet", "feather", "csv", "xlsx")]


@pytest.mark.parametrize("size", [1, 7, 1000])
@settings(max_examples=3)
@given(st.integers(1, 99), st.sampled_from(["category", float, int]), st.sampled_from([bool, int]))
def test_every_container_gives_the_same_scores(model, tmp_path, size, seed, grade, member):
    X = visits(1000, seed)[0]
    expected, X = (
        model.decision_function(X)[:size],
        X[:size].astype({"grade": grade, "member": member}),
    )
    files = [read_data(path, label=None, like=model.layout_).X for path in as_files(X, tmp_path)]
    polars = pl.from_pandas(X.astype({"grade": float}))
    for own in (
        X,
        polars,
        pa.Table.from_pandas(X),
        X.to_dict("records"),
        polars.to_dicts(),
        *files,
    ):
        assert model.decision_function(own) == pytest.approx(expected, abs=1e-6)


@KERNELS
def test_a_few_rows_of_polars_with_only_numbers_and_dates(kernel):
    X, y = visits(200)
    frame = pl.from_pandas(X[["amount", "day", "wait"]].fillna({"amount": 0}))
    model = FBetaSVC(kernel=kernel).fit(frame, y)
    assert model.decision_function(frame[:5]) == pytest.approx(model.decision_function(frame)[:5])


@pytest.mark.parametrize("number", [20230105, 1672876800000])
def test_numbers_are_no_dates(model, number, tmp_path):
    X = visits(120)[0].assign(day=number)
    with pytest.raises(InputError, match="held dates in training"):
        model.predict(X)
    X.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="is not a date"):
        read_data(tmp_path / "a.parquet", label=None, like=model.layout_)


def test_files_train_as_their_frame_does(tmp_path):
    X, y = visits(200)
    table = X.assign(code=[str(100 + k % 3) for k in range(200)], label=y)
    expected = FBetaSVC().fit(X, y)
    for path in as_files(table, tmp_path):
        kinds = {"categorical": "grade"} if path.suffix in (".csv", ".xlsx") else {}
        data = read_data(path, ignore="code", **kinds)
        assert list(data.y) == list(y) and data.X.dates == {"day": "iso"}
        assert FBetaSVC().fit(data.X, data.y).score(X, y) == pytest.approx(
            expected.score(X, y), abs=0.03
        )
        assert (read_data(path).X.columns[-1].dtype == object) == (path.suffix != ".csv")


def test_several_files_are_one_table(tmp_path, cli):
    table = visits(90)[0][["amount", "town"]].assign(label=np.arange(90) % 2)
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    table[:40].to_parquet(folder / "2.parquet")
    table[40:][["town", "label", "amount"]].to_parquet(folder / "10.parquet", index=True)
    for given_as in folder, [folder / "2.parquet", folder / "10.parquet"]:
        data = read_data(given_as)
        np.testing.assert_array_equal(data.X.columns[0], table.amount)
    cli("train", *[folder / "2.parquet", folder / "10.parquet"], "-o", "m")
    cli("predict", "m", folder, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["score"].to_pylist() == list(
        load("m").decision_function(data.X)
    )
    for text, message in {
        "amount,town,label\n1,Oslo,0\noops,Oslo,1\n": r"line 3 of b\.csv, column 'amount'",
        "amount,city,label\n1,Oslo,0\n": "differ in the column",
        "amount;town;label\n1,5;Oslo;0\n": "written differently",
    }.items():
        table.to_csv("a.csv", index=False)
        (tmp_path / "b.csv").write_text(text)
        with pytest.raises(InputError, match=message):
            read_data(["a.csv", "b.csv"])


def test_typed_files_keep_their_numbers_and_their_label(tmp_path):
    table = pd.DataFrame({"sex": list("mf") * 10, "kg": 82.125 + np.arange(20) / 4, "sick": 1})
    table.set_index("sex").to_parquet(tmp_path / "a.parquet")
    table.to_excel(tmp_path / "a.xlsx", index=False)
    table.assign(tags=[["a"]] * 20).to_feather(tmp_path / "a.feather")
    for path in tmp_path.iterdir():
        data = read_data(path, decimal=",")
        assert data.X.names == ("sex", "kg") and data.X.columns[1][0] == 82.125 and all(data.y == 1)


def test_a_workbook_with_titles_and_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Orders")
    for row in (["Orders of March"], [], [None, "amount", "day", "label"]):
        sheet.append(row)
    for k in range(12):
        sheet.append([None, k * 1.5, datetime.date(2021, 3, 1 + k), "ab"[k % 2]])
    book.save(path := tmp_path / "a.xlsx")
    data = read_data(path, sheet="Orders")
    assert data.X.names == ("amount", "day") and data.X.columns[0][3] == 4.5 and data.lines[0] == 4
    with pytest.raises(InputError, match="use one of 'Sheet', 'Orders'"):
        read_data(path, sheet="orders")


@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_damaged_file_and_a_missing_extra(place, tmp_path, monkeypatch):
    path = as_files(visits(20)[0], tmp_path)[place]
    with monkeypatch.context() as patch, pytest.raises(MissingExtraError, match=r"\[files\]"):
        for module in ("pyarrow", "openpyxl"):
            patch.setitem(sys.modules, module, None)
        read_data(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        read_data(path)


def test_what_unpacks_hugely_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("fbeta.io.text.MOST_BYTES", 2**26)
    zeros = pa.table({"a": np.zeros(6_000_000), "label": np.zeros(6_000_000, "i1")})
    pq.write_table(zeros, tmp_path / "a.parquet")
    pa.feather.write_feather(zeros, tmp_path / "a.feather", compression="zstd")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/workbook.xml", bytes(2**26 + 1))
    for path in tmp_path.iterdir():

        def read(path=path):
            with pytest.raises(LimitError, match="unpacks to more"):
                read_data(path)

        assert peak_memory(read) < 4e7


def test_the_encoding_is_remembered(tmp_path, cli):
    towns = ["北京", "上海", "广州"]
    text = "城市,label\n" + "".join(f"{towns[k % 3]},{int(k % 3 == 0)}\n" for k in range(60))
    (tmp_path / "a.csv").write_text(text, "gb18030")
    (tmp_path / "b.csv").write_text(text, "utf-8")
    cli("train", "a.csv", "--encoding", "gb18030", "-o", "m")
    for name in ("a.csv", "b.csv"):
        assert list(pd.read_csv(io.StringIO(cli("predict", "m", name)[0])).prediction[:3]) == [
            1,
            0,
            0,
        ]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$ -", 0),
        ("$ (291.48)", -291.48),
        ("($5)", -5),
        ("₹1,200", 1200),
        ("R$ 5.10", 5.1),
        ("₹1,54,000", 154000),
        ("44円", 44),
        ("-€3", -3),
        ("12.50 USD", 12.5),
        ("CHF 1'200.50", 1200.5),
        ("12 ABC", None),
        ("$", None),
        ("A5", None),
    ],
)
def test_amounts(cell, value):
    assert cells.number(cell) == value


def test_columns_as_people_write_them(tmp_path):
    places = [f"จังหวัดนครศรีธรรม{chr(0xE01 + k)}" for k in range(24)]
    lines = [
        f"3.380,{k:02} €;{13 + k % 9}-Mar-39;{places[k % 24]};{k % 7};{k % 2}" for k in range(96)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["sum;born;place;sum;label", *lines]), "utf-8")
    with pytest.warns(DataNotice) as found:
        data = read_data(tmp_path / "a.csv")
    notices = " ".join(str(one.message) for one in found)
    assert "called 'sum.1'" in notices and "lie in the future" in notices
    assert data.X.columns[0][34] == 3380.34
    assert "place" in FBetaSVC(C=1, sigma=1, threshold=0).fit(data.X, data.y).layout_.categories


def test_texts_with_gaps_and_numbers():
    model = FBetaSVC().fit([f"w{k % 7} {'42' * (k % 2)}" for k in range(40)], np.arange(40) % 2)
    assert np.array_equal(model.decision_function([None]), model.decision_function([""]))
    assert list(model.predict(["w1", 42])) == [0, 1]


@KERNELS
def test_columns_that_are_too_good_or_new(kernel):
    X, y = visits(200)
    ids = np.r_[1000:1180, 1000:1020]
    with pytest.warns(DataNotice) as found:
        FBetaSVC(kernel=kernel).fit(
            X.assign(paid=np.where(y == "late", np.nan, ids / 7), ID=ids), y
        )
    notices = " ".join(str(one.message) for one in found)
    assert "'paid' gives the label away" in notices and "'ID' looks like ids" in notices
    with pytest.warns(DataNotice, match="missing value.* in 'wait'"):
        FBetaSVC(kernel=kernel).fit(X[["wait"]], y).predict([{"wait": None}])


def test_one_long_cell_costs_its_own_length():
    frame = pl.DataFrame(
        {"a": np.arange(2000.0) % 17, "t": ["x" * 40_000] + ["a", "b"] * 999 + ["a"]}
    )
    model = FBetaSVC(C=1, sigma=1, threshold=0).fit(frame[1:60], np.arange(59) % 2)
    assert peak_memory(lambda: model.predict(frame)) < 2e7


@KERNELS
@pytest.mark.parametrize(
    ("levels", "later"),
    [([1, 2], [1.0, 2.0]), ([True, False], [1, 0]), ([1.0, 0.0], [True, False])],
)
def test_declared_levels_survive_a_change_of_type(kernel, levels, later):
    X, y = pd.DataFrame({"grade": pd.Categorical(levels * 20)}), [1, 0] * 20
    model = FBetaSVC(kernel=kernel).fit(X, y)
    found = model.decision_function(pd.DataFrame({"grade": pd.Categorical(later)}))
    assert np.array_equal(found, model.decision_function(X[:2])) and found[0] > found[1]
