"""`read_data`: from any supported file to features and labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data import cells, identifiers, kinds
from fbeta.data.kinds import Typed
from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.io import arff, arrow, delimited, dialect, excel, libsvm, targets
from fbeta.io.columns import Columns, Roles, assign
from fbeta.io.files import Paths, ReadBudget, decoded, files_of, name_of
from fbeta.io.reading import Data, Reading, Sheet, joined, kept, with_own_names
from fbeta.runtime import notices
from fbeta.runtime.checks import listing, one_of
from fbeta.runtime.notices import notice

FORMATS = ("csv", "libsvm", "arff", "parquet", "feather", "excel")


def read_data(
    path: Paths,
    *,
    label: Columns = "auto",
    ignore: Columns = None,
    categorical: Columns = None,
    numeric: Columns = None,
    group: str | int | None = None,
    carry: Columns = None,
    like: Layout | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    index_base: int | None = None,
    sparse: bool | None = None,
    date_format: str | None = None,
    text: Columns = None,
    time: str | int | None = None,
    weight: str | int | None = None,
    sheet: str | None = None,
    unlabelled: str | None = None,
    every_row: bool = False,
) -> Data:
    """Read delimited text, Parquet, Feather, Excel, LIBSVM or ARFF, compressed or not.

    ``path`` may be "-" for standard input, or a folder or list of one table's parts.
    A column is given by its name, or by its position counted from 1.

    Parameters
    ----------
    label : column, list of columns, "auto" or None
        None reads no labels. Otherwise rows without one are skipped, with a notice.
    ignore, carry : column or list of columns
        To leave out; to return as text too.
    categorical, numeric, text : column or list of columns
        To use as that kind of feature, whatever they look like.
    group, weight : column
        It becomes ``groups`` or ``weights``, and is no feature.
    time : column
        Its dates or numbers become ``times``. It stays a feature, unless it is ignored.
    like : Layout, optional
        A model's ``layout_``, to read the file as its training file was read.
    format, delimiter, decimal, header, encoding, index_base, sparse, date_format, sheet, unlabelled
        Each overrides a guess: see docs/formats.md.
    every_row : bool
        Take no row below the header for a note or a total.

    Returns
    -------
    Data
    """
    one_of("format", format, (*FORMATS, None))
    one_of("decimal", decimal, (".", ",", None))
    if date_format is not None and "%" not in str(date_format):
        raise InputError(f"date_format is written like %d/%m/%Y, not {date_format!r}")
    if index_base not in (0, 1, None):
        raise InputError(f"index_base must be 0 or 1, not {index_base!r}")
    name = name_of(path)
    reading = Reading(
        name, ReadBudget(name), like, date_format, encoding, unlabelled, header, sheet, every_row
    )

    def opened(file: str) -> Sheet | str:
        """A table, or LIBSVM's text."""
        raw, own = reading.budget.read(file), replace(reading, name=name_of(file))
        starts = arrow.STARTS | excel.STARTS
        kind = next((kind for start, kind in starts.items() if raw.startswith(start)), format)
        if kind in arrow.STARTS.values():
            return arrow.open_sheet(raw, own, str(kind))
        if kind == "excel":
            return excel.open_sheet(raw, own)
        content = decoded(raw, own.name, encoding, reading.before.encoding)
        kind = kind or ("csv" if delimiter else _guess_format(content, like))
        if kind == "csv":
            return delimited.open_sheet(content, own, delimiter)
        return arff.open_sheet(content, own.name) if kind == "arff" else content

    with notices.warned(stacklevel=2):
        found: Any = (
            arrow.sheets(path, reading)
            if arrow.is_parquet(path)
            else ((opened(file), name_of(file)) for file in files_of(path))
        )
        parts, names = zip(*found, strict=True)
        chosen = {"ignore": ignore, "categorical": categorical, "numeric": numeric, "text": text}
        chosen |= {"group": group, "carry": carry, "time": time, "weight": weight}
        if all(isinstance(part, Sheet) for part in parts):
            table = joined(
                [with_own_names(*pair, like) for pair in zip(parts, names, strict=True)], names
            )
            return _read_table(
                table, reading, assign(table, reading, chosen | {"label": label}), decimal
            )
        if any(isinstance(part, Sheet) for part in parts):
            raise InputError(f"of {reading.name}, only some are LIBSVM files: give one kind")
        if any(chosen.values()) or label not in ("auto", None, 1, "1", "first", ["1"], ["first"]):
            raise InputError(f"{reading.name} is a LIBSVM file, whose columns cannot be chosen")
        content = "\n".join(part.rstrip("\n") for part in parts) if len(parts) > 1 else parts[0]
        return libsvm.read(content, reading, label is not None, index_base, sparse)


def _guess_format(content: str, like: Layout | None) -> str:
    if arff.recognises(content):
        return "arff"
    return "libsvm" if libsvm.recognises(content, like) else "csv"


def _read_table(sheet: Sheet, reading: Reading, roles: Roles, decimal: str | None) -> Data:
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
        targets.require_unambiguous_label(columns[first], columns[last], ends, reading.name)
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
        y, spelled = targets.parse_labels(columns[roles.labels[0]], decimal, exact)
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
