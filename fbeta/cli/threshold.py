"""The ``threshold`` command."""

import argparse
from typing import Any

import numpy as np

from fbeta.cli import options, report
from fbeta.cli.outputs import report_kind, require_outputs, write_report
from fbeta.cli.train import read_labelled
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, load
from fbeta.model.attributes import fitted
from fbeta.model.decision import GOALS
from fbeta.model.storage.container import MODEL
from fbeta.runtime.atomic import together

_FLAGS = {
    "threshold": "this threshold, on the SVM's raw output",
    "probability": "flag the rows whose probability of being positive is higher",
    "recall": "the best precision at this recall",
    "precision": "the best recall at this precision",
    "share": "accept at most this share of the rows",
    "confidence": "promise the recall or precision for new rows, with this probability",
    "beta": "serve this beta",
    "prevalence": "the share of positives among the rows to come",
}
_RECALLS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands,
        "threshold",
        _threshold,
        "show a model's trade-off, or move its threshold, on fresh labelled rows if there are some",
        "model.fbeta --recall 0.9 --confidence 0.9 -o careful.fbeta",
    )
    parser.add_argument("model", metavar="MODEL", help="a file from train -o")
    options.add_data(parser, "*")
    options.add_reading(parser, "label", "group", "time", "weight")
    rules = parser.add_mutually_exclusive_group()
    for name, text in _FLAGS.items():
        (rules if name in GOALS else parser).add_argument(
            f"--{name}", type=float, metavar="X", help=text
        )
    rules.add_argument(
        "--costs", type=float, nargs=2, metavar=("MISS", "FALSE_ALARM"), help="the cheapest cut"
    )
    parser.add_argument(
        "--assume-new", action="store_true", help="even if DATA has rows of training"
    )
    parser.add_argument("-o", "--output", metavar="NEW", help="save the changed model here")
    options.add_report(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _tradeoff(model: FBetaSVC) -> list[dict[str, Any]]:
    rows, inner = [], fitted(model)
    for name, binary, gain in zip(
        report.accepted_names(model), inner.binaries, inner.gains.tolist(), strict=True
    ):
        curve = binary.outlook.tradeoff()
        cuts = curve.threshold[
            np.minimum(curve.recall.searchsorted(_RECALLS), len(curve.recall) - 1)
        ]
        for cut in sorted({binary.threshold, *cuts.tolist()}, reverse=True):
            margin = gain * (cut - binary.threshold)
            scores = binary.outlook.scores(cut)
            row = {
                "class": name,
                "threshold": cut,
                # `decision_function` rises towards the second class, but the score that
                # ``fbeta predict`` writes always rises towards the positive one.
                **(
                    {"score": 0.0 - margin, "predict_score": margin}
                    if inner.labels.positive == 0
                    else {"score": margin}
                ),
                "probability": float(binary.outlook.probability(np.array(cut))),
                "share": (scores.tp + scores.fp) / (scores.tp + scores.fp + scores.fn + scores.tn),
            }
            row |= {k: getattr(scores, k) for k in ("precision", "recall", "fbeta")}
            rows.append(row | {"chosen": cut == binary.threshold})
    return rows


def _threshold(args: argparse.Namespace) -> None:
    require_outputs(args, output=MODEL, report=report_kind(args))
    model = load(args.model)
    wishes = {k: v for k in (*_FLAGS, "costs") if (v := getattr(args, k)) is not None}
    if args.data:
        data = read_labelled(args.data, model, options.reading(args))
        wishes |= {"X": data.X, "y": data.y, "sample_weight": data.weights, "groups": data.groups}
        wishes |= {"times": data.times, "assume_new": args.assume_new}
    elif flags := options.reading(args):
        raise InputError(f"--{min(flags).replace('_', '-')} is about fresh rows: name their file")
    if args.output and not wishes:
        raise InputError("nothing would change: give a rule such as --recall, or drop -o")
    model = model.with_threshold(**wishes) if wishes else model
    record = report.model_record(model)
    # Classes that compete have no trade-off of their own.
    if set(wishes) & {*GOALS} or fitted(model).labels.kind == "multiclass":
        lines = [
            f"Threshold: {np.round(model.threshold_, 4)}, set for {fitted(model).rules[0]}",
            "",
        ]
    else:
        record["tradeoff"] = _tradeoff(model)
        rows = [
            [*(row | {"chosen": "chosen" if row["chosen"] else ""}).values()]
            for row in record["tradeoff"]
        ]
        titles = {"share": "share accepted", "fbeta": f"F{record['beta']:g}", "chosen": ""}
        titles["predict_score"] = "score in fbeta predict"
        header = [titles.get(key, key) for key in record["tradeoff"][0]]
        lines = [*report.table([header, *rows]), ""]
    lines += report.scores_lines({"estimated": record["estimate"]}, record["beta"])
    with together():
        if args.output:
            model.save(args.output)
        write_report(args.report, model)
    report.show(
        lines + [f"Wrote {path}" for path in (args.output, args.report) if path], record, args.json
    )
