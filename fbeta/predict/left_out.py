"""The decision values that rows get from machines that were not trained on them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fbeta.runtime.arrays import Array
from fbeta.units.units import Evidence, Periods, Units


class Ties(NamedTuple):
    """How rows that recur count in a share of new rows."""

    #: The one value that a row and all its equals get as new rows, or NaN.
    scores: Array
    #: How many rows each stands for, if new rows will repeat as these did.
    multiples: Array | None = None


@dataclass(frozen=True, eq=False)
class LeftOut:
    values: Array
    positive: Array
    weight: Array
    evidence: Evidence = Evidence()
    #: Their numbers among the caller's rows, if those are known.
    rows: Array | None = None
    periods: Periods | None = None
    #: What was left out at a time.
    unit: str = "row"
    #: What the values have been lowered by, since the search for the kernel saw their rows.
    selection_bias: Array | None = None
    ties: Ties | None = None
    #: What they were spread out from, if they are no rows' own.
    histogram: "Histogram | None" = None

    @classmethod
    def among(
        cls, units: Units, values: Array, positive: Array, weight: Array, rows: Array | None = None
    ) -> "LeftOut":
        evidence = units.evidence(positive, values, weight)
        return cls(values, positive, weight, evidence, rows, units.periods, units.noun)

    def mean_bias(self) -> Array | None:
        """The `selection_bias` of a negative row, and of a positive one."""
        if (bias := self.selection_bias) is None:
            return None
        side = self.positive[: len(bias)]
        means = np.bincount(side, bias, 2) / np.maximum(np.bincount(side, minlength=2), 1)
        return np.round(means * 1024) / 1024

    @classmethod
    def plain(cls, values: Array, positive: Array) -> "LeftOut":
        """Of independent rows without weights, as another library's folds give them."""
        return cls(values, positive, np.ones(len(values)))


class Histogram(NamedTuple):
    """Each of the ``bins`` stands for so many rows, with values evenly from its own to ``high``."""

    bins: LeftOut
    high: Array
    counts: Array

    def spread_out(self) -> LeftOut:
        bins, high, counts = self
        its = np.repeat(np.arange(len(counts)), counts)
        rank, last = np.arange(len(its)) - (np.cumsum(counts) - counts)[its], counts[its] - 1
        along = np.where(last, rank / np.maximum(last, 1), 0.5)
        return replace(
            bins,
            values=bins.values[its] + along * (high - bins.values)[its],
            positive=bins.positive[its],
            weight=bins.weight[its],
            periods=bins.periods and bins.periods._replace(numbers=bins.periods.numbers[its]),
            selection_bias=None if bins.selection_bias is None else bins.selection_bias[its],
            ties=bins.ties and Ties._make(None if own is None else own[its] for own in bins.ties),
            histogram=self,
        )
