"""Data and independent reference computations for the tests."""

import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import time
import tracemalloc
import warnings
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from fbeta.errors import ConvergenceWarning, FBetaWarning
from fbeta.solvers import available_solvers
from fbeta.sweep.results import as_row

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
DIABETES = DATA / "diabetes.csv"
BACKENDS = ["auto", *available_solvers()]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_memory_cap = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")


def diabetes(rows=None, standardise=True):
    table = np.loadtxt(DIABETES, str, delimiter=",", skiprows=1)[:rows]
    X = table[:, :-1].astype(float)
    return (X - X.mean(0)) / X.std(0) if standardise else X, np.where(
        table[:, -1] == "positive", 1, -1
    )


def blobs(n=120, d=4, seed=0, share=0.3, gap=2.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.where(np.arange(n) < share * n, 1, -1))
    return rng.normal(size=(n, d)) + gap * (y > 0)[:, None] / d**0.5, y


def ring(n=300, seed=0, noise=0.3, extra=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2 + extra))
    return X, np.where(np.hypot(X[:, 0], X[:, 1]) + noise * rng.normal(size=n) > 1.6, 1, -1)


def phone_calls(n, seed):
    """A DataFrame with a skewed column, a category, a mostly zero column and an idle one."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"minutes": rng.lognormal(3, 0.5, n), "noise": rng.normal(size=n)})
    X["town"] = rng.choice(["Oslo", "Rome", "Bern"], n)
    X["refund"] = np.where(rng.random(n) < 0.85, 0, rng.lognormal(2, 0.5, n))
    field = 4 * np.log(X.minutes / 20) + 2 * (X.town == "Rome") + rng.normal(size=n)
    return X, np.where(field > 2.5, "fraud", "ok")


def visits(n, seed=0):
    """A DataFrame with a column of each type, and missing values."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    gaps = rng.random((n, 3)) < 0.1
    X = pd.DataFrame(
        {
            "amount": np.where(gaps[:, 0], np.nan, rng.normal(size=n).round(3)),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h"),
            "wait": pd.to_timedelta(rng.integers(900, size=n), "s"),
            "grade": pd.Categorical(rng.integers(1, 4, n)),
            "town": np.where(gaps[:, 1], None, rng.choice(["Oslo", "São Paulo", "東京"], n)),
            "member": rng.random(n) < 0.4,
        }
    )
    field = X.amount.fillna(0) + X.wait.dt.seconds / 400 + (X.grade == 2) + X.day.dt.month / 9
    return X, np.where(field + X.member + (X.town == "Oslo") > 3.5, "late", "fine")


def as_files(X, folder):
    """Write `visits` in each format, and return the paths."""
    from pyarrow import feather

    X.to_parquet(folder / "a.parquet")
    feather.write_feather(X.reset_index(drop=True), folder / "a.feather")
    X.assign(wait=X.wait.dt.total_seconds()).to_csv(folder / "a.csv", index=False)
    X.assign(wait=X.wait.dt.total_seconds()).to_excel(folder / "a.xlsx", index=False)
    return [folder / f"a.{ending}" for ending in ("parquet", "feather", "csv", "xlsx")]


def interior_point(problem):
    """The optimum by Clarabel, which shares nothing with the backends."""
    clarabel = pytest.importorskip("clarabel", exc_type=ImportError)
    n, boxed = len(problem), np.isfinite(problem.u)
    A = sparse.csc_matrix(np.vstack([problem.s, -np.eye(n), np.eye(n)[boxed]]))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(A.shape[0] - 1)]
    b = np.r_[problem.t, np.zeros(n), problem.u[boxed]]
    P = sparse.csc_matrix(np.triu(problem.Q))
    return clarabel.DefaultSolver(P, problem.p, A, b, cones, settings).solve()


def polars():
    """The library. The test is skipped where its compiled part does not load."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Polars binary is missing")
        import polars
    if not polars.__version__:
        pytest.skip("polars does not load here")
    return polars


def require_dask_clock():
    """Skip under Wine, where Dask's scheduler would wait for ever for Windows's coarse clock."""
    is_fine = len({time.time() for _ in range(100)}) > 20
    if sys.platform == "win32" and sys.version_info < (3, 13) and is_fine:
        pytest.skip("Dask's scheduler does not start with this clock")


def violation(problem, x):
    """The optimality conditions, from the dense Q."""
    pull = -problem.s * (problem.Q @ x + problem.p)
    up = np.where(problem.s > 0, x < problem.u, x > 0)
    down = np.where(problem.s > 0, x > 0, x < problem.u)
    gap = pull[up].max(initial=-np.inf) - pull[down].min(initial=np.inf)
    return max(gap, 0) / (np.abs(problem.p).max() or 1)


def slope(function, x, step=1e-5):
    return (function(x * (1 + step)) - function(x * (1 - step))) / (2 * step * x)


@contextmanager
def quiet():
    """Ignore fbeta's own warnings; any other is still an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FBetaWarning)
        yield


def python(code, *args, **options):
    """Run code in a new process, and return what it printed."""
    command = [sys.executable, "-W", "error", "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def peak_memory(function):
    """In bytes, of what Python and numpy allocate."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def arguments(line):
    """Of a command in the manual. Two repeats of a sweep show as much as ten that it works."""
    return shlex.split(re.sub(r"--repeats \d+", "--repeats 2", line), comments=True)[1:]


def program(code):
    """Run a program of the manual in the current folder, and return what it printed."""
    Path("page.py").write_text(code, encoding="utf-8")
    return script(Path("page.py"))


def script(path, *args):
    """Run a file as the main module of this process, and return what it printed.

    That saves loading the libraries again. A sweep's workers still import the file.
    """
    path = path.resolve()
    with (
        redirect_stdout(io.StringIO()) as out,
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(sys, "argv", [str(path), *args]),
        mock.patch.object(sys, "path", [str(path.parent), *sys.path]),
        mock.patch.dict(os.environ),
    ):
        warnings.simplefilter("error", ConvergenceWarning)
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as stop:
            assert not stop.code
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    return out.getvalue()


def result_rows(scores, names="abcdefg", measure="test_fbeta"):
    """Rows of a sweep's results, from an array of scores by data set, seed and method."""
    shared = {"train_rows": 80, "test_rows": 20, "beta": 1, "release": "9"}
    return [
        as_row(shared | {"data": f"d{data}", "seed": seed, "method": names[k], measure: value})
        for (data, seed, k), value in np.ndenumerate(scores)
    ]
