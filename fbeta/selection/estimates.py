"""Every estimate of generalisation in the two sources, side by side."""

import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields, replace

import numpy as np

from fbeta.errors import FBetaError, InputError
from fbeta.metrics import Scores, count
from fbeta.runtime import progress
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of
from fbeta.runtime.markup import html_table
from fbeta.selection import error_bounds
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.validation import ExactFit, Task, by_folds, by_holdout
from fbeta.solvers import EXACT_ROWS
from fbeta.svm.dual import DualFit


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


#: A method takes the SVM and its threshold.
Estimator = Callable[[ExactFit, float], Estimate]


def _of(scores: Scores, note: str) -> Estimate:
    return Estimate("", scores.error, scores.precision, scores.recall, scores.fbeta, note=note)


def _training(fit: ExactFit, threshold: float) -> Estimate:
    problem = fit.problem
    return _of(
        count(problem.y > 0, fit.values > threshold, problem.beta, problem.counted_weight),
        "optimistic",
    )


def _resampled(method: Callable[[ExactFit], LeftOut], note: str) -> Estimator:
    return lambda fit, threshold: _of(
        Outlook(method(fit), fit.problem.beta).scores(threshold), note
    )


def _by_span(fit: ExactFit) -> LeftOut:
    error_bounds.require(fit, single_rows=not fit.problem.has_span)
    return fit.problem.left_out(
        fit.left_out if fit.problem.has_span else error_bounds.hinge_span_rule(fit)
    )


def _bound(rule: Callable[[ExactFit], Array], *, squared: bool = False) -> Estimator:
    def method(fit: ExactFit, _: float) -> Estimate:
        error_bounds.require(fit, squared=squared)
        return _bounded(fit, rule(fit), "bounds leave-one-out at threshold 0")

    return method


def _bounded(fit: ExactFit, errors: Array, note: str) -> Estimate:
    error = float(np.average(errors, weights=fit.problem.counted_weight))
    return replace(_of(error_bounds.as_scores(fit, errors), note), error=error)


def _slack(fit: ExactFit, _: float) -> Estimate:
    return _bounded(fit, error_bounds.slack(fit), "bounds the training counts at threshold 0")


def _vc(fit: ExactFit, threshold: float) -> Estimate:
    error_bounds.require(fit)
    note = (
        f"dimension {error_bounds.vc_dimension(fit)}, confidence {error_bounds.VC_CONFIDENCE:.0%}"
    )
    return Estimate(error=error_bounds.vc(fit, threshold), note=note)


METHODS: dict[str, Estimator] = {
    "training": _training,
    "holdout": _resampled(by_holdout, "30% of the rows"),
    "cv": _resampled(by_folds, "5 folds, pooled"),
    "loo": _resampled(lambda fit: fit.problem.left_out(fit.refit_each()), "exact"),
    "span": _resampled(_by_span, "the support set is taken to stay"),
    "span_bound": _bound(error_bounds.span_bound),
    "xi_alpha": _bound(error_bounds.xi_alpha),
    "alpha_radius": _bound(error_bounds.alpha_radius, squared=True),
    "support_count": _bound(error_bounds.support_count),
    "radius_margin": _bound(error_bounds.radius_margin, squared=True),
    "vc": _vc,
    "slack": _slack,
}


def _named(methods: Sequence[str] | None) -> list[str]:
    return [one_of("method", name, METHODS) for name in (METHODS if methods is None else methods)]


class Estimates(dict[str, Estimate]):
    """The estimates by the names of their methods."""

    def _repr_html_(self) -> str:
        rows = [
            ["" if cell is None else cell for cell in astuple(estimate)]
            for estimate in self.values()
        ]
        return html_table([field.name for field in fields(Estimate)], rows)


def unavailable(methods: Sequence[str] | None, reason: str) -> dict[str, Estimate]:
    return Estimates({name: Estimate(name, note=reason) for name in _named(methods)})


def compare(
    shared: ExactFit, threshold: float, methods: Sequence[str] | None
) -> dict[str, Estimate]:
    """Run the named methods, or all of them, on one SVM."""
    names = _named(methods)
    refits = len(shared.solution.support)
    found = Estimates()
    for name in names:
        progress.stage(name)
        # So that each method is charged for its own OP4 and factorisation.
        fit, began = shared.solved_alike(), time.perf_counter()
        try:
            if name == "loo" and methods is None and refits > EXACT_ROWS:
                raise InputError(f"takes {refits:,} refits, so it runs only when named")
            estimate = METHODS[name](fit, threshold)
        except FBetaError as error:
            estimate = Estimate(note=str(error))
        note = estimate.note
        if fit.residual:
            note += "; the solver did not converge"
        if fit.problem.metric.parameters():
            note += "; the kernel has seen these rows"
        found[name] = replace(estimate, method=name, seconds=time.perf_counter() - began, note=note)
    return found


class CriterionFit(DualFit[Task]):
    """What a criterion is given: the exact SVM, with the ways to validate it."""

    def cross_validated(self, folds: int) -> Array:
        """Each row's decision value, from an SVM that is trained without its fold."""
        return by_folds(self, folds).values

    def held_out(self, fraction: float) -> Array:
        """The decision values of one stratified holdout, and NaN for the rows that train."""
        split = self.problem.units.held_out(self.y, self.problem.seed, fraction)
        return np.where(split.held, self.refit(split.train, "holdout"), np.nan)

    def scores(self, values: Array) -> Scores:
        """Count the rows whose values are not NaN, at the model's threshold or else the best."""
        outlook = Outlook(self.problem.left_out(values, ~np.isnan(values)), self.beta)
        threshold = self.problem.threshold
        return outlook.scores(outlook.best_threshold() if threshold is None else threshold)

    def estimate(self, method: str) -> Estimate:
        """One of the estimates of generalisation, at the model's threshold or else at 0."""
        return METHODS[one_of("method", method, METHODS)](self, self.problem.threshold or 0.0)
