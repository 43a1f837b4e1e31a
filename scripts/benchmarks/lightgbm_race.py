"""The plain call against LightGBM, which take turns on each table."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from benchmarks import forward, protocol, tables, trees
from fbeta import FBetaSVC
from fbeta.model.attributes import fitted

Split = Callable[[Path], tuple[Any, Any, Any, Any]]


def _race(threads: int, split: Split, path: Path) -> list[list[Any]]:
    """The seconds are for one fit and its prediction."""
    tables.warm_up()
    X, y, X_test, y_test = split(path)
    ours, peer = FBetaSVC(n_jobs=threads), trees.LightGBM(threads, 0)
    works = [lambda one=one: one.fit(X, y).decision_function(X_test) for one in (ours, peer)]
    (seconds, _), (theirs, values) = protocol.race(works, 1)
    scores = [tables.mean_score(model, X_test, y_test, values) for model in (ours, peer)]
    bias, fits = tables.mean_estimate(ours) - scores[0], len(fitted(ours).fits)
    return [[tables.name_of(path), *scores, bias, seconds, theirs, theirs / seconds, fits]]


def _run(args: Namespace, paths: list[Path], split: Split) -> None:
    if not paths:
        raise SystemExit(f"{args.folder} and its folders have none of this part's tables")
    lines = forward.each(args, _race, [(args.threads, split, path) for path in sorted(paths)])
    single = [line for line in lines if line[-1] == 1]
    for title, some in {"mean": lines[:], "with one fit": single}.items():
        if columns := list(zip(*some, strict=True)):
            means = [f"{fmean(column):.4f}" for column in columns[1:4]]
            lines.append([title, *means, *map(geometric_mean, columns[4:7]), ""])
    header = ["table", "F-beta", "LightGBM's", "estimate - test", "seconds", "LightGBM's"]
    protocol.table([*header, "times faster", "fits"], lines)


def _named(args: Namespace, names: Any) -> list[Path]:
    return [path for path in args.folder.rglob("*.csv*") if tables.name_of(path) in names]


def _capped(args: Namespace) -> list[Path]:
    folders = (Namespace(folder=args.folder / name) for name in ("tables", "more-tables"))
    return [path for folder in folders for path in tables.paths(folder)]


def _full_size(path: Path) -> tuple[Any, Any, Any, Any]:
    return tables.split(path, 0, tables.LARGE[tables.name_of(path)])


_usual = partial(tables.usual_split, seed=0)
PARTS = {
    "tables": lambda args: _run(args, _capped(args), _usual),
    "rare": lambda args: _run(args, _named(args, tables.RARE), _usual),
    "in-use": lambda args: _run(args, _named(args, forward.IN_USE), forward.past_and_future),
    "large": lambda args: _run(args, _named(args, tables.LARGE), _full_size),
}
