"""Rows that are rounded copies of others."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fbeta.runtime.arrays import Array

#: Whether any rows are round is judged on so many.
_SAMPLE = 256
#: Copies keep their label, and are at least so many, and so many times what chance would make.
_SAME_LABEL, _FEWEST_COPIES, _BEYOND_CHANCE = 0.85, 4, 2.0


def _significant(X: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        unit = 10.0 ** (np.floor(np.log10(np.abs(X))) + 1 - digits)
        return np.where(X == 0, 0.0, np.round(X / unit) * unit)


def _roundings() -> Iterator[Callable[[Array], Any]]:
    """From the coarsest. Anything finer is within the radius of duplicates."""
    yield from (partial(np.round, decimals=places) for places in range(8))
    yield from (partial(_significant, digits=digits) for digits in range(2, 7))


def _is_unchanged(X: Array, rounded: Array) -> Array:
    """For each row. A cast to float32 may have followed the rounding."""
    return ~(np.abs(rounded - X) > 1e-7 * np.abs(X)).any(axis=1)


def _originals(rounded: Array, is_round: Array, classes: Array) -> Array:
    """Pairs of a round row and another that rounds to it, unless chance explains them."""
    keys = np.nan_to_num(rounded, nan=np.pi).astype(np.float32) + np.float32(0)
    as_bytes = np.ascontiguousarray(keys).view(f"V{4 * keys.shape[1]}")
    sets = np.unique(as_bytes, return_inverse=True)[1].ravel()
    fine, copies = np.flatnonzero(~is_round), np.flatnonzero(is_round)
    sizes = np.bincount(sets[fine], minlength=len(sets))
    chance = np.mean(sizes[sets[fine]] > 1) * len(copies)
    copies = copies[sizes[sets[copies]] > 0]
    by_class = np.full((len(sets), classes.max() + 1), -1)
    by_class[sets[fine], classes[fine]] = fine
    alike = by_class[sets[copies], classes[copies]]
    # Most round rows have an original if they are copies, however coarse the columns are.
    likely = len(copies) > min(_BEYOND_CHANCE * chance, 0.98 * is_round.sum())
    likely &= len(copies) >= chance + 3 * chance**0.5 + _FEWEST_COPIES
    if not (likely and np.mean(alike >= 0) >= _SAME_LABEL):
        return np.empty((0, 2), int)
    return np.c_[copies, np.where(alike >= 0, alike, by_class[sets[copies]].max(axis=1))]


def rounded_copies(X: Array, classes: Array) -> Array:
    """Pairs of a copy and its original. Chance makes equal rows, but never nearly equal ones."""
    some = X[np.random.default_rng(0).permutation(len(X))[:_SAMPLE]]
    fine = np.flatnonzero((some % 1 > 0).any(axis=0))
    found, left = [np.empty((0, 2), int)], np.arange(len(X))
    for rounding in _roundings() if len(fine) else ():
        if 0 < _is_unchanged(some[:, fine], rounding(some[:, fine])).sum() < len(some):
            rounded = X[left].astype(float)
            rounded[:, fine] = rounding(exact := rounded[:, fine])
            is_round = _is_unchanged(exact, rounded[:, fine])
            if 0 < is_round.sum() < len(left):
                found.append(left[_originals(rounded, is_round, classes[left])])
                left = np.setdiff1d(left, found[-1][:, 0])
    return np.vstack(found)
