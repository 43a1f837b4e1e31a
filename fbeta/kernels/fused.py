"""The built-in learned kernel's matrix and its chain rule, in float32 and on one triangle."""

from typing import Any

from fbeta.kernels import rational
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics.base import BaseMetric
from fbeta.kernels.metrics.mixed import MixedTargets
from fbeta.kernels.metrics.warped import Warped
from fbeta.runtime import symmetric
from fbeta.runtime.arrays import Array


class Fused:
    """``K`` is between the encoded rows X and their first n; among those, below the diagonal."""

    def __init__(self, metric: Warped, alpha: float, X: Array, n: int) -> None:
        Z = metric.embed(X)
        self.metric, self.alpha, self.X, self.Z = metric, alpha, X[:n], Z[:n]
        self.D = MixedTargets(metric.pieces.measure, self.Z).against(Z, lower=n)
        self.K = rational.values(self.D, alpha, n)

    def derivatives(self, G: Array) -> dict[str, Any]:
        """Of sum(G * K) below the diagonal. G is padded, and is overwritten."""
        by_alpha = rational.chain(G, self.D[: len(self.Z)], self.K, self.alpha)
        symmetric.mirror(G)
        return {"alpha": by_alpha, **self.metric.pull_back_halved(self.X, self.Z, G)}


def fused(kernel: Kernel, metric: BaseMetric, theta: Theta, X: Array, n: int) -> Fused | None:
    """None for any other kernel, even a subclass, whose own methods must be called."""
    built_in = type(kernel) is Learned and kernel.profile is None
    if built_in and isinstance(metric, Warped) and not metric.made.precise:
        return Fused(metric, theta["alpha"], X, n)
    return None
