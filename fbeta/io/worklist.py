"""A CSV file that a reviewer fills in, and that keeps the state of a screening in two columns."""

import csv
import io
from codecs import BOM_UTF8
from dataclasses import dataclass

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.io.atomic import FileKind, replacing
from fbeta.io.reading import Data
from fbeta.io.targets import FLAGS
from fbeta.io.text import decoded
from fbeta.runtime.arrays import Array

ROUND = "screening_round"
_ANSWERS = FLAGS | {"include": 1, "included": 1, "relevant": 1, "": -1}
_ANSWERS |= {"exclude": 0, "excluded": 0, "irrelevant": 0}


@dataclass(frozen=True, eq=False)
class Worklist:
    """Every record of the file by its first line, so that all are written back as they were."""

    path: str
    raw: bytes
    records: dict[int, list[str]]
    header: list[str]
    data: Data

    @classmethod
    def of(cls, path: str, data: Data) -> "Worklist":
        """``data`` is what `read_data` made of the file."""
        origin = data.X.origin
        plain = path.lower().endswith((".csv", ".tsv", ".txt")) and origin.delimiter in [*",;\t|"]
        if not (plain and data.X.named):
            raise InputError(f"screening writes to its file: save {path} as CSV, with a header")
        with open(path, "rb") as file:
            raw = file.read()
        text, records, line = decoded(raw, path, origin.encoding), {}, 1
        reader = csv.reader(io.StringIO(text), delimiter=origin.delimiter)
        for record in reader:
            records[line], line = record, reader.line_num + 1
        names = set(origin.columns)
        above = [records[line] for line in records if line < data.lines[0]]
        header = max(above, key=lambda record: len(names & {cell.strip() for cell in record}))
        fitting = (len(names) <= len(records.get(line, ())) for line in data.lines)
        if not all(fitting) or any(len(records[line]) > len(header) for line in data.lines):
            raise InputError(f"{path} has stray quotes or cells: save it again as CSV")
        return cls(path, raw, records, header, data)

    def _place(self, name: str) -> int:
        """A column is added if it is not there."""
        if name in (names := self.data.X.origin.columns):
            return names.index(name)
        if name not in self.header:
            self.header.append(name)
        return self.header.index(name)

    def _column(self, name: str) -> list[str]:
        place = self._place(name)
        for line in self.data.lines:
            self.records[line] += [""] * (len(self.header) - len(self.records[line]))
        return [self.records[line][place].strip() for line in self.data.lines]

    def labels(self, name: str) -> Array:
        """1, 0, or -1 for a blank."""
        column = self._column(name)
        for line, cell in zip(self.data.lines, column, strict=True):
            if cells.label_key(cell) not in _ANSWERS:
                raise InputError(
                    f"{self.path}, line {line}: the label {cell[:40]!r} is neither yes nor no: "
                    "write yes, no, 1, 0, include or exclude, or leave it blank"
                )
        return np.array([_ANSWERS[cells.label_key(cell)] for cell in column])

    def rounds(self) -> Array:
        column = [cells.key(cell, ",") or "0" for cell in self._column(ROUND)]
        for line, cell in zip(self.data.lines, column, strict=True):
            if not (cell.isdecimal() and len(cell) < 10):
                raise InputError(f"{self.path}, line {line}: {ROUND} is no number: empty it")
        return np.array(list(map(int, column)))

    def write(self, rounds: Array) -> None:
        place, origin = self._place(ROUND), self.data.X.origin
        for line, number in zip(self.data.lines, rounds, strict=True):
            self.records[line][place] = str(number or "")
        ending, text = "\r\n" if b"\r" in self.raw else "\n", io.StringIO()
        writer = csv.writer(text, delimiter=origin.delimiter, lineterminator=ending)
        writer.writerows(self.records.values())
        # A file in another encoding becomes UTF-8, which a spreadsheet knows by its mark.
        is_plain = self.raw.decode(errors="ignore").encode() == self.raw.removeprefix(BOM_UTF8)
        encoding = origin.encoding or ("utf-8" if is_plain else "utf-8-sig")
        unchanged = FileKind("the file as it was read", lambda file: file.read() == self.raw)
        with replacing(self.path, unchanged) as file:
            file.write(text.getvalue().encode(encoding))
