"""Running jobs on processes and clusters, and surviving their loss."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import sweep_methods
from fbeta import FBetaSVC
from fbeta.errors import FBetaError, FBetaWarning, InputError
from fbeta.selection.units import Units
from fbeta.solvers import SMO, register_solver
from fbeta.sweep import read_results, run, summarise, sweep
from support import DIABETES, ROOT, blobs, needs_fork, python, require_dask_clock

SETS = {"one": blobs(100), "=two": blobs(100, seed=1)}
DATA = {"blobs": blobs()}


SCORES = ("data", "beta", "seed", "selected_C", "selected_threshold", "test_fbeta", "tp")


def here(*args, **options):
    with ThreadPoolExecutor(1) as pool:
        return sweep(*args, executor=pool, **options)


def scores(rows):
    return [[row[name] for name in SCORES] for row in rows]


def test_rows_are_what_fitting_by_hand_gives(tmp_path):
    register_solver("tight", SMO(1e-9))
    grid = {"beta": [0.5, 2], "solver": ["auto", "tight"]}
    rows = sweep(SETS, tmp_path / "r.csv", grid=grid, repeats=2, seed=5, jobs=2)
    assert len(rows) == 16 and sorted(map(str, rows)) == sorted(
        map(str, read_results(tmp_path / "r.csv"))
    )
    for row in rows:
        X, y = SETS[row["data"]]
        held = Units().held_out(y, row["seed"], 0.3).held
        model = FBetaSVC(row["beta"], solver=row["solver"], kernel="rbf").fit(X[~held], y[~held])
        assert (row["selected_C"], row["test_fbeta"]) == pytest.approx(
            (model.C_, model.score(X[held], y[held]))
        )
    assert "'=two" in (tmp_path / "r.csv").read_text()
    entry, own = summarise(rows, ["data"])[0], [row["test_fbeta"] for row in rows[:8]]
    assert (entry["test_fbeta"], entry["test_fbeta_se"]) == pytest.approx(
        (np.mean(own), np.std(own, ddof=1) / 8**0.5)
    )


@pytest.mark.parametrize("how", ["kill", "interrupt"])
def test_a_stopped_sweep_keeps_its_rows_and_does_only_the_rest(cli, how, jobs_in_a_thread):
    arguments = ["sweep", str(DIABETES), "--beta", "1", "2", "--repeats", "10", "-o", "r.csv"]
    path, pipes = Path("r.csv"), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # The child raises its own SIGINT when told to, since Windows cannot send one to a process.
    code = """
import os, signal, sys, threading, time
from fbeta.cli import main
def interrupt():
    while not os.path.exists("stop"):
        time.sleep(0.005)
    signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
sys.exit(main())
"""
    with subprocess.Popen([sys.executable, "-c", code, *arguments], **pipes) as child:
        while child.poll() is None and (not path.exists() or path.read_bytes().count(b"\n") < 8):
            time.sleep(0.005)
        if how == "kill":
            child.kill()
        else:
            Path("stop").touch()
        try:  # The pipes close only when the worker has gone too.
            assert b"Traceback" not in child.communicate(timeout=60)[1]
        finally:
            child.kill()
    kept = path.read_bytes()
    assert 7 <= len(read_results(path)) < 20
    path.write_bytes(kept + b'1,0123,"cut sho')
    assert "±" in cli(*arguments)[0]
    assert path.read_bytes().startswith(kept) and path.read_bytes().count(b"\n") == 21
    assert len(read_results(path)) == 20


def test_failing_jobs_and_dying_workers_are_recorded(tmp_path):
    methods = {
        "dies": sweep_methods.dying,
        "raises": sweep_methods.raising,
        "dies once": partial(sweep_methods.dying_once, str(tmp_path / "marker")),
        "works": {},
    }
    dies, raises, once, works = sweep({"a": blobs()}, tmp_path / "r.csv", methods=methods, seed=3)
    assert "died" in dies["error"] and raises["error"] == "RuntimeError: =first line second line"
    assert "died" in once["warnings"] and once["test_fbeta"] == works["test_fbeta"] > 0.5
    assert len(read_results(tmp_path / "r.csv")) == 4


def test_the_exit_status_tells_of_failed_jobs(cli, jobs_in_a_thread):
    arguments = [
        "sweep",
        DIABETES,
        "--optimizer",
        "bfgs",
        "--criterion",
        "span",
        "cv",
        "-o",
        "r.csv",
    ]
    assert "1 of 2 jobs failed" in cli(*arguments, "--plot", "p.png", status=1)[1]
    before = Path("r.csv").read_text()
    cli(*arguments, status=1)
    assert Path("r.csv").read_text() == before and Path("p.png").exists()
    cli(*arguments, "--retry-failed", status=1)
    assert Path("r.csv").read_text().count("\n") == 4 and len(read_results("r.csv")) == 2
    assert (
        "unknown solver" in cli("sweep", DIABETES, "--solver", "smoo", "-o", "s.csv", status=2)[1]
    )


def texts(n):
    rng = np.random.default_rng(0)
    y = rng.random(n) < 0.3
    words = rng.integers(60, size=(n, 8)) + 15 * y[:, None]
    return pd.Series([" ".join(f"w{k}" for k in own) for own in words]), y


def test_on_text_the_default_kernel_and_rbf_are_two_jobs(tmp_path):
    data, path = {"texts": texts(1000)}, tmp_path / "r.csv"
    (default,) = sweep(data, path)
    (named,) = here(data, path, grid={"kernel": ["rbf"]})
    (auto,) = here(data, grid={"solver": ["auto"]})
    assert len(read_results(path)) == 2
    assert (default["kernel"], default["selected_kernel"]) == ("linear", "linear")
    assert (named["kernel"], named["selected_kernel"]) == ("rbf", "rbf")
    assert (auto["selected_C"], auto["stop_reason"]) == (
        default["selected_C"],
        default["stop_reason"],
    )


def test_a_function_that_workers_cannot_import():
    code = """
import numpy as np, fbeta, fbeta.sweep
def make(random_state): return fbeta.FBetaSVC()
X = np.sin(np.arange(400.0) ** 2).reshape(200, 2)
print(fbeta.sweep.sweep({"a": (X, X[:, 0] > 0)}, methods={"m": make})[0]["test_fbeta"])
"""
    assert float(python(code)) > 0.8
    with pytest.warns(FBetaWarning, match="one at a time"):
        assert not sweep(DATA, methods={"m": lambda random_state: FBetaSVC()}, jobs=2)[0]["error"]


@needs_fork
@pytest.mark.filterwarnings("ignore")
def test_a_forked_pool_does_not_keep_the_results_locked(tmp_path):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for repeats in (1, 2):
            assert len(sweep(DATA, tmp_path / "r", repeats=repeats, executor=pool)) == repeats


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    from distributed import Client

    def start(module, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            *arguments,
            "--host",
            "127.0.0.1",
        ]
        command += [
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            tmp_path / "s.json",
        ]
        environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}
        child = stack.enter_context(
            subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL)
        )
        stack.callback(child.kill)
        return child

    require_dask_clock()
    options = {"grid": {"beta": [1, 2]}, "repeats": 4}
    with ExitStack() as stack:
        start("dask_scheduler", "--port", "0")
        workers = [start("dask_worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with Client(scheduler_file=tmp_path / "s.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        methods = {"m": partial(sweep_methods.dying_once, str(tmp_path / "marker"))}
        with pytest.warns(FBetaWarning, match="lost the worker"):
            remote = sweep(SETS, tmp_path / "r.csv", methods=methods, executor=address, **options)
        assert {worker.poll() for worker in workers} == {sweep_methods.KILLED, None}
    assert scores(remote) == scores(here(SETS, **options))


@pytest.fixture
def cluster():
    require_dask_clock()
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        dashboard_address="127.0.0.1:0",
        protocol="tcp://",
        host="127.0.0.1",
    ) as one:
        yield one


@pytest.mark.filterwarnings("ignore")
def test_jobs_lost_with_the_scheduler_leave_no_row(cluster, tmp_path):
    path, address = tmp_path / "r.csv", cluster.scheduler_address

    def close():
        while not (path.exists() and read_results(path)):
            time.sleep(0.01)
        cluster.close()

    threading.Thread(target=close, daemon=True).start()
    with pytest.raises(FBetaError, match=address):
        sweep(DATA, path, repeats=150, executor=address)
    assert 0 < len(rows := read_results(path)) < 150 and not any(row["error"] for row in rows)
    assert not any(row["error"] for row in here(DATA, path, repeats=150))


@pytest.mark.filterwarnings("ignore")
def test_a_dask_client_and_a_worker_without_fbeta(cluster, monkeypatch):
    with Client(cluster) as client:
        assert sweep(DATA, executor=client)[0]["test_fbeta"] > 0.5
        monkeypatch.setattr(run, "_HAS_FBETA", run._HAS_FBETA.replace("fbeta", "absent"))
        with pytest.raises(InputError, match="cannot import fbeta"):
            sweep(DATA, executor=client)
