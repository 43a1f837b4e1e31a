"""Files that were damaged, or that contradict what they declare."""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import quiet

FRAME = pd.DataFrame(
    {
        "amount": np.arange(24) * 1.37,
        "town": pd.Categorical([*"pqr"] * 8),
        "note": ["late", "paid in full"] * 12,
        "label": [0, 0, 1] * 8,
    }
)
ARFF = "@relation r\n@attribute size real\n@attribute age real\n@attribute ill {yes,no}\n"


def flipped(path, count):
    """Rewrite the file with one byte changed, so many times."""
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


def test_arff_levels_are_spelled_as_declared(tmp_path):
    (path := tmp_path / "a.arff").write_text(ARFF + "@data\n1,2,yes\n2,3,Yes\n3,5,no\n4,4,NA\n")
    with pytest.warns(DataNotice, match="label"):
        assert list(read_data(path).y) == ["yes", "yes", "no"]


def test_a_misspelled_input_is_named(tmp_path):
    (path := tmp_path / "a.dat").write_text(
        ARFF + "@inputs size, agee\n@outputs ill\n@data\n1,2,yes\n3,5,no\n"
    )
    with pytest.warns(DataNotice, match="no attribute is called 'agee'"):
        read_data(path)


def test_more_roles_than_columns(tmp_path):
    (path := tmp_path / "a.tab").write_text("a\tb\nc\td\n\t\tclass\n1\tx\n2\ty\n3\tx\n")
    with pytest.raises(InputError, match="more than the 2 columns"):
        read_data(path)


def test_an_empty_folder(tmp_path):
    with pytest.raises(InputError, match="folder without data files"):
        read_data(tmp_path)
