"""Columns that identify rather than measure: row ids, numeric codes, and people."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fbeta.data import words
from fbeta.runtime.arrays import Array
from fbeta.selection.units import spread_between

#: A column with fewer distinct values is an ordinary category, whose levels will all come again.
MIN_ID_LEVELS = 20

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
    if not _is_whole(present) or (codes := level_codes(present)).max() < MIN_ID_LEVELS:
        return False
    if np.bincount(codes).max() > len(codes) / 5:  # Counts have a common value, and ids do not.
        return False
    positive = _rarer_side(classes)
    # Each level's chi-squared has a mean of 1 by chance. The cap keeps a few from deciding.
    squares = np.minimum(deviations(codes, positive) ** 2 / (positive.var() or 1), 6)
    strong = squares.mean() > 1 + max(1, 2 * SIGNIFICANT / len(squares) ** 0.5)
    return bool(strong and not depends_on_size(codes, positive, SIGNIFICANT - 1))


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
    return codes.max() + 1 >= fewest and not depends_on_size(codes, _rarer_side(classes[known]))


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


#: A statistic counts as significant if it lies this many standard errors above chance.
SIGNIFICANT = 3.0


def level_codes(values: Array) -> Array:
    """Number the distinct values: numbers by their size, and strings as they first appear."""
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)[1]
    places = {level: k for k, level in enumerate(dict.fromkeys(values.tolist()))}
    return np.fromiter(map(places.__getitem__, values.tolist()), int, len(values))


def tells_apart(codes: Array, classes: Array) -> bool:
    """Whether the classes depend on the codes, by Pearson's chi-squared test at the 0.1% level."""
    rows, columns = level_codes(codes), level_codes(classes)
    seen = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1))
    np.add.at(seen, (rows, columns), 1)
    if min(seen.shape) < 2:
        return False
    expected = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
    dof = (seen.shape[0] - 1) * (seen.shape[1] - 1)
    return bool(chdtrc(dof, ((seen - expected) ** 2 / expected).sum()) < 1e-3)


def agreement_within(codes: Array, values: Array) -> float:
    """By how many standard errors the values agree within groups more than chance explains."""
    ratio, count = spread_between(codes, values, np.ones(len(codes)))
    return float((ratio - 1) * np.sqrt((count - 1) / 2 / max(1 - count / len(codes), 0.01)))


def deviations(codes: Array, positive: Array) -> Array:
    """Each level's positives less those expected, over the root of its number of rows."""
    return np.bincount(codes, positive - positive.mean()) / np.sqrt(np.bincount(codes))


def depends_on_size(codes: Array, positive: Array, least: float = SIGNIFICANT) -> bool:
    """Whether the share of positives has a trend or a smooth shape over the ordered levels.

    A measurement has one, whereas the levels of an id differ from each other at random. The
    evidence must reach ``least`` standard errors.
    """
    sizes, found = np.bincount(codes), deviations(codes, positive)
    if (total := found @ found) < 1e-9:
        return False
    trend = (np.cumsum(sizes) - sizes / 2 - len(codes) / 2) * np.sqrt(sizes)
    explained = (trend @ found) ** 2 / (trend @ trend)
    # A trend may go either way, so its test asks for one more standard error.
    has_trend = explained * (len(sizes) - 2) > (least + 1) ** 2 * (total - explained)
    return bool(has_trend or found[1:] @ found[:-1] * len(sizes) ** 0.5 > least * total)
