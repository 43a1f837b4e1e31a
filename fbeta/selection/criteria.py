"""The criteria that judge a choice of hyperparameters, and their registry."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, listing, whole
from fbeta.runtime.registry import Registry
from fbeta.selection import validation
from fbeta.selection.base import Criterion, Loss
from fbeta.selection.estimates import CriterionFit

#: The weight of a tie-breaker. It is far less than one row can change a score.
_TIE = 1e-13


@dataclass(frozen=True)
class Span:
    """J = sum(w e²): the leave-one-out slack, weighted as training weights slack."""

    has_gradient = True

    def __call__(self, fit: CriterionFit) -> Loss:
        return Loss(*fit.span_loss())


@dataclass(frozen=True)
class FBetaBound:
    """Callut and Dupont's loss, 4 R² sum(w alpha). It often prefers a model that memorises."""

    has_gradient = True
    published = True

    def __call__(self, fit: CriterionFit) -> Loss:
        of_total, of_radius2 = fit.alpha_gradient(fit.cost), fit.radius2_gradient()
        total = float((fit.cost * fit.alpha).sum())
        gradient = {k: 4 * (of_radius2[k] * total + fit.radius2 * of_total[k]) for k in of_total}
        return Loss(4 * fit.radius2 * total, gradient)


@dataclass(frozen=True)
class RadiusMargin(FBetaBound):
    """The paper's baseline: the standard SVM and its bound, whatever beta is."""

    standard_machine = True


@dataclass(frozen=True)
class XiAlpha:
    """1 - F-beta by Joachims' xi-alpha estimate: one fit a point, but pessimistic."""

    has_gradient = False
    single_rows = True

    def __call__(self, fit: CriterionFit) -> Loss:
        return Loss(1 - cast(float, fit.estimate("xi_alpha").fbeta))


@dataclass(frozen=True)
class SpanBound:
    """1 - F-beta by Vapnik and Chapelle's span bound."""

    has_gradient = False
    single_rows = True
    needs_definite = True

    def __call__(self, fit: CriterionFit) -> Loss:
        worst: Any = fit.estimate("span_bound")
        return Loss(1 - worst.fbeta + _TIE * worst.error)  # F-beta is often 0 over a wide area.


@dataclass(frozen=True)
class VC:
    """Vapnik and Chervonenkis' bound on the error rate."""

    has_gradient = False
    single_rows = True
    needs_definite = True

    def __call__(self, fit: CriterionFit) -> Loss:
        return Loss(cast(float, fit.estimate("vc").error))


def _counted(fit: CriterionFit, values: Array) -> Loss:
    """1 - F-beta on left-out values. Where points tie in their counts, the wider margin wins."""
    known = ~np.isnan(values)
    slack = np.average(np.clip(1 - fit.y * values, 0, 2)[known] ** 2, weights=fit.weight[known])
    return Loss(1 - fit.scores(values).fbeta + _TIE * float(slack))


@dataclass(frozen=True)
class CrossValidation:
    """Stratified cross-validation, with the counts pooled over the folds.

    Parameters
    ----------
    folds : int
    """

    folds: int = validation.FOLDS
    has_gradient = False

    def __post_init__(self) -> None:
        whole("folds", self.folds, 2)

    def __call__(self, fit: CriterionFit) -> Loss:
        return _counted(fit, fit.cross_validated(self.folds))


@dataclass(frozen=True)
class Holdout:
    """One stratified split.

    Parameters
    ----------
    fraction : float
        The share of rows that is held out.
    """

    fraction: float = validation.HELD_OUT
    has_gradient = False

    def __post_init__(self) -> None:
        fraction("fraction", self.fraction)

    def __call__(self, fit: CriterionFit) -> Loss:
        return _counted(fit, fit.held_out(self.fraction))


@dataclass(frozen=True)
class LeaveOneOut:
    """Exact leave-one-out."""

    has_gradient = False

    def __call__(self, fit: CriterionFit) -> Loss:
        return _counted(fit, fit.refit_each())


CRITERIA: Registry[Criterion] = Registry(
    "criterion",
    ("has_gradient", "__call__"),
    {
        "span": Span(),
        "fbeta_bound": FBetaBound(),
        "radius_margin": RadiusMargin(),
        "cv": CrossValidation(),
        "holdout": Holdout(),
        "loo": LeaveOneOut(),
        "xi_alpha": XiAlpha(),
        "span_bound": SpanBound(),
        "vc": VC(),
    },
    standard_machine=False,
    published=False,
    single_rows=False,
    needs_definite=False,
)


def register_criterion(name: str, criterion: Criterion) -> None:
    """Make ``criterion=name`` mean this `Criterion`."""
    CRITERIA.register(name, criterion)


def criteria_with(has_gradient: bool) -> str:
    """List the criteria that have a gradient, or those that have none, for a message."""
    return listing([k for k, one in CRITERIA.entries.items() if one.has_gradient == has_gradient])


def choose_criterion(choice: str | Criterion, loss: str, kernel: Kernel) -> Criterion:
    """Look up a criterion, and check that it suits the loss and the kernel."""
    has_span = loss != "hinge" and kernel.definite
    criterion = CRITERIA.get(("span" if has_span else "cv") if choice == "auto" else choice)
    if criterion.has_gradient and not has_span:
        raise InputError(
            f"criterion {CRITERIA.name_of(criterion)!r} holds only for the squared hinge loss on "
            f"a definite kernel: otherwise use {criteria_with(has_gradient=False)}"
        )
    if CRITERIA.declared(criterion, "needs_definite") and not kernel.definite:
        raise InputError(
            f"criterion {CRITERIA.name_of(criterion)!r} needs a definite kernel: use 'cv'"
        )
    return criterion


def positive_cost(criterion: Criterion) -> float | None:
    """Return 1 for a baseline that ignores beta in training, and None for the usual beta²."""
    return 1.0 if CRITERIA.declared(criterion, "standard_machine") else None
