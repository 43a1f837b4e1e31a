import contextlib
import datetime
import decimal
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fbeta import FBetaSVC
from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import blobs, needs_memory_cap, python, quiet

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.DataNotice")
A, Y = blobs(120, 2, gap=4)
TABLE = pd.DataFrame({"a": A[:, 0], "b": A[:, 1], "churned": np.where(Y > 0, "yes", "no")})


def test_a_partitioned_folder(cli):
    keys = {"year": np.arange(120) % 2 + 2022, "zip code": ["01002", "a/b", None] * 40}
    TABLE.assign(**keys).to_parquet("parts", partition_cols=list(keys))
    Path("parts/_temporary").mkdir()
    TABLE.to_parquet("parts/_temporary/part-0.parquet")
    for given in "parts", sorted(Path("parts").glob("year*/*/*")):
        data = read_data(given)
        assert data.X.origin.label == ("churned",) and data.X.names == (*keys, "a", "b")
        found = pd.DataFrame(dict(zip(data.X.names, data.X.columns, strict=True)))
        found = found.set_index("a").loc[TABLE.a]
        assert list(found.year) == list(keys["year"])
        assert list(found["zip code"]) == ["01002", "a/b", ""] * 40
    cli("train", "parts", "-o", "m")
    assert len(cli("predict", "m", "parts/year=2023")[0].split()) == 61
    assert read_data("parts/year=2023").X.names == ("zip code", "a", "b")
    Path("parts/_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        read_data("parts")


def test_files_that_differ(tmp_path):
    grades = [pd.Categorical([1, 2] * 20), pd.Categorical(["2", "x"] * 20), None]
    for k, grade in enumerate(grades):
        part = TABLE[40 * k :][:40].assign(grade=grade, n=[1, 2.5, None][k])
        part.to_parquet(tmp_path / f"{k}.parquet", index=bool(k))
    data = read_data(tmp_path, label="churned")
    assert list(data.X.columns[2][::20]) == ["1", "1", "2", "2", "", ""]
    np.testing.assert_array_equal(data.X.columns[3][::40], [1, 2.5, np.nan])
    TABLE.to_parquet(tmp_path / "3.parquet")
    with pytest.raises(InputError, match="3.parquet and .* differ in the column.* 'grade', 'n'"):
        read_data(tmp_path)


def test_types_that_differ_between_files_keep_their_meaning(tmp_path):
    first = TABLE[:2].assign(a=pd.Timedelta("1h"), churned=[True, False])
    first.to_parquet(tmp_path / "0")
    for wait, seconds in (np.nan, np.nan), ("0 days 02:00:00", 7200):
        first.assign(a=wait, churned=[0, 1]).to_parquet(tmp_path / "1")
        data = read_data(tmp_path)
        np.testing.assert_array_equal(data.X.columns[0], [3600, 3600, seconds, seconds])
        assert list(data.y) == [1, 0, 0, 1]
    first.assign(a=3600).to_parquet(tmp_path / "1")
    with pytest.raises(InputError, match="1 has plain numbers in column 'a'"):
        read_data(tmp_path)


def test_a_named_index_is_a_column(tmp_path):
    TABLE.set_index(pd.RangeIndex(0, 840, 7, name="account")).to_parquet(tmp_path / "a")
    assert read_data(tmp_path / "a", carry="account").carried["account"][:2] == ["0", "7"]


def test_bytes_and_old_timestamps_and_nanoseconds_without_pandas(tmp_path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 1)]
    table = pa.table({"end": ends, "kind": [b"card", b"\xff"], "label": [b"fraud", b"ok"]})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True)
    data = read_data(tmp_path / "a")
    assert list(data.y) == ["fraud", "ok"] and data.X.columns[1][0] == "card"
    assert list(data.X.columns[0]) == [k.replace(tzinfo=datetime.UTC).timestamp() for k in ends]
    kinds = {"at": pa.timestamp("ns"), "wait": pa.duration("ns"), "hour": pa.time64("ns")}
    columns = {name: pa.array([5400 * 10**9 + 1] * 2, kind) for name, kind in kinds.items()}
    pq.write_table(pa.table(columns | {"label": [0, 1]}), tmp_path / "b")
    python(
        "import sys\n"
        "class Absent:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'pandas': raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Absent)\n"
        "from fbeta.io import read_data\n"
        f"X = read_data({str(tmp_path / 'b')!r}).X\n"
        "assert [own[0] for own in X.columns] == [5400, 5400, 1.5] and X.dates == {'at': 'iso'}"
    )


def test_a_period_is_a_date(tmp_path):
    periods = {freq: pd.period_range("2020-01", periods=120, freq=freq) for freq in "MQ"}
    (frame := pd.DataFrame(periods).join(TABLE)).to_parquet(path := tmp_path / "a")
    seconds = [list(k.to_timestamp().astype("datetime64[s]").astype(int)) for k in periods.values()]
    assert [list(column) for column in read_data(path).X.columns[:2]] == seconds
    assert set(FBetaSVC().fit(frame[["M", "Q", "b"]], Y).layout_.dates) == {"M", "Q"}
    # In a new process, pandas has not yet registered its period type with Arrow.
    code = "from fbeta.io import read_data\n"
    code += f"print([int(column[7]) for column in read_data({str(path)!r}).X.columns[:2]])"
    assert python(code).strip() == str([int(column[7]) for column in seconds])


def test_a_model_that_learned_other_spellings_keeps_them(cli):
    kind, months = (
        np.where(Y > 0, b"card", b"cash"),
        pd.period_range("2020-01", periods=120, freq="M"),
    )
    before = pd.DataFrame({"kind": map(repr, kind.tolist()), "month": months.asi8 + 0.0})
    model = FBetaSVC().fit(before, before.kind)
    model.save("m")
    pd.DataFrame({"kind": kind.tolist(), "month": months, "label": kind.tolist()}).to_parquet("a")
    data = read_data("a", like=model.layout_)
    assert np.array_equal(model.decision_function(data.X), model.decision_function(before))
    assert "1.000   1.000  1.000" in cli("evaluate", "m", "a")[0]


def test_carried_columns_keep_their_types(cli):
    carried = {
        "id": pa.array([2**60 + k for k in range(120)]),
        "code": pa.array(["007", None] * 60),
        "day": pa.array([datetime.date(2024, 1, 31)] * 120),
        "at": pa.array([0] * 120, pa.timestamp("ms", "Europe/Oslo")),
        "price": pa.array([decimal.Decimal("1.50")] * 120),
        "wait": pa.array([datetime.timedelta(hours=1)] * 120),
        "start": pa.array([datetime.time(8, 12)] * 120),
        "paid": pa.array([True, None] * 60),
    }
    TABLE.to_parquet("a")
    cli("train", "a", "-o", "m")
    key = pa.array([uuid.uuid4().bytes] * 120, pa.binary(16))
    pq.write_table(new := pa.table({"a": A[:, 0], "b": A[:, 1], "key": key, **carried}), "new")
    new.select(["a", "b", "id", "code", "day"]).to_pandas().to_csv("new.csv", index=False)
    for path, names in ("new", [*carried]), ("new.csv", ["id", "code", "day"]):
        cli("predict", "m", path, "--carry", ",".join(names), "-o", "out.parquet")
        assert pq.read_table("out.parquet", columns=names).equals(new.select(names))


@needs_memory_cap
def test_what_unpacks_hugely_is_refused_under_a_memory_cap(tmp_path):
    def table(rows, text):
        return pa.table({"text": [text] * rows, "label": [0] * rows})

    long, delta = table(100, "x" * 2**19), {"column_encoding": {"text": "DELTA_BYTE_ARRAY"}}
    huge = pa.concat_tables([long] * 9)
    pa.feather.write_feather(huge, tmp_path / "feather", compression="zstd")
    pq.write_table(huge, tmp_path / "dictionary", compression="zstd")
    pq.write_table(huge, tmp_path / "delta", use_dictionary=False, compression="zstd", **delta)
    pa.feather.write_feather(long, tmp_path / "one feather", compression="zstd")
    pq.write_table(long, tmp_path / "one parquet", use_dictionary=False, compression="zstd")
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 400_000
    python(f"""
import os, resource, pytest
from fbeta.errors import LimitError
from fbeta.io import read_data
os.chdir({str(tmp_path)!r})
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
assert len(read_data("one parquet").y) == len(read_data("one feather").y) == 100
for path in "feather", "dictionary", "delta", ["one feather"] * 40, ["one parquet"] * 40:
    with pytest.raises(LimitError, match="unpacks to more than the 0.4 GiB") as caught:
        read_data(path)
    assert not isinstance(caught.value.__context__, MemoryError), path
""")


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({**columns, "a": [0.5, 2.5], "label": [0, 1]}), path)
    return path


def test_timestamps_without_a_time_zone_database(tmp_path):
    zones = {"utc": "UTC", "oslo": "Europe/Oslo", "unknown": "Mars/Olympus"}
    columns = {k: pa.array([0, 10**9], pa.timestamp("ns", zone)) for k, zone in zones.items()}
    code = """
import sys, zoneinfo
zoneinfo.reset_tzpath([])
sys.modules.update(tzdata=None, pytz=None)
from fbeta.io import read_data
print([own.tolist() for own in read_data(sys.argv[1]).X.columns[:3]])
"""
    assert python(code, write(tmp_path / "a", **columns)).strip() == str([[0.0, 1.0]] * 3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.date32()])
def test_infinity_matters_only_in_a_column_that_is_used(kind, sign, tmp_path):
    path = write(tmp_path / "a", until=pa.array([0, sign * (2 ** (kind.bit_width - 1) - 1)], kind))
    assert read_data(path, ignore="until").X.names == ("a",)
    with pytest.raises(InputError, match="column 'until' has .*infinity"):
        read_data(path)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_no_part_of_a_table_with_deleted_rows_is_read(kind, log, tmp_path):
    file = write(tmp_path / "table/data/year=2024/01/a.parquet")
    assert len(read_data(file).y) == 2
    (log := tmp_path / "table" / log).parent.mkdir()
    log.touch()
    for path in file, *file.parents[:5]:
        with pytest.raises(InputError, match=f"{kind} table.*deleted rows"):
            read_data(path)


FRAME = pd.DataFrame(
    {
        "amount": np.arange(24) * 1.37,
        "town": pd.Categorical([*"pqr"] * 8),
        "note": ["late", "paid in full"] * 12,
        "label": [0, 0, 1] * 8,
    }
)


def flipped(path, count):
    """Rewrite the file with one byte changed, ``count`` times."""
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(8, len(whole), count):
        path.write_bytes(whole[:place] + bytes([rng.integers(256)]) + whole[place + 1 :])
        yield


def test_damaged_feather_gives_our_error_or_a_table(tmp_path):
    pa.feather.write_feather(FRAME, path := tmp_path / "a.feather", compression="uncompressed")
    refused = 0
    for _ in flipped(path, 400):
        try:
            with quiet():
                read_data(path)
        except InputError:
            refused += 1
    assert 100 < refused < 400


def test_parquet_with_checksums_never_gives_other_values(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(FRAME), path, compression="none", write_page_checksum=True)
    assert np.array_equal(read_data(path).X.columns[0], FRAME.amount)
    read = 0
    for _ in flipped(path, 400):
        with contextlib.suppress(InputError), quiet():
            assert np.array_equal(read_data(path).X.columns[0], FRAME.amount)
            read += 1
    # Some bytes, such as those of the statistics, are never read.
    assert 0 < read < 400


@pytest.mark.parametrize("write", [pq.write_table, pa.feather.write_feather])
def test_a_nested_column_is_left_out_with_a_notice(write, tmp_path):
    write(pa.table(FRAME).add_column(1, "tags", pa.array([[1, 2]] * 24)), tmp_path / "a")
    with pytest.warns(DataNotice, match="left out 'tags'"):
        data = read_data(tmp_path / "a")
    assert data.X.names == ("amount", "town", "note") and list(data.y) == list(FRAME.label)
