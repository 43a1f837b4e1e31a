"""The final fit on Nyström centres."""

import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.selection import Plan
from fbeta.svm.primal import PrimalFit
from fbeta.training import centres


def rows(n, seed=0):
    """A clean boundary, so that few rows lie within the margin."""
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X, X[:, 0] + X[:, 1] ** 2 > 4


def test_a_start_from_a_sample_saves_passes_and_changes_no_answer(monkeypatch):
    (X, y), new, passes, train = rows(6000), rows(500, 1)[0], [], PrimalFit.__init__

    def counted(fit, *args):
        train(fit, *args)
        passes.append(fit.iterations)

    def values():
        model = FBetaSVC(plan=Plan("low_rank", landmarks=100), kernel="learned", threshold=0)
        return model.fit(X, y).decision_function(new)

    monkeypatch.setattr(PrimalFit, "__init__", counted)
    direct = values()
    monkeypatch.setattr(centres, "LARGE_SAMPLE_ROWS", 2999)
    np.testing.assert_allclose(values(), direct, atol=0.01)
    without, _, after_the_sample = passes
    assert after_the_sample < 0.7 * without


@pytest.mark.parametrize(("count", "factor"), [(25, 1.4), (100, 1.0), (300, 1 / 1.4)])
def test_a_learned_C_rises_with_the_rows_for_each_centre(count, factor):
    plan = Plan("low_rank", landmarks=count)
    model = FBetaSVC(kernel="learned", plan=plan, assume_independent=True).fit(*rows(400))
    ratio = model.C_ / model.selection_.best.C
    assert ratio == pytest.approx(factor)
