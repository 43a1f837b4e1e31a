"""The commands that use what exists: ``predict``, ``evaluate`` and ``inspect``."""

import argparse
from typing import Any

from fbeta.cli import options, report, review
from fbeta.cli.outputs import report_kind, require_outputs, write_report
from fbeta.cli.reasons import reason_columns
from fbeta.cli.train import read_labelled
from fbeta.errors import InputError
from fbeta.estimator import load
from fbeta.io import read_data
from fbeta.io.output import PREDICTIONS, write_columns
from fbeta.model.attributes import fitted
from fbeta.model.decision import Promise
from fbeta.model.facts import stored_lines, stored_names
from fbeta.runtime import notices
from fbeta.runtime.checks import listing, whole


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
        options.add_data(parser)
    for parser in (evaluate, inspect):
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        options.add_report(parser)
    predict.add_argument(
        "-o", "--output", metavar="FILE", help="write CSV here, or a .parquet file"
    )
    predict.add_argument(
        "--reasons", type=int, metavar="N", help="add each row's strongest reasons"
    )
    predict.add_argument(
        "--adverse", action="store_true", help="only reasons for the positive class"
    )
    predict.add_argument("--similar", type=int, metavar="N", help="add the most like training rows")
    inspect.add_argument("--verbose", action="store_true", help="also show C and the search")
    evaluate.add_argument("--against", metavar="MODEL", help="compare it with this one, row by row")
    options.add_reading(predict, "carry")
    options.add_reading(evaluate, "label", "weight", "by")


def _predict(args: argparse.Namespace) -> None:
    args.output = None if args.output == "-" else args.output
    require_outputs(args, output=PREDICTIONS)
    if args.adverse and args.reasons is None:
        raise InputError("--adverse chooses among reasons: give --reasons N too")
    model = load(args.model)
    reading = options.reading(args)
    data = read_data(args.data, label=None, carry=args.carry, like=model.layout_, **reading)
    with notices.warned(stacklevel=1):
        prediction = fitted(model).predict(data.X)
    columns = review.answer_columns(model, prediction)
    if args.reasons is not None:
        count = min(whole("--reasons", args.reasons), 1000)
        columns |= reason_columns(fitted(model), data.X, count, args.adverse)
    if args.similar is not None:
        columns |= review.similar_columns(model, data.X, whole("--similar", args.similar))
    report.say_drift(prediction, data.X)
    write_columns(args.output, data.carried, columns, data.types)


def _evaluate(args: argparse.Namespace) -> None:
    require_outputs(args, report=report_kind(args))
    model = load(args.model)
    data = read_labelled(args.data, model, options.reading(args) | {"carry": args.by})
    levels = [review.subgroups(column) for column in data.carried.values()]
    with notices.warned(stacklevel=1):
        prediction = fitted(model).predict(data.X)
    tested, subgroups = prediction.scores(data.y, data.weights), {}
    scores = report.scores_record(tested, model)
    report.say_drift(prediction, data.X)
    report.say_overlap(model, data.X, args.model)
    names = report.accepted_names(model)
    beta = float(model.beta)
    positive = names[0] if len(names) == 1 else None
    lines = [] if positive is None else [f"Positive label: {positive!r}"]
    lines += report.scores_lines({f"{len(data.y):,} rows": scores}, beta)
    record = {"rows": len(data.y), "beta": beta, "positive_label": positive, **scores}
    if promise := Promise.of(fitted(model).rules[0], tested):
        record["promise"] = promise._asdict()
        lines.append(f"The rule asked for {promise}")
    for subgroup in levels[:1]:
        subgroups = review.by_subgroup(
            subgroup, lambda mask: prediction.scores(data.y, data.weights, among=mask)
        )
        record["by"] = review.subgroup_records(model, subgroup, subgroups)
        lines += review.subgroup_lines(record["by"], beta)
    if args.against:
        other = load(args.against)
        with notices.collected():  # They are about the same file.
            theirs = read_labelled(args.data, other, options.reading(args))
            record["against"] = review.against(prediction, fitted(other).predict(theirs.X), data)
        report.say_overlap(other, theirs.X, args.against)
        lines += review.against_lines(record["against"], args.against, beta)
    write_report(args.report, model, tested, subgroups)
    report.show(lines + report.written_lines(args.report), record, args.json)


def _inspect(args: argparse.Namespace) -> None:
    require_outputs(args, report=report_kind(args))
    model = load(args.model)
    write_report(args.report, model)
    record = report.model_record(model)
    schema = fitted(model).schema
    record["columns"] = {column.name: column.kind for column in schema.columns}
    lines = [repr(model), f"Classes: {listing(record['classes'], 20)}"]
    if record["positive_label"] is not None:
        lines.append(f"Positive label: {record['positive_label']!r}")
    lines.append(f"Features: {schema.width:,}")
    titles = {"number": "numbers", "date": "dates", "category": "categories"}
    titles |= {"text": "text", "unused": "left out"}
    for kind, title in titles.items():
        if names := [name for name, its_kind in record["columns"].items() if its_kind == kind]:
            lines.append(f"  {title}: {listing(names, 20)}")
    record["stored"] = stored_names(fitted(model))
    lines += stored_lines(fitted(model))
    lines += [*report.model_lines(model, record, args.verbose), ""]
    lines += report.scores_lines({"estimated": record["estimate"]}, record["beta"])
    if found := [f"  {options.in_flags(str(finding))}" for finding in model.findings_]:
        lines += ["", "Found in training:", *found]
    report.show(lines, record | {"features": schema.width}, args.json)
