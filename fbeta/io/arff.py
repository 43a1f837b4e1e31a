"""Reading ARFF files, also in KEEL's dialect and with sparse rows."""

import re
from typing import Any

from fbeta.data import cells, dates
from fbeta.errors import InputError
from fbeta.io.delimited import wrong_length
from fbeta.io.reading import Cells, Sheet
from fbeta.runtime import memory
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"((?:{_QUOTED}|[^,%])*+)(,|%.*|$)")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_START = re.compile(r"(?:\s*+%.*+)*+\s*+@(relation|attribute)\b", re.IGNORECASE)


def recognises(text: str) -> bool:
    return bool(_START.match(text))


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _values(line: str) -> list[str]:
    """Split a line at its commas, up to any comment. The values keep their quotes."""
    if not re.search("['\"%]", line):
        return line.split(",")
    values = []
    for found in _VALUE.finditer(line):
        values.append(found[1])
        if found[2] != ",":
            break
    return values


def _names(text: str) -> list[str]:
    return [_unquoted(value) for value in _values(text)]


def _declared_spellings(column: list[str], levels: list[str]) -> list[str | None]:
    """Replace each cell by its declared level: "" if it is missing, and None if it is unknown."""
    by_key = dict.fromkeys(cells.MISSING, "") | {cells.key(level): level for level in levels[::-1]}
    by_key["?"] = ""
    exact = set(levels) - {"?"}
    spelling = {c: c if c.strip() in exact else by_key.get(cells.key(c)) for c in set(column)}
    return list(map(spelling.__getitem__, column))


def open_sheet(text: str, name: str) -> Sheet:
    """Read the declarations, up to the @data line."""
    lines = ((k, line.strip()) for k, line in enumerate(text.split("\n"), 1))
    content = ((k, line) for k, line in lines if line and line[0] != "%")
    levels: dict[int, list[str]] = {}

    def read(_: set[int]) -> Cells:
        numbered = list(content)
        memory.require(2 * len(numbered) * len(sheet.names), name, "save it in LIBSVM's format")
        # A value that a sparse row leaves out is 0, or the first level.
        defaults = [levels.get(k, ["0"])[0] for k in range(len(sheet.names))]
        rows = [_row(line, defaults, name, k) for k, line in numbered]
        columns: list[Any] = [list(column) for column in zip(*rows, strict=True)]
        for k in levels if rows else ():
            columns[k] = _declared_spellings(columns[k], levels[k])
            if None in columns[k]:
                row = columns[k].index(None)
                raise InputError(
                    f"{name}, line {numbered[row][0]}: {rows[row][k][:40]!r} is not "
                    f"declared for {sheet.names[k]!r}: correct it, or add it to its @attribute"
                )
        return columns, [k for k, _ in numbered]

    sheet = Sheet("ARFF", [], True, read)
    inputs, outputs = set[str](), set[str]()
    for number, line in content:
        keyword = line.split()[0].lower()
        if keyword == "@data" and sheet.names:
            _apply_keel_roles(sheet, inputs, outputs, name)
            return sheet
        if keyword in ("@output", "@outputs"):
            outputs = set(_names(line[len(keyword) :].lower()))
        elif keyword in ("@input", "@inputs"):
            inputs = set(_names(line[len(keyword) :].lower()))
        elif found := _ATTRIBUTE.match(line):
            k, kind = len(sheet.names), found[2].lower()
            sheet.names.append(_unquoted(found[1]))
            if kind.startswith("{"):
                sheet.kinds[k] = "levels"
                levels[k] = _names(",".join(_values(found[2][1:])).rpartition("}")[0])
            elif kind.startswith(("numeric", "real", "integer")):
                sheet.kinds[k] = "number"
            elif kind.startswith("string"):
                sheet.kinds[k] = "words"
            elif kind.startswith("date"):
                sheet.kinds[k] = "date"
                pattern = _unquoted(_values(found[2][4:])[0] if "%" in kind else found[2][4:])
                sheet.dates[k] = dates.from_java(pattern) or dates.ISO
            else:
                raise InputError(f"{name}, line {number}: the type {kind[:40]!r} cannot be used")
        elif keyword != "@relation":
            raise InputError(f"{name}, line {number}: expected @attribute, not {line[:40]!r}")
    raise InputError(f"{name} has no @data line: check that the file is complete")


def _apply_keel_roles(sheet: Sheet, inputs: set[str], outputs: set[str], file: str) -> None:
    """Make the @outputs the label, and ignore any other attribute that @inputs leaves out."""
    names = [name.lower() for name in sheet.names]
    if unknown := (inputs | outputs) - {"", *names}:
        notice(
            f"{file}: no attribute is called {listing(sorted(unknown))}, and one that is "
            "not among the @inputs is left out: check how they are spelled"
        )
    unlisted = [k for k, name in enumerate(names) if inputs and name not in inputs]
    sheet.label = [k for k, name in enumerate(names) if name in outputs] or unlisted[-1:]
    sheet.ignored = [k for k in unlisted if k not in sheet.label]


def _row(line: str, defaults: list[str], name: str, number: int) -> list[str]:
    """Parse a dense row, or a sparse one such as {0 3, 2 yes}."""
    line = ",".join(_values(line)).strip() if "%" in line else line
    if not (line.startswith("{") and line.endswith("}")):
        row = _values(line)
        row = _WORD.findall(line) if len(row) == 1 < len(defaults) else row
        if len(row) == len(defaults) + 1 and row[-1].strip().startswith("{"):
            raise InputError(f"{name}, line {number}: row weights cannot be used: remove them")
        if len(row) != len(defaults):
            raise wrong_length(name, number, row, len(defaults))
        return [_unquoted(value) for value in row] if "'" in line or '"' in line else row
    row = list(defaults)
    for entry in filter(str.strip, _values(line[1:-1])):
        found = re.fullmatch(r"\s*(\d{1,9})\s+(.+)", entry)
        if not found or int(found[1]) >= len(row):
            raise InputError(
                f"{name}, line {number}: {entry[:40]!r} is not an attribute's number and a value"
            )
        row[int(found[1])] = _unquoted(found[2])
    return row
