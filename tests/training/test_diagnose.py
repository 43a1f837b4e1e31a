import warnings

import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning
from support import BACKENDS, blobs, ring

X, Y = ring(200)


@pytest.mark.parametrize("solver", BACKENDS)
def test_equal_rows_warn_of_one_answer(solver):
    with pytest.warns(FBetaWarning, match="one answer"):
        FBetaSVC(solver=solver).fit(np.ones((40, 3)), Y[:40])


@pytest.mark.parametrize("solver", BACKENDS)
def test_contradictions_at_a_huge_c_end_with_a_warning(solver):
    model = FBetaSVC(C=1e12, sigma=1, threshold=0, solver=solver)
    with pytest.warns(FBetaWarning, match="did not converge|one answer"):
        model.fit(np.r_[X[:20], X[:20]], np.r_[Y[:20], -Y[:20]])


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"criterion": "holdout"}])
def test_a_handful_of_positives(count, settings):
    few, y = blobs(100, share=count / 100 - 1e-9, gap=6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = FBetaSVC(2, kernel="rbf", **settings).fit(few, y)
    assert any("unreliable" in str(one.message) for one in caught)
    assert np.isfinite(model.decision_function(few)).all()
    assert model.scores(few, y).recall == 1
    # With one positive, no split has one on each side, so a count cannot tell points apart.
    assert model.score(few, y) > (0.8 if count > 1 or not settings else 0.049)
