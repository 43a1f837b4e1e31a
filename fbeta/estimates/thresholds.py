"""A threshold for a job: a least recall or precision, perhaps promised, or a share of the rows."""

import numpy as np
from scipy.special import betaincinv

from fbeta.errors import InputError
from fbeta.estimates.left_out import DISCOUNT, LeftOut
from fbeta.runtime.arrays import Array


def _least(hits: Array, misses: Array, confidence: float) -> Array:
    """Clopper and Pearson's lower bound on the share of hits."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, 1 - confidence), 0)


def for_least(left_out: LeftOut, measure: str, least: float, confidence: float | None) -> float:
    """The threshold with the best recall at that precision, or the reverse."""
    curve, (_, tp, fp) = left_out.tradeoff(), left_out.counts()
    held = getattr(curve, measure)
    other = curve.precision if measure == "recall" else curve.recall
    if confidence:
        worth = DISCOUNT * left_out.evidence
        misses = tp[-1] - tp if measure == "recall" else fp / left_out.dilution
        held = _least(worth * tp, worth * misses, confidence)
        if measure == "precision":
            held = held / (held + left_out.dilution * (1 - held))
    if held.max() < least:
        remedy = f"ask for at most {np.floor(held.max() * 1000) / 1000:g}"
        if not confidence:
            raise InputError(f"no threshold has an estimated {measure} of {least:g}: {remedy}")
        raise InputError(
            f"these data cannot promise a {measure} of {least:g} with confidence {confidence}: "
            f"{remedy}, lower the confidence, or collect more positives (or groups, if any)"
        )
    return float(curve.threshold[np.where(held >= least, other, -1).argmax()])


def for_share(left_out: LeftOut, share: float) -> float:
    """The lowest threshold that accepts at most this share of the rows."""
    cuts, tp, fp = left_out.counts()
    if not (fitting := tp + fp <= share * (tp + fp)[-1] * (1 + 1e-12)).any():
        least = (tp + fp)[0] / (tp + fp)[-1]
        raise InputError(f"no threshold accepts so few rows: ask for a share of {1.01 * least:.3g}")
    return float(cuts[fitting][-1])
