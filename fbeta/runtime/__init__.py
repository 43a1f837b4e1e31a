"""How the work is run: compiling, threads, progress, memory and LAPACK. It knows no SVMs."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

#: The build reads this without importing anything.
VERSION = "4.0.0"


T = TypeVar("T")


class lazy(Generic[T]):
    """``functools.cached_property`` without the lock that Python 3.11 shares among instances.

    That lock would let only one thread at a time train an SVM.
    """

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.function.__name__] = self.function(instance)
        return value
