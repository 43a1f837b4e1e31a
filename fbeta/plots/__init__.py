"""Plots of models and sweeps. Most draw on the matplotlib axes given, and return them."""

from fbeta.plots.figures import panels as panels
from fbeta.plots.figures import require_format as require_format
from fbeta.plots.figures import save as save
from fbeta.plots.models import (
    backtest,
    criterion_surface,
    decision_boundary,
    learned_curves,
    loss_by_iteration,
    precision_recall,
    relevances,
)
from fbeta.plots.models import overview as overview
from fbeta.plots.reports import card, report
from fbeta.plots.sweeps import (
    critical_difference,
    measure_by_setting,
    performance_profile,
    scores_by_beta,
)
from fbeta.plots.sweeps import sweep_overview as sweep_overview

__all__ = [
    "backtest",
    "card",
    "critical_difference",
    "measure_by_setting",
    "performance_profile",
    "criterion_surface",
    "decision_boundary",
    "learned_curves",
    "loss_by_iteration",
    "precision_recall",
    "relevances",
    "report",
    "scores_by_beta",
]
