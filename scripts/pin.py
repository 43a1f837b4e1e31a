#!/usr/bin/env python3
"""Write samples of what this release stores, for the tests of every later one.

Run it once for a release, into a new folder of tests/data. It writes a model file and a pickle of
each kind of model with the values that they give, a half-finished sweep, and the public interface.
"""

import argparse
import json
import pickle
import runpy
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.cli import main as command
from fbeta.io import read_data
from fbeta.kernels import Polynomial
from fbeta.selection import BFGS, CrossValidation, Grid, Plan
from fbeta.solvers import SMO

TRAIN, NEW = 40, 4


def cases(folder: Path) -> dict[str, tuple[dict[str, Any], Any, Any, Any]]:
    """By name: the parameters, X, y and new rows."""
    rng = np.random.default_rng(0)
    y = np.where(np.arange(TRAIN) % 3, -1, 1)
    X = (rng.normal(size=(TRAIN, 3)) + y[:, None] / 2).round(2)
    new = rng.normal(size=(NEW, 3)).round(2)
    three = np.array(["low", "mid", "top"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    frame = pd.DataFrame(
        {
            "size": np.where(np.arange(TRAIN) % 9, X[:, 0], np.nan),
            "town": [["Oslo", "Rome", None, "Bern"][k % 4] for k in range(TRAIN)],
            "day": [f"2020-03-{1 + k % 28:02}" for k in range(TRAIN)],
            "id": range(100, 100 + TRAIN),
        }
    )
    later = frame[:NEW].assign(town=["ROME ", "NA", "Lima", None])
    frame.assign(label=np.where(y > 0, "+1", "-1")).to_csv(
        folder / "train.csv", sep=";", decimal=",", index=False
    )
    later.to_csv(folder / "new.csv", sep=";", decimal=",", index=False)
    lines = (f"{c} 0:{a} 1:{b} 200:{d}\n" for c, (a, b, d) in zip(y, X, strict=True))
    (folder / "train.svm").write_text("".join(lines))
    (folder / "new.svm").write_text("1 1:0.5\n-1 1:-1 200:-2\n")
    table, libsvm = read_data(folder / "train.csv"), read_data(folder / "train.svm")
    objects = {"kernel": Polynomial(2), "optimizer": BFGS(epsilon=0.1), "solver": SMO(1e-7)}
    hinge = {"loss": "hinge", "criterion": CrossValidation(3), "optimizer": Grid(4, 0)}
    plain = {"C": 1, "sigma": 2, "threshold": 0}
    return {
        "default": ({}, X, y, new),
        "frame": ({"probability": True}, frame, np.where(y > 0, "fraud", "ok"), later),
        "classes": ({"scale": "best", "probability": True}, X, three, new),
        "rest": ({"pos_label": "top", "scale": "rank"}, X, three, new),
        "labels": ({"scale": "asinh"}, X, (X[:, :2] > 0).astype(int), new),
        "sparse": ({"scale": "standard"}, sparse.csr_array(X * (X > -0.5)), y, new),
        "linear": ({"kernel": "linear"}, X, y, new),
        "linear_unscaled": ({"kernel": "linear", "scale": None, **plain}, X + 50, y, new + 50),
        "precomputed": ({"kernel": "precomputed"}, X @ X.T, y, new @ X.T),
        "precomputed_plain": ({"kernel": "precomputed", **plain}, X @ X.T, y, new @ X.T),
        "low_rank": ({"plan": Plan("low_rank", landmarks=10)}, X, y, new),
        "per_feature": ({"widths": "per_feature", "kernel": "laplacian"}, X, y, new),
        "hinge": (hinge, X, y, new),
        "fixed": ({"C": 1, "sigma": 2}, X, y > 0, new),
        "plain": (plain, np.r_[X, X[:5]], np.r_[y, y[:5]], new),
        "objects": (objects, X, y, new),
        "learned": ({"kernel": "learned", "probability": True}, frame, y, later),
        "cells": ({"plan": Plan("cells", landmarks=5, cell_rows=15)}, X, y, new),
        "text": (
            {"kernel": "linear"},
            [f"w{k % 7} v{k % 11} {'win' * c}" for k, c in enumerate(y.tolist())],
            y,
            ["win w1"],
        ),
        "declared": ({}, frame.astype({"town": "category"}), y, later),
        "csv": ({}, table.X, table.y, "new.csv"),
        "libsvm": ({}, libsvm.X, libsvm.y, "new.svm"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, such as tests/data/1.0.0")
    folder = parser.parse_args().folder.resolve()
    folder.mkdir()
    warnings.simplefilter("ignore")
    release = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "release.py"))
    expected = {}
    for name, (params, X, y, new) in cases(folder).items():
        model = FBetaSVC(2, **params).fit(X, y)
        # Before anything is asked of it, since a plain fit leaves its estimate for later.
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        model.save(folder / f"{name}.fbeta")
        if isinstance(new, pd.DataFrame):
            new = json.loads(new.to_json(orient="split", index=False))
        rows = new.tolist() if isinstance(new, np.ndarray) else new
        expected[name] = {"rows": rows, "facts": release["facts"](model, rows, folder)}
    (folder / "unfitted.pickle").write_bytes(pickle.dumps(FBetaSVC(3, **cases(folder)["hinge"][0])))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "interface.json").write_text(json.dumps(release["interface"](), indent=1) + "\n")
    with release["chdir"](folder):
        command(release["SWEEP"])
    lines = (folder / "results.csv").read_bytes().splitlines(keepends=True)
    (folder / "results.csv").write_bytes(b"".join(lines[:5]) + lines[5][:60])


if __name__ == "__main__":
    main()
