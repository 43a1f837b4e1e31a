"""What the commands print."""

import itertools
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.estimator import FBetaSVC
from fbeta.io.output import printable
from fbeta.io.output import table as table
from fbeta.kernels.scaling import SCALES
from fbeta.metrics import COUNTS, MEASURES, MacroScores, Scores, measures, score_rows
from fbeta.model.attributes import fitted
from fbeta.model.model import Prediction
from fbeta.runtime import notices
from fbeta.runtime.arrays import Rows
from fbeta.runtime.checks import listing

_MOST_REPORTED = 100
_SELECTED = ("C", "sigma", "threshold", "kernel", "scale", "plan")


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(lines: Sequence[str], record: Any, as_json: bool) -> None:
    print(json.dumps(record, indent=2) if as_json else "\n".join(map(printable, lines)))


def written_lines(*paths: str | None) -> list[str]:
    written = [f"Wrote {path}" for path in paths if path]
    return ["", *written] if written else []


def class_names(model: FBetaSVC) -> list[str]:
    """``classes_`` as the training file spelled them."""
    origin = model.layout_.origin
    spelled = list(origin.labels or ())
    classes = model.classes_.tolist()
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
    names = class_names(model)
    positive = fitted(model).labels.positive
    return names if positive is None else [names[positive]]


def scores_record(scores: Scores | MacroScores, model: FBetaSVC) -> dict[str, Any]:
    weighted = (scores if isinstance(scores, Scores) else scores.micro).weighted
    record = measures(scores) | {"weighted": weighted}
    if isinstance(scores, Scores):
        return record | {name: round(getattr(scores, name)) for name in COUNTS}
    by_class = zip(accepted_names(model), scores.per_class, strict=True)
    if fitted(model).labels.kind == "multilabel":
        record["micro"] = scores_record(scores.micro, model)
    return record | {"classes": {name: scores_record(part, model) for name, part in by_class}}


def scores_lines(records: dict[str, dict[str, Any]], beta: float) -> list[str]:
    """A table of `scores_record`s, by title."""
    records = {title + ", weighted" * own["weighted"]: own for title, own in records.items()}
    titled: list[tuple[str, Any]] = []
    for title, record in records.items():
        classes = {f"  {name}": scores for name, scores in record.get("classes", {}).items()}
        micro = {f"{title}, micro": record["micro"]} if "micro" in record else {}
        whole = f"{title}, mean" if classes else title
        titled += {whole: record, **micro, **classes}.items()
    columns = ("precision", "recall", "fbeta", "interval", "accept_everything", *COUNTS)
    rows = score_rows(titled, beta, columns)
    spans = [
        "{}: precision {:.2f} to {:.2f}, recall {:.2f} to {:.2f}".format(
            title, *scores["precision_interval"], *scores["recall_interval"]
        )
        for title, scores in records.items()
    ]
    ranking = [
        f"Ranking, {title}: AUC {own['auc']:.3f}, average precision {own['average_precision']:.3f}"
        for title, own in records.items()
        if own["auc"] is not None
    ]
    return [*table(rows), "", *(f"90% intervals, {span}" for span in spans), *ranking]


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
        **{k: np.asarray(getattr(model, f"{k}_")).tolist() for k in _SELECTED},
        "support_vectors": each([len(binary.machine.coef) for binary in binaries]),
        "evaluations": each(
            [binary.selection.evaluations if binary.selection else 0 for binary in binaries]
        ),
        "estimate": scores_record(model.estimate_, model),
        "rule": each([rule.given for rule in fitted(model).rules]),
        "findings": [asdict(one) | {"text": str(one)} for one in model.findings_],
    }
    if periods := fitted(model).by_period():
        record["periods"] = [
            {"from": first, "to": last}
            | {name: getattr(scores, name) for name in MEASURES}
            | {"accept_everything": scores.accept_everything().fbeta}
            for first, last, scores in periods
        ]
    inner = fitted(model)
    if hasattr(model, "relevances_"):
        by_class = np.atleast_2d(model.relevances_).tolist()
        titles = (
            inner.schema.names if len(by_class[0]) == inner.schema.width else inner.schema.outputs
        )
        record["relevances"] = each([dict(zip(titles, shares, strict=True)) for shares in by_class])
    if inner.profile:
        record["importances"] = dict(itertools.islice(inner.leading().items(), _MOST_REPORTED))
    return record | ({"pairs": model.pairs_} if model.pairs_ else {})


def period_lines(record: dict[str, Any]) -> list[str]:
    """A table of a `model_record`'s estimate by period, if it has one."""
    if "periods" not in record:
        return []
    keys = ("precision", "recall", "fbeta", "accept_everything")
    header = ["estimated by period", "precision", "recall", f"F{record['beta']:g}", "accept all"]
    rows = [
        [f"{period['from']} to {period['to']}", *map(period.get, keys)]
        for period in record["periods"]
    ]
    return ["", *table([header, *rows])]


def _search_lines(model: FBetaSVC, record: dict[str, Any]) -> list[str]:
    lines, names = [], accepted_names(model)
    for place, binary in enumerate(fitted(model).binaries):
        facts = {k: record[k][place] if len(names) > 1 else record[k] for k in _SELECTED}
        values = [f"{k} = {facts[k]:.4g}" for k in ("C", "sigma") if facts[k] is not None]
        values += [f"threshold = {facts['threshold']:.4g}"]
        title = "Selected" if len(names) == 1 else f"Selected for {names[place]!r}"
        scaling = f"{facts['scale'] or 'no'} scaling, " if facts["scale"] in (*SCALES, None) else ""
        lines += [
            f"{title}: {', '.join(values)}",
            f"  {facts['kernel']} kernel, {scaling}{facts['plan']} plan",
        ]
        if search := binary.selection:
            lines.append(
                f"  {search.evaluations} evaluations of {search.criterion} by {search.optimizer} "
                f"on {search.rows:,} rows"
            )
    if pairs := record.get("pairs"):
        found = ", ".join(f"{name} ({share:.0%})" for name, share in pairs.items())
        lines.append(f"  terms of two columns: {found}")
    return lines


def model_lines(model: FBetaSVC, record: dict[str, Any], verbose: bool) -> list[str]:
    """The paper's machine is a researcher's, who is always shown its search."""
    inner, kernels = fitted(model), ", ".join(dict.fromkeys(np.ravel(record["kernel"])))
    vectors = f"{np.sum(record['support_vectors']):,} support vectors, which are training rows"
    rules = dict.fromkeys(str(rule) for rule in inner.rules)
    lines = [
        f"Model: {kernels} kernel, with {'no training rows' if inner.is_compact else vectors}",
        f"  threshold set for {'; '.join(rules)}",
    ]
    for title, sign in ("rise", 1), ("fall", -1):
        if ruled := [str(k) for k, own in (model.monotone or {}).items() if own == sign]:
            lines.append(f"  the score can only {title} with {', '.join(ruled)}")
    if leading := list(record.get("importances", ()))[:5]:
        what = "columns" if set(leading) <= set(inner.reader.names) else "words"
        lines.append(f"  leading {what}: {', '.join(leading)}")
    is_research = any(np.ravel(record["sigma"]))
    return lines + (_search_lines(model, record) if verbose or is_research else [])


def say_drift(prediction: Prediction, X: Any) -> None:
    model = prediction.model
    with notices.warned(stacklevel=1):
        moved = list(model.drift(X, prediction).items()) if model.profile else []
    moved.sort(key=lambda pair: pair[0] in model.reader.names)
    for name, how in moved[:5]:
        what = f"column {name!r}" if name in model.reader.names else "the " + name.strip("()")
        say(f"notice: {what} has drifted: {how}")
    if rest := [name for name, _ in moved[5:]]:
        say(f"notice: so have {len(rest):,} more columns: {listing(rest, 5)}")


def say_overlap(model: FBetaSVC, X: Any, path: str) -> None:
    """Warn if a model is scored on its own training rows."""
    if profile := fitted(model).profile:
        with notices.collected():  # Predicting gives them.
            rows = next(fitted(model).split(X))[2]
        if seen := profile.sketch.overlap(Rows(rows, np.arange(rows.shape[0]))):
            say(
                f"warning: {path} was trained on about {seen:.0%} of these rows, so its scores are "
                "too good: evaluate it on others"
            )
