"""The time of whole jobs."""

import os
import subprocess
import sys
import tempfile
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.svm import SVC

from benchmarks import peers, protocol
from benchmarks.protocol import means, overall, table, timed
from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning
from fbeta.io import read_data
from fbeta.sweep import sweep

DIABETES = Path(__file__).parents[2] / "tests" / "data" / "diabetes.csv"
_SKLEARN_SCRIPT = """
import sys, numpy
from sklearn.svm import SVC
table = numpy.loadtxt(sys.argv[1], str, delimiter=",", skiprows=1)
SVC().fit(table[:, :-1].astype(float), table[:, -1])
"""


def small(args: Namespace) -> None:
    methods = {"fbeta": {}, "grid": peers.Grid, "optuna": peers.Optuna, "halving": peers.Halving}
    rows = protocol.run(args, "small", protocol.load(args), methods)
    score, seconds = means(rows, "test_fbeta"), means(rows, "seconds")
    table(
        ["method", "test F-beta", "seconds (geometric mean)", "times fbeta's"],
        [
            [
                k,
                overall(score[k]),
                geometric_mean(seconds[k].values()),
                protocol.speed_up_text(protocol.speed_ups(rows, "fbeta", k))
                if k != "fbeta"
                else "",
            ]
            for k in methods
        ],
    )


def full(args: Namespace) -> None:
    sets = protocol.load(args, ("phoneme", "satimage-4", "spambase", "page-blocks"))
    rows = protocol.run(
        args, "full", sets, {"fbeta": {}, "grid": peers.Grid}, [2], protocol.full_size
    )
    score, seconds = means(rows, "test_fbeta"), means(rows, "seconds")
    ratios = protocol.speed_ups(rows, "fbeta", "grid")
    lines = [
        [
            k,
            score["fbeta"][k],
            score["grid"][k],
            seconds["fbeta"][k],
            f"{seconds['grid'][k]:.1f}",
            f"{ratios[k]:.0f}",
        ]
        for k in sets
    ]
    mean = [
        "mean",
        overall(score["fbeta"]),
        overall(score["grid"]),
        "",
        "",
        f"{geometric_mean(ratios.values()):.0f}",
    ]
    table(["set", "F2", "grid's F2", "seconds", "grid's seconds", "times faster"], [*lines, mean])


def letter(args: Namespace) -> None:
    warnings.simplefilter("ignore", FBetaWarning)
    data = protocol.load(args, ["letter-vowel"])["letter-vowel"]
    X, y, X_test, y_test = protocol.full_size(data.X, data.y, 0)
    ours, model = timed(lambda: FBetaSVC(beta=2, kernel="rbf", n_jobs=args.threads).fit(X, y), 2)
    peer, _ = timed(lambda: SVC().fit(X, y), 2)
    row = [model.score(X_test, y_test), model.estimate_.fbeta, ours, peer, f"{ours / peer:.1f}"]
    table(["F2", "estimated", "seconds", "one SVC() fit", "ratio"], [row])


def startup(args: Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        run = partial(subprocess.run, check=True, capture_output=True, env=environment)
        ours = partial(run, [sys.executable, "-m", "fbeta", "train", DIABETES, "--kernel", "rbf"])
        first, second = timed(ours, 1)[0], timed(ours, 5)[0]
        theirs, _ = timed(partial(run, [sys.executable, "-c", _SKLEARN_SCRIPT, DIABETES]), 5)
    header = ["first run, s", "later runs, s", "one SVC() script, s", "ratio"]
    table(header, [[f"{first:.1f}", second, theirs, f"{second / theirs:.2f}"]])


def reading(args: Namespace) -> None:
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100_000, 20)).round(6), rng.integers(2, size=100_000)
    with tempfile.TemporaryDirectory() as folder:
        csv, svm = f"{folder}/data.csv", f"{folder}/data.svm"
        np.savetxt(csv, np.column_stack([X, y]), "%.7g", ",")
        dump_svmlight_file(X, y, svm, zero_based=False)
        theirs = {csv: partial(np.loadtxt, delimiter=","), svm: load_svmlight_file}
        times = [
            (timed(partial(read_data, p))[0], timed(partial(f, p))[0]) for p, f in theirs.items()
        ]
    names = ("CSV, against numpy.loadtxt", "LIBSVM, against load_svmlight_file")
    rows = [[name, a, b, f"{a / b:.2f}"] for name, (a, b) in zip(names, times, strict=True)]
    table(["100,000 x 20", "seconds", "peer's seconds", "ratio"], rows)


def workers(args: Namespace) -> None:
    sets = protocol.load(args, ("phoneme", "satimage-4", "banana"))
    work = partial(sweep, sets, grid={"beta": protocol.BETAS}, repeats=14, holdout=0.5)
    (alone, _), (paired, _) = protocol.race([partial(work, jobs=count) for count in (1, 2)], 2)
    table(
        ["one worker, s", "two workers, s", "ratio"],
        [[f"{alone:.1f}", f"{paired:.1f}", f"{alone / paired:.2f}"]],
    )


PARTS = {part.__name__: part for part in (small, full, letter, startup, reading, workers)}
