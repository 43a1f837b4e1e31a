"""ARFF, with KEEL's dialect."""

import re
from typing import Any

from fbeta.data import cells, dates
from fbeta.errors import InputError
from fbeta.io.delimited import ragged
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
    """The values, still in their quotes."""
    if not re.search("['\"%]", line):
        return line.split(",")
    values = []
    for found in _VALUE.finditer(line):
        values.append(found[1])
        if found[2] != ",":
            break
    return values


def _as_declared(found: set[str], levels: list[str]) -> dict[str, str | None]:
    """For each cell, the level that it stands for; "" if it is missing, None if it is neither."""
    by_key = dict.fromkeys(cells.MISSING, "") | {cells.key(level): level for level in levels[::-1]}
    by_key["?"] = ""
    exact = set(levels) - {"?"}
    return {c: c if c.strip() in exact else by_key.get(cells.key(c)) for c in found}


def open_sheet(text: str, name: str) -> Sheet:
    """Read the declarations."""
    lines = ((k, line.strip()) for k, line in enumerate(text.split("\n"), 1))
    content = ((k, line) for k, line in lines if line and line[0] != "%")
    #: What a sparse row means by leaving a value out.
    defaults: list[str] = []
    declared: dict[int, list[str]] = {}

    def read(_: set[int]) -> Cells:
        numbered = list(content)
        memory.require(2 * len(numbered) * len(defaults), name, "save it in LIBSVM's format")
        rows = [_row(line, defaults, name, k) for k, line in numbered]
        columns: list[Any] = [list(column) for column in zip(*rows, strict=True)]
        for place, levels in declared.items() if rows else ():
            column = columns[place]
            columns[place] = list(map(_as_declared(set(column), levels).__getitem__, column))
            if None in columns[place]:
                row = columns[place].index(None)
                raise InputError(
                    f"{name}, line {numbered[row][0]}: {column[row][:40]!r} is not "
                    f"declared for {sheet.names[place]!r}: correct it, or add it to its @attribute"
                )
        return columns, [k for k, _ in numbered]

    sheet = Sheet("ARFF", [], True, read)
    inputs = list[str]()
    outputs = list[str]()
    for number, line in content:
        word = line.split()[0].lower()
        if word == "@data" and sheet.names:
            given, wanted = ({title.lower() for title in names} for names in (inputs, outputs))
            if unknown := (given | wanted) - {"", *(title.lower() for title in sheet.names)}:
                notice(
                    f"{name}: no attribute is called {listing(sorted(unknown))}, and one that is "
                    "not among the @inputs is left out: check how they are spelled"
                )
            rest = [
                k for k, title in enumerate(sheet.names) if given and title.lower() not in given
            ]
            named = [k for k, title in enumerate(sheet.names) if title.lower() in wanted]
            sheet.label = named or rest[-1:]
            sheet.ignored = [k for k in rest if k not in sheet.label]
            return sheet
        if word in ("@output", "@outputs"):
            outputs = [_unquoted(value) for value in _values(line[len(word) :])]
        elif word in ("@input", "@inputs"):
            inputs = [_unquoted(value) for value in _values(line[len(word) :])]
        elif found := _ATTRIBUTE.match(line):
            kind = found[2].lower()
            values = ["0"]
            if kind.startswith("{"):
                values = [
                    _unquoted(level)
                    for level in _values(",".join(_values(found[2][1:])).rpartition("}")[0])
                ]
                declared[len(sheet.names)] = values
                sheet.kinds[len(sheet.names)] = "levels"
            elif kind.startswith(("numeric", "real", "integer")):
                sheet.kinds[len(sheet.names)] = "number"
            elif kind.startswith("string"):
                sheet.kinds[len(sheet.names)] = "words"
            elif kind.startswith("date"):
                pattern = _unquoted(_values(found[2][4:])[0] if "%" in kind else found[2][4:])
                sheet.kinds[len(sheet.names)] = "date"
                sheet.dates[len(sheet.names)] = dates.from_java(pattern) or dates.ISO
            else:
                raise InputError(f"{name}, line {number}: the type {kind[:40]!r} cannot be used")
            defaults.append(values[0])
            sheet.names.append(_unquoted(found[1]))
        elif word != "@relation":
            raise InputError(f"{name}, line {number}: expected @attribute, not {line[:40]!r}")
    raise InputError(f"{name} has no @data line: check that the file is complete")


def _row(line: str, defaults: list[str], name: str, number: int) -> list[str]:
    line = ",".join(_values(line)).strip() if "%" in line else line
    if not (line.startswith("{") and line.endswith("}")):
        row = _values(line)
        row = _WORD.findall(line) if len(row) == 1 < len(defaults) else row
        if len(row) == len(defaults) + 1 and row[-1].strip().startswith("{"):
            raise InputError(f"{name}, line {number}: row weights cannot be used: remove them")
        if len(row) != len(defaults):
            raise ragged(name, number, row, len(defaults))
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
