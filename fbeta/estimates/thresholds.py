"""A threshold for a job: a least recall or precision, perhaps promised, or a share of the rows."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from fbeta.errors import InputError
from fbeta.estimates.left_out import DISCOUNT, LeftOut
from fbeta.runtime.arrays import Array


def _least(hits: Array, misses: Array, confidence: float) -> Array:
    """Clopper and Pearson's lower bound on the share of hits."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, 1 - confidence), 0)


def _least_precision(left_out: LeftOut, tp: Array, fp: Array, confidence: float) -> Array:
    """The bound on counts that are shrunk to what each class is worth, and grown back after."""
    *classes, prevalence = left_out.evidence
    scale = np.array([1, left_out.dilution])
    worth = DISCOUNT * np.array(classes) / scale
    sizes = np.array([tp[-1], fp[-1]])
    if prevalence and sizes.all():  # Precision also goes with the share of positives.
        worth *= min(1, (1 / (worth * sizes)).sum() / (scale / sizes).sum() * DISCOUNT * prevalence)
    held = _least(worth[0] * tp, worth[1] * fp, confidence)
    return held / (held + worth[0] / worth[1] * (1 - held))


def for_least(left_out: LeftOut, measure: str, least: float, confidence: float | None) -> float:
    """The threshold with the best recall at that precision, or the reverse."""
    curve, (_, tp, fp) = left_out.tradeoff(), left_out.counts()
    held = getattr(curve, measure)
    other = curve.precision if measure == "recall" else curve.recall
    if confidence:
        if measure == "recall":
            worth = DISCOUNT * left_out.evidence.positive
            held = _least(worth * tp, worth * (tp[-1] - tp), confidence)
        else:
            held = _least_precision(left_out, tp, fp, confidence)
    if held.max() < least:
        remedy = f"ask for at most {np.floor(held.max() * 1000) / 1000:g}"
        if not confidence:
            raise InputError(f"no threshold has an estimated {measure} of {least:g}: {remedy}")
        raise InputError(
            f"these data cannot promise a {measure} of {least:g} with confidence {confidence}: "
            f"{remedy}, lower the confidence, or collect more positives (or groups, or periods)"
        )
    return float(curve.threshold[np.where(held >= least, other, -1).argmax()])


def for_share(left_out: LeftOut, share: float) -> float:
    """The lowest threshold that accepts at most this share of the rows."""
    if (crowded := left_out.crowded) is not None:  # No threshold can part those.
        values = left_out.values.copy()
        np.copyto(values[: len(crowded)], crowded, where=~np.isnan(crowded))
        left_out = replace(left_out, values=values)
    if left_out.multiples is not None:
        left_out = replace(left_out, weight=left_out.weight * left_out.multiples)
    cuts, tp, fp = left_out.counts()
    if not (fitting := tp + fp <= share * (tp + fp)[-1] * (1 + 1e-12)).any():
        least = (tp + fp)[0] / (tp + fp)[-1]
        raise InputError(f"no threshold accepts so few rows: ask for a share of {1.01 * least:.3g}")
    return float(cuts[fitting][-1])
