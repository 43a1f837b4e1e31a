"""The ``sweep`` and ``compare`` commands."""

import argparse
import os
import sys
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.cli import options, report
from fbeta.cli.outputs import require_outputs
from fbeta.data.encoding import INDICATORS
from fbeta.data.schema import as_input, fit_schema, origin_of
from fbeta.errors import InputError
from fbeta.io import Data, read_data
from fbeta.io.output import STYLES
from fbeta.io.targets import match_labels, require_classes, warn_if_unlike_labels
from fbeta.plots.figures import PICTURE
from fbeta.runtime import notices
from fbeta.runtime.checks import listing
from fbeta.sweep import Dataset, compare, read_results, summarise, sweep
from fbeta.sweep.comparison import COSTS
from fbeta.sweep.results import RESULTS
from fbeta.sweep.summary import filter_rows, setting_names, tidy, varying_settings


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands,
        "sweep",
        _sweep,
        "fit every combination of files and settings; run it again to resume",
        "a.csv b.csv --beta 0.5 1 2 --criterion span fbeta_bound --repeats 10 -o results.csv",
    )
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a file or folder for each data set")
    add("-o", "--output", metavar="FILE", required=True, help="the CSV of results, a row a job")
    add("--repeats", type=int, default=1, metavar="N", help="random splits of each file")
    add("--holdout", type=float, default=0.3, metavar="FRACTION", help="to test on (default: 0.3)")
    add("--test", nargs="+", metavar="FILE", help="or a fixed test set for each DATA")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="local worker processes")
    where.add_argument("--scheduler", metavar="ADDRESS", help="or a Dask cluster's scheduler")
    add("--retry-failed", action="store_true", help="run the jobs that failed again")
    add("--plot", metavar="FILE", help="draw what suits the settings that vary")
    options.add_model(parser, several=True)
    options.add_reading(
        parser, "label", "ignore", "categorical", "numeric", "text", "group", "time"
    )
    parser = options.command(
        commands,
        "compare",
        _compare,
        "compare a sweep's methods",
        "results.csv --by solver --measure seconds",
    )
    add = parser.add_argument
    add("results", nargs="+", metavar="RESULTS", help="files from sweep -o")
    add("--by", metavar="COLUMN", help="method, or any setting (default: the one that varies)")
    add("--per", metavar="COLUMN", help="a setting whose values get a line each, unaveraged")
    add("--where", action="append", default=[], metavar="NAME=V1,V2", help="only these jobs")
    add("--measure", metavar="COLUMN", default="test_fbeta", help="default: test_fbeta")
    add("--baseline", metavar="VALUE", help="to take differences from (default: the first)")
    add("--format", choices=STYLES, default="text")
    add("--plot", metavar="FILE", help="draw the mean ranks, or for a cost its performance profile")


def _read_test(path: str, training: Data, reading: dict[str, Any]) -> tuple[Any, Any]:
    """A file, read as any model of the training data would read it."""
    with notices.collected():  # Each job gives them.
        X = as_input(training.X, True)
        rows = np.arange(len(training.y))
        codes = np.unique(training.y, axis=0 if training.y.ndim > 1 else None, return_inverse=True)[
            1
        ]
        schema = fit_schema(X, rows, codes.ravel(), origin_of(training.X), INDICATORS)[0]
        classes = np.unique(training.y)
    data = read_data(path, like=schema.layout(classes.tolist()), **reading)
    return data.X, match_labels(data.y, classes)


def _compare(args: argparse.Namespace) -> None:
    require_outputs(args, plot=PICTURE)
    rows = tidy(row for path in args.results for row in read_results(path))
    for text in args.where:
        rows = filter_rows(rows, dict([options.named_values("--where", text)]))
    settings = sorted((k for k in varying_settings(rows) if k != args.per), key="beta".__eq__)
    if not (by := args.by or next(iter(settings), None)):
        raise InputError("no setting varies in these results: sweep over two or more values")
    if by in setting_names(rows) and len({row[by] for row in rows}) < 2:
        raise InputError(
            f"these results have only one {by}: give --by one of {listing(varying_settings(rows))}"
        )
    print(compare(rows, by, args.measure, baseline=args.baseline, per=args.per).table(args.format))
    if args.plot:
        axes = plots.panels(1)[0]
        draw = plots.performance_profile if args.measure in COSTS else plots.critical_difference
        plots.save(draw(rows, axes, by=by, measure=args.measure).figure, args.plot)


def _with_error(mean: float | None, error: float | None) -> str:
    if mean is None:
        return "-"
    return f"{mean:.3f}" if error is None else f"{mean:.3f} ± {error:.3f}"


def _sweep(args: argparse.Namespace) -> int:
    require_outputs(args, output=RESULTS, plot=PICTURE)
    sets, grid = {}, options.grid(args)
    if args.test and (len(args.test) != len(args.data) or args.time):
        raise InputError("--test takes one file for each DATA, in the same order, and no --time")
    for path, test in zip(args.data, args.test or [None] * len(args.data), strict=True):
        data = read_data(path, **options.reading(args))
        if not args.label:
            warn_if_unlike_labels(data.X, data.y, path)
        positive = require_classes(data.X, data.y, args.positive, path)
        tested = test and _read_test(test, data, options.reading(args, columns=False))
        sets[os.path.normpath(path)] = Dataset(
            data.X, data.y, data.groups, positive, data.times, tested
        )
    rows = sweep(
        sets,
        args.output,
        grid=grid,
        repeats=args.repeats,
        holdout=args.holdout,
        seed=args.seed,
        jobs=args.jobs,
        executor=args.scheduler,
        retry_failed=args.retry_failed,
        verbose=sys.stderr.isatty(),
    )
    keys = ["data", *varying_settings(tidy(rows))]
    measures = ("test_fbeta", "estimated_fbeta", "seconds")
    counts = ("jobs", "failed", "degenerate")
    lines: list[list[Any]] = [[*keys, *counts, "test F", "estimated F", "seconds"]]
    for group in summarise(rows, keys, measures):
        means = [_with_error(group[name], group[f"{name}_se"]) for name in measures]
        lines.append([*(str(group[key]) for key in keys), *map(group.get, counts), *means])
    report.show([*report.table(lines, len(keys)), "(mean ± standard error)"], None, as_json=False)
    failed = [row for row in rows if row["error"]]
    if args.plot and len(failed) < len(rows):
        plots.save(plots.sweep_overview(rows), args.plot)
    if failed:
        report.say(
            f"fbeta: {len(failed)} of {len(rows)} jobs failed (--retry-failed runs them again); "
            f"the first: {failed[0]['error']}"
        )
    return 1 if failed else 0
