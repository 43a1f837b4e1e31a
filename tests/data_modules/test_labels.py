import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.errors import InputError
from support import ring

X, Y = ring(200)


NEW, NEW_Y = ring(3000, seed=1)


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        (2, -2, 2),
        ("ham", "spam", "ham"),
        (True, False, True),
        (0, 1, 1),
        ("no", "YES", "YES"),
        (-1.0, 1.0, 1.0),
    ],
)
def test_labels(rare, common, positive):
    model = FBetaSVC().fit(X, np.where(Y > 0, rare, common))
    assert model.pos_label_ == positive
    predicted = model.predict(NEW)
    assert (predicted == np.where(NEW_Y > 0, rare, common)).mean() > 0.8
    assert np.array_equal(predicted, model.classes_[(model.decision_function(NEW) > 0).astype(int)])


def test_unknown_labels_are_listed():
    with pytest.raises(InputError, match=r"'eggs'.*'ham', 'spam'"):
        FBetaSVC(pos_label="eggs").fit(X, np.where(Y > 0, "ham", "spam"))
    with pytest.raises(InputError, match="does not know"):
        FBetaSVC().fit(X, Y).score(X, Y + 1)
