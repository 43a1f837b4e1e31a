import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import FBetaWarning
from support import diabetes, quiet, ring

X, Y = ring(200)


NEW, NEW_Y = ring(3000, seed=1)


def test_a_class_of_one_row_does_not_take_the_doubtful_rows():
    y = np.digitize(X[:, 0] + X[:, 1] * 0.5 * (np.arange(200) % 2), [-0.5, 0.5])
    with pytest.warns(FBetaWarning, match="class 9"):
        model = FBetaSVC().fit(np.r_[X, [[0, 5]]], np.r_[y, 9])
    assert (model.predict(NEW) == 9).mean() < 0.005


both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


ALL, LABELS = diabetes(standardise=False)


PIMA, PIMA_Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


def test_a_class_that_could_not_be_estimated_does_not_outbid_the_others():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(400, 0.3), 15)

    def documents(y):
        return sparse.csr_array(np.array([rng.multinomial(12, topics[k]) for k in y]) / 12)

    y, new = np.r_[np.repeat(np.arange(8), 15), 8:15], np.repeat(np.arange(8), 50)
    with quiet():
        model = FBetaSVC(kernel="linear").fit(A := documents(y), y)
    assert (model.predict(documents(new)) >= 8).mean() < 0.01
    assert np.array_equal(model.predict(A[-7:]), y[-7:])


@both
def test_a_label_that_never_occurs_is_never_predicted(kernel, tmp_path):
    labels = pd.DataFrame({"ill": PIMA_Y > 0, "rare": False, "rarer": False})
    with pytest.warns(FBetaWarning, match="'rare', 'rarer' never") as caught:
        FBetaSVC(kernel=kernel).fit(PIMA, labels).save(tmp_path / "m")
    assert len(caught) == 1
    assert load(tmp_path / "m").predict(PIMA).any(axis=0).tolist() == [True, False, False]
