"""No command costs its user a file."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.errors import InputError
from support import DATA, DIABETES, blobs


def files():
    return {
        path: path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


@pytest.fixture
def work(cli):
    lines = DIABETES.read_text().splitlines(keepends=True)
    Path("parts").mkdir()
    for k, name in enumerate(["a.csv", "b.csv", "parts/jan.csv", "parts/feb.csv"]):
        Path(name).write_text("".join([lines[0], *lines[1 + 60 * k : 61 + 60 * k]]))
    Path("bad.csv").write_text(lines[0] + "1,2\n")
    Path("script.py").write_text("PARTS = []\n")
    shutil.copy(DATA / "2.1.0" / "results.csv", "results.csv")
    cli("train", "a.csv", "-o", "m.fbeta", "--left-out", "doubts.csv")
    return cli


@pytest.mark.parametrize(
    "command",
    [
        "predict m.fbeta parts -o parts/jan.csv",
        "train parts -o parts/jan.csv",
        "train parts --left-out parts/jan.csv",
        "train -o a.csv b.csv parts/jan.csv",
        "train a.csv -o results.csv",
        "train a.csv --import script.py -o script.py",
        "train a.csv --left-out m.fbeta",
        "predict m.fbeta a.csv -o b.csv",
        "export m.fbeta -o a.csv",
        "threshold m.fbeta --recall 0.5 -o doubts.csv",
    ],
)
def test_an_output_replaces_neither_an_input_nor_a_file_of_another_kind(command, work):
    before = files()
    _, err = work(*command.split(), status=2)
    assert "another file" in err and files() == before


def test_predictions_that_are_read_again_are_not_replaced_by_any_name(work):
    carried = DIABETES.read_text().partition("\n")[0]
    Path("out").mkdir()
    work("predict", "m.fbeta", "a.csv", "--carry", carried, "-o", "out/p.csv")
    os.link("out/p.csv", "same.csv")
    for output in ("out/p.csv", "same.csv"):
        assert "already used" in work("predict", "m.fbeta", "out", "-o", output, status=2)[1]


@pytest.mark.parametrize(
    "command",
    [
        "train b.csv -o m.fbeta --left-out doubts.csv --carry age",
        "predict m.fbeta a.csv --reasons 2 --carry age -o p.csv",
        "predict m.fbeta a.csv -o p.parquet",
        "predict m.fbeta a.csv -o p.feather",
        "export m.fbeta -o m.onnx",
        "inspect m.fbeta --report r.svg",
    ],
)
def test_a_command_can_be_run_again(command, work):
    work(*command.split())
    Path(command.split()[-1]).touch()
    before = set(files())
    work(*command.split())
    assert set(files()) == before


def test_python_keeps_the_same_rule(tmp_path):
    model = FBetaSVC().fit(*blobs())
    shutil.copy(DIABETES, path := tmp_path / "train.csv")
    for write in (model.save, model.export):
        with pytest.raises(InputError, match="exists, and is not"):
            write(path)
    assert path.read_bytes() == DIABETES.read_bytes()


@pytest.mark.parametrize("seed", range(12))
def test_a_command_that_fails_changes_no_file(seed, work, monkeypatch):
    rng = np.random.default_rng(seed)
    Path("r.png").write_bytes(b"\x89PNG old")
    shutil.copy("m.fbeta", "n.fbeta")
    outputs = ["-o", "n.fbeta", "--report", "r.png"]
    if seed % 3:
        command = ["train", "b.csv", *outputs, "--left-out", rng.choice(["doubts.csv", "new.csv"])]
    else:
        command = ["threshold", "m.fbeta", "--recall", "0.5", *outputs]
    if seed % 3 == 1:
        command += [["--test", "bad.csv"], ["--by", "nothing"], ["--left-out", "d.xlsx"]][
            seed // 3 % 3
        ]
    else:  # The disk is full at one of the files.
        room = iter(range(rng.integers(2 + bool(seed % 3))))

        def sync(_):
            if next(room, None) is None:
                raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "fsync", sync)
    before = files()
    work(*command, status=2)
    assert files() == before


def test_a_carried_carriage_return_stays_in_its_cell(work):
    notes = ["plain", "two\rlines", "plain"]
    pd.read_csv("a.csv")[:3].assign(note=notes).to_parquet("new.parquet")
    work("predict", "m.fbeta", "new.parquet", "--carry", "note", "-o", "p.csv")
    with open("p.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["note", *notes]
