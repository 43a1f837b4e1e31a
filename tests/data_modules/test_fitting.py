import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


def test_numbers_that_all_differ_are_kept_if_they_tell_the_classes_apart():
    rng = np.random.default_rng(0)
    rank = rng.permutation(500)
    y = rank + rng.normal(0, 30, 500) < 100
    X = pd.DataFrame({"sales_rank": rank, "standing": rank + 7, "order_id": rank})
    X["ticket"], X["record"] = rng.permutation(500), y.argsort().argsort()
    model = FBetaSVC(kernel="linear").fit(X, y)
    assert model.encoded_names_ == ["sales_rank", "standing"] and model.estimate_.fbeta > 0.8


def test_many_categories_get_indicators_if_they_tell_the_classes_apart():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(150, size=(1200, 2)), columns=["shop", "noise"])
    y = X.shop % 4 == 0
    model = FBetaSVC(kernel="rbf", C=10, sigma=10, assume_independent=True).fit(
        X.map("s{}".format), y
    )
    names = pd.Series(model.encoded_names_).str.partition("=")[0]
    assert (names == "shop").sum() > 140 and (names == "noise").sum() == 50
    assert model.estimate_.fbeta > 0.9
