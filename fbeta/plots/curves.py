"""The learned kernel's own picture."""

from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.kernels.metrics.terms import VALUE
from fbeta.kernels.metrics.warped import Warped
from fbeta.model.attributes import fitted
from fbeta.plots.figures import literal, panels
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import import_extra


def curves_of(model: FBetaSVC) -> dict[int, tuple[Array, Array]]:
    """By the place of each column that has a curve: its knots, and the learned u at each."""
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
    """How the learned kernel stretches each of the ``most`` relevant columns of numbers or dates.

    Where a curve is steep, a small change in the column matters. Each rises, whatever the risk
    does: `report` shows that. ``axes`` holds one for each curve.
    """
    if not (curves := curves_of(model)):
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
        ax.set(
            xlabel=name,
            ylabel="distance from the lowest value",
            title=f"Where a change in {name} matters\n(by steepness; this is not the risk)",
            yticks=[],
        )
    return axes
