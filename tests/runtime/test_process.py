"""How a fit shares its process: memory, Ctrl-C, threads, forks and output."""

import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fbeta import FBetaSVC
from fbeta.runtime import threads
from fbeta.solvers import SMO
from support import BACKENDS, ROOT, blobs, needs_fork, python, quiet, ring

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
for model, data in [
    (FBetaSVC(C=1e4, sigma=.3, solver="smo", loss="hinge"), blobs(30_000)),
    (FBetaSVC(solver="newton", plan="exact"), blobs(2500)),
    (FBetaSVC(solver="osqp"), blobs(900)),
    (FBetaSVC(solver="slsqp"), blobs(300)),
    (FBetaSVC(n_jobs=2), (blobs(25_000)[0], np.arange(25_000) % 4)),
]:
    threading.Timer(1, interrupt).start()
    try:
        model.fit(*data)
    except KeyboardInterrupt:
        print("delay", time.process_time() - sent)
"""
    delays = re.findall(r"delay (\S+)", python(code, cwd=ROOT / "tests"))
    assert [float(delay) < 3 for delay in delays] == [True] * 5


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


@pytest.mark.parametrize("solver", BACKENDS)
def test_nothing_is_printed_unless_asked(solver, capfd):
    FBetaSVC(solver=solver).fit(X[:60], Y[:60])
    with quiet():  # Every row is a support vector, so OSQP has nothing to polish.
        FBetaSVC(solver=solver, C=1e-3, sigma=1).fit(X[:60], Y[:60])
    assert capfd.readouterr() == ("", "")
    FBetaSVC(solver=solver, verbose=True).fit(X[:60], Y[:60])
    out, err = capfd.readouterr()
    assert not out and "evaluations" in err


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


def test_progress_has_a_total(capsys):
    FBetaSVC(kernel="learned", verbose=True).fit(X[:100], Y[:100])
    assert "learning the kernel on 100 rows: 0/45" in capsys.readouterr().err
