"""The rational quadratic profile (1 + D / alpha)^-alpha, in vectorised float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import TUNING, Kernel, Parameter, Theta
from fbeta.kernels.fixed import KERNELS
from fbeta.kernels.metrics import BaseMetric, Metric, Outside
from fbeta.kernels.metrics.mixed import MixedTargets
from fbeta.kernels.metrics.scaled import DISTANCES, MEASURES, KernelValues, Scaled
from fbeta.kernels.metrics.warped import Warped, Warping
from fbeta.runtime import lazy, linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.jit import jit, jit_sum

_f, _i = np.float32, np.int32
#: The bits of sqrt(1/2).
_ROOT_HALF = 0x3F3504F3


@dataclass(frozen=True)
class Rational:
    """(1 + D / alpha)^-alpha, with as many digits as D has."""

    measure = "sqeuclidean"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        low, high = 1 - TUNING.alpha_reach, 1 + TUNING.alpha_reach
        return (Parameter("alpha", 1.0, start=1.0, low=low, high=high),)

    def values(self, D: Array, theta: Theta) -> Array:
        if D.dtype == _f:
            return values(D, theta["alpha"], 0)
        return np.exp(-theta["alpha"] * np.log1p(D / theta["alpha"]))

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        base = 1 + D.astype(float) / theta["alpha"]
        factor = -1 / base if name == "measure" else 1 - 1 / base - np.log(base)
        return self.values(D, theta) * factor


@jit
def _log32(x: Any) -> Any:
    """log(x) for x >= 1, as k log(2) + 2 atanh((m - 1) / (m + 1)), with m near 1."""
    bits = _i(_f(x).view(_i) - _i(_ROOT_HALF))
    m = _i(_i(bits & _i(0x7FFFFF)) + _i(_ROOT_HALF)).view(_f)
    s = (m - _f(1)) / (m + _f(1))
    s2 = s * s
    series = ((_f(0.29579949) * s2 + _f(0.39988781)) * s2 + _f(0.66666685)) * s2 + _f(2)
    return _f(_i(bits >> _i(23))) * _f(0.69314718) + s * series


@jit
def _exp32(x: Any) -> Any:
    """exp(x) for x <= 0. Values that would make denormal products are 0."""
    k = _i(max(x, _f(-30)) * _f(1.44269504) - _f(0.5))
    r = x - _f(k) * _f(0.69314718)
    series = (((_f(1 / 720) * r + _f(1 / 120)) * r + _f(1 / 24)) * r + _f(1 / 6)) * r + _f(0.5)
    power = _i(_i(k + _i(127)) << _i(23)).view(_f)
    return ((series * r + _f(1)) * r + _f(1)) * power if x > _f(-30) else _f(0)


@jit
def values(D: Array, alpha: float, lower: int = 0) -> Array:
    """The kernel. In the first ``lower`` rows, only up to the diagonal."""
    out = np.empty(D.shape, _f)
    rate = _f(1 / alpha)
    power = _f(-alpha)
    for i in range(len(D)):
        row = out[i, : i + 1 if i < lower else D.shape[1]]
        for j in range(len(row)):
            row[j] = D[i, j]
        for j in range(len(row)):  # On contiguous memory, as D need not be.
            row[j] = _exp32(power * _log32(_f(1) + row[j] * rate))
    return out


@jit_sum
def chain(G: Array, D: Array, K: Array, alpha: float) -> float:
    """Multiply G by dk/dD below the diagonal, and return sum(G * dk/dalpha) there."""
    total = 0.0
    rate = _f(1 / alpha)
    base = np.empty(len(D), _f)
    for i in range(len(D)):
        row, kernel, part = G[i], K[i], _f(0)
        for j in range(i):
            base[j] = D[i, j]
        for j in range(i):
            x = _f(1) + base[j] * rate
            product, inverse = row[j] * kernel[j], _f(1) / x
            part += product * (_f(1) - inverse - _log32(x))
            row[j] = -product * inverse
        total, row[i] = total + float(part), 0
    return total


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


class Fused:
    """``K`` is between the encoded rows X and their first n; among those, below the diagonal."""

    def __init__(self, metric: Warped, alpha: float, X: Array, n: int) -> None:
        Z = metric.embed(X)
        self.metric, self.alpha, self.X, self.Z = metric, alpha, X[:n], Z[:n]
        self.D = MixedTargets(metric.pieces.measure, self.Z).against(Z, lower=n)
        self.K = values(self.D, alpha, n)

    def derivatives(self, G: Array) -> dict[str, Any]:
        """Of sum(G * K) below the diagonal. G is padded, and is overwritten."""
        by_alpha = chain(G, self.D[: len(self.Z)], self.K, self.alpha)
        linalg.mirror(G)
        return {"alpha": by_alpha, **self.metric.pull_back_halved(self.X, self.Z, G)}


def fused(kernel: Kernel, metric: BaseMetric, theta: Theta, X: Array, n: int) -> Fused | None:
    """None for any other kernel, even a subclass, whose own methods must be called."""
    built_in = type(kernel) is Learned and kernel.profile is None
    if built_in and isinstance(metric, Warped) and not metric.made.precise:
        return Fused(metric, theta["alpha"], X, n)
    return None
