"""The limits that a container sets on this process, through Linux's control groups."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")


def _numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The files' numbers in this process's group and in each above it, whose limits also hold."""
    lines = []
    with suppress(OSError):
        lines = MEMBERSHIP.read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in [*lines, "0::/"]):
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    texts = [(ROOT / controllers / folder / name).read_text() for name in files]
                    yield list(map(int, " ".join(texts).split()))


@cache
def memory() -> float:
    """Bytes."""
    found = [*_numbers("memory", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min((limit[0] for limit in found if limit), default=float("inf"))


@cache
def cores() -> float:
    found = [*_numbers("cpu", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((limit[0] / limit[1] for limit in found if limit[0] > 0), default=float("inf"))
