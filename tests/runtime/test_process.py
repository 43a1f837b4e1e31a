"""How a fit shares its process: memory, Ctrl-C, threads, forks, the cache and output."""

import os
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fbeta import FBetaSVC
from fbeta.runtime import linalg, memory, threads
from fbeta.runtime.jit import interruptible
from fbeta.solvers import SMO
from support import BACKENDS, ROOT, blobs, needs_fork, needs_memory_cap, python, quiet, ring

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
X, Y = ring(200)
NEW = ring(3000, seed=1)[0]


def test_a_million_rows_are_predicted_in_bounded_memory():
    model, many = FBetaSVC().fit(X, Y), np.resize(NEW[:997], (1_000_000, 2))
    tracemalloc.start()
    found = model.decision_function(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
    assert np.array_equal(found, np.resize(model.decision_function(NEW[:997]), 1_000_000))


def test_ctrl_c_stops_every_backend():
    # The child counts its own processor time, which a busy machine does not stretch. Left
    # alone, each fit would take far longer than is allowed.
    code = """
import signal, threading, time, warnings, numpy as np
from support import blobs
from fbeta import FBetaSVC
warnings.simplefilter("ignore")
signal.signal(signal.SIGINT, signal.default_int_handler)
for solver in ("auto", "osqp", "slsqp"):
    FBetaSVC(solver=solver).fit(*blobs(30))
FBetaSVC(C=1, sigma=1).fit(*blobs(1600))
def interrupt():
    global sent
    sent = time.process_time()
    signal.raise_signal(signal.SIGINT)
for model, data in (
    (FBetaSVC(C=1e4, sigma=0.3, solver="smo", loss="hinge"), blobs(30_000)),
    (FBetaSVC(solver="newton", plan="exact"), blobs(2500)),
    (FBetaSVC(solver="osqp"), blobs(900)),
    (FBetaSVC(solver="slsqp"), blobs(300)),
    (FBetaSVC(n_jobs=2), (blobs(25_000)[0], np.arange(25_000) % 4)),
):
    threading.Timer(1, interrupt).start()
    try:
        model.fit(*data)
    except KeyboardInterrupt:
        print("stopped after", time.process_time() - sent)
"""
    delays = re.findall(r"stopped after (.*)", python(code, cwd=ROOT / "tests"))
    assert [float(seconds) < 3 for seconds in delays] == [True] * 5, delays


def test_ctrl_c_ends_a_wait_for_threads_or_for_a_sweeps_job():
    # A signal that is raised in another thread wakes no waiting lock, just as Ctrl-C on Windows.
    code = """
import faulthandler, signal, threading, time
from concurrent.futures import Executor, Future
from fbeta.runtime import progress, threads
from fbeta.sweep import sweep
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.dump_traceback_later(60, exit=True)
def interrupt():
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
class Stalled(Executor):
    def submit(self, *args):
        interrupt()
        return Future()
def endless(is_last):
    if is_last:
        interrupt()
    while True:
        progress.pulse()
        time.sleep(0.01)
data = {"a": ([[k] for k in range(40)], [0, 1] * 20)}
for wait in lambda: threads.each(endless, [0, 1]), lambda: sweep(data, executor=Stalled()):
    try:
        with threads.limit(2):
            wait()
    except KeyboardInterrupt:
        print("stopped")
"""
    assert python(code) == "stopped\n" * 2


def test_fits_from_several_threads():
    def fit(solver):
        data = ring(90 if solver == "slsqp" else 1700 if solver == "smo" else 300)
        return FBetaSVC(2, solver=solver).fit(*data).decision_function(NEW)

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(fit, BACKENDS))
    np.testing.assert_allclose(together, [fit(solver) for solver in BACKENDS], atol=1e-3)


@needs_fork
def test_a_fit_in_a_forked_child():
    code = """
import os, warnings
from support import ring
from fbeta import FBetaSVC
first = FBetaSVC(n_jobs=2).fit(*ring(3000)).C_
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
if not (child := os.fork()):
    os._exit(FBetaSVC(n_jobs=2).fit(*ring(3000)).C_ != first)
print(os.waitpid(child, 0)[1])
"""
    assert python(code, cwd=ROOT / "tests") == "0\n"


@pytest.mark.parametrize("filled", [False, True])
def test_a_cache_folder_that_cannot_be_written_to(filled, tmp_path):
    # Permissions do not bind root, so numba's own probe of a folder is made to fail.
    refusing = """
import tempfile
def refuse(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
    (tmp_path / "own.py").write_text(
        "from fbeta.runtime.jit import jit\n@jit\ndef half(x): return x / 2"
    )
    code = "from own import half; print(half(3), sum(half.stats.cache_hits.values()))"
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": "/nonexistent"}}
    if filled:
        python("from own import half; half(3)", **options)
    assert python(refusing + code, **options) == f"1.5 {filled:d}\n"


@pytest.mark.parametrize("solver", BACKENDS)
def test_nothing_is_printed_unless_asked(solver, capfd):
    FBetaSVC(solver=solver).fit(X[:60], Y[:60])
    with quiet():  # Every row is a support vector, so OSQP has nothing to polish.
        FBetaSVC(solver=solver, C=1e-3, sigma=1).fit(X[:60], Y[:60])
    assert capfd.readouterr() == ("", "")
    FBetaSVC(solver=solver, verbose=True).fit(X[:60], Y[:60])
    out, err = capfd.readouterr()
    assert not out and "evaluations" in err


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


def test_blas_keeps_to_the_budget_and_gets_its_own_count_back():
    def count():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    class Spy:
        def minimize(self, problem, start):
            seen.append(count())
            return SMO().minimize(problem, start)

    seen = []
    with threadpool_limits(2, "blas"):
        FBetaSVC(C=1, sigma=1, solver=Spy(), n_jobs=1).fit(X, Y)
        assert (seen, count()) == ([{1}], {2})


@pytest.mark.parametrize("n", [1, 80, 81, 333])
def test_the_inverse_of_a_triangle(n):
    L = np.random.default_rng(n).random((n, n)) + n * np.eye(n)
    assert np.tril(linalg.invert_triangle(L.copy())) == pytest.approx(
        np.linalg.inv(np.tril(L)), abs=1e-14
    )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_small_fit_starts_no_thread_and_no_blas_spins(n_jobs, monkeypatch):
    seen = set()

    class Watching:
        def minimize(self, problem, start):
            seen.update(
                one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"
            )
            return SMO().minimize(problem, start)

    monkeypatch.setattr(threads, "ThreadPoolExecutor", None)
    with threadpool_limits(2):
        FBetaSVC(solver=Watching(), n_jobs=n_jobs).fit(*blobs(600, 10), groups=[*range(300)] * 2)
        assert {one["num_threads"] for one in threadpool_info()} == {2}
    assert seen == {1}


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
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name in ("container_bytes", "container_cores"):
        monkeypatch.setattr(memory, name, getattr(memory, name).__wrapped__)
    assert (memory.capacity(), threads.count(-1)) == (1000, 1)


def test_lanes_follow_the_processor_that_is_compiled_for(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert python("from fbeta.runtime import lanes; print(lanes.WIDTH)").strip() == "16"


def test_ctrl_c_within_compiled_code():
    with pytest.raises(KeyboardInterrupt), interruptible():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()
    with pytest.raises(SystemError), interruptible():
        raise SystemError


def test_progress_has_a_total(capsys):
    FBetaSVC(kernel="learned", verbose=True).fit(X[:100], Y[:100])
    assert "learning the kernel on 100 rows: 0/45" in capsys.readouterr().err
