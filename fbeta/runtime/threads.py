"""The number of threads that a call may use, and running work on them.

Threads live for one call only, so a forked child inherits no pool.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module
from numbers import Integral
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from scipy.linalg import cython_blas

from fbeta.errors import InputError
from fbeta.runtime import memory, progress

T = TypeVar("T")
R = TypeVar("R")

#: It is worth starting one more thread for this number of multiply-adds.
WORK_PER_THREAD = 24_000_000
_MAX_PARTS = 16

_budget: ContextVar[int | None] = ContextVar("budget", default=None)
_BLAS_NAMES = [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads")] + [
    (f"{prefix}openblas_get_num_threads{suffix}", f"{prefix}openblas_set_num_threads{suffix}")
    for prefix in ("scipy_", "")
    for suffix in ("", "64_")
]
#: BLAS's thread count is global. This is a stack of the counts that running calls found, so the
#: last call to end restores the original one.
_blas_counts: list[list[int]] = []
_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_blas_lock.release,
    )


def count(n_jobs: Any) -> int:
    """The threads that ``n_jobs`` means: -1 is every core, or OMP_NUM_THREADS if that is less."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a count of threads, or -1 for all, not {n_jobs!r}")
    if int(n_jobs) > 0:
        return int(n_jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    requested = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cores or 1, int(requested)) if requested.isdecimal() else cores or 1
    usable = round(min(cores, memory.container_cores()))
    return max(1, usable + 1 + int(n_jobs))


def budget() -> int:
    """The number of threads that the current call may use."""
    return _budget.get() or count(-1)


@cache
def _blas() -> list[tuple[Callable[[], int], Callable[[int], None]]]:
    """The getters and setters of the thread counts of scipy's and numpy's OpenBLAS or MKL."""
    if sys.platform == "win32":
        # Windows finds a symbol only in the DLL that defines it, so every loaded DLL is asked.
        loaded, process, size = (ctypes.c_void_p * 4096)(), ctypes.c_void_p(-1), ctypes.c_ulong()
        ctypes.windll.psapi.EnumProcessModules(
            process, loaded, ctypes.sizeof(loaded), ctypes.byref(size)
        )
        libraries = [ctypes.CDLL("", handle=handle) for handle in loaded if handle]
    else:
        modules = cython_blas, import_module("numpy._core._multiarray_umath")
        libraries = [ctypes.CDLL(module.__file__) for module in modules]
    found: list[Any] = []
    for library in libraries:
        found += [(library[g], library[s]) for g, s in _BLAS_NAMES if hasattr(library, g)][:1]
    return found


@contextmanager
def limit(threads: int) -> Iterator[None]:
    """Use at most ``threads`` threads within the block, and keep BLAS to one.

    BLAS's threads spin while they wait for each other, which is very slow on a busy machine.
    """
    token = _budget.set(max(1, min(threads, _budget.get() or threads)))
    with _blas_lock:
        _blas_counts.append([get_count() for get_count, _ in _blas()])
        for _, set_count in _blas():
            set_count(1)
    try:
        yield
    finally:
        _budget.reset(token)
        with _blas_lock:
            for (_, set_count), before in zip(_blas(), _blas_counts.pop(), strict=True):
                set_count(before)


def next_from(queue: SimpleQueue[T]) -> T:
    """Wait for an item. On Windows, Ctrl-C cannot interrupt a wait that has no timeout."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=0.1)


def each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over the items in parallel, within the `budget`. An error or Ctrl-C stops them all."""
    workers = min(budget(), len(items))
    if workers <= 1:
        return [function(item) for item in items]
    share, stop = budget() // workers, threading.Event()

    def work(item: T) -> R:
        _budget.set(share)
        progress.cancelled.set(stop)
        # An OpenMP build of OpenBLAS has a count for each thread.
        for _, set_count in _blas() if _blas_counts else ():
            set_count(1)
        return function(item)

    finished: SimpleQueue[Future[R]] = SimpleQueue()
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(copy_context().run, work, item) for item in items]
            for future in futures:
                future.add_done_callback(finished.put)
            for _ in futures:
                next_from(finished).result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def split(function: Callable[[slice], R], size: int, work: float) -> list[R]:
    """Call ``function`` on parts of ``range(size)``. ``work`` counts all their multiply-adds."""
    parts = int(min(size, work // WORK_PER_THREAD))
    if parts <= 1:
        return [function(slice(0, size))]
    # The parts do not depend on the budget, so that sums round alike on any number of threads.
    parts = min(1 << parts.bit_length() - 1, _MAX_PARTS)
    return each(function, [slice(size * k // parts, size * (k + 1) // parts) for k in range(parts)])
