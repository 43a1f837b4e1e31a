from pathlib import Path

import pytest

from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import blobs

X, Y = blobs(60, 2, gap=5)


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


def test_orange(read):
    data = read("kind\tx\tname\nd\tcontinuous\ts\nclass\t\tmeta\n" + "a\t1.5\tAl\nb\t2.5\tBo\n" * 3)
    assert data.X.names == ("x",) and data.y.tolist() == ["a", "b"] * 3


def test_commas_win_over_spaces_within_cells(read):
    rows = "".join(f"{k} Mar 2023,{'ab'[k % 2]},{'xy'[k % 3 > 0]}\n" for k in range(1, 30))
    assert read("day,town,label\n" + rows).X.dates == {"day": "%d %b %Y"}


def test_two_stray_quotes_do_not_swallow_rows(read):
    with pytest.raises(InputError, match="line 3.*quotes"):
        read('label,text\n1,a\n0,"hello\n1,b\n0,"bye\n1,c\n', label=1)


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


def test_more_roles_than_columns(tmp_path):
    (path := tmp_path / "a.tab").write_text("a\tb\nc\td\n\t\tclass\n1\tx\n2\ty\n3\tx\n")
    with pytest.raises(InputError, match="more than the 2 columns"):
        read_data(path)
