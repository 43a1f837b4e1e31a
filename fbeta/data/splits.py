"""Folds, hold-outs and subsamples: all stratified, and all keeping a group's rows together."""

import numpy as np

from fbeta.data.labels import distinct
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array


def positions(strata: Array, groups: Array | None, seed: int) -> Array:
    """A random place in (0, 1) for each row, evenly spread within each stratum.

    So any interval holds its share of every stratum. A group has one place, and belongs to the
    rarest stratum among its rows.
    """
    _, codes, counts = np.unique(strata, return_inverse=True, return_counts=True)
    units = np.arange(len(codes)) if groups is None else np.unique(groups, return_inverse=True)[1]
    rarity = np.full(units.max() + 1, len(counts))
    np.minimum.at(rarity, units, counts.argsort(kind="stable").argsort()[codes])
    rng = np.random.default_rng(seed)
    places = np.empty(len(rarity))
    for stratum in np.unique(rarity):
        members = np.flatnonzero(rarity == stratum)
        places[members] = (rng.permutation(len(members)) + 0.5) / len(members)
    return places[units]


def folds(strata: Array, groups: Array | None, seed: int, count: int) -> list[Array]:
    """A mask of the held-out rows of each fold."""
    fold = (positions(strata, groups, seed) * count).astype(int)
    if fold.min() == fold.max():  # Each stratum is a single row or group.
        fold = np.unique(strata if groups is None else groups, return_inverse=True)[1]
    return [fold == number for number in np.unique(fold)]


def held_out(y: Array, groups: Array | None, seed: int, share: float) -> Array:
    """A mask of held-out rows. A class of two or more is on both sides; a single row trains."""
    if y.ndim == 2:  # Of several labels, the rarest counts.
        y = np.where(y.any(axis=1), np.where(y, y.sum(axis=0), np.inf).argmin(axis=1), -1)
    strata = distinct(y)[1]
    places = positions(strata, groups, seed)
    held = places < share
    for stratum in np.unique(strata):
        own = places[strata == stratum]
        held[(strata == stratum) & (places == own.min())] = True
        held[(strata == stratum) & (places == own.max())] = False
    if groups is not None:
        held &= ~np.isin(groups, groups[~held])
    if not held.any():
        raise InputError("there are too few rows or groups to hold any out: use cross-validation")
    return held


def latest(times: Array, share: float) -> Array:
    """A mask of about this share of the rows, all of them later than the rest."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) < 2:
        raise InputError("all rows have the same time, so none are the latest: use another column")
    return times > moments[np.abs(np.cumsum(counts)[:-1] - (1 - share) * len(times)).argmin()]


def for_testing(
    y: Array, groups: Array | None, times: Array | None, seed: int, share: float
) -> Array:
    """A mask of the latest rows if they have times, and else of random ones."""
    return held_out(y, groups, seed, share) if times is None else latest(times, share)
