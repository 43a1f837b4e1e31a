"""The commands that use what exists: ``predict``, ``evaluate`` and ``inspect``."""

import argparse
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.cli import options, report
from fbeta.cli.reasons import reason_columns
from fbeta.cli.train import read_labelled, require_output
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, fitted, load
from fbeta.io import read_data
from fbeta.io.atomic import replacing
from fbeta.io.output import csv_text
from fbeta.runtime import notices
from fbeta.runtime.checks import listing, whole

_ROWS_A_WRITE = 10_000


def add_commands(commands: Any) -> None:
    predict = options.command(
        commands, "predict", _predict, "label new rows", "model.fbeta new.csv --carry id -o out.csv"
    )
    evaluate = options.command(
        commands, "evaluate", _evaluate, "score a model on labelled rows", "model.fbeta test.csv"
    )
    inspect = options.command(commands, "inspect", _inspect, "describe a model", "model.fbeta")
    for parser in (predict, evaluate, inspect):
        parser.add_argument("model", metavar="MODEL", help="a file from train -o")
    for parser in (predict, evaluate):
        parser.add_argument("data", metavar="DATA", help="CSV, LIBSVM or ARFF; - is standard input")
    for parser in (evaluate, inspect):
        parser.add_argument("--json", action="store_true", help="print one JSON object")
    predict.add_argument("-o", "--output", metavar="FILE", help="write the CSV here")
    predict.add_argument(
        "--reasons", type=int, metavar="N", help="add each row's strongest reasons"
    )
    inspect.add_argument("--report", metavar="FILE", help="draw a page to show others")
    options.add_reading(predict, "carry")
    options.add_reading(evaluate, "label")


def _prediction_columns(model: FBetaSVC, X: Any, reasons: int | None) -> dict[str, Any]:
    """The label, then each machine's score: its distance past the threshold."""
    with notices.warned(stacklevel=1):
        prediction = fitted(model).predict(X)
    names, positive = report.accepted_names(model), fitted(model).labels.positive
    accepted, spelled = prediction.accepted(), np.array(report.class_names(model), dtype=object)
    if positive is None:
        labels = np.array([";".join(spelled[row]) for row in accepted], dtype=object)
    else:
        labels = spelled[np.where(accepted[:, 0], positive, 1 - positive)]
    numbers = {"score": prediction.margins()}
    if model.probability:
        numbers["probability"] = prediction.chances()
    columns = {"prediction": labels}
    for title, matrix in numbers.items():
        for name, column in zip(names, matrix.T, strict=True):
            columns[title if positive is not None else f"{title}_{name}"] = column
    if reasons is not None:
        columns |= reason_columns(
            fitted(model), X, numbers["score"], min(whole("--reasons", reasons), 1000)
        )
    return columns


def _predict(args: argparse.Namespace) -> None:
    args.output = None if args.output == "-" else args.output
    require_output(args.output, args.model, args.data)
    model = load(args.model)
    reading = options.reading(args)
    data = read_data(args.data, label=None, carry=args.carry, like=model.layout_, **reading)
    columns = _prediction_columns(model, data.X, args.reasons)
    report.say_drift(model, data.X)
    if clash := set(columns) & set(data.carried):
        raise InputError(f"the output has its own column {listing(clash)}: rename it to carry it")
    with replacing(args.output) if args.output else nullcontext(sys.stdout.buffer) as file:
        file.write(csv_text([[*data.carried, *columns]]).encode(errors="replace"))
        for low in range(0, data.X.shape[0], _ROWS_A_WRITE):
            part = slice(low, low + _ROWS_A_WRITE)
            cells = [column[part] for column in data.carried.values()]
            cells += [column[part].tolist() for column in columns.values()]
            file.write(csv_text(zip(*cells, strict=True)).encode(errors="replace"))


def _evaluate(args: argparse.Namespace) -> None:
    model = load(args.model)
    data = read_labelled(args.data, model, options.reading(args))
    scores, beta = report.scores_record(model.scores(data.X, data.y), model), float(model.beta)
    report.say_drift(model, data.X)
    names = report.accepted_names(model)
    positive = names[0] if len(names) == 1 else None
    lines = [f"Positive label: {positive!r}"] * (positive is not None)
    lines += report.scores_lines({f"{len(data.y):,} rows": scores}, beta)
    record = {"rows": len(data.y), "beta": beta, "positive_label": positive, **scores}
    report.show(lines, record, args.json)


def _inspect(args: argparse.Namespace) -> None:
    require_output(args.report, args.model)
    model = load(args.model)
    if args.report:
        plots.save(plots.report(model), args.report)
    record, schema = report.model_record(model), fitted(model).schema
    record["columns"] = {column.name: column.kind for column in schema.columns}
    lines = [repr(model), f"Classes: {listing(record['classes'], 20)}"]
    if record["positive_label"] is not None:
        lines.append(f"Positive label: {record['positive_label']!r}")
    lines.append(f"Features: {schema.width:,}")
    titles = {"number": "numbers", "date": "dates", "category": "categories"}
    titles |= {"text": "text", "unused": "left out"}
    for kind, title in titles.items():
        if names := [name for name, own in record["columns"].items() if own == kind]:
            lines.append(f"  {title}: {listing(names, 20)}")
    lines += [*report.model_lines(model, record), ""]
    lines += report.scores_lines({"estimated": record["estimate"]}, record["beta"])
    report.show(lines, record | {"features": schema.width}, args.json)
