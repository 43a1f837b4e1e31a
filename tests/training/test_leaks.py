import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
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


def test_a_wrapper_that_makes_the_common_class_positive_brings_a_notice():
    A, y = blobs(200, share=0.1)
    with pytest.warns(DataNotice) as caught:
        BaggingClassifier(FBetaSVC(3), 1, random_state=0).fit(A, np.where(y > 0, "fraud", "ok"))
    assert any("pos_label" in str(one.message) for one in caught)
    assert FBetaSVC(pos_label=1).fit(A, -y).pos_label_ == 1
