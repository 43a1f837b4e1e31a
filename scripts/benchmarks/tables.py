"""The learned kernel against boosted trees, on tables as they come."""

import csv
import math
import multiprocessing
import time
import warnings
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks import protocol, trees
from benchmarks.protocol import BETAS, overall, table
from fbeta import FBetaSVC, plots
from fbeta.errors import FBetaWarning
from fbeta.estimator import fitted
from fbeta.metrics import fbeta_score
from fbeta.runtime.checks import import_extra
from fbeta.sweep import compare

TRAIN_ROWS, TEST_ROWS = 5000, 20_000
#: It is kept for runs at full size.
NOT_CAPPED = {"readmission"}
FULL_SIZE = ("flights", "readmission", "adult", "bank", "amazon")
FOR_RBF = {"adult", "bank", "amazon"}
PEERS = {"LightGBM": trees.LightGBM, "CatBoost": trees.CatBoost}


def name_of(path: Path) -> str:
    return path.name.split(".")[0]


def read(path: Path) -> Any:
    """A DataFrame in which only an empty cell is missing, and ISO dates are dates."""
    pandas = import_extra("pandas", "bench")
    X = pandas.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    for name in X.select_dtypes(exclude=["number", "bool"]):
        if X[name].dropna()[:100].astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
            X[name] = pandas.to_datetime(X[name], utc=True).dt.tz_localize(None)
        elif pandas.to_numeric(X[name], errors="coerce").notna().sum() > X[name].count() / 2:
            # Numbers beside words such as ">20" are categories.
            X[name] = X[name].map("level {}".format, na_action="ignore")
    return X


def split(path: Path, seed: int, most: float = TRAIN_ROWS) -> tuple[Any, Any, Any, Any]:
    """A stratified training set in file order, and at most `TEST_ROWS` of the rest."""
    X = read(path)
    y, rng = X.pop("label").to_numpy(), np.random.default_rng(seed)
    chosen = protocol.stratified(y, int(min(len(y) // 2, most)), rng)
    test = np.flatnonzero(~chosen)
    test = np.sort(rng.permutation(test)[:TEST_ROWS]) if len(test) > TEST_ROWS else test
    return X[chosen], y[chosen], X.iloc[test], y[test]


@cache
def warm_up(path: Path) -> None:
    """Load the compiled code, so that the first fit is not charged for it."""
    X, y, _, _ = split(path, 0)
    for rows, plan in ((300, "auto"), (2000, "auto"), (2400, "cells")):
        FBetaSVC(kernel="learned", plan=plan).fit(X[:rows], np.arange(len(y[:rows])) % 2).predict(
            X[:9]
        )


def _measure(args: Namespace, path: Path, seed: int) -> protocol.Rows:
    """Every method on one split, in one process. The time is for one fit and its prediction."""
    warnings.simplefilter("ignore", FBetaWarning)
    warm_up(next(iter(paths(args))))
    X, y, X_test, y_test = split(path, seed)
    rows = []

    def record(method: str, beta: float, accepted: Any, seconds: float, estimate: Any) -> None:
        score = fbeta_score(y_test == 1, accepted, beta=beta, pos_label=True)
        row = {"data": name_of(path), "seed": seed, "method": method, "beta": beta}
        row |= {"train_rows": len(y), "test_rows": len(y_test)}
        rows.append(row | {"test_fbeta": score, "estimated_fbeta": estimate, "seconds": seconds})

    for beta in BETAS:
        began = time.perf_counter()
        model = FBetaSVC(beta, kernel="learned", n_jobs=args.threads, random_state=seed).fit(X, y)
        accepted = model.predict(X_test) == 1
        record("learned", beta, accepted, time.perf_counter() - began, model.estimate_.fbeta)
    for name, make in ({} if args.no_peers else PEERS).items():
        began = time.perf_counter()
        peer = make(args.threads, seed).fit(X, y)
        values, seconds = peer.decision_function(X_test), time.perf_counter() - began
        for beta in BETAS:
            record(name, beta, values > peer.threshold(beta), seconds, None)
    return rows


def paths(args: Namespace) -> list[Path]:
    found = sorted(args.folder.glob("*.csv*"))
    return [path for path in found if name_of(path) not in NOT_CAPPED]


def scores(args: Namespace) -> None:
    jobs = [(path, seed) for path in paths(args) for seed in range(args.seeds)]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        done = pool.map(partial(_measure, args), *zip(*jobs, strict=True))
        rows = [row for own in tqdm(done, total=len(jobs), disable=None) for row in own]
    with open(args.out / "tables.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    score, seconds = protocol.means(rows, "test_fbeta"), protocol.means(rows, "seconds")
    ours, estimate = score["learned"], protocol.means(rows, "estimated_fbeta")["learned"]
    lines: list[list[Any]] = [
        [
            name,
            *(own[name] for own in score.values()),
            f"{estimate[name] - ours[name]:+.3f}",
            *(f"{own[name]:.1f}" for own in seconds.values()),
        ]
        for name in ours
    ]
    mean = [f"{overall(own):.4f}" for own in score.values()]
    mean += [f"{overall(estimate) - overall(ours):+.4f}"]
    mean += [f"{geometric_mean(own.values()):.2f}" for own in seconds.values()]
    header = ["table", *score, "estimate - test", *(f"{name}, s" for name in seconds)]
    table(header, [*lines, ["mean", *mean]])
    if args.no_peers:
        return
    print(compare(rows, baseline="CatBoost").table("markdown") + "\n")
    gaps = {name: own - max(score[peer][name] for peer in PEERS) for name, own in ours.items()}
    worst = min(gaps, key=gaps.__getitem__)
    print(f"against each table's better peer: at worst {gaps[worst]:+.4f} ({worst})")
    for peer in PEERS:
        ratios = {name: seconds[peer][name] / own for name, own in seconds["learned"].items()}
        print(f"times faster than {peer}: {protocol.speed_up_text(ratios)}")
    _draw(score, seconds, sorted(gaps, key=gaps.__getitem__), args.out / "tables.png")


def _draw(score: Any, seconds: Any, names: list[str], path: Path) -> None:
    left, right = plots.panels(2)
    for place, peer in enumerate(PEERS):
        heights = np.arange(len(names)) + 0.2 - 0.4 * place
        leads = [score["learned"][name] - score[peer][name] for name in names]
        left.barh(heights, leads, 0.4, label=f"against {peer}")
        ratios = np.array([seconds[peer][name] / seconds["learned"][name] for name in names])
        right.barh(heights, ratios - 1, 0.4, left=1)
    left.set(xlabel="lead in test F-beta", title="Quality of the learned kernel")
    left.set_yticks(range(len(names)), names)
    left.legend(fontsize="small", loc="lower right")
    right.set(xlabel="times faster (below 1: slower)", title="Speed", yticks=[])
    right.set_xscale("log", base=2)
    right.xaxis.set_major_formatter("{x:g}")
    plots.save(left.figure, path)


def _full_size(args: Namespace, name: str) -> list[list[Any]]:
    """Each method's test F-beta, seconds to fit and predict, and rows predicted a second."""
    warnings.simplefilter("ignore", FBetaWarning)
    warm_up(next(iter(paths(args))))
    X, y, X_test, y_test = split(next(args.folder.glob(f"{name}.csv*")), 0, math.inf)
    methods: dict[str, Any] = {"learned": FBetaSVC(kernel="learned", n_jobs=args.threads)}
    methods |= {"RBF": FBetaSVC(n_jobs=args.threads)} if name in FOR_RBF else {}
    methods |= {} if args.no_peers else {k: make(args.threads, 0) for k, make in PEERS.items()}
    lines = []
    for method, model in methods.items():
        fitting, _ = protocol.timed(partial(model.fit, X, y), 1)
        predicting, values = protocol.timed(partial(model.decision_function, X_test), 1)
        score = mean_score(model, values, y_test)
        lines.append(
            [
                f"{name}, {len(y):,}",
                method,
                score,
                fitting + predicting,
                round(len(y_test) / predicting),
            ]
        )
    return lines


def mean_score(model: Any, values: Any, y: Any) -> float:
    """Over the betas, of a model's decision values on test rows."""
    cuts = {beta: _threshold(model, beta) for beta in BETAS}
    return fmean(
        fbeta_score(y == 1, values > cut, beta=k, pos_label=True) for k, cut in cuts.items()
    )


def _threshold(model: Any, beta: float) -> float:
    """One fit serves every beta, on both sides."""
    if not isinstance(model, FBetaSVC):
        return model.threshold(beta)
    return replace(fitted(model).only().left_out(), beta=beta).best_threshold() - model.threshold_


def large(args: Namespace) -> None:
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        lines = [line for own in pool.map(partial(_full_size, args), FULL_SIZE) for line in own]
    for method in ("learned", *(() if args.no_peers else PEERS)):
        score, seconds, rate = zip(*(line[2:] for line in lines if line[1] == method), strict=True)
        means = f"{np.mean(score):.4f}", geometric_mean(seconds), round(geometric_mean(rate))
        lines.append(["mean", method, *means])
    table(["table, rows", "method", "F-beta", "seconds", "rows predicted a second"], lines)


PARTS = {"scores": scores, "large": large}
