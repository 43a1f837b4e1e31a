"""Deciding which columns of a table are the features, the labels, the group and so on."""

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
    """Return the indices of the wanted columns. A string is tried as a name, then as a position."""
    if wanted is None:
        return []
    if not isinstance(wanted, str | int):
        return list(dict.fromkeys(k for column in wanted for k in find(column, names, file, named)))
    text = str(wanted).strip()
    for normalise in (str, cells.key) if isinstance(wanted, str) else ():
        key = normalise(text)
        if found := [k for k, name in enumerate(names) if normalise(name) == key]:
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


def require_one(role: str, indices: list[int]) -> list[int]:
    if len(indices) > 1:
        raise InputError(f"the {role} must be one column: name one, or combine them in the file")
    return indices


@dataclass(frozen=True)
class Roles:
    """The indices of the columns in each role. ``kinds`` has those whose kind is already known."""

    features: list[int]
    kinds: dict[int, str]
    labels: list[int]
    group: int | None
    carried: dict[str, int]
    time: list[int]
    weight: list[int]
    #: When no labels are read and columns are matched by position, the one that should hold them.
    presumed_label: list[int]
    #: The first column, which could be the label too if the last was chosen only for being last.
    rival: list[int]

    @property
    def used(self) -> set[int]:
        used = {*self.features, *self.labels, *self.carried.values(), *self.time, *self.weight}
        return used if self.group is None else used | {self.group}


def assign(sheet: Sheet, reading: Reading, chosen: Mapping[str, Columns]) -> Roles:
    """Give each column its role. ``chosen`` has the arguments of `read_data` that name columns.

    If the file is read for a model, the sheet's columns get the model's names.
    """
    like, file, label = reading.like, reading.name, chosen["label"]

    def indices(role: str) -> list[int]:
        return find(chosen.get(role), sheet.names, file, sheet.named)

    ignored = indices("ignore")
    group, time, weight = (require_one(role, indices(role)) for role in ("group", "time", "weight"))
    carried = {sheet.names[k]: k for k in indices("carry")}
    labels = [] if label == "auto" else indices("label")
    stated = dict.fromkeys(indices("numeric"), "number")
    stated |= dict.fromkeys(indices("categorical"), "levels")
    stated |= dict.fromkeys(indices("text"), "text")
    by_position = like and not (sheet.named and like.named)
    if like and by_position and labels and not like.origin.columns:
        # The model was fitted on an array, so its names cover only the features.
        others = [name for k, name in enumerate(sheet.names) if k not in labels]
        renamed = iter(_model_names(replace(sheet, names=others), like, file))
        sheet.names = [
            f"label {k}" if k in labels else next(renamed) for k in range(len(sheet.names))
        ]
    elif like:
        sheet.names = _model_names(sheet, like, file)

    names = sheet.names
    free = [k for k in range(len(names)) if k not in ignored + group + weight]
    free = [k for k in free if k not in sheet.ignored or k in stated or like]
    rival = []
    if label == "auto":
        labels = _default_label(sheet, reading, [k for k in free if stated.get(k) != "text"])
        if not (like or sheet.label or names[labels[0]].lower() in LABEL_NAMES):
            first = [k for k in free if k not in sheet.partition_keys][:1]
            rival = [k for k in first if k not in labels and k not in stated]
    elif sorted(names[k] for k in labels) == sorted(reading.training.label):
        labels = [names.index(name) for name in reading.training.label]

    features, kinds = [k for k in free if k not in labels], sheet.kinds | stated
    if like and like.features:
        known = dict.fromkeys(like.numbers, "number") | dict.fromkeys(like.dates, "date")
        known |= dict.fromkeys(like.categories, "words") | dict.fromkeys(like.exact, "levels")
        kinds = {k: known[names[k]] for k in features if names[k] in known}
        features = list(kinds)
    elif like:
        features = features[: like.width]
        kinds = dict.fromkeys(features, "number")
    if not features:
        raise InputError(f"{file} has no column besides the label: check the delimiter")
    if repeated := [name for name, n in Counter(names[k] for k in features).items() if n > 1]:
        raise InputError(f"{file} has several columns named {listing(repeated)}: rename them")
    presumed = []
    if by_position and label is None:
        expected = reading.training.label or ("label",)
        presumed = [k for k, name in enumerate(names) if (name,) == expected]
    first_group = group[0] if group else None
    return Roles(features, kinds, labels, first_group, carried, time, weight, presumed, rival)


def _default_label(sheet: Sheet, reading: Reading, free: list[int]) -> list[int]:
    """Take training's label, else the declared one, else one named like a label, else the last."""
    names, like, file = sheet.names, reading.like, reading.name
    remedy = "add one, or to label its rows use predict"
    if wanted := reading.training.label:
        if not set(map(cells.key, wanted)) <= set(map(cells.key, names)):
            raise InputError(f"{file} has no label column {listing(wanted)}: {remedy}")
        return find(wanted, names, file, sheet.named)
    if like and like.features:
        free = [k for k in free if names[k] not in like.features]
    elif like:
        free = free[like.width :]
    if not free:
        raise InputError(f"{file} has no label column: {remedy}")
    named = [k for k in free if names[k].lower() in LABEL_NAMES]
    if sheet.label or len(named) != 1 or named == free[-1:]:
        return sheet.label or free[-1:]
    notice(f"the label is taken from column {names[named[0]]!r}, for its name; --label overrides")
    return named


def _model_names(sheet: Sheet, like: Layout, file: str) -> list[str]:
    """Return the model's name for each column: by name if both have a header, else by position."""
    if not (sheet.named and like.named):
        if (names := like.by_place(len(sheet.names))) is None:
            raise InputError(
                f"{file} ({sheet.description}) has {len(sheet.names)} column(s), to be matched by "
                f"position: the model needs its {like.width} features, with or without the label"
            )
        return names
    exact = {*like.origin.columns, *like.features}
    unmatched = {cells.key(name): name for name in exact.difference(sheet.names)}
    names = [k if k in exact else unmatched.get(cells.key(k), k) for k in sheet.names]
    used = like.numbers | like.categories
    if missing := [name for name in like.features if name in used and name not in names]:
        raise InputError(f"{file} lacks the column(s) {listing(missing)}, which the model needs")
    return names
