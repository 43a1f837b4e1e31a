"""Plots of a model and its search."""

import sys

import numpy as np
import pytest

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError, MissingExtraError
from fbeta.selection.paper import evaluate, select
from support import DATA, ring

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


def test_the_result_of_select_is_drawn_without_its_rows():
    signs, (left, right) = np.where(Y > 0, 1, -1), plots.panels(2)
    found = select(X, signs, criterion="span")
    plots.criterion_surface(found, ax=left, size=2)
    corners = [
        evaluate(X, signs, C=C, sigma=sigma).value
        for C in left.get_xlim()
        for sigma in left.get_ylim()
    ]
    assert left.collections[0].zmin == pytest.approx(min(corners))
    drawn = plots.loss_by_iteration(found, right).lines[0].get_ydata()
    assert drawn.tolist() == [point.value for point in found.points]
    with pytest.raises(InputError, match="pass the model, X and y"):
        plots.criterion_surface(FBetaSVC(kernel="rbf").fit(X, Y).selection_)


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
