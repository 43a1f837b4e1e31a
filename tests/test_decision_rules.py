"""Intervals and promises, against the textbook."""

import numpy as np
import pytest
from scipy.stats import beta

from fbeta import FBetaSVC
from support import blobs


def test_a_left_out_row_counts_for_less_than_a_new_one():
    """It counts as 0.6 of a row, in Jeffreys' interval and in Clopper and Pearson's bound."""
    model = FBetaSVC().fit(*blobs(400, share=0.5))
    own = model.estimate_
    expected = beta.interval(0.9, 0.6 * own.tp + 0.5, 0.6 * own.fn + 0.5)
    assert own.interval(0.9, "recall") == pytest.approx(expected, abs=0.004)
    hits = np.arange(1, 201)
    least = hits[beta.ppf(0.01, 0.6 * hits, 0.6 * (200 - hits) + 1) >= 0.7][0]
    # Any threshold with more hits keeps the promise too, and the most precise of them is taken.
    curve = model.tradeoff_
    best = np.where(curve.recall > (least - 0.5) / 200, curve.precision, 0).argmax()
    assert model.with_threshold(recall=0.7, confidence=0.99).threshold_ == curve.threshold[best]
