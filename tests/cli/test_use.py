import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from fbeta import load
from fbeta.errors import InputError
from fbeta.sweep import read_results
from support import phone_calls

(X, Y), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


def test_the_commands(cli):
    X.assign(label=Y).to_csv("a", index=False)
    NEW[:60].assign(minutes=NEW.minutes * 60, label=NEW_Y[:60]).to_csv("b", index=False)
    assert "leading columns: minutes, town" in cli("train", "a", "-o", "m", "--report", "r.png")[0]
    out, err = cli("predict", "m", "a", "--reasons", 4)
    for row, minutes in zip(csv.DictReader(io.StringIO(out)), X.minutes, strict=True):
        reasons = {row[f"reason_{k}"]: row[f"reason_{k}_value"] for k in (1, 2, 3, 4)}
        assert float(reasons["minutes"]) == pytest.approx(minutes) and not err
        assert minutes < 60 or (
            row["reason_1"] == "minutes" and float(row["reason_1_contribution"]) > 0
        )
    for command in ("predict", "evaluate"):
        assert "'minutes' has drifted" in cli(command, "m", "b")[1]
    assert cli("threshold", "m")[0].count("chosen") == 1
    record = json.loads(
        cli("threshold", "m", "--recall", 0.9, "--confidence", 0.9, "-o", "n", "--json")[0]
    )
    assert (
        load("n").threshold_
        == record["threshold"]
        == load("m").with_threshold(recall=0.9, confidence=0.9).threshold_
    )
    assert record["estimate"]["recall_interval"][0] < record["estimate"]["recall"]
    assert "--recall" in cli("threshold", "m", "--confidence", 0.9, status=2)[1]


def test_time_holds_out_the_latest_rows(cli):
    days = pd.date_range("2020-01-01", periods=700)[np.random.default_rng(0).permutation(700)]
    turned = np.where(days >= days.sort_values()[525], Y == "ok", Y == "fraud")
    X.assign(day=days, label=1 * turned).to_csv("a", index=False)
    flags = ["--time", "day", "--holdout", 0.25]
    record = json.loads(cli("train", "a", *flags, "--json")[0])
    assert (
        record["training_rows"] == 525
        and record["test"]["fbeta"] < 0.3 < 0.7 < record["estimate"]["fbeta"]
    )
    cli("sweep", "a", *flags, "--kernel", "auto", "-o", "r")
    assert read_results("r")[0]["test_fbeta"] == pytest.approx(record["test"]["fbeta"])
    assert "estimated by period" in cli("train", "a", *flags[:2])[0]
    assert "needs a date" in cli("train", "a", "--time", "town", *flags[2:], status=2)[1]


@pytest.mark.parametrize("rare", ["fraud", "scam"])
def test_the_threshold_table_gives_scores_and_probabilities(cli, rare):
    X.assign(label=np.where(Y == "ok", Y, rare)).to_csv("a", index=False)
    cli("train", "a", "-o", "m", "--probability")
    assert {"score", "probability"} < set(cli("threshold", "m")[0].splitlines()[0].split())
    row, model = json.loads(cli("threshold", "m", "--json")[0])["tradeoff"][2], load("m")
    cli("threshold", "m", "--probability", row["probability"], "-o", "n")
    moved = load("n")
    assert moved.threshold_ == pytest.approx(row["threshold"])
    second = moved.predict(X) == model.classes_[1]
    assert np.array_equal(model.decision_function(X) > row["score"], second)
    written = pd.read_csv(io.StringIO(cli("predict", "m", "a")[0]))
    flagged = written.score > row.get("predict_score", row["score"])
    assert np.array_equal(flagged, moved.predict(X) == rare)
    assert "flags no row" in cli("threshold", "m", "--threshold", 50)[1]


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_a_frame_may_have_the_other_columns_of_the_training_file(cli, library):
    X.assign(customer=np.arange(700) // 2, label=Y).to_csv("a", index=False)
    cli("train", "a", "--group", "customer", "-o", "m")
    model, new, y = load("m"), NEW[:600], NEW_Y[:600]
    whole = new.assign(customer=np.arange(600) // 2, label=y)
    frame = whole if library == "pandas" else pytest.importorskip(library).table(whole)
    assert np.array_equal(model.decision_function(frame), model.decision_function(new))
    by_name = model.with_threshold(X=frame, y=y, groups="customer")
    assert by_name.estimate_ == model.with_threshold(X=new, y=y, groups=whole.customer).estimate_
    refitted = model.refit(frame, y, groups="customer")
    assert list(refitted.feature_names_in_) == list(model.feature_names_in_)
    with pytest.raises(InputError, match="unseen at fit time:\n- other"):
        model.predict(new.assign(other=1))
