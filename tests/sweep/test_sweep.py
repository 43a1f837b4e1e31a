import csv
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sweep_methods
from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning, InputError
from fbeta.selection.units import Units
from fbeta.solvers import SMO, register_solver
from fbeta.sweep import read_results, results, summarise, sweep
from support import DATA, DIABETES, ROOT, blobs, require_dask_clock

SETS = {"one": blobs(100), "=two": blobs(100, seed=1)}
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
def test_a_stopped_sweep_keeps_its_rows_and_does_only_the_rest(cli, how):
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


def test_the_exit_status_tells_of_failed_jobs(cli):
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


def test_changed_data_are_not_finished_work(tmp_path):
    X, y = blobs()
    (first,) = here({"a": (X, y)}, tmp_path / "r.csv")
    assert here({"a": (X.copy(), y)}, tmp_path / "r.csv") == [first]
    X[7, 1] += 1e-9
    (second,) = here({"a": (X, y)}, tmp_path / "r.csv")
    assert read_results(tmp_path / "r.csv") == [first, second] and first["job"] != second["job"]


def test_a_file_in_use_or_of_another_kind_is_left_alone(tmp_path):
    path = tmp_path / "r.csv"
    with ExitStack() as stack:
        results.Results(path, stack)
        with pytest.raises(InputError, match="another sweep"):
            here(SETS, path)
    newer = (DATA / "results-v1.csv").read_text().replace("\n1,", "\n3,")
    for content, cause in (
        ("a,b\n1,2", "not the results"),
        ("notes", "not the results"),
        (newer, "newer"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            here(SETS, path)
        assert path.read_text() == content


def test_version_1_results_open_and_count_as_done(cli):
    Path("diabetes.csv").write_bytes(DIABETES.read_bytes())
    Path("r.csv").write_bytes(stored := (DATA / "results-v1.csv").read_bytes())
    expected = json.loads((DATA / "expected-v1.json").read_text())["results"]
    assert [row["test_fbeta"] for row in read_results("r.csv")] == expected
    cli("sweep", "diabetes.csv", "--beta", 1, 2, "-o", "r.csv")
    assert Path("r.csv").read_bytes() == stored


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
    options = {"grid": {"beta": [1, 2]}, "repeats": 6}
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


def test_a_changed_function_is_not_finished_work(tmp_path):
    def method(C):
        return {"m": lambda random_state: FBetaSVC(C=C)}

    found = [here({"a": blobs()}, tmp_path / "r.csv", methods=method(C))[0] for C in (1, 2, 1)]
    assert [row["selected_C"] for row in found] == [1, 2, 1] and found[0] == found[2]


@pytest.mark.parametrize(("column", "cell"), [("train_rows", "0"), ("test_fbeta", "nan")])
def test_a_finished_row_without_its_measures_is_named(column, cell, tmp_path):
    header, row = csv.reader((DATA / "2.1.0" / "results.csv").read_text().splitlines()[:2])
    row[header.index(column)] = cell
    with open(path := tmp_path / "results.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, row])
    with pytest.raises(InputError, match="line 2"):
        read_results(path)


def test_text_left_to_fbeta_keeps_the_kernel(tmp_path):
    (row,) = sweep({"a": blobs(80)}, tmp_path / "a.csv", grid={"text": ["auto"]}, repeats=1)
    assert row["selected_kernel"] == "rbf"
