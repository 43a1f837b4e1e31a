"""Large generated data. Each fit has a process of its own, so that its peak memory is known."""

import multiprocessing
import sys
import time
from argparse import Namespace
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

from benchmarks.protocol import table, timed
from benchmarks.rows import best_score, payments
from benchmarks.tables import mean_estimate, mean_score
from fbeta import FBetaSVC, plots
from fbeta.metrics import fbeta_score
from fbeta.training.cluster.tasks import Runner

SIZES = (1000, 10_000, 30_000, 100_000, 200_000, 1_000_000)
PEER_SIZE, FILE_ROWS = 200_000, 250_000


def curved(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """20 Gaussian features, six of which set a noisy, curved boundary. About 15% are positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 20))
    field = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] ** 2 + X[:, 4] ** 2) / 2 + X[:, 5]
    return X, np.where(field + 0.5 * rng.normal(size=n) > 2.9, 1, -1)


def documents(n: int, seed: int) -> tuple[Any, np.ndarray]:
    """50 of 50,000 words a row, by Zipf's law, under a noisy linear rule. 15% are positive."""
    rng, weights = np.random.default_rng(seed), np.random.default_rng(99).normal(size=50_000)
    words = np.exp(rng.uniform(np.log(20), np.log(50_000), 50 * n)).astype(np.int32)
    X = sparse.csr_array((np.full(50 * n, 50**-0.5), words, 50 * np.arange(n + 1)), (n, 50_000))
    field = X @ weights + 0.3 * rng.normal(size=n)
    return X, np.where(field > np.quantile(field, 0.85), 1, -1)


def _peak() -> str:
    """This process's memory at its highest, in GB."""
    if sys.platform == "win32":  # It has no getrusage.
        return ""
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f}"


def _measure(n: int, threads: int, peer: bool, kernel: str = "rbf") -> list[Any]:
    model: Any = FBetaSVC(beta=2, kernel=kernel, n_jobs=threads)
    make: Any = documents if kernel == "linear" else curved
    if peer:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        model = make_pipeline(Nystroem(n_components=1000, random_state=0), LinearSVC())
    else:
        plan = {"rbf": "low_rank", "learned": "cells"}.get(kernel, "auto")
        FBetaSVC(kernel=kernel, plan=plan).fit(*make(2400, 2))  # Loads the compiled code.
    (X, y), (X_test, y_test) = make(n, 0), make(50_000, 1)
    seconds, _ = timed(lambda: model.fit(X, y), 1)
    peak = _peak()
    how = ["Nystroem + LinearSVC", None] if peer else [model.plan_, model.estimate_.fbeta]
    return [
        n,
        *how,
        fbeta_score(y_test, model.predict(X_test), beta=2),
        seconds,
        peak,
    ]


def rows(args: Namespace) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        ours = [pool.submit(_measure, n, args.threads, False).result() for n in SIZES]
        peer = pool.submit(_measure, PEER_SIZE, args.threads, True).result()
    header = ["rows", "plan", "estimated F2", "test F2", "seconds", "peak GB"]
    table(header, [[f"{row[0]:,}", *row[1:]] for row in (*ours, peer)])
    left, right = plots.panels(2)
    for ax, column, label in ((left, 4, "seconds"), (right, 3, "test F2")):
        ax.plot(SIZES, [row[column] for row in ours], "o-", label="fbeta, the whole job")
        ax.plot(PEER_SIZE, peer[column], "s", label=f"one {peer[1]} fit")
        ax.set(xscale="log", xlabel="rows", ylabel=label)
    left.set_yscale("log")
    left.legend()
    plots.save(left.figure, args.out / "scale.png")


def tenfold(args: Namespace) -> None:
    """How the time grows from some rows to ten times as many."""
    jobs = [("learned", 100_000), ("learned", 1_000_000), ("linear", 50_000), ("linear", 500_000)]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        found = [[k, *pool.submit(_measure, n, args.threads, False, k).result()] for k, n in jobs]
    table(["kernel", "rows", "plan", "estimated F2", "test F2", "seconds", "peak GB"], found)


def orders(n: int, seed: int) -> Any:
    """16 numbers and 4 categories, of which 8 set a noisy, curved boundary. 1% are positive."""
    import pandas

    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=50)
    X, codes = rng.normal(size=(n, 16)), rng.integers(0, (50, 20, 8, 3), (n, 4))
    field = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] ** 2 + X[:, 4] ** 2) / 2 + X[:, 5]
    field += 0.5 * effects[codes[:, 0]] + 0.5 * effects[codes[:, 2]] * X[:, 5]
    table = pandas.DataFrame(X, columns=[f"x{k}" for k in range(16)])
    for k, column in enumerate(codes.T):
        table[f"c{k}"] = np.array([f"level {code}" for code in range(50)], object)[column]
    return table.assign(label=(field + 0.8 * rng.normal(size=n) > 6.75) * 1)


def _from_parquet(folder: str, files: int, on_cluster: bool) -> list[Any]:
    import dask.dataframe
    from distributed import Client

    paths, model = [f"{folder}/{k}.parquet" for k in range(files)], FBetaSVC(2, kernel="learned")
    table = dask.dataframe.read_parquet(paths)
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    stages: dict[str, float] = defaultdict(float)

    def keep(runner: Runner, stage: str, tasks: Any, untimed: Any = Runner.keep) -> Any:
        began, kept = time.perf_counter(), untimed(runner, stage, tasks)
        stages[stage.split()[0]] += time.perf_counter() - began
        return kept

    with (
        Client(n_workers=2, **settings) if on_cluster else nullcontext(),
        mock.patch.object(Runner, "keep", keep),
    ):
        table = table if on_cluster else table.compute()
        seconds, _ = timed(lambda: model.fit(table.drop(columns="label"), table["label"]), 1)
    peak, test = _peak(), orders(2_000_000, 1000)
    score = model.score(test.drop(columns="label"), test["label"])
    where = "two workers" if on_cluster else "memory"
    spent = ", ".join(f"{stage} {part:.0f}" for stage, part in stages.items())
    return [f"{files * FILE_ROWS:,}", where, model.estimate_.fbeta, score, seconds, spent, peak]


def cluster(args: Namespace) -> None:
    """From Parquet on two workers of 2 GB, and a million rows in memory."""
    context = multiprocessing.get_context("spawn")
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for k in range(80):
            orders(FILE_ROWS, k).to_parquet(f"{folder}/{k}.parquet")
        jobs = (4, False), (8, True), (80, True)
        found = [pool.submit(_from_parquet, folder, *job).result() for job in jobs]
    header = ["rows", "on", "estimated F2", "test F2", "seconds", "by stage", "client's peak GB"]
    table(header, found)


def merchants(args: Namespace) -> None:
    """Two million payments to 100,000 merchants, against a lookup of their smoothed rates."""
    import dask.dataframe
    from distributed import Client

    (X, y), test = payments(2_000_000, 100_000, 0), payments(500_000, 100_000, 1)
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with TemporaryDirectory() as folder, Client(n_workers=2, **settings):
        for k in range(0, len(y), FILE_ROWS):
            X.assign(label=y)[k : k + FILE_ROWS].to_parquet(f"{folder}/{k}.parquet")
        frame = dask.dataframe.read_parquet(folder)
        seconds, model = timed(lambda: FBetaSVC().fit(frame.drop(columns="label"), frame.label), 1)
    share, counts = np.mean(y == 1), X.assign(hit=y == 1).groupby("merchant").hit
    rates = test[0].merchant.map((counts.sum() + share) / (counts.size() + 1)).fillna(share)
    score = mean_score(model, *test)
    lines = [["fbeta", score, mean_estimate(model), seconds]]
    lines.append(
        ["the lookup, at its best thresholds", best_score(test[1], rates.to_numpy()), "", ""]
    )
    table(["method", "F-beta", "estimate", "seconds"], lines)


PARTS = {"rows": rows, "tenfold": tenfold, "cluster": cluster, "merchants": merchants}
