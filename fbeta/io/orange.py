"""Orange's .tab files, which have a row of types and a row of roles below the names."""

from fbeta.errors import InputError
from fbeta.io.sheet import Cells, Sheet

_KINDS = {"c": "number", "continuous": "number", "s": "words", "string": "words", "text": "words"}
_KINDS |= {"d": "levels", "discrete": "levels", "t": "date", "time": "date"}
_LABEL, _UNUSED = {"c", "class"}, {"m", "meta", "i", "ignore", "w", "weight"}


def take_declarations(lines: list[str], mark: str) -> tuple[list[str], list[str]] | None:
    """The types and roles, if the lines have them. Their lines are then emptied."""
    types, roles = ([cell.strip() for cell in line.split(mark)] for line in [*lines, "", ""][1:3])
    flags = {word for cell in roles for word in cell.split() if "=" not in word}
    # A discrete column may list its values in place of a type.
    typed = all(cell in _KINDS or " " in cell or not cell for cell in types)
    # Rows of single letters may be data, unless a cell is empty.
    spelled = any(len(word) > 1 for word in flags | (set(types) & set(_KINDS)))
    spelled |= bool(flags) and "" in roles and set(types) <= set(_KINDS)
    if not (typed and spelled and flags <= _LABEL | _UNUSED):
        return None
    lines[1:3] = "", ""
    return types, roles


def declare(sheet: Sheet, types: list[str], roles: list[str]) -> Sheet:
    if any(roles[(width := len(sheet.names)) :]):
        raise InputError(f"line 3 gives roles to more than the {width} columns: remove the surplus")
    sheet.kinds = {k: _KINDS.get(cell, "levels") for k, cell in enumerate(types) if cell}
    read = sheet.read

    def without_marks(as_text: set[int]) -> Cells:
        columns, lines = read(as_text)
        for place, column in enumerate(columns):
            if isinstance(column, list):
                columns[place] = ["" if cell == "?" else cell for cell in column]
        return columns, lines

    sheet.read = without_marks
    sheet.label = [k for k, cell in enumerate(roles) if _LABEL.intersection(cell.split())]
    sheet.ignored = [k for k, cell in enumerate(roles) if _UNUSED.intersection(cell.split())]
    return sheet
