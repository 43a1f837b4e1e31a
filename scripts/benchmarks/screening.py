"""Screening whole collections: how much is read, and how often the stop comes too early."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from benchmarks import forward
from benchmarks.protocol import table
from fbeta import Screening
from fbeta.runtime.checks import import_extra
from fbeta.screening import as_rows, ranking_scores

COLLECTIONS = ("screening_depression", "screening_ace", "sms_spam", "ai4i")
TOPICS = ("earn", "acq", "money-fx", "grain", "crude", "trade", "interest", "ship", "wheat", "corn")
TARGET, STARTS, TOPIC_STARTS, RUNS = 0.95, 10, 3, 400
HARD = ("both ends", "a fifth like negatives", "reversed ranker")
#: A round has this share of the rows.
ROUND = 0.01


def _peer(X: Any, y: Any, known: list[int], size: int) -> float:
    """The share that a balanced LinearSVC has read when it has found the target."""
    read = np.isin(np.arange(len(y)), known)
    while y[read].sum() < TARGET * y.sum():
        values = LinearSVC(class_weight="balanced").fit(X[read], y[read]).decision_function(X)
        read[np.argsort(np.where(read, np.inf, -values))[:size]] = True
    return float(read.mean())


def _runs(args: Namespace, name: str) -> list[dict[str, Any]]:
    path = next(args.folder.rglob(f"{name if name in COLLECTIONS else 'reuters'}.csv*"))
    frame = import_extra("pandas", "bench").read_csv(path, keep_default_na=False)
    if name in COLLECTIONS:
        y = np.asarray(frame.label == frame.label.value_counts().idxmin())
    else:
        frame = frame[frame.split == "train"]
        y = np.array([name in topics.split(";") for topics in frame["labels"]])
    if "text" in frame:
        X, words = frame.text, TfidfVectorizer(sublinear_tf=True).fit_transform(frame.text)
    else:
        X = frame.drop(columns="label")
        words = scale(import_extra("pandas", "bench").get_dummies(X).astype(float))
    X, size, rows = as_rows(X), int(ROUND * len(y)), []
    for start in range(STARTS if name in COLLECTIONS else TOPIC_STARTS):
        rng = np.random.default_rng(start)
        known = [int(rng.choice(np.flatnonzero(side))) for side in (y, ~y)]
        screening = Screening(X, start).tell(known, y[known])
        began, reached = time.perf_counter(), 1.0
        while screening.recall(0.95) < TARGET:
            screening.tell(offered := screening.next(size), y[offered])
            if (recall := (screening.labels == 1).sum() / y.sum()) >= TARGET:
                reached = min(reached, float(np.mean(screening.labels >= 0)))
        seconds = (time.perf_counter() - began) / screening.rounds.max()
        row = {"collection": name, "the bound is true": float(recall >= TARGET)}
        row |= {"read at 95%": reached, "by LinearSVC": _peer(words, y, known, size)}
        rows.append(
            row | {"read at the stop": np.mean(screening.labels >= 0), "a round, s": seconds}
        )
    return rows


def everything(args: Namespace) -> None:
    found = forward.each(args, _runs, [(args, name) for name in (*COLLECTIONS, *TOPICS)])
    means = (
        import_extra("pandas", "bench").DataFrame(found).groupby("collection", sort=False).mean()
    )
    lines = [*means.reset_index().to_numpy().tolist(), ["mean", *means.mean()]]
    table(["collection", *means], lines)


def _hard_runs(name: str) -> list[dict[str, Any]]:
    """Each run has 1,000 rows, of which 200 are positive, and starts from 20 of those."""
    sign, rows = -1 if name == "reversed ranker" else 1, []
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(1000, 4)), np.arange(1000) < 200
        X[:160, 0] += 5
        X[160:200, 0] += {"both ends": -5, "a fifth like negatives": 0}.get(name, 5)
        screening = Screening(X, seed).tell(np.arange(20), y[:20])
        row: dict[str, Any] = {"collection": name}
        with mock.patch("fbeta.screening.ranking_scores", lambda *a: sign * ranking_scores(*a)):
            for target in (0.81, 0.9):  # The first is just above the share that is easy to find.
                while screening.recall(0.95) < target:
                    screening.tell(offered := screening.next(25), y[offered])
                row[f"false stops at {target}"] = np.mean(screening.labels[y] == 1) < target
                row[f"read at {target}"] = np.mean(screening.labels >= 0)
        rows.append(row)
    return rows


def hard(args: Namespace) -> None:
    found = forward.each(args, _hard_runs, [(name,) for name in HARD])
    means = import_extra("pandas", "bench").DataFrame(found).groupby("collection").mean()
    table(["collection", *means], means.reset_index().to_numpy().tolist())


PARTS: dict[str, Callable[[Namespace], None]] = {"everything": everything, "hard": hard}
