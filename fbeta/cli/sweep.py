"""The ``sweep`` command."""

import argparse
import os
import sys
from typing import Any

from fbeta import plots
from fbeta.cli import options, report
from fbeta.cli.train import require_output
from fbeta.errors import InputError
from fbeta.io import read_data
from fbeta.io.targets import doubt_guess, require_classes
from fbeta.sweep import Dataset, summarise, sweep
from fbeta.sweep.results import varying


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands,
        "sweep",
        _sweep,
        "fit every combination of files and settings; run it again to resume",
        "a.csv b.csv --beta 0.5 1 2 --criterion span fbeta_bound --repeats 10 -o results.csv",
    )
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="CSV, LIBSVM or ARFF files")
    add("-o", "--output", metavar="FILE", required=True, help="the CSV of results, a row a job")
    add("--repeats", type=int, default=1, metavar="N", help="random splits of each file")
    add("--holdout", type=float, default=0.3, metavar="FRACTION", help="to test on (default: 0.3)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="local worker processes")
    where.add_argument("--scheduler", metavar="ADDRESS", help="or a Dask cluster's scheduler")
    add("--retry-failed", action="store_true", help="run the jobs that failed again")
    add("--plot", metavar="FILE", help="draw the test scores against beta")
    options.add_model(parser, several=True)
    options.add_reading(
        parser, "label", "ignore", "categorical", "numeric", "text", "group", "time"
    )


def _sweep(args: argparse.Namespace) -> int:
    require_output(args.output, *args.data)
    require_output(args.plot, *args.data, args.output)
    if args.plot:
        plots.require_format(args.plot)
    if len(set(args.data)) < len(args.data):
        raise InputError("a file is named twice: give each once")
    sets = {}
    for path in args.data:
        data = read_data(path, **options.reading(args))
        if not args.label:
            doubt_guess(data.X, data.y, path)
        sets[os.path.normpath(path)] = Dataset(
            data.X,
            data.y,
            data.groups,
            require_classes(data.X, data.y, args.positive, path),
            data.times,
        )
    rows = sweep(
        sets,
        args.output,
        grid={name: values for name, values in vars(args).items() if name in options.MODEL},
        repeats=args.repeats,
        holdout=args.holdout,
        seed=args.seed,
        jobs=args.jobs,
        executor=args.scheduler,
        retry_failed=args.retry_failed,
        verbose=sys.stderr.isatty(),
    )
    keys = ["data", *varying(rows)]
    measures = ("test_fbeta", "estimated_fbeta", "seconds")
    lines: list[list[Any]] = [[*keys, "jobs", "failed", "test F", "estimated F", "seconds"]]
    for group in summarise(rows, keys, measures):
        means = [
            "-"
            if group[name] is None
            else f"{group[name]:.3f}"
            + ("" if group[f"{name}_se"] is None else f" ± {group[f'{name}_se']:.3f}")
            for name in measures
        ]
        lines.append([*(str(group[key]) for key in keys), group["jobs"], group["failed"], *means])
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
