import csv
import json

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from support import DIABETES


def test_the_commands(cli, tmp_path):
    table = pd.read_csv(DIABETES)
    label = table.columns[-1]
    table.insert(0, "old", np.where(table.age > 30, "yes", "no"))
    table.insert(0, "w", 1 + np.arange(768) % 2)
    table.to_csv("d.csv", index=False)
    flags = ["d.csv", "--label", "diabetes", "--weight", "w", "--by", "old", "--json"]
    trained = json.loads(
        cli("train", *flags, "--left-out", "out.csv", "--carry", "age", "--keep-rows", "-o", "m")[0]
    )
    expected = FBetaSVC(keep_rows=True).fit(table.drop(columns=["w", label]), table[label], table.w)
    out = pd.read_csv("out.csv")
    assert (
        out.score.to_numpy() == pytest.approx(expected.left_out_) and (out.age == table.age).all()
    )
    wrong = out.prediction != out.label
    assert out.doubt[wrong].mean() > 2 * out.doubt[~wrong].mean()
    hits = table.w[(out.label == "positive") & ~wrong & (table.old == "yes")].sum()
    assert trained["by"]["yes"]["tp"] == hits
    tested = json.loads(cli("evaluate", "m", *flags)[0])
    assert sum(own["fp"] for own in tested["by"].values()) == tested["fp"] > 0
    assert "yes (" in cli("evaluate", "m", "d.csv", "--by", "old")[0]
    near = next(csv.DictReader(cli("predict", "m", "d.csv", "--similar", "2")[0].splitlines()))
    assert near["similar_2_label"] == table[label][int(near["similar_2_row"]) - 1]
    cheap = json.loads(
        cli("threshold", "m", "d.csv", "--assume-new", "--costs", "20", "1", "--json")[0]
    )
    assert (
        cheap["estimate"]["tp"] + cheap["estimate"]["fn"] == 268
        and cheap["estimate"]["recall"] > 0.97
    )
    assert (
        "with no training rows"
        in cli(
            "train", "d.csv", "--label", "diabetes", "--kernel", "rbf", "--compact", "-o", "small"
        )[0]
    )
    cli("export", "small", "-o", "small.onnx")
    assert b"glucose" in (tmp_path / "small.onnx").read_bytes()
