import os

import psutil
import pytest

from fbeta.runtime import memory, threads
from support import needs_memory_cap, python


@needs_memory_cap
def test_limits_refuse_under_a_memory_cap(tmp_path):
    code = """
import gzip, resource, numpy as np
from scipy import sparse
from fbeta import FBetaSVC, load
from fbeta.errors import LimitError
from fbeta.io import read_data
from fbeta.selection import Grid, Plan
from fbeta.sweep import sweep
X = np.random.default_rng(0).normal(size=(60_000, 2))
y = X[:, 0] > 0
with open("huge", "wb") as file:
    file.write(b"\\x89FBETA\\r\\n")
    file.truncate(2**32)
open("bomb.gz", "wb").write(gzip.compress(bytes(2**24)) * 300)
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
for attempt in (
    lambda: FBetaSVC(solver="osqp").fit(X, y),
    lambda: FBetaSVC(solver="slsqp").fit(X, y),
    lambda: FBetaSVC(solver="newton", C=1, sigma=1).fit(X, y),
    lambda: FBetaSVC(plan="exact").fit(X, X[:, 0] * 1000 % 2 > 1),
    lambda: FBetaSVC(plan=Plan(landmarks=50_000)).fit(X, y),
    lambda: FBetaSVC(optimizer=Grid(0.001)).fit(X[:50], y[:50]),
    lambda: FBetaSVC().fit(X, np.arange(60_000)),
    lambda: FBetaSVC().fit(sparse.csr_array((2, 10**9)), [0, 1]),
    lambda: load("huge"),
    lambda: read_data("huge"),
    lambda: read_data("bomb.gz"),
    lambda: sweep({"a": (X, y)}, repeats=10**9),
):
    try:
        attempt()
    except LimitError:
        print("refused")
"""
    assert python(code, cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "1"}) == "refused\n" * 12


def test_the_capacity_is_at_most_the_machines_memory():
    assert 1e8 < memory.capacity() <= psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.max": "1000", "a/b/memory.max": "max", "a/cpu.max": "50 100"}),
        (
            "4:memory:/a\n3:cpu,cpuacct:/a",
            {
                "memory/memory.limit_in_bytes": "1000",
                "cpu,cpuacct/a/cpu.cfs_quota_us": "100",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100",
            },
        ),
    ],
)
def test_a_containers_limits(membership, files, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name in ("container_bytes", "container_cores"):
        monkeypatch.setattr(memory, name, getattr(memory, name).__wrapped__)
    assert (memory.capacity(), threads.count(-1)) == (1000, 1)
