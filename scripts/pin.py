#!/usr/bin/env python3
"""Write samples of what this release stores, for the tests of every later one.

Run it once, at the released commit, into a folder of tests/data that is named by the version. It
writes a model file and a pickle of each kind of model with the values that they give, a
half-finished sweep, and the manual's programs and interface.
Larger learned and text models come with their intervals, promises, reasons and drift as well.
"""

import argparse
import json
import pickle
import runpy
import tempfile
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
#: Text takes the sparse solver and its search only on more than 500 rows.
TABLE_ROWS, TEXT_ROWS, LARGER_NEW = 240, 520, 20
WORDS = [first + rest for first in "bdfghlmprs" for rest in ("an", "et", "ill", "og", "um", "ay")]
ROOT = Path(__file__).parents[1]
RELEASE = runpy.run_path(str(ROOT / "tests" / "release.py"))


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


def orders(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """A table in which every column tells part of the class."""
    rng = np.random.default_rng(seed)
    amount, age = rng.lognormal(3, 1, count).round(1), rng.normal(40, 10, count).round()
    age[rng.random(count) < 0.15] = np.nan
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=count), "D")
    town, prize = (16 * rng.random(count) ** 2).astype(int), rng.random(count) < 0.3
    words = (60 * rng.random((count, 12)) ** 3).astype(int)
    table = pd.DataFrame(
        {
            "amount": amount,
            "age": age,
            "day": days.strftime("%Y-%m-%d"),
            "town": [None if k == 5 else f"town {chr(97 + k)}" for k in town],
            "note": [
                " ".join(WORDS[k] for k in numbers) + " Prize!" * won
                for numbers, won in zip(words, prize.tolist(), strict=True)
            ],
        }
    )
    field = np.log(amount) + 2 * (np.isnan(age) + (days.day_of_week > 4) + (town > 9) + 1.5 * prize)
    return table, np.where(field + rng.normal(0, 0.5, count) > 5.3, "fraud", "ok")


def stays(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """Only the gap between two columns tells the class."""
    rng = np.random.default_rng(seed)
    arrived, nights = rng.integers(1000, size=count), rng.poisson(5, count)
    return pd.DataFrame({"arrived": arrived, "left": arrived + nights}), nights > 6


def shops(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """Too many levels for the centres to span, each with a risk of its own."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(200, size=count), rng.normal(size=(count, 3)).round(2)
    table = pd.DataFrame(size, columns=[*"abc"]).assign(shop=[f"shop {k}" for k in shop])
    return table, 3 * (shop % 3 == 0) + size[:, 0] + rng.logistic(size=count) > 2.5


def seasons(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """The risk changes from month to month, so that there are two fits."""
    rng = np.random.default_rng(seed)
    day, size = np.sort(rng.integers(700, size=count)), rng.normal(size=count).round(2)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    table = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "size": size})
    return table, 2 * np.sin(day / 17) + 1.5 * size + rng.logistic(size=count) > 2


def thai(texts: Any) -> list[str]:
    """Each letter as one of Thai, without spaces, and an emoji for "!"."""
    letters = {97 + k: 0xE01 + k for k in range(26)} | {ord(" "): None, ord("!"): 0x1F600}
    return [text.lower().translate(letters) for text in texts]


def larger_cases() -> dict[str, tuple[dict[str, Any], dict[str, Any], Any, Any]]:
    """By name: the parameters, the arguments of ``fit``, new rows, and rows that have drifted."""
    (X, y), new = orders(TEXT_ROWS, 0), orders(LARGER_NEW, 1)[0]
    new.loc[0, "town"] = "Lima"
    moved = new.assign(amount=100 * new.amount, town="Lima", note="words never seen before")
    texts, columns = ["amount", "town", "note"], ["amount", "age", "day", "town"]
    learned = {"kernel": "learned", "probability": True}
    table, rows = (
        {"X": X[columns][:TABLE_ROWS], "y": y[:TABLE_ROWS]},
        (new[columns], moved[columns]),
    )
    # Each customer has one to three orders, which differ in their amounts alone.
    groups = np.repeat(np.arange(TABLE_ROWS // 2), np.resize([1, 2, 3], TABLE_ROWS // 2))
    factors = np.random.default_rng(2).lognormal(0, 0.5, TABLE_ROWS)
    visits = X[columns].iloc[groups].assign(amount=lambda frame: (frame.amount * factors).round(1))
    again = np.r_[:TABLE_ROWS, :40, :40]
    with tempfile.TemporaryDirectory() as scratch:  # Only a file's column can be named as text.
        X[texts].assign(label=y)[:TABLE_ROWS].to_csv(path := Path(scratch, "a.csv"), index=False)
        noted = read_data(path, text="note").X
    return {
        "learned_table": (learned, table, *rows),
        "learned_cells": (
            learned | {"plan": Plan("cells", landmarks=20, cell_rows=80)},
            table,
            *rows,
        ),
        "learned_groups": (learned, {"X": visits, "y": y[groups], "groups": groups}, *rows),
        "learned_text": (
            learned | {"text": ["note"]},
            table | {"X": X[texts][:TABLE_ROWS]},
            new[texts],
            moved[texts],
        ),
        "learned_times": (learned, table | {"times": "day"}, *rows),
        "learned_pairs": (
            learned,
            {"X": stays(600, 0)[0], "y": stays(600, 0)[1]},
            stays(LARGER_NEW, 1)[0],
            stays(LARGER_NEW, 1)[0] * 9,
        ),
        "learned_twins": (learned, {"X": X[columns].iloc[again], "y": y[again]}, *rows),
        "learned_rules": (learned | {"monotone": {"amount": 1, "age": -1}}, table, *rows),
        "learned_rows": (learned | {"keep_rows": True}, table, *rows),
        "learned_levels": (
            learned | {"plan": Plan("low_rank", landmarks=30)},
            {"X": shops(2000, 0)[0], "y": shops(2000, 0)[1]},
            shops(LARGER_NEW, 1)[0],
            shops(LARGER_NEW, 1)[0].assign(shop="none"),
        ),
        "learned_routed": (
            learned,
            {"X": seasons(900, 0)[0][:700], "y": seasons(900, 0)[1][:700]},
            seasons(LARGER_NEW, 1)[0],
            seasons(LARGER_NEW, 1)[0].assign(size=99.0),
        ),
        "compact": ({**learned, "keep_rows": True}, table, *rows),
        "recalibrated": (learned, table, *rows),
        "text_thai": ({}, {"X": thai(X.note), "y": y}, thai(new.note), thai(moved.note)),
        "text_alone": ({}, {"X": list(X.note), "y": y}, list(new.note), list(moved.note)),
        "text_columns": ({"probability": True}, table | {"X": noted}, new[texts], moved[texts]),
    }


def timetable(days: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """Each day has its own risk, and only the month and the order of the rows show the time."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(days), 10)
    hour = rng.uniform(6, 22, len(day)).round(1)
    table = pd.DataFrame({"month": day // 15, "day": day % 15, "hour": hour})
    risk = (hour - 14) / 5 + 2 * rng.normal(size=days)[day]
    return table, risk + rng.logistic(size=len(day)) > 2


def visits_of(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """Sixty patients, whose measures change little from one visit to the next."""
    rng, each = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(60, 6))
    who = rng.integers(60, size=count)
    table = pd.DataFrame(rng.normal(each[who, :5], 0.02).round(3), columns=[*"abcde"])
    return table.assign(site=[f"S{k}" for k in who]), each[who, 0] + 1.5 * each[who, 5] > 0.8


def jittered(count: int, seed: int) -> tuple[pd.DataFrame, Any]:
    """The positives are noisy copies of twenty rows."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3 == 0
    X = rng.normal(size=(count, 5))
    X[y] = rng.normal(X[rng.integers(20, size=y.sum())] + 1, 0.02)
    return pd.DataFrame(X.round(3), columns=[*"abcde"]), y


def dependent_cases() -> dict[str, tuple[dict[str, Any], dict[str, Any], Any, Any]]:
    """As `larger_cases`, for tables whose rows depend on each other."""
    makers: dict[str, Any] = {
        "row_order": (lambda seed: timetable(90 if seed == 0 else 120, seed), False),
        "ids": (lambda seed: renamed(visits_of(400, seed), site="src"), True),
        "people": (lambda seed: renamed(visits_of(400, seed), site="patient"), False),
        "clusters": (lambda seed: renamed(visits_of(400, seed), site=None), True),
        "noisy_copies": (lambda seed: jittered(450, seed), False),
    }
    found = {}
    for name, (make, keep_rows) in makers.items():
        (X, y), new = make(0), make(1)[0]
        new = new[:: len(new) // LARGER_NEW]
        moved = new.assign(**{new.columns[2]: 99.0})
        params = {"kernel": "learned", "keep_rows": keep_rows}
        found[f"learned_{name}"] = params, {"X": X, "y": y}, new, moved
    return found


def renamed(data: tuple[pd.DataFrame, Any], site: str | None) -> tuple[pd.DataFrame, Any]:
    X, y = data
    return X.rename(columns={"site": site}) if site else X.drop(columns="site"), y


def as_json(rows: Any) -> Any:
    if isinstance(rows, pd.DataFrame):
        return json.loads(rows.to_json(orient="split", index=False))
    return rows.tolist() if isinstance(rows, np.ndarray) else rows


def store(model: FBetaSVC, new: Any, folder: Path, name: str) -> dict[str, Any]:
    """Write the model's pickle and file, and return what to expect of them."""
    # Before anything is asked of it, since a plain fit leaves its estimate for later.
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    model.save(folder / f"{name}.fbeta")
    rows = as_json(new)
    return {"rows": rows, "facts": RELEASE["facts"](model, rows, folder)}


def write_small(folder: Path) -> dict[str, Any]:
    small = cases(folder)
    (folder / "unfitted.pickle").write_bytes(pickle.dumps(FBetaSVC(3, **small["hinge"][0])))
    with RELEASE["chdir"](folder):
        command(RELEASE["SWEEP"])
    lines = (folder / "results.csv").read_bytes().splitlines(keepends=True)
    (folder / "results.csv").write_bytes(b"".join(lines[:5]) + lines[5][:60])
    return {
        name: store(FBetaSVC(2, kernel="rbf").set_params(**params).fit(X, y), new, folder, name)
        for name, (params, X, y, new) in small.items()
    }


def write_larger(folder: Path) -> dict[str, Any]:
    expected = {}
    for name, (params, data, new, moved) in (larger_cases() | dependent_cases()).items():
        model = FBetaSVC(0.8, **params).fit(**data)
        if name == "compact":
            model = model.compact(**data)
        elif name == "recalibrated":
            X, y = orders(TABLE_ROWS, 3)
            model = model.with_threshold(X=X.drop(columns="note"), y=y)
        entry = expected[name] = store(model, new, folder, name) | {"moved": as_json(moved)}
        entry["decisions"] = RELEASE["decisions"](model, entry["rows"], entry["moved"], folder)
    return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, such as tests/data/1.0.0")
    folder = parser.parse_args().folder.resolve()
    folder.mkdir()
    warnings.simplefilter("ignore")
    expected = write_small(folder) | write_larger(folder)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    for name, pinned in (
        ("interface", RELEASE["documented"](RELEASE["interface"](), manual)),
        ("programs", RELEASE["programs"](ROOT)),
    ):
        (folder / f"{name}.json").write_text(json.dumps(pinned, indent=1) + "\n")


if __name__ == "__main__":
    main()
