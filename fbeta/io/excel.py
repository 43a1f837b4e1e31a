"""Reading Excel workbooks. A sheet is converted to CSV, so that the same rules apply to both."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from datetime import timedelta
from itertools import accumulate
from typing import Any
from xml.etree.ElementTree import iterparse

from fbeta.data import cells
from fbeta.data.frames import spelled
from fbeta.errors import FBetaError, InputError
from fbeta.io import delimited
from fbeta.io.dialect import ROWS_TO_GUESS_FROM
from fbeta.io.reading import Cells, Reading, Sheet
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.notices import notice

#: Spreadsheets that openpyxl cannot read, by a file that only they contain.
_OTHER_FORMATS = {
    "xl/workbook.bin": "a binary workbook (.xlsb)",
    "content.xml": "an OpenDocument file (.ods)",
}
#: The row and column of a cell, counted from 0.
Position = tuple[int, int]


def _unescaped(cell: Any) -> Any:
    """Decode Excel's escapes, such as _x000D_, and end lines as in a text file."""
    if not (isinstance(cell, str) and ("_x" in cell or "\r" in cell)):
        return cell
    text = re.sub(
        "(_x[0-9A-Fa-f]{4}_)+",
        lambda run: bytes.fromhex(re.sub("[_x]", "", run[0])).decode("utf-16-be", "replace"),
        cell,
    )
    return re.sub("\r+\n?", "\n", text)


def _open_workbook(archive: zipfile.ZipFile, name: str) -> Any:
    files = archive.namelist()
    other = next((kind for file, kind in _OTHER_FORMATS.items() if file in files), None)
    if not other and "xl/workbook.xml" not in files:
        raise InputError(f"{name} is a zip archive, not an Excel workbook: unpack it")
    if other or b"purl.oclc.org/ooxml/spreadsheetml" in archive.read("xl/workbook.xml"):
        raise InputError(
            f"{name} is {other or 'a Strict Open XML (OOXML) workbook'}, which cannot be read: "
            "save it as an ordinary Excel workbook (.xlsx), or as CSV"
        )
    reader = import_extra("openpyxl", "files").reader.excel.ExcelReader(
        archive.fp, read_only=True, data_only=True
    )
    reader.read()
    # openpyxl deletes each "x005F_", which marks text that only looks like an escape. Nesting the
    # mark in itself leaves one for `_unescaped`.
    if "xl/sharedStrings.xml" in files and b"x005F_" in (
        xml := archive.read("xl/sharedStrings.xml")
    ):
        nested = io.BytesIO(xml.replace(b"x005F_", b"x005x005F_F_"))
        strings = import_extra("openpyxl.reader.strings", "files")
        reader.shared_strings[:] = strings.read_string_table(nested)
    return reader.wb


def _choose_sheet(book: Any, reading: Reading) -> Any:
    """Take the named sheet, else training's, else the first with the model's columns or a table."""
    pages = [page for page in book.worksheets if page.sheet_state == "visible"]
    titles, name = [page.title for page in pages], reading.name
    if reading.sheet is not None and reading.sheet not in book.sheetnames:
        raise InputError(f"{name} has no sheet {reading.sheet!r}: use one of {listing(titles)}")
    if reading.sheet is not None or len(pages) == 1:
        return book[reading.sheet or titles[0]]

    def first_cells(page: Any) -> list[str]:
        page.reset_dimensions()
        rows = page.iter_rows(max_row=ROWS_TO_GUESS_FROM, values_only=True)
        return [cells.key(_unescaped(cell)) for row in rows for cell in row if cell is not None]

    tops = list(map(first_cells, pages))
    like = reading.like
    wanted = {*map(cells.key, like.numbers | like.categories)} if like and like.named else set()
    ranks = [
        (title == reading.training.sheet, wanted <= set(own), 4 * len(own) >= max(map(len, tops)))
        for title, own in zip(titles, tops, strict=True)
    ]
    page = pages[ranks.index(max(ranks))]
    message = f"{name}: of the sheets {listing(titles)}, read {page.title!r}; --sheet names another"
    notice(message, "sheets", name)
    return page


def _scan_xml(xml: bytes, uncalculated: bool) -> tuple[list[Any], list[Position]]:
    """Find merged ranges, and formulas without a value. Read-only openpyxl reports neither."""
    if not any(tag in xml for tag in (b"mergeCell", b"<f", b":f>", b":f ")):
        return [], []
    tools = import_extra("openpyxl.utils", "files")
    merged, formulas = [], {}
    for _, element in iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}mergeCell"):
            merged.append(tools.range_boundaries(element.get("ref")))
        elif element.tag.endswith("}row"):
            for cell in (cell for cell in element if cell.find("{*}f") is not None):
                row, column = tools.coordinate_to_tuple(cell.get("r", "A1"))
                formulas[row - 1, column - 1] = cell.findtext("{*}v") or cell.get("t") == "str"
            element.clear()
    # Programs that calculate nothing may write 0, and ask for the calculation.
    all_zero = uncalculated and set(formulas.values()) == {"0"}
    return merged, [position for position, value in formulas.items() if all_zero or not value]


def _rows(raw: bytes, reading: Reading) -> tuple[Any, list[list[Any]], list[Position]]:
    """Return the sheet, its rows with merged cells filled down, and formulas without a value."""
    archive = zipfile.ZipFile(io.BytesIO(raw))
    reading.budget.require(sum(member.file_size for member in archive.infolist()))
    page = _choose_sheet(_open_workbook(archive, reading.name), reading)
    page.reset_dimensions()  # Some programs write them wrongly.
    rows = []
    for row in page.iter_rows(values_only=True):
        rows.append(list(map(_unescaped, row)))
        reading.budget.spend(8 * (len(row) + 8) + sum(len(k) for k in row if isinstance(k, str)))
    uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    merged, unsaved = _scan_xml(archive.read(page._worksheet_path), uncalculated)
    for row, column in unsaved:
        rows[row][column] = None
    for left, top, _, bottom in merged:
        value = rows[top - 1][left - 1 : left] if top <= len(rows) else []
        for row in rows[top:bottom] if value else ():
            reading.budget.spend(8 * left + len(str(value)))
            row += [None] * (left - len(row))
            row[left - 1 : left] = value
    return page, rows, unsaved


def _column_text(values: Sequence[Any]) -> tuple[list[str], str | None]:
    """Return a column as text, and its decimal mark: that of any numbers stored as text."""
    if not any(isinstance(value, float) for value in values):
        return [spelled(value, not isinstance(value, timedelta)) for value in values], None
    mark = cells.decimal_mark(value for value in values if isinstance(value, str)) or "."
    return [str(k).replace(".", mark) if isinstance(k, float) else spelled(k) for k in values], mark


def open_sheet(raw: bytes, reading: Reading) -> Sheet:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            page, rows, unsaved = _rows(raw, reading)
    except FBetaError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"{reading.name} is a damaged workbook ({error}): save it again") from None
    used = sorted({k for row in rows for k, cell in enumerate(row) if cell is not None})
    if not used:
        raise InputError(
            f"{reading.name}: the sheet {page.title!r} is empty; --sheet names another"
        )
    reading.budget.require(8 * len(rows) * len(used))
    columns = [_column_text([row[k] if k < len(row) else None for row in rows]) for k in used]
    grid = list(zip(*(own for own, _ in columns), strict=True))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(grid)
    sheet = delimited.open_sheet(text.getvalue(), reading, ",")
    sheet.description, sheet.delimiter = f"Excel, sheet {page.title!r}", ""
    sheet.title = page.title if page.parent.worksheets.index(page) else None
    sheet.decimals = {k: mark for k, (_, mark) in enumerate(columns) if mark}
    for k, (own, _) in enumerate(columns):
        if sum(map(bool, own)) <= 2 and sheet.names[k : k + 1] == [f"Unnamed: {k}"]:
            sheet.ignored.append(k)  # It holds only a title.
    read = sheet.read

    def with_faults(as_text: set[int]) -> Cells:
        found, lines = read(as_text)
        starts = [*accumulate((1 + "".join(row).count("\n") for row in grid), initial=1)]
        kept = set(lines)
        for row, column in reversed(unsaved):
            if starts[row] in kept and column in used:  # A formula in a total does not matter.
                sheet.faults[used.index(column)] = (
                    f"has a formula with no saved value, in row {row + 1}: open the workbook in a "
                    "spreadsheet, recalculate and save it"
                )
        return found, lines

    sheet.read = with_faults if unsaved else read
    return sheet
