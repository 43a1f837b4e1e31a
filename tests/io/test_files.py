import bz2
import io
import lzma
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fbeta import FBetaSVC, load
from fbeta.errors import InputError, LimitError, MissingExtraError
from fbeta.io import read_data
from support import DIABETES, as_files, peak_memory, visits

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.DataNotice")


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
        assert read_data(path).X.columns[-1][1] == 101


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
    monkeypatch.setattr("fbeta.io.files.MAX_UNPACKED_BYTES", 2**26)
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


def test_an_empty_folder(tmp_path):
    with pytest.raises(InputError, match="folder without data files"):
        read_data(tmp_path)


@pytest.mark.parametrize("module", [bz2, lzma])
def test_compressed_files(read, module):
    packed = module.compress(DIABETES.read_bytes())
    assert np.array_equal(read(packed).X, read_data(DIABETES).X)
    with pytest.raises(InputError, match="damaged"):
        read(packed[:-99])


def test_text_in_no_expected_encoding_asks_for_one(read):
    japanese = "町,label\n東京、港,a\n大阪,b\n".encode("shift_jis")
    for content, tried in (japanese, "cp1252"), (b"\xef\xbb\xbfa,b\n\xe9,1\n", "utf-8"):
        with pytest.raises(InputError, match=f"not valid {tried} text.*--encoding"):
            read(content)
    assert read(japanese, encoding="shift_jis", header=True).X.names == ("町",)
