"""Which column of a sheet is what."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from fbeta.data import cells
from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.io.reading import Reading, Sheet
from fbeta.io.targets import LABEL_NAMES
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice

#: A name, a position counted from 1 (or from -1 at the end), "first" or "last"; or several.
Columns: TypeAlias = str | int | Sequence[str | int] | None


def find(wanted: Columns, names: Sequence[str], file: str, named: bool = True) -> list[int]:
    """The places of the columns meant. A name is tried before a number."""
    if wanted is None:
        return []
    if not isinstance(wanted, str | int):
        return list(
            dict.fromkeys(place for column in wanted for place in find(column, names, file, named))
        )
    text = str(wanted).strip()
    if isinstance(wanted, str):
        for spell in (str, cells.key):
            own = spell(text)
            if found := [k for k, name in enumerate(names) if spell(name) == own]:
                if len(found) > 1:
                    raise InputError(f"{file} has several columns named {text!r}: rename them")
                return found
    number = {"first": "1", "last": "-1"}.get(text.lower(), text)
    if number.removeprefix("-").isdecimal() and 0 < abs(int(number[:12])) <= len(names):
        return [int(number) - 1 if int(number) > 0 else len(names) + int(number)]
    if "," in text:
        return find(text.split(","), names, file, named)
    known = f"{listing(names, 12)}, or " if named else ""
    raise InputError(f"{file} has no column {text!r}: use {known}a position from 1 to {len(names)}")


@dataclass(frozen=True)
class Roles:
    """Places of columns. ``kinds`` has the features whose kind is settled."""

    features: list[int]
    kinds: dict[int, str]
    labels: list[int]
    group: int | None
    carried: dict[str, int]
    #: An unread label column that is only presumed.
    presumed: list[int]
    time: list[int]
    weight: list[int]
    #: The first column, if the last is the label only for its place.
    rival: list[int]

    @property
    def used(self) -> set[int]:
        grouped = [] if self.group is None else [self.group]
        return {
            *self.features,
            *self.labels,
            *grouped,
            *self.carried.values(),
            *self.time,
            *self.weight,
        }


def assign(
    sheet: Sheet,
    reading: Reading,
    chosen: Mapping[str, Columns],
) -> Roles:
    """Settle each column's role. For a model's sake, the sheet's columns may be renamed."""
    like, file = reading.like, reading.name
    label = chosen["label"]

    def places(role: str) -> list[int]:
        return find(chosen.get(role), sheet.names, file, sheet.named)

    ignored, as_text, as_numbers, grouped = map(
        places, ("ignore", "categorical", "numeric", "group")
    )
    as_prose = places("text")
    timed = places("time")[:1]
    weighted = places("weight")[:1]
    carried = {sheet.names[k]: k for k in places("carry")}
    labels = [] if label == "auto" else places("label")
    if like and labels and not (sheet.named and like.named) and not like.origin.columns:
        rest = replace(sheet, names=[n for k, n in enumerate(sheet.names) if k not in labels])
        rename_like(rest, like, file)
        sheet.names = [
            f"label {k}" if k in labels else rest.names.pop(0) for k in range(len(sheet.names))
        ]
    elif like:
        rename_like(sheet, like, file)
    free = [k for k in range(len(sheet.names)) if k not in ignored + grouped + weighted]
    free = [
        k for k in free if k not in sheet.ignored or k in as_text + as_numbers + as_prose or like
    ]
    rival = []
    if label == "auto":
        labels = _default_label(sheet, reading, [k for k in free if k not in as_prose])
        if not (like or sheet.label or sheet.names[labels[0]].lower() in LABEL_NAMES):
            first = [k for k in free if k not in sheet.keys][:1]
            rival = [k for k in first if k not in labels + as_text + as_numbers + as_prose]
    elif sorted(sheet.names[k] for k in labels) == sorted(reading.before.label):
        labels = [sheet.names.index(name) for name in reading.before.label]
    features = [k for k in free if k not in labels]
    kinds = sheet.kinds | dict.fromkeys(as_numbers, "number") | dict.fromkeys(as_text, "levels")
    kinds |= dict.fromkeys(as_prose, "text")
    if like and like.features:
        known = dict.fromkeys(like.numbers, "number") | dict.fromkeys(like.dates, "date")
        known |= dict.fromkeys(like.categories, "words") | dict.fromkeys(like.exact, "levels")
        kinds = {k: known[sheet.names[k]] for k in features if sheet.names[k] in known}
        features = list(kinds)
    elif like:
        features = features[: like.width]
        kinds = dict.fromkeys(features, "number")
    if not features:
        raise InputError(f"{file} has no column besides the label: check the delimiter")
    used = Counter(sheet.names[k] for k in features)
    if twice := [name for name, times in used.items() if times > 1]:
        raise InputError(f"{file} has several columns named {listing(twice)}: rename them")
    presumed = []
    if like and label is None and not (sheet.named and like.named):
        names = reading.before.label or ("label",)
        presumed = [k for k, name in enumerate(sheet.names) if (name,) == names]
    first_group = next(iter(grouped), None)
    return Roles(features, kinds, labels, first_group, carried, presumed, timed, weighted, rival)


def _default_label(sheet: Sheet, reading: Reading, free: list[int]) -> list[int]:
    """As in training; else as the file declares; else the one named like a label; else the last."""
    unlabelled = f"{reading.name} has no label column: add one, or to label its rows use predict"
    if wanted := reading.before.label:
        if not set(map(cells.key, wanted)) <= set(map(cells.key, sheet.names)):
            raise InputError(unlabelled.replace("column:", f"column {listing(wanted)}:"))
        return find(wanted, sheet.names, reading.name, sheet.named)
    if like := reading.like:
        free = (
            [k for k in free if sheet.names[k] not in like.features]
            if like.features
            else free[like.width :]
        )
    if not free:
        raise InputError(unlabelled)
    named = [k for k in free if sheet.names[k].lower() in LABEL_NAMES]
    if sheet.label or len(named) != 1 or named == free[-1:]:
        return sheet.label or free[-1:]
    notice(
        f"the label is taken from column {sheet.names[named[0]]!r}, for its name; --label overrides"
    )
    return named


def rename_like(sheet: Sheet, like: Layout, file: str) -> None:
    """Give the columns the model's names: by name where both have them, else by place."""
    everything = like.origin.columns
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
    if (names := like.by_place(len(sheet.names))) is None:
        raise InputError(
            f"{file} ({sheet.description}) has {len(sheet.names)} column(s), to be matched by "
            f"position: the model needs its {like.width} features, with or without the label"
        )
    sheet.names = names
