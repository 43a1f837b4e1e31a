import errno
import multiprocessing
import threading
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fbeta import FBetaSVC
from fbeta.errors import FBetaError, FBetaWarning, InputError
from fbeta.solvers import SMO
from fbeta.sweep import Thresholded, read_results, run, sweep
from support import blobs, needs_fork, python, require_dask_clock

X, Y = blobs()


DATA = {"blobs": (X, Y)}


class Bare:
    def __init__(self, tol):
        self.tol = tol

    def minimize(self, problem, start):
        return SMO(self.tol).minimize(problem, start)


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
    assert not any(row["error"] for row in sweep(DATA, path, repeats=150))


@pytest.mark.filterwarnings("ignore")
def test_a_dask_client_and_a_worker_without_fbeta(cluster, monkeypatch):
    with Client(cluster) as client:
        assert sweep(DATA, executor=client)[0]["test_fbeta"] > 0.5
        monkeypatch.setattr(run, "_HAS_FBETA", run._HAS_FBETA.replace("fbeta", "absent"))
        with pytest.raises(InputError, match="cannot import fbeta"):
            sweep(DATA, executor=client)


def test_settings_that_a_repr_hides_make_different_jobs(tmp_path):
    settings = {"C": 1.0}

    def make(random_state):
        return LogisticRegression(**settings)

    def jobs():
        grid = {"solver": [Bare(1e-6), Bare(1e-7)]}
        rows = sweep(DATA, tmp_path / "r", grid=grid) + sweep(
            DATA, tmp_path / "r", methods={"m": make}
        )
        assert not any(row["error"] for row in rows)
        return [row["job"] for row in rows]

    first = jobs()
    settings["C"] = 1e-6
    assert len(set(first)) == 3 and [a == b for a, b in zip(first, jobs(), strict=True)] == [
        1,
        1,
        0,
    ]


@needs_fork
@pytest.mark.filterwarnings("ignore")
def test_a_forked_pool_does_not_keep_the_results_locked(tmp_path):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for repeats in (1, 2):
            assert len(sweep(DATA, tmp_path / "r", repeats=repeats, executor=pool)) == repeats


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


def test_a_peer_gets_the_frames_rows():
    def make(random_state):
        encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
        return make_pipeline(encoder, LogisticRegression())

    frame = pd.DataFrame({"a": X[:, 0], "town": pd.Categorical(["xy"[int(k > 0)] for k in Y])})
    assert sweep({"a": (frame, Y)}, methods={"peer": make})[0]["test_fbeta"] == 1


def test_a_precomputed_kernel_is_split_by_rows_and_columns():
    ours = sweep({"a": (X @ X.T, Y)}, grid={"kernel": "precomputed"})[0]
    assert (
        ours["test_fbeta"] == sweep(DATA, grid={"kernel": "linear", "scale": None})[0]["test_fbeta"]
    )


def texts(n):
    rng = np.random.default_rng(0)
    y = rng.random(n) < 0.3
    words = rng.integers(60, size=(n, 8)) + 15 * y[:, None]
    return pd.Series([" ".join(f"w{k}" for k in own) for own in words]), y


def logistic(beta, random_state):
    return LogisticRegression(random_state=random_state)


def test_on_text_the_default_kernel_and_rbf_are_two_jobs(tmp_path):
    data, path = {"texts": texts(1000)}, tmp_path / "r.csv"
    (default,) = sweep(data, path)
    (named,) = sweep(data, path, grid={"kernel": ["rbf"]})
    (auto,) = sweep(data, grid={"solver": ["auto"]})
    assert len(read_results(path)) == 2
    assert (default["kernel"], default["selected_kernel"]) == ("linear", "linear")
    assert (named["kernel"], named["selected_kernel"]) == ("rbf", "rbf")
    assert (auto["selected_C"], auto["stop_reason"]) == (
        default["selected_C"],
        default["stop_reason"],
    )


def test_a_peer_can_be_given_fbetas_threshold():
    methods = {"plain": logistic, "tuned": Thresholded(logistic), "fbeta": {"kernel": "linear"}}
    data = {"blobs": blobs(3000, share=0.08, gap=1.5)}
    plain, tuned, own = (r["test_fbeta"] for r in sweep(data, methods=methods, grid={"beta": [2]}))
    assert plain + 0.15 < tuned == pytest.approx(own, abs=0.04)


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    rows = sweep({"blobs": blobs()}, tmp_path / "r.csv")
    assert read_results(tmp_path / "r.csv") == rows and not rows[0]["error"]
