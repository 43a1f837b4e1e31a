import pytest

from fbeta.errors import DataNotice
from fbeta.io import read_data

ARFF = "@relation r\n@attribute size real\n@attribute age real\n@attribute ill {yes,no}\n"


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


def test_arff(read):
    head = '@relation r\n@attribute s string\n@attribute d date "ddMMyyyy"\n@attribute x real\n'
    head += "@attribute z real\n@attribute c {no,yes}\n@inputs s, d, x\n@outputs c\n@data\n"
    data = read(
        head + "123,02011970,1,0,no\n'a b'\t03011970\t2\t0\tyes\n{0 7,1 04011970,4 yes} % c\n"
    )
    columns = [column.tolist() for column in data.X.columns]
    assert columns == [["123", "a b", "7"], [86400, 2 * 86400, 3 * 86400], [1, 2, 0]]
    assert data.y.tolist() == ["no", "yes", "yes"]


def test_declared_labels_stay_as_declared(read):
    head = "@relation r\n@attribute c {AA,Aa,NA} % {class}\n@attribute x real\n@inputs X\n@data\n"
    assert read(head + "AA,1\nAa,2\nNA,3\n").y.tolist() == ["AA", "Aa", "NA"]
