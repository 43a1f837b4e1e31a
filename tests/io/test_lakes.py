"""Parquet as databases and table formats write it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fbeta.errors import InputError
from fbeta.io import read_data
from support import python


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
