import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fbeta import FBetaSVC
from fbeta.data import cells
from fbeta.data.frames import from_frame
from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import as_files, peak_memory, phone_calls, polars, quiet, visits

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.DataNotice")


KERNELS = pytest.mark.parametrize("kernel", ["rbf", "learned"])


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param).fit(*visits(300))


@pytest.mark.parametrize("size", [1, 7, 300])
@settings(max_examples=3)
@given(st.integers(1, 99), st.sampled_from(["category", float, int]), st.sampled_from([bool, int]))
def test_every_container_gives_the_same_scores(model, tmp_path, size, seed, grade, member):
    X = visits(300, seed)[0]
    expected, X = (
        model.decision_function(X)[:size],
        X[:size].astype({"grade": grade, "member": member}),
    )
    files = [read_data(path, label=None, like=model.layout_).X for path in as_files(X, tmp_path)]
    frame = polars().from_pandas(X.astype({"grade": float}))
    for own in (
        X,
        frame,
        pa.Table.from_pandas(X),
        X.to_dict("records"),
        frame.to_dicts(),
        *files,
    ):
        assert model.decision_function(own) == pytest.approx(expected, abs=1e-6)


@KERNELS
def test_a_few_rows_of_polars_with_only_numbers_and_dates(kernel):
    X, y = visits(200)
    frame = polars().from_pandas(X[["amount", "day", "wait"]].fillna({"amount": 0}))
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
    frame = polars().DataFrame(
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


NEW = phone_calls(5, 1)[0]


def test_dicts(table_model):
    records = NEW.assign(extra=1).to_dict("records")
    assert table_model.decision_function(records) == pytest.approx(
        table_model.decision_function(NEW)
    )
    assert table_model.predict(records[2]) == table_model.predict(NEW)[2]
    with quiet():
        assert table_model.decision_function(records[0] | {"noise": None}) == pytest.approx(
            table_model.decision_function(NEW[:1].assign(noise=np.nan))
        )
    with pytest.raises(InputError, match="row 1 lacks 'noise'"):
        table_model.predict([records[0], {"minutes": 3}])


TEXTS = ["b", None, "a\0x", "a\0y", "b"]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        *(
            (TEXTS, dtype, ["b", "", "a\0x", "a\0y", "b"])
            for dtype in ("string[python]", "string[pyarrow]", pd.ArrowDtype(pa.large_string()))
        ),
        (TEXTS[:3], pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())), ["b", "", "a\0x"]),
        ([2, None, 1, 2], pd.CategoricalDtype([1, 2, 3]), ["2", "", "1", "2"]),
        (["1,5", None, "2"], "string[pyarrow]", [1.5, np.nan, 2]),
    ],
)
def test_long_columns_that_pandas_factorises(values, dtype, expected):
    series = pd.Series(values * 400, dtype=dtype)
    (column,) = from_frame(pd.DataFrame({"x": series})).columns
    np.testing.assert_equal(column.tolist(), expected * 400)


def test_a_word_far_down_a_factorised_column_is_named_by_its_row():
    frame = pd.DataFrame({"x": ["1", "2"] * 600 + ["two"]}, dtype="string[pyarrow]")
    with pytest.raises(InputError, match="row 1200, column 'x': 'two'"):
        from_frame(frame, [("number", None)])
