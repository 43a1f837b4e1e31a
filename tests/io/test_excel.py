import datetime
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import blobs

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.DataNotice")
A, Y = blobs(60, 2, gap=5)
ROWS = [
    ["a", "b", "label"],
    *([*row, int(label > 0)] for row, label in zip(A.round(3), Y, strict=True)),
]


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    for cells in merged:
        page.merge_cells(cells)
    book.save(path)
    return path


def test_merged_cells(tmp_path):
    rows = [["Survey"], ["region", "size", None, "label"], [None, "a", "b"]]
    rows += [[{0: "North", 40: "South"}.get(k), *row] for k, row in enumerate(ROWS[1:])]
    merged = "A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A43", "A44:A63"
    data = read_data(workbook(tmp_path / "a.xlsx", merged, s=rows))
    assert data.X.names == ("region", "a", "b") and data.lines[0] == 4
    assert list(data.X.columns[0]) == ["North"] * 40 + ["South"] * 20


def test_errors_are_gaps(tmp_path):
    rows = [*ROWS, ["#DIV/0!", "#NAME?", 1], [1.5, 2.5, "#REF!"]]
    with pytest.warns(DataNotice) as said:
        data = read_data(workbook(tmp_path / "a.xlsx", s=rows))
    assert "3 cell(s) with '#DIV/0!'" in str(said[0].message)
    assert len(data.y) == 61 and set(data.y) == {0, 1} and np.isnan(np.asarray(data.X)[-1]).all()


def test_formulas(tmp_path):
    rows = [["two\nlines", "b", "label"], *(["=B2*2", *row[1:]] for row in ROWS[1:])]
    path = workbook(tmp_path / "a.xlsx", s=rows)

    def saved(value):
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, old.read(name)))
        return tmp_path / "b.xlsx"

    for unsaved in path, saved(0):
        with pytest.raises(InputError, match="'two lines' has a formula .* row 2.*recalculate"):
            read_data(unsaved)
    assert read_data(path, ignore=1).X.names == ("b",)
    assert set(read_data(saved(7)).X.columns[0]) == {7}
    total = [*ROWS, ["Total", "=SUM(B2:B61)", "=SUM(C2:C61)"]]
    assert len(read_data(workbook(path, s=total)).y) == 60


def test_times_and_numbers_stored_as_text(tmp_path):
    rows = [["start", "wait", "amount", "zip", "label"]]
    for k in range(12):
        times = datetime.time(8 + k, 30), datetime.timedelta(hours=20 + k)
        rows.append([*times, "1425,16" if k % 2 else 1.125, f"0100{k % 3}", k % 2])
    X = read_data(workbook(tmp_path / "a.xlsx", s=rows)).X
    assert [list(own[:2]) for own in X.columns] == [
        [8.5, 9.5],
        [72_000, 75_600],
        [1.125, 1425.16],
        ["01000", "01001"],
    ]


def test_the_sheet_is_found_and_remembered(cli):
    cover = [["Orders of March"], ["Author", "Sales"]]
    workbook(
        "a.xlsx", Cover=cover, Old=ROWS[:41], New=[["Orders"], [], *([None, *k] for k in ROWS)]
    )
    assert len(read_data("a.xlsx").y) == 40
    cli("train", "a.xlsx", "--sheet", "New", "-o", "m")
    assert len(cli("predict", "m", "a.xlsx")[0].split()) == 61
    workbook("b.xlsx", Towns=[["town", "n"], *ROWS[1:]], Orders=ROWS[:4])
    assert len(cli("predict", "m", Path("b.xlsx"))[0].split()) == 4
    with pytest.raises(InputError, match="use one of 'Cover', 'Old', 'New'"):
        read_data("a.xlsx", sheet="new")


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        files = change({name: old.read(name) for name in old.namelist()})
    with zipfile.ZipFile(path, "w") as new:
        for name, content in files.items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize("shared", [False, True])
def test_escapes_and_carriage_returns(shared, tmp_path):
    written = {
        "a_x000D_\nb": "a\nb",
        "a&#13;b": "a\nb",
        "a_x005F_x000D_b": "a_x000D_b",
        "a_xD83D__xDE00_": "a\N{GRINNING FACE}",
    }
    texts = [*written, "yes", "yes_x000D_", "yes&#13;", "no"]
    rows = [["note", "b", "label"], *([f"T{k % 4}", k / 2, f"T{4 + k % 4}"] for k in range(20))]

    def change(files):
        def cell(found):
            inline = f't="inlineStr"><is><t>{texts[int(found[1])]}</t></is>'
            return f't="s"><v>{found[1]}</v>' if shared else inline

        page, main = (
            "xl/worksheets/sheet1.xml",
            "schemas.openxmlformats.org/spreadsheetml/2006/main",
        )
        files[page] = re.sub(r't="inlineStr"><is><t>T(.)</t></is>', cell, files[page].decode())
        items = "".join(f"<si><t>{text}</t></si>" for text in texts)
        files["xl/sharedStrings.xml"] = f'<sst xmlns="http://{main}">{items}</sst>'
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        files["[Content_Types].xml"] = (
            files["[Content_Types].xml"].decode().replace("</Types>", listed)
        )
        return files

    data = read_data(rewritten(workbook(tmp_path / "a.xlsx", s=rows), change), carry="note")
    assert list(data.y) == ["yes", "yes", "yes", "no"] * 5
    assert data.carried["note"] == [*written.values()] * 5


def test_other_spreadsheets_are_named(tmp_path):
    spaces = b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml"
    for kind, change in {
        "Strict": lambda files: {name: xml.replace(*spaces) for name, xml in files.items()},
        "xlsb": lambda files: {"xl/workbook.bin": b"\x83"},
        "ods": lambda files: {"content.xml": b""},
    }.items():
        with pytest.raises(InputError, match=f"{kind}.*: save it as"):
            read_data(rewritten(workbook(tmp_path / "a", s=ROWS), change))
