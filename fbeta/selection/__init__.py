"""Choosing C and the kernel's parameters."""

from fbeta.selection.base import Criterion, Loss, Optimizer, Point, Selection, Stop
from fbeta.selection.criteria import CrossValidation, Holdout, register_criterion
from fbeta.selection.optimizers import BFGS, Adam, GradientSteps, Grid, register_optimizer
from fbeta.selection.paper import evaluate, select
from fbeta.selection.plans import Plan

__all__ = [
    "BFGS",
    "Adam",
    "Criterion",
    "CrossValidation",
    "GradientSteps",
    "Grid",
    "Holdout",
    "Loss",
    "Optimizer",
    "Plan",
    "Point",
    "Selection",
    "Stop",
    "evaluate",
    "register_criterion",
    "register_optimizer",
    "select",
]
