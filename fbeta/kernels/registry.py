"""The kernels by name."""

from fbeta.kernels.base import Kernel
from fbeta.kernels.laplacian import Laplacian
from fbeta.kernels.linear import Linear, Precomputed
from fbeta.kernels.polynomial import Polynomial
from fbeta.kernels.rbf import RBF
from fbeta.kernels.sigmoid import Sigmoid
from fbeta.runtime.registry import Registry

KERNELS: Registry[Kernel] = Registry(
    "kernel",
    ("measure", "definite", "parameters", "values", "derivative"),
    {
        "rbf": RBF(),
        "laplacian": Laplacian(),
        "linear": Linear(),
        "polynomial": Polynomial(),
        "sigmoid": Sigmoid(),
        "precomputed": Precomputed(),
    },
)


def register_kernel(name: str, kernel: Kernel) -> None:
    """Make ``kernel=name`` mean this `Kernel`, and let models that use it be saved."""
    KERNELS.register(name, kernel)
