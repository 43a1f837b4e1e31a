"""How much memory there is, and refusing work that cannot fit before it is allocated."""

import ctypes
import os
import sys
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
    if sys.platform == "win32":
        # MEMORYSTATUSEX starts with its own size in bytes, and then has the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        limits.append(status[1])
    else:
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def require(doubles: float, what: str, remedy: str) -> None:
    """Raise `LimitError` unless ``doubles`` float64 values fit comfortably in memory."""
    needed = 8 * doubles
    if needed > 1e8 and needed > 0.7 * capacity():
        raise LimitError(
            f"{what} needs {needed / 1e9:,.1f} GB, too much for the "
            f"{capacity() / 1e9:,.1f} GB here: {remedy}"
        )
