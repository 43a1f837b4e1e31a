"""The data, the splits and the tables that the suites share."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np

from fbeta.io import output, read_data
from fbeta.sweep import Dataset, compare, sweep

BETAS = (0.5, 1.0, 2.0)
Rows = list[dict[str, Any]]
Halves = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def load(args: Namespace, names: Iterable[str] | None = None) -> dict[str, Dataset]:
    """The folder's sets, or those of them that are named. The label 1 is positive."""
    paths = [p for p in sorted(args.folder.glob("*.csv")) if names is None or p.stem in names]
    if not paths:
        raise SystemExit(f"{args.folder} has none of the sets that this part needs: {names}")
    read = {path.stem: read_data(path) for path in paths}
    return {name: Dataset(np.asarray(d.X), d.y, pos_label=1) for name, d in read.items()}


def stratified(y: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of about ``size`` rows, with each class's share."""
    chosen = np.zeros(len(y), dtype=bool)
    for rows in (np.flatnonzero(y == 1), np.flatnonzero(y != 1)):
        chosen[rng.permutation(rows)[: round(len(rows) * size / len(y))]] = True
    return chosen


def draw(X: np.ndarray, y: np.ndarray, seed: int, size: int) -> Halves:
    """A stratified training set in file order, and the rest; standardised by the former."""
    train = stratified(y, size, np.random.default_rng(seed))
    spread = X[train].std(axis=0)
    X = (X - X[train].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return X[train], y[train], X[~train], y[~train]


def capped(X: np.ndarray, y: np.ndarray, seed: int) -> Halves:
    return draw(X, y, seed, min(len(y) // 2, 600))


def full_size(X: np.ndarray, y: np.ndarray, seed: int) -> Halves:
    return draw(X, y, seed, len(y) // 2)


def with_noise(X: np.ndarray, y: np.ndarray, seed: int) -> Halves:
    noise = np.random.default_rng([seed, 1]).normal(size=(len(y), 20))
    return capped(np.hstack([X, noise]), y, seed)


def run(
    args: Namespace,
    name: str,
    sets: Mapping[str, Dataset],
    methods: Mapping[str, Any],
    betas: Sequence[float] = BETAS,
    split: Callable[..., Halves] = capped,
    seeds: int | None = None,
) -> Rows:
    """One sweep, in which the methods take turns, so that a slow spell hits them alike."""
    path = args.out / f"{name}.csv"
    if not args.resume:
        path.unlink(missing_ok=True)
    rows = sweep(
        sets,
        path,
        grid={"beta": betas, "n_jobs": [args.threads]},
        methods=methods,
        split=split,
        repeats=seeds or args.seeds,
        jobs=args.jobs,
        verbose=sys.stderr.isatty(),
    )
    if failed := [row for row in rows if row["error"]]:
        raise SystemExit(f"{len(failed)} jobs failed; the first: {failed[0]}")
    return rows


def means(rows: Rows, measure: str) -> dict[str, dict[str, float]]:
    """By method, then by set."""
    return compare([row for row in rows if row[measure] is not None], "method", measure).means


def overall(by_set: Mapping[str, float]) -> float:
    return float(np.mean(list(by_set.values())))


def speed_ups(rows: Rows, method: str, peer: str) -> dict[str, float]:
    """The peer's time over the method's, for each set."""
    seconds = means(rows, "seconds")
    return {name: seconds[peer][name] / ours for name, ours in seconds[method].items()}


def speed_up_text(ratios: Mapping[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return f"{geometric_mean(ratios.values()):.1f} (least {ratios[worst]:.1f}, {worst})"


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The shortest of a few runs, and the result."""
    return race([work], repeats)[0]


def race(works: Sequence[Callable[[], Any]], repeats: int = 5) -> list[tuple[float, Any]]:
    """`timed` for several. They take turns, so that a slow spell hits them alike."""
    best: list[tuple[float, Any]] = [(float("inf"), None)] * len(works)
    for _ in range(repeats):
        for place, work in enumerate(works):
            began = time.perf_counter()
            result = work()
            best[place] = min(best[place][0], time.perf_counter() - began), result
    return best


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown."""
    print("\n".join(output.table([header, *rows], style="markdown")) + "\n", flush=True)
