"""From a sheet's cells to typed columns, labels and groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data import cells, identifiers, kinds
from fbeta.data.kinds import Typed
from fbeta.errors import InputError
from fbeta.io import dialect, targets
from fbeta.io.columns import Roles
from fbeta.io.reading import Data, Reading
from fbeta.io.sheet import Sheet, kept
from fbeta.runtime import notices
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice


def read(sheet: Sheet, reading: Reading, roles: Roles, decimal: str | None) -> Data:
    maybe_numbers = {k for k in roles.features if roles.kinds.get(k, "number") == "number"}
    maybe_numbers -= set(roles.carried.values())
    same_kind = reading.before.delimiter == sheet.delimiter
    inherited = reading.before.decimal if same_kind else None
    if "," in (decimal, inherited):
        maybe_numbers &= set(sheet.decimals)  # The fast parser knows only the point.
    columns, lines = sheet.read(set(range(len(sheet.names))) - maybe_numbers)
    for k in roles.used.intersection(sheet.faults):
        raise InputError(f"{reading.name}: column {sheet.names[k]!r} {sheet.faults[k]}")
    for first, last in zip(roles.rival, roles.labels, strict=False) if columns else ():
        ends = [sheet.names[first], sheet.names[last]]
        targets.require_one_candidate(columns[first], columns[last], ends, reading.name)
    exact = all(roles.kinds.get(k) == "levels" for k in roles.labels)
    keep = reading.labelled([columns[k] for k in roles.labels if columns], lines, exact)
    columns, lines = kept(columns, lines, keep)
    for k in roles.presumed:
        _require_labels(columns[k], k, reading)
    typed, decimal = _features(sheet, reading, roles, columns, lines, decimal, inherited)
    for k in [] if reading.like else list(typed):
        if len(typed) > 1 and k not in roles.kinds and _counts_rows(sheet.names[k], typed[k]):
            notice(
                f"column {sheet.names[k]!r} numbers the rows, so it is left out; --numeric "
                "keeps it",
                "row numbers",
                sheet.names[k],
            )
            del typed[k]
    y, groups = None, None
    spelled = names = [sheet.names[k] for k in roles.labels]
    if len(names) == 1:
        y, spelled = targets.single(columns[roles.labels[0]], decimal, exact)
    elif names:
        y = targets.flags([columns[k] for k in roles.labels], lines, reading.name)
    if roles.group is not None:
        spelling = cells.spellings(columns[roles.group])
        groups = cells.as_text([spelling[cell] for cell in columns[roles.group]])
        if (absent := groups == "").any():
            raise InputError(f"{reading.name}, line {lines[absent.argmax()]}: fill in its group")
    declared = [] if reading.like else [k for k in typed if roles.kinds.get(k, "words") != "words"]
    X = kinds.table_of(
        [sheet.names[k] for k in typed],
        list(typed.values()),
        named=sheet.named,
        origin=reading.origin(
            tuple(spelled),
            tuple(sheet.names),
            tuple(names),
            sheet.delimiter,
            decimal,
            encoding=reading.encoding,
            sheet=sheet.title,
        ),
        declared=frozenset(sheet.names[k] for k in declared),
        texts=frozenset(sheet.names[k] for k in typed if roles.kinds.get(k) == "text"),
    )
    carried = {name: columns[k] for name, k in roles.carried.items()}

    def complete(places: list[int], needs: str) -> Typed | None:
        if not places:
            return None
        only = replace(roles, features=places)
        with notices.collected():
            found, _ = _features(sheet, reading, only, columns, lines, decimal, inherited)
        column = found[places[0]]
        if column.values.dtype.kind != "f" or np.isnan(column.values).any():
            raise InputError(f"{reading.name}: {needs.format(repr(sheet.names[places[0]]))}")
        return column

    times = complete(
        roles.time,
        "the time, column {}, needs a date or a number in every row: fill it in, or give "
        "--date-format",
    )
    weights = complete(
        roles.weight, "the weight, column {}, needs a number in every row: fill it in"
    )
    return Data(
        X,
        y,
        groups,
        sheet.description,
        lines,
        carried,
        times=times.values if times else None,
        weights=weights.values if weights else None,
        dated=bool(times and times.date_format),
        types={name: sheet.types[k] for name, k in roles.carried.items() if k in sheet.types},
    )


def _require_labels(column: list[str], place: int, reading: Reading) -> None:
    """Refuse a file whose extra column is not the label: its features would all be shifted."""
    present = {cells.label_key(cell) for cell in set(column)} - cells.MISSING
    if reading.like and present and 2 * len(present & reading.like.classes) < len(present):
        raise InputError(
            f"{reading.name}: columns are matched by position, so column {place + 1} should be the "
            f"label, but it holds {listing(sorted(present), 3)}: give only the model's features"
        )


def _features(
    sheet: Sheet,
    reading: Reading,
    roles: Roles,
    columns: list[Any],
    lines: Sequence[int],
    decimal: str | None,
    inherited: str | None,
) -> tuple[dict[int, Typed], str]:
    """The typed features by place, and the file's decimal mark."""

    def where(row: int) -> str:
        return f"{reading.name}, line {lines[row]}"

    coded = {k: cells.coded(columns[k]) for k in roles.features if isinstance(columns[k], list)}
    marks = {
        k: decimal or cells.decimal_mark(coded[k][0]) if k in coded else "."
        for k in roles.features
        if roles.kinds.get(k, "number") == "number" and k not in sheet.decimals
    }
    usual = next(filter(None, marks.values()), None)
    typed, stored = {}, reading.like.dates if reading.like else {}
    for k in roles.features:
        name, kind = sheet.names[k], roles.kinds.get(k)
        format = sheet.dates.get(k) or reading.date_format or stored.get(name)
        if k not in coded:
            typed[k] = kinds.of_numbers(columns[k], name, kind, format)
            continue
        distinct, places = coded[k]
        for cell in distinct if k in marks and not usual else ():
            as_in_training = inherited and (inherited in cell or not sheet.delimiter)
            if not as_in_training and dialect.is_ambiguous(cell, sheet.delimiter):
                raise InputError(
                    f"{where(columns[k].index(cell))}, column {name!r}: {cell.strip()!r} is "
                    "ambiguous, since its mark may separate thousands or decimals: give "
                    "--decimal . or --decimal ,"
                )
        mark = sheet.decimals.get(k) or marks.get(k) or usual or inherited or "."
        distinct = [cell.strip() for cell in distinct] if kind == "levels" else distinct
        typed[k] = kinds.typed(distinct, places, name, kind, mark, format, where)
    return typed, usual or inherited or "."


def _counts_rows(name: str, column: Typed) -> bool:
    """Whether a column goes up by one from row to row, and is not said to be a rank."""
    if column.values.dtype.kind != "f" or column.symbol or identifiers.RANK_NAME.search(name):
        return False
    values = column.values
    return len(values) >= 10 and values[1] - values[0] == 1 and bool((np.diff(values) == 1).all())
