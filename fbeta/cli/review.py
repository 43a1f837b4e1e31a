"""What a reviewer asks for: scores by subgroup, each row's left-out score, and similar rows."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from fbeta.cli import report
from fbeta.data import cells
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import Data
from fbeta.metrics import paired
from fbeta.model import cases
from fbeta.model.attributes import fitted
from fbeta.model.model import Prediction
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing, plural
from fbeta.runtime.validation import as_weights

_MOST_SUBGROUPS = 100


def spelled(model: FBetaSVC, accepted: Array) -> Array:
    """Labels as the training file spelled them, from a column of truths for each machine."""
    names = np.array(report.class_names(model), object)
    positive = fitted(model).labels.positive
    if positive is None:
        return np.array([";".join(names[row]) for row in accepted], dtype=object)
    return names[np.where(accepted[:, 0], positive, 1 - positive)]


def answer_columns(model: FBetaSVC, prediction: Prediction) -> dict[str, Any]:
    """The label, then each machine's score: its distance past the threshold."""
    names = report.accepted_names(model)
    numbers = {"score": prediction.margins()}
    if model.probability:
        numbers["probability"] = prediction.chances()
    columns = {"prediction": spelled(model, prediction.accepted())}
    for title, matrix in numbers.items():
        for name, column in zip(names, matrix.T, strict=True):
            columns[title if len(names) == 1 else f"{title}_{name}"] = column
    return columns


def left_out_columns(model: FBetaSVC, y: Array) -> dict[str, Any]:
    """For each training row. The higher its ``doubt``, the more its label is contradicted."""
    prediction = cases.left_out(fitted(model))
    actual = fitted(model).labels.indicators(y)
    chances = prediction.chances()
    columns = answer_columns(model, prediction)
    columns["doubt"] = np.where(actual, 1 - chances, chances).max(axis=1)
    known = ~np.isnan(prediction.values[:, 0])
    columns = {name: np.where(known, column, None) for name, column in columns.items()}
    return {"row": np.arange(1, len(y) + 1), "label": spelled(model, actual), **columns}


def similar_columns(model: FBetaSVC, X: Any, count: int) -> dict[str, Any]:
    with notices.collected():  # Predicting has given them.
        found, columns = cases.similar(fitted(model), X, count), {}
    for rank in range(found.rows.shape[1]):
        title = f"similar_{rank + 1}"
        actual = fitted(model).labels.indicators(found.labels[:, rank])
        columns[f"{title}_row"] = found.rows[:, rank] + 1
        columns[f"{title}_label"] = spelled(model, actual)
        columns[f"{title}_similarity"] = found.similarity[:, rank].round(4)
    return columns


def subgroups(column: Sequence[str]) -> Array:
    """Each row's level, as it is mostly spelled."""
    spelling = cells.spellings(column)
    levels = cells.as_text([spelling[cell] for cell in column])
    if (count := len(set(levels))) > _MOST_SUBGROUPS:
        raise InputError(f"--by has {count:,} levels: name a column of up to {_MOST_SUBGROUPS}")
    return np.where(levels == "", "(missing)", levels)


def by_subgroup(levels: Array, scores: Callable[[Array], Any]) -> dict[str, Any]:
    """By level, the ``scores`` of its mask."""
    return {level: scores(levels == level) for level in sorted(set(levels))}


def of_enough_subjects(found: dict[str, Any], levels: Array, subjects: Array) -> dict[str, Any]:
    return {
        k: scores for k, scores in found.items() if len(set(subjects[levels == k])) >= MIN_SUBJECTS
    }


def subgroup_records(model: FBetaSVC, levels: Array, found: dict[str, Any]) -> dict[str, Any]:
    return {
        level: {"rows": int((levels == level).sum()), **report.scores_record(scores, model)}
        for level, scores in found.items()
    }


def subgroup_lines(found: dict[str, Any], beta: float) -> list[str]:
    titled = {f"{level} ({scores['rows']:,} rows)": scores for level, scores in found.items()}
    return ["", *takewhile(bool, report.scores_lines(titled, beta))]


def against(ours: Prediction, theirs: Prediction, data: Data) -> dict[str, Any]:
    """Two models' answers for the same rows, both scored at the first one's beta."""
    labels, beta = ours.model.labels, ours.model.beta
    if [*map(cells.label_key, labels.titles)] != [
        *map(cells.label_key, theirs.model.labels.titles)
    ]:
        raise InputError(
            f"one model finds {listing(labels.titles)} and the other "
            f"{listing(theirs.model.labels.titles)}: compare models of the same classes"
        )
    if len(ours.values) != len(theirs.values):
        raise InputError("the two models read different rows of this file: evaluate each alone")
    actual, new, old = labels.indicators(data.y), ours.accepted(), theirs.accepted()
    difference, low, high = paired(actual, new, old, as_weights(data.weights, len(new)), beta)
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


def against_lines(found: dict[str, Any], name: str, beta: float) -> list[str]:
    low, high = found["interval"]
    lines = [
        "",
        f"Against {name}, whose F{beta:g} is {found['fbeta']:.3f}: {found['difference']:+.3f} "
        f"(90% interval {low:+.3f} to {high:+.3f})",
        f"  {plural(found['changed'], 'decision')} changed: {found['now_right']:,} for the better, "
        f"{found['now_wrong']:,} for the worse",
    ]
    return lines + [f"  on lines {listing(found['lines'], 10)}"] * bool(found["changed"])
