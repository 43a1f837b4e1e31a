import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.errors import DataNotice, InputError
from support import blobs

X, Y = blobs(100, 2)
COLOURS = np.array(["red", "red", "green", "blue"])[np.arange(100) % 4]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_frame_with_text_and_gaps_is_encoded_as_by_hand(dtype):
    frame = pd.DataFrame({"a": X[:, 0], "colour": pd.Series(COLOURS, dtype=dtype), "b": X[:, 1]})
    frame.loc[[3, 8], "a"], frame.loc[2, "colour"] = np.nan, None
    filled = frame.fillna({"a": frame["a"].median(), "colour": "red"})
    by_hand = pd.get_dummies(filled).to_numpy(float)
    with pytest.warns(DataNotice, match="filled 3 missing"):
        model = FBetaSVC(kernel="rbf").fit(frame, Y)
    expected = FBetaSVC(kernel="rbf").fit(by_hand, Y).decision_function(by_hand)
    np.testing.assert_allclose(model.decision_function(filled), expected, atol=1e-8)
    assert model.decision_function(filled.iloc[[5]]) == pytest.approx(expected[5])
    with pytest.warns(DataNotice, match=r"unseen.*'pink'"):
        model.predict(filled.assign(colour="pink"))


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("who", [f"person {k}" for k in range(100)]),
        ("Unnamed: 0", range(100)),
        ("user_id", range(700, 0, -7)),
    ],
)
def test_ids_and_names_are_left_out(name, column):
    frame = pd.DataFrame({name: column, "a": X[:, 0], "b": X[:, 1]})
    with pytest.warns(DataNotice, match=f"'{name}'.*left out"):
        assert FBetaSVC().fit(frame, Y).encoded_names_ == ["a", "b"]


def test_never_hundreds_of_columns():
    A, y = blobs(1000, 1)
    frame = pd.DataFrame({"a": A[:, 0], "town": [f"t{k % 200}" for k in range(1000)]})
    with pytest.warns(DataNotice, match="200 categories"):
        model = FBetaSVC(kernel="rbf", C=1, sigma=3, threshold=0).fit(frame, y)
    assert len(model.encoded_names_) == 51


def test_a_stray_word_among_numbers_is_an_error():
    frame = pd.DataFrame({"a": [*X[:99, 0], "oops"], "b": X[:, 1]})
    with pytest.raises(InputError, match=r"row 99, column 'a': 'oops'"):
        FBetaSVC().fit(frame, Y)


def test_dates_booleans_and_nullable_integers_are_numbers():
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(1.7e9 + 1e6 * X[:, 0], unit="s"),
            "flag": X[:, 1] > 0,
            "count": pd.array([None, *np.round(9 * X[1:, 1])], dtype="Int64"),
        }
    )
    with pytest.warns(DataNotice, match="filled 1 missing"):
        model = FBetaSVC(kernel="rbf", assume_independent=True).fit(frame, Y)
    assert model.encoded_names_ == list(frame) and model.estimate_.fbeta > 0.65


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
