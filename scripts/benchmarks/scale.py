"""Large generated data. Each fit has a process of its own, so that its peak memory is known."""

import multiprocessing
import resource
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.protocol import table, timed
from fbeta import FBetaSVC, plots
from fbeta.metrics import fbeta_score

SIZES = (1000, 10_000, 30_000, 100_000, 200_000, 1_000_000)
PEER_SIZE = 200_000


def curved(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """20 Gaussian features, six of which set a noisy, curved boundary. About 15% are positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 20))
    field = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 3] ** 2 + X[:, 4] ** 2) / 2 + X[:, 5]
    return X, np.where(field + 0.5 * rng.normal(size=n) > 2.9, 1, -1)


def _measure(n: int, threads: int, peer: bool) -> list[Any]:
    model: Any = FBetaSVC(beta=2, n_jobs=threads)
    if peer:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline
        from sklearn.svm import LinearSVC

        model = make_pipeline(Nystroem(n_components=1000, random_state=0), LinearSVC())
    else:
        FBetaSVC(beta=2, plan="low_rank").fit(*curved(2000, 2))  # Loads the compiled code.
    (X, y), (X_test, y_test) = curved(n, 0), curved(50_000, 1)
    seconds, _ = timed(lambda: model.fit(X, y), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    how = ["Nystroem + LinearSVC", None] if peer else [model.plan_, model.estimate_.fbeta]
    return [
        n,
        *how,
        fbeta_score(y_test, model.predict(X_test), beta=2),
        seconds,
        f"{peak / 1e9:.2f}",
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


PARTS = {"rows": rows}
