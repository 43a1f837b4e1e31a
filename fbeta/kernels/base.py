"""What a kernel is: an elementwise function of one measure between two rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from fbeta.runtime.arrays import Array

#: Hyperparameters by name, such as "C" and "sigma2".
Theta: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """A hyperparameter to select, whose value is ``unit * exp(u)``.

    Attributes
    ----------
    name : str
    unit : float or ndarray
        A natural size for it on these data. An array makes it a vector.
    start, low, high : float
        Where u starts, and its limits.
    pace : float
        How far u moves when an optimiser's coordinate moves by 1.
    pull : float
        Adds pull * u² / 2, over the rows of the rarer class, to the log loss.
    """

    name: str
    unit: Any
    start: float
    low: float
    high: float
    pace: float = 1.0
    pull: float = 0.0

    @property
    def first(self) -> float:
        """Its value at the start."""
        return self.unit * math.exp(self.start)


class Kernel(Protocol):
    """The interface of `register_kernel`."""

    @property
    def measure(self) -> Any:
        """What the kernel is a function of: "sqeuclidean", "cityblock" or "dot"."""

    @property
    def definite(self) -> bool:
        """Whether every Gram matrix is positive semi-definite."""

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        """The kernel's parameters, given half the typical distance between two rows."""

    def values(self, D: Array, theta: Theta) -> Array:
        """Kernel values for the measures in D, which must stay unchanged."""

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        """Their derivative by one parameter; by D itself for the name "measure"."""


@dataclass(frozen=True)
class Tuning:
    # The terms.
    #: Of a term's curve. Model files hold this many.
    pieces: int = 24
    #: The share of the rows that lies beyond each end of a curve.
    tail: float = 0.002
    #: The quantiles come from at most so many rows.
    quantile_rows: int = 40_000
    #: A category with more levels also gets a term for the log of its level's count.
    many_levels: int = 10
    #: A value is a stand-in if it has so many times the rows of the third commonest.
    stand_in_lead: float = 5.0

    # Terms of two columns.
    #: They are sought among so many of the columns that count most in the distance.
    paired_columns: int = 14
    #: Spreads within this factor are taken for the same unit.
    like_spread: float = 5.0
    #: So many are added, if each gains this much in twice the log-likelihood.
    most_pairs: int = 6
    pair_gain: float = 9.0
    #: On so few rows, twice that.
    few_rows: int = 500

    # The parameters.
    #: The smooth terms' share of a typical distance at the start.
    smooth_share: float = 0.6
    #: A term's pull is pull / rows^power, and a piece's is so many times that.
    pull: float = 85.0
    pull_power: float = 2 / 3
    piece_pull: float = 4.0
    #: How far each log may move. Within these the kernel matrix stays definite in float32.
    reach: float = 10.0
    alpha_reach: float = 3.0
    #: A positive row's slack costs (negatives / positives) to this power.
    cost_power: float = 1 / 3


TUNING = Tuning()
