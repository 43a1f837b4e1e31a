"""Which column is the label, which class is to be found, and which rows have none."""

import json

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.io import read_data
from support import blobs

X, Y = blobs(400, 2, share=205 / 400)


def saved(labels, **more):
    pd.DataFrame({**more, "a": X[:, 0], "b": X[:, 1], "outcome": labels}).to_csv(
        "t.csv", index=False
    )
    return "t.csv"


@pytest.mark.parametrize(
    "pair",
    [("Y", "N"), ("t", "f"), ("pos", "neg"), ("fraud", "not fraud"), ("Spam", "non-spam")],
    ids=str,
)
def test_known_pairs_go_by_their_meaning(pair, cli):
    y = np.where(Y > 0, *pair)
    assert FBetaSVC().fit(X, y).pos_label_ == pair[0]
    assert json.loads(cli("train", saved(y), "--json")[0])["positive_label"] == pair[0]


def test_unknown_labels_near_balance(cli):
    y = np.where(Y > 0, "dog", "cat")
    assert FBetaSVC().fit(X, y).pos_label_ == "dog"
    assert "--positive" in cli("train", saved(y), status=2)[1]
    assert "'cat' (195 rows)" in cli("train", "t.csv", "--positive", "cat")[0]


def test_two_ends_that_could_be_the_label(cli):
    saved(np.where(X[:, 0] > 1, "yes", "no"), churned=(Y > 0) * 1)
    err = cli("train", "t.csv", status=2)[1]
    assert "'churned'" in err and "'outcome'" in err and "--label" in err
    assert "column churned" in cli("train", "t.csv", "--label", "churned")[0]


def test_a_class_named_na(cli):
    saved(np.array(["EU", "NA", "APAC"])[np.digitize(X[:, 0], [0, 1])])
    assert "--categorical" in cli("train", "t.csv", status=2)[1]
    cli("train", "t.csv", "--categorical", "outcome", "-o", "m")
    assert json.loads(cli("evaluate", "m", "t.csv", "--json")[0])["rows"] == 400
    assert "skipped" in cli("train", "t.csv", "--unlabelled", "NA", "--positive", "EU")[1]


@pytest.mark.filterwarnings("ignore:.*without a label")
def test_na_is_missing_among_numbers_and_in_a_few_rows(cli):
    assert len(read_data(saved(np.where(np.arange(400) % 3, Y.astype(str), "NA"))).y) == 266
    assert len(read_data(saved(["NA"] * 4 + ["ill", "well"] * 198)).y) == 396
