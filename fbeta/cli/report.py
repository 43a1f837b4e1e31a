"""What several commands print: "lines" for people, and a "record" for ``--json``."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.io.columns import find, require_one
from fbeta.io.output import table
from fbeta.io.reading import Data
from fbeta.kernels.scaling import SCALES
from fbeta.metrics import COUNTS, MEASURES, MacroScores, Scores, measures, score_rows
from fbeta.model.attributes import fitted
from fbeta.model.explain import MAX_LISTED
from fbeta.model.model import Prediction
from fbeta.runtime.arrays import Array
from fbeta.runtime.markup import printable

_SELECTED = ("C", "sigma", "threshold", "kernel", "scale", "plan")


def show(lines: Sequence[str], record: Any = None, as_json: bool = False) -> None:
    print(json.dumps(record, indent=2) if as_json else "\n".join(map(printable, lines)))


def written_lines(*paths: str | None) -> list[str]:
    written = [f"Wrote {path}" for path in paths if path]
    return ["", *written] if written else []


def class_names(model: FBetaSVC) -> list[str]:
    """Return ``classes_`` as the training file spelled them."""
    origin, labels = model.layout_.origin, fitted(model).labels
    spelled = list(origin.labels or ())
    classes = model.classes_.tolist()
    if labels.kind == "multilabel":
        return spelled if len(spelled) == len(classes) else list(map(str, labels.titles))
    by_key = {cells.label_key(text, origin.decimal or "."): text for text in spelled}
    return [
        label if label in spelled else by_key.get(cells.label_key(label), str(label))
        for label in classes
    ]


def positive_names(model: FBetaSVC) -> list[str]:
    """Name the positive class of each of the model's SVMs."""
    names = class_names(model)
    positive = fitted(model).labels.positive
    return names if positive is None else [names[positive]]


def label_column(model: FBetaSVC, is_positive: Array) -> Array:
    """Turn a boolean column for each SVM into labels, as the training file spelled them."""
    names = np.array(class_names(model), object)
    positive = fitted(model).labels.positive
    if positive is None:
        return np.array([";".join(names[row]) for row in is_positive], dtype=object)
    return names[np.where(is_positive[:, 0], positive, 1 - positive)]


def prediction_columns(model: FBetaSVC, prediction: Prediction) -> dict[str, Any]:
    """Give the predicted label, then each SVM's score, which is its distance past the threshold."""
    names = positive_names(model)
    numbers = {"score": prediction.margins()}
    if model.probability:
        numbers["probability"] = prediction.chances()
    columns = {"prediction": label_column(model, prediction.accepted())}
    for title, matrix in numbers.items():
        for name, column in zip(names, matrix.T, strict=True):
            columns[title if len(names) == 1 else f"{title}_{name}"] = column
    return columns


def scores_record(scores: Scores | MacroScores, model: FBetaSVC) -> dict[str, Any]:
    pooled = scores if isinstance(scores, Scores) else scores.micro
    record = measures(scores) | {"weighted": pooled.weighted}
    if isinstance(scores, Scores):
        return record | {name: round(getattr(scores, name)) for name in COUNTS}
    if fitted(model).labels.kind == "multilabel":
        record["micro"] = scores_record(pooled, model)
    by_class = zip(positive_names(model), scores.per_class, strict=True)
    return record | {"classes": {name: scores_record(part, model) for name, part in by_class}}


def _span(interval: Sequence[float]) -> str:
    return "{:.2f} to {:.2f}".format(*interval)


def scores_lines(records: dict[str, Any], beta: float, details: bool = True) -> list[str]:
    """Lay out titled `scores_record`s as a table. The ``details`` follow it."""
    entries, intervals, rankings = [], [], []
    for title, record in records.items():
        title += ", weighted" if record["weighted"] else ""
        entries.append((f"{title}, mean" if "classes" in record else title, record))
        if "micro" in record:
            entries.append((f"{title}, micro", record["micro"]))
        entries += [(f"  {name}", entry) for name, entry in record.get("classes", {}).items()]
        precision, recall = _span(record["precision_interval"]), _span(record["recall_interval"])
        intervals.append(f"90% intervals, {title}: precision {precision}, recall {recall}")
        if record["auc"] is not None:
            ranking = "AUC {auc:.3f}, average precision {average_precision:.3f}".format(**record)
            rankings.append(f"Ranking, {title}: {ranking}")
    columns = ("precision", "recall", "fbeta", "interval", "accept_everything", *COUNTS)
    lines = table(score_rows(entries, beta, columns))
    return [*lines, "", *intervals, *rankings] if details else lines


def subgroup_levels(data: Data, by: str) -> Array:
    """Return each row's level in the column of ``--by``, in its most common spelling."""
    require_one("subgroup", find(by, data.X.origin.columns, "the data"))
    column = next(iter(data.carried.values()))
    spelling = cells.spellings(column)
    levels = cells.as_text([spelling[cell] for cell in column])
    if (count := len(set(levels))) > MAX_LISTED:
        raise InputError(f"--by has {count:,} levels: name a column of up to {MAX_LISTED}")
    return np.where(levels == "", "(missing)", levels)


def subgroups_record(model: FBetaSVC, levels: Array, by_level: dict[str, Any]) -> dict[str, Any]:
    return {
        level: {"rows": int((levels == level).sum()), **scores_record(scores, model)}
        for level, scores in by_level.items()
    }


def subgroups_lines(record: dict[str, Any]) -> list[str]:
    titled = {f"{level} ({entry['rows']:,} rows)": entry for level, entry in record["by"].items()}
    return ["", *scores_lines(titled, record["beta"], details=False)]


def model_record(model: FBetaSVC) -> dict[str, Any]:
    """Describe a fitted model. A value that each SVM has is a list if there are several SVMs."""

    def per_svm(values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else values

    inner, names = fitted(model), positive_names(model)
    searches = [binary.selection for binary in inner.binaries]
    record = {
        "beta": inner.beta,
        "classes": class_names(model),
        "positive_label": names[0] if len(names) == 1 else None,
        **{name: np.asarray(getattr(model, f"{name}_")).tolist() for name in _SELECTED},
        "support_vectors": per_svm([len(binary.machine.coef) for binary in inner.binaries]),
        "evaluations": per_svm([search.evaluations if search else 0 for search in searches]),
        "estimate": scores_record(model.estimate_, model),
        "rule": per_svm([rule.given for rule in inner.rules]),
        "findings": [asdict(finding) | {"text": str(finding)} for finding in model.findings_],
    }
    if periods := inner.by_period():
        record["periods"] = [
            {"from": first, "to": last}
            | {name: getattr(scores, name) for name in MEASURES}
            | {"accept_everything": scores.accept_everything().fbeta}
            for first, last, scores in periods
        ]
    if hasattr(model, "relevances_"):
        shares, schema = np.atleast_2d(model.relevances_).tolist(), inner.schema
        columns = schema.names if len(shares[0]) == schema.width else schema.outputs
        record["relevances"] = per_svm([dict(zip(columns, row, strict=True)) for row in shares])
    if inner.profile:
        record["importances"] = dict(islice(inner.leading().items(), MAX_LISTED))
    if model.pairs_:
        record["pairs"] = model.pairs_
    return record


def period_lines(record: dict[str, Any]) -> list[str]:
    """Lay out the estimate for each period, if the `model_record` has periods."""
    if "periods" not in record:
        return []
    keys = ("precision", "recall", "fbeta", "accept_everything")
    rows = [["estimated by period", "precision", "recall", f"F{record['beta']:g}", "accept all"]]
    for period in record["periods"]:
        rows.append([f"{period['from']} to {period['to']}", *map(period.get, keys)])
    return ["", *table(rows)]


def _search_lines(model: FBetaSVC, record: dict[str, Any]) -> list[str]:
    lines, names = [], positive_names(model)
    for index, binary in enumerate(fitted(model).binaries):
        chosen = {k: record[k][index] if len(names) > 1 else record[k] for k in _SELECTED}
        numbers = [k for k in ("C", "sigma", "threshold") if chosen[k] is not None]
        title = "Selected" if len(names) == 1 else f"Selected for {names[index]!r}"
        lines.append(f"{title}: " + ", ".join(f"{k} = {chosen[k]:.4g}" for k in numbers))
        scale = chosen["scale"]
        scaling = f"{scale or 'no'} scaling, " if scale in (*SCALES, None) else ""
        lines.append(f"  {chosen['kernel']} kernel, {scaling}{chosen['plan']} plan")
        if search := binary.selection:
            lines.append(
                f"  {search.evaluations} evaluations of {search.criterion} by {search.optimizer} "
                f"on {search.rows:,} rows"
            )
    if pairs := record.get("pairs"):
        terms = ", ".join(f"{name} ({share:.0%})" for name, share in pairs.items())
        lines.append(f"  terms of two columns: {terms}")
    return lines


def model_lines(model: FBetaSVC, record: dict[str, Any], verbose: bool) -> list[str]:
    """Put a `model_record` into words. The last line is empty."""
    inner = fitted(model)
    kernels = ", ".join(dict.fromkeys(np.ravel(record["kernel"])))
    vectors = f"{np.sum(record['support_vectors']):,} support vectors, which are training rows"
    lines = [
        f"Model: {kernels} kernel, with {'no training rows' if inner.is_compact else vectors}",
        f"  threshold set for {'; '.join(dict.fromkeys(map(str, inner.rules)))}",
    ]
    for verb, direction in ("rise", 1), ("fall", -1):
        if columns := [str(k) for k, sign in (model.monotone or {}).items() if sign == direction]:
            lines.append(f"  the score can only {verb} with {', '.join(columns)}")
    if leading := list(record.get("importances", ()))[:5]:
        what = "columns" if set(leading) <= set(inner.reader.names) else "words"
        lines.append(f"  leading {what}: {', '.join(leading)}")
    # A kernel with a width means the paper's SVM, whose users always want to see the search.
    if verbose or any(np.ravel(record["sigma"])):
        lines += _search_lines(model, record)
    return [*lines, ""]


def estimate_lines(record: dict[str, Any]) -> list[str]:
    return scores_lines({"estimated": record["estimate"]}, record["beta"])
