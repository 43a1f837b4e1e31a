"""The decorators with which this package compiles functions.

Compiled functions are serial and release the GIL, and threads come from Python. numba's
``parallel=True`` would kill forked children under OpenMP, and abort threaded callers otherwise.

numba's cache misses edits to a callee in another file. So a jitted function calls only those in
its own file and in `lanes`, and the cache must be cleared after editing `lanes`.

numba also compiles each array constructor and reduction that a function uses. To keep the first
fit short, allocate arrays outside jitted code and pass them in.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event

F = TypeVar("F", bound=Callable[..., Any])


class _AcceptsReadOnly:
    """Uses a cache folder that `fbeta compile` has filled, even if it cannot be written to."""

    def ensure_cache_path(self: Any) -> None:
        index = f"{Path(self._py_file).stem}.*-{self.get_disambiguator()}.*.nbi"
        if not any(Path(self.get_cache_path()).glob(index)):
            super().ensure_cache_path()  # type: ignore[misc]


class _Locations(caching.CompileResultCacheImpl):
    _locator_classes = tuple(
        type(usual.__name__, (_AcceptsReadOnly, usual), {})
        for usual in caching.CompileResultCacheImpl._locator_classes
    )


class _RepairingCache(caching.FunctionCache):
    _impl_class = _Locations

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Unpickling a damaged file may raise anything. Compile again.
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            try:
                self._cache_file._load_index()
            except Exception:  # numba cannot add to a damaged index, so start an empty one.
                self.flush()
            super().save_overload(signature, compiled)


def _compiled(function: F, fastmath: set[str]) -> F:
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(fastmath=fastmath, **options)(function)
    with suppress(RuntimeError):  # There is no cache folder: compile in each process instead.
        compiled._cache = _RepairingCache(function)
    return compiled


def jit(function: F) -> F:
    """Compile on first use, cached on disk."""
    return _compiled(function, {"contract"})


def jit_sum(function: F) -> F:
    """As `jit`, but free to reorder additions, so that sums are vectorised."""
    return _compiled(function, {"contract", "reassoc"})


@contextmanager
def on_first_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call ``announce`` once if any function is missing from the cache and has to be compiled."""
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
    """Unwrap a Ctrl-C, which numba turns into a ``SystemError`` while it returns an array."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
