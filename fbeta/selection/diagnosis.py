"""What the caller should be told about a finished fit."""

from collections.abc import Iterator

import numpy as np

from fbeta.arrays import Array
from fbeta.errors import ConvergenceWarning, FBetaWarning
from fbeta.kernels.base import Theta
from fbeta.selection.base import Selection
from fbeta.svm.task import Task

_FEW_ROWS = 5


def _memorises(task: Task, theta: Theta) -> bool:
    """Whether the kernel is so narrow that a typical row sees no other."""
    if task.kernel.measure not in ("sqeuclidean", "cityblock") or len(task) < 10:
        return False
    sample = task.take(np.arange(0, len(task), 1 + len(task) // 100))
    if "features" in theta or task.kernel.values(sample.measures(theta), theta).mean() > 0.03:
        return False
    everything = np.arange(len(task))
    some = everything[:: 1 + len(task) // 50]
    K = task.gram(theta).block(some, everything[:: 1 + len(task) // 20_000])
    return bool(np.median(np.partition(K, -2, axis=1)[:, -2]) < 1e-3)


def diagnose(
    task: Task,
    theta: Theta,
    selection: Selection | None,
    accepted: Array,
    unconverged: float,
    estimated: bool,
) -> Iterator[FBetaWarning]:
    """``accepted`` holds the model's answers on the training rows, left out if ``estimated``."""
    if unconverged:
        yield ConvergenceWarning(
            f"the solver did not converge (residual {unconverged:.1e}), so the model may be "
            "inexact: scale the features, lower C, or try another solver"
        )
    if selection is not None and not selection.converged:
        yield ConvergenceWarning(
            f"the search did not converge ({selection.reason}); the best point seen was kept: "
            "try another start, optimizer or criterion, or more evaluations"
        )
    remedy = "check that the features tell the classes apart"
    if selection is None:
        remedy = 'leave C, sigma and threshold at "auto", and ' + remedy
    elif selection.criterion != "span" and task.smooth:
        remedy = 'try criterion="span" and threshold="auto", or another start'
    if accepted.all() or not accepted.any():
        answer = "positive" if accepted.all() else "negative"
        yield FBetaWarning(
            f"the model is degenerate: it gives one answer, {answer}, for every row; {remedy}"
        )
    elif selection is not None and _memorises(task, theta):
        yield FBetaWarning(
            "the model is degenerate: its kernel is so narrow that it memorises the training "
            f"rows, and gives nearly every new row one answer; {remedy}"
        )
    for sign, name in ((1, "positive"), (-1, "negative")):
        units = np.flatnonzero(task.y == sign)
        unit = "row" if task.groups is None else "group"
        count = len(units if task.groups is None else np.unique(task.groups[units]))
        if estimated and count <= _FEW_ROWS:
            yield FBetaWarning(
                f"with only {count} {name} {unit}{'s' * (count > 1)} the estimate is unreliable "
                "(often off by 0.2 or more), and so is the threshold: collect more"
            )
