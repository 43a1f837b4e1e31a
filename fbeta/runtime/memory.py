"""How much memory there is, and refusing work that cannot fit before it is allocated."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache

import numpy as np

from fbeta.errors import LimitError
from fbeta.runtime import cgroups


@cache
def keep_freed_pages() -> None:
    """Have glibc reuse freed matrices, instead of returning them and faulting in new pages.

    It keeps blocks up to the size of the largest that it has seen freed, at most 32 MB. Faults
    were a fifth of a small search's time. The block is never touched, so it costs nothing.
    """
    np.empty(4_000_000)


def capacity() -> float:
    """Bytes that this process may use: the least of the machine's, its container's and its own."""
    limits = [cgroups.memory()]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.pointer(kilobytes))
        limits.append(1024 * kilobytes.value)
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def require(doubles: float, what: str, remedy: str) -> None:
    """Raise `LimitError` unless so many float64 values fit comfortably."""
    needed = 8 * doubles
    if needed > 1e8 and needed > 0.7 * capacity():
        raise LimitError(
            f"{what} needs {needed / 1e9:,.1f} GB, too much for the "
            f"{capacity() / 1e9:,.1f} GB here: {remedy}"
        )
