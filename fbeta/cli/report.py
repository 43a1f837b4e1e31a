"""What the commands print."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.data.scaling import SCALES
from fbeta.estimator import FBetaSVC, fitted
from fbeta.io.layout import table as table
from fbeta.io.output import printable
from fbeta.metrics import MEASURES, MacroScores, Scores
from fbeta.runtime.checks import listing

_COUNTS = ("tp", "fp", "fn", "tn")


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(lines: Sequence[str], record: Any, as_json: bool) -> None:
    print(json.dumps(record, indent=2) if as_json else "\n".join(map(printable, lines)))


def class_names(model: FBetaSVC) -> list[str]:
    """``classes_`` as the training file spelled them."""
    origin = model.layout_.origin
    spelled, classes = list(origin.labels or ()), model.classes_.tolist()
    if fitted(model).labels.kind == "multilabel":
        return (
            spelled if len(spelled) == len(classes) else list(map(str, fitted(model).labels.titles))
        )
    by_key = {cells.label_key(text, origin.decimal or "."): text for text in spelled}
    return [
        label if label in spelled else by_key.get(cells.label_key(label), str(label))
        for label in classes
    ]


def accepted_names(model: FBetaSVC) -> list[str]:
    """The class of each machine."""
    names, positive = class_names(model), fitted(model).labels.positive
    return names if positive is None else [names[positive]]


def scores_record(scores: Scores | MacroScores, model: FBetaSVC) -> dict[str, Any]:
    record: dict[str, Any] = {name: getattr(scores, name) for name in MEASURES}
    record["interval"] = scores.interval()
    record |= {f"{k}_interval": scores.interval(measure=k) for k in ("precision", "recall")}
    record["accept_everything"] = scores.accept_everything().fbeta
    if isinstance(scores, Scores):
        return record | {name: round(getattr(scores, name)) for name in _COUNTS}
    own = zip(accepted_names(model), scores.per_class, strict=True)
    if fitted(model).labels.kind == "multilabel":
        record["micro"] = scores_record(scores.micro, model)
    return record | {"classes": {name: scores_record(part, model) for name, part in own}}


def scores_lines(records: dict[str, dict[str, Any]], beta: float) -> list[str]:
    """A table of `scores_record`s, by title."""
    rows: list[list[Any]] = [
        [
            "",
            "precision",
            "recall",
            f"F{beta:g}",
            "90% interval",
            "accept all",
            "TP",
            "FP",
            "FN",
            "TN",
        ]
    ]
    for title, record in records.items():
        classes = {f"  {name}": own for name, own in record.get("classes", {}).items()}
        micro = {f"{title}, micro": record["micro"]} if "micro" in record else {}
        for name, own in {title + ", mean" * bool(classes): record, **micro, **classes}.items():
            measures = [own["precision"], own["recall"], own["fbeta"]]
            interval = "{:.2f} to {:.2f}".format(*own["interval"])
            counts = [own.get(count, "") for count in _COUNTS]
            rows.append([name, *measures, interval, own["accept_everything"], *counts])
    spans = [
        "{}: precision {:.2f} to {:.2f}, recall {:.2f} to {:.2f}".format(
            title, *own["precision_interval"], *own["recall_interval"]
        )
        for title, own in records.items()
    ]
    return [*table(rows), "", *(f"90% intervals, {span}" for span in spans)]


def model_record(model: FBetaSVC) -> dict[str, Any]:
    """What was selected. With several machines, each such value is a list."""
    names = accepted_names(model)

    def each(values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else values

    binaries = fitted(model).binaries
    record = {
        "beta": fitted(model).beta,
        "classes": class_names(model),
        "positive_label": names[0] if len(names) == 1 else None,
        **{
            k: np.asarray(getattr(model, f"{k}_")).tolist()
            for k in ("C", "sigma", "threshold", "kernel", "scale", "plan")
        },
        "support_vectors": each([len(one.machine.support) for one in binaries]),
        "evaluations": each(
            [one.selection.evaluations if one.selection else 0 for one in binaries]
        ),
        "estimate": scores_record(model.estimate_, model),
    }
    if periods := fitted(model).by_period():
        record["periods"] = [
            {"from": first, "to": last}
            | {name: getattr(scores, name) for name in MEASURES}
            | {"accept_everything": scores.accept_everything().fbeta}
            for first, last, scores in periods
        ]
    if hasattr(model, "relevances_"):
        found = map(fitted(model).relevances, fitted(model).binaries)
        record["relevances"] = each(
            [dict(zip(names, shares.tolist(), strict=True)) for names, shares in found]
        )
    return record | ({"pairs": model.pairs_} if model.pairs_ else {})


def period_lines(record: dict[str, Any]) -> list[str]:
    """A table of a `model_record`'s estimate by period, if it has one."""
    if "periods" not in record:
        return []
    keys = ("precision", "recall", "fbeta", "accept_everything")
    header = ["estimated by period", "precision", "recall", f"F{record['beta']:g}", "accept all"]
    rows = [[f"{own['from']} to {own['to']}", *map(own.get, keys)] for own in record["periods"]]
    return ["", *table([header, *rows])]


def model_lines(model: FBetaSVC, record: dict[str, Any]) -> list[str]:
    lines, names = [], accepted_names(model)
    for place, one in enumerate(fitted(model).binaries):
        own = {
            k: v[place] if isinstance(v, list) and len(names) > 1 else v for k, v in record.items()
        }
        values = [f"{k} = {own[k]:.4g}" for k in ("C", "sigma", "threshold") if own[k] is not None]
        title = "Selected" if len(names) == 1 else f"Selected for {names[place]!r}"
        scaling = f"{own['scale'] or 'no'} scaling, " if own["scale"] in (*SCALES, None) else ""
        lines += [
            f"{title}: {', '.join(values)}",
            f"  {own['kernel']} kernel, {scaling}{own['support_vectors']:,} support vectors, "
            f"{own['plan']} plan",
        ]
        if (own_out := one.left_out()).dilution != 1:
            share = np.average(own_out.positive, weights=own_out.weight)
            lines.append(
                f"  set for a prevalence of {share:.2%}, to which negatives' counts are scaled"
            )
        if search := one.selection:
            lines.append(
                f"  {search.evaluations} evaluations of {search.criterion} by {search.optimizer} "
                f"on {search.rows:,} rows"
            )
        if "relevances" in own and scaling:
            top = sorted(own["relevances"].items(), key=lambda pair: -pair[1])[:5]
            lines.append("  most relevant: " + ", ".join(f"{k} {share:.0%}" for k, share in top))
    if pairs := record.get("pairs"):
        found = ", ".join(f"{name} ({share:.0%})" for name, share in pairs.items())
        lines.append(f"  terms of two columns: {found}")
    return lines


def say_drift(model: FBetaSVC, X: Any) -> None:
    moved = list(model.drift(X).items()) if fitted(model).profile else []
    for name, how in moved[:5]:
        say(f"notice: column {name!r} has drifted: {how}")
    if rest := [name for name, _ in moved[5:]]:
        say(f"notice: so have {len(rest):,} more columns: {listing(rest, 5)}")
