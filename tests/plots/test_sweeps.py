"""Plots of a sweep's results."""

import numpy as np
import pytest

from fbeta import plots
from fbeta.sweep import sweep
from support import blobs, result_rows, ring

pytestmark = pytest.mark.usefixtures("jobs_in_a_thread")


def test_a_profile_counts_a_failure_as_never_solved():
    rows = result_rows([[[1, 2], [3, 1], [1, 4], [2, 1]]], measure="seconds")
    rows[-1] |= {"error": "no", "seconds": None}
    a, b = plots.performance_profile(rows, plots.panels(1)[0], by="method").lines
    assert a.get_xydata()[:2].tolist() == [[1, 0.75], [3, 1]]
    assert b.get_ydata().tolist() == [0.25, 0.5, 0.75, 0.75]


def test_the_critical_difference_is_demsars():
    ax = plots.critical_difference(result_rows(np.tile([3, 2, 1], (10, 1, 1))), plots.panels(1)[0])
    assert f"{2.343 * (3 * 4 / 60) ** 0.5:.2f}" in ax.get_title()
    assert [line.get_xdata().round().tolist() for line in ax.lines[3:]] == [[1, 2], [2, 3]]


def test_a_sweeps_plot_suits_what_varies():
    rows = result_rows(np.arange(18).reshape(3, 2, 3))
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


def test_many_sets_and_methods_give_a_line_for_each_method():
    scores = np.random.default_rng(0).normal(np.arange(7)[:, None, None] / 10, 0.01, (7, 3, 5))
    rows = [row | {"beta": beta} for row in result_rows(scores) for beta in (1, 2)]
    ax = plots.measure_by_setting(rows, plots.panels(1)[0], setting="beta")
    assert len(ax.containers) == 5 and "7 data sets" in ax.get_ylabel()
    assert np.ptp(ax.get_ylim()) < 0.05


def test_the_title_of_the_ranks_fits_its_picture():
    rows = sweep({"a": blobs(60)}, grid={"reuse_solutions": [True, False]})
    ax = plots.panels(1)[0]
    plots.critical_difference(rows, ax, by="reuse_solutions", measure="test_average_precision")
    ax.figure.draw_without_rendering()
    title, picture = ax.title.get_window_extent(), ax.figure.bbox
    assert picture.x0 <= title.x0 and title.x1 <= picture.x1 and title.y1 <= picture.y1


def test_scores_by_beta_has_a_line_for_each_method():
    ax = plots.panels(1)[0]
    rows = sweep({"a": ring(120)}, grid={"beta": [1, 2], "kernel": ["rbf", "linear"]})
    lines = {one.get_label(): one for one in plots.scores_by_beta(rows, ax).containers}
    assert list(lines) == ["kernel rbf", "kernel linear"]
    assert list(lines["kernel rbf"][0].get_ydata()) == [
        r["test_fbeta"] for r in rows if r["kernel"] == "rbf"
    ]
