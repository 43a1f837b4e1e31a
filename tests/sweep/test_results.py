"""The results file: its versions, its lock, and damage."""

import csv
import errno
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from fbeta.errors import FBetaWarning, InputError
from fbeta.sweep import read_results, summarise, sweep
from fbeta.sweep.results import Results
from support import (
    DATA,
    DIABETES,
    blobs,
)

pytestmark = pytest.mark.usefixtures("jobs_in_a_thread")
SETS = {"a": blobs(100)}


def test_a_file_in_use_or_of_another_kind_is_left_alone(tmp_path):
    path = tmp_path / "r.csv"
    with ExitStack() as stack:
        Results(path, stack)
        with pytest.raises(InputError, match="another sweep"):
            sweep(SETS, path)
    newer = (DATA / "results-v1.csv").read_text().replace("\n1,", "\n3,")
    for content, cause in (
        ("a,b\n1,2", "not the results"),
        ("notes", "not the results"),
        (newer, "newer"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            sweep(SETS, path)
        assert path.read_text() == content


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    rows = sweep({"blobs": blobs()}, tmp_path / "r.csv")
    assert read_results(tmp_path / "r.csv") == rows and not rows[0]["error"]


def test_version_1_results_open_and_count_as_done(cli):
    Path("diabetes.csv").write_bytes(DIABETES.read_bytes())
    Path("r.csv").write_bytes(stored := (DATA / "results-v1.csv").read_bytes())
    expected = json.loads((DATA / "expected-v1.json").read_text())["results"]
    assert [row["test_fbeta"] for row in read_results("r.csv")] == expected
    cli("sweep", "diabetes.csv", "--beta", 1, 2, "-o", "r.csv")
    assert Path("r.csv").read_bytes() == stored


def test_a_version_1_file_is_extended_and_the_mix_is_said(tmp_path):
    old = read_results(shutil.copy(DATA / "results-v1.csv", tmp_path / "r"))
    (new,) = sweep({"a": blobs()}, tmp_path / "r")
    assert read_results(tmp_path / "r") == [*old, new] and old[0]["release"] == "1.0.0"
    with pytest.warns(FBetaWarning, match=f"mix the releases 1.0.0, {new['release']}"):
        summarise([*old, new], ["data"])


@pytest.mark.parametrize(("column", "cell"), [("train_rows", "0"), ("test_fbeta", "nan")])
def test_a_finished_row_without_its_measures_is_named(column, cell, tmp_path):
    header, row = csv.reader((DATA / "2.1.0" / "results.csv").read_text().splitlines()[:2])
    row[header.index(column)] = cell
    with open(path := tmp_path / "results.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, row])
    with pytest.raises(InputError, match="line 2"):
        read_results(path)
