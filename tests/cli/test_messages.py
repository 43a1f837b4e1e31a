import errno
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fbeta.io.output import write_columns
from support import DIABETES, blobs

X, Y = blobs(60, 2, gap=5)


def csv(name, yes, no):
    rows = (f"{a:.3f},{b:.3f},{yes if c > 0 else no}\n" for (a, b), c in zip(X, Y, strict=True))
    Path(name).write_text("a,b,label\n" + "".join(rows))
    return name


@pytest.mark.parametrize("last", [np.arange(120) % 18, np.arange(120) < 5])
def test_a_doubtful_guess_of_the_label_names_the_flag(cli, last):
    A, y = blobs(120, 2)
    np.savetxt("a", np.c_[A, y, last], "%g", ",", header="a,b,ill,visits", comments="")
    assert "guessed that the label is column 'visits'" in (err := cli("train", "a")[1])
    assert "--label" in err and "guessed" not in cli("train", "a", "--label", "ill")[1]


@pytest.mark.parametrize("flags", [(), ("--label", "topics")])
def test_joined_labels_bring_a_notice_whether_or_not_their_column_is_named(cli, flags):
    rows = zip(blobs(120, 2)[0].tolist(), ["oil", "gas", "oil;gas"] * 40, strict=True)
    np.savetxt("a", [[*x, y] for x, y in rows], "%s", ",", header="a,b,topics", comments="")
    assert "'oil;gas' is taken as one class" in cli("train", "a", *flags)[1]


def test_evaluate_without_labels_points_to_predict(cli):
    cli("train", csv("a", 1, 0), "-o", "m")
    Path("b").write_text("a,b\n1,2\n")
    assert "predict" in cli("evaluate", "m", "b", status=2)[1]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--seed -1", "--seed must"),
        ("--jobs 0", "--jobs must"),
        ("--beta 0", "--beta must"),
        ("--optimizer gradient --learning-rate -1", "--learning-rate must"),
        ("--kernel learned --sigma 1", "use --kernel rbf"),
        ("--loss hinge --plan low_rank", "use --plan subsample"),
    ],
)
def test_errors_name_the_flag(cli, flags, named):
    assert named in cli("train", csv("a", 1, 0), *flags.split(), status=2)[1]


def test_a_failed_write_names_its_file(cli, tmp_path):
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-B", "-m", "fbeta", "train", DIABETES, "-o", tmp_path / "m"]
    cli("train", DIABETES, "-o", tmp_path / "m")  # So that the child has nothing to compile.
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    assert done.returncode == 2 and f"{tmp_path / 'm'}: File too large" in done.stderr


def test_an_invalid_argument_is_not_taken_for_a_closed_pipe(cli, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("fbeta.cli.train.run_train", refuse)
    assert "Invalid argument" in cli("train", DIABETES, status=2)[1]


def test_a_control_character_in_a_label_leaves_a_valid_picture(cli):
    cli("train", csv("a", "x\x02y", "z"), "--plot", "p.svg")
    assert ElementTree.parse("p.svg").getroot().tag.endswith("svg")


pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


def test_a_terminal_gets_no_escape(monkeypatch):
    written = []
    terminal = type(
        "Terminal", (), {"isatty": lambda _: True, "write": lambda _, b: written.append(b)}
    )
    monkeypatch.setattr("sys.stdout", type("Out", (), {"buffer": terminal()}))
    write_columns(None, {}, {"reason": np.array(["a\x1b[2J"], object)}, {})
    assert b"".join(written) == b"reason\na\\x1b[2J\n"


def test_the_search_is_shown_only_to_those_who_ask(cli):
    assert "evaluations of span" not in cli("train", DIABETES, "-o", "m")[0]
    assert "evaluations of span" in cli("inspect", "m", "--verbose")[0]
    assert "sigma = " in cli("train", DIABETES, "--solver", "smo")[0]


def test_evaluate_knows_its_training_rows(cli):
    header, *rows = DIABETES.read_text().splitlines(keepends=True)
    for name, own in {"old.csv": rows[:400], "new.csv": rows[400:]}.items():
        Path(name).write_text("".join([header, *own]))
        cli("train", name, "-o", name[:3])
    said = cli("evaluate", "old", "new.csv", "--against", "new")[1]
    assert "new was trained on about" in said and "old was" not in said
