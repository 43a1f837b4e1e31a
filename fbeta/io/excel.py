"""A workbook's sheet. Its titles and header are found as those of delimited text are."""

import csv
import io
import warnings
import zipfile
from typing import Any

from fbeta.data.frames import spelled
from fbeta.errors import FBetaError, InputError
from fbeta.io import delimited
from fbeta.io.reading import Reading
from fbeta.io.sheet import Sheet, require_small
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.notices import notice

STARTS = {b"PK\x03\x04": "excel"}


def _rows(raw: bytes, name: str, title: str | None) -> tuple[str, list[tuple[Any, ...]]]:
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{name} is a zip archive, and no Excel workbook: unpack it")
        require_small(sum(member.file_size for member in archive.infolist()), name)
    book = import_extra("openpyxl", "files").load_workbook(io.BytesIO(raw), True, data_only=True)
    titles = [page.title for page in book.worksheets if page.sheet_state == "visible"]
    if title is not None and title not in book.sheetnames:
        raise InputError(f"{name} has no sheet {title!r}: use one of {listing(titles)}")
    if title is None and len(titles) > 1:
        notice(
            f"{name}: read the first of the sheets {listing(titles)}; --sheet names another",
            "sheets",
            name,
        )
    sheet, rows, size = book[title or titles[0]], [], 0
    sheet.reset_dimensions()  # Some programs write them wrongly.
    for row in sheet.iter_rows(values_only=True):
        rows.append(row)
        size += 8 * (len(row) + 8) + sum(len(cell) for cell in row if isinstance(cell, str))
        require_small(size, name)
    return sheet.title, rows


def open_sheet(raw: bytes, reading: Reading, title: str | None, header: bool | None) -> Sheet:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            title, rows = _rows(raw, reading.name, title)
    except FBetaError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(f"{reading.name} is a damaged workbook ({error}): save it again") from None
    used = sorted({k for row in rows for k, cell in enumerate(row) if cell is not None})
    if not used:
        raise InputError(f"{reading.name}: the sheet {title!r} is empty; --sheet names another")
    require_small(8 * len(rows) * len(used), reading.name)
    grid = [[row[k] if k < len(row) else None for k in used] for row in rows]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spelled, row) for row in grid)
    sheet = delimited.open_sheet(text.getvalue(), reading, ",", header)
    sheet.description, sheet.delimiter, sheet.decimal = f"Excel, sheet {title!r}", "", "."
    for k, column in enumerate(zip(*grid, strict=True)):
        given = [cell for cell in column if cell is not None]
        if len(given) <= 2 and sheet.names[k : k + 1] == [f"Unnamed: {k}"]:
            sheet.ignored.append(k)  # It holds only a title.
        elif all(isinstance(cell, str) for cell in given) and all(
            cell.isdecimal() for cell in given[len(given) // 2 :]
        ):
            sheet.kinds[k] = "words"  # Codes that the workbook holds as text.
    return sheet
