"""Every estimate of generalisation in the two sources, side by side."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fbeta.errors import FBetaError, InputError, one_of
from fbeta.estimates import bounds
from fbeta.estimates.resampling import CrossValidation, Holdout, LeaveOneOut, as_left_out
from fbeta.kernels.base import Theta
from fbeta.kernels.linear import Linear
from fbeta.metrics import Scores, count
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.selection.span import left_out_by_span
from fbeta.svm.dual import DualFit
from fbeta.svm.problem import BinaryProblem

VC_CONFIDENCE = 0.95
#: Exact leave-one-out runs on more support vectors than this only when it is named.
MOST_REFITS = 1500


@dataclass(frozen=True)
class Estimate:
    """One method's view of a model. What the method does not define is None.

    Attributes
    ----------
    method : str
    error, precision, recall, fbeta : float or None
        A bound on the error may exceed 1.
    seconds : float
        Beyond the one fit that all methods share.
    note : str
        What it assumed, or why it does not apply.
    """

    method: str = ""
    error: float | None = None
    precision: float | None = None
    recall: float | None = None
    fbeta: float | None = None
    seconds: float = 0.0
    note: str = ""


#: A method takes the machine and its threshold.
Method = Callable[[DualFit, float], Estimate]


def _of(scores: Scores, note: str) -> Estimate:
    return Estimate("", scores.error, scores.precision, scores.recall, scores.fbeta, note=note)


def _require(trial: DualFit, *, smooth: bool, single_rows: bool = False) -> None:
    if not trial.task.kernel.definite:
        raise InputError("needs a definite kernel")
    if smooth and not trial.task.smooth:
        raise InputError("needs the squared hinge loss")
    if single_rows and trial.task.groups is not None:
        raise InputError("cannot leave out whole groups")


def _training(trial: DualFit, threshold: float) -> Estimate:
    task = trial.task
    return _of(count(task.y > 0, trial.values > threshold, task.beta, task.weight), "optimistic")


def _resampled(criterion: CrossValidation | Holdout | LeaveOneOut, note: str) -> Method:
    return lambda trial, threshold: _of(criterion.left_out(trial).scores(threshold), note)


def _span(trial: DualFit, threshold: float) -> Estimate:
    _require(trial, smooth=True)
    left_out = as_left_out(trial.task, left_out_by_span(trial))
    return _of(left_out.scores(threshold), "the support set is taken to stay")


def _bound(rule: Callable[[DualFit], Array], *, smooth: bool) -> Method:
    def method(trial: DualFit, _: float) -> Estimate:
        _require(trial, smooth=smooth, single_rows=True)
        return _bounded(trial, rule(trial), "bounds leave-one-out at threshold 0")

    return method


def _bounded(trial: DualFit, errors: Array, note: str) -> Estimate:
    error = float(np.average(errors, weights=trial.task.weight))
    return replace(_of(bounds.as_scores(trial, errors), note), error=error)


def _slack(trial: DualFit, _: float) -> Estimate:
    return _bounded(trial, bounds.slack(trial), "bounds the training counts at threshold 0")


def _vc(trial: DualFit, threshold: float) -> Estimate:
    """The slides' bound, with the dimension of hyperplanes that have this margin."""
    _require(trial, smooth=False, single_rows=True)
    n = len(trial.y)
    inverse_margin2 = float((trial.coef * (trial.y - trial.solution.pull)).sum())
    h = min(math.ceil(trial.radius2 * inverse_margin2) + 1, n)
    if isinstance(trial.task.kernel, Linear):
        h = min(h, trial.task.points.features + 1)
    penalty = 2 * math.sqrt((h * (math.log(2 * n / h) + 1) - math.log((1 - VC_CONFIDENCE) / 4)) / n)
    error = (_training(trial, threshold).error or 0.0) + penalty
    return Estimate(error=error, note=f"dimension {h}, confidence {VC_CONFIDENCE:.0%}")


METHODS: dict[str, Method] = {
    "training": _training,
    "holdout": _resampled(Holdout(), "30% of the rows"),
    "cv": _resampled(CrossValidation(), "5 folds, pooled"),
    "loo": _resampled(LeaveOneOut(), "exact"),
    "span": _span,
    "span_bound": _bound(bounds.span_bound, smooth=True),
    "xi_alpha": _bound(bounds.xi_alpha, smooth=False),
    "alpha_radius": _bound(bounds.alpha_radius, smooth=True),
    "support_count": _bound(bounds.support_count, smooth=False),
    "radius_margin": _bound(bounds.radius_margin, smooth=True),
    "vc": _vc,
    "slack": _slack,
}


def compare(
    task: BinaryProblem, theta: Theta, threshold: float, methods: Sequence[str] | None
) -> dict[str, Estimate]:
    """Run the methods, or all, on the machine at ``theta``."""
    names = [one_of("method", name, METHODS) for name in (METHODS if methods is None else methods)]
    trial = DualFit(task, theta)
    refits = len(trial.solution.support)
    unconverged = trial.unconverged
    found = {}
    for name in names:
        progress.stage(name)
        # So that each method is charged for its own OP4 and factorisation.
        for part in ("sphere", "factor"):
            vars(trial).pop(part, None)
        trial.unconverged, began = unconverged, time.perf_counter()
        try:
            if name == "loo" and methods is None and refits > MOST_REFITS:
                raise InputError(f"takes {refits:,} refits, so it runs only when named")
            estimate = METHODS[name](trial, threshold)
        except FBetaError as error:
            estimate = Estimate(note=str(error))
        note = estimate.note + "; the solver did not converge" * bool(trial.unconverged)
        found[name] = replace(estimate, method=name, seconds=time.perf_counter() - began, note=note)
    return found
