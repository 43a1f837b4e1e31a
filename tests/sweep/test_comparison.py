"""Comparisons, their tables and plots, and what version 2 of the results adds."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from fbeta import FBetaSVC, plots
from fbeta.errors import FBetaWarning, InputError
from fbeta.solvers import SMO
from fbeta.sweep import Dataset, compare, read_results, summarise, sweep
from fbeta.sweep.results import as_row
from support import DATA, DIABETES, blobs, ring


def rows_of(scores, names="abc", measure="test_fbeta"):
    """By data set, seed and method."""
    shared = {"train_rows": 80, "test_rows": 20, "beta": 1, "release": "9"}
    return [
        as_row(shared | {"data": f"d{data}", "seed": seed, "method": names[k], measure: value})
        for (data, seed, k), value in np.ndenumerate(scores)
    ]


def test_an_example_worked_by_hand():
    scores = [[[0.5, 0.6], [0.5, 0.7], [0.5, 0.8]], [[0.4, 0.4]] * 3, [[0.9, 0.8]] * 3]
    found = compare(rows_of(scores))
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
        compare(rows_of(scores, measure="seconds"), measure="seconds"),
        scores.mean(axis=1),
    )
    p = [stats.wilcoxon(means[:, k], means[:, 0]).pvalue for k in (1, 2)]
    assert list(found.wilcoxon.values()) == pytest.approx(p) and 2 * p[0] < p[1]
    assert list(found.holm.values()) == pytest.approx([2 * p[0], p[1]])
    assert found.friedman == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    assert found.ranks["a"] < found.ranks["c"] < found.ranks["b"] and found.wins["b"] == (0, 0, 9)


def test_other_settings_are_paired_and_failures_are_reported():
    rows = rows_of(np.arange(12).reshape(2, 3, 2))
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
    found = compare([row | {"split": "test"} for row in rows_of(np.tile([0.5, 0.6], (1, 3, 1)))])
    assert np.isnan(found.differences["b"]["d0"].low) and "fixed split" in found.notes[0]


def test_names_stay_text():
    found = compare(rows_of(np.ones((2, 2, 2)), ["=a|b", r"50%_\x&"]))
    assert r"| =a\|b | 50%\_\\x\& |" in found.table("markdown")
    assert r"& =a\textbar{}b & 50\%\_\textbackslash{}x\& \\" in found.table("latex")
    cells = list(csv.reader(io.StringIO(found.table("csv"))))
    assert cells[0][1] == "'=a|b" and len(set(map(len, cells))) == 1


def test_a_profile_counts_a_failure_as_never_solved():
    rows = rows_of([[[1, 2], [3, 1], [1, 4], [2, 1]]], measure="seconds")
    rows[-1] |= {"error": "no", "seconds": None}
    a, b = plots.performance_profile(rows, plots.panels(1)[0], by="method").lines
    assert a.get_xydata()[:2].tolist() == [[1, 0.75], [3, 1]]
    assert b.get_ydata().tolist() == [0.25, 0.5, 0.75, 0.75]


def test_the_critical_difference_is_demsars():
    ax = plots.critical_difference(rows_of(np.tile([3, 2, 1], (10, 1, 1))), plots.panels(1)[0])
    assert f"{2.343 * (3 * 4 / 60) ** 0.5:.2f}" in ax.get_title()
    assert [line.get_xdata().round().tolist() for line in ax.lines[3:]] == [[1, 2], [2, 3]]


def test_a_sweeps_plot_suits_what_varies():
    rows = rows_of(np.arange(18).reshape(3, 2, 3))
    titles = [ax.get_title() for ax in plots.sweep_overview(rows).axes]
    assert titles[:3] == ["d0", "d1", "d2"] and "Mean rank" in titles[3]
    by_solver = [
        r | {"method": "", "solver": r["method"], "seconds": 1.0, "iterations": 2} for r in rows
    ]
    assert all("profile" in ax.get_title() for ax in plots.sweep_overview(by_solver).axes)
    by_c = [row | {"method": "", "C": str(10 ** "abc".index(row["method"]))} for row in rows[:6]]
    assert plots.sweep_overview(by_c).axes[0].lines[0].get_xydata().tolist() == [
        [1, 1.5],
        [10, 2.5],
        [100, 3.5],
    ]


def test_the_new_columns_and_a_fixed_test_set():
    (X, y), test = blobs(), blobs(seed=1)
    (row,) = sweep({"a": Dataset(X, y, test=test)}, grid={"widths": "per_feature"})
    model = FBetaSVC(widths="per_feature").fit(X, y)
    assert row["test_average_precision"] == pytest.approx(
        average_precision_score(test[1], model.decision_function(test[0]))
    )
    assert (row["split"], row["train_rows"], row["stop_reason"]) == (
        "test",
        120,
        model.selection_.reason,
    )
    weights = np.array(json.loads(row["selected_other"])["features"])
    assert 0 < row["residual"] < 1e-6 and weights == pytest.approx(
        model.selection_.best.parameters["features"]
    )


def test_a_version_1_file_is_extended_and_the_mix_is_said(tmp_path):
    old = read_results(shutil.copy(DATA / "results-v1.csv", tmp_path / "r"))
    (new,) = sweep({"a": blobs()}, tmp_path / "r")
    assert read_results(tmp_path / "r") == [*old, new] and old[0]["release"] == "1.0.0"
    with pytest.warns(FBetaWarning, match=f"mix the releases 1.0.0, {new['release']}"):
        summarise([*old, new], ["data"])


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


def rows_with(scores, measure="test_fbeta"):
    shared = {"train_rows": 80, "test_rows": 20, "beta": 1}
    return [
        as_row(shared | {"data": f"d{data}", "seed": seed, "method": f"m{k}", measure: value})
        for (data, seed, k), value in np.ndenumerate(scores)
    ]


def test_a_solver_that_gives_up_does_not_win():
    methods = {"hasty": {"solver": SMO(max_iter=5)}, "smo": {"solver": "smo"}}
    grid = {"C": [10], "sigma": [1], "threshold": [0]}
    rows = sweep({"ring": ring(200)}, methods=methods, grid=grid, repeats=2)
    assert all(row["iterations"] > 0 for row in rows)
    axes = plots.performance_profile(rows, plots.panels(1)[0], by="method", measure="iterations")
    assert [line.get_ydata().max() for line in axes.lines] == [0, 1]
    rows[0]["warnings"] = ""
    assert "1 job(s) unsolved for 'hasty'" in compare(rows, measure="seconds").notes[0]


def test_ties_do_not_make_few_wins_significant_and_a_small_p_shows():
    scores = np.full((14, 1, 2), 0.5)
    scores[:5, 0, 1] += [0.01, 0.02, 0.03, 0.04, 0.05]
    assert compare(rows_with(scores)).wilcoxon == {"m1": pytest.approx(2 / 2**5)}
    scores[:, 0, 1] = np.linspace(0.6, 0.7, 14)
    assert f"{2 / 2**14:.3g}" in compare(rows_with(scores)).table()
    assert "under 7 data sets" in compare(rows_with(np.arange(18).reshape(6, 1, 3) / 20)).table()


def test_times_are_compared_by_their_ratios_and_latex_is_a_float():
    found = compare(rows_with([[[1, 2]] * 2, [[1000, 8000]] * 2], "seconds"), measure="seconds")
    assert found.ratios["m1"]["d1"].mean == pytest.approx(8)
    assert found.overall_ratios["m1"].mean == pytest.approx(4) and "m1 over m0" in found.table()
    lines = found.table("latex").splitlines()
    assert (lines[0], lines[-1]) == (r"\begin{table}", r"\end{table}")
    assert r"d1 & \textbf{1,000} $\pm$ 0 & 8,000 $\pm$ 0 \\" in lines


def test_many_sets_and_methods_give_a_line_for_each_method():
    scores = np.random.default_rng(0).normal(np.arange(7)[:, None, None] / 10, 0.01, (7, 3, 5))
    rows = [row | {"beta": beta} for row in rows_with(scores) for beta in (1, 2)]
    ax = plots.measure_by_setting(rows, plots.panels(1)[0], setting="beta")
    assert len(ax.containers) == 5 and "7 data sets" in ax.get_ylabel()
    assert np.ptp(ax.get_ylim()) < 0.05
