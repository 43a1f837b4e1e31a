"""Kernels, by name or as objects that carry their settings."""

from fbeta.kernels.base import Kernel, Parameter
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics.base import Metric
from fbeta.kernels.polynomial import Polynomial
from fbeta.kernels.registry import KERNELS, register_kernel
from fbeta.kernels.sigmoid import Sigmoid

__all__ = ["Kernel", "Learned", "Metric", "Parameter", "Polynomial", "Sigmoid", "register_kernel"]

# It takes other kernels by name, so the registry cannot import it.
KERNELS.register("learned", Learned())
