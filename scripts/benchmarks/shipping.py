"""Export, doubtful labels and subgroups, with one learned model for each table."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import tables, trees
from benchmarks.protocol import table, timed
from fbeta import FBetaSVC
from fbeta.metrics import count
from fbeta.model.attributes import fitted
from fbeta.runtime.checks import import_extra

FLIPPED = 0.03
#: It fails if fbeta or numba is imported.
_SERVE = """
import sys
sys.modules.update(fbeta=None, numba=None)
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1] + "/m.onnx")
rows = {k: v[: int(sys.argv[2])] for k, v in np.load(sys.argv[1] + "/rows.npz").items()}
rows = {one.name: rows[str(k)] for k, one in enumerate(session.get_inputs())}
np.save(sys.argv[1] + "/score.npy", session.run(["score"], rows)[0])
"""
_LOAD = """
import pickle, sys, fbeta
fbeta.load(sys.argv[1] + "/m.fbeta").predict(pickle.load(open(sys.argv[1] + "/record", "rb")))
"""


def _feed(model: FBetaSVC, X: Any) -> dict[str, Any]:
    feed = {}
    for column in fitted(model).schema.columns:
        series = X[column.name]
        if column.kind == "category":
            feed[column.name] = series.astype(object).fillna("").to_numpy().astype(str)
        elif column.kind == "date":
            feed[column.name] = (series.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        elif column.kind == "number":
            feed[column.name] = series.to_numpy(float)
    return {name: values[:, None] for name, values in feed.items()}


def _exported(model: FBetaSVC, X: Any, cold: bool) -> dict[str, float]:
    runtime, feed, record = (
        import_extra("onnxruntime", "bench"),
        _feed(model, X),
        X[:1].to_dict("records"),
    )
    with TemporaryDirectory() as folder:

        def run(code: str, rows: int, **more: str) -> float:
            command = [sys.executable, "-c", code, folder, str(rows)]
            return timed(partial(subprocess.run, command, check=True, env=os.environ | more), 1)[0]

        model.export(f"{folder}/m.onnx")
        np.savez(f"{folder}/rows.npz", **{str(k): values for k, values in enumerate(feed.values())})
        run(_SERVE, len(X))
        close = np.abs(np.load(f"{folder}/score.npy") - model.decision_function(X)) <= 1e-3
        found = {"ONNX within 1e-3": close.mean()}
        if cold:
            model.save(f"{folder}/m.fbeta")
            Path(folder, "record").write_bytes(pickle.dumps(record))
            print(
                f"from a cold process: ONNX {run(_SERVE, 1):.2f} s, fbeta with an empty cache "
                f"{run(_LOAD, 1, NUMBA_CACHE_DIR=folder):.2f} s, "
                f"with a full one {run(_LOAD, 1):.2f} s\n",
                flush=True,
            )
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = runtime.InferenceSession(f"{folder}/m.onnx", options)
    first = {name: values[:1] for name, values in feed.items()}
    ours, theirs = (
        timed(lambda: model.predict(record), 20),
        timed(lambda: session.run(None, first), 20),
    )
    return found | {"one record, times faster": ours[0] / theirs[0]}


def _doubtful(X: Any, y: Any) -> dict[str, float]:
    flipped = np.random.default_rng(0).permutation(len(y)) < FLIPPED * len(y)
    noisy = np.where(flipped, -y, y)
    ours = FBetaSVC(n_jobs=1).fit(X, noisy)
    theirs = trees.LightGBM(1, 0).fit(X, noisy).left_out_at(1.0)
    chances = {
        "flips found": fitted(ours).only().outlook.probability(ours.left_out_ + ours.threshold_),
        "by LightGBM": theirs.probability(theirs.left_out.values),
    }
    doubts = {name: np.where(noisy == 1, 1 - p, p) for name, p in chances.items()}
    return {k: flipped[np.argsort(-doubt)[: flipped.sum()]].mean() for k, doubt in doubts.items()}


def _subgroups(model: FBetaSVC, X: Any, X_test: Any, y_test: Any) -> list[bool]:
    """Each level of up to five columns of few, if it has 10 positives on both sides."""
    left_out, accepted, held = fitted(model).only().left_out(), model.predict(X_test) == 1, []
    for name in [name for name in X if 1 < X[name].nunique() <= 12][:5]:
        for level in X[name].dropna().unique():
            mask, among = (
                (X[name] == level).to_numpy()[left_out.rows],
                (X_test[name] == level).to_numpy(),
            )
            if min(left_out.positive[mask].sum(), (y_test[among] == 1).sum()) >= 10:
                low, high = fitted(model).estimate(mask).interval()
                held.append(low <= count(y_test[among] == 1, accepted[among], 1.0).fbeta <= high)
    return held


def _measure(path: Path, cold: bool) -> tuple[dict[str, float], list[bool]]:
    tables.warm_up()
    X, y, X_test, y_test = tables.split(path, 0)
    model = FBetaSVC(n_jobs=1).fit(X, y)
    found = _exported(model, X_test, cold)
    return found | _doubtful(X, y), _subgroups(model, X, X_test, y_test)


def everything(args: Namespace) -> None:
    paths = [
        path
        for folder in ("tables", "more-tables")
        for path in tables.paths(Namespace(folder=args.folder / folder))
    ]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        found, held = zip(
            *pool.map(_measure, paths, [path == paths[0] for path in paths]), strict=True
        )
    means = [
        (geometric_mean if "faster" in k else fmean)(measures[k] for measures in found)
        for k in found[0]
    ]
    lines = [
        [tables.name_of(path), *measures.values()]
        for path, measures in zip(paths, found, strict=True)
    ]
    table(["table", *found[0]], [*lines, ["mean", *(f"{mean:.4f}" for mean in means)]])
    every = np.concatenate(held)
    print(f"of {len(every)} subgroups, the 90% interval held the test F1 in {every.mean():.0%}")


PARTS = {"everything": everything}
