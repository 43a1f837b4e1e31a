import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice, FBetaWarning
from support import blobs

both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


X, Y = blobs(120, 2)


@both
def test_a_symptom_of_one_of_several_classes_is_no_copy_of_the_label(kernel):
    y = np.arange(120) % 3
    frame = pd.DataFrame({"a": X[:, 0] + 3 * y, "spots": np.where(y == 2, "yes", "no")})
    assert FBetaSVC(kernel=kernel).fit(frame, y).score(frame, y) > 0.8  # Any notice is an error.


@both
@pytest.mark.parametrize("classes", [2, 3])
def test_a_copy_of_the_label_is_named(classes, kernel):
    y = np.arange(120) % classes
    with pytest.warns(DataNotice, match="'outcome' gives the label away"):
        FBetaSVC(kernel=kernel).fit(
            pd.DataFrame({"a": X[:, 0], "outcome": np.array([*"xyz"])[y]}), y
        )


@pytest.mark.parametrize("leak", ["but for one row", "refund"])
def test_a_column_that_follows_from_the_label_is_named_wherever_the_model_goes(leak, tmp_path):
    column = (Y > 0) * (np.arange(120) > 0) if leak != "refund" else (Y > 0) * np.exp(X[:, 1])
    column[0] = Y[0] < 0 if leak != "refund" else column[0]
    with pytest.warns(DataNotice, match="'paid' gives the label away"):
        FBetaSVC().fit(pd.DataFrame({"a": X[:, 0], "paid": column}), Y).save(tmp_path / "m")
    assert [one.columns for one in load(tmp_path / "m").findings_] == [("paid",)]


def test_a_wrapper_that_makes_the_common_class_positive_brings_a_notice():
    A, y = blobs(200, share=0.1)
    with pytest.warns(FBetaWarning) as caught:
        BaggingClassifier(FBetaSVC(3), 1, random_state=0).fit(A, np.where(y > 0, "fraud", "ok"))
    assert any("pos_label" in str(one.message) for one in caught)
    assert FBetaSVC(pos_label=1).fit(A, -y).pos_label_ == 1
