"""Support vector machines that optimise F-beta."""

from fbeta import errors, io, kernels, metrics, selection, solvers, svm
from fbeta.backtesting import backtest
from fbeta.estimator import FBetaSVC, load
from fbeta.runtime.version import VERSION as __version__
from fbeta.screening import Screening

__all__ = [
    "FBetaSVC",
    "Screening",
    "__version__",
    "backtest",
    "errors",
    "io",
    "kernels",
    "load",
    "metrics",
    "selection",
    "solvers",
    "svm",
]
