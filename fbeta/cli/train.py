"""The commands that fit a model: ``train`` and ``estimate``."""

import argparse
import dataclasses
import os
import sys
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.cli import folders, holdout, options, report, review
from fbeta.cli.outputs import report_kind, require_outputs, write_report
from fbeta.data.labels import Given
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, load
from fbeta.io import Data, read_data
from fbeta.io.files import Paths, name_of
from fbeta.io.output import PREDICTIONS, write_columns
from fbeta.io.targets import match_labels, require_classes, warn_if_unlike_labels
from fbeta.model.attributes import fitted
from fbeta.model.config import Config
from fbeta.model.storage.container import MODEL
from fbeta.plots.figures import PICTURE
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import fraction, listing, plural
from fbeta.selection.estimates import METHODS
from fbeta.training.settle import settle

_OWN = ("increasing", "decreasing", "probability", "start")


def add_commands(commands: Any) -> None:
    train = options.command(
        commands,
        "train",
        _train,
        "fit a model",
        "data.csv --beta 2 -o model.fbeta",
    )
    estimate = options.command(
        commands,
        "estimate",
        _estimate,
        "fit a model, and compare the estimates of its generalisation",
        "data.csv --beta 2 --method span cv loo",
    )
    train.add_argument("-o", "--output", metavar="MODEL", help="save the model here")
    train.add_argument("--like", metavar="MODEL", help="keep this model's columns, kernel and rule")
    testing = train.add_mutually_exclusive_group()
    testing.add_argument("--test", metavar="DATA", help="score the model on this file")
    testing.add_argument("--holdout", type=float, metavar="FRACTION", help="or on rows held out")
    train.add_argument("--plot", metavar="FILE", help="draw the search and the trade-off")
    options.add_report(train)
    train.add_argument("--left-out", metavar="FILE", help="write each row's left-out score here")
    train.add_argument(
        "--compact", action="store_true", help="keep no training row, even with --kernel rbf"
    )
    train.add_argument(
        "--scheduler", metavar="ADDRESS", help="train on Dask: DATA is a folder of Parquet files"
    )
    estimate.add_argument(
        "--method", nargs="+", choices=METHODS, metavar="X", help=", ".join(METHODS)
    )
    for parser in (train, estimate):
        options.add_data(parser)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--verbose", action="store_true", help="also show C and the search")
        options.add_training(parser, *(("carry", "by") if parser is train else ()))


def read_labelled(path: Paths, model: FBetaSVC, reading: dict[str, Any]) -> Data:
    """A file to score a model on, with its labels as the model spells them."""
    data = read_data(path, like=model.layout_, **reading)
    y = match_labels(data.y, model.classes_)
    known = model.classes_.tolist()
    if y.ndim == 1 and fitted(model).labels.kind == "binary":
        for line, label in zip(data.lines, y.tolist(), strict=True):
            if label not in known:
                raise InputError(
                    f"{name_of(path)}, line {line}: the label {label!r} is neither of "
                    f"the model's, {listing(known)}"
                )
    return dataclasses.replace(data, y=y)


def _prepare(args: argparse.Namespace, carry: Any = None) -> tuple[FBetaSVC, Data]:
    model = FBetaSVC(**options.model_params(args), verbose=sys.stderr.isatty())
    settle(Config.of(model))
    # LIBSVM's precomputed format numbers the rows under index 0.
    implied: dict[str, Any] = {"index_base": 1} if model.kernel == "precomputed" else {}
    data = read_data(args.data, carry=carry, **implied | options.reading(args))
    model.pos_label = require_classes(data.X, data.y, args.positive, name_of(args.data))
    model.monotone = options.monotone(args, data.X.origin.columns or getattr(data.X, "names", ()))
    if not args.label:
        warn_if_unlike_labels(data.X, data.y, name_of(args.data))
    return model, data


def _like(args: argparse.Namespace, carry: Any) -> tuple[FBetaSVC, Data]:
    """The model to refit, and the data as it reads them."""
    own = {*options.model_params(args), *vars(args)} & {*options.MODEL, *options.SWITCHES, *_OWN}
    kinds = [k for k in ("positive", "ignore", "categorical", "numeric", "text") if vars(args)[k]]
    if given := sorted([*own, *kinds]):
        raise InputError(f"--like keeps the model's settings: drop --{given[0].replace('_', '-')}")
    model = load(args.like).set_params(verbose=sys.stderr.isatty())
    model.n_jobs = vars(args).get("n_jobs", model.n_jobs)
    # A refit also looks at the columns that are no features, such as people's ids.
    layout = model.layout_
    unused = set(layout.features) - layout.numbers - layout.categories
    layout = dataclasses.replace(layout, exact=layout.exact | unused)
    data = read_data(args.data, like=layout, carry=carry, **options.reading(args))
    return model, dataclasses.replace(data, y=match_labels(data.y, model.classes_))


def model_and_data(args: argparse.Namespace, carry: Any = None) -> tuple[FBetaSVC, Data]:
    return (_like if args.like else _prepare)(args, carry)


def _given(data: Data) -> Given:
    return Given(data.X, data.y, data.weights, data.groups, data.times)


def _summary(args: argparse.Namespace, model: FBetaSVC, data: Data) -> tuple[list[str], Any]:
    rows, features = data.X.shape
    positives = fitted(model).labels.indicators(data.y).sum(axis=0).tolist()
    record = {
        "rows": rows,
        "features": features,
        "encoded_features": len(model.encoded_names_),
        "positives": positives[0] if len(positives) == 1 else positives,
        "format": data.description,
        **report.model_record(model),
    }
    label = ", ".join(data.X.origin.label)
    shape = f"{rows:,} rows, {plural(features, 'feature')}"
    if record["encoded_features"] != features:
        shape += f" ({record['encoded_features']:,} once encoded)"
    if label:
        shape += f", label in column {label}"
    counted = zip(report.accepted_names(model), positives, strict=True)
    lines = [
        f"Read {name_of(args.data)}: {data.description}",
        f"  {shape}",
        f"  {'positive label' if len(positives) == 1 else 'classes'}: "
        + ", ".join(f"{name!r} ({count:,} rows)" for name, count in counted),
        *report.model_lines(model, record, args.verbose),
        "",
    ]
    return lines, record


def _write_left_out(path: str, model: FBetaSVC, data: Data, kept: Array) -> None:
    """``kept`` numbers the file's rows that were trained on."""
    columns = {"line": np.array(data.lines)[kept], **review.left_out_columns(model, data.y[kept])}
    # The label is there anyway.
    carried = {k: [cells[row] for row in kept] for k, cells in data.carried.items() if k != "label"}
    write_columns(path, carried, columns, data.types, owner_only=True)


def _train(args: argparse.Namespace) -> None:
    require_outputs(
        args, output=MODEL, plot=PICTURE, report=report_kind(args), left_out=PREDICTIONS
    )
    if args.carry and not args.left_out:
        raise InputError("--carry copies columns to the file of --left-out: give that too")
    if args.scheduler:
        return folders.train(args)
    if args.test and args.test != "-":
        os.stat(args.test)
    model, data = model_and_data(args, [*filter(None, [args.by]), *(args.carry or ())])
    kept, tested = np.arange(len(data.y)), {}
    levels = review.subgroups(next(iter(data.carried.values()))) if args.by else None
    given, refits = _given(data), bool(args.like)
    if args.holdout is None:
        model = (model.refit if refits else model.fit)(*given)
    else:
        share = fraction("--holdout", args.holdout)
        model, kept, rows, units = holdout.trained(model, given, refits, share, args.seed)
        given = holdout.take(given, kept)
    y = given.y
    lines, record = _summary(args, model, data)
    if args.holdout is not None:
        title = "latest" if args.time else "held out"
        weight = None if data.weights is None else data.weights[rows]
        with notices.warned(stacklevel=1), threads.limit(threads.count(model.n_jobs)):
            prediction = fitted(model).predict(data.X[rows])
        scores = prediction.scores(data.y[rows], weight, units=units.take(rows))
        tested[f"{title} ({len(rows):,} rows)"] = scores
    elif args.test:
        reading = options.reading(args, columns=False) | {"weight": args.weight}
        test = read_labelled(args.test, model, reading)
        tested[f"test ({len(test.y):,} rows)"] = model.scores(test.X, test.y, test.weights)
    by_row = fitted(model).by_row()
    left_out = by_row.binaries[0].left_out()
    shown = {f"estimated ({len(left_out.values):,} rows)": record["estimate"]}
    for title, scores in tested.items():
        shown[title] = record["test"] = report.scores_record(scores, model)
    record["training_rows"] = len(y)
    lines += report.scores_lines(shown, record["beta"]) + report.period_lines(record)
    subgroups = {}
    if levels is not None:
        subgroups = review.by_subgroup(levels := levels[kept][left_out.rows], by_row.estimate)
        record["by"] = review.subgroup_records(model, levels, subgroups)
        lines += review.subgroup_lines(record["by"], record["beta"])
        # The report is for others.
        whose = given.groups if data.groups is not None else np.arange(len(y))
        subgroups = review.of_enough_subjects(subgroups, levels, np.asarray(whose)[left_out.rows])
    with together():
        if args.output:
            model.save(args.output)
        if args.left_out:
            _write_left_out(args.left_out, model, data, kept)
        if args.plot:
            plots.save(plots.overview(model, **given._asdict()), args.plot)
        write_report(args.report, model, next(iter(tested.values()), None), subgroups)
    written = report.written_lines(args.output, args.plot, args.report, args.left_out)
    report.show(lines + written, record, args.json)


def _estimate(args: argparse.Namespace) -> None:
    model, data = _prepare(args)
    given = _given(data)
    found = model.fit(*given).compare_estimates(methods=args.method, **given._asdict())
    lines, record = _summary(args, model, data)
    rows: list[list[Any]] = [
        ["method", "error", "precision", "recall", f"F{model.beta:g}", "seconds"]
    ]
    rows += [list(dataclasses.astuple(estimate)[:-1]) for estimate in found.values()]
    notes = ["note", *(estimate.note for estimate in found.values())]
    lines += [f"{line}  {note}" for line, note in zip(report.table(rows), notes, strict=True)]
    record["estimates"] = {name: dataclasses.asdict(estimate) for name, estimate in found.items()}
    report.show(lines, record, args.json)
