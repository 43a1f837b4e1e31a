"""The one way in which this package compiles a function.

Functions are serial and release the GIL, and threads come from Python: numba's ``parallel=True``
kills forked children under OpenMP and aborts threaded callers otherwise. numba's cache misses
edits to a callee in another file, so a jitted function calls only those in its own, and `lanes`:
clear the cache after editing that.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F, fastmath: set[str]) -> F:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable: compile in each process instead.
        return numba.njit(**options)(function)


def jit(function: F) -> F:
    """Compile on first use, cached on disk."""
    return _compiled(function, {"contract"})


def jit_sum(function: F) -> F:
    """As `jit`, but free to reorder additions, so that sums are vectorised."""
    return _compiled(function, {"contract", "reassoc"})


@contextmanager
def on_first_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call ``announce`` once if anything has to be compiled, not loaded from the cache."""
    pending = [announce]

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C while numba returns an array comes wrapped in a ``SystemError``. Unwrap it."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
