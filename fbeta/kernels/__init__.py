"""Kernels, by name or as objects that carry their settings."""

from fbeta.kernels.base import Kernel, Parameter
from fbeta.kernels.fixed import KERNELS, Polynomial, Sigmoid, register_kernel
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics import Metric

__all__ = ["Kernel", "Learned", "Metric", "Parameter", "Polynomial", "Sigmoid", "register_kernel"]

# It takes other kernels by name, so the registry cannot import it.
KERNELS.register("learned", Learned())
