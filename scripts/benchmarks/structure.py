"""Generated rows on which a search could go wrong: fine structure, and many rows of a subject."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np

from benchmarks.protocol import table
from fbeta import FBetaSVC

KERNELS = ("learned", "rbf")


def _clusters(n: int, draw: int) -> tuple[Any, Any]:
    """One row in a hundred is positive, and lies in one of 40 tight clusters."""
    centres, rng = np.random.default_rng(1).random((40, 4)), np.random.default_rng([1, draw])
    X, y = rng.random((n, 4)), np.arange(n) < n // 100
    X[y] = rng.normal(centres[rng.integers(40, size=y.sum())], 0.01)
    return X, y


def _board(n: int, draw: int) -> tuple[Any, Any]:
    X = np.random.default_rng([1, draw]).random((n, 2))
    return X, (16 * X).astype(int).sum(axis=1) % 2


def fine(args: Namespace) -> None:
    lines = []
    for name, make, n in (
        ("40 tight clusters", _clusters, 30_001),
        ("16 by 16 board", _board, 3000),
    ):
        models = (FBetaSVC(kernel=k, n_jobs=args.threads).fit(*make(n, 0)) for k in KERNELS)
        lines.append([f"{name}, {n:,}", *(model.score(*make(30_000, 1)) for model in models)])
    table(["F1, rows", *KERNELS], lines)


def _subjects(count: int, rows: int, seed: int) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(seed)
    centres, groups = rng.normal(size=(count, 10)), np.repeat(np.arange(count), rows)
    y = centres[:, :3].sum(axis=1) + 1.5 * rng.normal(size=count) > 1.2
    return rng.normal(centres[groups], 0.3), y[groups], groups


def subjects(args: Namespace) -> None:
    """Ten rows of each of 100 subjects should score no less than one row of each."""
    warnings.simplefilter("ignore")
    lines, test = [], _subjects(4000, 1, 99)[:2]
    for kernel in KERNELS:
        model, found = FBetaSVC(kernel=kernel, n_jobs=args.threads), []
        for X, y, groups in (_subjects(100, 10, seed) for seed in range(args.seeds)):
            many = model.fit(X, y, groups=groups).score(*test)
            found.append([many, model.fit(X[::10], y[::10]).score(*test)])
        lines.append([kernel, *np.mean(found, axis=0)])
    table(["F1", "ten rows a subject", "one row"], lines)


PARTS = {"fine": fine, "subjects": subjects}
