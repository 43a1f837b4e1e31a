"""Intervals, promises and reasons, against the textbook and the exact machine."""

import numpy as np
import pytest
from scipy.stats import beta

from fbeta import FBetaSVC
from fbeta.selection import Plan
from support import blobs, quiet, ring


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


def test_cells_give_the_reasons_of_the_exact_machine():
    X, y = ring(600, 0, extra=1)
    with quiet():  # So few landmarks leave most of the work to the cells.
        cells, exact = (
            FBetaSVC(C=1, sigma=1, plan=plan).fit(X, y).explain(X[:100]).contributions
            for plan in (Plan("cells", landmarks=5, cell_rows=300), "exact")
        )
    assert np.abs(cells - exact).mean() < 0.55 * np.abs(exact).mean()
