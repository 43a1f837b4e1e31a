"""Parsing a file's labels, and checking that they are unambiguous classes."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.data.labels import MAX_CLASSES
from fbeta.errors import InputError, LimitError
from fbeta.io.reading import Reading
from fbeta.runtime.arrays import FEW_ROWS, Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import conventional, is_near_balance

LABEL_NAMES = ("label", "class", "target")
FLAGS = {"1": 1, "true": 1, "yes": 1, "y": 1, "t": 1, "positive": 1, "pos": 1}
FLAGS |= {"0": 0, "-1": 0, "false": 0, "no": 0, "n": 0, "f": 0, "negative": 0, "neg": 0}
#: Spellings of a missing value that could also be a class's name.
_MISSING_OR_CLASS = {"na", "n/a", "nan", "null", "nat"}


def has_label(
    column: Sequence[str], classes: Collection[str] | None, unlabelled: str | None
) -> Array:
    """Return a mask of the cells that hold a label.

    A cell such as NA does only if it is among the keys in ``classes``, or if that is None.
    """
    missing = {"", (unlabelled or "").strip().lower()}
    missing |= set() if classes is None else cells.MISSING.difference(classes)
    return cells.each(lambda cell: cell.strip().lower() not in missing, column, bool)


def labelled_rows(
    columns: Sequence[Sequence[str]], lines: Sequence[int], reading: Reading, declared: bool = False
) -> Array:
    """Return a mask of the rows that have every label, and give a notice of the others."""
    mask, name = np.ones(len(lines), dtype=bool), reading.name
    classes = reading.like.classes if reading.like else ()
    if len(columns) == 1 and not (declared or reading.like):
        require_unambiguous_missing(Counter(columns[0]), reading.unlabelled, name)
    for column in columns:
        mask &= has_label(column, None if declared else classes, reading.unlabelled)
    if not mask.any():
        problem = "no row with a label: check --label" if len(lines) else "no rows of data"
        raise InputError(f"{name} has {problem}")
    if skipped := [lines[row] for row in np.flatnonzero(~mask).tolist()]:
        where = listing(skipped, 5)
        notice(f"{name}: skipped {len(skipped)} row(s) without a label, on line(s) {where}")
    return mask


def require_unambiguous_missing(column: Counter[str], missing: str | None, name: str) -> None:
    """Among classes that are words, ask what a label such as NA means if many rows have it."""
    counts = Counter[str]()
    for cell, count in column.items():
        counts[cells.label_key(cell)] += count
    classes = {key: count for key, count in counts.items() if key not in cells.MISSING}
    if all(cells.number(key) is not None for key in classes):
        return
    for key in sorted(_MISSING_OR_CLASS.intersection(counts) - {cells.label_key(missing)}):
        if counts[key] >= max(3, min(*classes.values(), column.total() / 20)):
            cell = next(cell.strip() for cell in column if cells.label_key(cell) == key)
            raise InputError(
                f"{name}: {counts[key]:,} rows have the label {cell!r}. If it is a class, name "
                f"its column with --categorical; if they have no label, give --unlabelled {cell}"
            )


def require_unambiguous_label(
    first: Sequence[Any], last: Sequence[Any], names: Sequence[str], file: str
) -> None:
    """Ask which end of a table is the label, if the first column has just two values too."""

    def count(column: Sequence[Any]) -> int:
        return len({*map(cells.label_key, set(column[:: 1 + len(column) // 5000]))} - cells.MISSING)

    if len(last) >= FEW_ROWS and count(first) == 2 <= count(last) <= max(5, len(last) / 4):
        raise InputError(
            f"{file}: the label could be the first column, {names[0]!r}, or the last, "
            f"{names[1]!r}: name it with --label"
        )


def require_known_positive(found: Sequence[Any], counts: Array, name: str) -> None:
    """Ask for the class to find, if neither the labels nor their counts tell."""
    if is_near_balance(counts) and conventional(found) is None:
        raise InputError(
            f"{name}: {found[0]!r} and {found[1]!r} are about equally common, so either could be "
            "the class to find: name it with --positive"
        )


def parse_labels(
    column: Sequence[str], decimal: str, declared: bool = False
) -> tuple[Array, list[str]]:
    """Return the labels, as integers if they all are, and the usual spelling of each class."""
    keys = {cell: cells.label_key(cell, decimal) for cell in set(column)}
    if declared and len(set(keys.values())) < len({cell.strip() for cell in keys}):
        keys = {cell: repr(cell.strip()) for cell in keys}
    spelled = {k: cells.unquoted(v) for k, v in cells.spellings(column, keys.__getitem__).items()}
    whole = all(key.removeprefix("-").isdecimal() and len(key) < 16 for key in keys.values())
    values = {cell: int(keys[cell]) for cell in keys} if whole else spelled
    return cells.each(values.get, column, int if whole else object), sorted(set(spelled.values()))


def parse_flags(columns: Sequence[Sequence[str]], lines: Sequence[int], name: str) -> Array:
    """Convert several columns of yes and no to a 0/1 matrix."""
    out = np.empty((len(lines), len(columns)), dtype=int)
    for index, column in enumerate(columns):
        out[:, index] = cells.each(lambda cell: FLAGS.get(cells.label_key(cell), -1), column, int)
        if out[row := int(out[:, index].argmin()), index] < 0:
            raise InputError(
                f"{name}, line {lines[row]}: {column[row][:40]!r} is not 0, 1, yes or no, "
                "as each of several label columns must be"
            )
    return out


def parse_lists(column: Sequence[str], known: Sequence[str] | None) -> tuple[Array, list[str]]:
    """Convert LIBSVM's lists such as "1,3" to a 0/1 matrix, and return each column's label too."""
    rows = [{cells.key(label) for label in cell.split(",") if label} for cell in column]
    names = list(known or sorted(set().union(*rows), key=lambda key: (len(key), key)))
    if len(names) > MAX_CLASSES:
        raise LimitError(f"there are {len(names):,} labels: keep at most {MAX_CLASSES:,}")
    return np.array([[label in row for label in names] for row in rows], dtype=int), names


def match_labels(y: Array, classes: Array) -> Array:
    """Replace a file's labels by the model's ``classes``, where they differ only in spelling."""
    if y.ndim == 2:
        return y
    known = {cells.label_key(label): label for label in classes.tolist()}
    exact = {cells.key(label): label for label in classes.tolist()}
    same = set(classes.tolist())

    def label(k: Any) -> Any:
        return k if k in same else exact.get(cells.key(k), known.get(cells.label_key(k), k))

    return cells.each(label, y.tolist())


def named_label(found: Sequence[Any], text: str, name: str) -> Any:
    """Return the label among ``found`` that the user's ``text`` names."""
    known = {cells.label_key(label): label for label in found}
    if cells.label_key(text) not in known:
        raise InputError(f"{name} has no label {text!r}: it has {listing(found, 20)}")
    return known[cells.label_key(text)]


def require_classes(X: Any, y: Array, positive: str | None, name: str) -> Any:
    """Check that y holds classes, and return the label that the text ``positive`` names."""
    classes, counts = np.unique(y, return_counts=True)
    if len(found := classes.tolist()) < 2:
        raise InputError(
            f"{name}: every row has the label {found[0]!r}; training needs two classes"
        )
    if joined := [label for label in found if ";" in str(label)]:
        notice(
            f"{name}: {min(joined)!r} is taken as one class. For several labels a row, give each "
            "a yes/no column of its own, and repeat --label"
        )
    if positive is not None and y.ndim == 2:
        raise InputError("--positive is for one label column: drop it, or give one --label")
    if positive is not None:
        return named_label(found, positive, name)
    if y.ndim == 1:
        require_known_positive(found, counts, name)
    fractions = any((cells.number(str(label)) or 0) % 1 > 0 for label in found)
    if len(found) > 2 and (fractions or len(found) > max(5, len(y) / 4)):
        column = "".join(f" {title!r}" for title in X.origin.label)
        raise InputError(
            f"{name}: the label column{column} has {len(found):,} different values, such as "
            f"{listing(found, 3)}: name a column of classes with --label"
        )
    return positive


def warn_if_unlike_labels(X: Any, y: Array, name: str) -> None:
    """Say that the last column was only guessed to be the label, if it does not look like one."""
    label = "".join(X.origin.label[:1])
    if y.ndim == 2 or not label or label.lower() in LABEL_NAMES:
        return
    counts = np.unique(y, return_counts=True)[1]
    if len(counts) > 5 or counts.min() <= max(5, len(y) / 200):
        notice(
            f"{name}: guessed that the label is column {label!r}, which has {len(counts)} classes, "
            f"the rarest with {counts.min()} row(s): if it is not, use --label"
        )
