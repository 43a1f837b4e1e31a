"""Choosing C and the kernel's parameters."""

from fbeta.selection.adam import Adam
from fbeta.selection.base import Criterion, Loss, Optimizer, Point, Selection, Stop
from fbeta.selection.criteria import CrossValidation, Holdout
from fbeta.selection.descent import BFGS, GradientSteps
from fbeta.selection.grid import Grid
from fbeta.selection.methods import register_criterion, register_optimizer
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
