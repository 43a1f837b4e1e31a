import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fbeta import FBetaSVC, load
from support import DIABETES, blobs, ring

X, Y = blobs(120, 2, gap=3)
TABLE = pd.DataFrame(
    {
        "a": X[:, 0],
        "town": np.array(["p", "q", "r"])[np.arange(120) % 3],
        "b": X[:, 1],
        "y": np.where(Y > 0, "+1", "-1"),
    }
)
COMMAND = [sys.executable, "-m", "fbeta"]


def write(name, table=TABLE, **options):
    table.to_csv(name, **{"index": False, **options})
    return name


def parsed(text):
    return pd.read_csv(io.StringIO(text), dtype={"prediction": str}, keep_default_na=False)


def test_the_main_job(cli):
    out, err = cli("train", DIABETES, "--beta", 2, "--holdout", 0.25)
    assert all(
        word in out
        for word in (
            "768 rows",
            "'positive' (268",
            "learned kernel",
            "F2",
            "held out (192",
            "accept all",
        )
    )
    record = json.loads(cli("train", DIABETES, "--beta", 2, "--json", "-o", "m")[0])
    frame = pd.read_csv(DIABETES)
    model = FBetaSVC(2).fit(frame.iloc[:, :8], frame["diabetes"])
    assert [record[k] for k in ("rows", "features", "positives", "positive_label")] == [
        768,
        8,
        268,
        "positive",
    ]
    assert (record["C"], record["sigma"], record["threshold"]) == pytest.approx(
        (model.C_, model.sigma_, model.threshold_)
    )
    assert record["estimate"]["specificity"] == model.estimate_.specificity
    assert not err
    assert np.array_equal(load("m").predict(frame.iloc[:, :8]), model.predict(frame.iloc[:, :8]))


def test_predict_evaluate_and_inspect_agree(cli):
    trained = json.loads(
        cli("train", write("t.csv"), "-o", "m", "--test", "t.csv", "--json", "--probability")[0]
    )
    found = parsed(cli("predict", "m", "t.csv")[0])
    assert list(found) == ["prediction", "score", "probability"]
    assert list(found["prediction"]) == list(np.where(found["score"] > 0, "+1", "-1"))
    f1 = metrics.f1_score(TABLE["y"], found["prediction"], pos_label="+1")
    assert json.loads(cli("evaluate", "m", "t.csv", "--json")[0])["fbeta"] == pytest.approx(f1)
    assert (
        trained["test"]["fbeta"]
        == pytest.approx(f1)
        == pytest.approx(load("m").score(TABLE.iloc[:, :3], Y))
    )
    assert json.loads(cli("inspect", "m", "--json")[0])["C"] == trained["C"]
    assert "categories: 'town'" in cli("inspect", "m")[0]


@pytest.mark.parametrize("header", [True, False])
def test_new_files_are_matched_by_name_or_by_place(cli, header):
    first = TABLE[["y", "a", "town", "b"]]
    cli("train", write("t.csv", first, header=header), "--label", 1, "-o", "m")
    expected = cli("predict", "m", "t.csv")[0]
    for table, own_header in [
        (first, False),
        (first.iloc[:, 1:], False),
        (first.iloc[:, 1:], True),
    ]:
        assert cli("predict", "m", write("n.csv", table, header=own_header))[0] == expected
        assert (
            cli("predict", "m", write("n.csv", table[:1], header=own_header))[0].split()
            == expected.split()[:2]
        )
    if header:
        shuffled = TABLE[["b", "town", "a"]].rename(columns=str.upper).assign(extra=1)
        assert cli("predict", "m", write("n.csv", shuffled))[0] == expected
        assert "'b'" in cli("predict", "m", write("n.csv", TABLE[["a", "town"]]), status=2)[1]


def test_a_model_from_python_arrays_works_on_the_command_line(cli):
    model = FBetaSVC().fit(X, Y > 0)
    model.save("m")
    write("t.csv", TABLE[["a", "b"]].assign(y=np.where(Y > 0, "TRUE", "FALSE")))
    assert json.loads(cli("evaluate", "m", "t.csv", "--json")[0])["fbeta"] == model.score(X, Y > 0)
    assert list(parsed(cli("predict", "m", "t.csv")[0])["prediction"]) == list(
        map(str, model.predict(X))
    )


def test_notices_of_gaps_ids_and_unseen_categories(cli):
    gappy = TABLE.assign(who=[f"n{k}" for k in range(120)], a=TABLE["a"].mask(TABLE.index < 4))
    err = cli(
        "train", write("t.csv", gappy, index=True), "--label", "y", "--kernel", "rbf", "-o", "m"
    )[1]
    assert all(text in err for text in ("filled 4 missing", "'who' looks like ids", "'Unnamed: 0'"))
    assert "unseen" in cli("predict", "m", write("n.csv", TABLE.assign(town="z")))[1]


def test_formulas_stay_text(cli):
    table = TABLE.assign(id=["=1+1", "007", "@x", "-5"] * 30, y=np.where(Y > 0, "=cmd()", "-ok"))
    cli("train", write("t.csv", table), "--label", "y", "--ignore", "id", "-o", "m")
    cli("predict", "m", "t.csv", "--carry", "id", "-o", "out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows[:4]] == ["'=1+1", "007", "'@x", "-5"]
    assert {row["prediction"] for row in rows} == {"'=cmd()", "'-ok"}


def test_classes_one_against_the_rest_and_several_labels(cli):
    table = TABLE.assign(y=np.array(["lo", "mid", "hi"])[np.digitize(X[:, 0], [0, 1])])
    cli("train", write("t.csv", table), "-o", "m", "--holdout", 0.2)
    assert (parsed(cli("predict", "m", "t.csv")[0])["prediction"] == table["y"]).mean() > 0.9
    assert "mid" in cli("evaluate", "m", "t.csv")[0]
    cli("train", "t.csv", "--positive", "MID", "-o", "m")
    assert set(parsed(cli("predict", "m", "t.csv")[0])["prediction"]) == {"mid", "not mid"}
    write("t.csv", TABLE.drop(columns="y").assign(u=X[:, 0] > 0, v=(X[:, 1] > 0) * 1))
    cli("train", "t.csv", "--label", "u,v", "-o", "m", "--holdout", 0.2)
    assert set(parsed(cli("predict", "m", "t.csv")[0])["prediction"]) == {"", "u", "v", "u;v"}
    assert json.loads(cli("evaluate", "m", "t.csv", "--label", "v,u", "--json")[0])["fbeta"] > 0.9


def test_groups_and_the_papers_flags(cli):
    groups = np.arange(120) // 4
    write("t.csv", TABLE.drop(columns="town").assign(g=groups))
    flags = "--group g --criterion radius_margin --optimizer gradient"
    flags += " --learning-rate 1 --epsilon 0.5 --start 2 3"
    cli("train", "t.csv", *flags.split(), "--scale", "none", "-o", "m")
    model = load("m")
    assert (model.optimizer.learning_rate, model.optimizer.epsilon, model.n_features_in_) == (
        1,
        0.5,
        2,
    )
    assert (
        model.selection_.points[0].sigma == pytest.approx(3)
        and 1 / 4 < model.estimate_.evidence < 1
    )


def test_estimate_and_solvers(cli):
    found = json.loads(cli("estimate", write("t.csv"), "--json")[0])["estimates"]
    assert len(found) == 12 and found["span"]["fbeta"] == pytest.approx(
        found["loo"]["fbeta"], abs=0.03
    )
    assert "confidence 95%" in cli("estimate", "t.csv", "--method", "vc")[0]
    assert [line.split()[0] for line in cli("solvers")[0].splitlines()] == [
        "auto",
        "smo",
        "newton",
        "osqp",
        "slsqp",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing.csv", "missing.csv"),
        ("train t.csv -o .", "is a folder"),
        ("train t.csv --beta 0", "beta"),
        ("train t.csv --beta two", "--beta"),
        ("train t.csv --label a", "--label"),
        ("train t.csv --positive maybe", "'maybe'"),
        ("train t.csv --holdout 2", "--holdout"),
        ("train t.csv --degree 2", "--degree"),
        ("train t.csv -o t.csv", "another file"),
        ("train t.csv -o nowhere/m", "folder"),
        ("train t.csv --plot p.doc", "png"),
        ("predict t.csv t.csv", "not an fbeta model"),
    ],
)
def test_bad_input_is_one_line(cli, arguments, cause):
    write("t.csv")
    out, err = cli(*arguments.split(), status=2)
    assert not out and err.count("\n") == 1 and cause in err


def test_plot(cli):
    A, y = ring(100)
    cli(
        "train",
        write("t.csv", pd.DataFrame({"$a": A[:, 0], "b$^$": A[:, 1], "y": y})),
        "--plot",
        "p.png",
    )
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_standard_input_and_a_closed_pipe(tmp_path):
    done = subprocess.run(
        [*COMMAND, "train", "-", "-o", tmp_path / "m"],
        input=DIABETES.read_bytes(),
        capture_output=True,
    )
    assert b"standard input" in done.stdout
    header, rows = DIABETES.read_text().split("\n", 1)
    (tmp_path / "big.csv").write_text(header + "\n" + rows * 30)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "m", "big.csv"], cwd=tmp_path, **pipes) as child:
        assert child.stdout.readline() == b"prediction,score\n"
        child.stdout.close()
        assert not [line for line in child.stderr if b"compiling" not in line]
    assert child.returncode == 141
    # Short output meets the closed pipe only when it is flushed.
    with subprocess.Popen([*COMMAND, "inspect", "m"], cwd=tmp_path, **pipes) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_the_interval_of_held_out_rows_allows_for_their_groups(cli):
    A, y = blobs(150, 2, gap=1.5)
    noise = np.random.default_rng(0).normal(size=(1200, 2)) / 10
    table = pd.DataFrame(A.repeat(8, axis=0) + noise, columns=["a", "b"])
    write("visits.csv", table.assign(patient=np.arange(1200) // 8, label=y.repeat(8)))
    out, _ = cli("train", "visits.csv", "--group", "patient", "--holdout", 0.5, "--json")
    found = json.loads(out)
    assert np.ptp(found["test"]["interval"]) > 0.6 * np.ptp(found["estimate"]["interval"])


def test_few_groups_in_time_are_called_groups(cli):
    A, y = blobs(200, 2)
    table = pd.DataFrame({"a": A[:, 0], "day": np.arange(200) // 2, "site": [*"pq"] * 100, "y": y})
    _, err = cli("train", write("sites.csv", table), "--group", "site", "--time", "day")
    assert "only 2 positive groups" in err
