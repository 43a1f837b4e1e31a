"""Promises, intervals, leading columns, drift and serving, on the raw tables."""

import itertools
import multiprocessing
import tempfile
import warnings
from argparse import Namespace
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks import tables, trees
from benchmarks.protocol import BETAS, race, table
from fbeta import FBetaSVC
from fbeta.errors import InputError
from fbeta.metrics import count

KERNELS, CONFIDENCES = ("learned", "rbf"), (0.9, 0.95)
PROMISES = (("recall", 0.8), ("recall", 0.9), ("precision", 0.5), ("precision", 0.8))
#: Few enough training rows for hundreds of fits, each of which keeps a large test set.
PROMISE_ROWS, PROMISE_SEEDS = 1500, 9
SAMPLES = (1, 20, 200, 2000)


def _pooled(work: Any, args: Namespace, *axes: Any) -> dict[Any, list[Any]]:
    jobs, found = list(product(tables.paths(args), *axes)), defaultdict(list)
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for pairs in pool.map(work, *zip(*jobs, strict=True)):
            for key, value in pairs:
                found[key].append(value)
    return found


def _promised(path: Path, seed: int, kernel: str) -> list[tuple[Any, Any]]:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = tables.split(path, seed, PROMISE_ROWS)
    model = FBetaSVC(kernel=kernel, n_jobs=1, random_state=seed).fit(X, y)
    values, truth = model.decision_function(X_test) + model.threshold_, y_test == 1

    def tested(**rule: Any) -> Any:
        moved = model.with_threshold(**rule)
        return moved.estimate_, count(truth, values > moved.threshold_, moved.beta)

    found: list[tuple[Any, Any]] = []
    for beta in BETAS:
        estimate, test = tested(beta=beta)
        for measure in ("fbeta", "precision", "recall"):
            low, high = estimate.interval(measure=measure)
            found.append(((kernel, measure), low <= getattr(test, measure) <= high))
    for (measure, least), confidence in product(PROMISES, CONFIDENCES):
        other = "precision" if measure == "recall" else "recall"
        with suppress(InputError):  # The data cannot support it.
            sure, plain = (
                tested(**{measure: least}, **wish)[1] for wish in ({"confidence": confidence}, {})
            )
            held = [getattr(scores, measure) >= least for scores in (sure, plain)]
            found.append(
                (
                    (measure, least, confidence),
                    [*held, getattr(plain, other) - getattr(sure, other)],
                )
            )
    return found


def promises(args: Namespace) -> None:
    found = _pooled(_promised, args, range(PROMISE_SEEDS), KERNELS)
    keys = [(*promise, confidence) for promise, confidence in product(PROMISES, CONFIDENCES)]
    header = [
        "promise",
        "least",
        "confidence",
        "fits",
        "held",
        "without confidence",
        "cost in the other",
    ]
    table(
        header,
        [
            [key[0], str(key[1]), str(key[2]), len(found[key]), *np.mean(found[key], axis=0)]
            for key in keys
        ],
    )
    lines = [
        [k, *(np.mean(found[k, m]) for m in ("fbeta", "precision", "recall"))] for k in KERNELS
    ]
    table(["90% interval covers", "F-beta", "precision", "recall"], lines)


def _used(path: Path) -> list[tuple[Any, Any]]:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = tables.split(path, 0)
    model, rng = FBetaSVC(n_jobs=1).fit(X, y), np.random.default_rng(0)
    some = rng.permutation(len(y_test))[:4000]
    rows, truth = X_test.iloc[some], y_test[some] == 1
    leading = list(model.importances(rows))

    def shuffled(name: str) -> float:
        shuffled = rows.assign(**{name: rows[name].to_numpy()[rng.permutation(len(rows))]})
        return average_precision_score(truth, model.decision_function(shuffled))

    agreeing = len(set(sorted(X, key=shuffled)[:5]) & set(leading[:5]))
    alarms = [
        bool(model.drift(X_test.sample(min(n, len(X_test)), random_state=k)))
        for n in SAMPLES
        for k in range(25)
    ]
    numbers = [k for k in X.select_dtypes("number") if X[k].nunique() > 20 and k in leading[:10]]
    fresh = rows[:200]
    units = [
        k in model.drift(fresh.assign(**{k: fresh[k] * by})) for k in numbers for by in (60, 1 / 60)
    ]
    peer = trees.LightGBM(1, 0).fit(X, y)
    record, ready = rows[:1], peer.prepared(rows[:1])
    (ours, _), (theirs, _) = race(
        [partial(model.predict, record), partial(peer.raw, peer.models[0], ready)], 100
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, "model"))
        size = file.stat().st_size / len(X.assign(label=y).to_csv(index=False))
    measures = [
        agreeing,
        np.mean(alarms),
        np.mean(units) if units else None,
        1000 * ours,
        1000 * theirs,
        size,
    ]
    return [(tables.name_of(path), measures)]


def use(args: Namespace) -> None:
    lines = [[name, *measures] for name, (measures,) in _pooled(_used, args).items()]
    means = [
        np.mean([v for v in column if v is not None])
        for column in list(zip(*lines, strict=True))[1:]
    ]
    header = ["table", "of 5 leading columns agree", "false alarms", "changes of unit found"]
    table([*header, "one row, ms", "LightGBM's", "file / CSV"], [*lines, ["mean", *means]])


def _alarms(path: Path, rows: int, kernel: str) -> list[bool]:
    warnings.simplefilter("ignore")
    X, y, X_test, _ = tables.split(path, 0, rows)
    model, rng = FBetaSVC(kernel=kernel, n_jobs=1).fit(X, y), np.random.default_rng(0)
    batches = [rng.permutation(len(X_test))[:size] for size in (30, 300, 2000) for _ in range(5)]
    return [bool(model.drift(X_test.iloc[batch])) for batch in batches]


def drift(args: Namespace) -> None:
    """False alarms, on batches that are drawn as the training rows were."""
    paths, lines = tables.paths(args), []
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for rows, kernel in itertools.product((300, 3000), ("learned", "rbf")):
            found = np.array(list(pool.map(partial(_alarms, rows=rows, kernel=kernel), paths)))
            names = [
                tables.name_of(path)
                for path, alarms in zip(paths, found, strict=True)
                if alarms.any()
            ]
            lines.append([kernel, rows, found.size, int(found.sum()), ", ".join(names)])
    table(["kernel", "training rows", "batches", "alarms", "on"], lines)


PARTS = {"promises": promises, "use": use, "drift": drift}
