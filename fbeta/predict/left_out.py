"""The decision values that rows get from machines that were not trained on them."""

from dataclasses import dataclass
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

    @classmethod
    def among(
        cls, units: Units, values: Array, positive: Array, weight: Array, rows: Array | None = None
    ) -> "LeftOut":
        evidence = units.evidence(positive, values, weight)
        return cls(values, positive, weight, evidence, rows, units.periods, units.noun)

    @classmethod
    def plain(cls, values: Array, positive: Array) -> "LeftOut":
        """Of independent rows without weights, as another library's folds give them."""
        return cls(values, positive, np.ones(len(values)))
