"""What the caller should be told about a finished fit."""

from collections.abc import Iterator

import numpy as np

from fbeta.errors import ConvergenceWarning, FBetaWarning
from fbeta.kernels.base import Theta
from fbeta.kernels.distances import stretched
from fbeta.kernels.gram import Expansion
from fbeta.metrics import Scores, count
from fbeta.runtime.arrays import Array
from fbeta.selection.base import Selection
from fbeta.svm.problem import BinaryProblem

_FEW_ROWS = 5
_COMPARED = 5000


def _memorises(task: BinaryProblem, theta: Theta) -> bool:
    """Whether the kernel is so narrow that a typical row sees no other."""
    if task.kernel.measure not in ("sqeuclidean", "cityblock") or not 10 <= len(task) <= _COMPARED:
        return False
    X = stretched(task.kernel.measure, task.points.X, theta.get("features"))
    K = Expansion(task.kernel, theta, X).matrix(X[:: 1 + len(task) // 40])
    return bool(np.median(np.partition(K, -2, axis=1)[:, -2]) < 0.05)


def _is_useless(scores: Scores, tuned: bool) -> bool:
    # A tuned threshold may rightly accept nearly all rows, or nearly none.
    near_chance = not tuned and scores.recall + scores.specificity < 1.1
    return near_chance or scores.fbeta < 0.5 * scores.accept_everything().fbeta


def diagnose(
    task: BinaryProblem,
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
    scores = count(task.y > 0, accepted, task.beta, task.weight)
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
    elif selection is not None and _is_useless(scores, tuned=task.threshold is None):
        yield FBetaWarning(
            f"the model is degenerate: it hardly tells the classes apart (estimated recall "
            f"{scores.recall:.2f}, specificity {scores.specificity:.2f}); {remedy}"
        )
    for sign, name in ((1, "positive"), (-1, "negative")):
        units = np.flatnonzero(task.y == sign)
        unit = "row" if task.groups is None else "group"
        known = len(units if task.groups is None else np.unique(task.groups[units]))
        if estimated and known <= _FEW_ROWS:
            yield FBetaWarning(
                f"with only {known} {name} {unit}{'s' * (known > 1)} the estimate is unreliable "
                "(often off by 0.2 or more), and so is the threshold: collect more"
            )
