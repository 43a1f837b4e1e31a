"""Comparisons and their tables."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier

from fbeta import plots
from fbeta.errors import InputError
from fbeta.solvers import SMO
from fbeta.sweep import compare, read_results, summarise, sweep
from support import DIABETES, blobs, result_rows, ring

pytestmark = pytest.mark.usefixtures("jobs_in_a_thread")
SETS = {"a": blobs(60)}


def write(path, seed=0):
    Path(path).parent.mkdir(exist_ok=True)
    np.savetxt(path, np.column_stack(blobs(60, seed=seed)), delimiter=",")


def test_an_example_worked_by_hand():
    scores = [[[0.5, 0.6], [0.5, 0.7], [0.5, 0.8]], [[0.4, 0.4]] * 3, [[0.9, 0.8]] * 3]
    found = compare(result_rows(scores))
    # The differences 0.1, 0.2 and 0.3 have variance 0.01, and t with 2 degrees is 4.303.
    reach = 4.303 * (0.01 * (1 / 3 + 20 / 80)) ** 0.5
    assert found.differences["b"]["d0"] == pytest.approx((0.2, 0.2 - reach, 0.2 + reach), abs=1e-4)
    assert found.means["b"] == pytest.approx({"d0": 0.7, "d1": 0.4, "d2": 0.8})
    assert (found.wins, found.ranks, found.friedman) == (
        {"b": (1, 1, 1)},
        {"a": 1.5, "b": 1.5},
        None,
    )
    assert found.overall["b"].mean == pytest.approx(0.1 / 3) and not found.notes


def test_the_tests_are_scipys_and_less_time_is_better():
    scores = np.random.default_rng(0).normal([1, 1.2, 1.03], 0.1, (9, 2, 3))
    found, means = (
        compare(result_rows(scores, measure="seconds"), measure="seconds"),
        scores.mean(axis=1),
    )
    p = [stats.wilcoxon(means[:, k], means[:, 0]).pvalue for k in (1, 2)]
    assert list(found.wilcoxon.values()) == pytest.approx(p) and 2 * p[0] < p[1]
    assert list(found.holm.values()) == pytest.approx([2 * p[0], p[1]])
    assert found.friedman == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    assert found.ranks["a"] < found.ranks["c"] < found.ranks["b"] and found.wins["b"] == (0, 0, 9)


def test_other_settings_are_paired_and_failures_are_reported():
    rows = result_rows(np.arange(12).reshape(2, 3, 2))
    rows += [row | {"beta": 2.0, "test_fbeta": row["test_fbeta"] + 50} for row in rows]
    rows[1] |= {"error": "no", "test_fbeta": None}
    found = compare(rows[:-2] + rows[-1:], baseline="b")
    assert found.overall["a"] == pytest.approx((-1, -1, -1))
    for format in ("text", "markdown", "latex", "csv"):
        assert "1 job(s) failed for 'b'" in found.table(
            format
        ) and "1 job(s) missing for 'a'" in found.table(format)
    with pytest.raises(InputError, match="baseline"):
        compare(rows, baseline="z")


def test_repeats_of_a_fixed_split_give_no_interval():
    found = compare(
        [row | {"split": "test"} for row in result_rows(np.tile([0.5, 0.6], (1, 3, 1)))]
    )
    assert np.isnan(found.differences["b"]["d0"].low) and "fixed split" in found.notes[0]


def test_names_stay_text():
    found = compare(result_rows(np.ones((2, 2, 2)), ["=a|b", r"50%_\x&"]))
    assert r"| =a\|b | 50%\_\\x\& |" in found.table("markdown")
    assert r"& =a\textbar{}b & 50\%\_\textbackslash{}x\& \\" in found.table("latex")
    cells = list(csv.reader(io.StringIO(found.table("csv"))))
    assert cells[0][1] == "'=a|b" and len(set(map(len, cells))) == 1


def test_the_commands(cli):
    lines = DIABETES.read_text().splitlines(True)
    Path("a").write_text("".join(lines[:150]))
    Path("b").write_text("".join(lines[:1] + lines[150:]))
    cli("sweep", "a", "--test", "b", "--kernel", "rbf", "linear", "-o", "r")
    expected = json.loads(cli("train", "a", "--kernel", "rbf", "--test", "b", "--json")[0])["test"][
        "fbeta"
    ]
    cells = list(
        csv.reader(
            io.StringIO(
                cli("compare", "r", "--by", "kernel", "--format", "csv", "--plot", "p.png")[0]
            )
        )
    )
    assert float(cells[1][cells[0].index("rbf")]) == pytest.approx(expected)
    found = json.loads(cli("solvers", "a", "--rows", 50, "--json")[0])
    assert len(found) == 20 and all(row["residual"] < 1e-6 for row in found)
    assert np.ptp([row["objective"] for row in found[:10]]) < 1e-6
    np.savetxt("c", np.column_stack(blobs(1100)), delimiter=",")
    assert cli("solvers", "c", "--solver", "slsqp")[0].count("takes at most 1,000 rows") == 2


def test_a_solver_that_gives_up_does_not_win():
    methods = {"hasty": {"solver": SMO(max_iter=5)}, "smo": {"solver": "smo"}}
    grid = {"C": [10], "sigma": [1], "threshold": [0]}
    rows = sweep({"ring": ring(200)}, methods=methods, grid=grid, repeats=2)
    assert all(row["iterations"] > 0 for row in rows)
    axes = plots.performance_profile(rows, plots.panels(1)[0], by="method", measure="iterations")
    assert [line.get_ydata().max() for line in axes.lines] == [0, 1]
    none_solved = compare(rows, measure="seconds")
    assert none_solved.means["hasty"]["ring"] == pytest.approx(
        np.mean([r["seconds"] for r in rows[::2]])
    )
    assert re.search("2 job.s. unsolved for 'hasty'.*are shown.*Tighten", none_solved.notes[0])
    rows[0]["warnings"] = ""
    one_solved = compare(rows, measure="seconds")
    assert one_solved.means["hasty"]["ring"] == rows[0]["seconds"]
    assert re.search("1 job.s. unsolved for 'hasty'.*left out.*Tighten", one_solved.notes[0])


@pytest.mark.parametrize("methods", [4, 9])
def test_any_number_of_methods_makes_one_latex_table(methods):
    scores = np.random.default_rng(0).random((2, 2, methods))
    assert compare(result_rows(scores, "abcdefghi")).table("latex").count(r"\begin{tabular}") == 1


def test_a_job_is_degenerate_by_its_counts_whatever_it_warned_of():
    always = {
        "no": lambda **_: DummyClassifier(),
        "yes": lambda **_: DummyClassifier(strategy="constant", constant=1),
    }
    rows = sweep({"a": blobs(100, gap=4)}, methods={**always, "svm": {}})
    assert not any(row["warnings"] for row in rows)
    rows[-1]["warnings"] = "the model is degenerate"
    assert compare(rows).degenerate == {"no": (1, 1), "yes": (1, 1), "svm": (0, 1)}


def test_a_job_says_that_it_ended_on_a_bound():
    grid = {"beta": 4, "criterion": "fbeta_bound", "threshold": 0}
    (row,) = sweep({"a": blobs(100, gap=0.5)}, grid=grid)
    assert row["selected_C"] == pytest.approx(np.exp(9)) and "C at its upper" in row["stop_reason"]


def test_ties_do_not_make_few_wins_significant_and_a_small_p_shows():
    scores = np.full((14, 1, 2), 0.5)
    scores[:5, 0, 1] += [0.01, 0.02, 0.03, 0.04, 0.05]
    assert compare(result_rows(scores)).wilcoxon == {"b": pytest.approx(2 / 2**5)}
    scores[:, 0, 1] = np.linspace(0.6, 0.7, 14)
    assert f"{2 / 2**14:.3g}" in compare(result_rows(scores)).table()
    assert "under 7 data sets" in compare(result_rows(np.arange(18).reshape(6, 1, 3) / 20)).table()


def test_times_are_compared_by_their_ratios_and_latex_is_a_float():
    found = compare(
        result_rows([[[1, 2]] * 2, [[1000, 8000]] * 2], measure="seconds"), measure="seconds"
    )
    assert found.ratios["b"]["d1"].mean == pytest.approx(8)
    assert found.overall_ratios["b"].mean == pytest.approx(4) and "b over a" in found.table()
    lines = found.table("latex").splitlines()
    assert (lines[0], lines[-1]) == (r"\begin{table}", r"\end{table}")
    assert r"d1 & \textbf{1,000}{\scriptsize\,$\pm$0} & 8,000{\scriptsize\,$\pm$0} \\" in lines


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


def test_the_latex_table_is_fit_for_a_paper(cli):
    for seed, name in enumerate(("data/first.csv", "data/second_set.csv")):
        write(name, seed)
    flags = ["--beta", 0.1, 2, "--C", 1e-4, 1, "--sigma", 2, "--threshold", 0, "--repeats", 2]
    cli("sweep", "data/first.csv", "data/second_set.csv", *flags, "-o", "r")
    table, rows = cli("compare", "r", "--by", "C", "--format", "latex")[0], read_results("r")
    assert "\nfirst & " in table and "\nsecond\\_set & " in table and table.count("\\pm") == 5
    counts = [entry["degenerate"] for entry in summarise(rows, ["C"])]
    assert counts[0] > counts[1] and "degenerate fits & {} of 8 & {} of 8".format(*counts) in table
    assert "Averaged over beta 0.1, 2." in table


def test_the_solvers_timings_are_repeated(cli):
    write("a.csv")
    for row in json.loads(cli("solvers", "a.csv", "--solver", "smo", "--repeats", 3, "--json")[0]):
        assert row["runs"] == 3 and row["fastest"] < row["seconds"] < row["slowest"]
