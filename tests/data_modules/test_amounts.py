import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from support import blobs

X, Y = blobs(150, 2)
NUMBERS = (20 + 3 * X).round(1)


def table(price="{} USD", rate="{}%", factor=1):
    columns = map(price.format, NUMBERS[:, 0]), map(rate.format, NUMBERS[:, 1] * factor)
    return pd.DataFrame(dict(zip(("price", "rate"), map(list, columns), strict=True)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    FBetaSVC().fit(table(), Y).save(path := tmp_path_factory.mktemp("amounts") / "m")
    return load(path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table("{} JPY"), "'price' was in USD.*JPY"),
        (table("€{}"), "'price' was in USD.*€"),
        (table(rate="{}"), "'rate' had a % sign"),
        (NUMBERS, "'rate' had a % sign"),
        ({"price": "3 GBP", "rate": "20%"}, "GBP"),
        ({"price": 3, "rate": 20}, "% sign"),
        (pd.concat([table(), table("{} JPY")]), "JPY and in USD"),
    ],
)
def test_another_unit_is_refused(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.predict(rows)


@pytest.mark.parametrize("rows", [table("${}"), table("{}"), table(rate="{}", factor=0.01)])
def test_the_same_amounts_may_be_written_otherwise(model, rows):
    assert model.decision_function(rows) == pytest.approx(model.decision_function(table()))


def test_a_sign_that_training_did_not_have_is_refused_in_a_file(cli):
    table(rate="{}").assign(label=np.array(Y)).to_csv("a.csv", index=False)
    table().to_csv("b.csv", index=False)
    cli("train", "a.csv", "-o", "m")
    assert "now has a % sign" in cli("predict", "m", "b.csv", status=2)[1]
