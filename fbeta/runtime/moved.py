"""Lets pickle find a class under the module path that it had when it was pickled."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: The module that has every class that such a pickle may name.
_CLASSES = "fbeta.model.storage.pickled_names"
_FORMER_MODULES = {
    "estimates": "comparison",
    "findings": "",
    "kernels": "laplacian linear polynomial rational rbf sigmoid",
    "predict": "cases decision explain history outlook promises",
    "selection": "adam descent grid",
    "solvers": "auto factor solution",
    "storage": "pickles",
}


class _Finder:
    """Python asks it last, so a module that still exists is never hidden."""

    def find_spec(self: Any, name: str, *_: Any) -> ModuleSpec | None:
        package, part, module = [*name.split(".", 2), "", ""][:3]
        former = _FORMER_MODULES.get(part) if package == "fbeta" else None
        known = former is not None and module in ["", *former.split()]
        return ModuleSpec(name, self, is_package=True) if known else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _find_class


def _find_class(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(import_module(_CLASSES), name)


def install() -> None:
    sys.meta_path.append(_Finder())
