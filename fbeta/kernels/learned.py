"""The learned kernel: a function of distance, its profile, on a metric that the search learns.

The built-in profile is the rational quadratic, which is computed in vectorised float32.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import int32 as i32

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Parameter, Theta
from fbeta.kernels.fixed import KERNELS
from fbeta.kernels.metrics import BaseMetric, Metric, Outside
from fbeta.kernels.metrics.scaled import DISTANCES, MEASURES, KernelValues, Scaled
from fbeta.kernels.metrics.warped import Warped, Warping
from fbeta.runtime import lazy, linalg
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing, one_of
from fbeta.runtime.jit import jit, jit_sum

#: A positive row's slack costs (negatives / positives) to this power.
COST_POWER = 1 / 3
#: Within this distance of its start, log(alpha) keeps the kernel matrix definite in float32.
_MAX_LOG_ALPHA_CHANGE = 3.0
_ROOT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))


@dataclass(frozen=True)
class Rational:
    """(1 + D / alpha)^-alpha, in the precision of D."""

    measure = "sqeuclidean"
    definite = True

    def parameters(self, spread: float) -> tuple[Parameter, ...]:
        low, high = 1 - _MAX_LOG_ALPHA_CHANGE, 1 + _MAX_LOG_ALPHA_CHANGE
        return (Parameter("alpha", 1.0, start=1.0, low=low, high=high),)

    def values(self, D: Array, theta: Theta) -> Array:
        if D.dtype == f32:
            K = np.empty(D.shape, f32)
            _fill_values(np.ascontiguousarray(D), theta["alpha"], 0, K)
            return K
        return np.exp(-theta["alpha"] * np.log1p(D / theta["alpha"]))

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        base = 1 + D.astype(float) / theta["alpha"]
        factor = -1 / base if name == "measure" else 1 - 1 / base - np.log(base)
        return self.values(D, theta) * factor


@jit
def _log(x: Any) -> Any:
    """log(x) for x >= 1, as k log(2) + 2 atanh((m - 1) / (m + 1)), with m near 1."""
    bits = i32(f32(x).view(i32) - i32(_ROOT_HALF_BITS))
    m = i32(i32(bits & i32(0x7FFFFF)) + i32(_ROOT_HALF_BITS)).view(f32)
    s = (m - f32(1)) / (m + f32(1))
    s2 = s * s
    series = ((f32(0.29579949) * s2 + f32(0.39988781)) * s2 + f32(0.66666685)) * s2 + f32(2)
    return f32(i32(bits >> i32(23))) * f32(0.69314718) + s * series


@jit
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0. Values that would make denormal products are 0."""
    k = i32(max(x, f32(-30)) * f32(1.44269504) - f32(0.5))
    r = x - f32(k) * f32(0.69314718)
    series = (((f32(1 / 720) * r + f32(1 / 120)) * r + f32(1 / 24)) * r + f32(1 / 6)) * r + f32(0.5)
    power = i32(i32(k + i32(127)) << i32(23)).view(f32)
    return ((series * r + f32(1)) * r + f32(1)) * power if x > f32(-30) else f32(0)


@jit
def _fill_values(D: Array, alpha: float, lower: int, K: Array) -> None:
    """Fill K, but its first ``lower`` rows only up to the diagonal. D may have spare columns."""
    rate, power = f32(1 / alpha), f32(-alpha)
    for i in range(len(K)):
        for j in range(i + 1 if i < lower else K.shape[1]):
            K[i, j] = _exp(power * _log(f32(1) + D[i, j] * rate))


@jit_sum
def _chain_rule(G: Array, D: Array, K: Array, alpha: float) -> float:
    """Multiply G by dk/dD below the diagonal, and return sum(G * dk/dalpha) there."""
    total, rate = 0.0, f32(1 / alpha)
    for i in range(K.shape[1]):
        row_total = f32(0)
        for j in range(i):
            base = f32(1) + D[i, j] * rate
            product, inverse = G[i, j] * K[i, j], f32(1) / base
            row_total += product * (f32(1) - inverse - _log(base))
            G[i, j] = -product * inverse
        G[i, i] = 0
        total += float(row_total)
    return total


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
        Replaces the built-in metric, to which the four switches apply.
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
        self._profile  # noqa: B018  Look it up now, since a worker process may not know its name.
        complete = all(hasattr(self.metric, name) for name in vars(Metric) if name[0] != "_")
        if self.metric is not None and (isinstance(self.metric, type) or not complete):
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
        return self._profile.values(self._for_profile(D), theta)

    def derivative(self, D: Array, theta: Theta, name: str) -> Array:
        return self._profile.derivative(self._for_profile(D), theta, name)

    def _for_profile(self, D: Array) -> Array:
        """Only the built-in profile takes float32."""
        return D if self.profile is None else np.require(D, float, "C")


def unlearned(kernel: Learned) -> BaseMetric:
    """The kernel's metric, before it has seen any rows."""
    if kernel.metric is not None:
        return Outside(kernel.metric)
    return Warping(kernel.curves, kernel.smooth, kernel.pairs)


def fixed_kernel(choice: str | Kernel) -> Kernel:
    """Look up a kernel. A wrong name gets a list of only those that need no learning."""
    if isinstance(choice, str) and choice not in KERNELS.entries:
        fixed = [name for name, one in KERNELS.entries.items() if not isinstance(one, Learned)]
        one_of("kernel", choice, fixed)
    return KERNELS.get(choice)


def unscaled(kernel: Kernel) -> Scaled:
    """The metric with which a fixed kernel measures rows that are not scaled."""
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
    """The built-in learned kernel's matrix and its derivatives, in float32 and on one triangle.

    ``K`` is between all encoded rows X and the first n. Its upper triangle is left unset.
    """

    def __init__(self, metric: Warped, alpha: float, X: Array, n: int) -> None:
        Z = metric.embed(X)
        self.metric, self.alpha, self.X, self.Z = metric, alpha, X[:n], Z[:n]
        self.D = metric.targets(self.Z).padded_against(Z, lower=n)
        self.K = np.empty((len(Z), n), f32)
        _fill_values(self.D, alpha, n, self.K)

    def derivatives(self, G: Array) -> dict[str, Any]:
        """The derivatives of sum(G * K) below the diagonal. G is padded, and is overwritten."""
        by_alpha = _chain_rule(G, self.D, self.K, self.alpha)
        linalg.mirror(G)
        return {"alpha": by_alpha, **self.metric.pull_back_halved(self.X, self.Z, G)}


def fused(kernel: Kernel, metric: BaseMetric, theta: Theta, X: Array, n: int) -> Fused | None:
    """A `Fused`, or None for any other kernel, since even a subclass may override methods."""
    built_in = type(kernel) is Learned and kernel.profile is None
    if built_in and isinstance(metric, Warped) and not metric.made.precise:
        return Fused(metric, theta["alpha"], X, n)
    return None
