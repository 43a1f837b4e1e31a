"""Sweeps by any setting, and what makes two jobs the same."""

import csv
import io
import json
import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fbeta import plots
from fbeta.errors import DataNotice, InputError
from fbeta.selection import BFGS, select
from fbeta.selection.criteria import CRITERIA
from fbeta.sweep import compare, read_results, summarise, sweep
from support import blobs

X, Y = blobs(60)
SETS = {"a": (X, Y)}


def write(path, seed=0):
    Path(path).parent.mkdir(exist_ok=True)
    np.savetxt(path, np.column_stack(blobs(60, seed=seed)), delimiter=",")


def test_any_swept_setting_is_compared_summarised_and_drawn():
    grid = {"reuse_solutions": [True, False], "optimizer.epsilon": [1e-2, 1e-4], "solver": "smo"}
    rows = sweep(SETS, grid=grid, repeats=2)
    cold = [row["iterations"] for row in rows if '"False"' in row["other"]]
    found = compare(rows, "reuse_solutions", "iterations", baseline=False)
    assert found.means["False"]["a"] == pytest.approx(np.mean(cold))
    assert found.ratios["True"]["a"].mean < 1
    assert found.notes == ["Averaged over optimizer.epsilon 0.01, 0.0001."]
    by_epsilon = summarise(rows, ["optimizer.epsilon"], ["evaluations"])
    assert by_epsilon[0]["evaluations"] < by_epsilon[1]["evaluations"]
    first, second = plots.panels(2)
    plots.measure_by_setting(rows, first, setting="optimizer.epsilon", measure="evaluations")
    assert first.lines[0].get_xdata().tolist() == [1e-4, 1e-2]
    assert len(plots.performance_profile(rows, second, by="reuse_solutions").lines) == 2
    with pytest.raises(InputError, match="no column 'reuse'"):
        summarise(rows, ["reuse"])


def test_the_command_runs_the_papers_algorithm_as_written(cli):
    write("a.csv")
    flags = "--beta 2 --criterion fbeta_bound --start 1 1 --epsilon 1e-3 --threshold 0 --scale none"
    sets = ["--set", "duplicates=keep", "--set", "plan=exact"]
    cli("sweep", "a.csv", "--test", "a.csv", *flags.split(), *sets, "-o", "r")
    best, (row,) = select(X, Y, beta=2, optimizer=BFGS(epsilon=1e-3)).best, read_results("r")
    assert (row["selected_C"], row["selected_sigma"]) == pytest.approx((best.C, best.sigma), 1e-3)


def test_set_where_and_per(cli):
    write("a.csv")
    flags = ["--set", "reuse_solutions=true,False", "--set", "start.C=0.5, 2", "--repeats", 2]
    out = cli("sweep", "a.csv", *flags, "--solver", "smo", "newton", "-o", "r")[0]
    assert out.split()[:7] == [
        "data",
        "solver",
        "reuse_solutions",
        "start.C",
        "jobs",
        "failed",
        "degenerate",
    ]
    flags = ["--by", "reuse_solutions", "--per", "solver", "--measure", "iterations"]
    out = cli("compare", "r", *flags, "--where", "start.C=2", "--format", "csv")[0]
    line = list(csv.DictReader(io.StringIO(out)))[1]
    own = [
        row["iterations"]
        for row in read_results("r")
        if (row["solver"], json.loads(row["other"]))
        == ("newton", {"reuse_solutions": "False", "start.C": "2"})
    ]
    assert line["iterations"] == "a.csv, solver newton" and len(own) == 2
    found = float(line["False"]), float(line["False, standard error"])
    assert found == pytest.approx((np.mean(own), np.ptp(own) / 2))
    assert "'0.5', '2'" in cli("compare", "r", "--where", "start.C=3", status=2)[1]
    for bad, cause in (
        ("reuse", "NAME=VALUE"),
        ("reuse=1", "'reuse'"),
        ("solver.x=1", "no setting"),
    ):
        assert cause in cli("sweep", "a.csv", "--set", bad, "-o", "r", status=2)[1]
    assert "twice" in cli("sweep", "a.csv", "--C", 1, "--set", "C=2", "-o", "r", status=2)[1]


OWN = """
from dataclasses import dataclass, field
import numpy as np
from fbeta.selection import Loss, register_criterion

TARGET = 1.0

def distance(C):
    return sum(abs(np.log(C / TARGET)) for _ in range(1))

@dataclass(frozen=True)
class Near:
    factor: float = field(default=1.0, repr=False)
    has_gradient = False

    def __call__(self, fit):
        return Loss(distance(fit.C * self.factor))

register_criterion("near", Near(1.0))
"""


@pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        ("Near(1.0)", "Near(20.0)"),
        ("fit.C *", "fit.C * 20 *"),
        ("(C /", "(20 * C /"),
        ("TARGET = 1.0", "TARGET = 0.05"),
    ],
    ids=["a field", "its code", "a helper", "a constant"],
)
def test_an_edited_criterion_makes_new_jobs(edit, by_name, tmp_path):
    def run(source, name):
        (tmp_path / name).write_text(source)
        runpy.run_path(str(tmp_path / name))
        try:
            grid = {"criterion": ["near" if by_name else CRITERIA.get("near")], "sigma": 2}
            with ThreadPoolExecutor(1) as pool:
                return sweep(SETS, tmp_path / "r", grid=grid, executor=pool)[0]
        finally:
            del CRITERIA.entries["near"]

    first = run(OWN, "a.py")
    assert run(OWN, "b.py") == first
    assert run(OWN.replace(*edit), "c.py")["selected_C"] < first["selected_C"] / 5
    assert len(compare(read_results(tmp_path / "r"), "criterion").means) == 2


def test_an_edited_helper_of_a_method_makes_new_jobs(tmp_path):
    source = "from fbeta import FBetaSVC\ndef size(): return {}\n"
    source += "def make(random_state): return FBetaSVC(C=size())\n"
    for C in (1, 2):
        (tmp_path / f"m{C}.py").write_text(source.format(C))
        methods = {"m": runpy.run_path(str(tmp_path / f"m{C}.py"))["make"]}
        assert sweep(SETS, tmp_path / "r", methods=methods)[0]["selected_C"] == C


def test_one_file_under_two_paths_is_one_data_set(cli):
    write("a.csv")
    os.link("a.csv", "link.csv")
    with pytest.warns(DataNotice, match="same data"):
        first = sweep(["a.csv", "link.csv"], "r", grid={"C": [1, 9]}, repeats=2)
    again = sweep([whole := os.path.abspath("a.csv")], "r", grid={"C": [1, 9]}, repeats=3)
    assert len(first) == 4 and {row["data"] for row in again} == {whole}
    assert len(rows := read_results("r")) == 6
    rows += [row | {"data": "link.csv"} for row in rows]
    found = compare(rows, "C")
    assert list(found.means["1"]) == ["a.csv"] and np.isnan(found.overall["9"].low)
    assert [entry["jobs"] for entry in summarise(rows, ["data", "C"])] == [3, 3]


def test_the_latex_table_is_fit_for_a_paper(cli):
    for seed, name in enumerate(("data/first.csv", "data/second_set.csv")):
        write(name, seed)
    flags = ["--beta", 0.1, 2, "--C", 1e-4, 1, "--sigma", 2, "--threshold", 0, "--repeats", 2]
    cli("sweep", "data/first.csv", "data/second_set.csv", *flags, "-o", "r")
    table, rows = cli("compare", "r", "--by", "C", "--format", "latex")[0], read_results("r")
    assert "\nfirst & " in table and "\nsecond\\_set & " in table and table.count("\\pm") == 5
    counts = [
        sum("degenerate" in r["warnings"] for r in rows if r["C"] == C) for C in ("0.0001", "1")
    ]
    assert counts[0] > counts[1] and "degenerate fits & {} of 8 & {} of 8".format(*counts) in table
    assert "Averaged over beta 0.1, 2." in table


def test_the_title_of_the_ranks_fits_its_picture():
    rows = sweep(SETS, grid={"reuse_solutions": [True, False]})
    ax = plots.panels(1)[0]
    plots.critical_difference(rows, ax, by="reuse_solutions", measure="test_average_precision")
    ax.figure.draw_without_rendering()
    title, picture = ax.title.get_window_extent(), ax.figure.bbox
    assert picture.x0 <= title.x0 and title.x1 <= picture.x1 and title.y1 <= picture.y1


def test_the_solvers_timings_are_repeated(cli):
    write("a.csv")
    for row in json.loads(cli("solvers", "a.csv", "--solver", "smo", "--repeats", 3, "--json")[0]):
        assert row["runs"] == 3 and row["fastest"] < row["seconds"] < row["slowest"]
