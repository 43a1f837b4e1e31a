"""The same machines under other thresholds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data.declared import declared_units
from fbeta.data.labels import as_weights
from fbeta.data.rows import Rows
from fbeta.errors import InputError
from fbeta.estimates import thresholds
from fbeta.estimates.left_out import LeftOut
from fbeta.model.classes import TOO_FEW, is_estimated, leaning
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Given
from fbeta.runtime.checks import fraction, is_number, positive

RULES = ("threshold", "recall", "precision", "share")


def _each(name: str, wish: Any, count: int) -> list[Any]:
    wishes = list(wish) if np.iterable(wish) and not isinstance(wish, str) else [wish] * count
    if len(wishes) != count or not all(map(is_number, wishes)):
        raise InputError(f"{name} must be a finite number, or one for each class: not {wish!r}")
    if name == "confidence" and not all(0.5 <= value < 1 for value in wishes):
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.9: not {wish!r}")
    if name != "threshold" and not all(0 < value <= 1 for value in wishes):
        raise InputError(f"{name} must be above 0 and at most 1, not {wish!r}")
    return wishes


def _recut(
    binary: BinaryModel, wishes: Mapping[str, float], beta: float | None, competing: bool
) -> BinaryModel:
    if set(wishes) == {"threshold"} and not beta:  # A plain fit need not estimate yet.
        return replace(binary, threshold=float(wishes["threshold"]))
    left_out = binary.left_out()
    if beta:
        left_out = replace(left_out, beta=beta, stored_sigmoid=left_out.sigmoid)
    if "prevalence" in wishes:
        left_out = left_out.at_prevalence(fraction("prevalence", wishes["prevalence"]))
    if "threshold" in wishes:
        threshold = float(wishes["threshold"])
    elif "share" in wishes:
        threshold = thresholds.for_share(left_out, wishes["share"])
    elif measure := next((name for name in ("recall", "precision") if name in wishes), None):
        confidence = wishes.get("confidence")
        threshold = thresholds.for_least(left_out, measure, wishes[measure], confidence)
    elif not left_out.sigmoid[0] or (competing and not is_estimated(left_out)):
        threshold = binary.threshold
    elif "costs" in wishes:
        threshold = left_out.threshold_at(wishes["costs"])
    else:
        threshold = left_out.best_threshold()
    return replace(binary.with_left_out(left_out), threshold=threshold)


def _break_even(costs: Any) -> float:
    """The chance of a positive at which accepting a row costs as much as passing it."""
    pair = list(costs) if np.iterable(costs) else []
    if len(pair) != 2 or not all(is_number(cost) and cost > 0 for cost in pair):
        raise InputError(
            f"costs must be two positive numbers, of a miss and of a false alarm: not {costs!r}"
        )
    return float(pair[1] / sum(pair))


def _recalibrated(model: Model, fresh: Given, assume_new: bool) -> Model:
    """With the values of fresh rows in place of the left-out ones."""
    X, labels = model.schema.matrix(fresh.X), model.labels
    values = model.predict_encoded(X).values
    weight = as_weights(fresh.sample_weight, len(values))
    used, binaries = np.flatnonzero(weight), []
    if model.profile and not assume_new and (seen := model.profile.sketch.overlap(Rows(X, used))):
        raise InputError(
            f"about {seen:.0%} of these rows are among those that the model was trained on, so its "
            "estimate and any promise would be too good: give only new ones, or use "
            "assume_new=True if they are new cases that happen to be equal"
        )
    units = declared_units(fresh.X, len(values), fresh.groups, None).take(used)
    indicators = labels.indicators(labels.targets(fresh.y, len(values)))
    for binary, title, scores, actual in zip(
        model.binaries, labels.titles, values[used].T, indicators[used].T, strict=True
    ):
        evidence = units.evidence(actual, scores, weight[used])
        left_out = LeftOut(scores, actual, weight[used], model.beta, evidence, unit=units.noun)
        if min(actual.sum(), (~actual).sum()) <= TOO_FEW or not left_out.sigmoid[0]:
            raise InputError(
                f"the model's scores tell nothing of {title!r} in these rows, of which "
                f"{actual.sum():,} have that label: pass more rows, or train again"
            )
        binaries.append(replace(binary.with_left_out(left_out), original=binary.in_training()))
    slopes = np.array([binary.left_out().sigmoid[0] for binary in binaries])
    gains = slopes if labels.kind == "multiclass" else model.gains
    return replace(model, binaries=tuple(binaries), gains=gains)


def recut(
    model: Model,
    beta: float | None,
    fresh: Given | None = None,
    assume_new: bool = False,
    **given: Any,
) -> Model:
    """``given`` holds `RULES`, "costs", "confidence" and "prevalence", each None unless wanted."""
    given = {name: wish for name, wish in given.items() if wish is not None}
    if "costs" in given:
        given["costs"] = _break_even(given["costs"])
    if len(set(given) & {*RULES, "costs"}) > 1 or not (given or fresh or beta is not None):
        raise InputError(
            "give exactly one of threshold, recall, precision, share and costs, or else beta, "
            "prevalence or fresh rows"
        )
    if "confidence" in given and not {"recall", "precision"} & set(given):
        raise InputError("confidence is for a promise: give recall= or precision= with it")
    competing = model.labels.kind == "multiclass"
    if competing and (odd := set(given) - {"threshold"}):
        raise InputError(
            f"the classes compete for each row, so no threshold assures a {max(odd)}: "
            "fit that class against the rest with pos_label"
        )
    beta = None if beta is None else positive("beta", beta)
    each = {name: _each(name, wish, len(model.binaries)) for name, wish in given.items()}
    model = _recalibrated(model, fresh, assume_new) if fresh else model
    binaries = [
        _recut(binary, {name: wishes[place] for name, wishes in each.items()}, beta, competing)
        for place, binary in enumerate(model.binaries)
    ]
    model = replace(model, binaries=tuple(binaries), later_beta=beta or model.later_beta)
    return leaning(model) if competing and not given else model
