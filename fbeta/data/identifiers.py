"""Columns that identify rather than measure: row ids, numeric codes, and people."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from fbeta.data import words
from fbeta.data.association import SIGNIFICANT, deviations, level_codes, tells_apart, tells_by_size
from fbeta.runtime.arrays import Array

#: A column with fewer distinct values is an ordinary category, whose levels will all come again.
MANY_LEVELS = 20

ID_NAME = re.compile(r"(?i:|id|unnamed: \d+|.*[ _.-]id|id[ _.-].*)|.*[a-z](ID|Id)")
_SERIAL_NAME = re.compile(
    r"(?i:index|row|.*[ _.-](number|num|no|nr|key)\.?|.*#)|.*[a-z](Number|No|Nr|Key)"
)
RANK_NAME = re.compile("(?i)rank|position|placing")
# These match a name in lower case, without separators.
_ROLE = (
    "(applicant|borrower|buyer|cardholder|client|cust|customer|donor|employee|household|member"
    "|participant|passenger|patient|person|policyholder|respondent|student|subscriber|user)"
)
_PERSON = re.compile(f"{_ROLE}|name|(tele)?phone|email")
_PERSONAL_KEY = re.compile(
    f".*({_ROLE}(s?(id|uuid|no|nr|nbr|num|number|key|code|name|email|phone))"
    "|(full|first|last|sur|fore|given|family|middle|maiden|nick|contact|owner)name"
    "|emailaddress|(phone|mobile|passport|socialsecurity|nhs|medicalrecord)(no|nr|num|number)"
    "|(subject|national|tax)id)|ssn|mrn|passport"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")


def _is_whole(present: Array) -> bool:
    return not (np.any(present[:50] % 1) or np.any(present % 1))


def _rarer_side(classes: Array) -> Array:
    return classes != np.bincount(classes).argmax()


def is_row_id(name: str, present: Array, classes: Array) -> bool:
    """Whether whole numbers merely number the rows. ``classes`` are those of the ``present``."""
    if not _is_whole(present) or (different := len(np.unique(present))) <= 4:
        return False
    # Measurements in so narrow a range would have coincided at least ten times.
    dense = different == len(present) >= 50 and different**2 > 20 * (np.ptp(present) + 1)
    least = 0.5 if ID_NAME.fullmatch(name) else 0.95 if _SERIAL_NAME.fullmatch(name) else 1
    if not (dense or different > least * len(present)):
        return False
    order = np.argsort(present)
    # The ids of a sorted file tell the classes apart too, but follow the rows or the labels.
    follows_rows = abs(np.sign(np.diff(order)).mean()) > 0.5
    follows_labels = np.count_nonzero(np.diff(classes[order])) <= classes.max()
    if follows_rows or follows_labels or (dense and ID_NAME.fullmatch(name)):
        return not RANK_NAME.search(name)
    return not tells_apart(np.arange(len(order)) * 10 // len(order), classes[order])


def is_code(present: Array, classes: Array) -> bool:
    """Whether the labels go with each of many whole numbers, but not with their size."""
    if not _is_whole(present) or (codes := level_codes(present)).max() < MANY_LEVELS:
        return False
    if np.bincount(codes).max() > len(codes) / 5:  # Counts have a common value, and ids do not.
        return False
    positive = _rarer_side(classes)
    # Each level's chi-squared has a mean of 1 by chance. The cap keeps a few from deciding.
    squares = np.minimum(deviations(codes, positive) ** 2 / (positive.var() or 1), 6)
    strong = squares.mean() > 1 + max(1, 2 * SIGNIFICANT / len(squares) ** 0.5)
    return bool(strong and not tells_by_size(codes, positive, SIGNIFICANT - 1))


def is_person(name: str, values: Array, classes: Array) -> bool:
    """Whether a column's name, or its e-mail addresses, show that it identifies people."""
    plain = re.sub(r"[\W_]", "", name).lower()
    # A bare word such as "student" or "email" may also head a flag or a short list of types.
    fewest = 3 if _PERSONAL_KEY.fullmatch(plain) else 5 if _PERSON.fullmatch(plain) else None
    if values.dtype.kind == "O":
        levels = sorted(set(values.tolist()) - {""})
        some = levels[:: 1 + len(levels) // 50]
        if 2 * sum(bool(_EMAIL.fullmatch(cell)) for cell in some) > len(some):
            return True
        return fewest is not None and len(levels) >= fewest and not words.is_prose(levels)
    if fewest is None or not _is_whole(values[known := ~np.isnan(values)]) or not known.any():
        return False
    codes = level_codes(values[known])
    return codes.max() + 1 >= fewest and not tells_by_size(codes, _rarer_side(classes[known]))


def groups_by(values: Array) -> Array:
    """A group number for each row, by its id. A row without an id is a group of its own.

    So is a row with a placeholder such as "GUEST", which is far commoner than any real id.
    """
    codes = np.unique(values, return_inverse=True)[1]
    nobody = values == "" if values.dtype.kind == "O" else np.isnan(values)
    sizes = np.bincount(codes, ~nobody)
    if len(sizes) > 2 and sizes.max() > max(len(codes) / 5, 5 * np.sort(sizes)[-3]):
        nobody |= codes == sizes.argmax()
    return np.where(nobody, len(codes) + np.arange(len(codes)), codes)


def recurs(counts: Collection[Any]) -> bool:
    """Whether text with these counts of its values is categories, and not ids or names."""
    total = sum(counts)
    again = sum(count for count in counts if count > 1)
    return len(counts) <= 4 or 4 * again >= total or max(counts) >= max(5, total / 20)
