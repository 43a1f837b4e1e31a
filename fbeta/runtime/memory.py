"""The limits of the machine and its container, and refusing work that would not fit in memory."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from fbeta.errors import LimitError

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


@cache
def keep_freed_pages() -> None:
    """Have glibc reuse freed matrices, instead of returning them and faulting in new pages.

    glibc keeps blocks up to the size of the largest that it has seen freed, at most 32 MB. This
    saves a fifth of a small search's time. The block is never touched, so it costs nothing.
    """
    np.empty(4_000_000)


def capacity() -> float:
    """Bytes that this process may use: the least of the machine's, its container's and its own."""
    limits = [container_bytes()]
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


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's Linux control group and each one above it."""
    lines = []
    with suppress(OSError):
        lines = CGROUP_MEMBERSHIP.read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in [*lines, "0::/"]):
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    place = CGROUP_ROOT / controllers / folder
                    texts = [(place / name).read_text() for name in files]
                    yield list(map(int, " ".join(texts).split()))


@cache
def container_bytes() -> float:
    found = [*_cgroup_limits("memory", "memory.max")]
    found += _cgroup_limits("memory", "memory.limit_in_bytes")
    return min((limit[0] for limit in found if limit), default=float("inf"))


@cache
def container_cores() -> float:
    found = [*_cgroup_limits("cpu", "cpu.max")]
    found += _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((limit[0] / limit[1] for limit in found if limit[0] > 0), default=float("inf"))
