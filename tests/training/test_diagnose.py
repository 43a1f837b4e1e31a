import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice, FBetaWarning
from support import BACKENDS, blobs, ring

X, Y = ring(200)


@pytest.mark.parametrize("solver", BACKENDS)
def test_equal_rows_warn_of_one_answer(solver):
    with pytest.warns(FBetaWarning, match="one answer"):
        FBetaSVC(solver=solver).fit(np.ones((40, 3)), Y[:40])


def test_a_fixed_c_is_named_as_a_cause_of_one_answer():
    with pytest.warns(FBetaWarning, match='one answer.*leave C, sigma and threshold at "auto"'):
        FBetaSVC(kernel="rbf", C=1e-4, threshold=0).fit(*blobs())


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


both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


BLOBS, BLOB_LABELS = blobs(120, 2)


@both
def test_a_symptom_of_one_of_several_classes_is_no_copy_of_the_label(kernel):
    y = np.arange(120) % 3
    frame = pd.DataFrame({"a": BLOBS[:, 0] + 3 * y, "spots": np.where(y == 2, "yes", "no")})
    assert FBetaSVC(kernel=kernel).fit(frame, y).score(frame, y) > 0.8  # Any notice is an error.


@both
@pytest.mark.parametrize("classes", [2, 3])
def test_a_copy_of_the_label_is_named(classes, kernel):
    y = np.arange(120) % classes
    with pytest.warns(DataNotice, match="'outcome' gives the label away"):
        FBetaSVC(kernel=kernel).fit(
            pd.DataFrame({"a": BLOBS[:, 0], "outcome": np.array([*"xyz"])[y]}), y
        )


@pytest.mark.parametrize("leak", ["but for one row", "refund"])
def test_a_column_that_follows_from_the_label_is_named_wherever_the_model_goes(leak, tmp_path):
    column = (
        (BLOB_LABELS > 0) * (np.arange(120) > 0)
        if leak != "refund"
        else (BLOB_LABELS > 0) * np.exp(BLOBS[:, 1])
    )
    column[0] = BLOB_LABELS[0] < 0 if leak != "refund" else column[0]
    with pytest.warns(DataNotice, match="'paid' gives the label away"):
        FBetaSVC().fit(pd.DataFrame({"a": BLOBS[:, 0], "paid": column}), BLOB_LABELS).save(
            tmp_path / "m"
        )
    assert [one.columns for one in load(tmp_path / "m").findings_] == [("paid",)]


def test_a_wrapper_that_makes_the_common_class_positive_brings_a_notice():
    A, y = blobs(200, share=0.1)
    with pytest.warns(FBetaWarning) as caught:
        BaggingClassifier(FBetaSVC(3), 1, random_state=0).fit(A, np.where(y > 0, "fraud", "ok"))
    assert any("pos_label" in str(one.message) for one in caught)
    assert FBetaSVC(pos_label=1).fit(A, -y).pos_label_ == 1
