"""One table gives one result, whatever holds it and however its cells are stored."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fbeta import FBetaSVC
from fbeta.data.frames import from_frame
from fbeta.errors import InputError
from fbeta.io import read_data

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


def drawn(seed, n=40):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": np.sort(rng.choice(["East", "São Paulo"], n)),
            "amount": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(6, size=n).round(2)),
            "signup_date": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "wait": pd.to_timedelta(rng.integers(200_000, size=n), "s"),
            "zip": rng.choice(["01002", "10001", "02134"], n),
            "label": rng.integers(2, size=n),
        }
    )


SPELLINGS = {
    "typed": lambda table: table,
    "text": lambda table: table.astype(str).where(table.notna(), None),
    "commas": lambda table: table.assign(
        amount=table.amount.map("{:.2f}".format).str.replace(".", ",")
    ),
    "serials": lambda table: table.assign(
        signup_date=(table.signup_date - pd.Timestamp("1899-12-30")).dt.days
    ),
}


def as_parquet(table, path, encoding):
    texts = [name for name in table if pd.api.types.is_string_dtype(table[name].dropna())]
    pq.write_table(
        pa.Table.from_pandas(table),
        path,
        use_dictionary=False,
        column_encoding=dict.fromkeys(texts, encoding) | {"label": "PLAIN"},
        data_page_version="2.0",
        row_group_size=15,
    )


def as_workbook(table, path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    page = book.create_sheet("Data")
    cells = table.astype(object).where(table.notna(), "#DIV/0!").to_numpy().tolist()
    for row in (["Orders"], list(table), *cells, ["Total", "=SUM(B3:B42)"], ["Source: the CRM"]):
        page.append(row)
    for rows in table.groupby("region").indices.values():
        page.merge_cells(f"A{rows[0] + 3}:A{rows[-1] + 3}")
    book.save(path)


WRITERS = [
    lambda table, path: table.to_csv(path, index=False),
    lambda table, path: table.to_feather(path),
    lambda table, path: table.to_parquet(path, partition_cols=["region"]),
    lambda table, path: as_parquet(table, path, "DELTA_BYTE_ARRAY"),
    lambda table, path: as_parquet(table, path, "DELTA_LENGTH_BYTE_ARRAY"),
    as_workbook,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_every_container_gives_the_same_columns(spelling, seed, tmp_path_factory):
    table, folder = drawn(seed), tmp_path_factory.mktemp("containers")
    seconds = table.signup_date.astype("datetime64[s]").astype(int)
    expected = [table.region, table.amount, seconds, table.wait.dt.total_seconds(), table.zip]
    stored = SPELLINGS[spelling](table)
    found = [from_frame(stored.drop(columns="label"))]
    for place, write in enumerate(WRITERS):
        write(stored, folder / str(place))
        found.append((data := read_data(folder / str(place))).X)
        assert list(data.y) == list(table.label)
    for X in found:
        assert list(X.dates) == ["signup_date"]
        for column, values in zip(X.columns, expected, strict=True):
            np.testing.assert_array_equal(column, values)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["08:12:00", "9:30", "12:15 AM", "1:00 pm"], [8.2, 9.5, 0.25, 13]),
        (
            ["0 days 08:12:00", "-1 days +23:00:00", "2 days", "00:01:00"],
            [29520, -3600, 172800, 60],
        ),
        (["Jan-1970", "Feb-1970"], [0, 31 * 86400]),
        (["1970Q1", "1970-Q2"], [0, 90 * 86400]),
        (["01/1970", "02/1970"], [0, 31 * 86400]),
    ],
)
def test_times(cells, values):
    assert list(from_frame(pd.DataFrame({"a": cells})).columns[0]) == pytest.approx(values)


def test_a_time_among_numbers_is_a_fault():
    with pytest.raises(InputError, match="'1:30' is not a number"):
        from_frame(pd.DataFrame({"a": [*map(str, range(30)), "1:30"]}))


def test_later_rows_that_are_written_in_another_way():
    X = drawn(0, 100)
    X["wait"] %= pd.Timedelta(days=1)
    y = X.pop("label") * 0 + (X.wait > X.wait.median())
    model = FBetaSVC().fit(SPELLINGS["commas"](X), y)
    expected, seconds = model.decision_function(X), X.wait.dt.total_seconds()
    clock = (pd.Timestamp(0) + X.wait).dt.time
    for same in SPELLINGS["serials"](X), X.assign(wait=seconds), X.assign(wait=clock):
        assert model.decision_function(same) == pytest.approx(expected, abs=1e-5)
    thousandths = (model.decision_function(X[:1].assign(amount=k)) for k in ("1,425", 1.425))
    assert next(thousandths) == next(thousandths)
    with pytest.raises(InputError, match="had times in seconds in training, and now has plain"):
        model.predict(X.assign(wait=1000 * seconds))
    with pytest.raises(InputError, match="held dates in training"):
        model.predict(X.assign(signup_date=19_000))
    serials = SPELLINGS["serials"](X).rename(columns={"signup_date": "joined"})
    with pytest.raises(InputError, match="spreadsheet's numbers for dates"):
        FBetaSVC().fit(serials, y).predict(serials.assign(joined=X.signup_date))
