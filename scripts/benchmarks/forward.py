"""Rows in time: train on the past and test on what came next; and what is found in any table."""

import multiprocessing
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import protocol, tables, trees
from benchmarks.protocol import BETAS, table
from fbeta import FBetaSVC
from fbeta.errors import InputError
from fbeta.metrics import count
from fbeta.model.attributes import fitted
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
TOO_HIGH = 0.15
#: The tables as they would be used, with their column of time.
IN_USE = {
    "kick": "PurchDate",
    "houston_crime": "time",
    "retail_returns": "time",
    "shop_reorder": "date",
    "french_motor": None,
    "nyc_restaurants": "inspection_date",
    "chicago_food": "Inspection_Date",
    "shelter_death": "intake_date",
    "policy_lapse": None,
    "mine_injuries": None,
    "kdd98_donors": None,
}
PAST, PAST_ROWS = 0.7, 15_000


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


def past_and_future(path: Path) -> tuple[Any, Any, Any, Any]:
    """Samples of the first 70% of a table in time order, and of the rest."""
    X, column = tables.read(path), IN_USE[tables.name_of(path)]
    shuffled = np.random.default_rng(0).permutation(len(X))
    X = X.sort_values(column, kind="stable") if column else X.iloc[shuffled]
    y, rng, end = X.pop("label").to_numpy(), np.random.default_rng(0), int(PAST * len(X))
    past = np.sort(rng.permutation(end)[:PAST_ROWS])
    future = end + np.sort(rng.permutation(len(X) - end)[: tables.TEST_ROWS])
    return X.iloc[past], y[past], X.iloc[future], y[future]


def _forward(path: Path, number: int, seed: int, kernel: str, peers: bool) -> protocol.Rows:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = window(path, number, seed)
    model = FBetaSVC(kernel=kernel, n_jobs=1).fit(X, y)
    declared = FBetaSVC(kernel=kernel, n_jobs=1).fit(X, y, times=TIMES[tables.name_of(path)])
    keeping = FBetaSVC(kernel=kernel, n_jobs=1, keep_rows=True).fit(X, y)
    peer = trees.LightGBM(1, seed, shuffled=False).fit(X, y) if peers else None
    rows = []
    for beta in BETAS:
        row: dict[str, Any] = {"data": tables.name_of(path), "window": number, "beta": beta}
        model, declared = (one.with_threshold(beta=beta) for one in (model, declared))
        row["later"], row["estimate"] = model.score(X_test, y_test), model.estimate_.fbeta
        row["with times"] = declared.score(X_test, y_test)
        row["keep_rows"] = keeping.with_threshold(beta=beta).score(X_test, y_test)
        row["its estimate"] = declared.estimate_.fbeta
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


def each(args: Namespace, work: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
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
    found = import_extra("pandas", "bench").DataFrame(each(args, _forward, jobs))
    found.to_csv(args.out / f"time-{kernel}.csv", index=False)
    columns = ["later", "estimate", "LightGBM", "holds", "width", "with times", "its estimate"]
    columns += ["keep_rows"]
    means = found.groupby("data", sort=False)[columns].mean()
    header = ["table", "later rows", "estimate", "LightGBM", "interval holds", "its width"]
    lines = [
        *means.reset_index().to_numpy().tolist(),
        ["mean", *map("{:.4f}".format, means.mean())],
    ]
    table([*header, *columns[-3:]], lines)
    kept = found.kept[found.beta == 1]
    print(f"recall 0.8 at 90%: granted in {kept.count()} of {len(kept)}, held in {kept.sum():.0f}")
    high = (found.estimate - found.later > TOO_HIGH).sum()
    declared = (found["its estimate"] - found["with times"] > TOO_HIGH).sum()
    print(f"over {TOO_HIGH} too high: {high} of {len(found)} estimates, and {declared} with times")


def _actions(model: FBetaSVC) -> str:
    actions = "times", "groups", "dropped", "merged"
    acted = [one for one in model.findings_ if one.action in actions or one.falls]
    acted += [one for one in model.findings_ if one.kind == "copy of the label"]
    return "; ".join(" ".join((one.kind, *one.columns)) for one in acted)


def _in_use(args: Namespace, path: Path, seed: int) -> protocol.Rows:
    """The time is for one fit and its prediction."""
    tables.warm_up()
    X, y, X_test, y_test = past_and_future(path)
    methods: dict[str, Any] = {"fbeta": FBetaSVC(n_jobs=args.threads, random_state=seed)}
    methods["keep_rows"] = FBetaSVC(n_jobs=args.threads, random_state=seed, keep_rows=True)
    methods |= {} if args.no_peers else {k: v(args.threads, seed) for k, v in tables.PEERS.items()}
    row: dict[str, Any] = {"data": tables.name_of(path)}
    for name, model in methods.items():
        began = time.perf_counter()
        values = model.fit(X, y).decision_function(X_test)
        row[f"{name}, s"] = time.perf_counter() - began
        row[name] = tables.mean_score(model, X_test, y_test, values)
    gap = tables.mean_estimate(methods["fbeta"]) - row["fbeta"]
    return [row | {"estimate - test": gap, "found": _actions(methods["fbeta"])}]


def in_use(args: Namespace) -> None:
    paths = [path for path in args.folder.rglob("*.csv*") if tables.name_of(path) in IN_USE]
    jobs = [(args, path, seed) for path in sorted(paths) for seed in range(args.seeds)]
    rows = import_extra("pandas", "bench").DataFrame(each(args, _in_use, jobs)).groupby("data")
    means = rows.mean(numeric_only=True)
    overall = [
        f"{geometric_mean(column):.2f}" if name.endswith(", s") else f"{column.mean():.4f}"
        for name, column in means.items()
    ]
    lines = means.assign(found=rows.found.first()).reset_index().to_numpy().tolist()
    table(["table", *means, "found"], [*lines, ["mean", *overall, ""]])


def _found(path: Path, seed: int) -> list[list[Any]]:
    """On rows split at random, where any action can only cost."""
    tables.warm_up()
    is_small = path.suffix == ".csv"
    X, y, X_test, y_test = (
        tables.split(path, seed, 600) if is_small else tables.usual_split(path, seed)
    )
    spent = [0.0]

    def timed(check: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            began, result = time.perf_counter(), check(*arguments)
            spent[0] += time.perf_counter() - began
            return result

        return run

    model = FBetaSVC(n_jobs=1, random_state=seed)
    checks: Any = {
        name: timed(getattr(train, name)) for name in ("undeclared", "find_units", "note_mistakes")
    }
    with patch.multiple(train, **checks):
        seconds = protocol.timed(lambda: model.fit(X, y), 1)[0]
    scores = [0.0, 0.0]
    if found := _actions(model):
        plain = FBetaSVC(n_jobs=1, random_state=seed, assume_independent=True).fit(X, y)
        scores = [tables.mean_score(one, X_test, y_test) for one in (model, plain)]
    routed = "yes" if fitted(model).route else "no"
    return [[tables.name_of(path), seed, found, routed, *scores, spent[0] / seconds]]


def findings(args: Namespace) -> None:
    folders = [args.folder / name for name in ("tables", "more-tables", "rare", "sets")]
    paths = [path for folder in folders for path in sorted(folder.glob("*.csv*"))]
    paths = [path for path in paths if tables.name_of(path) not in tables.NOT_CAPPED]
    lines = each(args, _found, [(path, seed) for path in paths for seed in range(args.seeds)])
    header = ["data", "seed", "found", "routed", "F-beta", "with assume_independent"]
    table(header, [line[:-1] for line in lines if line[2]])
    shares = [line[-1] for line in lines if not line[2]]
    print(
        f"nothing is found in {len(shares)} of {len(lines)} fits, of which the checks take "
        f"{np.mean(shares):.1%}, and at most {max(shares):.0%}"
    )


def cores(args: Namespace) -> None:
    """Two threads against one, on the tables in use."""
    tables.warm_up()
    lines = []
    for path in sorted(p for p in args.folder.rglob("*.csv*") if tables.name_of(p) in IN_USE):
        X, y, *_ = past_and_future(path)
        alone, paired = (
            protocol.timed(partial(FBetaSVC(n_jobs=k).fit, X, y), 1)[0] for k in (1, 2)
        )
        lines.append([tables.name_of(path), alone, paired, alone / paired])
    means = [geometric_mean(column) for column in list(zip(*lines, strict=True))[1:]]
    table(["table", "one thread, s", "two threads, s", "ratio"], [*lines, ["mean", *means]])


PARTS = {
    "windows": lambda args: _windows(args, "auto"),
    "rbf": lambda args: _windows(args, "rbf"),
    "in-use": in_use,
    "findings": findings,
    "cores": cores,
}
