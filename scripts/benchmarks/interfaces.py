"""The time of every method and command, on a small table and a large one."""

import gzip
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import protocol, tables
from fbeta import FBetaSVC, backtest, load, plots

TABLES = ("hypothyroid", "adult")


def _methods(path: Path, folder: Path, threads: int) -> dict[str, Callable[[], Any]]:
    X = tables.read(path)
    y = X.pop("label")
    model = FBetaSVC(2, n_jobs=threads, probability=True).fit(X, y)
    kept = FBetaSVC(2, n_jobs=threads, keep_rows=True).fit(X, y)
    model.save(file := folder / "model.fbeta")
    record, some = X.iloc[0].to_dict(), X[:1000]
    return {
        "fit": lambda: FBetaSVC(2, n_jobs=threads).fit(X, y),
        "refit": lambda: model.refit(X, y),
        "predict": lambda: model.predict(X),
        "predict, one dict": lambda: model.predict(record),
        "predict_proba": lambda: model.predict_proba(X),
        "scores": lambda: model.scores(X, y),
        "with_threshold": lambda: model.with_threshold(recall=0.8, confidence=0.9),
        "explain, 1,000 rows": lambda: model.explain(some),
        "importances": lambda: model.importances(X),
        "similar, 1,000 rows": lambda: kept.similar(some, 3),
        "drift": lambda: model.drift(X),
        "compact": lambda: kept.compact(X, y),
        "save": lambda: model.save(file),
        "load": lambda: load(file),
        "export": lambda: model.export(folder / "model.onnx"),
        "plots.card": lambda: plots.card(model, folder / "card.html"),
        "backtest, 3 periods": lambda: backtest(model, X, y, X.index * 4 // len(X), 1),
    }


def _command(folder: Path, line: str) -> None:
    command = [sys.executable, "-m", "fbeta", *line.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def _commands(path: Path, folder: Path, threads: int) -> dict[str, Callable[[], Any]]:
    (folder / "data.csv").write_bytes(gzip.decompress(path.read_bytes()))
    lines = {
        "--help": "--help",
        "train": f"train data.csv --beta 2 --jobs {threads} -o model.fbeta",
        "train --like": "train data.csv --like model.fbeta",
        "predict": "predict model.fbeta data.csv -o scores.csv",
        "predict --reasons": "predict model.fbeta data.csv --reasons 3 -o reasons.csv",
        "evaluate": "evaluate model.fbeta data.csv",
        "inspect": "inspect model.fbeta",
        "threshold": "threshold model.fbeta --recall 0.8",
        "export": "export model.fbeta -o model.onnx",
        "estimate": f"estimate data.csv --jobs {threads} --method span cv",
    }
    return {name: partial(_command, folder, line) for name, line in lines.items()}


def _timed(works: Callable[[Path, Path, int], dict[str, Any]], args: Namespace) -> None:
    """Print the shorter of two runs of each."""
    tables.warm_up()
    seconds: dict[str, list[float]] = {}
    for name in TABLES:
        path = next(args.folder.rglob(f"{name}.csv.gz"))
        with tempfile.TemporaryDirectory() as folder:
            for title, work in works(path, Path(folder), args.threads).items():
                seconds.setdefault(title, []).append(protocol.timed(work, 2)[0])
    protocol.table(["Seconds", *TABLES], [[title, *row] for title, row in seconds.items()])


PARTS = {"methods": partial(_timed, _methods), "commands": partial(_timed, _commands)}
