"""A threshold for a job: a least recall or precision, perhaps promised, or a share of the rows."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.selection.outlook import DISCOUNT, Outlook


def _least(hits: Array, misses: Array, confidence: float) -> Array:
    """Clopper and Pearson's lower bound on the share of hits."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, 1 - confidence), 0)


def _least_precision(outlook: Outlook, tp: Array, fp: Array, confidence: float) -> Array:
    """The bound on each class's effective counts, turned back into a precision on all rows."""
    *classes, prevalence = outlook.left_out.evidence
    scale = np.array([1, outlook.negative_weight])
    evidence = DISCOUNT * np.array(classes) / scale
    sizes = np.array([tp[-1], fp[-1]])
    if prevalence and sizes.all():  # Precision also goes with the share of positives.
        evidence *= min(
            1, (1 / (evidence * sizes)).sum() / (scale / sizes).sum() * DISCOUNT * prevalence
        )
    held = _least(evidence[0] * tp, evidence[1] * fp, confidence)
    return held / (held + evidence[0] / evidence[1] * (1 - held))


def for_least(outlook: Outlook, measure: str, least: float, confidence: float | None) -> float:
    """The threshold with the best recall at that precision, or the reverse."""
    curve, (_, tp, fp) = outlook.tradeoff(), outlook.counts
    held = getattr(curve, measure)
    other = curve.precision if measure == "recall" else curve.recall
    if confidence:
        if measure == "recall":
            evidence = DISCOUNT * outlook.left_out.evidence.positive
            held = _least(evidence * tp, evidence * (tp[-1] - tp), confidence)
        else:
            held = _least_precision(outlook, tp, fp, confidence)
    if held.max() < least:
        remedy = f"ask for at most {np.floor(held.max() * 1000) / 1000:g}"
        if not confidence:
            raise InputError(f"no threshold has an estimated {measure} of {least:g}: {remedy}")
        raise InputError(
            f"these data cannot promise a {measure} of {least:g} with confidence {confidence}: "
            f"{remedy}, lower the confidence, or collect more positives (or groups, or periods)"
        )
    return float(curve.threshold[np.where(held >= least, other, -1).argmax()])


def for_share(outlook: Outlook, share: float) -> float:
    """The lowest threshold that accepts at most this share of the rows."""
    left_out, weight = outlook.left_out, outlook.weight
    values = left_out.values.copy()
    if ties := left_out.ties:  # No threshold can part equal rows.
        np.copyto(values[: len(ties.scores)], ties.scores, where=~np.isnan(ties.scores))
        weight = weight if ties.multiples is None else weight * ties.multiples
    cuts, tp, fp = Outlook(replace(left_out, values=values, weight=weight), outlook.beta).counts
    if not (fitting := tp + fp <= share * (tp + fp)[-1] * (1 + 1e-12)).any():
        least = (tp + fp)[0] / (tp + fp)[-1]
        raise InputError(f"no threshold accepts so few rows: ask for a share of {1.01 * least:.3g}")
    return float(cuts[fitting][-1])
