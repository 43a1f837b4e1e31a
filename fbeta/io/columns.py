"""Which column of a sheet is what."""

from collections.abc import Sequence
from typing import TypeAlias

from fbeta import cells
from fbeta.errors import InputError, listing
from fbeta.io.sheet import Sheet
from fbeta.table import Layout

#: A name, a place counted from 1 (or from -1 at the end), "first" or "last"; or several.
Columns: TypeAlias = str | int | Sequence[str | int] | None
_LABEL_NAMES = ("label", "class", "target")


def find(wanted: Columns, sheet: Sheet, file: str) -> list[int]:
    """The places of the columns meant. A name is tried before a number."""
    if wanted is None:
        return []
    if not isinstance(wanted, str | int):
        return list(dict.fromkeys(place for one in wanted for place in find(one, sheet, file)))
    text, names = str(wanted).strip(), sheet.names
    if isinstance(wanted, str):
        for spell in (str, cells.key):
            if found := [k for k, name in enumerate(names) if spell(name) == spell(text)]:
                if len(found) > 1:
                    raise InputError(f"{file} has several columns named {text!r}: rename them")
                return found
    number = {"first": "1", "last": "-1"}.get(text.lower(), text)
    if number.removeprefix("-").isdecimal() and 0 < abs(int(number[:12])) <= len(names):
        return [int(number) - 1 if int(number) > 0 else len(names) + int(number)]
    if "," in text:
        return find(text.split(","), sheet, file)
    known = f"{listing(names, 12)}, or " if sheet.named else ""
    raise InputError(f"{file} has no column {text!r}: use {known}a place from 1 to {len(names)}")


def default_label(sheet: Sheet, taken: set[int]) -> list[int]:
    """What the file declares; else the one column named like a label; else the last."""
    free = [k for k in range(len(sheet.names)) if k not in taken]
    named = [k for k in free if sheet.names[k].lower() in _LABEL_NAMES]
    return sheet.label or (named if len(named) == 1 else free[-1:])


def rename_like(sheet: Sheet, like: Layout, file: str) -> None:
    """Give the columns the model's names: by name where both have them, else by place."""
    everything, label = like.origin.get("columns", ()), like.origin.get("label", ())
    if sheet.named and like.named:
        exact = {*everything, *like.features}
        known = {cells.key(name): name for name in exact.difference(sheet.names)}
        sheet.names = [n if n in exact else known.get(cells.key(n), n) for n in sheet.names]
        used = like.numbers | like.categories
        if missing := [name for name in like.features if name in used and name not in sheet.names]:
            raise InputError(
                f"{file} lacks the column(s) {listing(missing)}, which the model needs"
            )
        return
    features = like.features or tuple(str(k + 1) for k in range(like.width))
    unlabelled = [name for name in everything if name not in label]
    for names in (everything, unlabelled, features, () if everything else (*features, "label")):
        if len(names) == len(sheet.names):
            sheet.names = list(names)
            return
    raise InputError(
        f"{file} has {len(sheet.names)} columns, to be matched by place: the model needs its "
        f"{len(features)} features, or all the columns that it was trained from"
    )
