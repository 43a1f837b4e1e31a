"""The same machines under other thresholds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.estimates import thresholds
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.checks import fraction, is_number, positive

RULES = ("threshold", "recall", "precision", "share")


def _each(name: str, wish: Any, count: int) -> list[Any]:
    wishes = list(wish) if np.iterable(wish) and not isinstance(wish, str) else [wish] * count
    if len(wishes) != count or not all(map(is_number, wishes)):
        raise InputError(f"{name} must be a finite number, or one for each class: not {wish!r}")
    if name == "confidence" and not all(0.5 <= one < 1 for one in wishes):
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.9: not {wish!r}")
    if name != "threshold" and not all(0 < one <= 1 for one in wishes):
        raise InputError(f"{name} must be above 0 and at most 1, not {wish!r}")
    return wishes


def _recut(one: BinaryModel, wishes: Mapping[str, float], beta: float | None) -> BinaryModel:
    if set(wishes) == {"threshold"} and not beta:  # A plain fit need not estimate yet.
        return replace(one, threshold=float(wishes["threshold"]))
    left_out = one.left_out()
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
    else:
        threshold = left_out.best_threshold() if left_out.sigmoid[0] else one.threshold
    return replace(one.with_left_out(left_out), threshold=threshold)


def recut(model: Model, beta: float | None, **given: Any) -> Model:
    """``given`` holds `RULES`, "confidence" and "prevalence", each None unless it is wanted."""
    given = {name: wish for name, wish in given.items() if wish is not None}
    if len(set(given) & set(RULES)) > 1 or not (given or beta is not None):
        raise InputError(
            "give exactly one of threshold, recall, precision and share, or else beta or prevalence"
        )
    if "confidence" in given and not {"recall", "precision"} & set(given):
        raise InputError("confidence is for a promise: give recall= or precision= with it")
    if model.labels.kind == "multiclass" and (odd := set(given) - {"threshold"}):
        raise InputError(
            f"the classes compete for each row, so no threshold assures a {max(odd)}: "
            "fit that class against the rest with pos_label"
        )
    beta = None if beta is None else positive("beta", beta)
    each = {name: _each(name, wish, len(model.binaries)) for name, wish in given.items()}
    binaries = [
        _recut(one, {name: own[place] for name, own in each.items()}, beta)
        for place, one in enumerate(model.binaries)
    ]
    return replace(model, binaries=tuple(binaries), later_beta=beta or model.later_beta)
