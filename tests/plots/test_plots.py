import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError, MissingExtraError
from fbeta.sweep import sweep
from support import DATA, phone_calls, ring

X, Y = ring(120)


@pytest.fixture
def ax():
    return plots.panels(1)[0]


def test_the_learned_kernels_surface_is_over_alpha(ax):
    model = FBetaSVC(2).fit(X, Y)
    assert plots.criterion_surface(model, X, Y, ax, size=3).get_ylabel() == "alpha"
    best = model.selection_.best
    assert ax.lines[2].get_xydata().tolist() == [[best.C, best.parameters["alpha"]]]


def test_the_surface_carries_the_path(ax):
    model = FBetaSVC(2, kernel="rbf").fit(X, Y)
    assert plots.criterion_surface(model, X, Y, ax, size=5) is ax
    assert ax.lines[0].get_xydata().tolist() == [[p.C, p.sigma] for p in model.selection_.points]
    assert ax.collections[0].zmin == pytest.approx(model.selection_.best.value, rel=0.15)


def test_loss_and_tradeoff():
    model, (left, right) = FBetaSVC(2).fit(X, Y), plots.panels(2)
    assert (
        plots.loss_by_iteration(model, left).lines[1].get_ydata()[-1] == model.selection_.best.value
    )
    star = plots.precision_recall(model, right).lines[1].get_xydata().tolist()
    assert star == [[model.estimate_.recall, model.estimate_.precision]]


def test_the_boundary_lies_where_the_decision_function_is_zero(ax):
    model = FBetaSVC().fit(X, Y)
    corners = plots.decision_boundary(model, X, Y, ax).collections[1].get_paths()[0].vertices
    inner = corners[(np.abs(corners) < 1.9).all(axis=1)]
    assert len(inner) > 50 and np.abs(model.decision_function(inner)).max() < 0.01


def test_relevances_put_the_highest_on_top(ax):
    model = FBetaSVC(widths="per_feature").fit(*ring(200, extra=3))
    assert (
        plots.relevances(model, ax).get_yticklabels()[-1].get_text()
        == f"x{model.relevances_.argmax()}"
    )


def test_scores_by_beta_has_a_line_for_each_method(ax):
    with ThreadPoolExecutor(1) as pool:
        rows = sweep(
            {"a": (X, Y)}, grid={"beta": [1, 2], "kernel": ["rbf", "linear"]}, executor=pool
        )
    lines = {one.get_label(): one for one in plots.scores_by_beta(rows, ax).containers}
    assert list(lines) == ["kernel rbf", "kernel linear"]
    assert list(lines["kernel rbf"][0].get_ydata()) == [
        r["test_fbeta"] for r in rows if r["kernel"] == "rbf"
    ]


def test_plots_that_do_not_suit_the_model_say_why(ax):
    wide = ring(60, extra=1)
    plain = FBetaSVC(C=1, sigma=1).fit(*wide)
    for draw, cause in (
        (lambda: plots.loss_by_iteration(plain, ax), "no search"),
        (lambda: plots.relevances(load(DATA / "table-v1.fbeta"), ax), "importances"),
        (lambda: plots.decision_boundary(plain, *wide, ax), "two numeric features"),
    ):
        with pytest.raises(InputError, match=cause):
            draw()


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[plot\]"'):
        plots.precision_recall(FBetaSVC().fit(X, Y))


def test_the_plot_of_the_loss_marks_the_point_that_is_used():
    model = FBetaSVC(kernel="learned", keep_rows=True).fit(*ring(100))
    star = plots.loss_by_iteration(model, plots.panels(1)[0]).lines[-1]
    assert model.selection_.points[star.get_xdata()[0] - 1].C == model.C_


(X2, Y2), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


@pytest.fixture
def model(table_model):
    return table_model


def test_the_report(model):
    figure, own = plots.report(model), model.estimate_
    assert len(figure.axes) == 6 and f"{own.recall:.0%}" in figure.get_suptitle()
    assert f"{own.tp:.0f} found, {own.fn:.0f} missed" in figure.axes[0].lines[2].get_label()
    said, seen = figure.axes[1].lines[1].get_data()
    assert np.abs(np.subtract(said, seen)).max() < 0.2
    assert (
        "minutes" in figure.axes[3].get_xlabel()
        and np.ptp(figure.axes[3].lines[0].get_ydata()) > 0.5
    )
    assert len(plots.report(load(DATA / "1.0.0" / "classes.fbeta")).axes) == 2
