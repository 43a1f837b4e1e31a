"""The sweep and compare commands."""

import ast
import os
import sys
from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.cli import report, say
from fbeta.cli.files import read_options, require_outputs
from fbeta.cli.flags import FIELDS, PARAMETERS, SWITCHES, in_flags
from fbeta.data.encoding import INDICATORS
from fbeta.data.schema import as_input, fit_schema, origin_of
from fbeta.errors import InputError
from fbeta.io import Data, read_data
from fbeta.io.output import table
from fbeta.io.targets import match_labels, require_classes, warn_if_unlike_labels
from fbeta.runtime import notices
from fbeta.runtime.checks import listing
from fbeta.sweep import Dataset, compare, read_results, summarise, sweep
from fbeta.sweep.comparison import COSTS
from fbeta.sweep.results import RESULTS
from fbeta.sweep.summary import filter_rows, setting_names, tidy, varying_settings


def _parsed(text: str) -> Any:
    """Read a Python literal, or else a bare word."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _named_values(flag: str, text: str) -> tuple[str, list[Any]]:
    """Split NAME=V1,V2 into the name and its values."""
    name, _, values = map(str.strip, text.partition("="))
    if not (name and values):
        raise InputError(f"{flag} takes NAME=VALUE, or several values with commas: not {text!r}")
    if isinstance(literals := _parsed(f"[{values}]"), list):
        return name, literals
    return name, [_parsed(value.strip()) for value in values.split(",")]


def _grid(args: Namespace) -> dict[str, list[Any]]:
    """Collect the values to try for each setting."""
    given = vars(args)
    settings = [(name, given[name]) for name in PARAMETERS if name in given]
    settings += [(f"{owner}.{k}", given[k]) for k, (owner, *_) in FIELDS.items() if k in given]
    settings += [(name, [True]) for name in SWITCHES if name in given]
    if "start" in given:
        settings.append(("start", [dict(zip(("C", "sigma"), args.start, strict=True))]))
    settings += [_named_values("--set", text) for text in args.set]
    names = [name for name, _ in settings]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{listing(twice)} is set twice: give all its values at once")
    return dict(settings)


def _read_test(path: str, training: Data, options: dict[str, Any]) -> tuple[Any, Any]:
    """Read a test file in the way that a model fitted on the training data would."""
    with notices.collected():  # Each job gives these notices itself.
        X, y = as_input(training.X, True), training.y
        _, codes = np.unique(y, axis=0 if y.ndim > 1 else None, return_inverse=True)
        rows = np.arange(len(y))
        schema = fit_schema(X, rows, codes.ravel(), origin_of(training.X), INDICATORS)[0]
    classes = np.unique(y)
    data = read_data(path, like=schema.layout(classes.tolist()), **options)
    return data.X, match_labels(data.y, classes)


def run_compare(args: Namespace) -> None:
    require_outputs(args)
    rows = tidy(row for path in args.results for row in read_results(path))
    for text in args.where:
        rows = filter_rows(rows, dict([_named_values("--where", text)]))
    # Beta is the default for --by only if nothing else varies.
    settings = sorted(
        (k for k in varying_settings(rows) if k != args.per), key=lambda k: k == "beta"
    )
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


def run_sweep(args: Namespace) -> int:
    require_outputs(args, output=RESULTS)
    sets, grid = {}, _grid(args)
    if args.test and (len(args.test) != len(args.data) or args.time):
        raise InputError("--test takes one file for each DATA, in the same order, and no --time")
    for path, test in zip(args.data, args.test or [None] * len(args.data), strict=True):
        data = read_data(path, **read_options(args))
        if not args.label:
            warn_if_unlike_labels(data.X, data.y, path)
        positive = require_classes(data.X, data.y, args.positive, path)
        tested = test and _read_test(test, data, read_options(args, columns=False))
        name = os.path.normpath(path)
        sets[name] = Dataset(data.X, data.y, data.groups, positive, data.times, tested)
    rows = sweep(
        sets,
        args.output,
        grid=grid,
        as_published=args.as_published,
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
    report.show([*table(lines, len(keys)), "(mean ± standard error)"])
    failed = [row for row in rows if row["error"]]
    if args.plot and len(failed) < len(rows):
        plots.save(plots.sweep_overview(rows), args.plot)
    if failed:
        say(
            f"fbeta: {len(failed)} of {len(rows)} jobs failed (--retry-failed runs them again); "
            f"the first: {in_flags(failed[0]['error'])}"
        )
    return 1 if failed else 0
