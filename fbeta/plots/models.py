"""Plots of a model: its search, its decisions, its kernel and its backtest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fbeta.backtesting import Backtest
from fbeta.data.labels import Given
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.terms import VALUE
from fbeta.kernels.metrics.warped import Warped
from fbeta.model.attributes import fitted
from fbeta.plots.figures import ACCENT, literal, new_axes, panels
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array, as_dense, as_float
from fbeta.runtime.checks import import_extra
from fbeta.selection import Selection
from fbeta.selection.samples import subsample
from fbeta.selection.search import OnAllRows
from fbeta.training.refit import exact_fit
from fbeta.training.settle import settle

_MAX_PERIOD_TICKS = 12


def _search_of(model: FBetaSVC | Selection) -> Selection:
    if isinstance(model, Selection):
        return model
    if (selection := fitted(model).only().selection) is None:
        raise InputError('this model made no search: leave C or sigma at "auto"')
    return selection


def _loss_function(model: FBetaSVC | Selection, given: Given) -> Callable[[Theta], float]:
    """Return the criterion of a search, as a function of the hyperparameters."""
    if isinstance(model, Selection) and model.loss_at:
        return model.loss_at
    if isinstance(model, Selection) or given.X is None:
        raise InputError("a model does not keep its search's rows: pass the model, X and y")
    with notices.collected():  # The fit has already given these notices.
        problem = exact_fit(fitted(model), given).problem
    if (rows := _search_of(model).rows) < len(problem):
        problem = subsample(problem, rows)[0]
    strategy = settle(fitted(model).settled_config).strategy
    objective = OnAllRows(problem, strategy.criterion, strategy.workspace())
    return lambda theta: objective.at(dict(theta)).value


def criterion_surface(
    model: FBetaSVC | Selection,
    X: Any = None,
    y: Any = None,
    ax: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    size: int = 11,
) -> Any:
    """Plot the criterion over C and sigma, with the path of the search on it.

    For the learned kernel, alpha takes the place of sigma. X, y, ``sample_weight``, ``groups``
    and ``times`` are what a model was fitted on; the result of `select` needs none of them.
    The plot costs ``size`` squared evaluations. It is white where no SVM could be trained.
    """
    search = _search_of(model)
    best = search.best.parameters
    if not (name := next((k for k in ("sigma2", "alpha") if k in best), "")):
        raise InputError("this kernel has no sigma: use loss_by_iteration")
    ax = new_axes(ax)
    power = 2 if name == "sigma2" else 1
    path = np.array([[point.C, point.parameters[name] ** (1 / power)] for point in search.points])
    margin = np.array([8, 2.5])
    Cs, heights = np.geomspace(path.min(axis=0) / margin, path.max(axis=0) * margin, size).T
    loss_at = _loss_function(model, Given(X, y, sample_weight, groups, times))
    values = np.array([[loss_at(best | {"C": C, name: h**power}) for C in Cs] for h in heights])
    # The contours are at quantiles, since a few huge values would flatten the valley.
    levels = np.unique(np.quantile(values[np.isfinite(values)], np.linspace(0, 1, 13) ** 1.5))
    if len(levels) > 1:
        norm = import_extra("matplotlib.colors", "plot").BoundaryNorm(levels, 256)
        filled = ax.contourf(Cs, heights, values, levels, cmap="YlGnBu", norm=norm)
        ax.figure.colorbar(filled, ax=ax, label=literal(search.criterion), format="%.4g")
    style = "." if search.optimizer == "grid" else ".-"
    ax.plot(*path.T, style, color="black", linewidth=0.8, label="points tried")
    ax.plot(*path[0], "o", color="white", markeredgecolor="black", label="start")
    selected = path[search.points.index(search.best)]
    ax.plot(*selected, "*", color=ACCENT, markersize=13, label="selected")
    ax.set(xscale="log", yscale="log", xlabel="C", ylabel=name.removesuffix("2"))
    ax.set_title("The search")
    ax.legend(fontsize="small")
    return ax


def loss_by_iteration(model: FBetaSVC | Selection, ax: Any = None) -> Any:
    """Plot the criterion at each evaluation, and mark the point that was selected."""
    search = _search_of(model)
    ax = new_axes(ax)
    values = np.array([point.value for point in search.points])
    steps = np.arange(1, len(values) + 1)
    ax.plot(steps, values, "o", markersize=4, label="evaluated")
    chosen = search.points.index(search.best)
    ax.plot(steps[chosen], values[chosen], "*", color=ACCENT, markersize=13, label="selected")
    finite = values[np.isfinite(values)]
    ax.set(xlabel="evaluation", ylabel=literal(search.criterion), title="The loss")
    ax.set_yscale("log" if finite.max() > 10 * finite.min() > 0 else "linear")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend(fontsize="small")
    return ax


def precision_recall(model: FBetaSVC, ax: Any = None) -> Any:
    """Plot each class's leave-one-out precision against recall, and mark the chosen threshold."""
    ax, inner = new_axes(ax), fitted(model)
    for label, binary in zip(inner.labels.titles, inner.binaries, strict=True):
        curve = binary.outlook.tradeoff()
        chosen = binary.outlook.scores(binary.threshold)
        title = f"{literal(label)}: F{chosen.beta:g} = {chosen.fbeta:.3f}"
        (line,) = ax.plot(curve.recall, curve.precision, label=title)
        colour = ACCENT if len(inner.binaries) == 1 else line.get_color()
        ax.plot(chosen.recall, chosen.precision, "*", color=colour, markersize=13, zorder=3)
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    ax.set_title("Left-out rows, and the chosen threshold")
    ax.legend(fontsize="small", loc="lower left")
    return ax


def _has_boundary(model: FBetaSVC, y: Any) -> bool:
    is_plane = model.n_features_in_ == len(model.encoded_names_) == 2
    return is_plane and not model.layout_.categories and np.ndim(y) == 1


def decision_boundary(model: FBetaSVC, X: Any, y: Any, ax: Any = None) -> Any:
    """Shade where a model of two numeric features predicts each class, and plot the rows of X."""
    inner = fitted(model)
    if not _has_boundary(model, y):
        raise InputError("a boundary is drawn for a model of two numeric features and one label")
    ax = new_axes(ax)
    with notices.collected():
        points = as_float(as_dense(inner.schema.matrix(X)))
    is_complete = ~np.isnan(points).any(axis=1)
    points = points[is_complete]
    room = 0.05 * np.ptp(points, axis=0) + 1e-9
    axes = np.linspace(points.min(axis=0) - room, points.max(axis=0) + room, 200).T
    mesh = np.column_stack([part.ravel() for part in np.meshgrid(*axes)])
    margins = inner.predict(mesh).margins()
    if len(inner.binaries) > 1:  # Then only the winning class has a positive margin.
        margins = margins - np.sort(margins, axis=1)[:, -2:].mean(axis=1, keepdims=True)
    members = inner.labels.indicators(np.asarray(y)[is_complete])
    if not members.any(axis=1).all():
        ax.scatter(*points[~members.any(axis=1)].T, s=9, color="0.55", label="the rest")
    for place, label in enumerate(inner.labels.named):
        field, colour = margins[:, place].reshape(200, 200), f"C{place}"
        if field.max() > 0:
            ax.contourf(*axes, field, [0, field.max()], colors=[colour], alpha=0.18)
        ax.scatter(*points[members[:, place]].T, s=9, color=colour, label=literal(label))
    xlabel, ylabel = map(literal, model.encoded_names_)
    ax.set(xlabel=xlabel, ylabel=ylabel, title="The decision boundary")
    ax.legend(fontsize="small")
    return ax


def relevances(model: FBetaSVC, ax: Any = None, *, most: int = 20) -> Any:
    """Plot the share of the effect on the score, for up to ``most`` columns or words."""
    if not (sizes := fitted(model).leading()):
        raise InputError("this model has no record of its columns' effects: use importances(X)")
    ax, names = new_axes(ax), list(sizes)[:most][::-1]
    shares = [sizes[name] / sum(sizes.values()) for name in names]
    ax.barh(range(len(names)), shares, tick_label=list(map(literal, names)))
    ax.set(xlabel="share of the effect on the score", title="Feature relevance")
    return ax


def _curves_of(model: FBetaSVC) -> dict[int, tuple[Array, Array]]:
    """Return the knots and heights of each learned curve, by the index of its column."""
    metric = fitted(model).widest.only().machine.main.metric
    owners = fitted(model).widest.schema.owners
    if not isinstance(metric, Warped):
        return {}
    pieces = metric.pieces
    return {
        owners[pieces.column[term]]: (pieces.knots[term], np.r_[0, np.cumsum(metric.rise[term])])
        for term in np.flatnonzero(pieces.part == VALUE)
    }


def learned_curves(model: FBetaSVC, axes: Any = None, *, most: int = 6) -> list[Any]:
    """Plot how the learned kernel stretches the ``most`` relevant columns of numbers or dates.

    Where a curve is steep, a small change in the column matters. Every curve rises, so it does not
    show how the risk changes; `report` does. ``axes`` holds one axes for each curve.
    """
    if not (curves := _curves_of(model)):
        raise InputError(
            'only kernel="learned" has curves, and only for numbers and dates: plot relevances'
        )
    schema, shares = fitted(model).widest.schema, model.relevances_
    top = sorted(curves, key=lambda place: -shares[place])[:most]
    if axes is None:
        figure = import_extra("matplotlib.pyplot", "plot").figure(layout="constrained")
        axes = panels(len(top), figure=figure)
    axes = list(np.ravel(axes))[: len(top)]
    for place, ax in zip(top, axes, strict=False):
        knots, heights = curves[place]
        if schema.columns and schema.columns[place].kind == "date":
            knots = knots.astype("datetime64[s]")
            ax.tick_params(axis="x", labelrotation=30)
        elif knots.min() >= 0 and knots.max() > 20 * (middle := np.median(np.unique(knots))):
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(middle)))
        else:
            ax.locator_params(axis="x", nbins=5)
        ax.plot(knots, heights, ".-")
        name = literal(schema.names[place])
        ax.set(xlabel=name, ylabel="distance from the lowest value", yticks=[])
        ax.set_title(f"Where a change in {name} matters\n(by steepness; this is not the risk)")
    return axes


def overview(model: FBetaSVC, X: Any, y: Any, **fit_args: Any) -> Any:
    """Make a figure of every plot that suits the model. The arguments are those of its ``fit``."""
    binaries = fitted(model).binaries
    searched = len(binaries) == 1 and binaries[0].selection is not None
    drawers: list[Callable[..., Any]] = []
    if searched and "sigma2" in binaries[0].machine.main.theta:
        drawers.append(partial(criterion_surface, X=X, y=y, **fit_args))
    if searched:
        drawers.append(loss_by_iteration)
    drawers.append(precision_recall)
    if _has_boundary(model, y):
        drawers.append(partial(decision_boundary, X=X, y=y))
    if fitted(model).leading():
        drawers.append(relevances)
    curves = min(len(_curves_of(model)), 9 - len(drawers)) if searched else 0
    count = len(drawers) + curves
    axes = panels(count, across=2 if count == 4 else 3)
    for draw, ax in zip(drawers, axes, strict=False):
        draw(model, ax=ax)
    if curves:
        learned_curves(model, axes[len(drawers) :], most=curves)
    return axes[0].figure


def backtest(found: Backtest) -> Any:
    """Make a figure of the scores that were expected in each period, and of the actual ones."""
    periods = found.periods
    promise = next((one.promise for one in periods if one.promise), None)
    measures = {"fbeta": f"F{found.beta:g}", "recall": "Recall", "precision": "Precision"}
    measures |= {"auc": "Ranking (AUC)", "share": "Share flagged"}
    axes = panels(len(measures))
    places = np.arange(len(periods))
    step = 1 + len(periods) // _MAX_PERIOD_TICKS
    names = [one.name for one in periods[::step]]
    for ax, (measure, title) in zip(axes, measures.items(), strict=True):
        if measure in ("fbeta", "recall", "precision"):
            spans = [
                p.estimate.interval(measure=measure) if p.estimate else [np.nan] * 2
                for p in periods
            ]
            ax.fill_between(places, *np.transpose(spans), color="0.9", label="its 90% interval")
        pairs = [(getattr(one.estimate, measure, None), one.seen(measure)) for one in periods]
        expected, seen = np.array(pairs, float).T
        ax.plot(places, expected, "--", color="0.4", label="expected before")
        ax.plot(places, seen, "o-", label="what happened")
        if promise and promise.measure == measure:
            ax.axhline(promise.set, color=ACCENT, label="the rule's limit")
        ax.set_xticks(places[::step], names, rotation=40, ha="right", rotation_mode="anchor")
        top = 1.1 * ax.get_ylim()[1] if measure == "share" else 1.02
        ax.set(title=title, ylim=(0, top))
        ax.legend(fontsize="small")
    return axes[0].figure
