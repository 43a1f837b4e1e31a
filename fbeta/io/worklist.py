"""A CSV file that a reviewer fills in, and that keeps the state of a screening in two columns.

Every cell is kept as the file spells it, with its quotes, so that it is written back unchanged.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from fbeta.data import cells
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.io.columns import Columns, find
from fbeta.io.dialect import DELIMITER_NAMES, ROWS_TO_GUESS_FROM
from fbeta.io.files import decode
from fbeta.io.targets import FLAGS
from fbeta.runtime.arrays import Array
from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.notices import notice

ROUND = "screening_round"
_ANSWERS = FLAGS | {"include": 1, "included": 1, "relevant": 1}
_ANSWERS |= {"exclude": 0, "excluded": 0, "irrelevant": 0}
_QUOTED = r' *"((?:[^"]|"")*+)" *'


class _Record(NamedTuple):
    line: int
    cells: list[str]
    ending: str

    def text(self, index: int) -> str:
        """Return a cell without its quotes, or "" if the record is too short to have it."""
        cell = self.cells[index] if index < len(self.cells) else ""
        quoted = re.fullmatch(_QUOTED, cell)
        return (quoted[1].replace('""', '"') if quoted else cell).strip()

    @property
    def width(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((k + 1 for k in reversed(range(len(self.cells))) if self.text(k)), 0)


def _records(text: str, delimiter: str, quoting: bool) -> Iterator[_Record]:
    """Split the text. A cell is quoted only if it has quotes at both ends; others are text."""
    mark = re.escape(delimiter)
    quoted = f"{_QUOTED}|" if quoting else ""
    line, row = 1, []
    for found in re.finditer(rf"(?P<cell>{quoted}[^{mark}\r\n]*)(?P<end>{mark}|\r*\n|\r|\Z)", text):
        row.append(found["cell"])
        if found["end"] != delimiter:
            yield _Record(line, row, found["end"])
            line, row = line + 1 + len(re.findall(r"\r\n?|\n", delimiter.join(row))), []


def _dialect(text: str, delimiter: str | None) -> tuple[str, bool]:
    """Return the delimiter that cuts the records most evenly, and whether cells may be quoted."""

    def evenness(mark: str) -> tuple[float, bool]:
        records = (record for record in _records(text, mark, True) if record.width)
        widths = [len(record.cells) for record in islice(records, ROWS_TO_GUESS_FROM)] or [1]
        return widths.count(mode(widths)) * (mode(widths) > 1) / len(widths), widths[0] > 1

    if delimiter and len(delimiter := DELIMITER_NAMES.get(delimiter, delimiter)) > 1:
        raise InputError(f"the delimiter must be one character or 'tab', not {delimiter!r}")
    mark = delimiter or max("\t;,|", key=evenness)
    if not (delimiter or any(evenness(mark))):
        return ",", True
    # Databases write tab files without quoting, so there a stray quote must not join two lines.
    tabs = {line.count("\t") for line in re.split(r"[\r\n]+", text)[1:] if line.strip()}
    return mark, mark != "\t" or len(tabs) > 1 or tabs == {0}


def _find_header(records: list[_Record], label: str) -> int:
    """Return the first record that names the labels or rounds, else the first of full width."""
    for index, record in enumerate(records):
        if {label.lower(), ROUND} & {record.text(k).lower() for k in range(record.width)}:
            return index
    usual = mode(record.width for record in reversed(records))
    return next(index for index, record in enumerate(records) if record.width >= usual)


def _numbers_or_text(column: list[str], decimal: str | None) -> Array:
    decimal = decimal or cells.decimal_mark(column[:ROWS_TO_GUESS_FROM]) or "."
    sample = [*islice(filter(None, column), ROWS_TO_GUESS_FROM)]
    if 2 * sum(cells.number(cell, decimal) is None for cell in sample) > len(sample):
        return cells.as_text(column)
    numbers = {cell: cells.number(cell, decimal) for cell in set(column)}
    return np.array([numbers[cell] for cell in column], float)


def _holds_decisions(name: str, column: list[str]) -> bool:
    """Whether most cells are a yes or a no, and they or the name speak of including rows."""
    keys = [cells.label_key(cell) for cell in column if 0 < len(cell) < 20]
    words = r"[ie][nx]clu|relevan|eligib|label|decision|screen|keep|select|accept|^class$|^target$"
    is_answers = 2 * sum(key in _ANSWERS for key in keys) > sum(map(bool, column))
    return is_answers and any(re.search(words, word) for word in {name.lower(), *keys})


def round_text(number: int, pool: int) -> str:
    """Spell a round for the file. A random sample also says how many rows it was drawn from."""
    return f"{number} (random from {pool})" if pool else str(number)


class Worklist:
    """The rows of a reading list, with their labels and rounds."""

    def __init__(
        self,
        path: str,
        label: str | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        every_row: bool | None = None,
    ) -> None:
        self.path, self._raw, self._given_label = path, Path(path).read_bytes(), label
        is_ris = re.search(rb"(?m)^\W*TY  - ", self._raw[:1000])
        if is_ris or not path.lower().endswith((".csv", ".tsv", ".tab", ".txt")):
            what = f"{path} is a RIS file: export it" if is_ris else f"save {path}"
            raise InputError(f"screening writes to its file, and {what} as CSV, with a header")
        text, self._encoding = decode(self._raw, path, encoding)
        # Adjacent high bytes suggest a script that is not Western, which converting would garble.
        other_script = self._encoding == "cp1252" and re.search(rb"[\x80-\xff]{2}", self._raw)
        if not (encoding or other_script or self._encoding == "utf-8"):
            self._encoding = "utf-8-sig"
        self._bom = "\ufeff" * text.startswith("\ufeff")
        self._delimiter, quoting = _dialect(text := text.removeprefix(self._bom), delimiter)
        self._records = list(_records(text, self._delimiter, quoting))
        filled = [record for record in self._records if record.width]
        self.label = label or "label"
        if len(filled) < 2:
            raise InputError(f"{path} needs a header, and rows below it")
        top = (
            0
            if every_row
            else _find_header(filled[: min(ROWS_TO_GUESS_FROM, len(filled) - 1)], self.label)
        )
        self._header, self.rows = filled[top], filled[top + 1 :]
        if top:
            notice(
                f"{path}: line {self._header.line} is taken as the header; --every-row overrides"
            )
        self._names = [self._header.text(k) for k in range(len(self._header.cells))]
        if wide := [row.line for row in self.rows if row.width > len(self._names)]:
            raise InputError(
                f"{path}, line {wide[0]} has more cells than the header: check its quotes, "
                "or give --delimiter"
            )

    def _index(self, name: str) -> int:
        """Return a column's index, adding the column if the file lacks it."""
        if name.lower() not in map(str.lower, self._names):
            self._names.append(name)
        return [*map(str.lower, self._names)].index(name.lower())

    def _column(self, index: int) -> list[str]:
        return [row.text(index) for row in self.rows]

    def features(self, ignore: Columns, text: Columns, decimal: str | None) -> Table:
        """Return the columns to rank by, as floats if most cells are numbers, and else as text."""
        ignored, texts = find(ignore, self._names, self.path), find(text, self._names, self.path)
        is_new = not self._given_label and self.label not in map(str.lower, self._names)
        ignored += [self._index(self.label), self._index(ROUND)]
        columns, prose = {}, set()
        for index in sorted(set(range(len(self._names))).difference(ignored)):
            name, column = self._names[index], self._column(index)
            if is_new and _holds_decisions(name, column):
                raise InputError(
                    f"{self.path}: the column {name!r} seems to hold your decisions: give "
                    f'--label "{name}" if it does, and --ignore "{name}" if not'
                )
            name = name if name and name not in columns else f"{name} ({index + 1})"
            prose |= {name} if index in texts else set()
            columns[name] = (
                cells.as_text(column) if index in texts else _numbers_or_text(column, decimal)
            )
        if not columns:
            raise InputError(f"{self.path} has no column to rank by: add the titles or abstracts")
        return Table(tuple(columns), tuple(columns.values()), texts=frozenset(prose))

    def labels(self, unlabelled: str | None, offered: Array) -> Array:
        """Return each row's label: 1 for yes, 0 for no, and -1 for unread."""
        keys = [cells.label_key(cell, ",") for cell in self._column(self._index(self.label))]
        answers = _ANSWERS | {"": -1, cells.label_key(unlabelled or "", ","): -1}
        # Some tools write -1 for unread. It is plainly a no only if it is the one spelling of no,
        # and the unread rows are blank.
        is_plain = "" in keys and sum(answers.get(key) == 0 for key in set(keys)) == 1
        for row, key, was_offered in zip(self.rows, keys, offered, strict=True):
            may_be_unread = key == "-1" and not (answers[key] or is_plain or was_offered)
            if key not in answers or may_be_unread:
                cell = row.text(self._index(self.label))[:40]
                raise InputError(
                    f"{self.path}, line {row.line}: the label {cell!r} is neither yes nor no: "
                    f'give --unlabelled="{cell}" if it marks unread rows, or else write yes, no, '
                    "1, 0, include or exclude"
                )
        return np.array([answers[key] for key in keys])

    def rounds(self) -> Array:
        """Return each row's round, and the size of the pool it was drawn from. 0 means none."""
        pairs = []
        for row, cell in zip(self.rows, self._column(self._index(ROUND)), strict=True):
            key = cells.key(cell, ",") or "0"
            if not (found := re.fullmatch(r"(\d{1,9})(?: \(random from (\d{1,9})\))?", key)):
                raise InputError(f"{self.path}, line {row.line}: {ROUND} is not a round: empty it")
            pairs.append([*map(int, found.groups("0"))])
        return np.array(pairs).T

    def offer(self, rows: Array, mark: str) -> None:
        """Write the file, with ``mark`` as the round of these rows."""

        def quoted(cell: str) -> str:
            is_plain = self._delimiter not in cell and '"' not in cell
            return cell if is_plain else '"' + cell.replace('"', '""') + '"'

        self._header.cells.extend(map(quoted, self._names[len(self._header.cells) :]))
        for record in self.rows:
            record.cells.extend([""] * (len(self._names) - len(record.cells)))
        for row in rows:
            self.rows[row].cells[self._index(ROUND)] = quoted(mark)
        lines = (self._delimiter.join(record.cells) + record.ending for record in self._records)
        unchanged = FileKind("the file as it was read", lambda file: file.read() == self._raw)
        with replacing(self.path, unchanged) as file:
            file.write((self._bom + "".join(lines)).encode(self._encoding))
