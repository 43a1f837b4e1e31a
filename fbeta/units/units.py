"""The unit that is left out: a row, a group, a set of twins, or a block of time.

Leaving out single rows assumes that a new row is to the training rows as they are to each other.
Where it is not, `Units` says what has to leave together. It gives every split, and tells how many
independent observations the rows amount to.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from fbeta.data.association import spread_between
from fbeta.data.labels import distinct
from fbeta.data.subjects import Subjects
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array, Matrix

#: Which of how many trials one is, for units whose trials differ by more than their seed.
Trial: TypeAlias = tuple[int, int]


class Split(NamedTuple):
    """Masks of the rows to train on and to score. Some rows may be in neither."""

    train: Array
    held: Array


class Evidence(NamedTuple):
    """Independent observations for each unit of weight: in each class, and of their proportion."""

    positive: float = 1.0
    negative: float = 1.0
    #: None if it was not measured, and follows from the classes' own sizes.
    prevalence: float | None = None


class Periods(NamedTuple):
    """Each row's period, and each period's first and last time, in seconds if ``dated``."""

    numbers: Array
    spans: Array
    dated: bool

    def titles(self) -> list[list[str]]:
        """The ``spans`` as people write them."""
        if not self.dated:
            return [[f"{time:.10g}" for time in span] for span in self.spans]
        # Periods of a few days or more need no time of day.
        unit = "D" if np.ptp(self.spans) > 3 * 86_400 * len(self.spans) else "s"
        return self.spans.astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(str).tolist()


@dataclass(frozen=True, eq=False)
class Units:
    """Rows with the same of the ``codes`` leave together. Without codes each leaves alone."""

    codes: Array | None = None
    #: What messages call a unit.
    noun: str = "row"

    @property
    def periods(self) -> Periods | None:
        """None if the units have no order, so that any of them can stand for a new one."""
        return None

    def numbers(self, rows: int) -> Array:
        """For each of so many rows, the number of its unit."""
        return np.arange(rows) if self.codes is None else self.codes

    def count(self, among: Array) -> int:
        """How many units have a row in the mask."""
        return int(among.sum()) if self.codes is None else len(np.unique(self.codes[among]))

    def fewest(self, among: Array) -> tuple[int, str]:
        """The `count` and the noun of the kind of unit that limits what these rows can show."""
        return self.count(among), self.noun

    def take(self, rows: Array | slice) -> Self:
        return self if self.codes is None else replace(self, codes=self.codes[rows])

    def sort_keys(self) -> tuple[Array, ...]:
        """Keys by which to order rows that are otherwise equal."""
        return () if self.codes is None else (self.codes,)

    def joined(self, groups: Array) -> "Units":
        """With these groups too: rows leave together if a chain of either kind links them."""
        codes = distinct(groups)[1]
        if self.codes is not None:
            from scipy.sparse.csgraph import connected_components

            size = len(codes) + self.codes.max() + 1
            links = sparse.coo_array(
                (np.ones(len(codes)), (codes, len(codes) + self.codes)), (size,) * 2
            )
            codes = distinct(connected_components(links, directed=False)[1][codes])[1]
        return grouped(codes)

    def subjects(self, used: Array, private: bool) -> Subjects:
        """Of units that are rows or groups."""
        return Subjects.of(self.codes, used, private)

    def clocks(self, X: Matrix) -> list[int]:
        """The columns of these rows that only tell the time."""
        return []

    def positions(self, strata: Array, seed: int) -> Array:
        """A random place in (0, 1) for each row, evenly spread within each stratum.

        So any interval holds its share of every stratum. A unit has one place, and belongs to the
        rarest stratum among its rows.
        """
        _, its_stratum, counts = np.unique(strata, return_inverse=True, return_counts=True)
        units = np.arange(len(its_stratum)) if self.codes is None else distinct(self.codes)[1]
        rarity = np.full(units.max() + 1, len(counts))
        np.minimum.at(rarity, units, counts.argsort(kind="stable").argsort()[its_stratum])
        rng = np.random.default_rng(seed)
        places = np.empty(len(rarity))
        for stratum in np.unique(rarity):
            members = np.flatnonzero(rarity == stratum)
            places[members] = (rng.permutation(len(members)) + 0.5) / len(members)
        return places[units]

    def folds(self, strata: Array, seed: int, count: int) -> list[Array]:
        """Masks that share out the units at random."""
        fold = (self.positions(strata, seed) * count).astype(int)
        if fold.min() == fold.max():  # Each stratum is a single unit.
            fold = distinct(strata if self.codes is None else self.codes)[1]
        return [fold == number for number in np.unique(fold)]

    def splits(self, y: Array, seed: int, count: int) -> list[Split]:
        """Trials in which each row is scored once, as a new row would be."""
        return [Split(~held, held) for held in self.folds(y, seed, count)]

    def held_out(self, y: Array, seed: int, share: float, trial: Trial = (0, 1)) -> Split:
        """One trial. A class of two or more units is on both sides; a single one trains."""
        if y.ndim == 2:  # Of several labels, the rarest counts.
            y = np.where(y.any(axis=1), np.where(y, y.sum(axis=0), np.inf).argmin(axis=1), -1)
        strata = distinct(y)[1]
        places = self.positions(strata, seed)
        held = places < share
        for stratum in np.unique(strata):
            its_places = places[strata == stratum]
            held[(strata == stratum) & (places == its_places.min())] = True
            held[(strata == stratum) & (places == its_places.max())] = False
        if self.codes is not None:
            held &= ~np.isin(self.codes, self.codes[~held])
        if not held.any():
            raise InputError(
                "there are too few rows or groups to hold any out: use cross-validation"
            )
        return Split(~held, held)

    def design_effect(self, values: Array, weight: Array) -> float:
        """How many times more the share of high values varies than among independent rows."""
        return 1.0 if self.codes is None else design_effect(self.codes, values, weight)

    def evidence(self, positive: Array, values: Array, weight: Array) -> Evidence:
        """The effective sample sizes of rows with these classes and decision values."""

        def of_class(rows: Array) -> float:
            if not (weights := weight[rows]).any():
                return 1.0
            effect = self.take(rows).design_effect(values[rows], weights)
            return float(weights.sum() / (weights**2).sum()) / effect

        squares = (positive - np.average(positive, weights=weight)) ** 2
        squares = squares if squares[weight > 0].any() else np.ones(len(weight))
        alone = float((weight * squares).sum() / (weight**2 * squares).sum())
        effect = self.design_effect(positive, weight)
        return Evidence(of_class(positive), of_class(~positive), alone / effect)


def grouped(codes: Array | None) -> Units:
    return Units() if codes is None else Units(codes, "group")


def design_effect(codes: Array, values: Array, weight: Array) -> float:
    """`spread_between` for being in the upper half of the values, which outliers cannot sway.

    It is widened as Student's t is, since few units measure it poorly.
    """
    middle = np.median(values.astype(float))
    upper = values > middle if middle < values.max() else values == middle
    ratio, count = spread_between(codes, upper, weight)
    widening = (stdtrit(max(count - 1, 1), 0.95) / ndtri(0.95)) ** 2
    # At worst each unit is one observation, and at best each row.
    most = (np.bincount(codes, weight) ** 2).sum() / (weight**2).sum()
    return float(np.clip(ratio * widening, 1, most))
