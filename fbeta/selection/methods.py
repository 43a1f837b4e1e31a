"""The criteria and optimisers by name, and which of them work together."""

from fbeta.errors import InputError
from fbeta.kernels.base import Kernel
from fbeta.runtime.checks import listing
from fbeta.runtime.registry import Registry
from fbeta.selection.adam import Adam
from fbeta.selection.base import Criterion, Optimizer, Point, Selection, Stop
from fbeta.selection.criteria import (
    VC,
    CrossValidation,
    FBetaBound,
    Holdout,
    LeaveOneOut,
    RadiusMargin,
    Span,
    SpanBound,
    XiAlpha,
)
from fbeta.selection.descent import BFGS, GradientSteps
from fbeta.selection.grid import Grid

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
OPTIMIZERS: Registry[Optimizer] = Registry(
    "optimizer",
    ("needs_gradient", "minimize"),
    {"bfgs": BFGS(), "gradient": GradientSteps(), "grid": Grid(), "adam": Adam()},
    batch_rows=None,
    steps=None,
    limited_to=None,
    logarithmic=True,
)


def register_criterion(name: str, criterion: Criterion) -> None:
    """Make ``criterion=name`` mean this `Criterion`."""
    CRITERIA.register(name, criterion)


def register_optimizer(name: str, optimizer: Optimizer) -> None:
    """Make ``optimizer=name`` mean this `Optimizer`."""
    OPTIMIZERS.register(name, optimizer)


def _criteria(has_gradient: bool) -> str:
    return listing([k for k, one in CRITERIA.entries.items() if one.has_gradient == has_gradient])


def choose_criterion(choice: str | Criterion, loss: str, kernel: Kernel) -> Criterion:
    """The criterion meant, given the machine."""
    has_span = loss != "hinge" and kernel.definite
    criterion = CRITERIA.get(("span" if has_span else "cv") if choice == "auto" else choice)
    if criterion.has_gradient and not has_span:
        raise InputError(
            f"criterion {CRITERIA.name_of(criterion)!r} holds only for the squared hinge loss on "
            f"a definite kernel: otherwise use {_criteria(has_gradient=False)}"
        )
    if CRITERIA.declared(criterion, "needs_definite") and not kernel.definite:
        raise InputError(
            f"criterion {CRITERIA.name_of(criterion)!r} needs a definite kernel: use 'cv'"
        )
    return criterion


def choose_optimizer(choice: str | Optimizer, criterion: Criterion) -> Optimizer:
    """The optimiser meant, given the criterion."""
    default = "bfgs" if criterion.has_gradient else "grid"
    optimizer = OPTIMIZERS.get(default if choice == "auto" else choice)
    if optimizer.needs_gradient and not criterion.has_gradient:
        raise InputError(
            f"optimizer {OPTIMIZERS.name_of(optimizer)!r} needs a gradient, and criterion "
            f"{CRITERIA.name_of(criterion)!r} has none: use optimizer 'grid', or one of the "
            f"criteria {_criteria(has_gradient=True)}"
        )
    return optimizer


def positive_cost(criterion: Criterion) -> float | None:
    """1 for a baseline that ignores beta in training."""
    return 1.0 if CRITERIA.declared(criterion, "standard_machine") else None


def record(
    criterion: Criterion,
    optimizer: Optimizer,
    points: tuple[Point, ...],
    best: Point,
    stop: Stop,
    *counts: int,
) -> Selection:
    """``counts`` are those of rows, evaluations and iterations."""
    names = CRITERIA.name_of(criterion), OPTIMIZERS.name_of(optimizer)
    return Selection(points, best, *names, stop.reason, stop.converged, *counts)
