"""A backtest's picture."""

from typing import Any

import numpy as np

from fbeta.backtesting import Backtest
from fbeta.plots.figures import ACCENT, panels

_MOST_TICKS = 12


def backtest(found: Backtest) -> Any:
    """A figure of what was expected of each period, and what happened."""
    periods = found.periods
    promise = next((one.promise for one in periods if one.promise), None)
    measures = {"fbeta": f"F{found.beta:g}", "recall": "Recall", "precision": "Precision"}
    measures |= {"auc": "Ranking (AUC)", "share": "Share flagged"}
    axes, places = panels(len(measures)), np.arange(len(periods))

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
        step = 1 + len(periods) // _MOST_TICKS
        names = [one.name for one in periods[::step]]
        ax.set_xticks(places[::step], names, rotation=40, ha="right", rotation_mode="anchor")
        ax.set(title=title, ylim=(0, None if measure == "share" else 1.02))
        ax.legend(fontsize="small")
    return axes[0].figure
