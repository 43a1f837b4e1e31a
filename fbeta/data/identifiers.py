"""Recognising columns that identify rather than measure, by their names and by tests on y."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fbeta.data import cells, words
from fbeta.runtime.arrays import Array
from fbeta.selection.units import spread_between

#: A column with fewer distinct values is an ordinary category, not an id.
MIN_ID_LEVELS = 20

ID_NAME = re.compile(r"(?i:|id|unnamed: \d+|.*[ _.-]id|id[ _.-].*)|.*[a-z](ID|Id)")
_SERIAL_NAME = re.compile(
    r"(?i:index|row|.*[ _.-](number|num|no|nr|key)\.?|.*#)|.*[a-z](Number|No|Nr|Key)"
)
RANK_NAME = re.compile("(?i)rank|position|placing")
# The following patterns match a column's name in lower case, without separators.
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
    return not (np.any(present[:50] % 1) or np.any(present % 1))  # Most fail on the first few.


def _is_minority(classes: Array) -> Array:
    return classes != np.bincount(classes).argmax()


def is_row_id(name: str, present: Array, classes: Array) -> bool:
    """Tell whether whole numbers only number the rows. ``present`` excludes missing values."""
    if not _is_whole(present) or (distinct := len(np.unique(present))) <= 4:
        return False
    # In so narrow a range, measurements would have given at least ten ties.
    dense = distinct == len(present) >= 50 and distinct**2 > 20 * (np.ptp(present) + 1)
    min_share = 0.5 if ID_NAME.fullmatch(name) else 0.95 if _SERIAL_NAME.fullmatch(name) else 1
    if not (dense or distinct > min_share * len(present)):
        return False
    order = np.argsort(present)
    # In a sorted file, ids predict the class too, but they follow the row order or the labels.
    follows_rows = abs(np.sign(np.diff(order)).mean()) > 0.5
    follows_labels = np.count_nonzero(np.diff(classes[order])) <= classes.max()
    if follows_rows or follows_labels or (dense and ID_NAME.fullmatch(name)):
        return not RANK_NAME.search(name)
    deciles = np.arange(len(order)) * 10 // len(order)
    return not tells_apart(deciles, classes[order])


def is_code(present: Array, classes: Array) -> bool:
    """Tell whether the labels depend on which whole number a row has, but not on its size."""
    if not _is_whole(present) or (codes := level_codes(present)).max() < MIN_ID_LEVELS:
        return False
    if np.bincount(codes).max() > len(codes) / 5:  # Counts have a common value, and ids do not.
        return False
    positive = _is_minority(classes)
    # By chance, each level's chi-squared has a mean of 1. The cap keeps a few from dominating.
    squares = np.minimum(_residuals(codes, positive) ** 2 / (positive.var() or 1), 6)
    strong = squares.mean() > 1 + max(1, 2 * SIGNIFICANT / len(squares) ** 0.5)
    return bool(strong and not depends_on_size(codes, positive, SIGNIFICANT - 1))


def is_person(name: str, values: Array, classes: Array) -> bool:
    """Tell whether a column's name, or its e-mail addresses, show that it identifies people."""
    plain = re.sub(r"[\W_]", "", name).lower()
    # A bare word such as "student" or "email" may also head a flag or a short list of types.
    min_levels = 3 if _PERSONAL_KEY.fullmatch(plain) else 5 if _PERSON.fullmatch(plain) else None
    if values.dtype.kind == "O":
        levels = sorted(set(values.tolist()) - {""})
        sample = levels[:: 1 + len(levels) // 50]
        if 2 * sum(bool(_EMAIL.fullmatch(cell)) for cell in sample) > len(sample):
            return True
        return min_levels is not None and len(levels) >= min_levels and not words.is_prose(levels)
    known = ~np.isnan(values)
    if min_levels is None or not known.any() or not _is_whole(values[known]):
        return False
    codes = level_codes(values[known])
    return codes.max() + 1 >= min_levels and not depends_on_size(
        codes, _is_minority(classes[known])
    )


def groups_by(values: Array) -> Array:
    """Number the groups of rows that share an id.

    A row without an id is a group of its own. So is a row with a placeholder such as "GUEST", which
    is far commoner than any real id.
    """
    codes = np.unique(values, return_inverse=True)[1]
    anonymous = values == "" if values.dtype.kind == "O" else np.isnan(values)
    sizes = np.bincount(codes, ~anonymous)
    if len(sizes) > 2 and sizes.max() > max(len(codes) / 5, 5 * np.sort(sizes)[-3]):
        anonymous |= codes == sizes.argmax()
    return np.where(anonymous, len(codes) + np.arange(len(codes)), codes)


def recurs(counts: Collection[Any]) -> bool:
    """Tell from the counts of its values whether text is categories, rather than ids or names."""
    total = sum(counts)
    again = sum(count for count in counts if count > 1)
    return len(counts) <= 4 or 4 * again >= total or max(counts) >= max(5, total / 20)


#: A statistic counts as significant if it lies this many standard errors above chance.
SIGNIFICANT = 3.0


def level_codes(values: Array) -> Array:
    """Number the distinct values: numbers by their size, and strings as they first appear."""
    if values.dtype.kind == "O":
        return cells.coded(values.tolist())[1].astype(int)
    return np.unique(values, return_inverse=True)[1]


def tells_apart(codes: Array, classes: Array) -> bool:
    """Test whether the classes depend on the codes, by Pearson's chi-squared at the 0.1% level."""
    rows, columns = level_codes(codes), level_codes(classes)
    observed = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1))
    np.add.at(observed, (rows, columns), 1)
    if min(observed.shape) < 2:
        return False
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    dof = (observed.shape[0] - 1) * (observed.shape[1] - 1)
    return bool(chdtrc(dof, ((observed - expected) ** 2 / expected).sum()) < 1e-3)


def agreement_within(codes: Array, values: Array) -> float:
    """Return a z-score for how much more the values agree within groups than by chance."""
    ratio, count = spread_between(codes, values, np.ones(len(codes)))
    return float((ratio - 1) * np.sqrt((count - 1) / 2 / max(1 - count / len(codes), 0.01)))


def _residuals(codes: Array, positive: Array) -> Array:
    """Return (observed - expected positives) / sqrt(rows) for each level."""
    return np.bincount(codes, positive - positive.mean()) / np.sqrt(np.bincount(codes))


def depends_on_size(codes: Array, positive: Array, min_z: float = SIGNIFICANT) -> bool:
    """Test whether the share of positives has a trend or a smooth shape over ordered levels.

    A measurement has one, whereas the levels of an id differ from each other at random.
    """
    sizes, residuals = np.bincount(codes), _residuals(codes, positive)
    if (total := residuals @ residuals) < 1e-9:
        return False
    trend = (np.cumsum(sizes) - sizes / 2 - len(codes) / 2) * np.sqrt(sizes)
    explained = (trend @ residuals) ** 2 / (trend @ trend)
    # A trend may go either way, so its test asks for one more standard error.
    has_trend = explained * (len(sizes) - 2) > (min_z + 1) ** 2 * (total - explained)
    is_smooth = residuals[1:] @ residuals[:-1] * len(sizes) ** 0.5 > min_z * total
    return bool(has_trend or is_smooth)
