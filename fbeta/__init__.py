"""Support vector machines that optimise F-beta."""

from fbeta import errors, io, kernels, metrics, selection, solvers, svm
from fbeta.estimator import FBetaSVC, load
from fbeta.runtime.version import VERSION as __version__

__all__ = [
    "FBetaSVC",
    "__version__",
    "errors",
    "io",
    "kernels",
    "load",
    "metrics",
    "selection",
    "solvers",
    "svm",
]
