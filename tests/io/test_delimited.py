import bz2
import lzma
from pathlib import Path

import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import DIABETES, blobs, ring

X, Y = blobs(60, 2, gap=5)


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(tmp_path / "f", **options)

    return run


def csv(name, yes, no):
    rows = (f"{a:.3f},{b:.3f},{yes if c > 0 else no}\n" for (a, b), c in zip(X, Y, strict=True))
    Path(name).write_text("a,b,label\n" + "".join(rows))
    return name


def test_quoted_labels_and_labels_with_a_full_stop(cli):
    cli("train", csv("a", "'1'", "'-1'"), "--positive", "1", "-o", "m")
    assert {line.split(",")[0] for line in cli("predict", "m", "a")[0].split()[1:]} == {"1", "-1"}
    cli("train", csv("a", ">50K", "<=50K"), "-o", "m")
    assert cli("evaluate", "m", csv("b", ">50K.", "<=50K.")) == cli("evaluate", "m", "a")


def test_a_late_row_that_fills_columns_without_a_name(read):
    with pytest.warns(DataNotice, match="line 102"):
        data = read("x,label,,\n" + "1.5,a,,\n2.5,b,,\n" * 50 + "3.5,a,see,note\n")
    assert data.X.shape == (101, 1) and data.y[-1] == "a"


def test_a_header_above_a_class_and_free_text(read):
    rows = "".join(f'"{"ham" if k % 3 else "spam"}","I type text number {k}"\n' for k in range(30))
    assert read('"type","text"\n' + rows, label=1).X.names == ("text",)


@pytest.mark.parametrize("cell", ["two\nlines\n", "x" * 200_000], ids=["newline", "long"])
def test_awkward_quoted_cells(read, cell):
    data = read(f'label,x,note\na,1.5,one\nb,2.5,"{cell}"\na,3.5,three\n', label="label")
    assert data.X.columns[1].tolist() == ["one", cell.strip(), "three"]


def test_a_tab_separated_cell_that_starts_with_a_quote(read):
    text = 'label\tx\tnote\na\t1.5\t"so he\nb\t2.5\tsaid\na\t3.5\tthat"\nb\t4.5\t"fine"\n'
    assert read(text, label=1).X.columns[1].tolist() == ['"so he', "said", 'that"', "fine"]
    with pytest.raises(InputError, match="line 2.*quotes"):
        read(text + "a\t5.5\n")


def test_arff(read):
    head = '@relation r\n@attribute s string\n@attribute d date "ddMMyyyy"\n@attribute x real\n'
    head += "@attribute z real\n@attribute c {no,yes}\n@inputs s, d, x\n@outputs c\n@data\n"
    data = read(
        head + "123,02011970,1,0,no\n'a b'\t03011970\t2\t0\tyes\n{0 7,1 04011970,4 yes} % c\n"
    )
    columns = [column.tolist() for column in data.X.columns]
    assert columns == [["123", "a b", "7"], [86400, 2 * 86400, 3 * 86400], [1, 2, 0]]
    assert data.y.tolist() == ["no", "yes", "yes"]


def test_orange(read):
    data = read("kind\tx\tname\nd\tcontinuous\ts\nclass\t\tmeta\n" + "a\t1.5\tAl\nb\t2.5\tBo\n" * 3)
    assert data.X.names == ("x",) and data.y.tolist() == ["a", "b"] * 3


def test_bare_labels_are_rows_of_zeros_for_a_libsvm_model(cli):
    Path("a").write_text("".join(f"{c} 1:{a} 2:{b}\n" for (a, b), c in zip(X, Y, strict=True)))
    Path("b").write_text("1\n-1\n")
    Path("c").write_text("1 1:0\n-1 2:0\n")
    cli("train", "a", "-o", "m")
    assert cli("predict", "m", "b") == cli("predict", "m", "c")


@pytest.mark.parametrize("module", [bz2, lzma])
def test_compressed_files(read, module):
    packed = module.compress(DIABETES.read_bytes())
    assert np.array_equal(read(packed).X, read_data(DIABETES).X)
    with pytest.raises(InputError, match="damaged"):
        read(packed[:-99])


def test_commas_win_over_spaces_within_cells(read):
    rows = "".join(f"{k} Mar 2023,{'ab'[k % 2]},{'xy'[k % 3 > 0]}\n" for k in range(1, 30))
    assert read("day,town,label\n" + rows).X.dates == {"day": "%d %b %Y"}


def test_two_stray_quotes_do_not_swallow_rows(read):
    with pytest.raises(InputError, match="line 3.*quotes"):
        read('label,text\n1,a\n0,"hello\n1,b\n0,"bye\n1,c\n', label=1)


def test_declared_labels_stay_as_declared(read):
    head = "@relation r\n@attribute c {AA,Aa,NA} % {class}\n@attribute x real\n@inputs X\n@data\n"
    assert read(head + "AA,1\nAa,2\nNA,3\n").y.tolist() == ["AA", "Aa", "NA"]


def test_sliced_rows_keep_their_index_base(tmp_path):
    (tmp_path / "a").write_text("".join(f"{c} 0:{a} 1:{b}\n" for a, b, c in np.c_[ring(100)]))
    (tmp_path / "b").write_text("1 1:3\n")
    data = read_data(tmp_path / "a", sparse=True)
    model = FBetaSVC(kernel="rbf").fit(data.X[:80], data.y[:80])
    assert read_data(tmp_path / "b", like=model.layout_).X.toarray().tolist() == [[0, 3]]


@pytest.mark.parametrize("odd", ["1_0", "007"])
def test_a_code_far_down_among_short_numbers_stays_text(read, odd):
    rows = "".join(f"{k % 3},{k % 7},{k % 2}\n" for k in range(100))
    with pytest.warns(DataNotice) if odd == "007" else pytest.raises(InputError, match="line 102"):
        table = read(f"a,b,label\n{rows}1,{odd},0\n").X
        assert table.columns[0].tolist() == [k % 3 for k in range(100)] + [1]
        assert table.columns[1][-1] == odd


@pytest.mark.parametrize("offset", range(-3, 2))
def test_a_padded_code_is_found_across_the_pieces_of_a_long_file(tmp_path, offset):
    text = "zip,y\n" + "10,0\n11,1\n" * 6550
    text += "12,0".ljust(2**16 + offset - len(text)) + "\n07,1\n"
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.warns(DataNotice, match="codes such as '07'"):
        assert read_data(path).X.columns[0][-1] == "07"
