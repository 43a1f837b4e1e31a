"""Support vector machines that optimise F-beta.

Each name is imported when it is first used, so that the method loads without the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fbeta.runtime import VERSION as __version__
from fbeta.runtime import moved

if TYPE_CHECKING:
    from fbeta import errors, io, kernels, metrics, selection, solvers, svm
    from fbeta.backtesting import backtest
    from fbeta.estimator import FBetaSVC, load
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
_MODULES = {
    "FBetaSVC": "estimator",
    "load": "estimator",
    "backtest": "backtesting",
    "Screening": "screening",
}
moved.install()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fbeta' has no attribute {name!r}")
    module = import_module(f"fbeta.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
