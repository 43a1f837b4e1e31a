"""Screening whole collections, from one known positive and one known negative."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from benchmarks import forward
from benchmarks.protocol import table
from fbeta import Screening
from fbeta.runtime.checks import import_extra

COLLECTIONS = ("screening_depression", "screening_ace")
TOPICS = ("earn", "acq", "money-fx", "grain", "crude", "trade", "interest", "ship", "wheat", "corn")
TARGET, STARTS = 0.95, 10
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
    words, size = TfidfVectorizer(sublinear_tf=True).fit_transform(frame.text), int(ROUND * len(y))
    screening, rows = Screening(frame.text), []
    for start in range(STARTS):
        rng = np.random.default_rng(start)
        known = [int(rng.choice(np.flatnonzero(side))) for side in (y, ~y)]
        screening.labels[:], screening.rounds[:] = -1, 0
        screening.tell(known, y[known])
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


PARTS: dict[str, Callable[[Namespace], None]] = {"everything": everything}
