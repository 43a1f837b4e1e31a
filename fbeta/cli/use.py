"""The commands that use a saved model: predict, evaluate, inspect, threshold and export."""

from argparse import Namespace
from datetime import datetime
from typing import Any

import numpy as np

from fbeta.cli import report, say
from fbeta.cli.files import read_labelled, read_options, require_outputs, write_report
from fbeta.cli.flags import THRESHOLD_RULES, flag_of, in_flags
from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, load
from fbeta.io import Data, read_data
from fbeta.io.output import PREDICTIONS, table, write_columns
from fbeta.metrics import paired
from fbeta.model import cases
from fbeta.model.attributes import fitted
from fbeta.model.decision import GOALS, Promise
from fbeta.model.explain import explain
from fbeta.model.export.graph import ONNX
from fbeta.model.facts import stored_lines, stored_names
from fbeta.model.model import Prediction
from fbeta.model.storage.container import MODEL
from fbeta.runtime import notices
from fbeta.runtime.arrays import SMALL_SAMPLE_ROWS, Rows
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import listing, plural, whole
from fbeta.runtime.validation import as_weights

_RECALLS_IN_TRADEOFF_TABLE = (*np.arange(1, 10) / 10, 0.95, 0.99)


def _predict(model: FBetaSVC, X: Any) -> Prediction:
    """Predict, and give notice of any drift from the training data."""
    inner = fitted(model)
    with notices.warned(stacklevel=1):
        prediction = inner.predict(X)
    with notices.warned(stacklevel=1):
        drifted = inner.drift(X, prediction) if inner.profile else {}
    # The score and the share flagged come before the columns.
    columns = set(inner.reader.names)
    names = sorted(drifted, key=lambda name: name in columns)
    for name in names[:5]:
        what = f"column {name!r}" if name in columns else "the " + name.strip("()")
        say(f"notice: {what} has drifted: {drifted[name]}")
    if rest := names[5:]:
        say(f"notice: so have {len(rest):,} more columns: {listing(rest, 5)}")
    return prediction


def _as_text(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    if isinstance(value, float):
        return "(missing)" if np.isnan(value) else f"{value:.12g}"
    return value or ""


def _reason_columns(model: FBetaSVC, X: Any, count: int, adverse: bool) -> dict[str, Any]:
    """Give each row's strongest columns, their values, and what they add to its highest score."""
    reasons = np.full((X.shape[0], count, 3), None)
    for start in range(0, len(reasons), SMALL_SAMPLE_ROWS):
        block = explain(fitted(model), X[start : start + SMALL_SAMPLE_ROWS])
        for row, strongest in enumerate(block.top(count, adverse), start):
            for rank, (name, value, contribution) in enumerate(strongest):
                reasons[row, rank] = name, _as_text(value), float(f"{contribution:.4g}")
    return {
        f"reason_{rank + 1}{suffix}": reasons[:, rank, field]
        for rank in range(count)
        for field, suffix in enumerate(("", "_value", "_contribution"))
    }


def _similar_columns(model: FBetaSVC, X: Any, count: int) -> dict[str, Any]:
    nearest, columns = cases.similar(fitted(model), X, count), {}
    for rank in range(nearest.rows.shape[1]):
        is_positive = fitted(model).labels.indicators(nearest.labels[:, rank])
        columns[f"similar_{rank + 1}_row"] = nearest.rows[:, rank] + 1
        columns[f"similar_{rank + 1}_label"] = report.label_column(model, is_positive)
        columns[f"similar_{rank + 1}_similarity"] = nearest.similarity[:, rank].round(4)
    return columns


def run_predict(args: Namespace) -> None:
    args.output = None if args.output == "-" else args.output
    require_outputs(args, output=PREDICTIONS)
    if args.adverse and args.reasons is None:
        raise InputError("--adverse chooses among reasons: give --reasons N too")
    model = load(args.model)
    options = read_options(args)
    data = read_data(args.data, label=None, carry=args.carry, like=model.layout_, **options)
    columns = report.prediction_columns(model, _predict(model, data.X))
    with notices.collected():  # Predicting has already given these notices.
        if args.reasons is not None:
            count = min(whole("--reasons", args.reasons), 1000)
            columns |= _reason_columns(model, data.X, count, args.adverse)
        if args.similar is not None:
            columns |= _similar_columns(model, data.X, whole("--similar", args.similar))
    write_columns(args.output, data.carried, columns, data.types)


def _warn_if_trained_on(model: FBetaSVC, X: Any, path: str) -> None:
    if profile := fitted(model).profile:
        with notices.collected():  # Predicting has already given these notices.
            _, _, encoded = next(fitted(model).split(X))
        if share := profile.sketch.overlap(Rows(encoded, np.arange(encoded.shape[0]))):
            say(
                f"warning: {path} was trained on about {share:.0%} of these rows, or more, so "
                "its scores are too good: evaluate it on others"
            )


def _against_record(ours: Prediction, theirs: Prediction, data: Data) -> dict[str, Any]:
    """Compare two models' predictions for the same rows, both at the first model's beta."""
    labels, their_labels = ours.model.labels, theirs.model.labels
    if [*map(cells.label_key, labels.titles)] != [*map(cells.label_key, their_labels.titles)]:
        raise InputError(
            f"one model finds {listing(labels.titles)} and the other "
            f"{listing(their_labels.titles)}: compare models of the same classes"
        )
    if len(ours.values) != len(theirs.values):
        raise InputError("the two models read different rows of this file: evaluate each alone")
    actual, new, old = labels.indicators(data.y), ours.accepted(), theirs.accepted()
    weights = as_weights(data.weights, len(new))
    difference, low, high = paired(actual, new, old, weights, ours.model.beta)
    changed = (new != old).any(axis=1)
    return {
        "fbeta": ours.scores(data.y, data.weights).fbeta - difference,
        "difference": difference,
        "interval": [low, high],
        "changed": int(changed.sum()),
        "now_right": int((changed & (new == actual).all(axis=1)).sum()),
        "now_wrong": int((changed & (old == actual).all(axis=1)).sum()),
        "lines": np.array(data.lines)[changed].tolist(),
    }


def _against_lines(record: dict[str, Any], name: str, beta: float) -> list[str]:
    low, high = record["interval"]
    lines = [
        "",
        f"Against {name}, whose F{beta:g} is {record['fbeta']:.3f}: {record['difference']:+.3f} "
        f"(90% interval {low:+.3f} to {high:+.3f})",
        f"  {plural(record['changed'], 'decision')} changed: {record['now_right']:,} for the "
        f"better, {record['now_wrong']:,} for the worse",
    ]
    return [*lines, f"  on lines {listing(record['lines'], 10)}"] if record["changed"] else lines


def run_evaluate(args: Namespace) -> None:
    require_outputs(args)
    model = load(args.model)
    data = read_labelled(args.data, model, carry=args.by, **read_options(args))
    levels = report.subgroup_levels(data, args.by) if args.by else None
    prediction = _predict(model, data.X)
    _warn_if_trained_on(model, data.X, args.model)
    scores, by_level = prediction.scores(data.y, data.weights), {}
    names, beta = report.positive_names(model), float(model.beta)
    positive = names[0] if len(names) == 1 else None
    record: dict[str, Any] = {"rows": len(data.y), "beta": beta, "positive_label": positive}
    record |= report.scores_record(scores, model)
    lines = [] if positive is None else [f"Positive label: {positive!r}"]
    lines += report.scores_lines({f"{len(data.y):,} rows": record}, beta)
    if promise := Promise.of(fitted(model).rules[0], scores):
        record["promise"] = promise._asdict()
        lines.append(f"The rule asked for {promise}")
    if levels is not None:
        for level in sorted(set(levels)):
            by_level[level] = prediction.scores(data.y, data.weights, among=levels == level)
        record["by"] = report.subgroups_record(model, levels, by_level)
        lines += report.subgroups_lines(record)
    if args.against:
        other = load(args.against)
        with notices.collected():  # They would repeat the first model's notices about this file.
            X = read_labelled(args.data, other, **read_options(args)).X
            record["against"] = _against_record(prediction, fitted(other).predict(X), data)
        _warn_if_trained_on(other, X, args.against)
        lines += _against_lines(record["against"], args.against, beta)
    write_report(args.report, model, scores, by_level)
    report.show(lines + report.written_lines(args.report), record, args.json)


def run_inspect(args: Namespace) -> None:
    require_outputs(args)
    model = load(args.model)
    write_report(args.report, model)
    record, inner = report.model_record(model), fitted(model)
    record["columns"] = {column.name: column.kind for column in inner.schema.columns}
    record |= {"stored": stored_names(inner), "features": inner.schema.width}
    lines = [repr(model), f"Classes: {listing(record['classes'], 20)}"]
    if record["positive_label"] is not None:
        lines.append(f"Positive label: {record['positive_label']!r}")
    lines.append(f"Features: {record['features']:,}")
    titles = {"number": "numbers", "date": "dates", "category": "categories"}
    titles |= {"text": "text", "unused": "left out"}
    for kind, title in titles.items():
        if names := [name for name, its_kind in record["columns"].items() if its_kind == kind]:
            lines.append(f"  {title}: {listing(names, 20)}")
    lines += stored_lines(inner)
    lines += report.model_lines(model, record, args.verbose) + report.estimate_lines(record)
    if findings := [f"  {in_flags(str(finding))}" for finding in model.findings_]:
        lines += ["", "Found in training:", *findings]
    report.show(lines, record, args.json)


def _tradeoff_rows(model: FBetaSVC) -> list[dict[str, Any]]:
    """Give the estimated scores at each SVM's own threshold, and at a range of recalls."""
    rows, inner, names = [], fitted(model), report.positive_names(model)
    for name, binary, gain in zip(names, inner.binaries, inner.gains.tolist(), strict=True):
        curve = binary.outlook.tradeoff()
        reached = curve.recall.searchsorted(_RECALLS_IN_TRADEOFF_TABLE)
        thresholds = {binary.threshold, *curve.threshold.take(reached, mode="clip").tolist()}
        for threshold in sorted(thresholds, reverse=True):
            margin = gain * (threshold - binary.threshold)
            row = {"class": name, "threshold": threshold, "score": margin}
            if inner.labels.positive == 0:
                # `decision_function` rises towards the second class, but the score that
                # ``fbeta predict`` writes always rises towards the positive one.
                row |= {"score": 0.0 - margin, "predict_score": margin}
            row["probability"] = float(binary.outlook.probability(np.array(threshold)))
            scores = binary.outlook.scores(threshold)
            row |= {k: getattr(scores, k) for k in ("share", "precision", "recall", "fbeta")}
            rows.append(row | {"chosen": threshold == binary.threshold})
    return rows


def _tradeoff_lines(rows: list[dict[str, Any]], beta: float) -> list[str]:
    titles = {"share": "share accepted", "fbeta": f"F{beta:g}", "chosen": ""}
    titles["predict_score"] = "score in fbeta predict"
    header = [titles.get(key, key) for key in rows[0]]
    marked = [row | {"chosen": "chosen" if row["chosen"] else ""} for row in rows]
    return table([header, *(list(row.values()) for row in marked)])


def run_threshold(args: Namespace) -> None:
    require_outputs(args, output=MODEL)
    model, options = load(args.model), read_options(args)
    rule = {k: value for k in (*THRESHOLD_RULES, "costs") if (value := vars(args)[k]) is not None}
    if args.data:
        data = read_labelled(args.data, model, **options)
        rule |= {"X": data.X, "y": data.y, "sample_weight": data.weights, "groups": data.groups}
        rule |= {"times": data.times, "assume_new": args.assume_new}
    elif options:
        raise InputError(f"{flag_of(min(options))} is about fresh rows: name their file")
    if rule:
        model = model.with_threshold(**rule)
    elif args.output:
        raise InputError("nothing would change: give a rule such as --recall, or drop -o")
    record = report.model_record(model)
    # In a multiclass model the classes compete for each row, so none has a trade-off of its own.
    if rule.keys() & GOALS or fitted(model).labels.kind == "multiclass":
        lines = [f"Threshold: {np.round(model.threshold_, 4)}, set for {fitted(model).rules[0]}"]
    else:
        record["tradeoff"] = _tradeoff_rows(model)
        lines = _tradeoff_lines(record["tradeoff"], record["beta"])
    with together():
        if args.output:
            model.save(args.output)
        write_report(args.report, model)
    written = [f"Wrote {path}" for path in (args.output, args.report) if path]
    report.show([*lines, "", *report.estimate_lines(record), *written], record, args.json)


def run_export(args: Namespace) -> None:
    require_outputs(args, output=ONNX)
    load(args.model).export(args.output, args.keep_rows)
    print(f"Wrote {args.output}")
