"""The learned kernel against boosted trees, on tables as they come."""

import csv
import math
import multiprocessing
import time
import warnings
from argparse import Namespace
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks import protocol, trees
from benchmarks.protocol import BETAS, table
from fbeta import FBetaSVC, plots
from fbeta.errors import FBetaWarning
from fbeta.metrics import count, fbeta_score
from fbeta.runtime.checks import import_extra
from fbeta.sweep import compare

TRAIN_ROWS, TEST_ROWS = 5000, 20_000
#: It is kept for runs at full size.
NOT_CAPPED = {"readmission"}
#: No default was chosen by these.
UNTUNED = (
    *("marketing_campaign", "ozone_8hr", "qsar_biodeg", "rain_australia", "seismic_bumps"),
    *("stroke", "travel_claims", "vehicle_fraud"),
    *("card_fraud", "device_failure", "financial_distress", "fleet_claims", "motorcycle_claims"),
)
#: The tables with under 5% positives, and their most rows to train on and to test on.
RARE = (*UNTUNED[-5:], "backdoor", "belgian_injury", "bioassay_362", "pc5", "webpage")
RARE_ROWS = 15_000, 30_000
#: With the most rows to train on.
LARGE = dict.fromkeys(("flights", "readmission", "adult", "bank", "amazon"), math.inf)
LARGE |= dict.fromkeys(
    ("give_me_credit", "hr_job_change", "medical_no_show", "rain_australia", "vehicle_fraud"),
    40_000,
)
TEXT = {"airbnb": ["name"], "netflix": ["description", "title"]}
#: CatBoost is slow on large tables, so it runs only where it is known to be ahead.
FOR_CATBOOST = {"amazon"}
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


def split(
    path: Path, seed: int, most: float = TRAIN_ROWS, tested: int = TEST_ROWS
) -> tuple[Any, Any, Any, Any]:
    """A stratified training set in file order, and at most ``tested`` rows of the rest."""
    X = read(path)
    y, rng = X.pop("label").to_numpy(), np.random.default_rng(seed)
    chosen = protocol.stratified(y, int(min(len(y) // 2, most)), rng)
    test = np.flatnonzero(~chosen)
    test = np.sort(rng.permutation(test)[:tested]) if len(test) > tested else test
    return X[chosen], y[chosen], X.iloc[test], y[test]


def usual_split(path: Path, seed: int) -> tuple[Any, Any, Any, Any]:
    """The `split` of a table's protocol. Tables with rare positives need more rows."""
    return split(path, seed, *(RARE_ROWS if name_of(path) in RARE else (TRAIN_ROWS, TEST_ROWS)))


@cache
def warm_up() -> None:
    """Load the compiled code, so that the first fit is not charged for it."""
    warnings.simplefilter("ignore", FBetaWarning)
    numbers = np.random.default_rng(0).normal(size=(2400, 3))
    X = import_extra("pandas", "bench").DataFrame(numbers, columns=["a", "b", "c"])
    X["kind"], y = np.where(X.a > 0, "x", "y"), X.a + X.b > X.c**2
    for rows, plan in ((300, "auto"), (2000, "auto"), (2400, "cells")):
        FBetaSVC(kernel="learned", plan=plan).fit(X[:rows], y[:rows]).predict(X[:9])
    FBetaSVC(kernel="rbf").fit(X[:300], y[:300]).predict(X[:9])


def _measure(args: Namespace, path: Path, seed: int) -> protocol.Rows:
    """Every method on one split, in one process. The time is for one fit and its prediction."""
    warm_up()
    X, y, X_test, y_test = usual_split(path, seed)
    rows, text = [], TEXT.get(name_of(path))

    def record(method: str, beta: float, accepted: Any, seconds: float, estimate: Any) -> None:
        score = fbeta_score(y_test == 1, accepted, beta=beta, pos_label=True)
        row = {"data": name_of(path), "seed": seed, "method": method, "beta": beta}
        row |= {"train_rows": len(y), "test_rows": len(y_test)}
        rows.append(row | {"test_fbeta": score, "estimated_fbeta": estimate, "seconds": seconds})

    for beta in BETAS:
        began = time.perf_counter()
        model = FBetaSVC(beta, n_jobs=args.threads, random_state=seed)
        accepted = model.fit(X, y).predict(X_test) == 1
        record("learned", beta, accepted, time.perf_counter() - began, model.estimate_.fbeta)
    began = time.perf_counter()
    model = FBetaSVC(n_jobs=args.threads, random_state=seed, keep_rows=True).fit(X, y)
    model.predict(X_test)
    seconds = time.perf_counter() - began
    for beta in BETAS:
        record(
            "keep_rows", beta, model.with_threshold(beta=beta).predict(X_test) == 1, seconds, None
        )
    for name, make in ({} if args.no_peers else PEERS).items():
        began = time.perf_counter()
        peer = make(args.threads, seed, text=text or ()).fit(X, y)
        values, seconds = peer.decision_function(X_test), time.perf_counter() - began
        for beta in BETAS:
            record(name, beta, values > peer.threshold(beta), seconds, None)
    return rows


def paths(args: Namespace) -> list[Path]:
    found = sorted(args.folder.glob("*.csv*"))
    return [path for path in found if name_of(path) not in NOT_CAPPED]


def scores(args: Namespace, found: list[Path] | None = None) -> None:
    jobs = [(path, seed) for path in found or paths(args) for seed in range(args.seeds)]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        done = pool.map(partial(_measure, args), *zip(*jobs, strict=True))
        rows = [row for part in tqdm(done, total=len(jobs), disable=None) for row in part]
    with open(args.out / "tables.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    score, seconds = protocol.means(rows, "test_fbeta"), protocol.means(rows, "seconds")
    ours, estimate = score["learned"], protocol.means(rows, "estimated_fbeta")["learned"]

    def line(title: str, names: Collection[str]) -> list[str]:
        means = [f"{fmean(by_table[name] for name in names):.4f}" for by_table in score.values()]
        times = [
            f"{geometric_mean(by_table[name] for name in names):.2f}"
            for by_table in seconds.values()
        ]
        return [title, *means, f"{fmean(estimate[k] - ours[k] for k in names):+.4f}", *times]

    groups = {name: [name] for name in ours} | {"mean": [*ours]}
    if untuned := [name for name in ours if name in UNTUNED]:
        groups["mean of those not tuned on"] = untuned
    header = ["table", *score, "estimate - test", *(f"{name}, s" for name in seconds)]
    table(header, [line(*group) for group in groups.items()])
    if args.no_peers:
        return
    print(compare(rows, baseline="CatBoost").table("markdown") + "\n")
    gaps = {name: value - max(score[peer][name] for peer in PEERS) for name, value in ours.items()}
    worst = min(gaps, key=gaps.__getitem__)
    print(f"against each table's better peer: at worst {gaps[worst]:+.4f} ({worst})")
    for peer in PEERS:
        ratios = {name: seconds[peer][name] / spent for name, spent in seconds["learned"].items()}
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


def _full_size(args: Namespace, path: Path) -> list[list[Any]]:
    """Each method's test F-beta, its estimate less that, its seconds, and its rows a second."""
    warm_up()
    X, y, X_test, y_test = split(path, 0, LARGE[name := name_of(path)])
    methods: dict[str, Any] = {"learned": FBetaSVC(n_jobs=args.threads)}
    methods["keep_rows"] = FBetaSVC(keep_rows=True, n_jobs=args.threads)
    if not args.no_peers:
        peers = PEERS if name in FOR_CATBOOST else ["LightGBM"]
        methods |= {peer: PEERS[peer](args.threads, 0) for peer in peers}
    lines = []
    for method, model in methods.items():
        fitting, _ = protocol.timed(partial(model.fit, X, y), 1)
        predicting, values = protocol.timed(partial(model.decision_function, X_test), 1)
        score, seconds = mean_score(model, X_test, y_test, values), fitting + predicting
        gap = mean_estimate(model) - score
        lines.append([f"{name}, {len(y):,}", method, score, gap, seconds, len(y_test) / predicting])
    return lines


def mean_score(model: Any, X: Any, y: Any, values: Any = None) -> float:
    """Over the betas, which one fit serves on both sides. A peer's ``values`` may be known."""
    if isinstance(model, FBetaSVC):
        return fmean(model.with_threshold(beta=beta).score(X, y) for beta in BETAS)
    values = model.decision_function(X) if values is None else values
    return fmean(count(y == 1, values > model.threshold(beta), beta).fbeta for beta in BETAS)


def mean_estimate(model: Any) -> float:
    if isinstance(model, FBetaSVC):
        return fmean(model.with_threshold(beta=beta).estimate_.fbeta for beta in BETAS)
    return fmean(model.left_out_at(beta).scores(model.threshold(beta)).fbeta for beta in BETAS)


def large(args: Namespace) -> None:
    found = [path for path in sorted(args.folder.rglob("*.csv*")) if name_of(path) in LARGE]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        lines = [line for part in pool.map(partial(_full_size, args), found) for line in part]
    for method in ("learned", "keep_rows", *(() if args.no_peers else ["LightGBM"])):
        score, gap, *speeds = zip(*(line[2:] for line in lines if line[1] == method), strict=True)
        lines.append(
            ["mean", method, f"{fmean(score):.4f}", fmean(gap), *map(geometric_mean, speeds)]
        )
    header = ["table, rows", "method", "F-beta", "estimate - test", "seconds", "rows a second"]
    table(header, [[*line[:-1], round(line[-1])] for line in lines])


def rare(args: Namespace) -> None:
    if not (found := [path for path in args.folder.rglob("*.csv*") if name_of(path) in RARE]):
        raise SystemExit(f"{args.folder} and its folders have none of {', '.join(RARE)}")
    scores(args, sorted(found))


PARTS = {"scores": scores, "large": large, "rare": rare}
