"""Rows in time: train on the past and test on what came next; and warnings where none are due."""

import multiprocessing
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import protocol, tables, trees
from benchmarks.protocol import BETAS, table
from fbeta import FBetaSVC
from fbeta.errors import InputError
from fbeta.metrics import count
from fbeta.runtime.checks import import_extra
from fbeta.training import train

#: Each table's column of time.
TIMES = {
    "smog": "time",
    "electricity": "time",
    "rain_australia": "Date",
    "medical_no_show": "AppointmentDay",
    "ozone_8hr": "Date",
    "flights": "date",
}
ROWS, WINDOWS = 7500, 3
DOUBT, TOO_HIGH = "far too good", 0.15


def window(path: Path, number: int, seed: int) -> tuple[Any, Any, Any, Any]:
    """Two neighbouring fifths of a sample in time order to train on, and the next to test on."""
    pandas, X = import_extra("pandas", "bench"), tables.read(path)
    if "day" in X:
        X.insert(0, "date", pandas.to_datetime({"year": 2013, "month": X.month, "day": X.day}))
        X = X.drop(columns=["month", "day"])
    X = X.sort_values(TIMES[tables.name_of(path)], kind="stable")
    X = X.iloc[np.sort(np.random.default_rng(seed).permutation(len(X))[:ROWS])]
    y, fifths = X.pop("label").to_numpy() == 1, np.array_split(np.arange(len(X)), 5)
    train, test = np.r_[fifths[number], fifths[number + 1]], fifths[number + 2]
    return X.iloc[train], y[train], X.iloc[test], y[test]


def _doubted(model: FBetaSVC, X: Any, y: Any) -> list[str]:
    """Fit, and return the warnings that the estimate may be too good."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    return [str(warning.message) for warning in caught if DOUBT in str(warning.message)]


def _forward(path: Path, number: int, seed: int, kernel: str, peers: bool) -> protocol.Rows:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = window(path, number, seed)
    model = FBetaSVC(kernel=kernel, n_jobs=1)
    peer = trees.LightGBM(1, seed, shuffled=False).fit(X, y) if peers else None
    rows = []
    for beta in BETAS:
        row: dict[str, Any] = {"data": tables.name_of(path), "window": number, "beta": beta}
        row["warned"] = bool(_doubted(model.set_params(beta=beta), X, y))
        row["blind"], row["blind estimate"] = model.score(X_test, y_test), model.estimate_.fbeta
        model.fit(X, y, times=TIMES[row["data"]])
        row["later"], row["estimate"] = model.score(X_test, y_test), model.estimate_.fbeta
        low, high = model.estimate_.interval()
        row |= {"holds": low <= row["later"] <= high, "width": high - low, "LightGBM": np.nan}
        if peer:
            accepted = peer.decision_function(X_test) > peer.threshold(beta)
            row["LightGBM"] = count(y_test, accepted, beta).fbeta
        row["kept"] = np.nan
        with suppress(InputError):  # The data cannot support it.
            promised = model.with_threshold(recall=0.8, confidence=0.9)
            row["kept"] = float(promised.scores(X_test, y_test).recall >= 0.8)
        rows.append(row)
    return rows


def _each(args: Namespace, work: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        return [row for rows in pool.map(work, *zip(*jobs, strict=True)) for row in rows]


def _windows(args: Namespace, kernel: str) -> None:
    paths = {tables.name_of(path): path for path in args.folder.rglob("*.csv*")}
    if absent := set(TIMES) - set(paths):
        raise SystemExit(f"{args.folder} and its folders lack {', '.join(sorted(absent))}")
    jobs = [
        (paths[name], number, seed, kernel, not args.no_peers)
        for name in TIMES
        for number in range(WINDOWS)
        for seed in range(args.seeds)
    ]
    found = import_extra("pandas", "bench").DataFrame(_each(args, _forward, jobs))
    found.to_csv(args.out / f"time-{kernel}.csv", index=False)
    columns = ["later", "estimate", "LightGBM", "holds", "width", "blind", "blind estimate"]
    means = found.groupby("data", sort=False)[columns].mean()
    header = ["table", "later rows", "estimate", "LightGBM", "interval holds", "its width"]
    lines = [
        *means.reset_index().to_numpy().tolist(),
        ["mean", *map("{:.4f}".format, means.mean())],
    ]
    table([*header, "without times", "its estimate"], lines)
    kept = found.kept[found.beta == 1]
    print(f"recall 0.8 at 90%: granted in {kept.count()} of {len(kept)}, held in {kept.sum():.0f}")
    high = found[found["blind estimate"] - found.blind > TOO_HIGH]
    print(
        f"without times: {len(high)} of {len(found)} fits are over {TOO_HIGH} too high, "
        f"and {(~high.warned).sum()} of those give no warning; {found.warned.sum()} warn in all"
    )
    for row in high[~high.warned].itertuples():
        print(f"  silent: {row.data}, window {row.window}, beta {row.beta:g}")


def _unseen(X: Any, y: Any, warning: str, kernel: str) -> float:
    """The real F1 on the rows that a warning is about: the last third, or a third of the levels."""
    named = [name for name in X if f"column {name!r}" in warning]
    order = X[named[0]].astype(str) if named and "dates in" in warning else np.arange(len(X))
    held = np.argsort(np.argsort(order, kind="stable")) >= 2 * len(X) / 3
    if "times=" not in warning and named:
        held = np.random.default_rng(0).random(len(X))[X[named[0]].factorize()[0]] < 1 / 3
    return FBetaSVC(kernel=kernel, n_jobs=1).fit(X[~held], y[~held]).score(X[held], y[held])


def _alarm(path: Path, seed: int, kernel: str) -> list[list[Any]]:
    warnings.simplefilter("ignore")
    tables.warm_up()
    X, y, _, _ = tables.split(path, seed, 600 if path.suffix == ".csv" else tables.TRAIN_ROWS)
    spent = [0.0]

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            began, result = time.perf_counter(), list(check(*arguments) or ())
            spent[0] += time.perf_counter() - began
            return result

        return run

    model = FBetaSVC(kernel=kernel, n_jobs=1, random_state=seed)
    with (
        patch.object(train, "note_dependence", timed(train.note_dependence)),
        patch.object(train, "note_mistakes", timed(train.note_mistakes)),
    ):
        seconds, found = protocol.timed(lambda: _doubted(model, X, y), 1)
    real = _unseen(X, y, found[0], kernel) if found else None
    facts = [tables.name_of(path), kernel, seed, model.estimate_.fbeta, real, " ".join(found)]
    return [[*facts, spent[0] / seconds]]


def alarms(args: Namespace) -> None:
    folders = [args.folder / name for name in ("tables", "more-tables", "sets")]
    paths = [path for folder in folders for path in sorted(folder.glob("*.csv*"))]
    jobs = [
        (path, seed, kernel)
        for path in paths
        if tables.name_of(path) not in tables.NOT_CAPPED
        for kernel in ("learned", "rbf")
        for seed in range(args.seeds)
    ]
    lines = _each(args, _alarm, jobs)
    header = ["data", "kernel", "seed", "estimate", "F1 on such rows", "warning"]
    table(header, [line[:-1] for line in lines if line[-2]])
    for kernel in ("learned", "rbf"):
        of_kernel = [line for line in lines if line[1] == kernel]
        worst = max(of_kernel, key=lambda line: line[-1])
        warned = sum(bool(line[-2]) for line in of_kernel)
        share = np.mean([line[-1] for line in of_kernel])
        print(
            f"{kernel}: {warned} of {len(of_kernel)} fits warn; the checks "
            f"take {share:.1%} of a fit, at most {worst[-1]:.0%} "
            f"({worst[0]})"
        )


PARTS = {
    "windows": lambda args: _windows(args, "learned"),
    "rbf": lambda args: _windows(args, "rbf"),
    "alarms": alarms,
}
