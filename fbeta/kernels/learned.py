"""The learned kernel: a profile on a metric that the search shapes."""

from dataclasses import dataclass

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.kernels.metrics.base import BaseMetric, Metric, Outside
from fbeta.kernels.metrics.given import KernelValues
from fbeta.kernels.metrics.scaled import DISTANCES, MEASURES, Scaled
from fbeta.kernels.metrics.warped import Warping
from fbeta.kernels.rational import Rational
from fbeta.kernels.registry import KERNELS
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.lazy import lazy

_METHODS = [name for name in vars(Metric) if name[0] != "_"]


@dataclass(frozen=True, kw_only=True)
class Learned:
    """``kernel="learned"``, with parts switched off or replaced.

    Parameters
    ----------
    curves : bool
        Whether each column is stretched by a curve. If not, it only gets a weight.
    smooth : bool
        Whether each column also has a squared term, as in the RBF kernel.
    pairs : bool
        Whether to look for differences, sums, ratios and products of two columns, and for pairs of
        categories.
    local : bool
        Whether the cells of a large table learn a second metric, on neighbouring rows.
    profile : str or Kernel, optional
        A function of a distance, in place of (1 + D / alpha)^-alpha.
    metric : Metric, optional
        In place of the built-in one, to which the switches belong.
    """

    curves: bool = True
    smooth: bool = True
    pairs: bool = True
    local: bool = True
    profile: str | Kernel | None = None
    metric: Metric | None = None
    measure = "cityblock"

    def __post_init__(self) -> None:
        for name in ("curves", "smooth", "pairs", "local"):
            if not isinstance(switch := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {switch!r}")
        self._profile  # noqa: B018  Looked up now, so that it goes with a copy to a worker.
        if self.metric is not None and (
            isinstance(self.metric, type) or not all(hasattr(self.metric, k) for k in _METHODS)
        ):
            raise InputError(
                f"metric must be an instance of a subclass of fbeta.kernels.Metric, not "
                f"{self.metric!r}"
            )

    @lazy
    def _profile(self) -> Kernel:
        profile = Rational() if self.profile is None else KERNELS.get(self.profile)
        if profile.measure not in DISTANCES or isinstance(profile, Learned):
            raise InputError(
                f"profile must be a function of a distance, and {self.profile!r} is not: use "
                '"rbf", "laplacian" or a kernel of your own'
            )
        return profile

    @property
    def definite(self) -> bool:
        return self._profile.definite

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        return self._profile.parameters(spread)

    def values(self, D: Array, theta: Theta) -> Array:
        return self._profile.values(self._digits(D), theta)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        return self._profile.derivative(self._digits(D), theta, name)

    def _digits(self, D: Array) -> Array:
        """Only the built-in profile takes float32."""
        return D if self.profile is None else np.require(D, float, "C")


def unlearned(kernel: Learned) -> BaseMetric:
    """Its metric, before that has seen any rows."""
    if kernel.metric is not None:
        return Outside(kernel.metric)
    return Warping(kernel.curves, kernel.smooth, kernel.pairs)


def unscaled(kernel: Kernel) -> Scaled:
    """The metric of a kernel on rows as they are."""
    if isinstance(kernel, Learned):
        raise InputError("the learned kernel exists only once it is learned: use FBetaSVC")
    if kernel.measure == "given":
        return KernelValues()
    if kernel.measure not in MEASURES:
        raise InputError(
            f"the kernel's measure {kernel.measure!r} is unknown: use one of {listing(MEASURES)}, "
            "or give a Metric of your own to Learned"
        )
    return Scaled(kernel.measure)
